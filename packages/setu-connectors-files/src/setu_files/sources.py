"""The options and specs of the file sources."""

from __future__ import annotations

import codecs
import os
import re
import zipfile
from functools import partial
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

import setu
from setu_files.compression import split_name
from setu_files.storage import STANDARD, StorageConfig, scheme_of

_TYPE = re.compile(
    r"text|integer|float|boolean|date|time|timestamp|timestamptz"
    r"|decimal(\(([1-9]|[12]\d|3[0-8]), ?([12]?\d|3[0-8])\))?"
)
_DELIMITERS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}


class ReadConfig(StorageConfig):
    suffixes: ClassVar[tuple[str, ...]]

    file_column: str | None = Field(None, description="Add a column with each row's file name.")
    modified_column: str | None = Field(
        None, description="Add a column of the file's time. As the cursor, it picks up new files."
    )
    max_expansion: int = Field(
        500, ge=1, description="How many times its stored size a file may unpack to, past 64 MB."
    )


class TypedConfig(ReadConfig):
    """For formats that have no schema of their own."""

    types: dict[str, str] = Field(
        {},
        description="Column types, as a mapping or `zip:text,price:decimal(10,2)`. "
        "A type alone, or the name `*`, applies to every other column.",
    )
    date_format: str | None = Field(
        None, description="How dates are written, such as %d/%m/%Y. A time may follow the date."
    )
    decimal_mark: Literal[".", ","] | None = Field(None, description="The mark before a fraction.")

    @field_validator("types", mode="before", json_schema_input_type=dict[str, str] | str)
    @classmethod
    def _split_types(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        pairs = (pair.rpartition(":") for pair in re.split(r",(?! ?\d+\))", value))
        return {name.strip() or "*": kind.strip() for name, _, kind in pairs}

    @field_validator("types")
    @classmethod
    def _known_types(cls, types: dict[str, str]) -> dict[str, str]:
        for kind in types.values():
            if not _TYPE.fullmatch(kind):
                raise ValueError(
                    f"{kind!r} is not a type; choose from text, integer, decimal, decimal(P,S), "
                    "float, boolean, date, time, timestamp and timestamptz"
                )
        return types

    @field_validator("date_format")
    @classmethod
    def _date_part(cls, value: str | None) -> str | None:
        if value is None:
            return None
        date = re.split(r"[ T]%[HI]", value)[0].replace("%B", "%b")
        codes = "".join(sorted(re.findall("%(.?)", date.lower().replace("%b", "%m"))))
        if codes != "dmy" or re.search("%[DM]", date):
            raise ValueError("give the day (%d), month (%m, %b) and year (%Y, %y), as in %d/%m/%Y")
        return date


class EncodedConfig(TypedConfig):
    encoding: str = Field("utf-8", description="The text encoding, such as cp1252 or utf-16.")

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError(f"{name!r} is not an encoding; try cp1252 or utf-16") from None
        return codecs.lookup(name).name


class GridConfig(TypedConfig):
    """For rows of cells under a header."""

    header: bool | None = Field(None, description="Whether the first row names the columns.")
    skip_rows: int | None = Field(None, ge=0, description="Lines above the header.")
    skip_footer: int | None = Field(
        None, ge=0, le=1000, description="Lines to leave out at the end."
    )
    null_words: tuple[str, ...] = Field((), description="Words that mean NULL, such as `NA,-`.")
    keep_blank_rows: bool | None = Field(
        None, description="Keep rows with no values, as NULLs. By default, only with one column."
    )

    @field_validator("null_words", mode="before", json_schema_input_type=list[str] | str)
    @classmethod
    def _split_words(cls, value: Any) -> Any:
        return str(value).split(",") if isinstance(value, str | int) else value


class CsvConfig(GridConfig, EncodedConfig):
    suffixes: ClassVar[tuple[str, ...]] = (".csv", ".tsv", ".psv", ".tab", ".txt")

    delimiter: str | None = Field(None, description="One character, or `tab`.")
    quote: Literal['"', "'", "none"] = Field('"', description="The mark around a quoted field.")
    escape: Literal["\\"] | None = Field(None, description="Takes the next character literally.")
    trim: bool | None = Field(None, description="Drop the spaces around each delimiter.")
    escape_formulas: bool = Field(
        False, description="Take off the ' that the destination option of this name adds."
    )

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, value: str | None) -> str | None:
        value = value and _DELIMITERS.get(value.lower(), value)
        if value is not None and not re.fullmatch(r"(?![\w\r\n\"'\\])[\x01-\x7f]", value):
            raise ValueError("give one ASCII mark, such as ; or |, or the word tab")
        return value


class JsonConfig(EncodedConfig):
    suffixes = (".json", ".jsonl", ".ndjson")

    records: str | None = Field(None, description="The path to the records, such as data.items.")

    @model_validator(mode="after")
    def _spellings_need_types(self) -> Self:
        if (self.date_format or self.decimal_mark) and not self.types:
            raise ValueError(
                "JSON strings stay text, so date_format and decimal_mark need types, as in day:date"
            )
        return self


