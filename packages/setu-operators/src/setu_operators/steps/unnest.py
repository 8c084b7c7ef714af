"""unnest: turn the members of objects into columns, and lists into child tables."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import Literal

import pyarrow as pa
from pydantic import Field

import setu
from setu_operators.columns import with_arrays, with_schema
from setu_operators.nested import layout
from setu_operators.nested.readers import ColumnReader, is_nested
from setu_operators.nested.shape import (
    MAX_DEPTH,
    Found,
    Limits,
    fact,
    facts,
    from_facts,
    plain_columns,
)
from setu_operators.nested.sink import with_child_tables
from setu_operators.snake_case import snake_case


class UnnestConfig(setu.Config):
    keep_json: list[str] = Field(
        [], description="Paths whose values stay JSON, such as `payload` or `items.attributes`."
    )
    max_depth: int = Field(
        MAX_DEPTH,
        ge=1,
        le=MAX_DEPTH,
        description="How many levels are taken apart. Deeper objects and lists stay JSON.",
    )
    names: Literal["snake"] | None = Field(
        None, description="Tidy the members' names: `zipCode` becomes `zip_code`."
    )


class Unnest:
    def __init__(self, config: UnnestConfig) -> None:
        self._kept = {path: path.replace(layout.SEPARATOR, ".") for path in config.keep_json}
        self._limits = Limits(frozenset([*self._kept, *self._kept.values()]), config.max_depth)
        self._spell = snake_case if config.names else str

    def prepare(self, stream: setu.Stream) -> setu.Prepared:
        schema, self._given = stream.schema, stream.shape or ()
        if any(layout.path_of(field) for field in schema):
            raise setu.ConfigError("the stream has been unnested already; drop one of the two")
        try:  # what was taken apart in earlier runs, and is now kept as JSON, is cleared
            fields, plain = self._lay_out(stream, Limits(frozenset(), MAX_DEPTH))
        except setu.ConfigError:  # unless it is kept so as to free a name
            fields, plain = self._lay_out(stream, self._limits)
        typed = [field for field in plain if not pa.types.is_null(field.type)]
        self._given = (*self._given, *(fact((field.name,), field, True) for field in typed))
        self._given = self._facts()
        output = replace(with_schema(stream, fields, stream.key), shape=self._given)
        self._schema = output.schema
        columns = [column for some in self._columns.values() for column in some]
        paths = {*schema.names, *layout.dotted_paths(columns)}
        unseen = (
            f"--keep-json {path}: no value has been seen there; {setu.suggest(dots, paths)}"
            for path, dots in self._kept.items()
            if paths.isdisjoint({path, dots})
        )
        output = replace(output, warnings=(*output.warnings, *unseen))
        derived = {
            column.field.name: [name] if name in schema.names else []
            for name, some in self._columns.items()
            for column in some
        }
        return setu.Prepared(output, derived=derived, reads=list(self._readers))

    def _lay_out(self, stream: setu.Stream, known: Limits) -> tuple[list[pa.Field], list[pa.Field]]:
        """All columns, and those that are not nested. Earlier facts count as far as `known`."""
        schema, limits = stream.schema, self._limits
        # A key stays whole, and so does what the source says of its own types.
        whole = {*stream.key, setu.TYPES_COLUMN}
        nested = [f for f in schema if is_nested(f) and f.name not in whole | limits.kept]
        self._shape = from_facts(self._given, (field.name for field in nested), known)
        for name in whole | known.kept:
            self._shape.members.pop(name, None)
        self._readers = {field.name: ColumnReader(field, self._shape, limits) for field in nested}
        self._columns: dict[str, list[layout.Column]] = {}
        fields, plain = [], []
        for name in dict.fromkeys([*schema.names, *self._shape.members]):
            node = self._shape.members.get(name)
            own = schema.field(name) if name in schema.names and name not in self._readers else None
            if own is not None and not (node and pa.types.is_null(own.type)):
                plain.append(own)
                fields.append(own)
                node = node and replace(node, scalar=None)
            if node:
                self._columns[name] = list(layout.lay_out((name,), node, self._spell, (name,)))
                fields += (column.field for column in self._columns[name])
        if nested and not fields:  # nothing but empty values so far, and a row needs a column
            name = nested[0].name
            fields.append(layout.with_path(pa.field(name, pa.string()), (name,)))
            self._columns[name] = [layout.Column((name,), fields[0])]
        columns = [column for some in self._columns.values() for column in some]
        earlier = (name for name in plain_columns(self._given) if layout.SEPARATOR in name)
        if problems := list(layout.problems(columns, [*earlier, *(f.name for f in plain)])):
            raise setu.ConfigError(*problems)
        return fields, plain

    def _facts(self) -> tuple[tuple[str, str], ...]:
        seen = (each for name, node in self._shape.members.items() for each in facts((name,), node))
        return tuple(dict.fromkeys([*self._given, *seen]))

    def process(self, data: pa.RecordBatch) -> setu.Processed:
        read = {name: reader.read(data[name]) for name, reader in self._readers.items()}
        parsed = any(reader.has_parsed for reader in self._readers.values())
        if parsed and (shape := self._facts()) != self._given:
            return setu.Processed(data, shape=shape)
        arrays, reasons = dict[str, pa.Array](), defaultdict(list)
        for name, columns in self._columns.items():
            pieces = read.get(name)
            made = (
                pieces.arrays(columns) if pieces else layout.assemble(columns, Found(), len(data))
            )
            arrays |= {column.field.name: each for column, each in zip(columns, made, strict=True)}
        for name, pieces in read.items():
            for row, reason in pieces.reasons.items():
                reasons[row].append(f"{name}: {reason}")
        done = with_arrays(data, arrays, self._schema)
        if not reasons:
            return setu.Processed(done)
        refused = [setu.Refusal(row, tuple(reasons[row])) for row in sorted(reasons)]
        kept = setu.kept_rows(len(data), refused)
        return setu.Processed(done.take(kept), kept, refused)


SPEC = setu.OperatorSpec(
    kind="unnest",
    spi=1,
    display_name="Unnest",
    description="Turn the members of objects into columns, and lists into child tables.",
    config=UnnestConfig,
    create=Unnest,
    rejects=True,
    adapts_sink=with_child_tables,
)
