"""What `setu serve` does beside the web application."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime
from functools import partial

from setu_pipelines import Workspace
from setu_server import environment
from setu_server.hooks import Periodic, server_hooks
from setu_server.jobs import leases
from setu_server.jobs.broker import announce, celery_app
from setu_server.jobs.processes import drain
from setu_server.scheduling.scheduler import fire, sync

log = logging.getLogger(__name__)

_BEAT = 0.2


@contextmanager
def background(
    workspace: Workspace, *, slots: int = 4, broker: str | None = None
) -> Iterator[None]:
    """Schedules fire while this is entered. Jobs go to the broker's workers, or to local slots."""
    environment.check()
    stopping = threading.Event()
    shared = [  # safe on any number of servers at once
        Periodic("reading schedules", 1, lambda *_: sync(workspace)),
        Periodic("firing", _BEAT, fire),
        Periodic("watching", 0.5, partial(fire, watching=True)),
        Periodic("reclaiming jobs", 1, leases.reclaim),
        Periodic("sweeping staged files", 5, leases.sweep),
        Periodic("purging jobs", 3600, leases.purge),
    ]
    if broker:
        shared.append(
            Periodic("the broker", _BEAT, partial(announce, celery_app(workspace, broker)))
        )
    else:
        shared += [Periodic("taking jobs", _BEAT, lambda *_: drain(workspace, stopping))] * slots
    added = [each for some in server_hooks().setu_periodic() for each in some]
    threads = [
        threading.Thread(target=_repeat, args=(workspace, each, each in added, stopping))
        for each in (*shared, *added)
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        for thread in threads:
            thread.join()


def _repeat(workspace: Workspace, work: Periodic, alone: bool, stopping: threading.Event) -> None:
    trouble = None
    while not stopping.is_set():
        try:
            turn = workspace.database.lock(f"periodic {work.name}") if alone else nullcontext(True)
            with turn as mine:
                if mine:
                    work.run(workspace, datetime.now(UTC))
            if trouble:
                log.info("%s works again", work.name)
            trouble = None
        except Exception as error:
            if trouble != (trouble := workspace.explain(error)):
                log.warning("%s failed, and is tried again: %s", work.name, trouble)
        stopping.wait(max(work.seconds, 1) if trouble else work.seconds)
