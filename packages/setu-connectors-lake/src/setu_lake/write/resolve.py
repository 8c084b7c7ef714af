"""What becomes of each key, given its stored rows and its events in their order.

The functions take batches that are sorted by key and then by `SEQUENCE`, and hold whole keys. A
stored row's number is negative, so it comes first. The table's columns are named by their places.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from setu_lake.columns.compare import (
    earliest,
    following,
    group_starts,
    latest,
    previous,
    same_rows,
    sort_order,
)
from setu_lake.write.events import CLEARED, DELETE, PARENT, PROTECTED, STORED

OPERATION, TIME, SEQUENCE = "operation", "time", "sequence"
END, END_TIME = "end", "end time"
"""The number and the time of the first later event that clears the row, if there is one."""


class Outcome(NamedTuple):
    added: pa.RecordBatch
    dropped: pa.Array
    """The numbers of the stored rows that go."""
    deleted: pa.RecordBatch
    """Rows with the keys that were there, and are not now."""
    unchanged: pa.RecordBatch


def with_column(rows: pa.RecordBatch, name: str, values: pa.Array) -> pa.RecordBatch:
    return rows.set_column(rows.schema.get_field_index(name), name, values)


def _has(rows: pa.RecordBatch, *operations: int) -> pa.Array:
    return pc.is_in(rows[OPERATION], pa.array(operations, pa.int8()))


def _cleared_by(
    rows: pa.RecordBatch, clears: pa.Array, end: object, time: object
) -> pa.RecordBatch:
    sooner = pc.and_(clears.fill_null(False), pc.less(end, rows[END]).fill_null(True))
    rows = with_column(rows, END_TIME, pc.if_else(sooner, time, rows[END_TIME]))
    return with_column(rows, END, pc.if_else(sooner, end, rows[END]))


def clear_children(rows: pa.RecordBatch, parent_key: Sequence[str]) -> pa.RecordBatch:
    """For rows that are sorted by their parents: note which event ends each, and drop those."""
    is_parent, start = _has(rows, PARENT), latest(group_starts(rows, parent_key))
    clear = earliest(is_parent)
    end, time = rows[SEQUENCE].take(clear), rows[TIME].take(clear)
    rows = _cleared_by(rows, pc.equal(start.take(clear), start), end, time)
    return rows.filter(pc.invert(is_parent))


def with_clearings(
    rows: pa.RecordBatch, key: Sequence[str], truncates: Sequence[tuple[int, int]]
) -> pa.RecordBatch:
    """Follow each row that is cleared before its key's next event with an event that says so."""
    for end, time in truncates:
        rows = _cleared_by(rows, pc.less(rows[SEQUENCE], end), end, time)
    if rows[END].null_count < len(rows):
        ends = following(group_starts(rows, key), True)
        due = pc.or_kleene(ends, pc.less(rows[END], following(rows[SEQUENCE])))
        due = pc.and_(pc.and_kleene(due, rows[END].is_valid()), pc.less(rows[OPERATION], DELETE))
        places = pa.concat_arrays([pa.arange(0, len(rows)), pc.indices_nonzero(due).cast("int64")])
        order = sort_order([places])
        rows, is_new = rows.take(places.take(order)), pc.greater_equal(order, len(rows))
        operations = pc.if_else(is_new, pa.scalar(CLEARED, pa.int8()), rows[OPERATION])
        rows = with_column(rows, OPERATION, operations)
        rows = with_column(rows, TIME, pc.if_else(is_new, rows[END_TIME], rows[TIME]))
    protected = _has(rows, PROTECTED)
    return rows.filter(pc.invert(protected)) if protected.true_count else rows


def highest_cursors(rows: pa.RecordBatch, key: Sequence[str], cursors: pa.Array) -> pa.RecordBatch:
    """The stored rows, and each key's one event that has a cursor no lower than any other row's."""
    starts, gone = group_starts(rows, key), _has(rows, DELETE, CLEARED)
    since_delete = pc.cumulative_sum(pc.or_(starts, gone).cast(pa.int64()))
    ranked = pc.and_not(cursors.is_valid(), gone)
    order = sort_order([since_delete, ranked, pc.if_else(ranked, cursors, None)])
    winners = order.filter(following(starts, True)).cast(pa.int64())
    return rows.filter(pc.or_(_has(rows, STORED), pc.is_in(pa.arange(0, len(rows)), winners)))


