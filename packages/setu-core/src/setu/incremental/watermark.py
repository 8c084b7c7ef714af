"""The end of an incremental run: the watermark and ledger that the next one begins with."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, replace

import pyarrow as pa
import pyarrow.compute as pc

from setu.incremental.digests import (
    PUBLISHED_COLUMNS,
    ROWS,
    Outcome,
    above,
    below,
    count,
    cutoff,
    has_outcome,
    recent_rows,
    rows_counted,
)
from setu.incremental.ledger import Ledger, extreme
from setu.state.cursors import cursor_text, parse_cursor
from setu.state.records import WATERMARK, Entries, State, Watermark, encode, table_entries


def publish(ledger: Ledger, state: State, counts: Mapping[str, int]) -> Entries:
    """The next watermark and ledger."""
    planned, seen = ledger.plan, ledger.seen(state)
    # A row still held is an appended one that has changed, unless a limit cut the run short.
    present = seen.filter(has_outcome(seen, *(ROWS[:-1] if planned.limited else ROWS)))
    kept = pa.concat_batches([present, _still_kept(ledger, present)])
    top = pc.max(kept["cursor"])
    low, high = ledger.floor(top), parse_cursor(planned.watermark, ledger.kind)
    baseline = planned.before
    if not planned.limited:
        high = extreme(pc.max, top, high) if top.is_valid else high
        size = recent_rows(counts.get("bytes", 0), counts.get("read", 0))
        reach = low if planned.exact else _next_reach(ledger, kept, seen, low, size)
        kept = kept.filter(pc.invert(below(kept["cursor"], reach)))
        # A source that is empty for a moment may bring its rows back.
        behind = ledger.behind(seen)
        behind = behind or (behind if baseline.behind is None else baseline.behind)
        if behind is not None:
            behind += rows_counted(seen, Outcome.UNLISTED) + count(below(present["cursor"], reach))
            behind += counts.get("unread", 0)
        baseline = replace(planned.after, reach=cursor_text(reach), behind=behind)
    mark = Watermark(ledger.window.column, cursor_text(low), cursor_text(high), planned.columns)
    mark.memo, mark.baseline = planned.memo, asdict(baseline)
    kept = kept.select(PUBLISHED_COLUMNS).sort_by([("a", "ascending"), ("b", "ascending")])
    stored = state.without("ledger/") | table_entries("ledger", [pa.table(kept)])
    changed = {name: new for name, new in stored.items() if new != state.entries.get(name)}
    return changed | {WATERMARK: encode(mark)}


def _still_kept(ledger: Ledger, present: pa.RecordBatch) -> pa.RecordBatch:
    """The entries whose rows did not come, and must not be delivered again if they do."""
    planned = ledger.plan
    missed = ledger.missed()
    # A source that is empty shows nothing, so the next run needs the same evidence.
    shown = len(present) or planned.before.accepted
    if not planned.limited and (planned.before.by_cursor or (ledger.keyed and shown)):
        return missed.slice(0, 0)
    others = (Outcome.NEW,) if ledger.keyed else (Outcome.HELD, Outcome.CHANGED)
    others = present.filter(pc.and_(has_outcome(present, *others), pc.equal(present["entry"], -1)))
    missed = missed.filter(pc.invert(pc.is_in(missed["cursor"], others["cursor"])))
    if planned.limited or not shown:
        return missed
    asked = pc.invert(below(missed["cursor"], ledger.reach if planned.widened else ledger.low))
    place = missed.schema.get_field_index("gone")
    return missed.set_column(place, "gone", pc.or_(missed["gone"], asked))


def _next_reach(
    ledger: Ledger, kept: pa.RecordBatch, seen: pa.RecordBatch, low: pa.Scalar | None, size: int
) -> pa.Scalar | None:
    """The lowest cursor from which every delivered row has an entry. It never moves back."""
    cursors = kept["cursor"]
    recent = cursors.filter(pc.and_not(below(cursors, low), below(cursors, ledger.reach)))
    cuts = seen["cursor"].filter(has_outcome(seen, Outcome.UNLISTED))
    if (own := cutoff(recent, size)) is not None:
        cuts = pa.concat_arrays([cuts, pa.repeat(own, 1)])
    if not len(cuts):
        return ledger.reach
    lowest = pc.min(recent.filter(above(recent, pc.max(cuts))))
    return lowest if lowest.is_valid else low
