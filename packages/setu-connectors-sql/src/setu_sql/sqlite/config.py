"""The options of the SQLite connector. No driver is imported here."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

import setu
from setu_sql.config import (
    SinkConfig,
    SourceConfig,
    SubsetConfig,
    TriggerConfig,
    path_validator,
)


class SqliteConfig(setu.Config):
    path: setu.Location = Field(description="The file, as a path or as sqlite:///file.db.")
    _path = path_validator("sqlite", "sqlite:///shop.db")


class SqliteSourceConfig(SubsetConfig, SourceConfig, SqliteConfig):
    pass


class SqliteSinkConfig(TriggerConfig, SinkConfig, SqliteConfig):
    foreign_keys: Literal["check", "ignore"] = Field(
        "check",
        description="Whether Setu holds the rows to the tables' foreign keys, which SQLite itself "
        "enforces only for connections that ask.",
    )
