"""Describing, creating and altering the tables of a ClickHouse destination."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from setu_sql.clickhouse import types
from setu_sql.clickhouse.connection import Client, literal, quote
from setu_sql.schema import MARK, Column, Table, TableName, new_mark

_NAME = re.compile(r"`((?:[^`\\]|\\.)*)`|[^,\s][^,]*")
_COLUMNS = """
SELECT name, type, comment, default_kind, is_in_sorting_key OR is_in_partition_key
FROM system.columns WHERE database = {} AND table = {} ORDER BY position
"""


def table_sql(table: TableName) -> str:
    return f"{quote(table.namespace or '')}.{quote(table.name)}"


def row_of(table: TableName, column: str = "name") -> str:
    """A condition for the table's rows in a system table."""
    return f"database = {literal(table.namespace or '')} AND {column} = {literal(table.name)}"


def sorting_columns(sorting_key: str, columns: Collection[str]) -> tuple[str, ...]:
    """Empty unless the key is made of plain columns."""
    found = (m[1] or m[0] for m in _NAME.finditer(re.sub(r"^\((.*)\)$", r"\1", sorting_key)))
    names = tuple(re.sub(r"\\(.)", r"\1", name) for name in found)
    return names if all(name in columns for name in names) else ()


def describe(client: Client, name: TableName) -> Table | None:
    found = client.run(f"SELECT engine, comment FROM system.tables WHERE {row_of(name)}")
    if not found:
        return None
    [(engine, comment)] = found
    mark = MARK.search(comment)
    columns = client.run(_COLUMNS.format(literal(name.namespace or ""), literal(name.name)))
    return Table(
        name=name,
        columns=tuple(
            Column(
                column,
                types.type_sql(type, remark),
                nullable=types.parse(type).nullable,
                # Its own tables excepted, ClickHouse's zero for a column left out is meant.
                has_default=bool(default) or not mark or bool(in_key),
                computed=default in ("MATERIALIZED", "ALIAS"),
                updatable=not in_key,
            )
            for column, type, remark, default, in_key in columns
        ),
        identity=mark[1] if mark else "unmarked",
        managed=mark is not None,
        is_view=engine.endswith("View") or engine == "Dictionary",
    )


def create(client: Client, name: TableName, columns: Sequence[Column], key: Sequence[str]) -> None:
    client.run(
        f"CREATE TABLE IF NOT EXISTS {table_sql(name)} ({', '.join(map(_definition, columns))})"
        f" ENGINE = MergeTree ORDER BY ({', '.join(map(quote, key))})"
        f" COMMENT '{new_mark()}'"
    )


def create_like(client: Client, name: TableName, model: TableName) -> str:
    """With the model's engine, keys, indexes, settings and comment. Returns its UUID."""
    client.run(f"CREATE TABLE {table_sql(name)} AS {table_sql(model)}")
    return str(client.run(f"SELECT toString(uuid) FROM system.tables WHERE {row_of(name)}")[0][0])


def alter(client: Client, table: Table, wanted: Sequence[Column]) -> None:
    """Add these columns, or give them these types."""
    have = {column.name: column for column in table.columns}
    changes = []
    for column in wanted:
        old = have.get(column.name)
        if old is None:
            changes.append(f"ADD COLUMN {_definition(column)}")
        elif _definition(old) != _definition(column):
            uncomment = " COMMENT ''" if "COMMENT 'setu:" not in column.type else ""
            changes.append(f"MODIFY COLUMN {_definition(column)}{uncomment}")
    if changes:
        client.run(f"ALTER TABLE {table_sql(table.name)} {', '.join(changes)}", alter_sync=2)


def partitions(client: Client, table: TableName) -> list[str]:
    where = row_of(table, "table")
    sql = f"SELECT DISTINCT partition_id FROM system.parts WHERE active AND {where}"
    return [f"PARTITION ID {literal(name)}" for (name,) in client.run(sql)]


def drop(client: Client, table: TableName) -> None:
    client.run(f"DROP TABLE IF EXISTS {table_sql(table)}", max_table_size_to_drop=0)


def _definition(column: Column) -> str:
    return f"{quote(column.name)} {types.declare(column.type, column.nullable)}"
