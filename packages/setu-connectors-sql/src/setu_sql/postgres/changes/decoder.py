"""One table's row messages as changes: whole rows, typed as a plain read would type them."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.changes.resnapshots import REFRESH
from setu_sql.connection import Connection, rows
from setu_sql.dialect import Dialect
from setu_sql.pool import Pool
from setu_sql.postgres import catalog, copy_out
from setu_sql.postgres.changes import pgoutput, slots
from setu_sql.postgres.changes.pgoutput import UNSENT, Messages, Relation
from setu_sql.postgres.types import base_type
from setu_sql.reads import ColumnRef, Select

_INSERT, _UPDATE, _DELETE = (pa.scalar(setu.Operation(n).value, pa.int8()) for n in range(3))
_Key = tuple[str | None, ...]

_COLUMNS_NOW = """
SELECT attname, atthasdef OR atthasmissing OR attnotnull FROM pg_catalog.pg_attribute
WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped
"""
_UNIQUE = """
SELECT 1 FROM pg_catalog.pg_index WHERE indrelid = %s AND indisunique AND indimmediate
    AND indisvalid AND indpred IS NULL AND (indkey::int2[])[0:indnkeyatts - 1] <@ ARRAY(
        SELECT attnum FROM pg_catalog.pg_attribute
        WHERE attrelid = indrelid AND attname = ANY(%s::name[]))
