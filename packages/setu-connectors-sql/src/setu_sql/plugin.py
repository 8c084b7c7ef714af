"""What the SQL connectors declare. No driver is imported here."""

from __future__ import annotations

from typing import Any

import setu
from setu_sql import config

_POSTGRES: dict[str, Any] = {
    "kind": "postgres",
    "spi": 1,
    "display_name": "PostgreSQL",
    "category": "database",
    "schemes": ("postgres", "postgresql"),
    "extra": "postgres",
}
_MYSQL: dict[str, Any] = {
    "kind": "mysql",
    "spi": 1,
    "display_name": "MySQL",
    "category": "database",
    "schemes": ("mysql",),
    "extra": "mysql",
}
_CLICKHOUSE: dict[str, Any] = {
    "kind": "clickhouse",
    "spi": 1,
    "display_name": "ClickHouse",
    "category": "database",
    "schemes": ("clickhouse", "clickhouses"),
    "extra": "clickhouse",
}
_SNOWFLAKE: dict[str, Any] = {
    "kind": "snowflake",
    "spi": 1,
    "display_name": "Snowflake",
    "category": "database",
    "schemes": ("snowflake",),
    "extra": "snowflake",
}
_ORACLE: dict[str, Any] = {
    "kind": "oracle",
    "spi": 1,
    "display_name": "Oracle",
    "category": "database",
    "schemes": ("oracle",),
    "extra": "oracle",
}
_SQLSERVER: dict[str, Any] = {
    "kind": "sqlserver",
    "spi": 1,
    "display_name": "SQL Server",
    "category": "database",
    "schemes": ("sqlserver", "mssql"),
    "extra": "sqlserver",
}
_SQLITE: dict[str, Any] = {
    "kind": "sqlite",
    "spi": 1,
    "display_name": "SQLite",
    "category": "database",
    "location": "path",
    "schemes": ("sqlite",),
    "suffixes": (".db", ".sqlite", ".sqlite3"),
}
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
