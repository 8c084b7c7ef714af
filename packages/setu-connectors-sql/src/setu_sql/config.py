"""The SQL connectors' options. No driver is imported here."""

from __future__ import annotations

import os
import re
from typing import Any, Literal
from zoneinfo import available_timezones

from pydantic import Field, field_validator

import setu
from setu_sql.choices import Choice
from setu_sql.urls import ORACLE_PARAMETERS, is_libpq_parameter

_POSTGRES_SCHEME = re.compile(r"(?i)^postgres(ql)?(\+\w+)?://")


def _url_validator(scheme: str, rest: str, example: str, *after_password: str) -> Any:
    """Drops a driver's name from the scheme, escapes the password, and checks the URL's form."""

    def normalize(url: Any) -> Any:
        if not isinstance(url, str):
            return url
        url = re.sub(rf"(?i)^({scheme})(\+\w+)?://", lambda found: f"{found[1].lower()}://", url)
        url = setu.escape_url(re.sub("^mssql:", "sqlserver:", url), after_password.__contains__)
        if not re.fullmatch(rf"(?:{scheme})://{rest}(\?.*)?", url):
            raise ValueError(f"write it as {example}")
        return url

    return field_validator("url", mode="before")(normalize)


class SourceConfig(setu.Config):
    """The options of every SQL source."""

    cursor_zone: str | None = Field(
        None,
        description="The time zone in which a cursor without one is written, such as UTC or "
        "Europe/Berlin. By default any zone is allowed for, and up to a day is read again.",
    )

    @field_validator("cursor_zone")
    @classmethod
    def _known_zone(cls, name: str | None) -> str | None:
        if name is not None and name not in (known := available_timezones()):
            raise ValueError(f"no such time zone; {setu.suggest(name, known)}")
        return name


class ParallelSourceConfig(SourceConfig):
    """The options of a source whose dialect has `boundaries`."""

    part_rows: int = Field(
        250_000, ge=1, description="The fewest rows worth a part of their own, to read in parallel."
    )


