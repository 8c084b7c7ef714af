"""The first pass over a CSV file: its blocks, its faults and the shapes in each column."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
from pyarrow import csv

from setu_files.read.content import MAX_ROW_BYTES, Content
from setu_files.read.csv_confirm import STRICT_ROWS, KnownRows, known_rows, matches
from setu_files.read.csv_layout import BOM, DoubtfulLayoutError, Layout, find_layout
from setu_files.read.csv_syntax import (
    EOL,
    CheckedRows,
    Dialect,
    UnclosedQuoteError,
    count_lines,
    whole_lines,
    with_line_end,
)
from setu_files.read.decisions import ColumnProfile
from setu_files.sources import CsvConfig

HEAD_BYTES, BLOCK_BYTES, CHUNK_BYTES = 256 << 10, 1 << 20, 16 << 20
"""A block is parsed at once, within the processor's cache; a chunk of them is confirmed at once."""
_TAIL_BYTES = 4096
_TOO_LONG = (
    f"a row is longer than the limit of {MAX_ROW_BYTES >> 20} MB; look for a quote that is "
    "never closed, or give quote=none"
)


@dataclass(frozen=True)
class Block:
    """Whole records. If `clean`, all are sound and Arrow can take them as they are."""

    start: int
    size: int
    clean: bool


@dataclass
class CsvFile:
    content: Content
    config: CsvConfig
    layout: Layout
    all_quoted: bool
    profiles: list[ColumnProfile]
    blocks: list[Block] = field(default_factory=list)
    faults: int = 0
    separator_rows: int = 0
    parsed_rows: int = 0
    parsed_bytes: int = 0
    multiline: bool = False
    tail: bytes = b""
    strict: bool = False
    """Whether all its sound rows so far match `STRICT_ROWS`, which every CSV parser reads alike."""

    @property
    def rows(self) -> int:
        """An estimate, from the blocks that were parsed."""
        size = sum(block.size for block in self.blocks)
        return size and round(size * self.parsed_rows / self.parsed_bytes)

    @property
    def keeps_blank(self) -> bool:
        keep = self.config.keep_blank_rows
        return len(self.profiles) == 1 if keep is None else keep

    def check_rows(self, data: bytes, last: bool = True) -> CheckedRows:
        dialect, width = self.layout.dialect, len(self.profiles)
        return dialect.check_rows(data, width, self.keeps_blank, last, self.layout.all_quoted)

    def known(self) -> KnownRows | None:
        dialect, words = self.layout.dialect, self.config.null_words
        style = self.all_quoted, self.keeps_blank, self.strict
        return known_rows(dialect, self.profiles, words, *style)

    def parse(self, rows: bytes, types: Mapping[int, pa.DataType], final: bool) -> pa.Table:
        """The columns at some indices. Only the `final` pass knows what "" stands for."""
        dialect, named = self.layout.dialect, {str(i): kind for i, kind in types.items()}
        quoted_nulls = final and self.all_quoted
        return csv.read_csv(
            # Arrow drops a byte-order mark, even one that begins a value.
            pa.BufferReader(BOM + rows if rows.startswith(BOM) else rows),
            csv.ReadOptions(
                column_names=[str(index) for index in range(len(self.profiles))],
                block_size=len(rows) + len(BOM) + 1,
                use_threads=False,
            ),
            csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=dialect.quote or False,
                escape_char=dialect.escape or False,
                newlines_in_values=True,
                ignore_empty_lines=False,
            ),
            csv.ConvertOptions(
                column_types=named,
                include_columns=list(named),
                null_values=["", *self.config.null_words],
                strings_can_be_null=True,
                quoted_strings_can_be_null=quoted_nulls,
                check_utf8=False,
            ),
        )


def line_at(content: Content, encoding: str, offset: int) -> int:
    line, previous = 1, b""
    with content.utf8(encoding) as stream:
        while offset and (data := stream.read(min(offset, BLOCK_BYTES))):
            line += count_lines(data) - (previous + data[:1] == b"\r\n")
            offset, previous = offset - len(data), data[-1:]
    return line


