"""Writing batches to one target: the good rows land, and each other gets its reason."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.sink import values
from setu_sql.sink.children import Children
from setu_sql.sink.dialect import DataError, Dialect
from setu_sql.sink.evidence.keeping import Entries, Keeper, Load, is_sampled
from setu_sql.sink.evidence.lookups import Finder
from setu_sql.sink.evidence.sampling import Change
from setu_sql.sink.incoming import Incoming
from setu_sql.sink.keyed import (
    CHANGES,
    FIRST,
    OPERATION,
    ROW,
    SINCE,
    UNTIL,
    History,
    Keyed,
    repeated_keys,
)
from setu_sql.sink.layout import VALID_FROM, VALID_TO, Layout, match
from setu_sql.sink.migration import existing, key_columns
from setu_sql.sink.sessions import Session
from setu_sql.sink.spellings import sort_out
from setu_sql.sink.tables import Column, Table, TableName
from setu_sql.sink.timeline import TICKS, timeline

_FEW, _SAMPLED = 100, 300
_ONE_BY_ONE = 8
"""Halving fewer rows than this takes more tries than it saves."""


def history(dialect: Dialect, table: Table, now: datetime) -> History:
    start, end = match([VALID_FROM.name, VALID_TO.name], table)[0].values()
    quote = dialect.database.quote
    return History(quote(start.name), quote(end.name), values.moment(dialect, now, start))


class Loader:
    """Works inside its writer's transaction."""

    def __init__(self, dialect: Dialect, session: Session, layout: Layout, load: Load) -> None:
        target = layout.target
        self._dialect, self._session, self._layout = dialect, session, layout
        self.table = existing(dialect, session, layout.staging if target.replace else layout.name)
        self._quoted = session.rows_of(self.table)
        self._matched = match(target.stream.schema.names, self.table)[0]
        self._columns = [column for column in self._matched.values() if not column.computed]
        self._key = key_columns(layout, self.table)
        self._direct = layout.loads_directly(self.table)
        self._notes_keys = layout.tracks_keys or (
            layout.notes_keys(self.table)
            and bool(dialect.catalogue.describe(session, layout.staging))
        )
        number = dialect.types.column_type(pa.field(ROW, pa.int64()))
        extra = [Column(ROW, number), Column(OPERATION, number)]
        self._since: Column | None = None
        if target.changes and target.mode == "scd2":
            self._since = match([VALID_FROM.name], self.table)[0][VALID_FROM.name]
            time = self._since.plain_type
            extra += [Column(SINCE, time), Column(UNTIL, time), Column(FIRST, number)]
        self._incoming = Incoming(dialect, session, [*self._columns, *extra])
        self._children: Children | None = None
        if target.parent_key and not self._direct:
            self._children = Children(dialect, session, layout, self.table)
        self._keeper: Keeper | None = None
        if is_sampled(layout):
            finder = Finder(dialect, session, self.table)
            self._keeper = Keeper(finder, layout, load, appends=self._direct)
        self._wires: deque[setu.Wire] = deque(maxlen=2)
        if dialect.temporary_commits and not self._direct:
            self._incoming.make()
            if self._children:
                self._children.parents.make()

    def write(self, batch: setu.Batch, now: datetime) -> setu.Written:
        """`now` is the time of new scd2 versions, unless the batch has times of its own."""
        operations, times = batch.operations, batch.log_times if self._since else None
        truncates = []
        if operations is not None:
            truncates = values.failing(pc.equal(operations, setu.Operation.TRUNCATE.value))
        refused, start = [], 0
        for end in [*truncates, len(batch)]:
            # Only a history has any use for the rows before a truncate.
            if end > start and (times is not None or end == len(batch)):
                parts = (None if each is None else each[start:end] for each in (operations, times))
                reasons = self._write(batch.data[start:end], next(parts), next(parts), now)
                refused += [setu.Refusal(start + n, tuple(reasons[n])) for n in sorted(reasons)]
            if end < len(batch):
                self._truncate(now if times is None else times[end].as_py())
            start = end + 1
        if self._children and batch.parents is not None and batch.parents.num_rows:
            self._incoming.make()
            self._children.parents.make()
            keyed = self._keyed(max(len(batch), batch.parents.num_rows))
            self._children.remove_others(batch, now, self._incoming, keyed, self._history(now))
        return setu.Written(len(batch) - len(refused), refused)

    @property
    def is_watching(self) -> bool:
        return bool(self._keeper and self._keeper.is_active)

    def watch(self) -> bool:
        """Before a transaction's first write. False if there was nothing to do."""
        if self._keeper is None or self._keeper.is_active:
            return False
        if not self._direct:
            self._steer()
        self._keeper.watch()
        return True

    def samples(self) -> Entries:
        """The entries to commit with the rows."""
        assert self._keeper
        decode = self._dialect.last_of_wire
        while self._wires and decode:
            last = decode(
                self._session, self._in_order, self._wires.popleft(), self._keeper.columns
            )
            self._keeper.sampler.note("insert", last)
        if not self._direct:
            self._steer()
        return self._keeper.entries()

    def wire_formats(self) -> Sequence[str]:
        schema = self._layout.target.stream.schema
        if not self._direct or self._notes_keys or len(self._columns) < len(schema):
            return ()
        return self._dialect.wire_formats(schema, self._in_order)

    def write_wire(self, batch: setu.Batch) -> bool:
        """After False, the transaction can only be rolled back."""
        load = self._dialect.load_wire
        assert load
        assert batch.wire
        if self._keeper:
            self._wires.append(batch.wire)
        try:
            return load(self._session, self.table.name, self._in_order, batch.wire) == len(batch)
        except Exception as error:
            if self._dialect.data_error(error, self.table) is None:
                raise
            return False

    def close(self) -> None:
        self._incoming.close()
        if self._children:
            self._children.parents.close()

    @property
    def _in_order(self) -> list[Column]:
        return [self._matched[name] for name in self._layout.target.stream.schema.names]

    def _steer(self) -> None:
        if steer := self._dialect.join_settings:
            self._session.run(steer(self.table.is_indexed([column.name for column in self._key])))

    def _truncate(self, now: datetime) -> None:
        versions, emptying = self._history(now), [f"DELETE FROM {self._quoted}"]
        for statement in versions.close_all(self._quoted) if versions else emptying:
            self._session.run(statement)

    def _history(self, now: datetime) -> History | None:
        scd2 = self._layout.target.mode == "scd2"
        return history(self._dialect, self.table, now) if scd2 else None

    def _write(
        self,
        data: pa.RecordBatch,
        operations: pa.Array | None,
        times: pa.Array | None,
        now: datetime,
    ) -> values.Reasons:
        types, whole = self._dialect.types, None
        if operations is None:
            operations = pa.nulls(data.num_rows, pa.int64())
        else:
            whole = pc.not_equal(operations, setu.Operation.DELETE.value)
        arrays, reasons = values.prepare(types, data, self._matched, whole)
        for column in self._columns:
            if column.name not in arrays:
                nothing = pa.field(column.name, pa.null()), pa.nulls(data.num_rows)
                arrays[column.name] = types.prepare(*nothing, column)[0]
        arrays |= {ROW: pa.arange(0, data.num_rows), OPERATION: operations.cast(pa.int64())}
        if times is not None and self._since:
            since = values.moments(self._dialect, times, self._since)
            arrays |= {SINCE: since, TICKS: times.view(pa.int64())}
        rows = _without(pa.RecordBatch.from_pydict(arrays), list(reasons))
        if self._direct:
            self._land(rows, self._insert, reasons)
        else:
            self._incoming.make()
            for turn in self._by_spelling(rows, reasons):
                self._land(turn, partial(self._apply, self._history(now)), reasons)
        return reasons

    def _by_spelling(self, rows: pa.RecordBatch, reasons: values.Reasons) -> list[pa.RecordBatch]:
        """Refuse the rows that would overwrite another key's. A timeline needs one spelling."""
        layout, distinct = self._layout, self._layout.confuses_keys(self.table)
        timed = TICKS in rows.schema.names and any(column.loose for column in self._key)
        if not (rows.num_rows and (distinct or timed)):
            return [rows]
        stored, key = None, [column.name for column in self._key]
        if distinct and layout.trusts_stored_keys():
            stored, versions = self._quoted, self._history(layout.target.started_at)
            if versions:
                stored = f"(SELECT * FROM {stored} v WHERE {versions.valid_to} IS NULL)"
        elif distinct and self._notes_keys:
            stored = self._session.table(layout.staging)
        if self._attempt(partial(self._incoming.fill, rows.select([*key, ROW]))):
            keys = rows.select([*key, ROW])
            self._land(keys, self._incoming.fill, reasons)  # to refuse those that it cannot hold
            return self._by_spelling(_without(rows, list(reasons)), reasons)
        if steer := self._dialect.join_settings:
            self._session.run(steer(self._notes_keys or self.table.is_indexed(key)))
        found = sort_out(
            self._dialect,
            self._session,
            rows,
            incoming=self._incoming.quoted,
            key=self._key,
            stored=stored,
            distinct=distinct,
        )
        for row in found.refused:
            reasons[row].append(
                f"{', '.join(key)}: the target takes this key for another that is spelled "
                "differently; give the column a binary collation, or spell keys alike in a step, "
                "or add --full-refresh once if the key was renamed"
            )
        turns = defaultdict(list)
        for row, turn in found.later.items() if timed else ():
            turns[turn].append(row)
        waiting = [row for each in turns.values() for row in each]
        first = _without(rows, [*found.refused, *found.idle, *waiting])
        return [first, *(_among(rows, turns[turn]) for turn in sorted(turns))]

    def _land(
        self, rows: pa.RecordBatch, put: Callable[[pa.RecordBatch], None], reasons: values.Reasons
    ) -> None:
        """Put in every row that the database takes, in order."""
        size = rows.num_rows
        error = self._attempt(partial(put, rows)) if size else None
        if error is None:
            return
        if size == 1:
            reasons[rows[ROW][0].as_py()] = [error.reason]
            return
        step = 1 if size <= _ONE_BY_ONE else (size + 1) // 2
        pieces = [rows.slice(start, step) for start in range(0, size, step)]
        if error.duplicate and self._direct and size > _ONE_BY_ONE:
            pieces = self._sift(rows, reasons) or pieces
        for piece in pieces:
            self._land(piece, put, reasons)

    def _attempt(self, action: Callable[[], None]) -> DataError | None:
        error = None
        if self._dialect.savepoint is None:
            action()
            return None
        mark, undo, release = self._dialect.savepoint
        self._session.run(mark)
        try:
            action()
        except Exception as cause:
            error = self._dialect.data_error(cause, self.table)
            if error is None:
                raise
            self._session.run(undo)
        if release:
            self._session.run(release)
        return error

    def _sift(self, rows: pa.RecordBatch, reasons: values.Reasons) -> list[pa.RecordBatch]:
        """Refuse at once all rows whose unique key is taken, which halving would find one by one.

        Returns the other rows: first those with a new key, then those that repeat one of them.
        """
        names = {column.name for column in self._columns}
        keys = [i.columns for i in self.table.indexes if i.unique and names.issuperset(i.columns)]
        needed = list(dict.fromkeys(name for key in keys for name in key))
        if not keys:
            return []
        self._incoming.make()
        if self._attempt(partial(self._incoming.fill, rows.select([*needed, ROW]))):
            return []
        if steer := self._dialect.join_settings:
            self._session.run(steer(True))
        taken, later = set[int](), set[int]()
        for key in keys:
            reason = f"{', '.join(key)}: the target already has a row with this unique key"
            query = repeated_keys(self._dialect, self._quoted, self._incoming.quoted, key)
            for row, is_taken in self._session.run(query):
                if is_taken:
                    reasons[row].append(reason)
                (taken if is_taken else later).add(row)
        first = _without(rows, list(taken | later))
        if first.num_rows == rows.num_rows or not (taken or first.num_rows):
            return []
        return [first, _among(rows, list(later - taken))]

    def _insert(self, rows: pa.RecordBatch) -> None:
        self._load(self.table.name, self._columns, rows)
        self._note_keys(rows)
        if self._keeper:
            self._keeper.sampler.note("insert", rows)

    def _apply(self, versions: History | None, rows: pa.RecordBatch) -> None:
        target, key = self._layout.target, [column.name for column in self._key]
        # What the source holds now wins, unless it holds several rows of a key.
        latest = target.changes or target.unique or target.parent_key
        cursor = None if latest else self._matched.get(target.cursor or "")
        repeats = target.changes or not target.unique
        timed, distinct = TICKS in rows.schema.names, not repeats
        if timed:
            rows = timeline(rows, key, [column.name for column in self._columns])
        elif repeats and not cursor and all(pa.types.is_integer(rows[k].type) for k in key):
            # Much cheaper than in SQL. Only the database knows which keys of other types are equal.
            rows, distinct = _last_of_each(rows, key), True
        if not (self._dialect.hash_joins or self.table.is_indexed(key) or timed):
            distinct = False  # the database indexes the result of a subquery by itself
        self._incoming.fill(rows)
        self._steer()
        keyed = replace(
            self._keyed(rows.num_rows),
            cursor=cursor if cursor in self._columns else None,
            repeats=repeats,
            distinct=distinct,
        )
        deletes = bool(pc.any(pc.equal(rows[OPERATION], setu.Operation.DELETE.value)).as_py())
        changes = self._changes(keyed, versions, rows)
        add = keyed.add_timeline if timed else keyed.add_versions
        for sql in add(versions, deletes) if versions else keyed.upsert(deletes):
            self._session.run(sql)
        self._note_keys(rows)
        for change, places in changes.items():
            assert self._keeper
            self._keeper.sampler.note(change, _among(rows, places))

    def _keyed(self, rows: int) -> Keyed:
        return Keyed(
            dialect=self._dialect,
            table=self._quoted,
            into=self._session.table(self.table.name),
            incoming=self._incoming.quoted,
            columns=self._columns,
            key=self._key,
            many=rows > _FEW,
        )

    def _changes(
        self, keyed: Keyed, versions: History | None, rows: pa.RecordBatch
    ) -> dict[Change, list[int]]:
        """What the last and the newest of the staged rows are about to do."""
        changes = defaultdict(list)
        if self._keeper:
            newest = (rows[ROW][at].as_py() for at in self._keeper.sampler.newest(rows).values())
            query = keyed.changes(pc.max(rows[ROW]).as_py() - _SAMPLED, list(newest), versions)
            for row, change in self._session.run(query):
                changes[CHANGES[int(change)]].append(int(row))
        return changes

    def _note_keys(self, rows: pa.RecordBatch) -> None:
        if self._notes_keys:
            self._load(self._layout.staging, self._key, rows)

    def _load(self, table: TableName, columns: Sequence[Column], rows: pa.RecordBatch) -> None:
        self._dialect.load(self._session, table, columns, [rows[c.name] for c in columns])


def _without(rows: pa.RecordBatch, gone: Sequence[int]) -> pa.RecordBatch:
    return rows.filter(pc.invert(pc.is_in(rows[ROW], pa.array(gone)))) if gone else rows


def _among(rows: pa.RecordBatch, chosen: Sequence[int]) -> pa.RecordBatch:
    return rows.filter(pc.is_in(rows[ROW], pa.array(chosen, pa.int64())))


def _last_of_each(rows: pa.RecordBatch, key: Sequence[str]) -> pa.RecordBatch:
    """In key order, which spares the index most of its page reads."""
    keys = pa.table(rows.select(key)).append_column(ROW, pa.arange(0, rows.num_rows))
    last = keys.group_by(key, use_threads=False).aggregate([(ROW, "max")])
    places = last.sort_by([(name, "ascending") for name in key])[f"{ROW}_max"]
    return rows.take(places.combine_chunks())
