"""The one code path of every copy, and `copy_part` for a host's workers."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace

from setu.execute.counters import Counters
from setu.execute.job import JobRun
from setu.execute.new_files import load_new_files
from setu.execute.session import Session, Stopped
from setu.execute.stream import StreamRun
from setu.execute.watchdog import watch_calls
from setu.options import Host, Options, PartJob
from setu.plan.dropped_columns import add_dropped_columns
from setu.plan.job import plan_job
from setu.plan.resume import Start
from setu.plan.schema_changes import SchemaChange
from setu.registry.configured import ConfiguredSink, ConfiguredSource
from setu.report import Event, Notice, Started, Stats
from setu.spi.errors import SetuError, TransientError
from setu.spi.source import DropSource

_Capture = Callable[[Sequence[Start]], object]

_REFUSAL = (
    "this worker's source, destination, steps or mask key are not those of the run, so it leaves "
    "its part to the run; give all workers the same connections and SETU_MASK_KEY"
)


def copy_configured(
    source: ConfiguredSource,
    sink: ConfiguredSink,
    options: Options | None = None,
    host: Host | None = None,
) -> Stats:
    options, began = options or Options(), time.monotonic()
    with _session(source, sink, options, host or Host()) as session:
        run = JobRun(session)
        capture = _checked_capture(run) if options.cdc else None
        starts = run.claim(session.job.copies)
        if not options.dry_run:
            try:
                _execute(run, starts, capture)
            finally:
                run.stats.seconds = time.monotonic() - began
    return run.stats


def _checked_capture(run: JobRun) -> _Capture:
    from setu.cdc.capture import Capture  # noqa: PLC0415 (start-up time)
    from setu.cdc.job import CaptureRun  # noqa: PLC0415 (start-up time)

    capture = Capture(run.session, run.session.job.copies)
    capture.check()
    return lambda starts: CaptureRun(run).run([start.plan for start in starts], capture)


def _execute(run: JobRun, starts: Sequence[Start], capture: _Capture | None) -> None:
    session, options, stats = run.session, run.session.options, run.stats
    try:
        stats.status = "running"
        session.emit(Started(stats))
        if capture:
            capture(starts)
        if drop := session.source.capability(DropSource):
            return load_new_files(run, drop, starts[0])
        worked = options.cdc or run.copy_all(starts)
        if options.follow is not None:
            run.follow(options.follow)
        run.count_set_aside(starts)
        stats.status = "partial" if stats.rows_set_aside else "succeeded" if worked else "skipped"
    except Stopped:
        stats.status = "cancelled"
    except SetuError as error:
        if isinstance(error, TransientError) and session.host.cancel.is_set():
            stats.status = "cancelled"
            return None
        stats.status, error.stats = "failed", stats
        raise


def copy_part(
    source: ConfiguredSource, sink: ConfiguredSink, options: Options, host: Host, job: PartJob
) -> None:
    """Do what `Host.delegate` was given, with the leading run's source, sink and options.

    Call it at most once for a job, since two calls share a token. If it is cancelled, or its
    source, target, steps or keys are not the leader's, it returns early; the leader does the rest.
    """
    with _session(source, sink, options, host, only=job.stream) as session:
        same = (plan for plan in session.job.copies if session.job.fingerprint(plan) == job.proof)
        if (plan := next(same, None)) is None:
            session.emit(Notice(_REFUSAL, job.stream))
            return
        session.run_id = job.run_id
        session.store.borrow(job.scope, job.token)
        session.store.save({job.scope: {}})  # fails if the job has been given up
        state = session.store.load([job.scope])[job.scope]
        if plan.scope != job.scope:
            [plan] = add_dropped_columns(session.job, [plan.with_target(scope=job.scope)])
        unready = plan.target.evolve and (plan.existing.missing_columns or plan.existing.widenings)
        if state.run and not unready:
            start, counters = Start(plan, state, "resume"), Counters(session, plan)
            with suppress(SchemaChange, Stopped):
                StreamRun(session, start, counters, state.run).execute_part(job.index)


@contextmanager
def _session(
    source: ConfiguredSource,
    sink: ConfiguredSink,
    options: Options,
    host: Host,
    only: str | None = None,
) -> Iterator[Session]:
    failed, observing = threading.Event(), threading.RLock()

    def emit(event: Event) -> None:
        with observing:
            host.observe(event)

    def stopped() -> bool:
        return failed.is_set() or host.cancel.is_set()

    with (
        watch_calls("source", source, emit, stopped),
        watch_calls("destination", sink, emit, stopped),
    ):
        job = plan_job(source, sink, options, host, only=only)
        with closing(Session(job, replace(host, observe=emit), failed)) as session:
            yield session
