"""The options and the declarations that every table format shares."""

from __future__ import annotations

import re
from datetime import timedelta
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ByteSize, Field, field_validator

import setu
from setu_files.storage import STANDARD, StorageConfig

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def _listed(given: Any) -> Any:
    """Text is a list with commas, except those inside brackets."""
    if isinstance(given, dict):
        return {table: _listed(each) for table, each in given.items()}
    if isinstance(given, str):
        return [each.strip() for each in re.split(r",(?![^(]*\))", given) if each.strip()]
    return given


PerTable = Annotated[list[str] | dict[str, list[str]], BeforeValidator(_listed)]


class LakeConfig(StorageConfig):
    path: setu.Location = Field(
        min_length=1,
        description="The folder of the tables: a path, or an s3://, gs:// or az:// URL.",
    )

    @field_validator("path")
    @classmethod
    def _is_a_folder(cls, path: str) -> str:
        if path == STANDARD:
            raise ValueError("a table cannot go through a pipe; give a folder")
        return path


class LakeSinkConfig(LakeConfig):
    partition_by: PerTable = Field(
        [], description="The columns that partition a new table; or those of each table, by name."
    )
    sort_by: PerTable = Field(
        [], description="The columns that files are sorted by; or those of each table, by name."
    )
    file_size: ByteSize = Field(
        ByteSize(64 << 20), ge=1024, description="The size that data files come near, as in 128MB."
    )
    retention: str | None = Field(
        None,
        pattern=r"^\d{1,6}[smhd]$",
        description="Expire snapshots older than this, as in 7d or 12h. By default all are kept.",
    )
    nanoseconds: Literal["reject", "text"] = Field(
        "reject",
        description="Store nanosecond times as microseconds and reject finer ones, or as text.",
    )

    @property
    def retained(self) -> timedelta | None:
        given = self.retention
        return timedelta(seconds=int(given[:-1]) * _SECONDS[given[-1]]) if given else None


source_spec = partial(
    setu.SourceSpec, spi=1, category="lake", location="path", policies=("resume",)
)
sink_spec = partial(
    setu.SinkSpec,
    spi=1,
    category="lake",
    location="path",
    modes=("append", "overwrite", "upsert", "merge", "scd2"),
    guarantee="transactional",
    changes=True,
    commits_apart=True,
    commit_seconds=10.0,
    replaces_children=True,
)
