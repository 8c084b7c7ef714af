"""What a SQLite file declares about its tables, and what their values turn out to be."""

from __future__ import annotations

import re
import sqlite3
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

import setu
from setu_sql.connection import Connection, rows
from setu_sql.dialect import Dialect, Session
from setu_sql.quoting import quote_name
from setu_sql.schema import MARK, Column, Index, Table, TableName
from setu_sql.source import statements
from setu_sql.sqlite import foreign_keys
from setu_sql.sqlite.types import declared_type, fits_sql, is_declared_text
from setu_sql.values import Logical

# Shadow tables are the insides of virtual ones, such as a full-text index.
_RELATIONS = r"""
SELECT name, type FROM pragma_table_list
WHERE schema = 'main' AND type <> 'shadow' AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name
"""
_COLUMNS = 'SELECT name, type, "notnull", pk FROM pragma_table_xinfo(?, ?) WHERE hidden <> 1'
_INDEXED = """
SELECT c.name FROM pragma_index_list(?) i, pragma_index_info(i.name) c
WHERE c.seqno = 0 AND NOT i.partial
"""
_UNIQUE = """
SELECT i.name, c.name, upper(c.coll) FROM pragma_index_list(?) i, pragma_index_xinfo(i.name) c
WHERE i."unique" AND NOT i.partial AND c.key ORDER BY i.name, c.seqno
"""

_Candidates = list[tuple[pa.DataType, Logical]]
_STORED: _Candidates = [(t, None) for t in (pa.int64(), pa.float64(), pa.binary(), pa.string())]
_MOMENTS: _Candidates = [(pa.timestamp("us"), None), (pa.timestamp("us", "UTC"), None)]
_VIEW = """
SELECT CASE type WHEN 'view' THEN sql END FROM sqlite_master
WHERE type IN ('table', 'view') AND name = ? COLLATE NOCASE
"""

_HEAD = re.compile(r"""(?is)CREATE TABLE\s+(?:"[^"]*"|'[^']*'|`[^`]*`|\[[^]]*]|[^(])+""")
_RESOLVES = re.compile(r"(?i)\bCONFLICT\s+(IGNORE|REPLACE)\b")
_DEFINITION = """
SELECT name, type, sql FROM main.sqlite_master
WHERE name = ? COLLATE NOCASE AND type IN ('table', 'view', 'index')
"""
_TRIGGERS = """
SELECT 1 FROM main.sqlite_master WHERE tbl_name = ? COLLATE NOCASE AND type = 'trigger'
"""
_TARGET_COLUMNS = """
SELECT name, type, "notnull", dflt_value IS NOT NULL, pk, hidden FROM pragma_table_xinfo(?, 'main')
WHERE hidden <> 1
"""
_INDEXES = """
SELECT name, "unique", partial FROM pragma_index_list(?, 'main') WHERE origin <> 'pk'
"""


def streams(connection: Connection, names: Collection[str] | None) -> list[setu.Stream]:
    found = []
    for name, type in rows(connection, _RELATIONS):
        if names is not None and name not in names:
            continue
        try:
            columns = rows(connection, _COLUMNS, name, "main")
        except sqlite3.OperationalError as error:
            if type == "table" or error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
                raise
            continue  # a view of a table that is gone, or a virtual table without its module
        key = tuple(c[0] for c in sorted(columns, key=lambda c: c[3]) if c[3])
        schema = pa.schema(_field(*column[:3]) for column in columns)
        key = key or _unique_key(connection, name, {f.name for f in schema if not f.nullable})
        found.append(setu.Stream(name, schema, key=key, type="view" if type == "view" else "table"))
    return found


def _unique_key(connection: Connection, table: str, required: set[str]) -> tuple[str, ...]:
    """The narrowest unique key that could serve as a primary key."""
    indexes, unfit = defaultdict(list), set()
    for index, column, collation in rows(connection, _UNIQUE, table):
        indexes[index].append(column)
        if column not in required or collation != (
            _collation(connection, table, column) or "BINARY"
        ):
            unfit.add(index)
    keys = (tuple(columns) for index, columns in indexes.items() if index not in unfit)
    return min(keys, key=len, default=())


def describe_query(connection: Connection, query: str) -> pa.Schema:
    """Through a view, which can only read, and which keeps the columns' declared types."""
    connection.execute(f"CREATE TEMP VIEW _setu_query AS {query}")
    columns = rows(connection, _COLUMNS, "_setu_query", "temp")
    connection.execute("DROP VIEW temp._setu_query")
    names = {column[0].lower(): column[0] for column in columns}
    return pa.schema(
        # A view turns a second `id` into `id:1`.
        _field(names.get(re.sub(r":\d+$", "", name).lower(), name), declared, False)
        for name, declared, *_ in columns
    )


def _field(name: str, declared: str, not_null: bool) -> pa.Field:
    kind, logical = declared_type(declared)
    native = ("sqlite", declared) if declared else None
    return setu.column(name, kind, nullable=not not_null, native=native, logical=logical)


