"""Running a job's copies side by side, as far as their foreign keys allow."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial

from setu.execute.finalize import finalize_related
from setu.execute.session import Session, Stopped
from setu.execute.snapshot import can_repeat
from setu.execute.stream import StreamRun, raise_gravest
from setu.plan.relations import Round, rounds
from setu.spi.sink import RelatedFinalizer

_Task = tuple[str, Callable[[], None], Sequence[str]]
"""A name, the work, and the names of the earlier tasks that it waits for."""


def run_streams(session: Session, streams: Sequence[StreamRun]) -> None:
    """`streams` has parents before their children."""
    named = {stream.copy.plan.existing.name: stream for stream in streams}
    resumed = {name: s.copy.run.deferred for name, s in named.items() if s.copy.begun}
    planned = rounds([stream.copy.plan for stream in streams], resumed)
    able = session.sink.capability(RelatedFinalizer)
    try:
        for now in planned if able else [Round(set(named), set(), [])]:
            _run_round(session, named, now, resumed)
    finally:
        for stream in streams:
            stream.abandon()


def _run_round(
    session: Session, named: Mapping[str, StreamRun], now: Round, resumed: Mapping[str, bool]
) -> None:
    loads, held = list[_Task](), set[str]().union(*now.groups)
    for name in (name for name in named if name in now.names):
        copy = named[name].copy
        copy.run.deferred, copy.held = name in now.staged, name in held
        unseen = copy.run.deferred or (copy.held and copy.plan.target.replace)
        parents = () if unseen else copy.plan.existing.depends_on
        loads.append((name, named[name].execute, parents))
    groups = [[stream for name, stream in named.items() if name in each] for each in now.groups]
    try:
        _in_parallel(session, loads)
    finally:  # rows that were to land together must be read together
        for group in (each for each in groups if any(stream.starts_afresh for stream in each)):
            for stream in group:
                if stream.copy.begun and stream.copy.unlanded and not stream.starts_afresh:
                    stream.start_afresh()
    ends = (partial(_end, session, group, resumed) for group in groups)
    _in_parallel(session, [(str(number), end, ()) for number, end in enumerate(ends)])


def _end(session: Session, group: Sequence[StreamRun], resumed: Mapping[str, bool]) -> None:
    plans = (stream.copy.plan for stream in group if not session.options.cdc)
    # Once such rows have landed, they cannot be copied again to let in those that were refused.
    last_chance = any(resumed.get(plan.existing.name) and not can_repeat(plan) for plan in plans)

    def attempt(again: bool) -> None:
        if unfinished := [stream.copy for stream in group if not again or stream.reload()]:
            finalize_related(unfinished, all_or_none=last_chance)

    with ExitStack() as stack:
        for stream in group:
            stream.copy.held = False
            stack.enter_context(stream.reporting())
        session.retrying(attempt)


def _in_parallel(session: Session, tasks: Sequence[_Task]) -> None:
    futures = dict[str, Future[None]]()

    def execute(work: Callable[[], None], parents: list[Future[None]]) -> None:
        try:
            wait(parents)  # they come earlier, and so have been started
            if session.stopped():
                raise Stopped
            work()
        except BaseException:
            session.failed.set()
            raise

    with ThreadPoolExecutor(session.parallel, "setu-stream") as pool:
        try:
            for name, work, after in tasks:
                parents = [futures[each] for each in after if each in futures]
                futures[name] = pool.submit(execute, work, parents)
            raise_gravest(list(futures.values()))
        except KeyboardInterrupt:
            session.failed.set()
            raise
