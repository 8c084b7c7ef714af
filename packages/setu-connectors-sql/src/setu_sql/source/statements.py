"""The SELECT statements of a read. Values are written as literals, since COPY takes no others."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import pyarrow as pa

import setu
from setu_sql.connection import Connection, rows
from setu_sql.dialect import Dialect
from setu_sql.reads import ColumnRef, Key

_TOKEN = re.compile(
    r"""(?P<blank> \s+ | --[^\n]* | /\*.*?\*/ )
      | [eE]'(?:[^'\\]|\\.|'')*+' | '[^']*' | "[^"]*" | `[^`]*`
      | (?P<tag>\$\w*\$).*?(?P=tag) | \w[\w$]* | .""",
    re.S | re.X,
)


def compared_as(field: pa.Field) -> pa.DataType:
    """The type in which the runner compares the column's values."""
    return pa.decimal256(76, 28) if setu.logical_type(field) == "decimal" else field.type


def words(sql: str) -> list[str]:
    """Its names, literals and marks, without comments."""
    return [token[0] for token in _TOKEN.finditer(sql) if not token["blank"]]


def one_statement(query: str) -> str:
    """`query` without the semicolons and comments at its end, so that it can be a subquery."""
    tokens = [token for token in _TOKEN.finditer(query) if not token["blank"]]
    while tokens and tokens[-1][0] == ";":
        tokens.pop()
    if not tokens:
        raise setu.ConfigError("the query is empty; give one SELECT statement")
    if any(token[0] == ";" for token in tokens):
        raise setu.ConfigError("the query has several statements; give one SELECT statement")
    return query[: tokens[-1].end()]


def named(dialect: Dialect, stream: setu.Stream) -> str:
    if stream.definition:
        return f"(\n{stream.definition}\n)"
    return dialect.from_table(stream)


def column(dialect: Dialect, stream: setu.Stream, name: str) -> ColumnRef:
    # Qualified, or ORDER BY would take the name for that of an expression in the select list.
    return ColumnRef(stream.schema.field(name), f"s.{dialect.quote(name)}")


def select(
    dialect: Dialect,
    stream: setu.Stream,
    outputs: Iterable[str],
    conditions: Sequence[str] = (),
    order: Sequence[str] = (),
    limit: int | None = None,
) -> str:
    sql = f"SELECT {', '.join(outputs)} FROM {named(dialect, stream)} s"
    if conditions:
        sql += " WHERE " + " AND ".join(f"({condition})" for condition in conditions)
    if order:
        sql += " ORDER BY " + ", ".join(order)
    return sql if limit is None else dialect.limit(sql, limit)


def key_order(dialect: Dialect, stream: setu.Stream) -> list[str]:
    return [dialect.key_column(column(dialect, stream, name)) for name in stream.key]


def key_bound(dialect: Dialect, stream: setu.Stream, op: str, key: Key) -> str:
    """The rows whose key is after (>) or up to (<=) `key`."""
    names = key_order(dialect, stream)
    values = [
        dialect.key_literal(stream.schema.field(name), value)
        for name, value in zip(stream.key, key, strict=True)
    ]
    if dialect.row_values:
        return f"({', '.join(names)}) {op} ({', '.join(values)})"
    *leading, (name, value) = zip(names, values, strict=True)
    condition = f"{name} {op} {value}"
    for name, value in reversed(leading):
        condition = f"{name} {op[0]}= {value} AND ({name} {op[0]} {value} OR ({condition}))"
    return condition


def filters(
    dialect: Dialect,
    stream: setu.Stream,
    window: setu.Window | None,
    where: Sequence[setu.Comparison] = (),
) -> Iterator[str]:
    """Conditions that keep at least the rows asked for."""
    for each in where:
        if each.column in stream.schema.names:
            subject = column(dialect, stream, each.column)
            if condition := _compare(dialect, subject, each.op, each.value):
                yield _any(condition, dialect.out_of_range(subject))
    if window:
        cursor = column(dialect, stream, window.column)
        ends = (
            _compare(dialect, cursor, ">=", window.low),
            _compare(dialect, cursor, "<=", window.high),
        )
        if inside := " AND ".join(f"({end})" for end in ends if end):
            null = f"{cursor.sql} IS NULL" if cursor.field.nullable else None
            yield _any(inside, null, dialect.out_of_range(cursor))


def _any(*conditions: str | None) -> str:
    return " OR ".join(f"({condition})" for condition in conditions if condition)


def _compare(dialect: Dialect, subject: ColumnRef, op: str, value: pa.Scalar | None) -> str | None:
    if value is None or not value.is_valid:
        return None
    kind, types = compared_as(subject.field), pa.types
    # Between other types, what a comparison means is for the runner to say.
    families = (
        lambda each: types.is_integer(each) or types.is_decimal(each),
        lambda each: types.is_timestamp(each) or types.is_date(each),
        setu.is_text,
    )
    if value.type != kind and not any(has(kind) and has(value.type) for has in families):
        return None
    fitted, misfits = setu.fit(pa.repeat(value, 1), kind)
    text = setu.to_text(fitted)[0].as_py()
    if misfits or "\0" in text or setu.logical_type(subject.field) == "json":
        return None
    if (types.is_timestamp(kind) or types.is_date(kind)) and not re.match(r"(?!0000)\d{4}-", text):
        return None
    return dialect.compare(subject, op, text)


def query_plan(dialect: Dialect, connection: Connection, stream: setu.Stream, explain: str) -> str:
    """The plan for reading a stream. Empty if it cannot be read, as the read will then report."""
    with suppress(setu.FatalError), dialect.errors():
        return str(rows(connection, f"{explain} SELECT * FROM {named(dialect, stream)} s"))
    return ""
