"""Where CSV records begin and end. Arrow parses the sound ones, but cannot place the others."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from setu_files.read.content import MAX_COLUMNS

EOL = r"(?:\r\n|\n|\r)"
EMPTY_LINES = re.compile(rb"[\r\n]+")


class UnclosedQuoteError(Exception):
    def __init__(self, offset: int) -> None:
        self.offset = offset


@dataclass(frozen=True)
class CheckedRows:
    """`rows` are the sound records before `end`. `faults` are (offset, text, reason)."""

    rows: bytes
    end: int
    faults: list[tuple[int, bytes, str]]
    separator_rows: int


@dataclass(frozen=True)
class Dialect:
    delimiter: str = ","
    quote: str | None = '"'
    escape: str | None = None
    trim: bool = False

    @cached_property
    def mark(self) -> str:
        return rf"\x{ord(self.delimiter):02x}"

    @cached_property
    def quoted(self) -> str:
        """The pattern of a quoted field, for `re`."""
        q = self.quote
        if self.escape:
            return rf"{q}[^{q}\\]*+(?>(?:(?:{q}{q}|\\[\s\S])[^{q}\\]*+)*){q}" if q else "(?!)"
        return f"{q}[^{q}]*+(?>(?:{q}{q}[^{q}]*+)*){q}" if q else "(?!)"

    @cached_property
    def field(self) -> str:
        pad = " *+" if self.trim else ""
        bare = rf"[^{self.mark}\r\n]*+"
        if self.escape:
            bare = rf"(?>(?:[^{self.mark}\r\n\\]++|\\[\s\S])*)"
        return f"{pad}(?:(?!{self.quote}){bare}|{self.quoted}{pad})" if self.quote else bare

    @cached_property
    def record(self) -> re.Pattern[bytes]:
        """Past the limit of columns, a record is taken to end with its line."""
        more = f"(?:{self.mark}{self.field})"
        wide = rf"{more}{{{MAX_COLUMNS}}}[^\r\n]*+"
        return re.compile(f"(?>{self.field}(?:{wide}|{more}*)){EOL}".encode())

    @cached_property
    def blank(self) -> str:
        return rf"[{self.mark} \t]*+{EOL}"

    @cached_property
    def _each_field(self) -> re.Pattern[bytes]:
        return re.compile(f"({self.field})({self.mark}|{EOL})".encode())

    def split(self, record: bytes) -> list[bytes]:
        """A record's fields as they are written, quotes and all; at most one past the limit."""
        fields = [match[1] for match in islice(self._each_field.finditer(record), MAX_COLUMNS + 1)]
        return [field.strip(b" ") for field in fields] if self.trim else fields

    def is_quoted(self, field: str) -> bool:
        return field[:1] == self.quote

    def unquote(self, field: str) -> str:
        if self.quote and self.is_quoted(field):
            field = field[1:-1].replace(self.quote * 2, self.quote)
        return re.sub(r"(?s)\\(.)", r"\1", field) if self.escape else field

    def check_rows(
        self, data: bytes, width: int, keep_blank: bool, last: bool, all_quoted: bool = False
    ) -> CheckedRows:
        """Sort whole lines into sound records, blank ones and faults.

        Stops before a record whose quote is still open, unless `data` is the `last` there is.
        """
        row = f"{self.field}(?:{self.mark}{self.field}){{{width - 1}}}{EOL}"
        void = self.blank
        if self.quote and all_quoted and width > 1:  # elsewhere "" is a value
            void += f"|(?:{self.quote * 2}{self.mark})+{self.quote * 2}{EOL}"
        sound = re.compile(f"(?:(?>{'' if keep_blank else f'(?!{void})'}{row})){{0,512}}".encode())
        blank = re.compile(void.encode())
        kept, faults, at, separator_rows = [], [], 0, 0
        while at < len(data):
            if (match := sound.match(data, at)) and match.end() > at:
                kept.append(match[0])
            elif match := EMPTY_LINES.match(data, at) or blank.match(data, at):
                separator_rows += self.delimiter.encode() in match[0]
            elif match := self.record.match(data, at):
                count = len(self.split(match[0]))
                fields = f"{count} field{'s' * (count > 1)}{' or more' * (count > MAX_COLUMNS)}"
                reason = f"{fields} where the table has {width}; mend the row, or check delimiter"
                faults.append((at, match[0], reason))
            elif match := self.misquoted(data, at, last):
                reason = (
                    "text follows a closing quote; mend the row, or give escape=\\ or quote=none"
                )
                faults.append((at, match[0], reason))
            else:
                break
            at = match.end()
        rows = b"".join(kept)
        if self.trim:
            rows = self._each_field.sub(lambda match: match[1].strip(b" ") + match[2], rows)
        return CheckedRows(rows, at, faults, separator_rows)

    def misquoted(self, data: bytes, at: int, last: bool) -> re.Match[bytes] | None:
        """The lines of a record that does not parse; None if more data may yet close its quote."""
        opening = at
        while match := self._each_field.match(data, opening):
            opening = match.end()
        closed = re.compile(f" *{self.quoted}".encode()).match(data, opening)
        if closed is None and not last:
            return None
        # A quote that ends badly on a later line was never closed: the next field's opened there.
        if closed is None or re.search(b"[\r\n]", closed[0]):
            raise UnclosedQuoteError(opening)
        return re.compile(rf"(?s:.{{{closed.end() - at}}})[^\r\n]*{EOL}".encode()).match(data, at)


def count_lines(data: bytes, end: int | None = None) -> int:
    return data.count(b"\n", 0, end) + data.count(b"\r", 0, end) - data.count(b"\r\n", 0, end)


def whole_lines(data: bytes | bytearray, start: int = 0, stop: int | None = None) -> int:
    """Where the last line between `start` and `stop` ends, or 0. A final CR may be half of one."""
    stop = len(data) if stop is None else stop
    return data.rfind(b"\n", start, stop) + 1 or data.rfind(b"\r", start, max(stop - 1, 0)) + 1


def with_line_end(data: bytes) -> bytes:
    return data if data.endswith((b"\n", b"\r")) or not data else data + b"\n"
