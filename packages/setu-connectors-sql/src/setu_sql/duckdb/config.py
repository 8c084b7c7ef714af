"""The options of the DuckDB connector. No driver is imported here."""

from __future__ import annotations

from pydantic import Field, field_validator

import setu
from setu_sql.config import (
    SchemaSinkConfig,
    SourceConfig,
    path_validator,
)


class DuckdbConfig(setu.Config):
    path: setu.Location = Field(description="The file, as a path or as duckdb:///file.duckdb.")
    lock_seconds: float = Field(
        60,
        ge=0,
        description="How long each try waits for another process to close the file.",
    )
    _path = path_validator("duckdb", "duckdb:///analytics.duckdb")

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
