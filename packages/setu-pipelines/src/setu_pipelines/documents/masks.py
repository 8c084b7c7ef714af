"""The document's `mask`: the mask step across tables, and along their foreign keys."""

from __future__ import annotations

import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

import setu

_Column = tuple[str, str]
"""A stream's qualified name, and a column's."""
_Options = dict[str, Any]

_Settings = TypeVar("_Settings", bound=setu.StreamOptions)
_LOSSY = "redact", "partial"
_FITTED = "hash", "fake_email", "fake_name"
_WIDE = 20
"""A narrower column does not shorten the values of others, unless a foreign key ties them."""
_IGNORES_CASE = re.compile(r"_ci\b|\bcitext$")


@dataclass
class _Tables:
    """What the source's catalog makes of the masks."""

    streams: Mapping[str, setu.Stream] = field(default_factory=dict)
    masks: dict[_Column, _Options] = field(default_factory=dict)
    problems: dict[_Column, str] = field(default_factory=dict)
    generated: set[_Column] = field(default_factory=set)
    """The columns without a mask that the source computes from one that has."""


class TableMasks:
    """`written` has a method, or the step's options, for each `TABLE.COLUMN` or `COLUMN`."""

    def __init__(
        self, registry: setu.Registry, source: Mapping[str, Any], written: Mapping[str, Any]
    ) -> None:
        self._registry, self._source = registry, source
        self._step = registry.step("mask", columns=written)
        self._written = self._step.config.model_dump(exclude_defaults=True)["columns"]
        self._found: _Tables | None = None
        self._lock = threading.Lock()

    @property
    def step(self) -> setu.Step:
        """One for every stream."""
        return replace(self._step, make=partial(_StreamMask, self))

    @property
    def member_step(self) -> setu.Step:
        """For what an `unnest` step has made."""
        return self._members(self._written)

    def _members(self, names: Iterable[str]) -> setu.Step:
        kept = {name: self._written[name] | {"keep_type": True} for name in names}
        return self._registry.step("mask", members=kept)

    def _is_member(self, name: str, unnested: Sequence[setu.Stream]) -> bool:
        return any(self._members([name]).make().prepare(each).masks for each in unnested)

    def problems(self, source: setu.ConfiguredSource, options: setu.Options) -> list[str]:
        """One for each mask that names no column, in the source's tables or in what is read."""
        streams = list(self._tables.streams.values())
        if not all(_named(streams, name) for name in self._written):
            unmasked = _with_steps(options, lambda step: False)
            streams += (each.stream for each in setu.preview(source, unmasked, rows=0))
        streams = list({stream.qualified_name: stream for stream in streams}.values())
        unknown = [name for name in self._written if not _named(streams, name)]
        unnested = list(_unnested(source, options)) if unknown else []
        streams += unnested
        return [_unknown(streams, name) for name in unknown if not self._is_member(name, unnested)]

    def operator(self, stream: setu.Stream) -> setu.Operator | None:
        """The mask step for a stream's columns, if it has any to mask."""
        tables, name = self._tables, stream.qualified_name
        if name in tables.streams and not stream.definition:
            if problems := [text for (of, _), text in tables.problems.items() if of == name]:
                raise setu.ConfigError(*problems)
            columns = self._own(stream) | {
                c: how for (of, c), how in tables.masks.items() if of == name
            }
        else:
            columns = self._own(stream)
            if stream.definition or tables.streams:
                _require_own_masks(stream, columns, (column for _, column in tables.masks))
        if not columns:
            return None
        kept = {column: how | {"keep_type": True} for column, how in columns.items()}
        return self._registry.step("mask", columns=kept).make()

    def left_out(self, stream: setu.Stream) -> list[str]:
        generated = self._tables.generated
        return [name for name in stream.schema.names if (stream.qualified_name, name) in generated]

    def _own(self, stream: setu.Stream) -> dict[str, _Options]:
        return {column: how for (_, column), how in self._direct([stream]).items()}

    def _direct(self, streams: Sequence[setu.Stream]) -> dict[_Column, _Options]:
        """A mask that names the table wins over one for every table."""
        names = sorted(self._written, key=lambda name: "." in name and "*" not in name)
        return {column: self._written[name] for name in names for column in _named(streams, name)}

    @property
    def _tables(self) -> _Tables:
        with self._lock:
            self._found = self._found or self._read_catalog()
            return self._found

    def _read_catalog(self) -> _Tables:
        """Through a connection of its own, since a host may read the rows from a staged copy."""
        whole = {key: value for key, value in self._source.items() if key != "subset"}
        with self._registry.source(whole) as source:
            if (catalog := source.capability(setu.ConstraintDescriber)) is None:
                return _Tables()
            streams = source.streams()
            with source.calling("plan"):
                references, unique = catalog.references(), set(catalog.unique_columns())
                derived = catalog.derived_columns()
        tables = _Tables({stream.qualified_name: stream for stream in streams})
        unique |= {(stream.qualified_name, name) for stream in streams for name in stream.key}
        direct, tied = (
            self._direct(streams),
            _tied(
                r for r in references if r.child in tables.streams and r.parent in tables.streams
            ),
        )
        for column, how in direct.items():
            group = tied.get(column, {column})
            tables.masks |= {each: dict(how) for each in group}
            if problem := _conflict(column, group, direct, unique):
                tables.problems |= dict.fromkeys(group, problem)
        _follow_derived(tables, derived)
        _make_alike(tables, tied, unique)
        return tables