"""


class UnloggedValueError(Exception):
    """A history needs a value that the log left out."""


@dataclass(frozen=True)
class Changes:
    """Rows of text. `order` is twice each one's message's index, plus one for its second row."""

    texts: pa.RecordBatch
    operations: pa.Array
    order: pa.Array

    def take(self, indices: pa.Array) -> Changes:
        return Changes(*(each.take(indices) for each in (self.texts, self.operations, self.order)))


class RelationDecoder:
    """A stream as one Relation message lays it out. A history has its `exact` columns."""

    def __init__(
        self,
        connection: Connection,
        stream: setu.Stream,
        oid: int,
        relation: Relation,
        exact: Sequence[str] | None,
    ) -> None:
        self.stream, self.relation, self._exact = stream, relation, exact
        self.shares_keys = bool(stream.key) and not rows(connection, _UNIQUE, oid, list(stream.key))
        """Whether two rows may have one key in the middle of a transaction."""
        self._now = dict(rows(connection, _COLUMNS_NOW, oid))
        self._fields = {f.name: f for f in catalog.fields(connection, relation.columns)}
        self._logged = list(self._fields)
        self._finder = stream.key if relation.full else relation.identity
        # Generated columns, and those added with a default after these changes were made.
        absent = [f for f in stream.schema if f.name not in self._fields and self._now.get(f.name)]
        absent = absent if self._finder and exact is None else []
        self._absent = [field.name for field in absent]
        self._fields |= {field.name: field for field in absent}
        names = [name for name in stream.schema.names if name in self._fields]
        self._names = names + [n for n in self._logged if n in self._now and n not in names]

    def is_as_planned(self) -> bool:
        """Whether the stream has every logged column, with the same type."""
        planned = {field.name: setu.native_type(field) for field in self.stream.schema}
        return all(planned.get(n) == setu.native_type(self._fields[n]) for n in self._logged)

    def identities(self, texts: pa.RecordBatch) -> tuple[Iterator[object], Iterator[object]]:
        """Each row's key, and what tells it from others. A column that is added makes no odds."""
        keys, rows = (
            zip(*(texts[name].to_pylist() for name in names), strict=True)
            for names in (self.stream.key, self.relation.identity or self.stream.key)
        )
        return keys, ([each for each in enumerate(row) if each[1] is not None] for row in rows)

    def decode(self, messages: Messages, indices: pa.Array) -> Changes:
        """The inserts, updates and deletes at `indices`, in order."""
        starts, tags = messages.starts.take(indices), messages.tags.take(indices)
        inserts, deletes = pc.equal(tags, pgoutput.INSERT), pc.equal(tags, pgoutput.DELETE)
        if inserts.false_count and not set(self.stream.key) <= set(self.relation.identity):
            raise setu.FatalError(
                f"{self.stream.qualified_name}: changes were logged without the old value of the "
                f"key; set the table's REPLICA IDENTITY to FULL, and {REFRESH}"
            )
        texts, ends = messages.tuples(pc.add(starts, 5), self._logged)
        operations = pc.if_else(inserts, _INSERT, pc.if_else(deletes, _DELETE, _UPDATE))
        changes = Changes(texts, operations, pc.multiply(indices, 2))
        paired = pc.and_not(pc.not_equal(messages.number(starts, 5, 1), pgoutput.NEW), deletes)
        if paired.true_count:
            new = messages.tuples(ends.filter(paired), self._logged)[0]
            changes = self._with_new_rows(changes, paired, new)
        for name in self._absent:
            unsent = pa.repeat(UNSENT, changes.texts.num_rows)
            changes = replace(changes, texts=changes.texts.append_column(name, unsent))
        return changes

    def _with_new_rows(self, first: Changes, paired: pa.Array, new: pa.RecordBatch) -> Changes:
        """The `paired` rows are updates' old rows. Each stays, as a delete, if its key went."""
        old = first.texts.filter(paired)
        filled = [
            pc.if_else(pc.and_(_unsent(after), before.is_valid()), before, after)
            for before, after in zip(old.columns, new.columns, strict=True)
        ]
        new = pa.RecordBatch.from_arrays(filled, schema=new.schema)
        moved = pa.repeat(self.shares_keys, new.num_rows)
        for name in self.stream.key:
            differs = pc.not_equal(old[name].fill_null(UNSENT), new[name].fill_null(UNSENT))
            moved = pc.or_(moved, differs)
        operations = pc.if_else(paired, _DELETE, first.operations)
        both = Changes(
            pa.concat_batches([first.texts, new]),
            pa.concat_arrays([operations, pc.if_else(moved, _INSERT, _UPDATE)]),
            pa.concat_arrays([first.order, pc.add(first.order.filter(paired), 1)]),
        )
        stays = pc.replace_with_mask(pc.invert(paired), paired, moved)
        kept = pc.indices_nonzero(pa.concat_arrays([stays, pa.repeat(True, new.num_rows)]))
        return both.take(kept.take(pc.sort_indices(both.order.take(kept))))

    def completed(
        self, changes: Changes, dialect: Dialect, pool: Pool, xids: pa.Array, batch_bytes: int
    ) -> Iterator[Changes]:
        """`changes` in pieces, with what the log left out read from the table as it is now.

        A row that has since left the table is dropped, for its delete is further on in the log.
        """
        texts, lacking = changes.texts, pa.repeat(False, changes.texts.num_rows)
        names = [name for name in self._names if _unsent(texts[name]).true_count]
        if not names:
            yield changes
            return
        if self._exact is not None:
            if needed := [name for name in names if name in self._exact]:
                raise UnloggedValueError(needed[0])
            for name in names:
                nulls = pa.nulls(texts.num_rows, pa.string())
                texts = texts.set_column(texts.schema.get_field_index(name), name, nulls)
            yield replace(changes, texts=texts)
            return
        for name in names:
            lacking = pc.or_(lacking, _unsent(texts[name]))
        wanted = pc.indices_nonzero(pc.and_(lacking, pc.not_equal(changes.operations, _DELETE)))
        keys = self._latest_keys(changes)
        select = self._lookup(dialect, [keys[index] for index in wanted.to_pylist()], names)
        start = done = 0
        with pool.borrow() as connection:
            slots.await_writers(connection, set(xids.to_pylist()))
            fetching = dialect.fetch(connection, replace(select, batch_bytes=batch_bytes))
            with closing(fetching) as answers:
                for found in (answer.data for answer in answers if answer.data.num_rows):
                    asked = wanted[done : done + found.num_rows]
                    end, done = asked[-1].as_py() + 1, done + found.num_rows
                    yield _filled(changes, pa.arange(start, end), asked, found, names)
                    start = end
        if start < texts.num_rows:
            nothing = pa.RecordBatch.from_pylist([], select.schema)
            yield _filled(changes, pa.arange(start, texts.num_rows), wanted[:0], nothing, names)

    def _latest_keys(self, changes: Changes) -> list[_Key]:
        """The key under which each row stands at the end of `changes`."""
        keys = list(zip(*(changes.texts[name].to_pylist() for name in self._finder), strict=True))
        order, became = changes.order.to_pylist(), dict[_Key, _Key]()
        for index in reversed(range(len(keys))):
            if index + 1 < len(keys) and order[index + 1] // 2 == order[index] // 2:
                became[keys[index]] = keys[index + 1]
            keys[index] = became.get(keys[index], keys[index])
        return keys

    def _lookup(self, dialect: Dialect, keys: list[_Key], names: list[str]) -> Select:
        """A row for each key, in order: a mark if it is in the table, then the named columns."""
        matches = [
            f"{dialect.key_column(ColumnRef(self._fields[name], f's.{dialect.quote(name)}'))} "
            f"= (w.key ->> {place})::{base_type(self._fields[name])}"
            for place, name in enumerate(self._finder)
        ]
        outputs = [
            "'found'",
            *(f"s.{dialect.quote(n)}" if n in self._now else "NULL" for n in names),
        ]
        listed = json.dumps(keys, ensure_ascii=False)
        sql = f"""
            SELECT r.* FROM pg_catalog.json_array_elements({dialect.literal(listed)})
            WITH ORDINALITY w(key, place) LEFT JOIN LATERAL (
                SELECT {", ".join(outputs)} FROM {dialect.from_table(self.stream)} s
                WHERE {" AND ".join(matches)} LIMIT 1
            ) r ON true ORDER BY w.place
        """
        schema = pa.schema((str(place), pa.string()) for place in range(len(outputs)))
        return Select(sql=sql, schema=schema, stream=self.stream, ordered=True, filtered=True)

    def typed(self, texts: pa.RecordBatch) -> pa.RecordBatch:
        pairs = (_typed(self._fields[name], texts[name]) for name in self._names)
        fields, arrays = zip(*pairs, strict=True)
        return pa.RecordBatch.from_arrays(list(arrays), schema=pa.schema(fields))


