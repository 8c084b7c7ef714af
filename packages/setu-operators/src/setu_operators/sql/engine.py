"""DuckDB connections that can reach neither files nor the network.

DuckDB is imported on first use, since loading it would slow every command's start.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any

import pyarrow as pa

import setu

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

SECONDS = 30
"""How long one expression may take over one batch."""


class EvaluationError(setu.FatalError):
    """Some row failed. DuckDB's own message is dropped, since it quotes the row."""


class LimitError(setu.FatalError):
    """A query passed the limit of time or of memory."""


def connect(**settings: Any) -> DuckDBPyConnection:
    """A new database. It has no disk unless `settings` give it a `temp_directory`."""
    import duckdb  # noqa: PLC0415 (start-up time)

    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "allow_community_extensions": False,
            "python_enable_replacements": False,
            "ieee_floating_point_ops": False,  # or 1/0 is infinity
            "threads": 1,  # parts already run side by side
            "temp_directory": "",
            **settings,
        }
    )
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_external_access = false")
    if "temp_directory" not in settings:
        connection.execute("SET disabled_filesystems = 'LocalFileSystem'")
    connection.execute("SET lock_configuration = true")
    return connection


@cache
def _database(process: int) -> DuckDBPyConnection:
    """Opening one costs more than a batch does. It is empty and locked, so it holds no state."""
    return connect(max_execution_time=SECONDS * 1000)


@contextmanager
def planning_connection() -> Iterator[DuckDBPyConnection]:
    """A connection for work that sees no rows, so that DuckDB's messages are safe to show."""
    import duckdb  # noqa: PLC0415 (start-up time)

    try:
        with _database(os.getpid()).cursor() as connection:
            yield connection
    except duckdb.Error as error:
        raise setu.ConfigError(summary(str(error))) from None


def summary(message: str) -> str:
    """The part of a DuckDB error that is about the user's expression."""
    first = re.sub(r"^[A-Za-z ]+ Error: ", "", message.partition("\n")[0]).rstrip(".!")
    near = re.search(r'Did you mean "(.*?)"', message)
    return f"{first}; did you mean {near[1]!r}?" if near else first


def scalar(query: str, *parameters: Any) -> Any:
    """The one value of a query that reads no rows."""
    with planning_connection() as connection:
        return connection.execute(query, parameters).fetchall()[0][0]


def project(sql: str, data: pa.RecordBatch) -> pa.Array:
    """The value of `sql` for each row."""
    import duckdb  # noqa: PLC0415 (start-up time)

    failure: setu.FatalError
    try:
        with _database(os.getpid()).cursor() as connection:
            return connection.from_arrow(data).project(sql).to_arrow_table()[0].combine_chunks()
    except (duckdb.InterruptException, duckdb.OutOfMemoryException, MemoryError):
        failure = LimitError()
    except (duckdb.Error, pa.ArrowException) as error:
        failure = EvaluationError(type(error).__name__)
    raise failure


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
