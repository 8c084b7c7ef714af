"""The permissions that a pipeline asks of whoever uses it."""

from __future__ import annotations

import os

import setu
from setu_pipelines import Pipeline
from setu_pipelines.store import Database
from setu_server.access.tokens import identify
from setu_server.governance.settings import policy_of
from setu_server.store.audit import SCHEDULER, Actor


def with_permissions(database: Database, actor: Actor) -> Actor:
    """The actor with what it holds now, for a job that is checked again when it starts."""
    if actor.permissions is not None or actor == SCHEDULER:
        return actor
    secret = os.environ.get("SETU_TOKEN", "").strip()
    token = identify(database, secret) if secret else None
    return Actor(actor.name, token.actor.permissions if token else frozenset())


def permits(database: Database, pipeline: Pipeline, actor: Actor) -> bool:
    try:
        check_actor(database, pipeline, actor)
    except setu.ConfigError:
        return False
    return True


def check_actor(database: Database, pipeline: Pipeline, actor: Actor) -> None:
    """Someone at a shell holds what the token in SETU_TOKEN holds. A schedule needs nothing."""
    needed = policy_of(pipeline.document).permissions
    if not needed or actor == SCHEDULER:
        return
    remedy = "ask an admin for a token that has it"
    if actor.permissions is None:
        remedy = "set SETU_TOKEN to a token that has it (see `setu tokens add --help`)"
        if secret := os.environ.get("SETU_TOKEN", "").strip():
            if (token := identify(database, secret)) is None:
                raise setu.ConfigError("SETU_TOKEN is unknown or revoked; see `setu tokens list`")
            actor = token.actor
    if lacking := [each for each in needed if each not in (actor.permissions or ())]:
        raise setu.ConfigError(
            f"{pipeline.name or 'this pipeline'} needs the permission {' and '.join(lacking)}, "
            f"which {actor.name} does not hold; {remedy}"
        )