def last_versions(
    rows: pa.RecordBatch, key: Sequence[str], compared: Sequence[str] | None, others: Sequence[str]
) -> Outcome:
    """A key's last event decides. It keeps the stored values of the columns in `others`."""
    starts, stored = group_starts(rows, key), _has(rows, STORED)
    ends, start = following(starts, True), latest(starts)
    winners = pc.indices_nonzero(pc.and_not(ends, stored))

    def in_group(mask: pa.Array) -> pa.Array:
        found = latest(mask).take(winners)
        return pc.if_else(pc.greater_equal(found, start.take(winners)), found, None)

    rivals, new = in_group(stored), rows.take(winners)
    has_values = pc.less(new[OPERATION], DELETE)
    source = pc.if_else(in_group(_has(rows, DELETE)).is_null(), rivals, None) if others else None
    for name in others:
        new = with_column(new, name, rows[name].take(source))
    unchanged = pa.repeat(False, len(new))
    if compared is not None and rivals.null_count < len(rivals):
        alike = same_rows(rows.take(rivals), new, [*compared, *others])
        unchanged = pc.and_(pc.and_(alike, rivals.is_valid()), has_values)
    stays = pc.or_(
        stored.take(earliest(ends)), pc.is_in(pa.arange(0, len(rows)), rivals.filter(unchanged))
    )
    return Outcome(
        added=new.filter(pc.and_not(has_values, unchanged)),
        dropped=rows[SEQUENCE].filter(pc.and_not(stored, stays)),
        deleted=new.filter(pc.and_not(rivals.is_valid(), has_values)),
        unchanged=new.take(pc.indices_nonzero(unchanged)[-1:]),
    )


def versions(
    rows: pa.RecordBatch, key: Sequence[str], compared: Sequence[str], period: Sequence[str]
) -> Outcome:
    """A version for each state that a key had at the end of an instant. None starts too early."""
    starts = group_starts(rows, key)
    rows = with_column(rows, TIME, _never_falling(rows[TIME], starts))
    overtaken = pc.and_not(
        pc.equal(rows[TIME], following(rows[TIME], 0)),
        pc.or_(following(starts, True), _has(rows, STORED)),
    )
    rows = rows.filter(pc.invert(overtaken))
    starts, gone = group_starts(rows, key), _has(rows, DELETE, CLEARED)
    was_absent = pc.or_(starts, previous(gone, True))
    alike = pa.concat_arrays([pa.array([False]), same_rows(rows[:-1], rows[1:], compared)])
    repeats = pc.if_else(gone, was_absent, pc.and_not(alike, was_absent))
    rows = rows.filter(pc.or_(pc.invert(repeats), _has(rows, STORED)))
    ends, stored = following(group_starts(rows, key), True), _has(rows, STORED)
    until, gone = pc.if_else(ends, None, following(rows[TIME])), _has(rows, DELETE, CLEARED)
    lasts = pc.greater(until, rows[TIME]).fill_null(True)
    for name, ticks in zip(period, (rows[TIME], until), strict=True):
        rows = with_column(rows, name, ticks.view(rows[name].type))
    untouched = pc.and_(stored, ends)
    return Outcome(
        added=rows.filter(pc.and_not(lasts, pc.or_(gone, untouched))),
        dropped=rows[SEQUENCE].filter(pc.and_not(stored, ends)),
        deleted=rows.filter(pc.and_(gone, ends)),
        unchanged=rows.take(pc.indices_nonzero(untouched)[-1:]),
    )


def _never_falling(times: pa.Array, starts: pa.Array) -> pa.Array:
    """The running maximum within each group, as that of ranks which rise from group to group."""
    ranks = pc.rank(times, tiebreaker="min").cast(pa.int64())
    floor = pc.multiply(latest(starts), len(times) + 1)
    highest = pc.subtract(pc.cumulative_max(pc.add(floor, ranks)), floor)
    return times.sort().take(pc.subtract(highest, 1))
