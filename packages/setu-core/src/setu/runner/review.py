"""After a pass over a window: whether the source goes on from what was read, and what is missing.

Rows that were delivered before, and came again, are the evidence. Values alone cannot tell a
refilled table from an updated one, so where reading again is harmless it is done on any doubt, and
a stop needs more than ordinary deletes and updates give.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from setu.runner.checkpoints import Entries, Part, encode, timestamp
from setu.runner.entries import ROWS, Outcome, above, below, count, has
from setu.runner.ledger import Ledger, is_time, parse, spell, spelled
from setu.runner.provenance import only
from setu.runner.report import Notice
from setu.runner.window import alteration, from_the_start
from setu.runner.window_state import Frozen
from setu.spi.errors import ConfigError

if TYPE_CHECKING:
    from setu.runner.stream import StreamRun

_WHY = "as if it had been refilled or restored"
_FEW = 5
"""Fewer rows than this can all be updated, or be left behind, by chance."""


class Discontinuity(ConfigError):
    """The source does not go on from the rows that the watermark stands for."""


@dataclass(frozen=True)
class _Evidence:
    known: int
    """Rows that were there at the last run, and were due again."""
    present: int
    same: int
    changed: int
    late: int
    """Rows below the window that are not in the target as they are now."""
    lost: int
    """Known rows above the highest that is left."""
    only_older: bool
    """The source has rows, and all are older than any in the ledger."""
    appeared: int
    """How many more rows there are below the ledger's reach."""
    newest_changed: bool
    reused: bool
    """A deleted row's key came back with other values."""


def check(stream: StreamRun, pending: Sequence[pa.Table]) -> None:
    """Raise before the last rows of a pass are committed, if they are of another source."""
    if stream.ledger and _is_reviewed(stream.ledger.frozen):
        _verdict(stream, stream.ledger, stream.ledger.seen(stream.state, pending))


def next_pass(stream: StreamRun) -> Entries:
    """The checkpoint that begins one more pass, if the last one left something to do."""
    ledger, index = stream.ledger, len(stream.state.parts)
    if ledger is None or ledger.frozen.afresh or ledger.frozen.winners_part is not None:
        return {}
    frozen, seen = ledger.frozen, ledger.seen(stream.state)
    reason, late = _verdict(stream, ledger, seen) if _is_reviewed(frozen) else (None, 0)
    contested = seen["cursor"].filter(has(seen, Outcome.CONTESTED))
    if reason:
        stream.session.emit(Notice(f"{reason}, so it is read again", stream.plan.name))
        frozen = from_the_start(frozen, index)
    elif late:
        frozen = replace(frozen, late_part=index)
    elif len(contested):
        low = None if contested.null_count else pc.min(contested)
        if stream.run.staged and low is not None:  # the sink has yet to choose among any of them
            low = ledger.reach
        frozen = replace(frozen, winners_part=index, winners_low=spell(low), picks=True)
    else:
        return {}
    stream.run.window = asdict(frozen)
    if not frozen.contested:  # in scd2, what this pass changes follows the last one's versions
        stream.run.started_at = timestamp()
    return {"run": encode(stream.run), f"part/{index}": encode(Part())}


def _is_reviewed(frozen: Frozen) -> bool:
    later = frozen.late_part is not None or frozen.winners_part is not None
    return not (frozen.afresh or frozen.limited or frozen.exact or frozen.before.accepted or later)


