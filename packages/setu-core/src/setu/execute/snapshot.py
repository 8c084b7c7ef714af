"""One state of the source for all of a job's streams, and what follows where there were several."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from setu.execute.session import Session
from setu.execute.stream import StreamRun, raise_gravest
from setu.plan.model import CopyPlan
from setu.plan.relations import related_to
from setu.plan.resume import Start
from setu.spi.source import HeldSnapshot, SnapshotSource

MIXED = "its rows and those related to them were read at different times, and do not fit together"


class JobSnapshot:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._held: HeldSnapshot | None = None
        self.is_whole = False
        """Whether the last pass took all its rows from one state."""
        self._was_broken = False

    @contextmanager
    def held(self, plans: Sequence[CopyPlan]) -> Iterator[None]:
        """Inside it the streams are read from one state, if the source can do that. It may nest."""
        source = self._session.source.capability(SnapshotSource)
        if self._held or not source:
            yield
            return
        try:
            with source.hold_snapshot([plan.stream for plan in plans]) as self._held:
                yield
        finally:
            self._held = None

    @contextmanager
    def one_pass(self, starts: Sequence[Start], streams: Sequence[StreamRun]) -> Iterator[None]:
        plans, session = [start.plan for start in starts], self._session
        afresh = all(start.action == "begin" for start in starts)
        with self.held(plans):
            if held := self._held:
                children = _children(plans)
                session.needs_one_snapshot |= bool(children)
                linked = {plan.scope for plan in related_to(children, plans) if plan.options.cursor}
                self._fix_windows(held, [s for s in streams if s.copy.scope in linked])
            yield
            self.is_whole = bool(held and held.is_whole and afresh)
            self._was_broken = bool(held) and not self.is_whole

    def _fix_windows(self, held: HeldSnapshot, streams: Sequence[StreamRun]) -> None:
        """Watermarks are settled before the snapshot is taken; each window then reaches its end."""
        threads, new = self._session.writer_threads, [s for s in streams if not s.copy.begun]
        raise_gravest([threads.submit(stream.fix_window, None) for stream in new])
        raise_gravest([threads.submit(stream.fix_window, held) for stream in new])

    def mismatched(self, starts: Sequence[Start]) -> list[Start]:
        """After a pass: the targets that may have refused rows only since their parents are older,
        with all that are related to them."""
        plans = [start.plan for start in starts]
        # Replaying the log would leave a capture with the rejects of rows that it has since got.
        unique = [p for p in plans if p.existing.has_other_keys and self._session.options.cdc]
        children = {plan.scope for plan in (*_children(plans), *unique) if self._was_broken}
        refusing = (
            start.plan
            for start in starts
            if start.plan.scope in children
            and _is_open(start)
            and start.state.count("write/rejected")
        )
        scopes = {plan.scope for plan in related_to(refusing, plans)}
        return [start for start in starts if start.plan.scope in scopes]


def can_repeat(plan: CopyPlan) -> bool:
    return plan.target.mode != "append" and not plan.options.cursor


def _children(plans: Sequence[CopyPlan]) -> list[CopyPlan]:
    names = {plan.existing.name for plan in plans}
    return [plan for plan in plans if not names.isdisjoint(plan.existing.depends_on)]


def _is_open(start: Start) -> bool:
    return start.state.run is not None and start.state.run.status != "closed"