def refine(dialect: Dialect, connection: Connection, stream: setu.Stream) -> setu.Stream:
    """Check every value against its column's declared type, in one scan if they all keep to it."""

    def scan(totals: list[str]) -> list[int | None]:
        # SQLite allows 2,000 terms in a select list, and as many columns in a table.
        chunks = (", ".join(totals[at : at + 1000]) for at in range(0, len(totals), 1000))
        source = statements.named(dialect, stream)
        return [v for chunk in chunks for v in rows(connection, f"SELECT {chunk} FROM {source}")[0]]

    def count_misfits(field: pa.Field, kind: pa.DataType, logical: Logical) -> str:
        c = dialect.quote(field.name)
        fits = fits_sql(kind, logical, c)
        if kind == pa.string() and is_declared_text(field):
            fits = f"CASE typeof({c}) WHEN 'blob' THEN setu_is_utf8({c}) ELSE {fits} END"
        return f"count(*) FILTER (WHERE NOT ({fits}) AND {c} IS NOT NULL)"

    null_key = " OR ".join(f"{dialect.quote(name)} IS NULL" for name in stream.key) or "0"
    count, null_keys, *misfits = scan(
        ["count(*)", f"count(*) FILTER (WHERE {null_key})"]
        + [count_misfits(field, field.type, setu.logical_type(field)) for field in stream.schema]
    )
    doubtful = [field for field, bad in zip(stream.schema, misfits, strict=True) if bad]
    trials = [(field, *candidate) for field in doubtful for candidate in _candidates(field)]
    verdicts = scan([count_misfits(*trial) for trial in trials])
    found = {
        f.name: rest for (f, *rest), bad in [*zip(trials, verdicts, strict=True)][::-1] if not bad
    }

    key, fields, notes = () if null_keys else stream.key, [], []
    for field, bad in zip(stream.schema, misfits, strict=True):
        declared = setu.native_type(field)
        if bad or field.type == pa.null():
            kind, logical = found.get(field.name, (pa.string(), None))
            if field.type != pa.null():
                read_as = "numbers in text" if logical else setu.type_name(kind)
                notes.append(
                    f"{field.name} is read as {read_as}: {bad} of its values are not {declared}"
                )
            native = ("sqlite", declared) if declared else None
            field = setu.column(
                field.name, kind, nullable=field.nullable, native=native, logical=logical
            )
        fields.append(field.with_nullable(field.nullable and field.name not in key))
    warnings = ("the primary key holds NULL, so it is not used as a key",) if null_keys else ()
    return replace(
        stream,
        schema=pa.schema(fields),
        key=key,
        estimated_rows=count,
        notes=tuple(notes),
        warnings=warnings,
    )


def _candidates(field: pa.Field) -> _Candidates:
    """Other types for a column whose values are not what it declares, best first."""
    numbers: _Candidates = [(pa.string(), "decimal")]
    if pa.types.is_decimal(field.type):
        return numbers
    moments = pa.types.is_date(field.type) or pa.types.is_timestamp(field.type)
    return (_MOMENTS if moments else []) + _STORED + numbers


def indexed_columns(connection: Connection, stream: setu.Stream) -> list[str]:
    return [*stream.key[:1], *(name for (name,) in rows(connection, _INDEXED, stream.name))]


def view_query(connection: Connection, namespace: str | None, name: str) -> str | None:
    return next((sql for (sql,) in rows(connection, _VIEW, name)), "")


def describe_table(session: Session, name: TableName) -> Table | None:
    found = session.run(_DEFINITION, name.name)
    if not found:
        return None
    stored, kind, sql = found[0]
    is_table = kind == "table" and _HEAD.match(sql) is not None
    described = session.run(_TARGET_COLUMNS, stored) if is_table else []
    key = tuple(c[0] for c in sorted(described, key=lambda c: c[4]) if c[4])
    indexes = [Index(key, unique=True, primary=True)] if key else []
    opaque = False
    for index, unique, is_partial in session.run(_INDEXES, stored):
        parts = [part for (part,) in session.run("SELECT name FROM pragma_index_info(?)", index)]
        if all(parts) and not is_partial:
            indexes.append(Index(tuple(parts), bool(unique)))
        elif unique:
            opaque = True
    mark = MARK.search(sql or "")
    collated = (name for name, *_ in described if "collate" in sql.lower())
    collations = {
        name: each for name in collated if (each := _collation(session.connection, stored, name))
    }
    keys = foreign_keys.of_table(session, stored)
    triggers = is_table and bool(session.run(_TRIGGERS, stored))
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
        managed=mark is not None,
        keeps_rows=is_table and not (triggers or _RESOLVES.search(sql)),
        has_triggers=triggers,
        is_view=not is_table,
        indexes=tuple(indexes),
        has_opaque_keys=opaque,
        references=tuple(dict.fromkeys(key.parent for key in keys if key.child.name == stored)),
        foreign_keys=tuple(keys),
    )


def _collation(connection: Connection, table: str, column: str) -> str | None:
    """The catalog does not say, so the column is asked to compare."""
    own = f"SELECT {quote_name(column)} AS c FROM main.{quote_name(table)} WHERE 0"
    text = f"{own} UNION ALL SELECT 'a'"
    with suppress(sqlite3.OperationalError):  # another program's collation
        [(blind, trims)] = rows(connection, f"SELECT c = 'A', c = 'a ' FROM ({text} LIMIT 1)")
        return "NOCASE" if blind else "RTRIM" if trims else None
    return None


def table_body(session: Session, table: Table) -> str:
    """What follows the name in the table's CREATE statement."""
    return _HEAD.sub("", session.run(_DEFINITION, table.name.name)[0][2], count=1)