class SubsetConfig(setu.Config):
    """The options of a source whose dialect has `row_hash`."""

    subset: tuple[str, ...] = Field(
        (),
        description="Read only some rows, those that belong to them, and all that these refer to. "
        "Each is TABLE:N%, TABLE:CONDITION or TABLE:all.",
    )

    @field_validator("subset", mode="before")
    @classmethod
    def _listed(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @field_validator("subset")
    @classmethod
    def _each_a_choice(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        for each in given:
            Choice.parse(each)
        return given


class RowSecurityConfig(setu.Config):
    """The options of a source whose database can hide rows from a user."""

    row_security: Literal["stop", "visible"] = Field(
        "stop",
        description="What to do where row-level security applies to this user: stop, or take the "
        "visible rows for the whole table.",
    )


class ZoneOffsetConfig(setu.Config):
    """The options of a source whose database stores a zone with each timestamp."""

    zone_offsets: Literal["stop", "utc"] = Field(
        "stop",
        description="What to do at a timestamp that is stored with a zone other than UTC: stop, "
        "or read its instant and drop the zone.",
    )


class SinkConfig(setu.Config):
    """The options of every SQL sink."""

    checkpoints: Literal["destination", "local"] = Field(
        "destination",
        description="Where a run's progress is kept. With local, Setu creates no checkpoint "
        "tables in the destination, and a crash may repeat rows.",
    )


class SchemaSinkConfig(SinkConfig):
    """The options of every SQL sink whose database has schemas."""

    checkpoint_schema: str | None = Field(
        None,
        min_length=1,
        description="The schema for Setu's checkpoint and staging tables. By default checkpoints "
        "go in the connection's default schema, and staging beside its target.",
    )


class PostgresConfig(setu.Config):
    url: setu.Url = Field(
        description="postgresql://user:password@host:5432/database, with any libpq parameters."
    )

    @field_validator("url", mode="before")
    @classmethod
    def _as_libpq_reads_it(cls, url: Any) -> Any:
        if not isinstance(url, str):
            return url
        if not _POSTGRES_SCHEME.match(url):
            raise ValueError("write it as postgresql://user:password@host:5432/database")
        return setu.escape_url(_POSTGRES_SCHEME.sub("postgresql://", url), is_libpq_parameter)


class PostgresSourceConfig(SubsetConfig, RowSecurityConfig, ParallelSourceConfig, PostgresConfig):
    pass


class PostgresSinkConfig(SchemaSinkConfig, PostgresConfig):
    pass


class MysqlConfig(setu.Config):
    url: setu.Url = Field(
        description="mysql://user:password@host:3306/database, with any of the parameters "
        "ssl-mode, ssl-ca, ssl-cert, ssl-key and socket."
    )
    _url = _url_validator(
        "mysql|mariadb", "[^/]*/[^/?]+", "mysql://user:password@host:3306/database"
    )


class MysqlSourceConfig(SubsetConfig, ParallelSourceConfig, MysqlConfig):
    zero_dates: Literal["reject", "null"] = Field(
        "reject",
        description="What becomes of a date that is no day, such as 0000-00-00 or 2022-11-00: its "
        "row is rejected, or it is read as NULL.",
    )


class MysqlSinkConfig(SchemaSinkConfig, MysqlConfig):
    pass


class ClickhouseConfig(setu.Config):
    url: setu.Url = Field(
        description="clickhouse://user:password@host:8123/database, or clickhouses:// for TLS, "
        "with any of the parameters ca_cert, client_cert and client_cert_key."
    )
    _url = _url_validator(
        "clickhouses?", r"[^/?]+/[^/?]+", "clickhouse://user:password@host:8123/database"
    )


class ClickhouseSourceConfig(RowSecurityConfig, ParallelSourceConfig, ClickhouseConfig):
    part_rows: int = Field(
        1_000_000, ge=1, description="The fewest rows worth a part of their own."
    )
    binary_columns: tuple[str, ...] = Field(
        (), description="The names of String columns that hold bytes, and not UTF-8 text."
    )


class ClickhouseSinkConfig(SchemaSinkConfig, ClickhouseConfig):
    pass


class SnowflakeConfig(setu.Config):
    url: setu.Url = Field(
        description="snowflake://user:password@account/database/schema, with any of the "
        "parameters warehouse, role and endpoint. The schema is PUBLIC by default."
    )
    private_key: setu.Secret | None = Field(
        None, description="For key-pair login: the private key as PEM text."
    )
    private_key_file: setu.Location | None = Field(
        None, description="For key-pair login: the path of the private key's PEM file."
    )
    private_key_password: setu.Secret | None = Field(
        None, description="The passphrase of an encrypted private key."
    )
    _url = _url_validator(
        "snowflake",
        r"[^/?]+@[\w.-]+/[^/?]+(/[^/?]*)?",
        "snowflake://user:password@account/database/schema",
    )


class SnowflakeSourceConfig(
    ZoneOffsetConfig, RowSecurityConfig, ParallelSourceConfig, SnowflakeConfig
):
    part_rows: int = Field(
        1_000_000, ge=1, description="The fewest rows worth a part of their own."
    )
    nanoseconds: bool = Field(
        False,
        description="Read times and timestamps in nanoseconds, which reach from 1677 to 2262. "
        "By default they are read in microseconds, and a row with a finer one is rejected.",
    )


class SnowflakeSinkConfig(SchemaSinkConfig, SnowflakeConfig):
    pass


class NanosecondSourceConfig(ZoneOffsetConfig, RowSecurityConfig, ParallelSourceConfig):
    """The options of a source whose times can be finer than a microsecond."""

    nanoseconds: Literal["keep", "cut"] = Field(
        "keep",
        description="What becomes of a column with more than six digits after the second: it keeps "
        "them, and holds the years 1678 to 2261 only, or it is cut to microseconds.",
    )


class OracleConfig(setu.Config):
    url: setu.Url = Field(
        description="oracle://user:password@host:1521/service, with any of the parameters schema, "
        "protocol, wallet_location and wallet_password."
    )
    _url = _url_validator(
        "oracle",
        "[^/]+@[^/@]+/[^/?]+",
        "oracle://user:password@host:1521/service",
        *ORACLE_PARAMETERS,
    )


class OracleSourceConfig(NanosecondSourceConfig, OracleConfig):
    pass


class OracleSinkConfig(SchemaSinkConfig, OracleConfig):
    empty_values: Literal["reject", "null"] = Field(
        "reject",
        description="What becomes of empty text or bytes, which Oracle stores as NULL: the row is "
        "rejected, or the value is written as NULL.",
    )
    text_type: Literal["varchar2", "clob"] = Field(
        "varchar2",
        description="The type of new text columns. VARCHAR2 rejects a value of over 4,000 bytes. "
        "CLOB takes any, and cannot be sorted, grouped or joined on.",
    )


class SqlserverConfig(setu.Config):
    url: setu.Url = Field(
        description="sqlserver://user:password@host:1433/database, with any of the parameters "
        "Encrypt, TrustServerCertificate, HostNameInCertificate, Authentication and others."
    )
    _url = _url_validator(
        "sqlserver|mssql", r"[^/]*[^/@]/[^/?]+", "sqlserver://user:password@host:1433/database"
    )


class SqlserverSourceConfig(NanosecondSourceConfig, SqlserverConfig):
    pass


class SqlserverSinkConfig(SchemaSinkConfig, SqlserverConfig):
    pass


def _path_validator(scheme: str, example: str) -> Any:
    """The path identifies the database in saved state, so it is made canonical."""

    def absolute(path: str) -> str:
        if url := re.match(rf"(?is){scheme}(?:\+\w+)?:///?(.*)", path):
            path = url[1]
        if path in ("", ":memory:"):
            raise ValueError(f"name a file, as in {example}")
        return os.path.realpath(os.path.expanduser(path))

    return field_validator("path")(absolute)


class DuckdbConfig(setu.Config):
    path: setu.Location = Field(description="The file, as a path or as duckdb:///file.duckdb.")
    lock_seconds: float = Field(
        60,
        ge=0,
        description="How long each try waits for another process to close the file.",
    )
    _path = _path_validator("duckdb", "duckdb:///analytics.duckdb")

    @field_validator("path")
    @classmethod
    def _no_parameters(cls, path: str) -> str:
        if "?" in path:
            raise ValueError("DuckDB takes no ? in a path; give settings as options")
        return path


class DuckdbSourceConfig(SourceConfig, DuckdbConfig):
    pass


class DuckdbSinkConfig(SchemaSinkConfig, DuckdbConfig):
    pass


class SqliteConfig(setu.Config):
    path: setu.Location = Field(description="The file, as a path or as sqlite:///file.db.")
    _path = _path_validator("sqlite", "sqlite:///shop.db")


class SqliteSourceConfig(SubsetConfig, SourceConfig, SqliteConfig):
    pass


class SqliteSinkConfig(SinkConfig, SqliteConfig):
    foreign_keys: Literal["check", "ignore"] = Field(
        "check",
        description="Whether Setu holds the rows to the tables' foreign keys, which SQLite itself "
        "enforces only for connections that ask.",
    )
