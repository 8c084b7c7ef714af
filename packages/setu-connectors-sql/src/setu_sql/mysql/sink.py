"""MySQL as a sink. Every table goes in the URL's database, and DDL always commits."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa

import setu
from setu_sql import messages
from setu_sql.connection import Connection
from setu_sql.dialect import Session
from setu_sql.locks import Locks, SessionLocks
from setu_sql.mysql import catalog, load_data, types
from setu_sql.mysql.connection import MysqlDialect
from setu_sql.mysql.server import Destination
from setu_sql.schema import Column, Table, TableName, new_mark
from setu_sql.writes import Join

_MAX_NAME = 64
_ROW_ID = f"{catalog.ROW_ID} bigint unsigned NOT NULL AUTO_INCREMENT INVISIBLE PRIMARY KEY"


class MysqlSinkDialect(MysqlDialect):
    session_settings = "sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION'"
    max_columns = 1012
    undoes_statements = True
    hash_joins = reopens_temporary = False
    lists_foreign_keys = True
    suspend_foreign_keys = "SET foreign_key_checks = 0", "SET foreign_key_checks = 1"
    # TRUNCATE would commit, and deleted rows would slow every scan until the commit.
    empty_temporary = "DROP TEMPORARY TABLE {}"
    # Until its statistics catch up, a table that is being loaded looks too small for an index.
    index_hint = "/*+ INDEX({}) */ "

    prepare = staticmethod(types.prepare)
    describe_table = staticmethod(catalog.describe_table)
    cascades_sql = catalog.CASCADES
    load = staticmethod(load_data.load)
    data_error = staticmethod(load_data.data_error)
    try_each_row = staticmethod(load_data.try_each_row)
    unparsable_rows = staticmethod(load_data.unparsable_rows)
    fold = staticmethod(str.lower)
    _asked: Destination | None = None

    def configure(self, connection: Connection) -> None:
        super().configure(connection)
        self._asked = self._asked or Destination.ask(connection)

    @property
    def _server(self) -> Destination:
        if self._asked is None:
            with self.errors():
                self.connect().close()
        assert self._asked
        return self._asked

    def column_type(self, field: pa.Field) -> str:
        return types.column_type(self._server.adapted(field))

    def wider_type(self, column: Column, field: pa.Field) -> str | None:
        return types.wider_type(column, self._server.adapted(field))

    def definitions(self, columns: Iterable[Column], key: Sequence[str] = ()) -> str:
        body = super().definitions(columns, key)
        return f"{body}, {_ROW_ID}" if self._server.requires_key and not key else body

    def locks(self) -> Locks:
        database = self.config.url.get_secret_value().partition("?")[0].rpartition("/")[2]

        def name(key: str) -> str:
            """Named locks belong to the whole server."""
            return f"'setu {hashlib.sha256(f'{database} {key}'.encode()).hexdigest()[:32]}'"

        return SessionLocks(
            self.connect, lambda k: f"GET_LOCK({name(k)}, 0)", lambda k: f"RELEASE_LOCK({name(k)})"
        )

    def target_problems(
        self, session: Session, target: setu.Target, table: Table | None
    ) -> Iterator[str]:
        stream = target.stream
        rule = f"MySQL keeps names of up to {_MAX_NAME} characters, with no emoji or trailing space"
        if _is_unfit(stream.name):
            yield f"{rule}, and so not {stream.name!r}; give the target another with --to"
        for number, name in enumerate(filter(_is_unfit, stream.schema.names), 2):
            new = "".join(c for c in name if c <= "\uffff")[: _MAX_NAME - 5].strip()
            yield f"{rule}; {messages.rename_step(name, f'{new}_{number}')}"
        if table is None:
            prefix, dot, bare = stream.name.partition(".")
            if dot and catalog.has_database(session, prefix):
                yield f"tables go in the URL's database; put {prefix} there, and use --to {bare}"
            return
        if engine := catalog.engine_without_transactions(session, table.name):
            yield (
                f"{table.name} is a {engine} table, which cannot take rows back after a crash; "
                f"run ALTER TABLE {session.table(table.name)} ENGINE = InnoDB"
            )

    def create_namespace(self, session: Session, name: str) -> None:
        if not catalog.has_database(session, name):
            session.run(f"CREATE DATABASE IF NOT EXISTS {self.quote(name)}")

    def create_table(
        self, session: Session, name: TableName, body: str, first_load: str | None = None
    ) -> None:
        """Two runs may both find the checkpoint tables missing."""
        session.run(
            f"CREATE TABLE IF NOT EXISTS {session.table(name)} ({body})"
            f" {self._server.table_options} COMMENT = '{new_mark()}'"
        )

    def create_like(self, session: Session, table: Table, name: TableName, indexes: bool) -> None:
        if self._server.requires_key and not table.primary_key:
            super().create_like(session, table, name, indexes)
            return
        session.run(f"CREATE TABLE {session.table(name)} LIKE {session.table(table.name)}")

    def alter_columns(self, session: Session, table: Table, columns: Sequence[Column]) -> None:
        changes = ", ".join(f"MODIFY {self.definition(column)}" for column in columns)
        session.run(f"ALTER TABLE {session.table(table.name)} {changes}")

    def create_temporary(self, name: str, body: str) -> str:
        return f"{super().create_temporary(name, body)} {self._server.table_options}"

    def index_suffix(self, column: Column) -> str:
        type = types.parse(column.type)
        long = type.name.startswith("var") and (type.size or 0) > 100
        return "(100)" if long or type.name.endswith(("text", "blob")) else ""

    def update(self, join: Join, values: Mapping[str, str], where: str) -> str:
        changes = ", ".join(f"t.{name} = {value}" for name, value in values.items())
        hint, tables = self._joined(join)
        return f"UPDATE {hint}{tables} SET {changes} WHERE {where}"

    def delete(self, join: Join, only: str, where: str) -> str:
        hint, tables = self._joined(join)
        return f"DELETE {hint}t FROM {tables} WHERE {only} AND {where}"

    def _joined(self, join: Join) -> tuple[str, str]:
        """These statements join only by nested loops, so the inner side must have an index.

        MySQL makes one for a subquery that it may not merge.
        """
        hint, sides = self.index_hint.format("s"), [f"{join.table} t", f"{join.source} s"]
        if join.indexed == "table":
            hint, sides = self.index_hint.format("t"), sides[::-1]
        elif join.indexed == "neither":
            unmerged = f" LIMIT {2**64 - 1}" * self._server.is_mariadb  # which takes no hints
            hint, sides[1] = "/*+ NO_MERGE(s) */ ", f"(SELECT * FROM {join.source} m{unmerged}) s"
        return hint, f"{' STRAIGHT_JOIN '.join(sides)} ON {join.on}"

    def differs(self, columns: Sequence[Column]) -> str:
        old, new = map(", ".join, zip(*(self.sides(c, _as_bytes) for c in columns), strict=True))
        return f"NOT (({old}) <=> ({new}))"

    def ordered(self, value: str, column: Column) -> str:
        if types.parse(column.type).meaning == "decimal":
            return f"CAST({value} AS DECIMAL(65,28))"
        return _as_bytes(value, column)

    def digest(self, value: str, column: Column) -> str:
        return f"SHA2(CAST({value} AS BINARY), 256)"

    def sha256(self, value: str) -> str:
        return f"SHA2(CONVERT({value} USING utf8mb4), 256)"


def _as_bytes(value: str, column: Column) -> str:
    """Most collations take A for a, and JSON takes 1.0 for 1."""
    worded = types.parse(column.type).name in (*types.TEXTS, "json", *types.BYTES)
    return f"CAST({value} AS BINARY)" if worded else value


def _is_unfit(name: str) -> bool:
    return len(name) > _MAX_NAME or name.endswith(" ") or max(name) > "\uffff"
