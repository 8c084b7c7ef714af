"""Celery workers. A message only says that a workload class has work, and the store says which.

So a lost, late or repeated message loses or repeats no job, and no message can hold a secret.
"""

from __future__ import annotations

import logging
import threading
from collections.abc import Sequence
from datetime import datetime
from typing import Any
from urllib.parse import parse_qsl, urlencode

import setu
from setu_pipelines import Workspace
from setu_pipelines.store import Database
from setu_server.worker.leases import count_startable
from setu_server.worker.presence import present
from setu_server.worker.processes import run_ready_jobs

log = logging.getLogger(__name__)

_TASK = "setu.work"
_MOST_MESSAGES = 200


def celery_app(workspace: Workspace, url: str) -> Any:
    if url.partition("://")[0] not in ("redis", "rediss", "valkey", "valkeys"):
        raise setu.ConfigError("give the broker as redis://HOST:PORT/0, or rediss:// for TLS")
    if workspace.database.is_sqlite:
        raise setu.ConfigError("workers share their state in Postgres; set SETU_STATE_URL to it")
    workspace.secrets.update(setu.secrets_of(url))
    try:
        from celery import Celery  # noqa: PLC0415 (optional driver)
    except ImportError:
        command = setu.install_command("setu-server", "celery")
        raise setu.ConfigError(f"a broker needs Celery; install it with: {command}") from None
    app = Celery("setu", broker=_checked(url), set_as_current=False)
    app.conf.update(
        task_ignore_result=True,
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        broker_transport_options={"socket_timeout": 10, "socket_connect_timeout": 5},
        worker_prefetch_multiplier=1,
        worker_disable_prefetch=True,
        worker_enable_remote_control=False,
        worker_cancel_long_running_tasks_on_connection_loss=False,
    )
    return app


def _checked(url: str) -> str:
    """Left to itself, kombu takes any certificate from any host."""
    url = url.replace("valkey", "redis", 1) if url.startswith("valkey") else url
    try:
        url = setu.escape_url(url, lambda name: True)
    except ValueError as error:
        raise setu.ConfigError(f"the broker's URL: {error}") from None
    if not url.startswith("rediss://"):
        return url
    # In the URL, since kombu drops every other TLS setting once that has one of its own.
    base, _, query = url.partition("?")
    given = {"ssl_cert_reqs": "required"} | dict(parse_qsl(query))
    if not given["ssl_cert_reqs"].lower().endswith("none"):
        given.setdefault("ssl_check_hostname", "true")
    return f"{base}?{urlencode(given)}"


def _queue(workload: str) -> str:
    return f"setu.{workload}"


def announce(app: Any, database: Database, now: datetime) -> None:
    """Top each class's queue up to one message for each job that could start."""
    if wanted := count_startable(database, now):
        with app.connection_for_write() as connection:
            connection.ensure_connection(max_retries=0)
            for workload, count in wanted.items():
                queue = _queue(workload)
                there = connection.default_channel.queue_declare(queue).message_count
                for _ in range(min(count, _MOST_MESSAGES) - there):
                    app.send_task(
                        _TASK, [workload], queue=queue, connection=connection, retry=False
                    )


def run_worker(workspace: Workspace, url: str, slots: int, classes: Sequence[str]) -> None:
    """Until a signal stops it. Its jobs then stop at a batch, and are queued again."""
    app, stopping = celery_app(workspace, url), threading.Event()
    from celery import signals  # noqa: PLC0415 (optional driver)

    def work(workload: str) -> None:
        try:
            run_ready_jobs(workspace, stopping, [workload], spread=True)
        except setu.SetuError as error:
            log.warning("%s", workspace.explain(error))

    app.task(name=_TASK, shared=False)(work)
    signals.setup_logging.connect(lambda **_: None, weak=False)  # keeps Setu's own
    signals.worker_ready.connect(lambda **_: log.info("ready"), weak=False)
    signals.worker_shutting_down.connect(lambda **_: stopping.set(), weak=False)
    worker = app.Worker(
        pool="threads",
        concurrency=slots,
        queues=list(map(_queue, classes)),
        quiet=True,
        redirect_stdouts=False,
        without_mingle=True,
        without_gossip=True,
        without_heartbeat=True,
    )
    with present(workspace.database, "worker", slots, classes):
        worker.start()
