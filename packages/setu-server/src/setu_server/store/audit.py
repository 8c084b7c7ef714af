"""Who changed, triggered or reset what, and why."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

import setu
from setu_pipelines.host import local_user
from setu_pipelines.store import Database, Page, having, newest_first, timestamp
from setu_server.store.tables import audit


@dataclass(frozen=True)
class Actor:
    """`permissions` is None for someone with direct access to the state store."""

    name: str
    permissions: frozenset[str] | None = None

    @classmethod
    def local(cls) -> Actor:
        return cls(local_user())


SCHEDULER = Actor("scheduler")


@dataclass(frozen=True)
class Entry:
    id: int
    at: str
    actor: str
    action: str
    subject: str
    reason: str
    details: Mapping[str, Any]


def entry(actor: Actor, action: str, subject: str, reason: str = "", **details: Any) -> sa.Insert:
    """The statement that records an action, for the transaction that carries it out.

    `action` is `noun.verb`, such as `pipeline.save`. `details` must hold no secret.
    """
    return audit.insert().values(
        at=timestamp(),
        actor=actor.name,
        action=action,
        subject=subject,
        reason=setu.redact(reason),
        details=details,
    )


@contextmanager
def audited(
    database: Database, actor: Actor, action: str, subject: str, reason: str = "", **details: Any
) -> Iterator[sa.Connection]:
    """A transaction that records the action, unless it fails."""
    with database.write() as connection:
        yield connection
        connection.execute(entry(actor, action, subject, reason, **details))


def record(
    database: Database, actor: Actor, action: str, subject: str, reason: str = "", **details: Any
) -> None:
    database.change(entry(actor, action, subject, reason, **details))


def list_audit(
    database: Database,
    *,
    subject: str | None = None,
    actor: str | None = None,
    action: str | None = None,
    limit: int = 50,
    after: str | None = None,
    search: str | None = None,
    sort: str | None = None,
) -> Page[Entry]:
    """Newest first."""
    query = audit.select().where(*having(audit, subject=subject, actor=actor, action=action))
    return newest_first(database, query, (audit.c.id,), Entry, limit, after, search, sort)
