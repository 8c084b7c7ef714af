"""Having a piece of a run done elsewhere, and waiting for it."""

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
from setu_server.jobs.queue import OPEN, Job, find_job, stop
from setu_server.tables import jobs


def hand_over(
    database: Database,
    parent: Job,
    kind: str,
    options: Mapping[str, Any],
    cancel: threading.Event,
    *,
    patient: Callable[[float], bool],
    agent: str | None = None,
) -> Mapping[str, Any] | None:
    """The piece's result, or None if nobody took it in time. Raises what the piece raised.

    `patient` is given the seconds that the piece has been on offer.
    """
    same = "pipeline", "version", "params", "actor", "permissions", "workload", "priority"
    piece = Job(
        id=f"{parent.id}.{secrets.token_hex(6)}",
        kind=kind,
        parent=parent.id,
        agent=agent,
        options=options,
        **{key: getattr(parent, key) for key in same},
    )
    began, this = time.monotonic(), jobs.c.id == piece.id
    database.change(jobs.insert().values(vars(piece)))
    try:
        while piece.status in OPEN:
            waited = time.monotonic() - began
            if piece.status == "queued" and (cancel.is_set() or not patient(waited)):
                if database.change(jobs.delete().where(this, jobs.c.status == "queued")):
                    return None
            elif piece.lease_until and piece.lease_until < timestamp():
                raise setu.TransientError(f"{piece.worker} stopped answering")
            elif cancel.is_set() and not piece.cancelling:
                with database.write() as connection:
                    stop(connection, this)
            time.sleep(min(0.02 + waited / 10, 0.5))
            piece = find_job(database, piece.id) or replace(piece, status="cancelled")
    finally:
        with suppress(setu.SetuError):
            database.change(jobs.delete().where(this))
    result = piece.result or {}
    if piece.status == "succeeded":
        return result
    if piece.status == "cancelled" or result.get("transient"):
        raise setu.TransientError(piece.error or f"{piece.worker or 'a piece'} was stopped")
    raise (setu.ConfigError if result.get("refused") else setu.FatalError)(piece.error)
