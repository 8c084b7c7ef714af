"""All that the shared sink needs to know about one database, as one frozen value.

A connector builds a `Dialect` and returns `SqlSink(dialect)`; `sqlite/writing.py` is the shortest
example. The statements that have a default are in the SQL that PostgreSQL and SQLite both speak.
In them the target is `t` and the incoming rows are `s`. The life of one batch:

1. `Types.prepare` fits each column to the table's own type, and names the rows that would change.
2. Under a `savepoint`, `load` puts the other rows in the target, or in the staging of an overwrite.
   In a keyed mode it puts them in a `temporary` table, and `delete`, `update` and `insert` (or
   `merge`) apply them.
3. If that raises and `data_error` blames a row, the savepoint is undone and smaller pieces are
   tried, and at last each row of a piece.
4. The epoch's commit updates the scope's row in `_setu_scopes`, if its token is still the latest.

Connections are in autocommit. A transaction starts with `begin` and ends with the connection's own
`commit` or `rollback`. Errors leave a dialect as the driver raised them; the sink translates them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import pyarrow as pa

import setu
from setu_sql.database import Database
from setu_sql.sink.sessions import Session
from setu_sql.sink.tables import Column, Table, TableName


@dataclass(frozen=True)
class DataError:
    """Why the database refused a row."""

    reason: str
    duplicate: bool = False


@dataclass(frozen=True, kw_only=True)
class Join:
    """A target and its incoming rows, at most one per key. Everything is quoted SQL."""

    table: str
    source: str
    key: tuple[str, ...]
    columns: tuple[str, ...]
    indexed: Literal["table", "source", "neither"] = "table"
    """Which of the two has an index on the key."""

    @property
    def on(self) -> str:
        return " AND ".join(f"t.{name} = s.{name}" for name in self.key)


class Locks(Protocol):
    """Locks that end with the process that holds them. Called by one thread at a time."""

    def take(self, scopes: Sequence[str]) -> list[str]:
        """Lock the scopes that are free, and return them."""

    def release(self, scopes: Sequence[str]) -> None: ...

    def are_lost(self) -> bool:
        """Whether the locks have gone with their connection, and must be taken again."""

    def close(self) -> None: ...


def update_joined(join: Join, values: Mapping[str, str], where: str) -> str:
    assignments = ", ".join(f"{name} = {value}" for name, value in values.items())
    return (
        f"UPDATE {join.table} AS t SET {assignments} FROM {join.source} s"
        f" WHERE {join.on} AND {where}"
    )


def delete_joined(join: Join, only: str, where: str) -> str:
    """Delete the rows that pass `only`, of each key whose join with `s` passes `where`."""
    return (
        f"DELETE FROM {join.table} WHERE {only} AND ({', '.join(join.key)}) IN"
        f" (SELECT {', '.join(f't.{name}' for name in join.key)} FROM {join.source} s"
        f" JOIN {join.table} t ON {join.on} WHERE {where})"
    )


@dataclass(frozen=True, kw_only=True)
class Types:
    """How fields become columns, and their values become what `Dialect.load` takes."""

    column_type: Callable[[pa.Field], str]
    """The type of a new column. Raises ValueError, with the reason, for a field it cannot hold.

    `layout.key_parts(field)` says whether the column must fit in an index.
    """
    widened: Callable[[Column, pa.Field], str | None]
    """A type that holds all of both, or None if the column should stay as it is.

    Asked only about tables that are `ours`.
    """
    prepare: Callable[[pa.Field, pa.Array, Column], tuple[pa.Array, Sequence[int]]]
    """The values for this column, and the indices of those that the database would change.

    Those rows are dropped before `load`, whatever they hold. The array may be of any type, null
    included; NULL in a NOT NULL column is checked by the caller. `values.py` has common checks.
    """
    accepts_text_fallback: bool = False
    """Whether `prepare` takes spelled columns that come from the same kind of database."""
    define: Callable[[Session, Sequence[pa.Field]], None] = lambda session, fields: None
    """Create or extend the user-defined types that these fields' columns need."""
    new_labels: Callable[[Column, pa.Field], Sequence[str]] = lambda column, field: ()
    """The labels that `define` would add to the column's enum."""


