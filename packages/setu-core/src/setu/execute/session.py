"""What the streams of one run share: the plan, the host, threads, pacing and retries."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TypeVar

from setu.extract.pacing import backoff, pause, throttle
from setu.options import Host, Options
from setu.plan.children import late_problems
from setu.plan.model import CopyPlan, JobPlan
from setu.plan.planner import Planner
from setu.record.model import Stream
from setu.report import Event, Notice
from setu.spi.errors import ConfigError, TransientError
from setu.spi.source import RateLimited

T = TypeVar("T")


class Stopped(Exception):
    """The run was cancelled, or failed elsewhere."""


class Session:
    def __init__(self, job: JobPlan, host: Host, failed: threading.Event) -> None:
        self.job, self.host, self.failed = job, host, failed
        self.source, self.sink, self.store, options = job.source, job.sink, job.store, job.options
        self.run_id = options.run_id or ""
        self.commits = 0
        paces = options.commit_seconds, job.sink.spec.commit_seconds, 2.0
        self.commit_seconds = next(each for each in paces if each is not None)
        self.needs_one_snapshot = False
        """No part may go to another process, which would read a later state."""
        alone = any(plan.existing.max_writers == "one" for plan in job.copies)
        self.parallel = 1 if alone else options.parallel
        self.writer_threads = ThreadPoolExecutor(self.parallel, "setu-write")
        limited = job.source.capability(RateLimited)
        limit = limited.rate_limit() if limited else None
        self.pace_requests = throttle(*limit or (math.inf, 1), self.stopped)
        self.pace_rows = throttle(options.max_rows_per_second or math.inf, 0, self.stopped)
        # A batch must not outrun the rate by more than a second's worth.
        rate = math.ceil(options.max_rows_per_second or options.batch_rows)
        self.batch_rows = min(options.batch_rows, rate)

    @property
    def options(self) -> Options:
        return self.job.options

    def end_first_pass(self) -> None:
        """`--restart` and `--full-refresh` have been carried out, and hold for no later pass."""
        options = replace(self.options, restart=False, full_refresh=False)
        self.job = replace(self.job, options=options)

    def replan(self, plan: CopyPlan, stream: Stream) -> CopyPlan:
        with self.sink.calling("plan", plan.name):
            new = Planner(self.source, self.sink, self.options).replan(plan, stream)
            if problems := list(late_problems(self.job, plan, new)):
                raise ConfigError(*problems)
        return new

    def stopped(self) -> bool:
        return self.failed.is_set() or self.host.cancel.is_set()

    def wait(self, seconds: float) -> None:
        pause(seconds, self.stopped)
        if self.stopped():
            raise Stopped

    def emit(self, event: Event) -> None:
        self.host.observe(event)

    def recover(self) -> None:
        """Go on after a stream's failure, once all that it stopped has ended."""
        self.failed.clear()
        self.source.calls.interrupted = self.sink.calls.interrupted = False

    def retrying(self, attempt: Callable[[bool], T], stream: str | None = None) -> T:
        """Call `attempt(again)` until it has no transient error. A commit resets the count."""
        retries = self.options.retries if self.options.follow is None else math.inf
        failures, commits = 0, self.commits
        while True:
            try:
                return attempt(failures > 0)
            except TransientError as error:
                if self.stopped():
                    raise Stopped from error
                failures, commits = 1 if self.commits > commits else failures + 1, self.commits
                seconds = backoff(error, failures, retries)
                cause = error.args[0]
                self.emit(Notice(f"{cause}; trying again in {seconds:g} s", stream, cause))
                self.wait(seconds)

    def close(self) -> None:
        self.writer_threads.shutdown()
        self.store.close()
