"""Showing in the store that this server or worker is alive."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import setu
from setu_pipelines.store import Database, timestamp
from setu_server.governance.timer import periodically
from setu_server.store.tables import workers
from setu_server.store.workers import SEEN_EVERY


def own_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


@contextmanager
def present(
    database: Database, role: str, slots: int, workloads: Sequence[str] = ()
) -> Iterator[None]:
    row = {"name": own_name(), "role": role, "slots": slots, "workloads": list(workloads)}
    row["started_at"] = timestamp()

    def tell(stopped: bool = False) -> None:
        with suppress(setu.SetuError):  # whatever else needs the store reports its outage
            now = {"seen_at": timestamp(), "stopped": stopped}
            database.change(database.upsert(workers, row | now))

    tell()
    try:
        with periodically(tell, SEEN_EVERY):
            yield
    finally:
        tell(stopped=True)