class ExcelConfig(GridConfig):
    suffixes: ClassVar[tuple[str, ...]] = (".xlsx", ".xlsm", ".xls", ".ods")

    uncalculated_formulas: Literal["stop", "null"] = Field(
        "stop", description="What a formula with no saved result does: stop the run, or give NULL."
    )


class ParquetConfig(ReadConfig):
    suffixes: ClassVar[tuple[str, ...]] = (".parquet", ".pq")

    cut_nanoseconds: bool = Field(False, description="Read INT96 timestamps to the microsecond.")


FORMATS: dict[str, type[ReadConfig]] = {
    "csv": CsvConfig,
    "json": JsonConfig,
    "parquet": ParquetConfig,
    "excel": ExcelConfig,
}


class DropConfig(CsvConfig, ExcelConfig, ParquetConfig):
    """Each option applies to the files whose format has it."""

    records: str | None = Field(None, description="The path to a JSON file's records.")
    sheet: str | None = Field(None, description="The one sheet to read of each workbook.")
    read_as: Literal["csv", "json", "parquet", "excel"] | None = Field(
        None, description="The format of every file, whatever its suffix."
    )
    aliases: dict[str, str] = Field(
        {}, description="Other headers for a column, as a mapping or `Qty:quantity,Menge:quantity`."
    )
    settle_seconds: float = Field(
        2, ge=0, le=3600, description="How long a file must stay unchanged to count as complete."
    )
    done_folder: setu.Location | None = Field(None, description="Move loaded files there.")
    failed_folder: setu.Location | None = Field(
        None, description="Move unreadable files there, each with its reason."
    )

    @field_validator("aliases", mode="before", json_schema_input_type=dict[str, str] | str)
    @classmethod
    def _split_aliases(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        pairs = [[side.strip() for side in pair.rsplit(":", 1)] for pair in value.split(",")]
        if not all(len(pair) == 2 and all(pair) for pair in pairs):
            raise ValueError("give HEADER:COLUMN pairs, as in Qty:quantity,Menge:quantity")
        return dict(pairs)

    @field_validator("done_folder", "failed_folder")
    @classmethod
    def _absolute_folder(cls, folder: str | None) -> str | None:
        return cls._absolute(folder).rstrip("/") if folder else None

    @model_validator(mode="after")
    def _folders_are_apart(self) -> Self:
        if self.path == STANDARD:
            raise ValueError("standard input is no folder; give a folder or a glob")
        for folder in filter(None, (self.done_folder, self.failed_folder)):
            if scheme_of(folder) != scheme_of(self.path):
                raise ValueError(f"{folder} must be on the same kind of storage as {self.path}")
            if f"{self.path}/".startswith(f"{folder}/"):
                raise ValueError(f"{folder} holds the files to load; give a folder in or beside it")
        return self


def is_hidden(relative: str) -> bool:
    """Also Setu's own files, and the lock that Excel leaves beside an open workbook."""
    return any(
        part.startswith((".", "_setu", "_SUCCESS", "_temporary", "__MACOSX", "~$"))
        for part in relative.split("/")
    )


def _claims(config: type[ReadConfig], location: str) -> bool:
    """Standard input is CSV; a local folder or a bare zip goes by the files in it."""
    if location == STANDARD:
        return config is CsvConfig
    location = os.path.expanduser(location.removeprefix("file://"))
    names: list[str] = []
    if split_name(location)[2] == "zip" and zipfile.is_zipfile(location):
        with zipfile.ZipFile(location) as archive:
            names = archive.namelist()
    for folder, folders, files in os.walk(location.removesuffix("*")):
        if "setu-blob.json" in files:
            return False
        iceberg = folder.endswith("metadata") and any(n.endswith(".avro") for n in files)
        if iceberg or "_delta_log" in folders:
            return False  # a lake table's files hold its deleted rows too
        folders[:] = [name for name in folders if not is_hidden(name)]
        names += files
    found = {split_name(name)[1] for name in names if not is_hidden(name)}
    return bool(found.intersection(config.suffixes) - {".txt"})


def _spec(kind: str, name: str, config: type[ReadConfig], description: str) -> setu.SourceSpec:
    return setu.SourceSpec(
        kind=kind,
        spi=1,
        display_name=name,
        description=description,
        category="file",
        config=config,
        create=f"setu_files.read.{kind}_file:source",
        location="path",
        suffixes=config.suffixes,
        claims=partial(_claims, config),
        policies=("parts", "resume"),
    )


SPECS = (
    _spec("csv", "CSV", CsvConfig, "Delimited text, with its layout and exact types worked out."),
    _spec("json", "JSON", JsonConfig, "An array, lines, one object, or records under a path."),
    _spec("parquet", "Parquet", ParquetConfig, "Parquet files, with their types and key."),
    _spec("excel", "Excel", ExcelConfig, "A workbook, with each sheet as a stream."),
    setu.SourceSpec(
        kind="drop",
        spi=1,
        display_name="Drop folder",
        description="Files of any format that keep arriving, each loaded once, by its content.",
        category="file",
        config=DropConfig,
        create="setu_files.drop.source:DropFolder",
        location="path",
        policies=("new files",),
    ),
)