@dataclass(frozen=True, kw_only=True)
class Catalogue:
    """Reading and changing the definitions of tables.

    Where DDL commits by itself, leave `add_key` and `swap` out. Finalizing is then plain DML, and
    its one DDL statement, the drop of staging, comes last.
    """

    describe: Callable[[Session, TableName], Table | None]
    """None if there is no such table. Called inside transactions too, so it must not commit."""
    find: Callable[[Session, str], Sequence[TableName]]
    """The tables of one name, in any namespace."""
    create: Callable[[Session, TableName, str, str | None], None]
    """Create a table from its column definitions, marked as Setu's and with its `first_load`."""
    create_like: Callable[[Session, Table, TableName, bool], None]
    """Create an empty table that refuses what the given one does; indexes only if asked for."""
    alter: Callable[[Session, Table, Sequence[Column]], None]
    """Give existing columns these types and this nullability, keeping every value."""
    create_namespace: Callable[[Session, str], None] = lambda session, name: None
    """Create it if it is missing, and keep others from creating `_setu_` tables meanwhile."""
    may_create: Callable[[Session, str | None], bool] = lambda session, namespace: True
    add_key: Callable[[Session, Table, Sequence[str]], None] | None = None
    """End the first load by building the key, if any. None: keys are made with their tables."""
    swap: Callable[[Session, Table, Table], bool] = lambda session, table, staging: False
    """Rename staging into the table's place if nothing would be lost, and say whether it did."""
    loaded: Callable[[Session, Table, Sequence[Column]], None] = lambda *arguments: None
    """Called when a run has written these columns, to move their sequences on."""
    problems: Callable[[Session, setu.Target, Table | None], Sequence[str]] = lambda *arguments: ()
    """What else stands in a target's way: privileges, missing types, reserved names."""


@dataclass(frozen=True, kw_only=True)
class Lookup:
    """The SQL that finds a few rows again: see `evidence/`. Arguments are SQL too."""

    digest: Callable[[str, Column], str]
    """A short value that changes with the column's, and that the driver can always decode."""
    sha256: Callable[[str], str] | None = None
    """Of a text in UTF-8, as hex digits in lower case."""
    typed: Callable[[str, Column], str] = lambda text, column: text
    """A quoted, prepared value as the column compares it."""
    binary: Callable[[str], str] = "x'{}'".format
    """Bytes, from their hex digits."""
    remainder: Callable[[str, int], str] = "MOD({}, {})".format
    first: Callable[[int], str] = "LIMIT {:d}".format
    """What ends a SELECT after this many rows, in any order."""
    never_emptied: Callable[[Session, Table], bool] = lambda session, table: False
    """True if that can be told without counting its rows."""
    tail: Callable[[Session, Table], str | None] = lambda session, table: None
    """A condition that reaches the table's last rows without a scan."""
    undecodable: tuple[type[Exception], ...] = ()
    """What the driver raises for a value that Python lacks, leaving the transaction usable."""
    without_locks: str = ""
    """Where readers wait for writers, what follows a table's name so that they do not."""


