"""Edits that are not saved yet. A secret may have been typed into one, so each is encrypted."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

import setu
from setu_pipelines.store import Database, having, seal, timestamp, unseal
from setu_server.store.tables import drafts

KEPT = timedelta(days=30)
MOST = 100
"""Of one owner. Past it, the oldest go."""


@dataclass(frozen=True)
class Draft:
    id: str
    name: str
    base: int
    """The version that the edit began from; 0 for a new pipeline."""
    text: str
    saved_at: str


def keep_draft(database: Database, owner: str, id: str, name: str, base: int, text: str) -> None:
    row = {"owner": owner, "id": id, "pipeline": name if base else "", "saved_at": timestamp()}
    sealed = seal(database.home, {"name": name, "base": base, "text": text})
    own = drafts.c.owner == owner
    latest = sa.select(drafts.c.id).where(own).order_by(drafts.c.saved_at.desc()).limit(MOST)
    with database.write() as connection:
        connection.execute(database.upsert(drafts, row | {"sealed": sealed}))
        connection.execute(drafts.delete().where(_expired() | (own & drafts.c.id.not_in(latest))))


def list_drafts(
    database: Database, owner: str, *, id: str | None = None, pipeline: str | None = None
) -> list[Draft]:
    """`pipeline` is empty for the drafts of new ones."""
    query = drafts.select().where(drafts.c.owner == owner, ~_expired(), *having(drafts, id=id))
    query = query if pipeline is None else query.where(drafts.c.pipeline == pipeline)
    found = []
    for row in database.rows(query):
        with suppress(setu.ConfigError):  # the key has been replaced, so that one is lost
            edit = unseal(database.home, row["sealed"])
            found.append(Draft(id=row["id"], saved_at=row["saved_at"], **edit))
    return found


def discard_draft(database: Database, owner: str, id: str) -> None:
    database.change(drafts.delete().where(drafts.c.owner == owner, drafts.c.id == id))


def _expired() -> sa.ColumnElement[bool]:
    return drafts.c.saved_at < timestamp(datetime.now(UTC) - KEPT)
