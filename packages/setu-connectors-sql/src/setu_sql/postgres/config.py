"""The options of the PostgreSQL connector. No driver is imported here."""

from __future__ import annotations

import re
from typing import Any

from pydantic import Field, field_validator

import setu
from setu_sql.config import (
    ParallelSourceConfig,
    RowSecurityConfig,
    SchemaSinkConfig,
    SubsetConfig,
    TriggerConfig,
)
from setu_sql.urls import is_libpq_parameter

_POSTGRES_SCHEME = re.compile(r"(?i)^postgres(ql)?(\+\w+)?://")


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


class PostgresSinkConfig(TriggerConfig, SchemaSinkConfig, PostgresConfig):
    pass
