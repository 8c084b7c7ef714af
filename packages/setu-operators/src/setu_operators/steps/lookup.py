"""lookup: add columns from the matching row of a small reference stream."""

from __future__ import annotations

import time
from functools import cached_property, partial
from typing import Literal, Self

import pyarrow as pa
from pydantic import Field, model_validator

import setu
from setu_operators.columns import key_text, with_arrays, with_fields
from setu_operators.problems import Problems
from setu_operators.reference import Reference, read_reference
from setu_operators.rejects import Rejects


class LookupConfig(setu.Config):
    source: setu.Connection = Field(
        description="Where the reference is: a URL, a path, a saved connection or a mapping."
    )
    stream: str | None = Field(None, description="The reference, if the source has several.")
    query: str | None = Field(None, description="A query that gives the reference.")
    key: list[str] | dict[str, str] = Field(
        min_length=1,
        description="The columns that must be equal, or each with its name in the reference. "
        "NULL matches nothing.",
    )
    columns: list[str] | dict[str, str] | None = Field(
        None,
        min_length=1,
        description="The reference's columns to add, or new names, each with its column there. "
        "By default, all but the key.",
    )
    missing: Literal["keep", "reject", "drop"] = Field(
        "keep", description="What happens to a row with no match; keep gives it NULLs."
    )
    refresh_seconds: float | None = Field(
        300,
        ge=0,
        description="How old the reference may grow before it is read again; null for never.",
    )

    @model_validator(mode="after")
    def _names_one_stream(self) -> Self:
        if self.stream and self.query:
            raise ValueError("give stream or query, not both")
        return self

    @cached_property
    def loaded(self) -> list[Reference]:
        """Holds the reference once it is read, so that the parts of a stream share it."""
        return []


class Lookup:
    def __init__(self, registry: setu.Registry, config: LookupConfig) -> None:
        self._registry, self._config = registry, config
        self._key = _pairs(config.key)

    def prepare(self, stream: setu.Stream) -> setu.Prepared:
        config, problems = self._config, Problems()
        problems.check_exist(self._key, stream.schema)
        with problems.collect("in the reference"):
            reference = self._reference()
        problems.raise_if_any()
        data = reference.data
        rest = [name for name in data.schema.names if name not in reference.key]
        self._columns = _pairs(config.columns or rest)
        problems.extend(
            f"there already is a column {name!r}; give the new one a name, "
            f"as in columns: {{other_{name}: {theirs}}}"
            for name, theirs in self._columns.items()
            if name in stream.schema.names
        )
        with problems.collect():
            reference.index(pa.schema(map(stream.schema.field, self._key)))
        problems.raise_if_any()
        added = (data.field(t).with_name(n).with_nullable(True) for n, t in self._columns.items())
        output = with_fields(stream, added)
        self._schema = output.schema
        return setu.Prepared(
            output,
            derived={name: list(self._key) for name in self._columns},
            reads=list(self._key),
            drops_rows=config.missing == "drop",
            references={name: f"{reference.name}.{of}" for name, of in self._columns.items()},
        )

    def _reference(self) -> Reference:
        config = self._config
        age = time.monotonic() - config.loaded[0].read_at if config.loaded else None
        if age is None or (config.refresh_seconds is not None and age > config.refresh_seconds):
            key = list(self._key.values())
            columns = _pairs(config.columns).values() if config.columns else None
            with self._registry.source(config.source) as source:
                read = read_reference(source, config.stream, config.query, key, columns)
            config.loaded[:] = [read]
        return config.loaded[0]

    def process(self, data: pa.RecordBatch) -> setu.Processed:
        keys, rejects = data.select(list(self._key)), Rejects()
        try:
            reference = self._reference()
            index = reference.index(keys.schema)
        except setu.ConfigError as error:
            raise setu.FatalError(*(f"the reference changed: {e}" for e in error.args)) from None
        encoded = key_text(keys.columns, keys.schema).dictionary_encode()
        found = pa.array(map(index.get, encoded.dictionary.to_pylist()), pa.int64())
        rows = found.take(encoded.indices)
        if self._config.missing == "reject":
            rejects.where(rows.is_null(), f"{', '.join(self._key)}: has no match in the reference")
        arrays = {}
        for name, theirs in self._columns.items():
            if theirs not in reference.data.schema.names:
                raise setu.FatalError(f"the reference no longer has {theirs!r}; run this again")
            kind = self._schema.field(name).type
            arrays[name], misfits = setu.fit(reference.data[theirs].take(rows), kind)
            rejects.add(
                misfits, f"{name}: the reference's new value does not fit {setu.type_name(kind)}"
            )
        keep = rows.is_valid() if self._config.missing == "drop" else None
        return rejects.apply(with_arrays(data, arrays, self._schema), keep)


def _pairs(names: list[str] | dict[str, str]) -> dict[str, str]:
    return names if isinstance(names, dict) else {name: name for name in names}


def spec(registry: setu.Registry) -> setu.OperatorSpec:
    return setu.OperatorSpec(
        kind="lookup",
        spi=1,
        display_name="Lookup",
        description="Add columns from the matching row of a small reference stream.",
        config=LookupConfig,
        create=partial(Lookup, registry),
        rejects=True,
        validates=True,
    )