def scan_file(content: Content, config: CsvConfig, pool: Executor, cells: bool) -> CsvFile:
    if (encoding := content.encoding(config.encoding)) != config.encoding:
        config = config.model_copy(update={"encoding": encoding})
    end = _footer_start(content, config) if config.skip_footer else None
    try:
        with content.utf8(config.encoding, end=end) as stream:
            layout, head = _layout(content, stream, config, cells)
            profiles = [ColumnProfile() for _ in layout.names]
            file = CsvFile(content, config, layout, layout.all_quoted, profiles)
            file.strict = layout.dialect == Dialect()
            if profiles:
                _scan_rows(file, head[layout.start :], stream, pool)
    except UnclosedQuoteError as error:
        raise content.error(
            "a quote opens here and is never closed; mend it, or give quote=none or escape=\\",
            line_at(content, config.encoding, error.offset),
        ) from None
    except DoubtfulLayoutError as error:
        line = line_at(content, config.encoding, error.offset)
        raise content.error(
            "a table seems to begin here, but the lines above could be data too; "
            f"give skip_rows={line - 1} to leave them out, or skip_rows=0 to read from the top",
            line,
        ) from None
    return file


def _footer_start(content: Content, config: CsvConfig) -> int:
    """Where the last `skip_footer` lines that hold anything begin."""
    size, tail = 0, b""
    with content.utf8(config.encoding) as stream:
        while data := stream.read(CHUNK_BYTES):
            size, tail = size + len(data), tail[-CHUNK_BYTES:] + data
    end = len(tail)
    for _ in range(config.skip_footer or 0):
        while end and tail[end - 1] in b" \t\r\n,;|":
            end -= 1
        newline = tail.rfind(b"\n", 0, end) + 1
        end = max(newline, tail.rfind(b"\r", newline, end) + 1)
    if not end:
        raise content.error("skip_footer leaves nothing to read; give a smaller number")
    return size - len(tail) + end


def _layout(content: Content, stream: Any, config: CsvConfig, cells: bool) -> tuple[Layout, bytes]:
    """The layout, and the bytes that were read to find it."""
    head = b""
    while True:
        size = max(HEAD_BYTES, 3 * len(head))
        head += (more := stream.read(size))
        content.check_format(head)
        last = len(more) < size
        lines = with_line_end(head) if last else head[: whole_lines(head)]
        _check_text(content, config, lines, 0)
        layout = find_layout(lines, config, cells)
        content.check_width(len(layout.names))
        if last or (layout.names and layout.start < len(lines)):
            break
        if len(head) >= MAX_ROW_BYTES:
            raise content.error(_TOO_LONG, line_at(content, config.encoding, layout.start))
    start = lines[:1000].removeprefix(BOM).lstrip().lower()
    if "\0" in "".join(layout.names):
        raise content.undecodable(config.encoding, UnicodeError())
    if not config.delimiter and start.startswith((b'{"', b"[{", b"{\n", b"[\n", b"{\r", b"[\r")):
        raise content.error("its content is JSON; give kind=json, or a delimiter if it is not")
    if not config.delimiter and start.startswith((b"<!doctype", b"<html", b"<?xml")):
        raise content.error("its content is a web page or XML; export the data as CSV")
    # Without this, a header that does not parse would pass for a title or an empty file.
    first = layout.start if layout.names else len(lines)
    skip = len(BOM) * lines.startswith(BOM)
    if config.skip_rows is None:
        try:
            faults = layout.dialect.check_rows(lines[skip:first], 1, False, True).faults
        except UnclosedQuoteError as error:
            raise UnclosedQuoteError(skip + error.offset) from None
        for at, text, reason in faults:
            if "quote" in reason and not text.lower().startswith(b'"sep='):
                raise content.error(reason, count_lines(lines, skip + at) + 1)
    return layout, head


def _check_text(content: Content, config: CsvConfig, data: bytes, offset: int) -> None:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        line = line_at(content, config.encoding, offset + error.start)
        raise content.undecodable(config.encoding, error, line) from None


