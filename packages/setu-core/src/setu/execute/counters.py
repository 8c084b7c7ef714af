"""Counting a stream's rows, and keeping its rejects within the limit."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa

from setu.execute.session import Session
from setu.options import RejectCloser, RejectCounter, RejectLog
from setu.plan.model import CopyPlan
from setu.record.model import Rejected
from setu.report import Progress, StageStats, StreamPlan, StreamStats, Traced
from setu.spi.errors import FatalError
from setu.spi.sink import ChildTable
from setu.state.records import Run
from setu.transform.rows import Rows

_HOPELESS = 10_000


class TooManyRejectsError(FatalError):
    by_child = False
    """Rows were refused by a target that has foreign keys, so they may lack their parents."""


class Counters:
    """The stats are what this invocation committed, plus what is on its way to a commit."""

    def __init__(self, session: Session, plan: CopyPlan) -> None:
        self._session, self._plan = session, plan
        self.stats = StreamStats(plan.name, plan.existing.name, plan.target.mode, plan.guarantee)
        self._lock = threading.Lock()
        self.committed: Counter[str] = Counter()
        """Over the whole run, earlier invocations included."""
        self._pending: dict[object, Counter[str]] = {}
        self._offset: Counter[str] = Counter()
        self._example, self.children = "", plan.existing.children
        quarantine = session.host.quarantine
        self._closer = quarantine if isinstance(quarantine, RejectCloser) else None

    def reset_to(self, counts: Iterable[Mapping[str, int]], earlier: bool) -> None:
        """Take the stored counts as the truth. If they are `earlier` work, the stats stay."""
        with self._lock:
            stored = sum(map(Counter, counts), Counter[str]())
            if earlier:
                self._offset.update(self.committed)
                self._offset.subtract(stored)
            self.committed = stored
            self._refresh()

    def record(self, part: object, log: tuple[str, int], rows: Rows) -> None:
        """Count a batch and make its rejects durable. `log`: the part, and its rejects so far."""
        session, name, rejects = self._session, self._plan.name, rows.rejects
        pending, written = self.pending(part), len(rows.data)
        rows.counts.update(_child_rows(self.children, rows.data))
        if self._closer and rows.source is not None:
            self._closer.read_again(name, rows.source)
        if rejects:
            if session.host.quarantine is None:
                first = rejects[0]
                reason = f"a row was rejected at {first.stage}: {'; '.join(first.reasons)}"
                raise self._error(f"{reason}; mend it, or give Host.quarantine to go on", rejects)
            self.keep_rejects(log[0], log[1] + pending["rejected"], rejects)
            self._example = f"{rejects[0].stage}: {'; '.join(rejects[0].reasons)}"
        with self._lock:
            pending.update(rows.counts, written=written, rejected=len(rejects))
            pending.update(f"{reject.stage}/rejected" for reject in rejects)
            self._refresh()
        if session.options.trace and rows.source is not None and written:
            session.emit(Traced(name, rows.shown_source(), rows.data))
        session.emit(Progress(self.stats))
        self.check(final=False)

    def keep_rejects(self, part: str, start: int, rejects: Sequence[Rejected] = ()) -> None:
        """Replace the part's rejects from `start` on. With none, drop those never committed."""
        if (quarantine := self._session.host.quarantine) is not None:
            run_id, name = self._session.run_id, self._plan.name
            quarantine.keep(
                RejectLog(run_id=run_id, stream=name, part=part, start=start, rejects=rejects)
            )

    def withdraw(self, run: Run | None) -> None:
        """Drop the rejects and counts of a finished pass, since another takes its place."""
        if run and run.totals.get("rejected"):
            for part in *range(run.parts), "staged":
                self.keep_rejects(f"{run.load}/{self._plan.scope}/{part}", 0)
        with self._lock:
            self.committed, self._offset, self.stats.rows_resumed = Counter(), Counter(), 0
            self._refresh()

    def total(self) -> Counter[str]:
        with self._lock:
            return sum(self._pending.values(), self.committed.copy())

    def finish(self, total: Counter[str]) -> None:
        """Everything has been committed, and these are the final counts."""
        with self._lock:
            self.committed, self._pending = total, {}
            self._refresh()

    def pending(self, part: object) -> Counter[str]:
        with self._lock:
            return self._pending.setdefault(part, Counter())

    def end_batches(self, part: object, committed: bool) -> None:
        with self._lock:
            pending = self._pending.pop(part, Counter())
            if committed:
                self.committed.update(pending)
            self._refresh()

    def check(self, final: bool) -> None:
        """Raise if there are too many rejects. A share is certain only at the end."""
        total, limit = self.total(), self._session.options.max_rejects
        rejected, read = total["rejected"], total["read"]
        if not rejected:
            return
        example = f" ({self._example})" if self._example else ""
        if isinstance(limit, str) and limit.endswith("%"):
            expected = (
                read if final else max(read, 2 * (self._plan.stream.estimated_rows or 10**18))
            )
            passed = rejected > expected * float(limit[:-1]) / 100
        else:
            passed = limit is not None and rejected > int(limit)
        if passed:
            problem = f"{rejected:,} rejected rows pass --max-rejects {limit}{example}"
            raise self._error(f"{problem}; mend them, or raise the limit")
        tolerated = limit == "100%" or self._session.options.follow is not None
        tolerated |= self._plan.new_files  # one bad file must not hold up those behind it
        if final and not total["written"] and rejected >= read and not tolerated:
            rows = "the only row was" if rejected == 1 else f"all {rejected:,} rows were"
            problem = f"{rows} rejected{example}"
            raise self._error(f"{problem}; mend the data or the target")
        hopeless = total["write/rejected"] >= _HOPELESS and not total["written"]
        if hopeless and limit is None and not tolerated:
            problem = f"the destination has refused all {total['write/rejected']:,} rows so far"
            remedy = "mend the data or the target, or give --max-rejects to go on"
            raise self._error(f"{problem}{example}; {remedy}")

    def count_set_aside(self, plan: StreamPlan, counts: Mapping[str, int]) -> None:
        """Count the rejects that make the stream partial: in `counts`, or open in the host."""
        quarantine, stats = self._session.host.quarantine, self.stats
        found = {
            n.removesuffix("/rejected"): c for n, c in counts.items() if n.endswith("/rejected")
        }
        still_open: Mapping[str, int] = {}
        if self._session.options.max_rejects is not None:
            found = {}
        elif isinstance(quarantine, RejectCounter):
            still_open = quarantine.open_rejects(plan)
        stats.rows_set_aside = max(
            sum(count for stage, count in each.items() if stage not in plan.validations)
            for each in (found, still_open)
        )
        stats.rows_set_aside = max(stats.rows_set_aside, counts.get("deletes held", 0))
        if stats.rows_set_aside and stats.status == "succeeded":
            stats.status = "partial"

    def _error(self, message: str, uncounted: Sequence[Rejected] = ()) -> FatalError:
        error = TooManyRejectsError(message).at("write", self._plan.name)
        refused = self.total()["write/rejected"] or any(each.stage == "write" for each in uncounted)
        error.by_child = bool(refused and self._plan.existing.depends_on)
        return error

    def _refresh(self) -> None:
        total = Counter(self._offset)
        for counts in self.committed, *self._pending.values():
            total.update(counts)
        stats = self.stats
        stats.rows_read, stats.bytes_read = total["read"], total["bytes"]
        stats.rows_written, stats.rows_quarantined = total["written"], total["rejected"]
        stats.child_rows = {c.plan.name: total[f"rows of {c.stream.name}"] for c in self.children}
        steps = [
            StageStats(s.name, *(total[f"{s.name}/{n}"] for n in ("in", "out", "rejected")))
            for s in self._plan.chain.stages
        ]
        stats.rows_filtered = sum(max(0, s.rows_in - s.rows_out - s.rows_rejected) for s in steps)
        unread, refused = total["read/rejected"], total["write/rejected"]
        files = total["file/rejected"]
        stats.stages = [
            *[StageStats("file", files, 0, files)] * bool(files),
            StageStats("read", stats.rows_read, stats.rows_read - unread, unread),
            *steps,
            StageStats("write", stats.rows_written + refused, stats.rows_written, refused),
        ]


def _child_rows(children: Sequence[ChildTable], data: pa.RecordBatch) -> dict[str, int]:
    counts = {}
    for child in (each for each in children if each.lists[0] in data.schema.names):
        items = data[child.lists[0]].flatten()
        for name in child.lists[1:]:
            items = items.field(name).flatten()
        counts[f"rows of {child.stream.name}"] = len(items)
    return counts
