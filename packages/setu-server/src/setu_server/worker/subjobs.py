"""Queueing a part or an agent's call as a sub-job of a run, and waiting for it."""

from __future__ import annotations

import secrets
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import setu
from setu_pipelines.store import Database, timestamp
from setu_server.store.jobs import Job, cancel_open_jobs, find_job
from setu_server.store.tables import OPEN, jobs


def run_subjob(
    database: Database,
    parent: Job,
    kind: str,
    options: Mapping[str, Any],
    cancel: threading.Event,
    *,
    keep_waiting: Callable[[float], bool],
    agent: str | None = None,
) -> Mapping[str, Any] | None:
    """The sub-job's result, or None if nobody took it in time. Raises what the sub-job raised.

    `keep_waiting` is given the seconds that the sub-job has been on offer.
    """
    same = "pipeline", "version", "params", "actor", "permissions", "workload", "priority"
    subjob = Job(
        id=f"{parent.id}.{secrets.token_hex(6)}",
        kind=kind,
        parent=parent.id,
        agent=agent,
        options=options,
        **{key: getattr(parent, key) for key in same},
    )
    began, this = time.monotonic(), jobs.c.id == subjob.id
    database.change(jobs.insert().values(vars(subjob)))
    try:
        while subjob.status in OPEN:
            waited = time.monotonic() - began
            if subjob.status == "queued" and (cancel.is_set() or not keep_waiting(waited)):
                if database.change(jobs.delete().where(this, jobs.c.status == "queued")):
                    return None
            elif subjob.lease_until and subjob.lease_until < timestamp():
                raise setu.TransientError(f"{subjob.worker} stopped answering")
            elif cancel.is_set() and not subjob.cancelling:
                with database.write() as connection:
                    cancel_open_jobs(connection, this)
            time.sleep(min(0.02 + waited / 10, 0.5))
            subjob = find_job(database, subjob.id) or replace(subjob, status="cancelled")
    finally:
        with suppress(setu.SetuError):
            database.change(jobs.delete().where(this))
    result = subjob.result or {}
    if subjob.status == "succeeded":
        return result
    if subjob.status == "cancelled" or result.get("transient"):
        raise setu.TransientError(subjob.error or f"{subjob.worker or 'a sub-job'} was stopped")
    raise (setu.ConfigError if result.get("refused") else setu.FatalError)(subjob.error)
