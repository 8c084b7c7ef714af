"""select: keep, drop, rename and reorder columns."""

from __future__ import annotations

from typing import Literal

import pyarrow as pa
from pydantic import Field

import setu
from setu_operators.columns import value_columns, with_schema
from setu_operators.problems import Problems
from setu_operators.snake_case import snake_case


class SelectConfig(setu.Config):
    columns: list[str] | None = Field(
        None, description="The columns to keep, in this order. By default, all of them."
    )
    drop: list[str] = Field([], description="The columns to leave out.")
    rename: dict[str, str] = Field({}, description="Old names, each with its new name.")
    names: Literal["snake"] | None = Field(
        None, description="Tidy the other names: `Order ID` becomes `order_id`."
    )


class Select:
    def __init__(self, config: SelectConfig) -> None:
        self._config = config

    def prepare(self, stream: setu.Stream) -> setu.Prepared:
        config, problems = self._config, Problems()
        named = [*(config.columns or ()), *config.drop, *config.rename]
        problems.check_exist(named, stream.schema)
        chosen = value_columns(stream.schema) if config.columns is None else config.columns
        self._kept = [name for name in chosen if name not in config.drop]
        tidy = snake_case if config.names else str
        self._names = [config.rename.get(name, tidy(name)) for name in self._kept]
        first: dict[str, str] = {}
        merged = [
            f"{first[new]!r} and {old!r} would both be named {new!r}; leave one out with --select, "
            f"or in place of --names add `select: {{names: snake, rename: {{{old!r}: {new}_2}}}}`"
            for old, new in zip(self._kept, self._names, strict=True)
            if config.names and first.setdefault(new, old) != old
        ]
        problems.extend(merged)
        problems.check_distinct([] if merged else self._names)
        problems.extend(
            f"{name!r} is renamed but not kept; keep it under its old name"
            for name in config.rename
            if name in stream.schema.names and name not in self._kept
        )
        if not self._kept:
            problems.append("no column would be left; keep at least one")
        problems.raise_if_any()
        if setu.TYPES_COLUMN in stream.schema.names:
            self._kept.append(setu.TYPES_COLUMN)
            self._names.append(setu.TYPES_COLUMN)
        names = dict(zip(self._kept, self._names, strict=True))
        fields = (stream.schema.field(old).with_name(new) for old, new in names.items())
        key = [names[name] for name in stream.key] if names.keys() >= set(stream.key) else []
        renamed = {new: old for old, new in names.items() if new != old}
        return setu.Prepared(with_schema(stream, fields, key), renamed=renamed, reads=named)

    def process(self, data: pa.RecordBatch) -> setu.Processed:
        kept = data.select(self._kept)
        fields = map(pa.Field.with_name, kept.schema, self._names)
        schema = pa.schema(fields, data.schema.metadata)
        return setu.Processed(pa.RecordBatch.from_arrays(kept.columns, schema=schema))


SPEC = setu.OperatorSpec(
    kind="select",
    spi=1,
    display_name="Select",
    description="Keep, drop, rename and reorder columns.",
    config=SelectConfig,
    create=Select,
)
