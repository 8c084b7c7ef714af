"""The stream of events as batches, with a boundary wherever the transactions so far are whole."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pyarrow as pa

import setu
from setu_sql.changes.heartbeat import ChangeItem
from setu_sql.changes.net_changes import NetChanges
from setu_sql.changes.resnapshots import REFRESH, Resnapshots
from setu_sql.connection import rows
from setu_sql.mysql import catalog, log_status
from setu_sql.mysql.changes import decoder, events, foreign_keys, positions, preflight, table_map
from setu_sql.mysql.changes.cascades import CascadeFinder
from setu_sql.mysql.changes.charsets import Charsets
from setu_sql.mysql.changes.events import Event
from setu_sql.mysql.changes.schema_changes import MysqlSchemaWatcher
from setu_sql.mysql.changes.spellings import Spellings
from setu_sql.mysql.changes.statements import Effect, Statement
from setu_sql.pool import Pool

_TICK_SECONDS = 0.2
_LAST_OFFSET = 2**32 - 1
"""No reader can start further in. A file grows so long only with its last transactions."""
_ROWS = events.INSERTS, events.UPDATES, events.DELETES, events.PARTIAL_UPDATES, *events.OLD_ROWS
_Parent = list[tuple[setu.CascadingKey, decoder.RowDecoder]]
"""The keys that refer to a table, each with a decoder of its columns."""
_1970 = datetime(1970, 1, 1, tzinfo=UTC)


class BinlogReader:
    def __init__(
        self,
        pool: Pool,
        request: setu.ChangeRequest,
        start: positions.BinlogPosition,
        decode: decoder.Decode,
    ) -> None:
        self._pool, self._request, self._start, self._decode = pool, request, start, decode
        self._file, self._offset, self._begun = start.file, start.offset, start.begun
        self._charsets = Charsets(pool)
        with pool.borrow() as connection:
            self._goal = positions.order(*log_status.status(connection)[:2])
            [(self._folds,)] = rows(connection, "SELECT @@lower_case_table_names")
        self._streams = {self._folded(s.namespace or "", s.name): s for s in request.streams}
        self._resnapshots = Resnapshots(request)
        self._watch = MysqlSchemaWatcher(pool, request, self._resnapshots)
        self._watch.poll()
        self._net_changes: dict[str, NetChanges] = defaultdict(NetChanges)
        self._layouts: dict[str, tuple[bytes, decoder.RowDecoder]] = {}
        self._numbered: dict[bytes, decoder.RowDecoder | None] = {}
        """The tables of the open transaction, by the log's number. None is not captured."""
        self._cascades = CascadeFinder(
            request,
            self._resnapshots,
            self._goal,
            Spellings(pool, request),
            (self._charsets, decode),
        )
        self._keys: dict[tuple[str, str], list[setu.CascadingKey]] = defaultdict(list)
        """By their parent, which need not be captured."""
        for key in request.cascades:
            self._keys[self._folded(*foreign_keys.split(key.parent, request.streams))].append(key)
        self._parent_layouts: dict[bytes, _Parent] = {}
        self._parents: dict[bytes, _Parent] = {}
        """As `_numbered`."""
        self._whole = False
        """Whether a reader could start here."""
        self._began = self._touched = False
        """Whether the open transaction has had its BEGIN, and a captured change."""
        self._micros, self._changed_at = 0, 0
        self._held_rows = self._held_bytes = 0

    def read(self, log: Iterator[Event]) -> Iterator[ChangeItem | None]:
        request, due, caught_up = self._request, time.monotonic() + _TICK_SECONDS, False
        for event in log:
            yield from self._take(event)
            if self._held_rows >= request.batch_rows or self._held_bytes >= request.batch_bytes:
                yield from self._drain()
            if not self._whole or self._offset > _LAST_OFFSET:
                yield None
                continue
            arrives = not caught_up and self._order >= self._goal
            if arrives or time.monotonic() >= due:
                caught_up = caught_up or arrives
                yield from self._boundary(caught_up)
                due = time.monotonic() + _TICK_SECONDS

    def _boundary(self, caught_up: bool) -> Iterator[ChangeItem]:
        yield from self._drain(whole=True)
        self._watch.poll()
        resnapshots, names = self._resnapshots, (s.qualified_name for s in self._request.streams)
        yield from resnapshots.due(self._order)
        place = replace(self._start, file=self._file, offset=self._offset)
        place = replace(place, begun=self._begun, tables=sorted(names))
        at = _1970 + timedelta(0, 0, self._changed_at) if self._changed_at else None
        self._changed_at, caught_up = 0, caught_up and not resnapshots.waiting
        yield setu.Boundary(place.position, caught_up, at, marks=resnapshots.revised())

    def close(self) -> None:
        for net_changes in self._net_changes.values():
            net_changes.close()

    @property
    def _order(self) -> int:
        return positions.order(self._file, self._offset)

    @property
    def _label(self) -> str:
        return positions.label(self._file, self._offset)

    def _follows(self, stream: setu.Stream) -> bool:
        """Not before its mark, where its copy has it all, nor once it is to be copied again."""
        memo = self._resnapshots.memo(stream.qualified_name) or {"place": 0}
        return self._order >= memo["place"] and self._resnapshots.follows(stream.qualified_name)

    def _folded(self, database: str, table: str) -> tuple[str, str]:
        return (database.lower(), table.lower()) if self._folds else (database, table)

    def _lost(self, what: str, setting: str | None = None) -> setu.FatalError:
        remedy = REFRESH
        if setting:
            fix = preflight.fix_sql(setting)
            remedy = f"run {fix}, see that no session undoes it, and {REFRESH}"
        return setu.FatalError(f"{what} ({self._file} at {self._offset}); {remedy}")

    def _take(self, event: Event) -> Iterator[ChangeItem]:
        type = event.type
        if type in _ROWS:
            yield from self._rows(event)
        elif type == events.TABLE_MAP:
            yield from self._describe(event.body)
        elif type in events.TRANSACTION_STARTS:
            self._whole = self._began = self._touched = False
            self._micros, self._numbered, self._parents = events.commit_time(event), {}, {}
        elif type in (events.QUERY, events.LOAD_QUERY):
            yield from self._statement(Statement.of(event, self._charsets))
        elif type in (events.XID, events.XA_PREPARE):
            if type == events.XA_PREPARE and self._touched and not event.body[0]:
                raise self._lost("a two-phase XA transaction, which Setu cannot follow, wrote rows")
            self._whole = True
        elif type == events.ROTATE:
            self._file, self._offset = (
                event.body[8:].decode(),
                events.FieldReader(event.body).number(8),
            )
            self._whole = False
            return
        elif type == events.FORMAT:
            self._begun, self._whole = event.seconds, True
        elif type == events.COMPRESSED:
            raise self._lost("a transaction is compressed", "binlog_transaction_compression")
        elif type == events.INCIDENT:
            raise self._lost("the server noted that changes are missing from its log")
        elif type not in (*events.HEARTBEATS, *events.WITHOUT_CHANGES):
            raise self._lost(f"the log has an event of type {type}, which Setu cannot read")
        self._offset += event.size

    def _describe(self, data: bytes) -> Iterator[ChangeItem]:
        body = events.FieldReader(data, 8)
        named = self._folded(*table_map.table_name(body))
        stream, self._numbered[data[:6]] = self._streams.get(named), None
        if named in self._keys:
            if data[8:] not in self._parent_layouts:
                self._parent_layouts[data[8:]] = self._parent(self._keys[named], data, body.at)
            self._parents[data[:6]] = self._parent_layouts[data[8:]]
        if not (stream and self._follows(stream)):
            return
        name = stream.qualified_name
        if name not in self._layouts or self._layouts[name][0] != data[8:]:
            if name in self._layouts:
                yield from self._drain()
            self._layouts[name] = data[8:], self._table(stream, body)
        table = self._layouts[name][1]
        if name in self._resnapshots.reasons and not table.is_as_planned():
            self._resnapshots.request_now(name, "its columns were altered")
        else:
            self._numbered[data[:6]] = table

    def _parent(self, keys: list[setu.CascadingKey], data: bytes, at: int) -> _Parent:
        """The child's fields type the values. A layout that lacks them is older than the key."""
        columns, found = self._columns(keys[0].parent, events.FieldReader(data, at)), []
        spelled = {name.lower(): name for name in columns}
        schemas = {stream.qualified_name: stream.schema for stream in self._request.streams}
        for key in keys:
            names = tuple(spelled.get(name.lower(), "") for name in key.parent_columns)
            if all(names):
                pairs = zip(key.columns, names, strict=True)
                fields = [schemas[key.child].field(own).with_name(name) for own, name in pairs]
                stream = setu.Stream(key.parent, pa.schema(fields), key=names)
                found.append((key, decoder.RowDecoder(stream, columns, (), None)))
        return found

    def _columns(self, name: str, body: events.FieldReader) -> dict[str, table_map.BinlogColumn]:
        try:
            return table_map.columns(body, self._charsets)
        except table_map.NoColumnNamesError:
            what = f"{name} was logged without its columns' names"
            raise self._lost(what, "binlog_row_metadata") from None
        except ValueError as error:
            raise setu.FatalError(f"{name}: {error}; copy the table without --cdc") from error

    def _table(self, stream: setu.Stream, body: events.FieldReader) -> decoder.RowDecoder:
        name = stream.qualified_name
        columns = self._columns(name, body)
        if lacking := [column for column in stream.key if column not in columns]:
            raise self._lost(f"{name} was logged without its key column {lacking[0]}")
        with self._pool.borrow() as connection:
            now = [f for each in catalog.streams(connection, [stream.name]) for f in each.schema]
            unique = foreign_keys.has_unique_key(connection, stream)
        return decoder.RowDecoder(stream, columns, now, None if unique else self._net_changes[name])

    def _rows(self, event: Event) -> Iterator[ChangeItem]:
        table, keys = self._numbered[event.body[:6]], self._parents.get(event.body[:6], [])
        if table is None and not keys:
            return
        name = keys[0][0].parent if table is None else table.stream.qualified_name
        if self._cascades.must_drain(name, event, bool(keys)):
            yield from self._drain()
        if event.type == events.PARTIAL_UPDATES:
            raise self._lost(f"{name} was logged with partial JSON", "binlog_row_value_options")
        if event.type in events.OLD_ROWS:
            raise self._lost(f"{name} was logged with log_bin_use_v1_row_events, which must be off")
        try:
            if table is not None:
                before = len(table)
                table.add(event, self._label, self._micros)
                self._held_rows += len(table) - before
                self._cascades.watch(table, before)
            for key, parent in keys:
                for _ in self._cascades.take(key, parent, event, (self._order, self._label)):
                    yield from self._drain()
        except decoder.PartialImageError:
            raise self._lost(f"{name} was logged with partial rows", "binlog_row_image") from None
        self._held_bytes += event.size
        self._touched, self._changed_at = True, self._micros

    def _statement(self, statement: Statement) -> Iterator[ChangeItem]:
        text = statement.text
        if text == "BEGIN" or text.startswith("XA START"):
            self._began = True
        elif text.startswith("ROLLBACK") and self._touched:
            raise self._lost(
                "the log holds rows that were rolled back, since their transaction also wrote "
                "to a table that is not InnoDB"
            )
        elif text in ("COMMIT", "ROLLBACK"):
            self._whole = True
        elif not self._began or text.startswith(("CREATE TABLE", "DROP TEMPORARY")):
            yield from self._definition(statement)
            self._whole = not (self._began or text.endswith(" START TRANSACTION"))
        elif not text.startswith(("SAVEPOINT", "ROLLBACK", "XA END")) and any(
            statement.concerns(database) for database, _ in {*self._streams, *self._keys}
        ):
            raise self._lost("a change was logged as a statement, not as rows", "binlog_format")

    def _definition(self, statement: Statement) -> Iterator[ChangeItem]:
        cascades = self._gains_cascade(statement)  # the catalog may no longer show it
        for found, database, table in (*statement.effects(), *statement.alteration()):
            effect = "altered" if found == "touched" and cascades else found
            for key, stream in self._streams.items():
                if key == self._folded(database, key[1] if table is None else table):
                    yield from self._affect(stream, effect) if self._follows(stream) else ()

    def _gains_cascade(self, statement: Statement) -> bool:
        if not foreign_keys.CASCADING.search(statement.text):
            return False
        with self._pool.borrow() as connection:
            return foreign_keys.are_unlogged(connection)

    def _affect(self, stream: setu.Stream, effect: Effect) -> Iterator[ChangeItem]:
        name, marked = stream.qualified_name, stream.qualified_name in self._resnapshots.marks
        yield from self._drain(whole=True)
        self._layouts.pop(name, None)
        # A table that has just been copied may have been made again before that.
        joins = not marked and name not in self._start.tables and self._order < self._goal
        if effect == "emptied" or (effect == "dropped" and joins):
            self._changed_at = self._micros
            yield decoder.truncation(stream, f"{self._label}-{0:07}", self._micros)
        elif effect == "touched":
            self._watch.poll(now=True)
        elif marked or effect != "altered":  # without a mark, rows just take their new shape
            self._resnapshots.request_now(name, f"it was {effect}, which logs no rows")

    def _drain(self, whole: bool = False) -> Iterator[ChangeItem]:
        self._held_rows = self._held_bytes = 0
        for _, table in self._layouts.values():
            yield from table.drain(self._request.batch_rows, self._charsets, self._decode)
        for net_changes in self._net_changes.values() if whole else ():
            yield from net_changes.drain()
        yield from self._cascades.drain()
