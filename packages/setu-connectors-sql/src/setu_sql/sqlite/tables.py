"""Describing, creating and rebuilding the tables of a SQLite destination."""

from __future__ import annotations

import re
import secrets
import sqlite3
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

import setu
from setu_sql.sink.layout import definition
from setu_sql.sink.sessions import Session
from setu_sql.sink.tables import Column, Index, Table, TableName
from setu_sql.sqlite import columns as types
from setu_sql.sqlite.types import as_text, to_arrow

_MARK = re.compile(r"/\* Made by Setu \(v1, id (\w+)\) \*/")
_HEAD = re.compile(r"""(?is)CREATE TABLE\s+(?:"[^"]*"|'[^']*'|`[^`]*`|\[[^]]*]|[^(])+""")
_RESOLVES = re.compile(r"(?i)\bCONFLICT\s+(IGNORE|REPLACE)\b")
_DEFINITION = """
SELECT name, type, sql FROM main.sqlite_master
WHERE name = ? COLLATE NOCASE AND type IN ('table', 'view', 'index')
"""
_ATTACHED = """
SELECT sql FROM main.sqlite_master
WHERE tbl_name = ? COLLATE NOCASE AND type IN ('index', 'trigger') AND sql IS NOT NULL
"""
_TRIGGERS = """
SELECT 1 FROM main.sqlite_master WHERE tbl_name = ? COLLATE NOCASE AND type = 'trigger'
"""
_COLUMNS = """
SELECT name, type, "notnull", dflt_value IS NOT NULL, pk, hidden FROM pragma_table_xinfo(?, 'main')
WHERE hidden <> 1
"""
_INDEXES = """
SELECT name, "unique" FROM pragma_index_list(?, 'main') WHERE NOT partial AND origin <> 'pk'
"""
_ROWS_AT_ONCE = 2048


def describe(session: Session, name: TableName) -> Table | None:
    found = session.run(_DEFINITION, name.name)
    if not found:
        return None
    stored, kind, sql = found[0]
    is_table = kind == "table" and _HEAD.match(sql) is not None
    described = session.run(_COLUMNS, stored) if is_table else []
    key = tuple(c[0] for c in sorted(described, key=lambda c: c[4]) if c[4])
    indexes = [Index(key, unique=True, primary=True)] if key else []
    for index, unique in session.run(_INDEXES, stored):
        parts = [part for (part,) in session.run("SELECT name FROM pragma_index_info(?)", index)]
        indexes += [Index(tuple(parts), bool(unique))] if all(parts) else []
    mark = _MARK.search(sql or "")
    collated = (name for name, *_ in described if "collate" in sql.lower())
    collations = {name: each for name in collated if (each := _collation(session, stored, name))}
    return Table(
        name=TableName(None, stored),
        columns=tuple(
            Column(
                column,
                type,
                nullable=not (required or in_key),
                has_default=bool(
                    default or hidden or (key, type.upper()) == ((column,), "INTEGER")
                ),
                computed=bool(hidden),
                loose=column in collations,
                collation=collations.get(column),
            )
            for column, type, required, default, in_key, hidden in described
        ),
        identity=mark[1] if mark else "unmarked",
        ours=mark is not None,
        keeps_rows=is_table and not (_RESOLVES.search(sql) or session.run(_TRIGGERS, stored)),
        is_view=not is_table,
        indexes=tuple(indexes),
    )


def _collation(session: Session, table: str, column: str) -> str | None:
    """The catalogue does not say, so the column is asked to compare."""
    quote = session.database.quote
    text = f"SELECT {quote(column)} AS c FROM main.{quote(table)} WHERE 0 UNION ALL SELECT 'a'"
    with suppress(sqlite3.OperationalError):  # another program's collation
        [(blind, trims)] = session.run(f"SELECT c = 'A', c = 'a ' FROM ({text} LIMIT 1)")
        return "NOCASE" if blind else "RTRIM" if trims else None
    return None


def find(session: Session, name: str) -> list[TableName]:
    return [TableName(None, stored) for stored, *_ in session.run(_DEFINITION, name)]


def create(session: Session, name: TableName, body: str, first_load: str | None) -> None:
    """SQLite keeps the statement, and with it the comment."""
    mark = f"/* Made by Setu (v1, id {secrets.token_hex(8)}) */"
    session.run(f"CREATE TABLE {session.table(name)} ({body} {mark})")


def create_like(session: Session, table: Table, name: TableName, indexes: bool) -> None:
    session.run(f"CREATE TABLE {session.table(name)} {_body(session, table)}")
    have = describe(session, name)
    for index in table.indexes:
        if have and index.unique and index not in have.indexes:
            names = session.database.names(index.columns)
            on = f"{session.table(name)} ({names})"
            session.run(f"CREATE UNIQUE INDEX _setu_{secrets.token_hex(8)} ON {on}")


def swap(session: Session, table: Table, staging: Table) -> bool:
    """Views find the new table by its name."""
    if session.run(_ATTACHED, table.name.name) or _body(session, table) != _body(session, staging):
        return False
    session.run(f"DROP TABLE {session.table(table.name)}")
    session.run(f"ALTER TABLE {session.table(staging.name)} RENAME TO {session.table(table.name)}")
    return True


def alter(session: Session, table: Table, columns: Sequence[Column]) -> None:
    """SQLite cannot alter a column, so the table is made again, with its indexes and triggers."""
    database, body = session.database, _body(session, table)
    wanted = {column.name: column for column in columns}
    for old in (column for column in table.columns if column.name in wanted):
        before = definition(database, old)
        if before not in body:
            raise setu.FatalError(
                f"{table.name}.{old.name} was declared by hand, so Setu cannot make it "
                f"{wanted[old.name].type}; change it yourself, or add a cast step"
            )
        body = body.replace(before, definition(database, wanted[old.name]), 1)
    attached = session.run(_ATTACHED, table.name.name)
    name, aside = session.table(table.name), f"_setu_{secrets.token_hex(8)}"
    session.run(f"ALTER TABLE {name} RENAME TO {aside}")
    session.run(f"CREATE TABLE {name} {body}")
    kept = [column for column in table.columns if not column.computed]
    names = database.names(column.name for column in kept)
    insert = f"INSERT INTO {name} ({names}) VALUES ({', '.join('?' * len(kept))})"
    cursor = session.connection.execute(f"SELECT {names} FROM {aside}")
    while rows := cursor.fetchmany(_ROWS_AT_ONCE):
        pairs = zip(kept, zip(*rows, strict=True), strict=True)
        converted = [_converted(old, wanted.get(old.name, old), values) for old, values in pairs]
        session.connection.executemany(insert, zip(*converted, strict=True))
    session.run(f"DROP TABLE {aside}")
    for (sql,) in attached:
        session.run(sql)


def _converted(old: Column, new: Column, values: Sequence[object]) -> Sequence[object]:
    """Spelled as new rows will be, so that 1.50 and 1.500 stay one key."""
    if old.type == new.type:
        return values
    field = types.as_field(old.name, old.type)
    array = to_arrow(values, field.type)
    if array is None:
        array, field = as_text(values), field.with_type(pa.string())
    fitted, misfits = types.prepare(field, array, new)
    converted = list(fitted.to_pylist())
    for index in misfits:  # written by another program; it stays as it was
        converted[index] = values[index]
    return converted


def _body(session: Session, table: Table) -> str:
    """What follows the name in the table's CREATE statement."""
    return _HEAD.sub("", session.run(_DEFINITION, table.name.name)[0][2], count=1)