@dataclass(frozen=True, kw_only=True)
class Dialect:
    database: Database
    types: Types
    catalogue: Catalogue
    lookup: Lookup
    locks: Callable[[], Locks]
    """For "already running". `locks.SessionLocks` serves a server that has named locks."""
    exists: Callable[[], bool] = lambda: True
    """False while connecting would create the database, which planning must not do."""
    opening: Callable[[Session], Callable[[], None] | None] = lambda session: None
    """Ready the database for writing, once. What it returns is called when the sink closes."""

    max_name_bytes: int | None = None
    max_columns: int
    fold: Callable[[str], str] = lambda name: name
    """Names with one folding are the same name."""
    unquoted: Callable[[str], str] = lambda name: name
    """What a lower-case name means without quotes, as in the checkpoint tables' statements."""
    single_writer: bool = False

    begin: Callable[[Sequence[str]], str] = lambda scopes: "BEGIN"
    """Starts a transaction that writes for these scopes."""
    evict: Callable[[Session, Sequence[str]], None] = lambda session, scopes: None
    """End the transactions that earlier runs left open for these scopes."""
    load: Callable[[Session, TableName, Sequence[Column], Sequence[pa.Array]], None]
    """Bulk load prepared values, inside the session's transaction: every row, or raise.

    The checkpoint tables' text, int64 and binary arrays come without `prepare`.
    """
    wire_formats: Callable[[pa.Schema, Sequence[Column]], Sequence[str]] = lambda *arguments: ()
    """For `setu.WireWriter`, given the stream's fields and the column of each."""
    load_wire: Callable[[Session, TableName, Sequence[Column], setu.Wire], int] | None = None
    """Returns the number of rows that the database took."""
    last_of_wire: (
        Callable[[Session, Sequence[Column], setu.Wire, Sequence[str]], pa.RecordBatch] | None
    ) = None
    """The named columns of the last few rows, as `prepare` would give them, or NULL."""
    savepoint: tuple[str, str, str | None] | None = (
        "SAVEPOINT setu_rows",
        "ROLLBACK TO SAVEPOINT setu_rows",
        "RELEASE SAVEPOINT setu_rows",
    )
    """None if there are none. `prepare` must then find every row that the database would refuse."""
    data_error: Callable[[Exception, Table], DataError | None]
    """None unless the error is the fault of some row."""
    undoes_statements: bool = False
    """Whether a statement that fails has changed nothing, and leaves the transaction usable."""
    in_turn: (
        Callable[
            [Session, Table, Sequence[int], Callable[[str], Sequence[str]]], Mapping[int, DataError]
        ]
        | None
    ) = None
    """Run each row's statements inside the server. They take the row's number as an expression."""
    unreadable: Callable[[Session, Sequence[Column], Sequence[pa.Array]], Mapping[int, str]] = (
        lambda *arguments: {}
    )
    """The reason of each prepared row that the server cannot parse, by its index."""
    temporary: Callable[[str, str], str] = "CREATE TEMPORARY TABLE {} ({})".format
    """Takes a name and column definitions. It runs inside the transaction, and must not end it."""
    temporary_commits: bool = False
    """If it would end it, the table is made when the writer opens, before any transaction."""
    empty_temporary: str = "DELETE FROM {}"
    """If it starts with DROP, the table is made again."""
    insert: Callable[[str, str, str], str] = "INSERT INTO {} ({}) {}".format
    """Takes a table, its column names and a SELECT."""

    differs: Callable[[Database, Sequence[Column]], str]
    """A condition: `t` and `s` are not the very same in these columns, NULL included."""
    ordered: Callable[[str, Column], str] = lambda value, column: value
    """A column's value as cursors are ordered: numbers by size, text byte by byte."""
    join_settings: Callable[[bool], str] | None = None
    """A statement that steers the planner for a target with, or without, an index on the key."""
    unestimated: Callable[[str], str] = lambda condition: condition
    """A condition that the planner does not take for a rare one, whatever its statistics say."""
    hash_joins: bool = True
    """If false, the keys that a run has seen need an index before they are searched."""
    by_index: str = ""
    """After SELECT, a hint that the table with this alias is to be searched by its index."""
    index_suffix: Callable[[Column], str] = lambda column: ""
    """What follows a column's name in CREATE INDEX, such as the length of a prefix."""
    update: Callable[[Join, Mapping[str, str], str], str] = update_joined
    """Assign the values, by column, to the rows of `t` whose join with `s` passes a condition."""
    delete: Callable[[Join, str, str], str] = delete_joined
    merge: Callable[[Join, Mapping[str, str], str], str] | None = None
    """One statement that does `update` and inserts the new keys."""
