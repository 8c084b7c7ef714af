"""What each saved connection is cleared for, and the check of a pipeline against that."""

from __future__ import annotations

import json
import shlex
from typing import get_args

import setu
from setu_pipelines import Pipeline, Problem
from setu_pipelines.store import Connection, Database, digest
from setu_pipelines.store.connections import find_connection, list_connections, unknown_connection
from setu_server.governance.settings import Level, policy_of
from setu_server.store.audit import Actor, audited
from setu_server.store.tables import clearances

LEVELS: tuple[str, ...] = get_args(Level)


def list_clearances(database: Database) -> dict[str, str]:
    """Every saved connection's level. One that now leads elsewhere is public again."""
    given = {
        (r["connection"], r["address"]): r["level"] for r in database.rows(clearances.select())
    }
    saved = list_connections(database)
    return {each.name: given.get((each.name, _address(each)), "public") for each in saved}


def set_clearance(
    database: Database, name: str, level: str, actor: Actor, reason: str = ""
) -> None:
    if (saved := find_connection(database, name)) is None:
        raise unknown_connection(database, name)
    if (level := level.strip().lower()) not in LEVELS:
        raise setu.ConfigError(f"there is no level {level!r}; {setu.suggest(level, LEVELS)}")
    row = {"connection": name, "level": level, "address": _address(saved)}
    with audited(database, actor, "connection.clear", name, reason, level=level) as connection:
        connection.execute(database.upsert(clearances, row))


def _address(connection: Connection) -> str:
    return digest(json.dumps(connection.options, sort_keys=True), connection.folder)


def clearance_problems(database: Database, pipeline: Pipeline) -> list[Problem]:
    """Rejected rows are the same data, so their destination is checked too."""
    needed = policy_of(pipeline.document).classification or "public"
    levels, problems = list_clearances(database), []
    for key in (key for key in ("destination", "rejects") if key in pipeline.endpoints):
        name = pipeline.connections.get(key)
        level = levels.get(name or "", "public")
        if LEVELS.index(level) < LEVELS.index(needed):
            clear = f"`setu clearances set {shlex.quote(name or 'NAME')} {needed}`"
            cause = (
                f"{name} is cleared only for {level}; choose another connection, or give {clear}"
                if name
                else "only a saved connection can be cleared for that; "
                f"save it with `setu connections add`, and give {clear}"
            )
            problems.append(
                pipeline.definition.problem((key,), f"the data is {needed}, and {cause}")
            )
    return problems
