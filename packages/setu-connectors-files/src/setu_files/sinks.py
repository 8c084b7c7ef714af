"""What the file sinks declare."""

from __future__ import annotations

import os
from functools import partial
from typing import Literal

from pydantic import Field, PositiveInt, field_validator

import setu
from setu_files.storage import STANDARD, StorageConfig, handles

FORMULA = r"'*[=+\-@\t\r]"
"""How a formula begins, or text that looks like an escaped one, so that escaping can be undone."""


class FileSinkConfig(StorageConfig):
    max_rows: PositiveInt | None = Field(
        None, description="Cut the output into numbered files of at most this many rows."
    )
    max_bytes: PositiveInt | None = Field(
        None, description="Cut the output into numbered files of about this many bytes."
    )


class CsvSinkConfig(FileSinkConfig):
    delimiter: str | None = Field(None, description="One character. A comma, or a tab for .tsv.")
    escape_formulas: bool = Field(
        False, description="Put ' before text that a spreadsheet would take for a formula."
    )

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, given: str | None) -> str | None:
        delimiter = "\t" if given in ("tab", "\\t") else given
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise ValueError("give one character, or tab; not a quote or a line break")
        return delimiter


class JsonSinkConfig(FileSinkConfig):
    lines: bool | None = Field(
        None, description="One object a line, or else an array. By default only .json is an array."
    )
    merge_json_nulls: bool = Field(
        False, description="Write a JSON column's null like NULL, instead of rejecting its row."
    )


class ParquetSinkConfig(FileSinkConfig):
    codec: Literal["snappy", "zstd", "gzip", "lz4", "none"] = Field(
        "snappy", description="The compression inside the file."
    )


def is_folder(location: str) -> bool:
    """Whether a location can only mean a folder."""
    _, is_url, rest = location.partition("://")
    return location.endswith(("/", os.sep)) or (
        "/" not in rest if is_url else os.path.isdir(os.path.expanduser(location))
    )


_spec = partial(
    setu.SinkSpec,
    spi=1,
    category="file",
    location="path",
    modes=("append", "overwrite"),
    guarantee="repeatable",
)

SPECS = (
    _spec(
        kind="csv",
        display_name="CSV",
        description="Delimited text with a header, in UTF-8.",
        config=CsvSinkConfig,
        create="setu_files.write.csv:create",
        suffixes=(".csv", ".tsv"),
        claims=lambda location: location == STANDARD,
    ),
    _spec(
        kind="json",
        display_name="JSON",
        description="An array of objects, or one object a line.",
        config=JsonSinkConfig,
        create="setu_files.write.json:create",
        suffixes=(".json", ".jsonl", ".ndjson"),
        respells=("json",),
    ),
    _spec(
        kind="excel",
        display_name="Excel",
        description="A workbook with a sheet for each stream. Text is never a formula.",
        config=FileSinkConfig,
        create="setu_files.write.excel:create",
        suffixes=(".xlsx",),
    ),
    _spec(
        kind="parquet",
        display_name="Parquet",
        description="Typed, compressed columns. The default for a folder.",
        config=ParquetSinkConfig,
        create="setu_files.write.parquet:create",
        suffixes=(".parquet", ".pq"),
        claims=lambda location: is_folder(location) and handles(location),
    ),
)
