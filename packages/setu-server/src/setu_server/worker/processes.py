"""Running each job in a process of its own, so that a crash or a leak costs only that job."""

from __future__ import annotations

import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import setu
from setu_pipelines import Workspace
from setu_server import environment
from setu_server.governance.timer import periodically
from setu_server.logs import start_logging
from setu_server.store.jobs import Job
from setu_server.worker import leases
from setu_server.worker.execution import execute
from setu_server.worker.outcomes import Outcome
from setu_server.worker.presence import own_name

log = logging.getLogger(__name__)

_GRACE_SECONDS = 20
"""How long a job has to reach the end of a batch when it is told to stop."""
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__])


def run_ready_jobs(
    workspace: Workspace,
    stopping: threading.Event,
    classes: Sequence[str] = (),
    *,
    spread: bool = False,
) -> None:
    """Run jobs, one after another, until none is ready. With `spread`, runs offer their parts."""
    worker = own_name()
    while not stopping.is_set() and (job := leases.claim(workspace.database, worker, classes)):
        log.info("started", extra={"job": job.id, "pipeline": job.pipeline, "kind": job.kind})
        try:
            outcome = _supervise(workspace, job, stopping, spread)
        except (OSError, EOFError) as error:
            outcome = Outcome("retry", f"its process could not start: {error}")
        while True:
            try:
                leases.finish_attempt(workspace, job, outcome)
                break
            except setu.TransientError:
                if stopping.wait(1):
                    return


def _supervise(workspace: Workspace, job: Job, stopping: threading.Event, spread: bool) -> Outcome:
    lease, kill_at = "held", None

    def renew() -> None:
        nonlocal lease
        with suppress(setu.SetuError):  # the run may go on while the store is away
            lease = leases.renew(workspace.database, job)

    ours, theirs = _CONTEXT.Pipe()
    place = workspace.home, workspace.state_url, dict(os.environ), dict(workspace.environ)
    process = _CONTEXT.Process(target=_child, args=(theirs, job, spread, *place), name=job.id)
    with periodically(renew, environment.renewal_seconds()), ours:  # a start can take long
        with theirs:
            process.start()
        try:
            while not ours.poll(0.1):
                if kill_at is None and (lease == "cancelling" or stopping.is_set()):
                    kill_at = time.monotonic() + _GRACE_SECONDS
                    ours.send("stop")
                if lease == "lost" or (kill_at and time.monotonic() > kill_at):
                    return Outcome("postponed")
            outcome: Outcome = ours.recv()
            process.join(5)
        except (EOFError, ConnectionError):
            process.join()
            return Outcome("retry", f"its process died with exit status {process.exitcode}")
        finally:
            process.kill()
            process.join()
            process.close()
    return Outcome("postponed") if kill_at and outcome.status == "cancelled" else outcome


def _child(
    pipe: Connection,
    job: Job,
    spread: bool,
    home: Path,
    state_url: str | None,
    variables: dict[str, str],
    readable: dict[str, str],
) -> None:
    for number in signal.SIGINT, signal.SIGTERM:  # sent to the whole group; the parent decides
        signal.signal(number, signal.SIG_IGN)
    os.environ.clear()
    os.environ.update(variables)
    cancel = threading.Event()

    def listen() -> None:
        with suppress(EOFError, OSError):
            while pipe.recv():
                cancel.set()
        os._exit(1)  # the parent has died, so nobody renews the lease

    threading.Thread(target=listen, daemon=True).start()
    with Workspace(home, state_url, environ=readable) as workspace:
        start_logging(workspace)
        pipe.send(execute(workspace, job, cancel, spread=spread))
