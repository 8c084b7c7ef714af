"""One file of a drop folder, judged by itself: its content's digest, its format and its rows."""

from __future__ import annotations

import hashlib
import io
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_files.compression import split_name
from setu_files.drop.ledger import Record
from setu_files.read import csv_file, json_file
from setu_files.read.content import FREE_BYTES, Content, Head, Piece, Table
from setu_files.read.decisions import is_plain_text
from setu_files.read.opening import Opener
from setu_files.sources import FORMATS, DropConfig, JsonConfig
from setu_files.storage import File, Storage

_LINE_ENDS = b"\n", b"\r"
_TIMES = {
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "time": pa.time64("us"),
}


@dataclass
class Sheet:
    """A file's table, or one of a workbook's. `types` are asked of it beside the options'."""

    content: Content
    table: Table
    types: dict[str, str] = field(default_factory=dict)


class Arrival:
    """`declared` gives the type that the options ask of a header."""

    def __init__(
        self,
        storage: Storage,
        config: DropConfig,
        file: File,
        name: str,
        declared: Callable[[str], str | None],
    ) -> None:
        self.file, self.name, self._storage, self._config = file, name, storage, config
        self._declared = declared
        suffix = split_name(file.path)[1]
        known = (kind for kind, each in FORMATS.items() if suffix in each.suffixes)
        self.kind: str = config.read_as or next(known, "")
        self._opener = Opener(storage, self.kind == "parquet", self.kind == "excel")

    @cached_property
    def digest(self) -> str:
        return self._digest(self.file.size)

    def _digest(self, size: int) -> str:
        with self._storage.open_raw(self.file.path) as file:
            return hashlib.file_digest(io.BufferedReader(Head(file, size)), "sha256").hexdigest()[
                :32
            ]

    def extends(self, earlier: Record) -> bool:
        """Whether it is that file with more lines."""
        text = self.kind in ("csv", "json") and not split_name(self.file.path)[2]
        longer = text and earlier.size < self.file.size
        return longer and self._digest(earlier.size) == earlier.digest

    @cached_property
    def sheets(self) -> list[Sheet]:
        """Raises if the file cannot be read."""
        config = self._config
        content = self._opener.content(self.file, FREE_BYTES, config.max_expansion)
        if not self.kind:
            raise content.error(
                "its name shows no format that Setu reads; rename it, or give read_as"
            )
        contents = [content]
        if self.kind == "excel":
            from setu_files.read import excel_file  # noqa: PLC0415 (start-up time)

            names = excel_file.sheets(content)
            wanted = [n for n in names if (config.sheet or n).casefold() == n.casefold()]
            if not wanted:
                raise content.error(f"has no sheet {config.sheet!r}, only {', '.join(names)}")
            contents = [replace(content, sheet=name) for name in wanted]
        sheets = [Sheet(each, self._scan(each, {})) for each in contents]
        for sheet in sheets:
            if sheet.table.problems:
                raise setu.FatalError(*sheet.table.problems)
        if not any(sheet.table.schema or sheet.table.may_be_bare for sheet in sheets):
            raise content.error("is empty; export it again, or remove it")
        return [sheet for sheet in sheets if sheet.table.schema]

    def retype(self, sheet: Sheet, types: Mapping[str, str]) -> None:
        sheet.types |= types
        sheet.table = self._scan(sheet.content, sheet.types)

    def time_type(self, sheet: Sheet, header: str, usual: pa.Field) -> str | None:
        """JSON has only strings for dates: the word for a type that holds these, if one is due."""
        own = sheet.table.schema.field(header)
        if self.kind != "json" or not (is_plain_text(own) and pa.types.is_temporal(usual.type)):
            return None
        for word, kind in _TIMES.items():
            if not any(setu.fit(each, kind)[1] for each in _values(sheet, header)):
                return word
        return None

    def has_digits(self, sheet: Sheet, header: str) -> bool:
        texts = _values(sheet, header)
        return any(pc.any(pc.match_substring_regex(each, "[0-9]")).as_py() for each in texts)

    def _scan(self, content: Content, types: Mapping[str, str]) -> Table:
        config = self._config
        content = replace(content, declared=lambda name: types.get(name) or self._declared(name))
        if self.kind == "json":
            shared = config.model_dump(include=set(JsonConfig.model_fields))
            return json_file.scan([content], JsonConfig.model_construct(**shared), "")
        if self.kind == "parquet":
            from setu_files.read import parquet_file  # noqa: PLC0415 (start-up time)

            return parquet_file.scan([content], config, "")
        if self.kind == "excel":
            from setu_files.read import excel_file  # noqa: PLC0415 (start-up time)

            return excel_file.scan([content], config, self._opener.folder())
        return csv_file.scan([content], config, "", own_marks=True)

    def pieces(self, sheet: Sheet, schema: pa.Schema, loaded_bytes: int) -> Iterator[Piece]:
        """The sheet's rows and rejects, without those in the bytes that were loaded earlier."""
        rows, rejects = 0, Counter[str]()
        if loaded_bytes:
            whole = self._whole_lines(loaded_bytes)
            rows, rejects = self._delivered(sheet, whole)
            if whole < loaded_bytes and self._delivered(sheet, loaded_bytes)[0] > rows:
                reason = (
                    f"{self.name}: row {rows + 1:,} was first loaded before it was complete; "
                    "delete that row from the destination, and raise settle_seconds"
                )
                cut = setu.Rejected({"file": self.file.path}, (reason,), raw=True)
                yield Piece(0, pa.RecordBatch.from_pylist([], schema), (cut,))
        for piece in sheet.table.read(0, 0, schema):
            new = []
            for each in piece.rejected:
                rejects[repr(each.row)] -= 1
                new += [each] * (rejects[repr(each.row)] < 0)
            yield Piece(0, piece.data.slice(min(rows, len(piece.data))), tuple(new))
            rows = max(rows - len(piece.data), 0)

    def _whole_lines(self, size: int) -> int:
        """How many of the first `size` bytes are in lines that have not grown since."""
        with self._storage.open_raw(self.file.path) as file:
            file.seek(start := max(size - (1 << 20), 0))
            before, after = file.read(size - start), file.read(2)
        if self.kind == "json" or after.lstrip(b"\0").startswith(_LINE_ENDS):
            return size
        end = max(map(before.rfind, _LINE_ENDS)) + 1
        return start + end + (before[end : end + 1] == b"\0" and end % 2 != start % 2)

    def _delivered(self, sheet: Sheet, size: int) -> tuple[int, Counter[str]]:
        table = self._scan(replace(sheet.content, open=partial(self._head, size)), sheet.types)
        if table.rows and not set(table.schema.names) <= set(sheet.table.schema.names):
            raise sheet.content.error(
                "has grown since it was loaded, and now shows other columns; "
                "put its new lines in a file of their own"
            )
        rows, rejects = 0, Counter[str]()
        for piece in table.read(0, 0, table.schema):
            rows += len(piece.data)
            rejects.update(repr(each.row) for each in piece.rejected)
        return rows, rejects

    @contextmanager
    def _head(self, size: int) -> Iterator[BinaryIO]:
        with self._storage.open_raw(self.file.path) as file:
            yield io.BufferedReader(Head(file, size))

    def close(self) -> None:
        self._opener.close()


def _values(sheet: Sheet, header: str) -> Iterator[pa.Array]:
    pieces = sheet.table.read(0, 0, pa.schema([sheet.table.schema.field(header)]))
    return (piece.data.column(0) for piece in pieces)
