"""Tokens, sign-in links, and the console sessions that they open. Only digests are stored."""

from __future__ import annotations

import hashlib
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal, get_args

import sqlalchemy as sa

import setu
from setu_pipelines.host import NAME
from setu_pipelines.store import ConflictError, Database, timestamp
from setu_server.store.audit import SCHEDULER, Actor, audited
from setu_server.store.tables import links, sessions, tokens

Role = Literal["viewer", "operator", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)
SESSION = timedelta(days=14)
LINK = timedelta(days=1)

_SHOWN = sa.select(*(column for column in tokens.c if column.name != "digest"))
_LIVE = tokens.c.revoked_at.is_(None)


@dataclass(frozen=True)
class Token:
    name: str
    role: Role
    permissions: Sequence[str]
    created_at: str
    revoked_at: str | None = None

    def has(self, role: Role) -> bool:
        return ROLES.index(self.role) >= ROLES.index(role)

    @property
    def actor(self) -> Actor:
        """It holds its role and those below it as permissions, too."""
        # Setu 0.1.0 let a token have the scheduler's name.
        name = f"{self.name} (token)" if self.name == SCHEDULER.name else self.name
        return Actor(name, frozenset({*self.permissions, *filter(self.has, ROLES)}))


def add_token(
    database: Database, name: str, role: Role, actor: Actor, permissions: Sequence[str] = ()
) -> str:
    """The token itself, which cannot be had again. A revoked token's name may be reused."""
    if not all(re.fullmatch(NAME, word) for word in (name, *permissions)):
        raise setu.ConfigError(
            "a name or permission is up to 100 letters, digits, spaces, dots and dashes"
        )
    if name.strip().casefold() == SCHEDULER.name:
        raise setu.ConfigError(f"{name!r} stands for Setu itself in the audit log; choose another")
    secret = f"setu_{secrets.token_urlsafe(32)}"
    row = vars(Token(name, role, sorted(set(permissions)), timestamp()))
    statement = database.upsert(tokens, row | {"digest": digest_of(secret)}, ~_LIVE)
    with audited(
        database, actor, "token.add", name, role=role, permissions=row["permissions"]
    ) as connection:
        if connection.scalar(statement.returning(tokens.c.name)) is None:
            raise ConflictError(f"a token is already named {name!r}; revoke it, or choose another")
    return secret


def first_link(database: Database) -> str | None:
    """The code of a sign-in link for a new admin, if no token was ever made.

    Nobody is told that admin's token, so a log of the first start holds nothing that lasts.
    """
    with database.lock("first token", wait=True):
        if list_tokens(database):
            return None
        add_token(database, "admin", "admin", Actor.local())
        return add_link(database, "admin", Actor.local())


def add_link(database: Database, name: str, actor: Actor) -> str:
    """The code of a link that signs in once, as that token. It ends the token's earlier links."""
    code, until = secrets.token_urlsafe(32), timestamp(datetime.now(UTC) + LINK)
    with audited(database, actor, "token.link", name) as connection:
        token = connection.scalar(sa.select(tokens.c.digest).where(tokens.c.name == name, _LIVE))
        if token is None:
            raise setu.ConfigError(
                f"no live token is named {name!r}; see `setu tokens list`, "
                f"or make it with `setu tokens add {name} --role admin`"
            )
        connection.execute(links.delete().where(links.c.token == token))
        row = {"digest": digest_of(code), "token": token, "expires_at": until}
        connection.execute(links.insert().values(row))
    return code


def link_to(address: str, code: str) -> str:
    return f"{address.rstrip('/')}/signin#token={code}"


def list_tokens(database: Database) -> list[Token]:
    return [Token(**row) for row in database.rows(_SHOWN.order_by(tokens.c.name))]


def revoke_token(database: Database, name: str, actor: Actor, reason: str = "") -> None:
    """Its sessions end with it."""
    change = tokens.update().where(tokens.c.name == name, _LIVE).values(revoked_at=timestamp())
    with audited(database, actor, "token.revoke", name, reason) as connection:
        if not connection.execute(change).rowcount:
            raise setu.ConfigError(f"no live token is named {name!r}; see `setu tokens list`")


def identify(database: Database, secret: str) -> Token | None:
    """The live token that `secret` is, or is a session of."""
    session = sa.select(sessions.c.token).where(
        sessions.c.digest == digest_of(secret), sessions.c.expires_at > timestamp()
    )
    digests = digest_of(secret), session.scalar_subquery()
    rows = database.rows(_SHOWN.where(tokens.c.digest.in_(digests), _LIVE))
    return Token(**rows[0]) if rows else None


def open_session(database: Database, given: str) -> str | None:
    """What a browser keeps in place of a live token or a link's code; None for anything else."""
    secret, until = secrets.token_urlsafe(32), timestamp(datetime.now(UTC) + SESSION)
    using = links.delete().where(
        links.c.digest == digest_of(given), links.c.expires_at > timestamp()
    )
    with database.write() as connection:
        token = connection.scalar(using.returning(links.c.token)) or digest_of(given)
        if not connection.execute(_SHOWN.where(tokens.c.digest == token, _LIVE)).first():
            return None
        connection.execute(sessions.delete().where(sessions.c.expires_at < timestamp()))
        row = {"digest": digest_of(secret), "token": token, "expires_at": until}
        connection.execute(sessions.insert().values(row))
    return secret


def close_session(database: Database, secret: str) -> None:
    database.change(sessions.delete().where(sessions.c.digest == digest_of(secret)))


def digest_of(secret: str) -> str:
    """256 random bits cannot be guessed, so a fast hash is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
