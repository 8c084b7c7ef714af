"""The options of the Snowflake connector. No driver is imported here."""

from __future__ import annotations

from pydantic import Field

import setu
from setu_sql.config import (
    ParallelSourceConfig,
    RowSecurityConfig,
    SchemaSinkConfig,
    ZoneOffsetConfig,
    url_validator,
)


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
    _url = url_validator(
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
