"""A live migration from MySQL 8.4 to Postgres under steady writes, killed in every stage."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from random import Random
from typing import Any

import psycopg

from soak import shop
from soak.command import Attempt, SoakError
from testbed import mysql, postgres

_TABLES = "SELECT count(*) FROM pg_tables WHERE schemaname = 'public' AND tablename !~ '^_setu'"
_FOREIGN_KEYS = "SELECT count(*) FROM pg_constraint WHERE contype = 'f' AND convalidated"
_LAST_SAVE = "SELECT max(saved_ms) FROM _setu_scopes"
_SLOWLY = "--max-rows-per-second", "4000"


def live_migration_killed(kills: int, random: Random) -> Iterator[str]:
    """Every start has an empty home, and neither user is a superuser."""
    with ExitStack() as stack:
        admin = stack.enter_context(mysql.database(stack.enter_context(mysql.serve("8.4")).url))
        shop.create(admin)
        source = stack.enter_context(mysql.owner(admin, "REPLICATION SLAVE, REPLICATION CLIENT"))
        empty = stack.enter_context(postgres.database(stack.enter_context(postgres.serve()).url))
        target = stack.enter_context(postgres.owner(empty))
        reader = stack.enter_context(psycopg.connect(target, autocommit=True))

        def start(*flags: str) -> Attempt:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="setu-soak-"))
            return Attempt(["migrate", source, target, *flags], Path(folder))

        def ask(query: str) -> Any:
            [(value,)] = reader.execute(query)
            return value

        def kill(flags: list[str], when: Callable[[], bool], seconds: float) -> bool:
            with start(*flags) as attempt:
                attempt.run_until(when, 0.005)
                attempt.run_for(random.uniform(0, seconds))
                if not (killed := attempt.kill()):
                    attempt.report()
            return killed

        def saves_again() -> Callable[[], bool]:
            earlier = ask(_LAST_SAVE)
            return lambda: bool(ask(_LAST_SAVE) != earlier)

        live, stages = ["--live", "--follow"], Counter[str]()
        with shop.writing(admin) as commits:
            for number in range(kills):
                if number == 0:
                    stage, killed = "creating", kill(live, lambda: ask(_TABLES) > 0, 0)
                elif number < kills // 2:
                    stage, killed = "loading", kill([*live, *_SLOWLY], saves_again(), 3)
                elif number == kills // 2:
                    stage, killed = "building", kill(live, lambda: ask(_FOREIGN_KEYS) > 0, 0)
                else:
                    stage, killed = "following", kill(live, saves_again(), 5)
                if not killed:
                    raise SoakError("the run ended before it was killed")
                stages[stage] += 1
        late = sum(kill(["--finish"], saves_again(), seconds) for seconds in (1, 3))
        with start("--finish") as attempt:
            if (status := attempt.report()["status"]) != "equal":
                raise SoakError(f"--finish exited with 0, and its status is {status}")
        rows = _compare(admin, reader)
        _use(admin, reader)
    where = ", ".join(f"{count} while {stage}" for stage, count in stages.items())
    yield (
        f"{kills} kills under {commits[0]:,} commits ({where}), and {late} in --finish;"
        f" {rows:,} rows equal at the end; the application's writes work"
    )


def _compare(source: str, reader: psycopg.Connection[Any]) -> int:
    total = 0
    with mysql.connect(source) as connection, connection.cursor() as cursor:
        for table in shop.TABLES:
            cursor.execute(f"SELECT * FROM {table}")
            ours, theirs = Counter(cursor), Counter(reader.execute(f"SELECT * FROM {table}"))
            if wrong := (ours - theirs) + (theirs - ours):
                raise SoakError(f"{table} differs from its source in {next(iter(wrong))}")
            total += ours.total()
    return total


def _use(source: str, reader: psycopg.Connection[Any]) -> None:
    insert = "INSERT INTO customers (email) VALUES ('first@example.com')"
    with mysql.connect(source) as connection, connection.cursor() as cursor:
        cursor.execute(insert)
    [(number, made)] = reader.execute(f"{insert} RETURNING id, changed")
    if number != cursor.lastrowid:
        raise SoakError(f"the next id is {number}, and in the source {cursor.lastrowid}")
    update = "UPDATE customers SET active = false WHERE id = %s RETURNING changed"
    if reader.execute(update, [number]).fetchall() == [(made,)]:
        raise SoakError("ON UPDATE CURRENT_TIMESTAMP no longer works")
    if (found := reader.execute(_FOREIGN_KEYS).fetchall()) != [(4,)]:
        raise SoakError(f"the destination has {found} foreign keys, and the source 4")
