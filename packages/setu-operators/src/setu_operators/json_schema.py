"""Checking rows against a JSON Schema, with exact numbers, RE2 patterns and no network."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any

import jsonschema
import pyarrow as pa
import referencing
from referencing.exceptions import Unresolvable

import setu
from setu_operators import json_values
from setu_operators.columns import value_columns
from setu_operators.patterns import compile_pattern
from setu_operators.problems import Problems
from setu_operators.rejects import Rejects

SECONDS_PER_ROW = 5
_DATA_KEYWORDS = "const", "enum", "default", "examples"
_NAMING_KEYWORDS = "properties", "$defs", "definitions", "dependentSchemas"


class RowValidator:
    """Raises `ConfigError` for a schema that is not valid, or not safe."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        exact = json.loads(setu.dump_json(schema), parse_float=Decimal)
        draft = jsonschema.validators.validator_for(exact, jsonschema.Draft202012Validator)
        try:
            draft.check_schema(exact, format_checker=None)  # type: ignore[call-arg]
        except jsonschema.SchemaError as error:
            raise setu.ConfigError(f"at {error.json_path}: {error.message}") from None
        self._patterns: dict[str, Any] = {}
        self._deadline = 0.0
        problems = Problems()
        self._inspect(exact, problems)
        problems.raise_if_any()
        references = {"$ref", "$dynamicRef", "$recursiveRef"} & draft.VALIDATORS.keys()
        keywords = {name: self._timed(draft.VALIDATORS[name]) for name in references}
        keywords |= {"pattern": self._pattern, "multipleOf": _multiple_of}
        types = draft.TYPE_CHECKER.redefine("integer", _is_integer)
        extended = jsonschema.validators.extend(draft, keywords, type_checker=types)  # type: ignore[no-untyped-call]
        # An empty registry, because the default one fetches what it lacks.
        self._validator = extended(
            exact, registry=referencing.Registry(), format_checker=draft.FORMAT_CHECKER
        )

    def _inspect(self, schema: Any, problems: Problems) -> None:
        if isinstance(schema, list):
            for each in schema:
                self._inspect(each, problems)
        if not isinstance(schema, dict):
            return
        schema.pop("$schema", None)  # it would bring back the stock validator, and its patterns
        for keyword, value in schema.items():
            if keyword == "patternProperties":
                problems.append("patternProperties could run away; use propertyNames with pattern")
            elif keyword in ("$ref", "$dynamicRef") and not str(value).startswith("#"):
                problems.append(f"{value} is outside the schema; copy it into $defs")
            elif keyword == "pattern" and isinstance(value, str):
                with problems.collect():
                    self._patterns[value] = compile_pattern(value)
            elif keyword in _NAMING_KEYWORDS and isinstance(value, dict):
                self._inspect(list(value.values()), problems)
            elif keyword not in _DATA_KEYWORDS:
                self._inspect(value, problems)

    def _pattern(self, validator: Any, pattern: str, value: Any, schema: Any) -> Iterator[Any]:
        if isinstance(value, str) and not self._patterns[pattern].search(value):
            yield jsonschema.ValidationError("pattern")

    def _timed(self, follow: Any) -> Any:
        """References are the one way for a small schema to ask for endless work."""

        def timed(*arguments: Any) -> Any:
            if time.monotonic() > self._deadline:
                raise TimeoutError
            return follow(*arguments)

        return timed

    def check(self, data: pa.RecordBatch, rejects: Rejects) -> None:
        """Each row is an object. NULL columns are left out of it, so `required` refuses them."""
        data = data.select(value_columns(data.schema))
        columns = {f.name: json_values.load(_as_json(data[f.name], f)) for f in data.schema}
        for index in range(data.num_rows):
            row = {n: values[index] for n, values in columns.items() if values[index] is not None}
            broken = [f"{n}: {json_values.NOT_JSON}" for n in row if row[n] is json_values.INVALID]
            for reason in broken or self._failures(row):
                rejects.add([index], reason)

    def _failures(self, row: dict[str, Any]) -> list[str]:
        self._deadline = time.monotonic() + SECONDS_PER_ROW
        try:
            return [text for error in self._validator.iter_errors(row) for text in _explain(error)]
        except Unresolvable as error:
            problem = f"refers to {error.ref}, which is not in it; correct the $ref"
        except (TimeoutError, RecursionError):
            problem = "was stopped: its references repeat without end on one row; simplify them"
        raise setu.FatalError(f"json_schema {problem}")


def _as_json(array: pa.Array, field: pa.Field) -> pa.Array:
    is_document = setu.logical_type(field) in ("json", "decimal") or field.type == pa.json_()
    return array if is_document else setu.to_json(array)


def _explain(error: Any) -> list[str]:
    """From the schema's side only: jsonschema's messages and paths quote the row."""
    if error.validator == "required" and not error.absolute_path:
        return [f"{n}: is required" for n in error.validator_value if n not in error.instance]
    column = error.absolute_path[0] if error.absolute_path else "the row"
    return [f"{column}: fails json_schema at {'/'.join(map(str, error.absolute_schema_path))}"]


def _is_integer(checker: Any, value: Any) -> bool:
    return type(value) is int or (isinstance(value, Decimal) and value == value.to_integral_value())


def _multiple_of(validator: Any, unit: Any, value: Any, schema: Any) -> Iterator[Any]:
    if validator.is_type(value, "number") and (
        abs(Decimal(value).adjusted()) > 1000 or Fraction(value) % Fraction(unit)
    ):
        yield jsonschema.ValidationError("multipleOf")
