"""The history of verifications. Each is the object that `setu verify --json` prints."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import sqlalchemy as sa

import setu
from setu_pipelines.store.database import Database
from setu_pipelines.store.journal import VERIFICATIONS, read_entry, timestamp
from setu_pipelines.store.pages import Page, having, newest_first
from setu_pipelines.store.tables import verifications

_ORDER = verifications.c.started_at, verifications.c.id


def save_verifications(database: Database, *results: Mapping[str, Any]) -> None:
    """Store these, and those that wait in files."""
    waiting = {}
    for path in (database.home / VERIFICATIONS).glob("*.json"):
        if entry := read_entry(path):
            waiting[path] = entry["result"]
    if results or waiting:
        with database.write() as connection:
            for each in (*waiting.values(), *results):
                row = {key: each[key] for key in ("id", "pipeline", "status", "started_at")}
                row["totals"] = {key: value for key, value in each.items() if key != "streams"}
                connection.execute(
                    database.upsert(verifications, row | {"streams": each["streams"]})
                )
    for path in waiting:
        path.unlink(missing_ok=True)


def list_verifications(
    database: Database,
    *,
    pipeline: str | None = None,
    limit: int = 50,
    after: str | None = None,
    search: str | None = None,
    sort: str | None = None,
) -> Page[dict[str, Any]]:
    """Newest first, without their `streams`."""
    save_verifications(database)
    query = sa.select(verifications.c.totals, *_ORDER, *verifications.c["pipeline", "status"])
    query = query.where(*having(verifications, pipeline=pipeline))
    return newest_first(
        database, query, _ORDER, lambda totals, **_: totals, limit, after, search, sort
    )


def get_verification(database: Database, id: str) -> dict[str, Any]:
    save_verifications(database)
    for row in database.rows(verifications.select().where(verifications.c.id == id)):
        return {**row["totals"], "streams": row["streams"]}
    raise setu.ConfigError(f"there is no verification {id!r}; see `setu verifications list`")


def purge_verifications(database: Database, before: datetime) -> int:
    save_verifications(database)
    old = verifications.c.started_at < timestamp(before)
    return database.change(verifications.delete().where(old))