class _StreamMask:
    def __init__(self, masks: TableMasks) -> None:
        self._masks = masks
        self._mask: setu.Operator | None = None
        self._left_out: list[str] = []

    def prepare(self, stream: setu.Stream) -> setu.Prepared:
        self._mask = self._masks.operator(stream)
        prepared = self._mask.prepare(stream) if self._mask else setu.Prepared(stream, reads=())
        self._left_out = self._masks.left_out(stream)
        return _without_columns(prepared, self._left_out) if self._left_out else prepared

    def process(self, data: pa.RecordBatch) -> setu.Processed:
        done = self._mask.process(data) if self._mask else setu.Processed(data)
        return replace(done, data=done.data.drop_columns(self._left_out))


def _without_columns(prepared: setu.Prepared, names: Sequence[str]) -> setu.Prepared:
    stream = prepared.stream
    note = f"left out, since the source computes it from a masked column: {', '.join(names)}"
    stream = replace(
        stream,
        schema=pa.schema((f for f in stream.schema if f.name not in names), stream.schema.metadata),
        key=stream.key if set(stream.key).isdisjoint(names) else (),
        warnings=(*stream.warnings, note),
    )
    return replace(prepared, stream=stream, masks=[*prepared.masks, *names])


def _with_steps(options: setu.Options, kept: Callable[[setu.Step], bool]) -> setu.Options:
    def only(each: _Settings) -> _Settings:
        return replace(each, steps=list(filter(kept, each.steps)), sensitive=())

    streams = options.streams
    if isinstance(streams, Mapping):
        streams = {name: only(each) for name, each in streams.items()}
    return replace(only(options), streams=streams)


def _unnested(source: setu.ConfiguredSource, options: setu.Options) -> Iterator[setu.Stream]:
    """The streams that have an `unnest` step, as their first rows are after it."""
    streams = options.streams.values() if isinstance(options.streams, Mapping) else ()
    if any(step.spec.kind == "unnest" for each in (options, *streams) for step in each.steps):
        unmasked = _with_steps(options, lambda step: step.spec.kind != "mask")
        for each in setu.preview(source, unmasked, rows=0):
            for stage in (stage for stage in each.stages if stage.stage == "unnest"):
                yield replace(each.stream, schema=stage.data.schema, key=())


def _named(streams: Iterable[setu.Stream], name: str) -> list[_Column]:
    """The columns that a mask names, in any letter case."""
    table, _, column = name.rpartition(".")
    return [
        (stream.qualified_name, each)
        for stream in streams
        for each in stream.schema.names
        if each.casefold() == name.casefold()
        or (each.casefold() == column.casefold() and _is_table(stream, table))
    ]


