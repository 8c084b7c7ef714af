"""Runs a plan's steps in the destination, each whole or not at all."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import setu
from setu_migrate.schema.plan import Engine, LeftOut, Plan, Step
from setu_migrate.schema.sql import TITLES
from setu_sql.connection import Connection, rows

_MYSQL_SESSION = (
    "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO',"
    " foreign_key_checks = 1, time_zone = '+00:00', collation_connection = 'utf8mb4_general_ci'"
)
_BEGIN = {
    "postgres": "BEGIN; SET LOCAL check_function_bodies = off",
    "mysql": _MYSQL_SESSION,
    "sqlite": "BEGIN IMMEDIATE",
}
_END = {
    "postgres": ("COMMIT", "ROLLBACK"),
    "mysql": (_MYSQL_SESSION, _MYSQL_SESSION),
    "sqlite": ("COMMIT", "ROLLBACK"),
}
# What the statement itself is at fault for, and not the moment, the disk or the connection.
_POSTGRES_REFUSALS = (
    "0A",
    "22",
    "2B",
    "38",
    "39",
    "3F",
    "42",
    "54",
    "55000",
    "58P01",
    "P0",
    "23514",
)
_MYSQL_MISHAPS = {0, 3, 1021, 1030, 1037, 1041, 1053, 1114, 1205, 1213, 1317, 1878, 1927, 4031}
_MYSQL_BAD_ROWS = {1062, 1452}


def step_exists(step: Step, connection: Connection) -> bool:
    return bool(step.exists and rows(connection, step.exists))


def apply_step(plan: Plan, step: Step, connection: Connection) -> LeftOut | None:
    """Does nothing if it is done. Gives what to report if an optional object was refused."""
    if step_exists(step, connection):
        return None
    if step.orphans and rows(connection, step.orphans):
        raise _broken(step)
    try:
        _run(plan.target, step.sql, connection)
    except Exception as error:
        if getattr(error, "sqlstate", None) == "23503":
            raise _broken(step) from None
        with suppress(Exception):
            if step_exists(step, connection):  # the server has finished a killed run's statement
                return None
        if step.if_refused is None or (reason := _refusal(plan.target, error)) is None:
            raise
        return replace(step.if_refused, reason=f"{TITLES[plan.target]} refused it: {reason}")
    return None


def drop_step(plan: Plan, step: Step, connection: Connection) -> None:
    """Undo a step if it was done. Those that need it must be undone first."""
    if step.drop and step_exists(step, connection):
        _run(plan.target, step.drop, connection)


def _run(engine: Engine, statements: Iterable[str], connection: Connection) -> None:
    commit, roll_back = _END[engine]
    rows(connection, _BEGIN[engine])
    try:
        for statement in statements:
            rows(connection, statement)
        rows(connection, commit)
    except BaseException:
        with suppress(Exception):
            rows(connection, roll_back)
        raise


def _broken(step: Step) -> setu.FatalError:
    return setu.FatalError(
        f"some rows break the {step.name}: they refer to no row, or to one whose key differs in "
        "case or spaces; mend them in the source, and migrate again"
    )


def _refusal(engine: Engine, error: Exception) -> str | None:
    if engine == "postgres":
        refused = (getattr(error, "sqlstate", None) or "").startswith(_POSTGRES_REFUSALS)
        return str(error).partition("\n")[0] if refused else None  # the detail may quote rows
    if engine == "sqlite":
        return str(error) if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_ERROR else None
    code, message = error.args if len(error.args) == 2 else (0, "")
    lost = code in _MYSQL_MISHAPS or code in range(2000, 3000) or code in range(1158, 1162)
    return None if lost or code in _MYSQL_BAD_ROWS else str(message)


def script(plan: Plan) -> str:
    """The plan's DDL, as the destination's own client takes it."""
    titles = "Before the load", "After the load", "Last"
    lines = ["SET check_function_bodies = off;", ""] if plan.target == "postgres" else []
    for title, steps in zip(titles, (plan.before, plan.after, plan.last), strict=True):
        lines += [f"-- {title}", ""] * bool(steps)
        for step in steps:
            compound = plan.target == "mysql" and any(";" in each for each in step.sql)
            ended = [f"{each};;" if compound else f"{each};" for each in step.sql]
            lines += ["DELIMITER ;;", *ended, "DELIMITER ;", ""] if compound else [*ended, ""]
    return "\n".join(lines)
