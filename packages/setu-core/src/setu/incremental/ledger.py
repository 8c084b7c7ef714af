"""Incremental reads: the ledger that makes reading a window's edge again harmless.

The ledger has a digest of each delivered row that the next run will read again: those at or above
the window's low end, those with no cursor, and the most recent ones below it, down to its `reach`.
Equal rows of a keyless table each have an entry.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from setu.incremental.digests import (
    ROWS,
    NewestRows,
    Outcome,
    above,
    below,
    concat_entries,
    count,
    cutoff,
    digests,
    entries,
    has_outcome,
    recent_rows,
    rows_counted,
)
from setu.record.fit import fit
from setu.record.text import to_text
from setu.spi.source import Window
from setu.state.cursors import WindowPlan, is_time, ordered_type, parse_cursor
from setu.state.records import State

_LOOKBACK = timedelta(minutes=5)
_WESTMOST = timedelta(hours=12)


def clock(kind: pa.DataType, now: datetime) -> pa.Scalar | None:
    """The earliest that a source's clock can show, when nothing is known of its time zone."""
    if not is_time(kind):
        return None
    moment = now if getattr(kind, "tz", None) else (now - _WESTMOST).replace(tzinfo=None)
    return pa.scalar(moment.replace(microsecond=0)).cast(kind, safe=False)


@dataclass(frozen=True)
class NewRows:
    data: pa.RecordBatch
    """The rows to deliver."""
    seen: pa.RecordBatch
    """Entries to commit with them."""
    rows: pa.Array
    """For each entry, its row's index in `data`, or -1."""
    unlisted: pa.Array
    """The cursors of `data`, with NULL for the rows that have an entry."""


