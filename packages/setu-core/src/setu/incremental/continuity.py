"""After a pass over a window: whether the source goes on from what was read, and what is missing.

Rows that were delivered before, and came again, are the evidence. Values alone cannot tell a
refilled table from an updated one, so where reading again is harmless it is done on any doubt, and
a stop needs more than ordinary deletes and updates give.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from setu.extract.reader import read_batches
from setu.incremental.digests import ROWS, Outcome, above, below, count, has_outcome
from setu.incremental.ledger import Ledger, cursor_texts
from setu.incremental.window import alteration, from_the_start
from setu.plan.model import CopyPlan
from setu.plan.provenance import stream_flag
from setu.registry.configured import ConfiguredSource
from setu.report import Notice
from setu.spi.errors import ConfigError
from setu.spi.source import ReadRequest
from setu.state.cursors import WindowPlan, cursor_text, is_time, parse_cursor
from setu.state.records import Entries, Part, Run, State, encode, timestamp

_WHY = "as if it had been refilled or restored"
_FEW = 5
"""Fewer rows than this can all be updated, or be left behind, by chance."""


class DiscontinuityError(ConfigError):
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


@dataclass(frozen=True)
class Continuity:
    source: ConfiguredSource
    plan: CopyPlan
    ledger: Ledger
    request: ReadRequest

    def check(self, state: State, pending: Sequence[pa.Table]) -> None:
        """Raise before the last rows of a pass are committed, if they are of another source."""
        if _is_checked(self.ledger.plan):
            self._verdict(self.ledger.seen(state, pending))

    def next_pass(self, state: State, run: Run, tell: Callable[[Notice], None]) -> Entries:
        """The checkpoint that begins one more pass of `run`, if the last left something to do."""
        ledger, planned, index = self.ledger, self.ledger.plan, len(state.parts)
        if planned.afresh or planned.winners_part is not None:
            return {}
        seen = ledger.seen(state)
        reason, late = self._verdict(seen) if _is_checked(planned) else (None, 0)
        contested = seen["cursor"].filter(has_outcome(seen, Outcome.CONTESTED))
        if reason:
            tell(Notice(f"{reason}, so it is read again", self.plan.name))
            planned = from_the_start(planned, index)
        elif late:
            planned = replace(planned, late_part=index)
        elif len(contested):
            low = None if contested.null_count else pc.min(contested)
            if run.staged and low is not None:  # the sink has yet to choose among any of them
                low = ledger.reach
            planned = replace(planned, winners_part=index, winners_low=cursor_text(low), picks=True)
        else:
            return {}
        run.window = asdict(planned)
        if not planned.contested:  # in scd2, what this pass changes follows the last one's versions
            run.started_at = timestamp()
        return {"run": encode(run), f"part/{index}": encode(Part())}

    def _verdict(self, seen: pa.RecordBatch) -> tuple[str | None, int]:
        """A reason to read it all again, and how many rows are late. Raises if neither helps."""
        ledger, planned, source = self.ledger, self.ledger.plan, self.plan.stream
        found = _weigh(ledger, seen)
        # Rows come and go in a query's result, and its columns may follow the clock.
        table = not source.definition and source.type != "view"
        whole = table and not self.plan.chain.pushdown()[0]
        remade = planned.before.generation not in (None, source.generation)
        mark = f"{ledger.window.column} {planned.watermark}"

        def rewritten(enough: bool) -> bool:
            return enough and found.changed > 0 and not self._is_volatile(seen)

        fell = found.lost > 0 and found.present < found.known
        comparable = not planned.altered or set(planned.altered) == set(planned.columns)
        if (
            (found.only_older and (table or not ledger.keyed))
            or rewritten(comparable and fell and not found.same and found.known > _FEW)
            or (whole and not is_time(ledger.kind) and found.lost > found.present >= _FEW)
        ):
            raise self._stop(f"the source now ends below its watermark, {mark}, {_WHY}")
        appeared = (
            f"rows have appeared far below the source's watermark ({found.appeared:,} or more)"
        )
        others = "the rows at the source's watermark are not those that were read"
        if ledger.keyed:
            if planned.altered or found.appeared:
                return alteration(planned) if planned.altered else appeared, 0
            more = ledger.reach is not None and (remade or found.changed > found.same)
            return others if found.only_older or rewritten(more) else None, found.late
        if found.appeared:
            raise self._stop(appeared)
        every = not found.same and found.changed >= _FEW
        newest = (remade and found.newest_changed) or (whole and found.reused)
        if rewritten(table and (every or newest)):
            raise self._stop(f"{others}, {_WHY}")
        return None, found.late

    def _is_volatile(self, seen: pa.RecordBatch) -> bool:
        """Whether rows differ each time that they are read, as with a column of the time."""
        ledger, part = self.ledger, "content" if self.ledger.plan.after.compared else "a"
        batches = read_batches(self.source, self.request)
        with self.source.calling("read", self.plan.name), closing(batches):
            for batch in batches:
                again = ledger.entries_of(ledger.inside(batch.data))
                if len(again := again.filter(pc.is_in(again["cursor"], seen["cursor"]))):
                    return not count(pc.is_in(again[part], seen[part].drop_null()))
        return False

    def _stop(self, cause: str) -> DiscontinuityError:
        return DiscontinuityError(
            f"{cause}. Add --full-refresh to copy it afresh, or keep the target's rows and go on "
            "from a value of your choice with "
            f"`setu state set ... --watermark VALUE{stream_flag(self.plan)}`"
        ).at("read", self.plan.name)


def _is_checked(planned: WindowPlan) -> bool:
    later = planned.late_part is not None or planned.winners_part is not None
    unchecked = planned.afresh or planned.limited or planned.exact or planned.before.accepted
    return not (unchecked or later)


def _weigh(ledger: Ledger, seen: pa.RecordBatch) -> _Evidence:
    planned, rows = ledger.plan, seen.filter(has_outcome(seen, *ROWS))
    old, missed = (_due(ledger, each) for each in (ledger.old, ledger.unmatched(seen)))
    placed = pc.greater_equal(rows["entry"], 0).fill_null(False)
    # Where digests cover whole rows, a row that took the place of a missing one has changed.
    places, took = Counter(() if planned.after.compared else cursor_texts(missed)), []
    strangers = rows.filter(pc.invert(placed))
    for value in cursor_texts(strangers):
        took.append(places[value] > 0)
        places[value] -= 1
    replacing = pa.array(took, pa.bool_())
    altered = rows.filter(has_outcome(rows, Outcome.CHANGED))
    changed = pa.concat_batches([altered, strangers.filter(replacing)])["cursor"]
    same = rows["cursor"].filter(has_outcome(rows, Outcome.SAME))
    held = has_outcome(strangers, Outcome.HELD)
    top, high = pc.max(rows["cursor"]), parse_cursor(planned.high, ledger.kind)
    behind, before = ledger.behind(seen), planned.before.behind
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
