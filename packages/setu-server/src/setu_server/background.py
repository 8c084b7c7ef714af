"""What `setu serve` does beside the web application."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial

from setu_pipelines import Workspace
from setu_server import environment
from setu_server.governance.alerts.monitor import MissedRunMonitor
from setu_server.scheduler.ticks import fire, sync
from setu_server.worker import leases
from setu_server.worker.broker import announce, celery_app
from setu_server.worker.presence import present
from setu_server.worker.processes import run_ready_jobs

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2

_Task = Callable[[datetime], object]


@contextmanager
def background(
    workspace: Workspace, *, slots: int = 4, broker: str | None = None
) -> Iterator[None]:
    """Schedules fire while this is entered. Jobs go to the broker's workers, or to local slots."""
    environment.check()
    database, stopping, monitor = workspace.database, threading.Event(), MissedRunMonitor()

    def check_alerts(now: datetime) -> None:
        with database.lock("periodic alerts") as mine:
            if mine:
                monitor(workspace, now)

    tasks: list[tuple[str, float, _Task]] = [  # each is safe on any number of servers at once
        ("reading schedules", 1, lambda _: sync(workspace)),
        ("firing", _POLL_SECONDS, partial(fire, workspace)),
        ("watching", 0.5, partial(fire, workspace, watching=True)),
        ("reclaiming jobs", 1, partial(leases.reclaim, workspace)),
        ("sweeping staged files", 5, partial(leases.sweep, database)),
        ("purging jobs", 3600, partial(leases.purge, database)),
        ("alerts", 30, check_alerts),
    ]
    if broker:
        tasks.append(
            (
                "the broker",
                _POLL_SECONDS,
                partial(announce, celery_app(workspace, broker), database),
            )
        )
    else:
        tasks += [
            ("taking jobs", _POLL_SECONDS, lambda _: run_ready_jobs(workspace, stopping))
        ] * slots

    def repeat(name: str, seconds: float, task: _Task) -> None:
        trouble = None
        while not stopping.is_set():
            try:
                task(datetime.now(UTC))
                if trouble:
                    log.info("%s works again", name)
                trouble = None
            except Exception as error:
                if trouble != (trouble := workspace.explain(error)):
                    log.warning("%s failed, and is tried again: %s", name, trouble)
            stopping.wait(max(seconds, 1) if trouble else seconds)

    threads = [threading.Thread(target=repeat, args=each) for each in tasks]
    with present(database, "server", 0 if broker else slots):
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stopping.set()
            for thread in threads:
                thread.join()
