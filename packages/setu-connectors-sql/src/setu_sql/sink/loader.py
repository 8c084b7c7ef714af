"""Writing batches to one target: the good rows land, and each other gets its reason."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.dialect import Dialect, Session
from setu_sql.schema import Column, Table, TableName, match
from setu_sql.sink import values
from setu_sql.sink.batch_table import BatchTable
from setu_sql.sink.cascades import Cascades
from setu_sql.sink.children import Children
from setu_sql.sink.key_collisions import KeyCollisions
from setu_sql.sink.keyed import (
    CHANGES,
    FIRST,
    OPERATION,
    ROW,
    SINCE,
    UNTIL,
    History,
    KeyedStatements,
)
from setu_sql.sink.layout import VALID_FROM, VALID_TO, TargetLayout
from setu_sql.sink.migration import existing, key_columns
from setu_sql.sink.orphans import Orphans
from setu_sql.sink.row_errors import RowErrors, among, without
from setu_sql.sink.samples.finder import SampleFinder
from setu_sql.sink.samples.sampler import Change
from setu_sql.sink.samples.tracking import Entries, ReadEntries, SampleTracker, is_sampled
from setu_sql.sink.timeline import TICKS, timeline
from setu_sql.sink.triggers import trigger_check
from setu_sql.values import failing

_FEW, _SAMPLED = 100, 300


def history(dialect: Dialect, table: Table, now: datetime) -> History:
    start, end = match([VALID_FROM.name, VALID_TO.name], table)[0].values()
    quote = dialect.quote
    return History(quote(start.name), quote(end.name), values.moment(dialect, now, start))


class Loader:
    """Works inside its writer's transaction."""

    def __init__(
        self,
        session: Session,
        layout: TargetLayout,
        tables: tuple[Table, Table | None] | None,
        load: ReadEntries,
        targets: Collection[TableName],
        more: Sequence[Column] = (),
    ) -> None:
        """`tables` are the target and its staging, if they have just been described.

        `targets` are all that its writer has. `more` are further columns of the incoming rows.
        """
        dialect, target = session.dialect, layout.target
        self._dialect, self._session, self.layout = dialect, session, layout
        self._targets = targets
        table, staging = tables or (None, None)
        name = layout.staging if layout.stages_rows else layout.name
        self.table = (staging if layout.stages_rows else table) or existing(session, name)
        self._quoted = session.rows_of(self.table)
        self._matched = match(target.stream.schema.names, self.table)[0]
        self._columns = [column for column in self._matched.values() if not column.computed]
        self._key = key_columns(layout, self.table)
        self._triggers = trigger_check(session, self.table, self._columns)
        self._direct = layout.loads_directly(self.table)
        self._stages_keys = layout.tracks_keys or (
            layout.stages_keys(self.table)
            and bool(staging or dialect.describe_table(session, layout.staging))
        )
        number = dialect.column_type(pa.field(ROW, pa.int64()))
        extra = [Column(ROW, number), Column(OPERATION, number), *more]
        self._since: Column | None = None
        if target.changes and target.mode == "scd2":
            self._since = match([VALID_FROM.name], self.table)[0][VALID_FROM.name]
            time = self._since.plain_type
            extra += [Column(SINCE, time), Column(UNTIL, time), Column(FIRST, number)]
        self._incoming = BatchTable(session, [*self._columns, *extra])
        self._row_errors = RowErrors(session, self.table, self._incoming)
        self._collisions = KeyCollisions(
            session, layout, self.table, self._incoming, self._row_errors, self._stages_keys
        )
        self._orphans = Orphans(session, layout, self.table, self._incoming, self._row_errors)
        self._children: Children | None = None
        if target.parent_key and not self._direct:
            self._children = Children(session, layout, self.table)
        self._tracker: SampleTracker | None = None
        if is_sampled(layout):
            finder = SampleFinder(session, self.table)
            self._tracker = SampleTracker(finder, layout, load, appends=self._direct)
        self._wires: deque[setu.Wire] = deque(maxlen=2)
        self._highest: dict[str, int] = {}
        if dialect.temporary_commits and (self._triggers or not self._direct):
            self._incoming.make()
            if self._children:
                self._children.parents.make()

    def write(self, batch: setu.Batch, now: datetime) -> setu.Written:
        """`now` is the time of new scd2 versions, unless the batch has times of its own."""
        operations, times = batch.operations, batch.log_times if self._since else None
        truncates = []
        if operations is not None:
            truncates = failing(pc.equal(operations, setu.Operation.TRUNCATE.value))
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

    def check(self, data: pa.RecordBatch) -> list[setu.Refusal]:
        reasons = values.prepare(self._dialect, data, self._matched)[1]
        return [setu.Refusal(row, tuple(reasons[row])) for row in sorted(reasons)]

    def mark(self) -> Callable[[], None]:
        """Ahead of a savepoint. Returns what must follow a rollback to it."""
        if not self._direct or self._row_errors.can_stage():
            self._incoming.make()
        if self._children:
            self._children.parents.make()
        if (tracker := self._tracker) is None:
            return lambda: None
        appended, forget = tracker.appended, tracker.sampler.mark()

        def rewind() -> None:
            tracker.appended = appended
            forget()

        return rewind

    @property
    def is_watching(self) -> bool:
        return bool(self._tracker and self._tracker.is_active)

    def watch(self) -> bool:
        """Before a transaction's first write. False if there was nothing to do."""
        if self._tracker is None or self._tracker.is_active:
            return False
        if not self._direct:
            self._tune_joins()
        self._tracker.watch()
        return True

    def samples(self) -> Entries:
        """The entries to commit with the rows."""
        assert self._tracker
        while self._wires:
            last = self._dialect.last_of_wire(
                self._session, self._in_order, self._wires.popleft(), self._tracker.columns
            )
            self._tracker.sampler.note("insert", last)
        if not self._direct:
            self._tune_joins()
        return self._tracker.entries()

    def advance_sequences(self) -> None:
        """Past the changes since the last call. A copy does so once, at its end."""
        highest, self._highest = self._highest, {}
        self._dialect.advance_sequences(self._session, self.table, highest)

    def wire_formats(self) -> Sequence[str]:
        schema = self.layout.target.stream.schema
        looks = self._stages_keys or self._orphans.keys or self._triggers
        if not self._direct or looks or len(self._columns) < len(schema):
            return ()
        return self._dialect.wire_formats(schema, self._in_order)

    def write_wire(self, batch: setu.Batch) -> bool:
        """After False, the transaction can only be rolled back."""
        load = self._dialect.load_wire
        assert batch.wire
        if self._tracker:
            self._wires.append(batch.wire)
            self._tracker.appended += len(batch)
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

    @cached_property
    def _cascades(self) -> Cascades:
        repairs = self.layout.target.changes and self.layout.target.resume
        return Cascades(self._session, self.table, None if repairs else self._targets)

    @property
    def _in_order(self) -> list[Column]:
        return [self._matched[name] for name in self.layout.target.stream.schema.names]

    def _tune_joins(self) -> None:
        self._session.tune_joins(self.table.is_indexed([column.name for column in self._key]))

    def _truncate(self, now: datetime) -> None:
        versions, emptying = self._history(now), [f"DELETE FROM {self._quoted}"]
        for statement in versions.close_all(self._quoted) if versions else emptying:
            self._session.run(statement)
        if self._triggers:
            self._triggers.deleted(f"{versions.valid_to} IS NULL" if versions else "1 = 1")

    def _history(self, now: datetime) -> History | None:
        scd2 = self.layout.target.mode == "scd2"
        return history(self._dialect, self.table, now) if scd2 else None

    def _prepared(
        self, data: pa.RecordBatch, operations: pa.Array | None, more: Mapping[str, pa.Array]
    ) -> tuple[pa.RecordBatch, values.Reasons]:
        whole = None
        if operations is None:
            operations = pa.nulls(data.num_rows, pa.int64())
        else:
            whole = pc.not_equal(operations, setu.Operation.DELETE.value)
        arrays, reasons = values.prepare(self._dialect, data, self._matched, whole)
        for column in self._columns:
            if column.name not in arrays:
                nothing = pa.field(column.name, pa.null()), pa.nulls(data.num_rows)
                arrays[column.name] = self._dialect.prepare(*nothing, column)[0]
        arrays |= {ROW: pa.arange(0, data.num_rows), OPERATION: operations.cast(pa.int64())}
        return without(pa.RecordBatch.from_pydict({**arrays, **more}), list(reasons)), reasons

    def _write(
        self,
        data: pa.RecordBatch,
        operations: pa.Array | None,
        times: pa.Array | None,
        now: datetime,
    ) -> values.Reasons:
        timing = {}
        if times is not None and self._since:
            since = values.moments(self._dialect, times, self._since)
            timing = {SINCE: since, TICKS: times.view(pa.int64())}
        rows, reasons = self._prepared(data, operations, timing)
        rows = self._orphans.refuse(rows, reasons)
        if self._direct:
            if self._dialect.records_keys:
                rows = self._row_errors.without_repeats(rows, reasons)
            errors, triggers = self._row_errors, self._triggers
            if triggers and triggers.checks_insert(rows.num_rows, errors.can_stage):
                errors.write(rows, self._insert_checked, reasons, inserts=True)
            else:
                errors.write(rows, self._insert, reasons, self._insert_each, inserts=True)
            return reasons
        self._incoming.make()
        versions = self._history(now)
        if not versions and _has_deletes(rows) and self._cascades:
            self._incoming.fill(rows.filter(pc.equal(rows[OPERATION], setu.Operation.DELETE.value)))
            for row, reason in self._cascades.refusals(self._incoming.quoted, self._key).items():
                reasons[row].append(reason)
            rows = without(rows, list(reasons))
        each = None if timing or self._triggers else partial(self._apply_each, versions)
        for turn in self._collisions.turns(rows, reasons, versions):
            self._row_errors.write(turn, partial(self._apply, versions), reasons, each)
        return reasons

    def _insert(self, rows: pa.RecordBatch) -> None:
        self._load(self.table.name, self._columns, rows)
        self._record(rows, None)

    def _insert_checked(self, rows: pa.RecordBatch) -> None:
        assert self._triggers
        self._incoming.fill(rows)
        with self._triggers.inserting(self._incoming.quoted):
            self._insert(rows)

    def _insert_each(self, rows: pa.RecordBatch, reasons: values.Reasons) -> None:
        into = self._session.table(self.table.name)
        names = self._session.dialect.names(column.name for column in self._columns)

        def insert(source: str) -> list[str]:
            return [self._dialect.insert(into, names, f"SELECT {names} FROM {source} s")]

        self._record(self._row_errors.one_by_one(rows, insert, reasons, atomic=True), None)

    def _apply(self, versions: History | None, rows: pa.RecordBatch) -> None:
        keyed, key = self._keyed(rows.num_rows), [column.name for column in self._key]
        timed, distinct = TICKS in rows.schema.names, not keyed.repeats
        integers = all(pa.types.is_integer(rows[name].type) for name in key)
        if timed:
            rows = timeline(rows, key, [column.name for column in self._columns])
        elif keyed.repeats and not keyed.cursor and integers:
            # Much cheaper than in SQL. Only the database knows which keys of other types are equal.
            rows, distinct = _last_of_each(rows, key), True
        self._incoming.fill(rows)
        self._tune_joins()
        keyed = replace(keyed, distinct=distinct)
        changes, deletes = self._changes(keyed, versions, rows), _has_deletes(rows)
        add = keyed.add_timeline if timed else keyed.add_versions
        losers = self._triggers.losers(keyed, versions) if self._triggers else ()
        for sql in add(versions, deletes) if versions else keyed.upsert(deletes):
            self._session.run(sql)
        if self._triggers:
            self._triggers.applied(keyed, versions, losers, timed=timed, deletes=deletes)
        self._record(rows, changes)

    def _apply_each(
        self, versions: History | None, rows: pa.RecordBatch, reasons: values.Reasons
    ) -> None:
        self._tune_joins()
        keyed, deletes = self._keyed(rows.num_rows), _has_deletes(rows)
        changes = self._changes(keyed, versions, rows)

        def apply(source: str) -> list[str]:
            one = replace(keyed, incoming=source, distinct=True, many=False)
            return list(one.add_versions(versions, deletes) if versions else one.upsert(deletes))

        self._record(
            self._row_errors.one_by_one(rows, apply, reasons, atomic=not versions), changes
        )

    def _record(self, rows: pa.RecordBatch, changes: Mapping[Change, list[int]] | None) -> None:
        """Without `changes`, all were inserted."""
        for column in self._columns if self.layout.target.changes else ():
            numbers = rows[column.name]
            if column.has_default and pa.types.is_integer(numbers.type):
                top = pc.max(numbers).as_py()
                if top is not None:
                    self._highest[column.name] = max(top, self._highest.get(column.name, top))
        if self._stages_keys and rows.num_rows:
            self._load(self.layout.staging, self._key, rows)
        if self._tracker and changes is None:
            self._tracker.sampler.note("insert", rows)
            self._tracker.appended += rows.num_rows
        elif self._tracker and changes:
            for change, places in changes.items():
                self._tracker.sampler.note(change, among(rows, places))

    def _keyed(self, rows: int) -> KeyedStatements:
        target = self.layout.target
        cursor = None if target.changes else self._matched.get(target.cursor or "")
        return KeyedStatements(
            dialect=self._dialect,
            table=self._quoted,
            into=self._session.table(self.table.name),
            incoming=self._incoming.quoted,
            columns=self._columns,
            key=self._key,
            cursor=cursor if cursor in self._columns else None,
            repeats=target.changes or not target.unique,
            indexed=self.table.is_indexed([column.name for column in self._key]),
            many=rows > _FEW,
            target=self.table,
            compares=self._dialect.compares_changes or not target.changes or target.mode == "scd2",
        )

    def _changes(
        self, keyed: KeyedStatements, versions: History | None, rows: pa.RecordBatch
    ) -> dict[Change, list[int]]:
        """What the last and the newest of the staged rows are about to do."""
        changes = defaultdict(list)
        if self._tracker:
            newest = (rows[ROW][at].as_py() for at in self._tracker.sampler.newest(rows).values())
            query = keyed.changes(pc.max(rows[ROW]).as_py() - _SAMPLED, list(newest), versions)
            for row, change in self._session.run(query):
                changes[CHANGES[int(change)]].append(int(row))
        return changes

    def _load(self, table: TableName, columns: Sequence[Column], rows: pa.RecordBatch) -> None:
        self._dialect.load(self._session, table, columns, [rows[c.name] for c in columns])


def _has_deletes(rows: pa.RecordBatch) -> bool:
    return bool(pc.any(pc.equal(rows[OPERATION], setu.Operation.DELETE.value)).as_py())


def _last_of_each(rows: pa.RecordBatch, key: Sequence[str]) -> pa.RecordBatch:
    """In key order, which spares the index most of its page reads."""
    keys = pa.table(rows.select(key)).append_column(ROW, pa.arange(0, rows.num_rows))
    last = keys.group_by(key, use_threads=False).aggregate([(ROW, "max")])
    places = last.sort_by([(name, "ascending") for name in key])[f"{ROW}_max"]
    return rows.take(places.combine_chunks())
