"""The options of the ClickHouse connector. No driver is imported here."""

from __future__ import annotations

from pydantic import Field

import setu
from setu_sql.config import (
    ParallelSourceConfig,
    RowSecurityConfig,
    SchemaSinkConfig,
    url_validator,
)


class ClickhouseConfig(setu.Config):
    url: setu.Url = Field(
        description="clickhouse://user:password@host:8123/database, or clickhouses:// for TLS, "
        "with any of the parameters ca_cert, client_cert and client_cert_key."
    )
    _url = url_validator(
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