def _verdict(stream: StreamRun, ledger: Ledger, seen: pa.RecordBatch) -> tuple[str | None, int]:
    """A reason to read everything again, and how many rows are late. Raises if neither helps."""
    found, frozen, source = _weigh(ledger, seen), ledger.frozen, stream.plan.stream
    # Rows come and go in a query's result, and its columns may follow the clock.
    table = not source.definition and source.type != "view"
    whole = table and not stream.plan.chain.pushdown()[0]
    remade = frozen.before.generation not in (None, source.generation)
    mark = f"{ledger.window.column} {frozen.watermark}"

    def rewritten(enough: bool) -> bool:
        return enough and found.changed > 0 and not _is_volatile(stream, ledger, seen)

    fell = found.lost > 0 and found.present < found.known
    comparable = not frozen.altered or set(frozen.altered) == set(frozen.columns)
    if (
        (found.only_older and (table or not ledger.keyed))
        or rewritten(comparable and fell and not found.same and found.known > _FEW)
        or (whole and not is_time(ledger.kind) and found.lost > found.present >= _FEW)
    ):
        raise _stop(stream, f"the source now ends below its watermark, {mark}, {_WHY}")
    appeared = f"rows have appeared far below the source's watermark ({found.appeared:,} or more)"
    others = "the rows at the source's watermark are not those that were read"
    if ledger.keyed:
        if frozen.altered or found.appeared:
            return alteration(frozen) if frozen.altered else appeared, 0
        more = ledger.reach is not None and (remade or found.changed > found.same)
        return others if found.only_older or rewritten(more) else None, found.late
    if found.appeared:
        raise _stop(stream, appeared)
    every = not found.same and found.changed >= _FEW
    newest = (remade and found.newest_changed) or (whole and found.reused)
    if rewritten(table and (every or newest)):
        raise _stop(stream, f"{others}, {_WHY}")
    return None, found.late


def _weigh(ledger: Ledger, seen: pa.RecordBatch) -> _Evidence:
    frozen, rows = ledger.frozen, seen.filter(has(seen, *ROWS))
    old, missed = (_due(ledger, each) for each in (ledger.old, ledger.unmatched(seen)))
    placed = pc.greater_equal(rows["entry"], 0).fill_null(False)
    # Where digests cover whole rows, a row that took the place of a missing one has changed.
    places, took = Counter(() if frozen.after.compared else spelled(missed)), []
    strangers = rows.filter(pc.invert(placed))
    for value in spelled(strangers):
        took.append(places[value] > 0)
        places[value] -= 1
    replacing = pa.array(took, pa.bool_())
    altered = rows.filter(has(rows, Outcome.CHANGED))
    changed = pa.concat_batches([altered, strangers.filter(replacing)])["cursor"]
    same = rows["cursor"].filter(has(rows, Outcome.SAME))
    held = has(strangers, Outcome.HELD)
    top, high = pc.max(rows["cursor"]), parse(frozen.high, ledger.kind)
    behind, before = ledger.behind(seen), frozen.before.behind
    older = high is not None if behind is None else behind >= _FEW
    fallen = len(old) > 0 and (high is None or count(above(old["cursor"], high)) > 0)
    dated = pc.or_(rows["cursor"].is_valid(), pc.invert(placed))
    newest = pc.max(changed)
    return _Evidence(
        known=len(old),
        present=count(dated),
        same=len(same),
        changed=len(changed),
        late=count(held if ledger.keyed else pc.and_not(held, replacing)),
        lost=count(above(old["cursor"], top)) if fallen else 0,
        only_older=fallen and older and not count(dated),
        appeared=0 if behind is None or before is None else max(0, behind - before),
        newest_changed=newest.is_valid and count(below(same, newest)) == len(same),
        reused=bool(count(ledger.old["gone"].take(altered["entry"]))),
    )


def _due(ledger: Ledger, stored: pa.RecordBatch) -> pa.RecordBatch:
    return stored.filter(pc.and_not(stored["cursor"].is_valid(), stored["gone"]))


def _is_volatile(stream: StreamRun, ledger: Ledger, seen: pa.RecordBatch) -> bool:
    """Whether rows differ each time that they are read, as with a column that holds the time."""
    part = "content" if ledger.frozen.after.compared else "a"
    with stream.session.reading(stream.plan.name):
        batches = iter(stream.session.source.plugin.read(stream.request()))
        try:
            for batch in batches:
                again = ledger.entries_of(ledger.inside(batch.data))
                if len(again := again.filter(pc.is_in(again["cursor"], seen["cursor"]))):
                    return not count(pc.is_in(again[part], seen[part].drop_null()))
        finally:
            getattr(batches, "close", lambda: None)()
    return False


def _stop(stream: StreamRun, cause: str) -> Discontinuity:
    error = Discontinuity(
        f"{cause}. Add --full-refresh "
        "to copy it afresh, or keep the target's rows and go on from a value of your choice with "
        f"`setu state set ... --watermark VALUE{only(stream.plan)}`"
    )
    error.stream, error.phase = stream.plan.name, "read"
    return error
