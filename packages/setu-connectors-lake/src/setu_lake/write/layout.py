"""How a stream's columns go into a table: which is which, what evolves, and what cannot be done."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import pyarrow as pa

import setu
from setu_lake.columns import forms
from setu_lake.columns.convert import indices
from setu_lake.config import LakeSinkConfig, PerTable
from setu_lake.format import ORIGINAL, Format, Table

INSTANT = pa.timestamp("us", "UTC")
VALID_FROM, VALID_TO = "valid_from", "valid_to"
_FINER = "; add a cast step, or keep nanoseconds with --destination-option nanoseconds=text"


class Layout:
    """For one version of the table, or None before it is made."""

    def __init__(
        self,
        target: setu.Target,
        table: Table | None,
        format: Format,
        config: LakeSinkConfig,
        place: str,
    ) -> None:
        self.target, self.table, self.place, self.has = target, table, place, format.has_type
        self._format, self._config = format, config
        self.is_keyed, self.is_history = target.mode in setu.KEYED_MODES, target.mode == "scd2"
        history = [pa.field(name, INSTANT) for name in (VALID_FROM, VALID_TO) if self.is_history]
        self._given = [*map(forms.plain, target.stream.schema), *history]
        stored = {field.name: field for field in (table.schema if table else ())}
        folded = {name.lower(): name for name in stored}
        self.names = {
            f.name: f.name if f.name in stored else folded.get(f.name.lower(), f.name)
            for f in self._given
        }
        """The table's name for each of the stream's columns, and those of scd2."""
        self.missing = tuple(n for n, own in self.names.items() if table and own not in stored)
        self.widenings: list[str] = []
        self.retypes = False
        """Whether every file must be written anew."""
        for given in self._given:
            name = self.names[given.name]
            if name in stored and target.evolve:
                stored[name] = self._widened(stored[name], given)
            elif name not in stored and (target.evolve or table is None):
                stored[name] = forms.noted(pa.field(name, self._stored_type(given.type)), given)
        self._wanted = pa.schema(stored.values())

    @cached_property
    def schema(self) -> pa.Schema:
        """The table's, once it has evolved."""
        if self.table is None:
            return self._wanted
        if not self.evolves:
            return self.table.schema
        return self.table.evolved(self._wanted, self.retypes)

    @property
    def evolves(self) -> bool:
        return bool(self.table and not self._wanted.equals(self.table.schema, check_metadata=True))

    def own(self, names: Sequence[str]) -> list[str]:
        """The table's names for those of these columns that it has."""
        return [self.names[n] for n in names if self.names.get(n) in self._wanted.names]

    @property
    def others(self) -> list[str]:
        filled = set(self.names.values())
        return [name for name in self._wanted.names if name not in filled]

    @property
    def partitioning(self) -> Sequence[str]:
        return self._format.partitioning(self._option(self._config.partition_by), self._wanted)

    @property
    def sort_by(self) -> list[str]:
        return self._option(self._config.sort_by)

    def _option(self, given: PerTable) -> list[str]:
        stream = self.target.stream
        if isinstance(given, dict):
            given = given.get(stream.qualified_name, given.get(stream.name, []))
        stored = self._wanted.names
        folded = {name.lower(): name for name in stored}
        return [name if name in stored else folded.get(name.lower(), name) for name in given]

    def _stored_type(self, kind: pa.DataType, as_text: bool = False) -> pa.DataType:
        return forms.stored_type(kind, self.has, as_text or self._config.nanoseconds == "text")

    def _widened(self, stored: pa.Field, given: pa.Field) -> pa.Field:
        original = forms.original(stored, self.has)
        known = original or forms.plain(stored)
        wide = forms.plain(setu.widen(known, given))
        as_text = original and stored.type != forms.stored_type(known.type, self.has, False)
        kind = self._stored_type(wide.type, bool(as_text))
        if original is None and (wide.type == known.type or kind in (known.type, pa.string())):
            return stored  # another's column gets no note, and never becomes text
        has_point = pa.types.is_decimal(known.type) or pa.types.is_floating(known.type)
        in_key = self.is_keyed and given.name in self.target.stream.key
        if in_key and has_point and setu.is_text(wide.type):
            return stored  # as text, 1.1 and 1.10 would be two keys
        if kind == stored.type and wide.equals(known, check_metadata=True):
            return stored
        spelled = pa.string() in forms.leaves(kind) and known.type not in (wide.type, pa.null())
        if kind != stored.type or spelled:
            self.retypes |= kind == stored.type or not self._format.promotes(stored.type, kind)
            before, after = (stored.type, kind) if kind != stored.type else (known.type, wide.type)
            change = f"{setu.type_name(before)} to {setu.type_name(after)}"
            self.widenings.append(f"{stored.name}: {change}")
        return forms.noted(stored if kind == stored.type else stored.with_type(kind), wide)

    def problems(self) -> Iterator[str]:
        kind, stream = self._format.kind, self.target.stream
        if not len(self._wanted):
            yield f"{self.place} would have no columns, and a {kind} table needs one"
        first: dict[str, str] = {}
        for field in self._given:
            if not field.name or field.name.lower() in first:
                clash = f"would collide with {first.get(field.name.lower())!r} in {kind}"
                why = clash if field.name else "has no name"
                yield f"the column {field.name!r} {why}; rename it in a select step"
            first.setdefault(field.name.lower(), field.name)
            if not forms.has_form(field.type):
                yield f"{field.name}: {kind} has no form for its type; leave it out with --select"
        for name in self.own(stream.schema.names):
            for first_name, second in forms.twins(self._wanted.field(name).type):
                yield (
                    f"{name}: its fields {first_name!r} and {second!r} would collide in {kind}; "
                    "make it json in a cast step"
                )
        key = self.own(stream.key) if self.is_keyed else []
        if self.is_keyed and len(key) < len(set(stream.key) & self.names.keys()):
            yield f"{self.place} lacks a column of the key; let it evolve, or give another --key"
        for what, names in ("the key", key), ("sort_by", self.sort_by):
            for name in names:
                if name not in self._wanted.names:
                    yield no_such_column(what, name, self._wanted)
                elif pa.types.is_nested(self._wanted.field(name).type):
                    yield f"{what} has {name}, which is nested and has no order; choose another"
        try:
            partitioning = list(self.partitioning)
        except setu.ConfigError as error:
            yield from error.args
            partitioning = []
        if self.table:
            yield from (f"{self.place} {why}" for why in self._table_problems(partitioning))

    def _table_problems(self, partitioning: list[str]) -> Iterator[str]:
        assert self.table
        yield from self.table.problems(self.is_keyed or self.target.replace or self.retypes)
        if partitioning and partitioning != (now := list(self.table.partitioning)):
            yield (
                f"is partitioned by {', '.join(now) or 'nothing'}, which Setu does not change; "
                "leave partition_by out, or write a new table with --to"
            )
        for name in self.others:
            if not self._wanted.field(name).nullable:
                yield f"needs a value for {name}, which the stream lacks; add a compute step"
        for name in (VALID_FROM, VALID_TO) if self.is_history else ():
            own = self.own([name])
            field = self._wanted.field(own[0]) if own else pa.field(name, pa.null())
            if not (pa.types.is_timestamp(field.type) and (field.nullable or name == VALID_FROM)):
                yield f"needs a timestamp column {name} for scd2; write a new table with --to"

    @cached_property
    def _meant(self) -> dict[str, pa.DataType]:
        return {field.name: forms.meaning(field, self.has).type for field in self.schema}

    def encode(self, data: pa.RecordBatch) -> tuple[pa.RecordBatch, dict[str, dict[int, str]]]:
        """The rows in the table's schema; and for each column, why some values cannot be in it."""
        given = {self.names[name]: data[name] for name in data.schema.names}
        key, arrays = self.own(self.target.stream.key) if self.is_keyed else [], []
        faults = defaultdict[str, dict[int, str]](dict)
        if self.is_history:
            start = self.schema.field(self.names[VALID_FROM])
            began = pa.repeat(pa.scalar(self.target.started_at, INSTANT), len(data))
            given[start.name] = began.view(start.type)
        for field in self.schema:
            source, meant = given.pop(field.name, None), self._meant[field.name]
            if source is None:
                arrays.append(pa.nulls(len(data), field.type))
                continue
            array, misfits = forms.encode(source, meant, field.type)
            arrays.append(array)
            if misfits:
                faults[field.name] |= dict.fromkeys(misfits, _misfit(field, source.type, meant))
            if source.null_count and (field.name in key or not field.nullable):
                why = "a key may not be NULL" if field.name in key else "is NULL"
                nulls = indices(source.is_null())
                faults[field.name] |= dict.fromkeys(nulls, f"{field.name}: {why}")
        for name, array in given.items():
            filled = indices(array.is_valid())
            faults[name] |= dict.fromkeys(filled, f"{name}: no such target column")
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema), faults


def _misfit(field: pa.Field, given: pa.DataType, meant: pa.DataType) -> str:
    finer = any(getattr(leaf, "unit", "") == "ns" for leaf in forms.leaves(given))
    own = ORIGINAL in (field.metadata or {})
    remedy = _FINER if finer and own else "; widen the column or add a cast step"
    shown = setu.type_name(field.type if finer else meant)
    return f"{field.name}: the value does not fit {shown}{remedy}"


def no_such_column(option: str, name: str, schema: pa.Schema) -> str:
    return (
        f"{option}: there is no column {name!r}; {setu.suggest(name, schema.names)}"
        f' (for some tables only, give {option}={{"TABLE": "COLUMN"}})'
    )
