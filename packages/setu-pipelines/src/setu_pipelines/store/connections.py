"""Saved connections."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import false

import setu
from setu_pipelines.store.database import Database
from setu_pipelines.store.tables import connections


@dataclass(frozen=True)
class Connection:
    """`options` is a document's `source` mapping, with `${NAME}` in place of every secret."""

    name: str
    options: Mapping[str, Any]
    folder: str
    saved_at: str
    sealed: str | None = field(default=None, repr=False)
    """The whole options, encrypted. `options` then has masks for secrets."""
    limited: bool = False
    """Whether it came through a server, and so may reach only what that allows."""


def store_connection(database: Database, connection: Connection, *, replace: bool) -> None:
    statement = database.upsert(connections, vars(connection), None if replace else false())
    with database.write() as transaction:
        if transaction.scalar(statement.returning(connections.c.name)) is None:
            raise setu.ConfigError(
                f"a connection is already named {connection.name!r}; add --replace"
            )


def list_connections(database: Database) -> list[Connection]:
    rows = database.rows(connections.select().order_by(connections.c.name))
    return [Connection(**row) for row in rows]


def remove_connection(database: Database, name: str) -> None:
    if not database.change(connections.delete().where(connections.c.name == name)):
        raise unknown_connection(database, name)


def find_connection(database: Database, name: str) -> Connection | None:
    rows = database.rows(connections.select().where(connections.c.name == name))
    return Connection(**rows[0]) if rows else None


def unknown_connection(database: Database, name: str) -> setu.ConfigError:
    names = (each.name for each in list_connections(database))
    return setu.ConfigError(f"no connection is named {name!r}; {setu.suggest(name, names)}")