def _scan_rows(file: CsvFile, begun: bytes, stream: Any, pool: Executor) -> None:
    # One buffer serves throughout: fresh memory costs more than reading into it.
    buffer, at = bytearray(begun), file.layout.start
    held, last = len(buffer), False
    while True:
        if used := _scan_chunk(file, buffer, held, at, last, pool):
            file.tail = (file.tail + buffer[max(0, used - _TAIL_BYTES) : used])[-_TAIL_BYTES:]
        if last:
            return
        at, rest = at + used, buffer[used:held]
        if len(rest) > MAX_ROW_BYTES:
            raise file.content.error(_TOO_LONG, line_at(file.content, file.config.encoding, at))
        room = max(min(4 * held, CHUNK_BYTES), min(4 * len(rest), MAX_ROW_BYTES)) + 2
        buffer = bytearray(room) if room > len(buffer) else buffer
        buffer[: len(rest)] = rest
        held = len(rest) + stream.readinto(memoryview(buffer)[len(rest) :])
        last = held == len(rest)
        if last and held and rest[-1] not in b"\r\n":
            buffer[held], held = ord("\n"), held + 1


def _scan_chunk(
    file: CsvFile, data: bytearray, size: int, at: int, last: bool, pool: Executor
) -> int:
    """Take the whole records among `size` bytes, which lie at byte `at`. Returns their length."""
    cuts, start, known = _cuts(file, data, size, last), 0, None
    verdicts = deque[bool]()
    profiled, tried = bool(file.blocks), 0
    for index, end in enumerate(cuts[1:]):
        if profiled and (now := file.known()) and now != known:
            known, verdicts = now, deque(now.confirm(data, cuts[index:], pool))
        confirmed = verdicts and verdicts.popleft() and start == cuts[index]
        profiled = False
        if confirmed:
            block = Block(at + start, end - start, clean=True)
        elif end - start < 2 * tried and end < cuts[-1]:
            continue  # a quote is open: trying again at every cut would take quadratic time
        elif tried and not last and not _may_close(file, data, start + tried, end):
            continue
        else:
            block = _parse(file, bytes(data[start:end]), at + start, last and end == size)
            profiled, tried = block.size > 0, end - start - block.size
        file.blocks += [block] * bool(block.size)
        start += block.size
    return start


def _may_close(file: CsvFile, data: bytearray, start: int, end: int) -> bool:
    dialect = file.layout.dialect
    return bool(dialect.escape) or data.find((dialect.quote or "").encode(), start, end) >= 0


def _cuts(file: CsvFile, data: bytearray, size: int, last: bool) -> list[int]:
    """Line ends about a block apart, outside quotes as far as counting them can tell."""
    cuts, quote = [0], (file.layout.dialect.quote or "").encode()
    reach = BLOCK_BYTES
    while (start := cuts[-1]) < size:
        stop = min(start + reach, size)
        end = size if last and stop == size else whole_lines(data, start, stop)
        if end and file.multiline and quote and not (last and end == size):
            even, odd = end, data.count(quote, start, end) % 2
            while odd and (earlier := data.rfind(b"\n", start, even - 1) + 1):
                even, odd = earlier, odd ^ data.count(quote, earlier, even) % 2
            end = end if odd else even
        cuts += [end] * bool(end)
        if stop == size:
            break
        reach = BLOCK_BYTES if end else 2 * reach
    return cuts


def _parse(file: CsvFile, data: bytes, at: int, last: bool) -> Block:
    """Profile the whole records that `data` begins with."""
    _check_text(file.content, file.config, data, at)
    try:
        checked = file.check_rows(data, last)
    except UnclosedQuoteError as error:
        raise UnclosedQuoteError(at + error.offset) from None
    file.faults += len(checked.faults)
    file.separator_rows += checked.separator_rows
    file.parsed_bytes += checked.end
    if rows := checked.rows:
        if file.all_quoted:
            q, mark = file.layout.dialect.quote, file.layout.dialect.mark
            cell = f"(?:{q}[^{q}]*{q})+"
            pattern = f"^(?:{cell}(?:{mark}{cell})*{EOL})*$"
            [file.all_quoted] = matches(rows, [0, len(rows)], pattern)
        file.strict = file.strict and matches(rows, [0, len(rows)], STRICT_ROWS)[0]
        table = file.parse(rows, dict.fromkeys(range(len(file.profiles)), pa.string()), False)
        for profile, values in zip(file.profiles, table.columns, strict=True):
            profile.add(values.combine_chunks(), file.config.date_format, file.config.null_words)
        file.parsed_rows += len(table)
        file.multiline |= rows.count(b"\n") > len(table)
    return Block(at, checked.end, clean=len(rows) == checked.end)
