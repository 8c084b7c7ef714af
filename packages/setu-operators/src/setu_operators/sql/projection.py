"""Named expressions, each of which sees the input columns and the new ones before it."""

from __future__ import annotations

from collections.abc import Mapping

import pyarrow as pa

from setu_operators.problems import Problems
from setu_operators.rejects import Rejects
from setu_operators.sql.expression import Expression, compile_expression


class Projection:
    """Raises `ConfigError` with the problems of all the expressions."""

    def __init__(self, texts: Mapping[str, str], schema: pa.Schema) -> None:
        self.expressions: dict[str, Expression] = {}
        self.fields: dict[str, pa.Field] = {}
        self.sources: dict[str, list[str]] = {}
        """The input columns behind each name."""
        problems, added = Problems(), dict[str, list[str]]()
        for name, text in texts.items():
            with problems.collect(name):
                self.expressions[name] = expression = compile_expression(text, schema)
                self.fields[name] = expression.field.with_name(name)
                sources = (each for used in expression.columns for each in added.get(used, [used]))
                self.sources[name] = list(dict.fromkeys(sources))
            if name not in schema.names:
                # One that failed stands as NULL, so that its users are not blamed for it.
                schema = schema.append(self.fields.get(name, pa.field(name, "null")))
                added[name] = self.sources.get(name, [])
        problems.raise_if_any()

    def evaluate(self, data: pa.RecordBatch, rejects: Rejects) -> dict[str, pa.Array]:
        arrays = {}
        for name, expression in self.expressions.items():
            arrays[name] = expression.evaluate(data, rejects, name)
            if name not in data.schema.names:
                data = data.append_column(name, arrays[name])
        return arrays
