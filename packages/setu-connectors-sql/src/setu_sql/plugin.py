"""What the SQL connectors declare. No driver is imported here."""

from __future__ import annotations

from functools import partial
from pkgutil import resolve_name
from typing import Any

import setu


def _database(kind: str, name: str, *other_schemes: str) -> dict[str, Any]:
    spec = {"kind": kind, "spi": 1, "display_name": name, "category": "database"}
    return spec | {"schemes": (kind, *other_schemes), "extra": kind}


_POSTGRES = _database("postgres", "PostgreSQL", "postgresql")
_MYSQL = _database("mysql", "MySQL", "mariadb")
_CLICKHOUSE = _database("clickhouse", "ClickHouse", "clickhouses")
_SNOWFLAKE = _database("snowflake", "Snowflake")
_ORACLE = _database("oracle", "Oracle")
_SQLSERVER = _database("sqlserver", "SQL Server", "mssql")
_DUCKDB = _database("duckdb", "DuckDB") | {"location": "path", "suffixes": (".duckdb", ".ddb")}
_SQLITE = _database("sqlite", "SQLite")
_SQLITE |= {"extra": None, "location": "path", "suffixes": (".db", ".sqlite", ".sqlite3")}


def _create(connector: str, dialect: str, options: setu.Config) -> object:
    return resolve_name(f"setu_sql.{connector}")(resolve_name(f"setu_sql.{dialect}")(options))


def _source(
    database: dict[str, Any],
    description: str,
    connector: str = "source.source:SqlSource",
    policies: tuple[Any, ...] = (),
) -> setu.SourceSpec:
    kind = database["kind"]
    return setu.SourceSpec(
        **database,
        config=f"setu_sql.{kind}.config:{kind.title()}SourceConfig",
        description=description,
        create=partial(_create, connector, f"{kind}.source:{kind.title()}SourceDialect"),
        policies=("parts", "resume", "cursor", *policies),
        datasets=True,
    )


def _sink(database: dict[str, Any], loads: str = "", **given: Any) -> setu.SinkSpec:
    kind = database["kind"]
    usual: dict[str, Any] = {
        "description": f"Loads {loads}, committing rows and checkpoint together.",
        "create": partial(_create, "sink.sink:SqlSink", f"{kind}.sink:{kind.title()}SinkDialect"),
        "guarantee": "transactional",
    }
    return setu.SinkSpec(
        **database | usual | given,
        config=f"setu_sql.{kind}.config:{kind.title()}SinkConfig",
        modes=("append", "overwrite", "upsert", "merge", "scd2"),
        changes=True,
        replaces_children=True,
    )


@setu.hookimpl
def setu_plugins() -> list[setu.PluginSpec]:
    reads = "Reads the tables, views and queries of"
    return [
        _source(
            _POSTGRES,
            "Reads tables, views and queries with COPY, and changes from the log.",
            "postgres.range_hashes:PostgresSource",
            ("changes", "hashes", "wire"),
        ),
        _sink(_POSTGRES, "tables with COPY", namespaces=True),
        _source(
            _MYSQL,
            "Streams tables, views and queries, and changes from the binary log.",
            "mysql.changes.source:MysqlSource",
            ("changes",),
        ),
        _sink(_MYSQL, "tables with LOAD DATA"),
        _source(_CLICKHOUSE, f"{reads} ClickHouse as Arrow."),
        _sink(
            _CLICKHOUSE,
            description="Loads tables with Arrow, by steps that are safe to repeat.",
            create="setu_sql.clickhouse.sink:ClickhouseSink",
            guarantee="repeatable",
            commits_apart=True,
            commit_seconds=5.0,
        ),
        _source(_SNOWFLAKE, f"{reads} Snowflake as Arrow."),
        _sink(_SNOWFLAKE, "Parquet with COPY INTO", namespaces=True),
        _source(_ORACLE, f"{reads} an Oracle schema as Arrow."),
        _sink(_ORACLE, "tables with array inserts"),
        _source(_SQLSERVER, f"{reads} SQL Server as Arrow."),
        _sink(_SQLSERVER, "tables with bulk copy", namespaces=True),
        _source(_DUCKDB, f"{reads} a DuckDB file as Arrow."),
        _sink(
            _DUCKDB,
            "Arrow into a DuckDB file",
            namespaces=True,
            create="setu_sql.duckdb.sink:DuckdbSink",
            commit_seconds=2.0,  # when following too, which leaves the file to its readers
        ),
        _source(_SQLITE, f"{reads} a SQLite file."),
        _sink(_SQLITE, "tables in a SQLite file"),
    ]