class Ledger:
    """One run's view of the ledger. `keyed` says that delivering a row again does no harm."""

    def __init__(
        self,
        field: pa.Field,
        state: State,
        planned: WindowPlan,
        lookback: timedelta | int | None,
        keyed: bool,
    ) -> None:
        self.kind = kind = ordered_type(field)
        self.plan, self.keyed = planned, keyed
        self._lookback = _LOOKBACK if lookback is None and is_time(kind) else lookback
        self.low, self.reach = (
            parse_cursor(planned.low, kind),
            parse_cursor(planned.before.reach, kind),
        )
        self._settled, self._high = (
            parse_cursor(planned.settled, kind),
            parse_cursor(planned.high, kind),
        )
        start, end = self.reach if planned.widened else self.low, self._high
        if planned.winners_part is not None:
            start = parse_cursor(planned.winners_low, kind)
        elif planned.late_part is not None and planned.widened:
            end = self.low
        self.window = Window(field.name, start, end)
        self.old = self._stored(state)
        self._old_top = pc.max(self.old["cursor"])
        self._halves = [memoryview(self.old[n].buffers()[1] or b"").cast("Q") for n in "ab"]
        self._replaced: Counter[str] = Counter()
        if planned.late_part is not None and not keyed and not planned.after.compared:
            missed = self.unmatched(self._recorded(state, 0, planned.late_part))
            self._replaced.update(cursor_texts(missed.filter(pc.invert(missed["gone"]))))
        self._matched = bytearray(self.old.num_rows)
        seen = self.seen(state)
        for at in seen["entry"].drop_null().to_pylist():
            if at >= 0:
                self._matched[at] = 1
        unplaced = seen.filter(pc.and_(seen["entry"].is_null(), has_outcome(seen, Outcome.NEW)))
        self._match(unplaced["a"], unplaced["b"])  # entries of format 1 do not say their place

    def new_rows(self, data: pa.RecordBatch) -> NewRows:
        """Tell the rows that are due from those that are not."""
        cursor, late = self._cursor(data), self.plan.late_part is not None
        behind = below(cursor, self.reach)
        outside = pc.or_(behind, above(cursor, self._high))
        if late:
            outside = pc.or_(outside, pc.invert(below(cursor, self.low)))
        if count(outside):
            data, cursor = data.filter(pc.invert(outside)), cursor.filter(pc.invert(outside))
        top, early = pc.max(cursor), below(cursor, self.low)
        listed = pc.or_(early, pc.invert(below(cursor, self.floor(top))))
        listed = pc.or_(listed, pc.less_equal(cursor, self._old_top).fill_null(False))
        rows = pc.indices_nonzero(listed).cast(pa.int64())
        seen = self._judge(data.take(rows), cursor.take(rows))
        unlisted = pc.if_else(listed, None, cursor)
        if count(withheld := pc.invert(has_outcome(seen, Outcome.NEW))):
            every = pa.arange(0, data.num_rows)
            due = every.filter(pc.invert(pc.is_in(every, rows.filter(withheld))))
            data, unlisted = data.take(due), unlisted.take(due)
            rows = pc.index_in(rows, due).fill_null(-1).cast(pa.int64())
        if count(behind) and not late:
            counted = entries(self.kind, 1, a=count(behind), outcome=Outcome.BEHIND)
            seen, rows = (
                pa.concat_batches([seen, counted]),
                pa.concat_arrays([rows, pa.array([-1])]),
            )
        return NewRows(data, seen, rows, unlisted)

    def inside(self, data: pa.RecordBatch) -> pa.RecordBatch:
        """The rows in `window`. Those with no cursor are left out unless it has no low end."""
        cursor, low = self._cursor(data), self.window.low
        outside = pc.or_(below(cursor, low), above(cursor, self._high))
        return data.filter(pc.invert(outside if low is None else pc.or_(outside, cursor.is_null())))

    def contested(self, cursor: pa.Array) -> pa.Array:
        """Where a row delivered earlier may have a higher cursor."""
        if self.plan.afresh or self.plan.exact:
            return pa.repeat(False, len(cursor))
        return pc.or_(below(cursor, parse_cursor(self.plan.watermark, self.kind)), cursor.is_null())

    def list_newest(self, newest: NewestRows) -> list[pa.RecordBatch]:
        listed = [self.entries_of(data, cursor) for data, cursor in newest.pieces]
        if newest.dropped:
            rest = entries(
                self.kind, 1, a=newest.dropped, cursor=newest.cut, outcome=Outcome.UNLISTED
            )
            listed.append(rest)
        return listed

    def entries_of(self, data: pa.RecordBatch, cursor: pa.Array | None = None) -> pa.RecordBatch:
        cursor = self._cursor(data) if cursor is None else cursor
        a, b = digests(data, self.plan.columns)
        content = None
        if compared := self.plan.after.compared:  # only evidence, so the newest rows will do
            cut = cutoff(cursor, recent_rows(0, 0))
            some = pa.repeat(True, len(data))
            if cut is not None:
                some = pc.or_(above(cursor, cut), below(cursor, self.low))
            content = digests(data.filter(some), compared)[0]
            content = pc.replace_with_mask(pa.nulls(len(data), pa.uint64()), some, content)
        return entries(self.kind, len(data), a=a, b=b, cursor=cursor, content=content, entry=-1)

    def seen(self, state: State, pending: Sequence[pa.Table] = ()) -> pa.RecordBatch:
        """This run's entries, less those that a later pass has superseded."""
        late = self.plan.late_part
        first = self._recorded(state, self.plan.first_part, late)
        if late is not None:
            again = pc.and_(has_outcome(first, *ROWS), below(first["cursor"], self.low))
            first = pa.concat_batches([first.filter(pc.invert(again)), self._recorded(state, late)])
        return pa.concat_batches([first, concat_entries(self.kind, pending)])

    def unmatched(self, seen: pa.RecordBatch) -> pa.RecordBatch:
        """The stored entries that are not among `seen`."""
        return self.old.filter(pc.invert(pc.is_in(pa.arange(0, len(self.old)), seen["entry"])))

    def missed(self) -> pa.RecordBatch:
        """The stored entries that no row has matched so far."""
        flags = [None, pa.py_buffer(self._matched)]
        return self.old.filter(pc.equal(pa.Array.from_buffers(pa.uint8(), len(self.old), flags), 0))

    def behind(self, seen: pa.RecordBatch) -> int | None:
        """How many rows the source has below `reach`, if that is known."""
        counted = self.plan.after.behind
        return None if counted is None else counted + rows_counted(seen, Outcome.BEHIND)

    def _judge(self, data: pa.RecordBatch, cursor: pa.Array) -> pa.RecordBatch:
        planned, seen = self.plan, self.entries_of(data, cursor)
        a, b = seen["a"], seen["b"]
        if planned.before.by_cursor:
            a, b = _of_cursors(cursor)
        elif planned.matching is not None:
            a, b = digests(data, planned.matching)
            for name in {*planned.columns} - {*planned.matching} & {*data.schema.names}:
                a = pc.if_else(data[name].is_valid(), pa.scalar(0, pa.uint64()), a)
        entry = self._match(a, b)
        known = pc.greater_equal(entry, 0)
        outcome = pc.if_else(known, Outcome.SAME.value, Outcome.NEW.value)
        if planned.before.compared == planned.after.compared and not planned.before.by_cursor:
            stored = self.old["content"].take(pc.if_else(known, entry, None))
            differs = pc.not_equal(stored, seen["content"]).fill_null(False)
            outcome = pc.if_else(differs, Outcome.CHANGED.value, outcome)
        if planned.late_part is None:
            waits = below(cursor, self.low)
            if planned.limited and self.keyed and planned.contested:
                waits = pc.or_(waits, self.contested(cursor))
            outcome = pc.if_else(pc.and_not(waits, known), Outcome.HELD.value, outcome)
        elif self._replaced:
            outcomes = outcome.to_pylist()
            for index, value in enumerate(cursor_texts(seen)):
                if outcomes[index] == Outcome.NEW and self._replaced[value]:
                    self._replaced[value] -= 1
                    outcomes[index] = Outcome.CHANGED
            outcome = pa.array(outcomes, pa.int64())
        seen = seen.set_column(seen.schema.get_field_index("entry"), "entry", entry)
        place = seen.schema.get_field_index("outcome")
        return seen.set_column(place, "outcome", outcome.cast(pa.int8()))

    def _cursor(self, data: pa.RecordBatch) -> pa.Array:
        name = self.window.column
        cursor = fit(data[name] if name in data.schema.names else pa.nulls(len(data)), self.kind)[0]
        floating = pa.types.is_floating(self.kind)
        return pc.if_else(pc.is_finite(cursor), cursor, None) if floating else cursor

    def floor(self, top: pa.Scalar) -> pa.Scalar | None:
        """Where the next window begins if `top` is the highest cursor. It never moves back."""
        if not top.is_valid or self.plan.hold:
            return self.low
        edge = extreme(pc.min, top, self._settled)
        if self._lookback:
            if pa.types.is_date(self.kind) and isinstance(self._lookback, timedelta):
                step = timedelta(days=-(-self._lookback // timedelta(days=1)))
            else:
                step = self._lookback  # type: ignore[assignment]
            try:
                edge = pa.scalar(edge.as_py() - step, self.kind)
            except (OverflowError, ValueError):  # below the type's range
                if not pa.types.is_timestamp(self.kind):
                    return self.low
                edge = pc.subtract(edge, pa.scalar(step)).cast(self.kind, safe=False)
        return extreme(pc.max, edge, self.low)

    def _stored(self, state: State) -> pa.RecordBatch:
        """The published entries, in an order that is the same in every process."""
        old = concat_entries(self.kind, [] if self.plan.afresh else state.tables("ledger/"))
        if self.plan.before.by_cursor:
            old = old.filter(pc.invert(old["gone"]))
            a, b = _of_cursors(old["cursor"])
            old = entries(self.kind, len(old), a=a, b=b, cursor=old["cursor"])
        return old.sort_by([(name, "ascending") for name in ("a", "b", "gone", "content")])

    def _recorded(self, state: State, first: int, end: int | None = None) -> pa.RecordBatch:
        parts = range(first, len(state.parts) if end is None else end)
        return concat_entries(
            self.kind, [each for part in parts for each in state.tables(f"seen/{part}/")]
        )

    def _match(self, halves: pa.Array, others: pa.Array) -> pa.Array:
        """Each row's place in the stored ledger, or -1. An entry answers for one row only."""
        first, second = self._halves
        size, matched, found = len(self._matched), self._matched, []
        if not size:
            return pa.repeat(-1, len(halves))
        for a, b in zip(halves.to_pylist(), others.to_pylist(), strict=True):
            at = matched.find(0, bisect_left(first, a, 0, size))
            while 0 <= at < size and first[at] == a and (second[at] != b or matched[at]):
                at += 1
            hit = 0 <= at < size and first[at] == a
            if hit:
                matched[at] = 1
            found.append(at if hit else -1)
        return pa.array(found, pa.int64())


def cursor_texts(found: pa.RecordBatch) -> list[str]:
    """The entries' cursors, as values that can be counted."""
    return list(to_text(found["cursor"]).to_pylist())


def _of_cursors(cursor: pa.Array) -> list[pa.Array]:
    return digests(pa.record_batch({"cursor": cursor}), ["cursor"])


def extreme(pick: Any, value: pa.Scalar, other: pa.Scalar | None) -> pa.Scalar:
    return (
        value
        if other is None
        else pick(pa.concat_arrays([pa.repeat(v, 1) for v in (value, other)]))
    )
