"""Each job's folder of staged files, and its key. Both last only while the job is open.

The state store learns of a folder before a file is written there, so none is ever lost track of.
"""

from __future__ import annotations

import logging
import re
import secrets
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

import sqlalchemy as sa
from fsspec.core import url_to_fs

import setu
from setu_pipelines.store import Database, timestamp
from setu_server.store.tables import OPEN, jobs, staging

log = logging.getLogger(__name__)

_SECOND_SWEEP = timedelta(minutes=10)
"""An agent that was cut off may write on for a while after its job has ended."""
_OURS = re.compile(r"((?:job-)?[0-9a-f]{24})/(?:[0-9a-f]{24}/){1,2}(?:rows|\.setu)/.+")


class StagingArea:
    """Made when it is first used, since most jobs stage nothing."""

    def __init__(self, database: Database, job: str, root: str) -> None:
        self.job, self._database, self._root = job, database, root
        self._row: dict[str, Any] | None = None
        self._making = threading.Lock()

    def exists(self) -> bool:
        self._row = self._row or _live(self._database, self.job)
        return self._row is not None

    @property
    def folder(self) -> str:
        return str(self._made()["folder"])

    @property
    def key(self) -> str:
        return str(self._made()["key"])

    def _made(self) -> dict[str, Any]:
        with self._making:
            if not self.exists():
                folder = f"{self._root}/job-{secrets.token_hex(12)}"
                row = {"folder": folder, "job": self.job, "key": secrets.token_hex(32)}
                with self._database.write() as connection:
                    connection.execute(jobs.select().where(jobs.c.id == self.job).with_for_update())
                    if not connection.execute(_live_query(self.job)).first():
                        connection.execute(staging.insert().values(row))
                self.exists()
        if self._row is None:
            raise setu.TransientError("the job has ended, so it stages nothing more")
        return self._row


def _live_query(job: str) -> sa.Executable:
    return staging.select().where(staging.c.job == job, staging.c.key.is_not(None))


def _live(database: Database, job: str) -> dict[str, Any] | None:
    return next(iter(database.rows(_live_query(job))), None)


def key_of(database: Database, job: str) -> str | None:
    row = _live(database, job)
    return str(row["key"]) if row else None


def discard_staged(database: Database, job: str | None = None, now: datetime | None = None) -> None:
    """Erase the key and delete the files of this job, or of every job, that has ended.

    Files that cannot be deleted from here are tried again by `setu serve`.
    """
    now = now or datetime.now(UTC)
    still_open = sa.exists().where(jobs.c.id == staging.c.job, jobs.c.status.in_(OPEN))
    due = sa.or_(
        sa.and_(staging.c.key.is_not(None), ~still_open), staging.c.look_at <= timestamp(now)
    )
    query = staging.select().where(due)
    for row in database.rows(query.where(staging.c.job == job) if job else query):
        this = staging.c.folder == row["folder"]
        later = timestamp(now + _SECOND_SWEEP)
        database.change(staging.update().where(this).values(key=None, look_at=later))
        if try_remove(row["folder"]) and row["key"] is None:
            database.change(staging.delete().where(this))


def purge(database: Database, root: str, spared: set[str]) -> int:
    """Delete the staged folders under `root` that no open job uses, and count them.

    `spared` names more that are in use. A folder that holds anything else is left alone.
    """
    files, path = _filesystem(root)
    ours, others = set[str](), set[str]()
    try:
        for name in (each[len(path) :].lstrip("/") for each in files.find(path)):
            (ours if _OURS.fullmatch(name) else others).add(name.partition("/")[0])
    except Exception as error:
        raise setu.FatalError(f"cannot list {root}: {error}; check SETU_STAGING_URL") from None
    discard_staged(database)
    live = database.rows(staging.select().where(staging.c.key.is_not(None)))
    unused = ours - others - spared - {row["folder"].rpartition("/")[2] for row in live}
    for name in unused:
        remove(f"{root}/{name}")
    return len(unused)


def remove(folder: str) -> None:
    try:
        files, path = _filesystem(folder)
        with suppress(FileNotFoundError):
            files.rm(path, recursive=True)
    except Exception as error:
        raise setu.TransientError(f"cannot delete the files staged in {folder}: {error}") from None


def try_remove(folder: str) -> bool:
    """As `remove`, but a failure is only logged."""
    try:
        remove(folder)
    except setu.TransientError as error:
        log.warning("%s", error)
        return False
    return True


def _filesystem(url: str) -> tuple[Any, str]:
    files, path = url_to_fs(url, use_listings_cache=False)
    return files, path
