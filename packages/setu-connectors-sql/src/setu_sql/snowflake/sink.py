"""Snowflake as a sink. DDL always commits."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

import setu
from setu_sql import messages
from setu_sql.connection import Connection, rows
from setu_sql.dialect import Session
from setu_sql.locks import Locks, MachineLocks
from setu_sql.quoting import assignments
from setu_sql.schema import Column, Table, TableName, match, new_mark
from setu_sql.snowflake import catalog, copy_into, types
from setu_sql.snowflake.connection import SnowflakeDialect, literal, show
from setu_sql.writes import Join

_MAX_NAME = 255
_NOT_CARRIED = re.compile(r"(?i)(?<![a-z])(policy|cluster by|with tag|default)\b")
_QUOTED = re.compile(r"""\"[^"]*"|'(?:[^'\\]|\\.)*'""")


class SnowflakeSinkDialect(SnowflakeDialect):
    # DDL ends a transaction. What follows it must start another, and not commit by itself.
    autocommit = False
    max_name_bytes = _MAX_NAME
    max_columns = 10_000
    savepoint = None
    locks_rows = False
    temporary_commits = True

    column_type = staticmethod(types.column_type)
    wider_type = staticmethod(types.wider_type)
    prepare = staticmethod(types.prepare)
    describe_table = staticmethod(catalog.describe_table)
    load = staticmethod(copy_into.load)
    unquoted = staticmethod(str.upper)

    def configure(self, connection: Connection) -> None:
        super().configure(connection)
        rows(connection, f"CREATE TEMPORARY STAGE IF NOT EXISTS {copy_into.STAGE}")

    def table(self, namespace: str | None, name: str) -> str:
        """A schema named in lower case is the one that it would be without quotes."""
        return super().table(namespace and catalog.unquoted(namespace), name)

    def locks(self) -> Locks:
        place = self.config.url.get_secret_value().partition("?")[0].rpartition("@")[2].upper()
        return MachineLocks(f"snowflake {place}")

    def begin(self, scopes: Sequence[str]) -> str:
        """Named, so that a successor can find it."""
        name = "_".join(["SETU", *(scope[:12].upper() for scope in scopes)])
        return f"BEGIN NAME {name[:_MAX_NAME]}"

    def evict(self, session: Session, scopes: Sequence[str]) -> None:
        """The transaction of a killed run would keep others waiting for five minutes."""
        marks = {scope[:12].upper() for scope in scopes}
        for found in show(session.connection, "SHOW TRANSACTIONS"):
            first, *named = str(found["name"]).upper().split("_")
            if first == "SETU" and marks.intersection(named):
                session.run(f"SELECT SYSTEM$ABORT_TRANSACTION({int(found['id'])})")

    def target_problems(
        self, session: Session, target: setu.Target, table: Table | None
    ) -> Iterator[str]:
        for column in match(target.stream.schema.names, table)[0].values() if table else ():
            if table and not types.parse(column.type).is_writable:
                yield messages.unwritable(table, column)

    def create_namespace(self, session: Session, name: str) -> None:
        """Asks first, since IF NOT EXISTS needs the privilege even when it does exist."""
        name, connection = catalog.unquoted(name), session.connection
        sql = f"SELECT 1 FROM information_schema.schemata WHERE schema_name = {literal(name)}"
        if name != connection.schema and not session.run(sql):
            current = self.quote(connection.schema)
            session.run(f"CREATE SCHEMA IF NOT EXISTS {self.quote(name)}")
            session.run(f"USE SCHEMA {current}")  # the new one has become the session's

    def create_table(
        self, session: Session, name: TableName, body: str, first_load: str | None = None
    ) -> None:
        table = session.table(name)
        session.run(f"CREATE TABLE IF NOT EXISTS {table} ({body}) COMMENT = '{new_mark()}'")

    def create_like(self, session: Session, table: Table, name: TableName, indexes: bool) -> None:
        session.run(f"CREATE TABLE {session.table(name)} LIKE {session.table(table.name)}")

    def alter_columns(self, session: Session, table: Table, columns: Sequence[Column]) -> None:
        """Snowflake changes in place only a length, or the digits before the point."""
        old = {column.name: column for column in table.columns}
        kinds = ((types.parse(old[c.name].type), types.parse(c.type)) for c in columns)
        if any((a.name, a.scale) != (b.name, b.scale) for a, b in kinds):
            self._rewrite(session, table, list((old | {c.name: c for c in columns}).values()))
        else:
            super().alter_columns(session, table, columns)

    def _rewrite(self, session: Session, table: Table, columns: Sequence[Column]) -> None:
        """One statement, so that a crash leaves the old table or the new. Its grants go along."""
        name = self.table(*table.name)
        [(ddl,)] = session.run(f"SELECT GET_DDL('table', {literal(name)})")
        if lost := _NOT_CARRIED.search(_QUOTED.sub("", ddl)):
            old = {column.name: column.type for column in table.columns}
            wanted = ", ".join(f"{c.name} {c.type}" for c in columns if c.type != old[c.name])
            raise setu.FatalError(
                f"{table.name} needs the columns {wanted}, and making it again would lose its "
                f"{lost[0].lower()}; change the table yourself, or add a cast step"
            )
        values = ", ".join(f"CAST({self.quote(c.name)} AS {_bare(c)})" for c in columns)
        mark = f" COMMENT = '{new_mark(table.identity)}'" if table.managed else ""
        session.run(
            f"CREATE OR REPLACE TABLE {name} ({self.definitions(columns)}) COPY GRANTS{mark}"
            f" AS SELECT {values} FROM {name}"
        )

    def delete(self, join: Join, only: str, where: str) -> str:
        return (
            f"DELETE FROM {join.table} AS t USING {join.source} s"
            f" WHERE {join.on} AND {only} AND {where}"
        )

    def merge(self, join: Join, values: Mapping[str, str], where: str) -> str:
        update = (
            f" WHEN MATCHED AND {where} THEN UPDATE SET {assignments(values)}" if values else ""
        )
        return (
            f"MERGE INTO {join.table} AS t USING (SELECT * FROM {join.source} m) AS s ON {join.on}"
            f"{update} WHEN NOT MATCHED THEN INSERT ({', '.join(join.columns)})"
            f" VALUES ({', '.join(f's.{name}' for name in join.columns)})"
        )

    def ordered(self, value: str, column: Column) -> str:
        return f"COLLATE({value}, '')" if "COLLATE" in column.type else value

    def digest(self, value: str, column: Column) -> str:
        return f"CAST(HASH({value}) AS VARCHAR)"

    def sha256(self, value: str) -> str:
        return f"SHA2({value}, 256)"

    def binary_literal(self, digits: str) -> str:
        return f"TO_BINARY('{digits}', 'HEX')"


def _bare(column: Column) -> str:
    return column.type.partition(" COLLATE")[0]
