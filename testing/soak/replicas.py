"""The destinations of the change-capture soak, each with a way to query it during a run."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg

from soak import lakes
from soak.stores import connect_duckdb
from testbed import postgres, s3

REPLICAS = ("postgres", "duckdb", *lakes.LAKES)
Rows = list[tuple[Any, ...]]


@dataclass(frozen=True)
class Replica:
    arguments: list[str]
    query: Callable[[str], Rows]
    table: Callable[[str], object] = str
    """What to read a table `FROM`, as it is now."""
    commits_apart: bool = False


@contextmanager
def replica(kind: str, folder: Path) -> Iterator[Replica]:
    with ExitStack() as stack:
        if kind == "postgres":
            url = stack.enter_context(postgres.database(stack.enter_context(postgres.serve()).url))
            reader = stack.enter_context(psycopg.connect(url, autocommit=True))
            yield Replica([url], lambda sql: reader.execute(sql).fetchall())
        elif kind == "duckdb":
            file = folder / "replica.duckdb"
            yield Replica([f"duckdb:///{file}"], lambda sql: query_duckdb(file, sql))
        else:
            server = stack.enter_context(s3.serve()).url if lakes.server_of(kind) == "s3" else None
            lake = stack.enter_context(lakes.empty_lake(kind, server, folder / "lake"))
            yield Replica(
                [lake.url, *lakes.flags(lake)],
                lambda sql: [tuple(row.values()) for row in lake.query(sql)],
                lake.scan,
                commits_apart=True,
            )


def query_duckdb(file: Path, sql: str) -> Rows:
    with connect_duckdb(file, read_only=True) as connection:
        return connection.execute(sql).fetchall()
