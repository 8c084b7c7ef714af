"""One table's row events as changes: whole rows, typed as a plain read would type them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

import pyarrow as pa

import setu
from setu_sql.changes.net_changes import NetChanges
from setu_sql.changes.resnapshots import REFRESH
from setu_sql.mysql import types
from setu_sql.mysql.changes import events
from setu_sql.mysql.changes.charsets import BINARY, Charsets
from setu_sql.mysql.changes.table_map import BinlogColumn

_INSERT, _UPDATE, _DELETE, _TRUNCATE = (operation.value for operation in setu.Operation)
Row = list[bytes | None]
Decode = Callable[[pa.Field, pa.Array], tuple[pa.Field, pa.Array]]


class PartialImageError(Exception):
    """Rows were logged without some of their columns."""


class RowDecoder:
    """A stream in one layout, and its changes that have yet to be given.

    `now` is the table in the catalog, which may be newer than both the stream and the layout.
    A `net_changes` takes the changes if two rows may have one key in the middle of a transaction.
    """

    def __init__(
        self,
        stream: setu.Stream,
        columns: Mapping[str, BinlogColumn],
        now: Sequence[pa.Field],
        net_changes: NetChanges | None,
    ) -> None:
        self.stream, self._columns, self._net_changes = stream, columns, net_changes
        self._sizes = [column.size for column in columns.values()]
        self._key = [list(columns).index(name) for name in stream.key]
        known = [field for field in (*stream.schema, *now) if field.name in columns]
        self._fields = [
            _field(name, columns[name], known) for name in dict.fromkeys(f.name for f in known)
        ]
        self._changes: list[tuple[Row, int, str, int]] = []

    def __len__(self) -> int:
        return len(self._changes)

    def is_as_planned(self) -> bool:
        """Whether the stream has every logged column, with the same type."""
        planned = {field.name: field.type for field in self.stream.schema}
        same = [field for field in self._fields if planned.get(field.name) == field.type]
        return len(same) == len(self._columns)

    def key_of(self, row: Row) -> Row:
        return [row[place] for place in self._key]

    def held(self, start: int) -> list[Row]:
        """The rows that were added since its length was `start`."""
        return [row for row, *_ in self._changes[start:]]

    def texts(self, rows: Sequence[Row], name: str, charsets: Charsets) -> list[str]:
        """A text column's values, without NULL. A layout that is older than the column has none."""
        column = self._columns.get(name)
        if column is None or column.collation == BINARY:
            return []
        place = list(self._columns).index(name)
        sent = charsets.to_utf8(column.collation, [row[place] for row in rows])
        return [value.decode(errors="replace") for value in sent if value is not None]

    def images(self, event: events.Event) -> Iterator[Row]:
        """An update has two for each row."""
        body = events.FieldReader(event.body, 8)
        body.take(body.number(2) - 2)
        every = (1 << (count := body.packed())) - 1
        for _ in range(2 if event.type == events.UPDATES else 1):
            if body.number((count + 7) // 8) & every != every:
                raise PartialImageError
        return self._images(event.body, body.at)

    def add(self, event: events.Event, place: str, micros: int) -> None:
        images = self.images(event)
        if event.type == events.UPDATES:
            changes = self._updates(images)
        else:
            operation = _INSERT if event.type == events.INSERTS else _DELETE
            changes = ((row, operation) for row in images)
        self._changes += (
            (row, operation, f"{place}-{n:07}", micros)
            for n, (row, operation) in enumerate(changes)
        )

    def _images(self, data: bytes, at: int) -> Iterator[Row]:
        """Each row is a bit for every NULL, and then its other values."""
        sizes, lead = self._sizes, (len(self._sizes) + 7) // 8
        while at < len(data):
            nulls = int.from_bytes(data[at : at + lead], "little")
            at += lead
            row: Row = []
            for size in sizes:
                if nulls & 1:
                    row.append(None)
                else:
                    if size < 0:
                        size, at = int.from_bytes(data[at : at - size], "little"), at - size
                    row.append(data[at : at + size])
                    at += size
                nulls >>= 1
            yield row
        if at != len(data):
            name = self.stream.qualified_name
            raise setu.FatalError(f"{name}: a logged row does not fit its columns; {REFRESH}")

    def _updates(self, images: Iterator[Row]) -> Iterator[tuple[Row, int]]:
        for old, new in zip(images, images, strict=True):
            if self._net_changes or any(old[place] != new[place] for place in self._key):
                yield from ((old, _DELETE), (new, _INSERT))
            else:
                yield new, _UPDATE

    def drain(self, batch_rows: int, charsets: Charsets, decode: Decode) -> Iterator[setu.Batch]:
        changes, self._changes = self._changes, []
        for start in range(0, len(changes), batch_rows):
            rows, *marks = zip(*changes[start : start + batch_rows], strict=True)
            batch = _batch(self.stream, self.typed(rows, charsets, decode), *marks)
            if self._net_changes:
                self._net_changes.add(batch, map(self.key_of, rows), rows)
            else:
                yield batch

    def typed(self, rows: Sequence[Row], charsets: Charsets, decode: Decode) -> pa.RecordBatch:
        stored = dict(zip(self._columns, zip(*rows, strict=True), strict=True))
        pairs = []
        for field in self._fields:
            column = self._columns[field.name]
            sent = charsets.to_utf8(column.collation, stored[field.name])
            if text := column.text:
                sent = [None if value is None else text(value) for value in sent]
            pairs.append(decode(field, pa.array(sent, pa.binary())))
        fields, arrays = zip(*pairs, strict=True)
        return pa.RecordBatch.from_arrays(list(arrays), schema=pa.schema(fields))


def _field(name: str, column: BinlogColumn, known: Sequence[pa.Field]) -> pa.Field:
    """The catalog says more than the log, unless the type has changed in between."""
    logged = types.parse(column.declared)
    for field in (field for field in known if field.name == name):
        declared = setu.native_type(field, "mysql") or "longblob"
        stored = types.parse(declared.partition(" COMMENT 'setu:")[0])
        if (stored.arrow, stored.logical) == (logged.arrow, logged.logical):
            return field.with_nullable(True)
    return types.field(name, column.declared)


def truncation(stream: setu.Stream, place: str, micros: int) -> setu.Batch:
    schema = pa.schema(field.with_nullable(True) for field in stream.schema)
    return _batch(stream, pa.RecordBatch.from_pylist([{}], schema), [_TRUNCATE], [place], [micros])


def _batch(stream: setu.Stream, data: pa.RecordBatch, *marks: Sequence[object]) -> setu.Batch:
    operations, places, micros = marks
    return setu.Batch(
        data,
        operations=pa.array(operations, pa.int8()),
        stream=stream.qualified_name,
        log_positions=pa.array(places, pa.string()),
        log_times=pa.array(micros, pa.timestamp("us", "UTC")),
    )