def _unsent(texts: pa.Array) -> pa.Array:
    return pc.equal(texts, UNSENT).fill_null(False)


def _filled(
    changes: Changes, span: pa.Array, asked: pa.Array, found: pa.RecordBatch, names: list[str]
) -> Changes:
    """The rows `span` of `changes`. `found` answers those of them that were `asked` for."""
    piece, answer = changes.take(span), pc.index_in(span, asked.cast(pa.int64()))
    texts = piece.texts
    for place, name in enumerate(names, 1):
        values = pc.if_else(_unsent(texts[name]), found[place].take(answer), texts[name])
        texts = texts.set_column(texts.schema.get_field_index(name), name, values)
    gone = pc.and_(answer.is_valid(), found[0].take(answer).is_null())
    return replace(piece, texts=texts).take(pc.indices_nonzero(pc.invert(gone)))


def _typed(field: pa.Field, texts: pa.Array) -> tuple[pa.Field, pa.Array]:
    kind = field.type
    if kind == pa.bool_():
        return field, pc.equal(texts, "t")
    if kind == pa.binary():
        return field, copy_out.unhex(pc.binary_slice(texts.cast(kind), 2, 1 << 31))
    if base_type(field) == "money":
        texts = pc.replace_substring_regex(texts, "[$,]", "")
    if pa.types.is_time(kind):
        times, misfits = setu.fit(texts, kind)
        return (setu.text_fallback(field), texts) if misfits else (field, times)
    try:
        return field, texts.cast(kind)
    except pa.ArrowInvalid:
        return setu.text_fallback(field), texts
