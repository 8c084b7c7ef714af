"""The agents that may connect. Only the hash of a token is kept."""

from __future__ import annotations

import re
import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

import setu
from setu_pipelines.store import Database, timestamp
from setu_server.access.tokens import digest_of
from setu_server.store.audit import Actor, audited
from setu_server.store.tables import agents, jobs

_SEEN_AT_EVERY, _OFFLINE_AFTER = 2, 8
"""Seconds. An agent calls at least every two, whether it is idle or busy."""


@dataclass(frozen=True)
class Agent:
    name: str
    created_at: str
    seen_at: str | None
    """When it last called, to within a few seconds."""
    revoked_at: str | None


def add_agent(database: Database, name: str, actor: Actor, reason: str = "") -> str:
    """The new agent's token, which cannot be shown again. A revoked name may be used anew."""
    if not re.fullmatch(r"\w[\w.-]{0,99}", name):
        raise setu.ConfigError("an agent's name is up to 100 letters, digits, dots and dashes")
    token = f"setu_agent_{secrets.token_urlsafe(32)}"
    row = vars(Agent(name, timestamp(), None, None)) | {"digest": digest_of(token)}
    adding = database.upsert(agents, row, agents.c.revoked_at.is_not(None))
    with audited(database, actor, "agent.add", name, reason) as connection:
        if connection.scalar(adding.returning(agents.c.name)) is None:
            raise setu.ConfigError(
                f"an agent is already named {name}; for a new token, `setu agents revoke` it first"
            )
    return token


def list_agents(database: Database) -> list[Agent]:
    shown = (column for column in agents.c if column.name != "digest")
    return [Agent(**row) for row in database.rows(sa.select(*shown).order_by(agents.c.name))]


def require_agent(database: Database, name: str) -> None:
    names = [each.name for each in list_agents(database) if not each.revoked_at]
    if name not in names:
        hint = setu.suggest(name, names) if names else "add one with `setu agents add NAME`"
        raise setu.ConfigError(f"no agent with a valid token is named {name!r}; {hint}")


def revoke_agent(database: Database, name: str, actor: Actor, reason: str = "") -> None:
    require_agent(database, name)
    with audited(database, actor, "agent.revoke", name, reason) as connection:
        revoking = agents.update().where(agents.c.name == name).values(revoked_at=timestamp())
        connection.execute(revoking)


def identify_agent(database: Database, token: str) -> str | None:
    """The name of the agent that this token stands for."""
    valid = agents.c.digest == digest_of(token), agents.c.revoked_at.is_(None)
    for row in database.rows(agents.select().where(*valid)):
        if (row["seen_at"] or "") < _ago(_SEEN_AT_EVERY):
            waiting = jobs.c.status == "queued", jobs.c.error == offline_message(row["name"])
            with database.write() as connection:
                connection.execute(agents.update().where(*valid).values(seen_at=timestamp()))
                connection.execute(
                    jobs.update().where(*waiting, jobs.c.not_before != "").values(not_before="")
                )
        return str(row["name"])
    return None


def is_online(database: Database, name: str) -> bool:
    recent = agents.c.name == name, agents.c.seen_at >= _ago(_OFFLINE_AFTER)
    return bool(database.rows(sa.select(agents.c.name).where(*recent)))


def offline_message(name: str) -> str:
    """The error of a job that waits for this agent. Its next call ends the job's back-off."""
    return f"the agent {name} did not take its job; see `setu agents list`"


def _ago(seconds: float) -> str:
    return timestamp(datetime.now(UTC) - timedelta(seconds=seconds))
