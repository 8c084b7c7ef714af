"""MySQL as a sink. Every table goes in the URL's database."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence

import setu
from setu_sql import advice
from setu_sql.config import MysqlSinkConfig
from setu_sql.database import Database
from setu_sql.mysql import columns, fitting, load_data, tables, types
from setu_sql.mysql.connection import database
from setu_sql.sink.dialect import Catalogue, Dialect, Join, Lookup, Types
from setu_sql.sink.locks import SessionLocks
from setu_sql.sink.sessions import Session
from setu_sql.sink.sink import SqlSink
from setu_sql.sink.tables import Column, Table

_MAX_NAME = 64
_BY_INDEX = "/*+ INDEX({}) */ "
"""Until its statistics catch up, a table that is being loaded looks too small for an index."""


def sink(config: MysqlSinkConfig) -> SqlSink:
    db = database(config, writes=True)
    name = config.url.get_secret_value().partition("?")[0].rpartition("/")[2]

    def lock(scope: str) -> str:
        """Named locks belong to the whole server."""
        return f"'setu {hashlib.sha256(f'{name} {scope}'.encode()).hexdigest()[:32]}'"

    dialect = Dialect(
        database=db,
        types=Types(
            column_type=columns.column_type, widened=columns.widened, prepare=fitting.prepare
        ),
        catalogue=Catalogue(
            describe=tables.describe,
            find=tables.find,
            create=tables.create,
            create_like=tables.create_like,
            alter=tables.alter,
            create_namespace=tables.create_namespace,
            problems=lambda *arguments: list(_problems(*arguments)),
        ),
        lookup=Lookup(
            digest=lambda value, column: f"SHA2(CAST({value} AS BINARY), 256)",
            sha256="SHA2(CONVERT({} USING utf8mb4), 256)".format,
        ),
        locks=lambda: SessionLocks(
            db, lambda s: f"GET_LOCK({lock(s)}, 0)", lambda s: f"RELEASE_LOCK({lock(s)})"
        ),
        max_columns=1012,  # incoming rows have up to five more
        fold=str.lower,
        load=load_data.load,
        data_error=load_data.data_error,
        undoes_statements=True,
        temporary=f"CREATE TEMPORARY TABLE {{}} ({{}}) {tables.TABLE_OPTIONS}".format,
        # TRUNCATE would commit, and deleted rows would slow every scan until the commit.
        empty_temporary="DROP TEMPORARY TABLE {}",
        differs=_differs,
        ordered=_ordered,
        hash_joins=False,
        by_index=_BY_INDEX,
        index_suffix=_index_suffix,
        update=_update,
        delete=_delete,
    )
    local = config.checkpoints == "local"
    return SqlSink(dialect, own_namespace=config.checkpoint_schema, local=local)


def _differs(db: Database, compared: Sequence[Column]) -> str:
    old, new = (
        ", ".join(_as_bytes(f"{side}.{db.quote(column.name)}", column) for column in compared)
        for side in "ts"
    )
    return f"NOT (({old}) <=> ({new}))"


def _as_bytes(value: str, column: Column) -> str:
    """Most collations take A for a, and JSON takes 1.0 for 1."""
    worded = types.parse(column.type).name in (*types.TEXTS, "json", *types.BYTES)
    return f"CAST({value} AS BINARY)" if worded else value


def _ordered(value: str, column: Column) -> str:
    if types.parse(column.type).meaning == "decimal":
        return f"CAST({value} AS DECIMAL(65,28))"
    return _as_bytes(value, column)


def _index_suffix(column: Column) -> str:
    type = types.parse(column.type)
    long = type.name.startswith("var") and (type.size or 0) > 100
    return "(100)" if long or type.name.endswith(("text", "blob")) else ""


def _update(join: Join, values: Mapping[str, str], where: str) -> str:
    assignments = ", ".join(f"t.{name} = {value}" for name, value in values.items())
    hint, tables = _joined(join)
    return f"UPDATE {hint}{tables} SET {assignments} WHERE {where}"


def _delete(join: Join, only: str, where: str) -> str:
    hint, tables = _joined(join)
    return f"DELETE {hint}t FROM {tables} WHERE {only} AND {where}"


def _joined(join: Join) -> tuple[str, str]:
    """These statements join only by nested loops, so the inner side must have an index.

    MySQL makes one for a subquery that it may not merge.
    """
    hint, sides = _BY_INDEX.format("s"), [f"{join.table} t", f"{join.source} s"]
    if join.indexed == "table":
        hint, sides = _BY_INDEX.format("t"), sides[::-1]
    elif join.indexed == "neither":
        hint, sides[1] = "/*+ NO_MERGE(s) */ ", f"(SELECT * FROM {join.source} m) s"
    return hint, f"{' STRAIGHT_JOIN '.join(sides)} ON {join.on}"


def _problems(session: Session, target: setu.Target, table: Table | None) -> Iterator[str]:
    stream = target.stream
    rule = f"MySQL keeps names of up to {_MAX_NAME} characters, with no emoji or trailing space"
    if _is_unfit(stream.name):
        yield f"{rule}, and so not {stream.name!r}; give the target another with --to"
    for number, name in enumerate(filter(_is_unfit, stream.schema.names), 2):
        new = "".join(c for c in name if c <= "\uffff")[: _MAX_NAME - 5].strip()
        yield f"{rule}; {advice.rename(name, f'{new}_{number}')}"
    if table is None:
        prefix, dot, bare = stream.name.partition(".")
        if dot and tables.has_database(session, prefix):
            yield f"tables go in the URL's database; put {prefix} in the URL, and use --to {bare}"
        return
    if engine := tables.engine_without_transactions(session, table.name):
        yield (
            f"{table.name} is a {engine} table, which cannot take rows back after a crash; "
            f"run ALTER TABLE {session.table(table.name)} ENGINE = InnoDB"
        )


def _is_unfit(name: str) -> bool:
    return len(name) > _MAX_NAME or name.endswith(" ") or max(name) > "\uffff"