def _is_table(stream: setu.Stream, selector: str) -> bool:
    with suppress(setu.ConfigError):
        return bool(setu.select([stream], [selector]))
    return False


def _unknown(streams: Sequence[setu.Stream], name: str) -> str:
    table, _, column = name.rpartition(".")
    among = [stream for stream in streams if not table or _is_table(stream, table)]
    if not among:
        return f"there is no table {table!r}; {setu.suggest(table, (s.name for s in streams))}"
    columns = dict.fromkeys(each for stream in among for each in stream.schema.names)
    return f"there is no column {name!r}; {setu.suggest(column, columns)}"


def _require_own_masks(
    stream: setu.Stream, own: Mapping[str, _Options], masked: Iterable[str]
) -> None:
    """A table's mask cannot be followed into a view or a query."""
    folded = {name.casefold() for name in masked}
    bare = [name for name in stream.schema.names if name.casefold() in folded and name not in own]
    if bare or (folded and not own):
        raise setu.ConfigError(
            f"a table's masks do not reach a view, query or partition; add --mask "
            f"{stream.name}.{bare[0] if bare else 'COLUMN'}=METHOD, or copy it by itself"
        )


def _tied(references: Iterable[setu.Reference]) -> dict[_Column, set[_Column]]:
    """For each column in a foreign key, all that must keep the same values."""
    groups: dict[_Column, set[_Column]] = {}
    for key in references:
        for own, theirs in zip(key.columns, key.parent_columns, strict=True):
            ends = (key.child, own), (key.parent, theirs)
            group = {each for end in ends for each in groups.get(end, {end})}
            groups |= dict.fromkeys(group, group)
    return groups


def _follow_derived(tables: _Tables, derived: Sequence[tuple[_Column, _Column]]) -> None:
    """An inherited column takes its parent's mask, and a generated one is left to the target."""
    while True:
        hidden = tables.masks.keys() | tables.generated
        found = [(own, origin) for own, origin in derived if origin in hidden and own not in hidden]
        if not (found := [pair for pair in found if pair[0][0] in tables.streams]):
            return
        for own, origin in found:
            if own[0] != origin[0] and origin in tables.masks:
                tables.masks[own] = dict(tables.masks[origin])
            else:
                tables.generated.add(own)


def _conflict(
    column: _Column, group: set[_Column], direct: Mapping[_Column, _Options], unique: set[_Column]
) -> str | None:
    how, name = direct[column], ".".join(column)
    if other := next((each for each in sorted(group) if direct.get(each, how) != how), None):
        return f"a foreign key ties {name} to {'.'.join(other)}; give them one mask"
    if how["method"] in _LOSSY and (len(group) > 1 or column in unique):
        return (
            f"{name} is in a unique or foreign key, and {how['method']} gives different values "
            "one mask; choose hash, or a fake"
        )
    return None


def _make_alike(
    tables: _Tables, tied: Mapping[_Column, set[_Column]], unique: set[_Column]
) -> None:
    """Fit the columns of one method to the strictest of them, so that equal values stay equal."""
    natives = {
        c: setu.native_type(tables.streams[c[0]].schema.field(c[1])) or "" for c in tables.masks
    }
    lengths = {c: length for c, native in natives.items() if (length := setu.text_length(native))}
    by_method = defaultdict(set)
    for column, how in tables.masks.items():
        by_method[how["method"]].add(column)
    for column, how in tables.masks.items():
        alike, group = by_method[how["method"]], tied.get(column, set())
        if how["method"] in _FITTED:
            limits = [n for c, n in lengths.items() if c in group or (c in alike and n >= _WIDE)]
            how.setdefault("length", min(limits, default=None))
            how.setdefault(
                "ignore_case", any(_IGNORES_CASE.search(natives[c]) for c in {column, *group})
            )
        if how["method"] == "fake_name" and alike & unique:
            how["unique"] = True
