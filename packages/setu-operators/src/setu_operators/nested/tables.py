"""A target whose lists are child tables, as the flat tables that a sink takes."""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_operators.nested.layout import SEPARATOR, shortened, table_suffix

ID, PARENT_ID, POSITION = "_setu_id", "_setu_parent", "_position"
DIGEST_CHARS = 16
# Zeros that come and go with a column's scale or time unit are not part of the value.
_PADDING = r"(\.\d*[1-9])0+(Z?)$|\.0+(Z?)$"


@dataclass(frozen=True)
class Child:
    stream: setu.Stream
    lists: tuple[str, ...]
    """The columns that lead to its rows, from the parent's own down."""
    parent_key: tuple[str, ...]
    own: tuple[str, ...]
    """Its other columns."""


@dataclass(frozen=True)
class Rows:
    """`origin` has the index of each row's document."""

    data: pa.RecordBatch
    origin: pa.Array

    def of(self, documents: pa.Array) -> Rows:
        kept = pc.is_in(self.origin, documents)
        return Rows(self.data.filter(kept), self.origin.filter(kept))


class Family:
    """A parent with no key gets an id for each row, which its children refer to."""

    def __init__(self, stream: setu.Stream) -> None:
        self._flat, self._key = _flat(stream.schema), stream.key
        made = [] if stream.key else [pa.field(ID, pa.string(), nullable=False)]
        schema = pa.schema([*self._flat, *made], stream.schema.metadata)
        self.parent = replace(stream, schema=schema, shape=None)
        links = [
            _link(schema.field(name), stream.key) for name in stream.key if name in schema.names
        ]
        self._links = links or [pa.field(PARENT_ID, pa.string(), nullable=False)]
        self.children = list(self._children(stream.schema, stream.name, ()))
        self._next_id = secrets.randbits(62)

    def _children(
        self, fields: Sequence[pa.Field], above: str, lists: tuple[str, ...]
    ) -> Iterator[Child]:
        for field in fields:
            if (suffix := table_suffix(field)) is not None:
                name, inner = f"{above}{SEPARATOR}{suffix}", list(field.type.value_type)
                key, own = [*self._links, *_positions(len(lists))], _flat(inner)
                stream = setu.Stream(
                    shortened(name),
                    pa.schema([*key, *own]),
                    self.parent.namespace,
                    tuple(each.name for each in key) if self._key else (),
                    estimated_rows=self.parent.estimated_rows,
                    system=self.parent.system,
                )
                names = (tuple(each.name for each in some) for some in (self._links, own))
                yield Child(stream, (*lists, field.name), *names)
                yield from self._children(inner, name, (*lists, field.name))

    def problems(self) -> Iterator[str]:
        if not self._key and ID in (field.name for field in self._flat):
            yield f"{ID} is the column that child tables refer to; give --key {ID}, or rename it"
        for child in self.children:
            names = [name.casefold() for name in child.stream.schema.names]
            for name in (name for name in child.own if names.count(name.casefold()) > 1):
                yield (
                    f"{name} is a member of the items of {child.stream.name}, and the name of a "
                    "column that ties them to their parent; keep that list with --keep-json"
                )

    def parent_rows(self, data: pa.RecordBatch) -> pa.RecordBatch:
        rows = data.select([field.name for field in self._flat])
        if self._key:
            return rows
        first, self._next_id = self._next_id, self._next_id + len(data)
        ids = [f"{digest}{n:016x}" for n, digest in enumerate(_digests(rows), first)]
        return rows.append_column(self.parent.schema.field(ID), pa.array(ids, pa.string()))

    def keys(self, parents: pa.RecordBatch) -> pa.RecordBatch:
        """The parents' keys, as their children have them."""
        keys = parents.select(list(self._key or [ID]))
        pairs = zip(keys.schema, self._links, strict=True)
        fields = (own.with_name(f.name) if setu.is_text_fallback(own) else f for own, f in pairs)
        return pa.record_batch(keys.columns, schema=pa.schema(fields))

    def child_rows(self, data: pa.RecordBatch, keys: pa.RecordBatch) -> list[Rows]:
        """For each child table. `keys` are those of the documents in `data`."""
        columns = dict(zip(data.schema.names, data.columns, strict=True))
        levels = {tuple[str, ...](): (columns, pa.arange(0, len(data)), list[pa.Array]())}
        found = []
        for child in self.children:
            columns, origin, positions = levels[child.lists[:-1]]
            lists = columns[child.lists[-1]]
            items, above = lists.flatten(), pc.list_parent_indices(lists)
            lengths = pc.list_value_length(lists).fill_null(0).cast(pa.int64())
            before = pc.subtract(pc.cumulative_sum(lengths), lengths).take(above)
            place = pc.subtract(pa.arange(1, len(items) + 1), before)
            columns = dict(zip(items.type.names, items.flatten(), strict=True))
            origin, positions = origin.take(above), [*(p.take(above) for p in positions), place]
            levels[child.lists] = columns, origin, positions
            arrays = [*keys.take(origin).columns, *positions, *(columns[n] for n in child.own)]
            schema = pa.schema([*keys.schema, *list(child.stream.schema)[len(keys.schema) :]])
            found.append(Rows(pa.record_batch(arrays, schema=schema), origin))
        return found


def _flat(fields: Sequence[pa.Field]) -> list[pa.Field]:
    return [field for field in fields if table_suffix(field) is None]


def _link(column: pa.Field, key: Sequence[str]) -> pa.Field:
    """A second underscore keeps it apart from a position, and `_id` from `id`."""
    stem = column.name.removeprefix("_")
    taken = (stem != column.name and stem in key) or re.fullmatch(r"(?i)position(_\d+)?", stem)
    return column.with_name(shortened(f"_parent_{'_' * bool(taken)}{stem}")).with_nullable(False)


def _positions(lists_above: int) -> list[pa.Field]:
    outer = ["_parent_position", *(f"_parent_position_{n}" for n in range(2, lists_above + 1))]
    return [pa.field(name, pa.int64(), False) for name in (*outer[:lists_above], POSITION)]


def _digests(rows: pa.RecordBatch) -> list[str]:
    """Of the values that are not NULL, so that a column that comes later changes none."""
    pieces = [pa.repeat("", len(rows))]
    for name in sorted(rows.schema.names):
        text, kind = setu.to_text(rows[name]), rows[name].type
        if pa.types.is_decimal(kind) or pa.types.is_temporal(kind) or _is_decimal_text(rows, name):
            text = pc.replace_substring_regex(text, _PADDING, r"\1\2\3")
        pieces.append(text)
    joined = pc.binary_join_element_wise(*pieces, "\x1f", null_handling="skip")
    size = DIGEST_CHARS // 2
    return [blake2b(row, digest_size=size).hexdigest() for row in joined.cast("binary").to_pylist()]


def _is_decimal_text(rows: pa.RecordBatch, name: str) -> bool:
    return setu.logical_type(rows.field(name)) == "decimal"
