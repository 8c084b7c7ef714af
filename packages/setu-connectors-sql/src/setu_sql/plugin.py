"""What the SQL connectors declare. No driver is imported here."""

from __future__ import annotations

from typing import Any

import setu
from setu_sql import config


def _database(kind: str, name: str, *other_schemes: str) -> dict[str, Any]:
    spec = {"kind": kind, "spi": 1, "display_name": name, "category": "database"}
    return spec | {"schemes": (kind, *other_schemes), "extra": kind}


_POSTGRES = _database("postgres", "PostgreSQL", "postgresql")
_MYSQL = _database("mysql", "MySQL")
_CLICKHOUSE = _database("clickhouse", "ClickHouse", "clickhouses")
_SNOWFLAKE = _database("snowflake", "Snowflake")
_ORACLE = _database("oracle", "Oracle")
_SQLSERVER = _database("sqlserver", "SQL Server", "mssql")
_SQLITE = _database("sqlite", "SQLite")
_SQLITE |= {"extra": None, "location": "path", "suffixes": (".db", ".sqlite", ".sqlite3")}
_READS: dict[str, Any] = {"policies": ("parts", "resume", "cursor"), "datasets": True}
_WRITES: dict[str, Any] = {
    "modes": ("append", "overwrite", "upsert", "merge", "scd2"),
    "guarantee": "transactional",
    "changes": True,
    "replaces_children": True,
}


@setu.hookimpl
def setu_plugins() -> list[setu.PluginSpec]:
    return [
        setu.SourceSpec(
            **_POSTGRES,
            policies=("parts", "resume", "cursor", "changes", "hashes", "wire"),
            datasets=True,
            description="Reads tables, views and queries with COPY, and changes from the log.",
            config=config.PostgresSourceConfig,
            create="setu_sql.postgres.source:create",
        ),
        setu.SinkSpec(
            **_POSTGRES,
            **_WRITES,
            description="Loads tables with COPY, committing rows and checkpoint together.",
            config=config.PostgresSinkConfig,
            create="setu_sql.postgres.sink:create",
            namespaces=True,
        ),
        setu.SourceSpec(
            **_MYSQL,
            policies=("parts", "resume", "cursor", "changes"),
            datasets=True,
            description="Streams tables, views and queries, and changes from the binary log.",
            config=config.MysqlSourceConfig,
            create="setu_sql.mysql.source:create",
        ),
        setu.SinkSpec(
            **_MYSQL,
            **_WRITES,
            description="Loads tables with LOAD DATA, committing rows and checkpoint together.",
            config=config.MysqlSinkConfig,
            create="setu_sql.mysql.sink:create",
        ),
        setu.SourceSpec(
            **_CLICKHOUSE,
            **_READS,
            description="Streams the tables, views and queries of ClickHouse as Arrow.",
            config=config.ClickhouseSourceConfig,
            create="setu_sql.clickhouse.source:create",
        ),
        setu.SinkSpec(
            **_CLICKHOUSE,
            modes=_WRITES["modes"],
            guarantee="repeatable",
            replaces_children=True,
            description="Loads tables with Arrow, by steps that are safe to repeat.",
            config=config.ClickhouseSinkConfig,
            create="setu_sql.clickhouse.sink:ClickhouseSink",
        ),
        setu.SourceSpec(
            **_SNOWFLAKE,
            **_READS,
            description="Reads the tables, views and queries of a Snowflake database as Arrow.",
            config=config.SnowflakeSourceConfig,
            create="setu_sql.snowflake.source:create",
        ),
        setu.SinkSpec(
            **_SNOWFLAKE,
            **_WRITES,
            description="Loads Parquet with COPY INTO, committing rows and checkpoint together.",
            config=config.SnowflakeSinkConfig,
            create="setu_sql.snowflake.sink:create",
            namespaces=True,
        ),
        setu.SourceSpec(
            **_ORACLE,
            **_READS,
            description="Reads the tables, views and queries of an Oracle schema as Arrow.",
            config=config.OracleSourceConfig,
            create="setu_sql.oracle.source:create",
        ),
        setu.SinkSpec(
            **_ORACLE,
            **_WRITES,
            description="Loads tables with array inserts, committing rows and checkpoint together.",
            config=config.OracleSinkConfig,
            create="setu_sql.oracle.sink:create",
        ),
        setu.SourceSpec(
            **_SQLSERVER,
            **_READS,
            description="Reads the tables, views and queries of a SQL Server database as Arrow.",
            config=config.SqlserverSourceConfig,
            create="setu_sql.sqlserver.source:create",
        ),
        setu.SinkSpec(
            **_SQLSERVER,
            **_WRITES,
            description="Loads tables with bulk copy, committing rows and checkpoint together.",
            config=config.SqlserverSinkConfig,
            create="setu_sql.sqlserver.sink:create",
            namespaces=True,
        ),
        setu.SourceSpec(
            **_SQLITE,
            **_READS,
            description="Reads the tables, views and queries of a SQLite file.",
            config=config.SqliteSourceConfig,
            create="setu_sql.sqlite.source:create",
        ),
        setu.SinkSpec(
            **_SQLITE,
            **_WRITES,
            description="Loads tables in a SQLite file, committing rows and checkpoint together.",
            config=config.SqliteSinkConfig,
            create="setu_sql.sqlite.sink:create",
        ),
    ]
