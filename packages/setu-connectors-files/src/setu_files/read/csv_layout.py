"""The layout of a CSV file, worked out from its first rows: delimiter, titles and header."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile

from setu_files.read.content import MAX_COLUMNS
from setu_files.read.csv_rows import Row, blocks, could_be_data, other_table, role
from setu_files.read.csv_syntax import EMPTY_LINES, EOL, Dialect, UnclosedQuoteError, count_lines
from setu_files.sources import CsvConfig

BOM = b"\xef\xbb\xbf"
_DELIMITERS = {"\t": "tab", ";": "semicolon", "|": "pipe", ",": "comma"}
"""In order of preference: a comma is the likeliest to be part of a value."""
_SAMPLE_ROWS, _TITLE_ROWS = 200, 50


@dataclass(frozen=True, kw_only=True)
class Layout:
    """The rows begin at byte `start`.

    `minimal_quoting` says that the file quotes only where it must, so quotes mean text; `quoted`
    holds the columns that are always in quotes which their values do not need.
    """

    dialect: Dialect
    start: int = 0
    names: Sequence[str] = ()
    unnamed: frozenset[int] = frozenset()
    minimal_quoting: bool = True
    all_quoted: bool = False
    quoted: frozenset[int] = frozenset()
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()


class DoubtfulLayoutError(Exception):
    """The table may begin at byte `offset`, or above it."""

    def __init__(self, offset: int) -> None:
        self.offset = offset


def find_layout(head: bytes, config: CsvConfig, minimal_quoting: bool) -> Layout:
    """`head` is the first whole lines of the file, in UTF-8. `minimal_quoting`: known to be so."""
    start, delimiter = len(BOM) * head.startswith(BOM), config.delimiter
    if config.skip_rows:
        skipped = re.compile(rf"(?:[^\r\n]*+(?>{EOL})){{{config.skip_rows}}}".encode())
        start = match.end() if (match := skipped.match(head, start)) else len(head)
    if hint := re.compile(rf'(?i)"?sep=([\t -~])"?[,;\t]*{EOL}'.encode()).match(head, start):
        start, delimiter = hint.end(), delimiter or hint[1].decode()
    quote = None if config.quote == "none" else config.quote
    dialects = [
        Dialect(mark, quote, config.escape, trim=config.trim is not False and mark != " ")
        for mark in delimiter or [m for m in _DELIMITERS if m == "," or m.encode() in head]
    ]
    dialect, rows = max(((d, _rows(head, start, d)) for d in dialects), key=lambda x: _score(x[1]))
    if _score(rows)[0] == 0 and not delimiter:
        dialect = dialects[-1]
        rows = _rows(head, start, dialect)
    if config.trim is None:
        untrimmed = replace(dialect, trim=False)
        if not _spaced(rows, head, dialect):
            dialect, rows = untrimmed, _rows(head, start, untrimmed)
    if not rows:
        return Layout(dialect=dialect, start=start)
    return _table(head, start, dialect, rows, config, minimal_quoting)


def _rows(head: bytes, at: int, dialect: Dialect) -> list[Row]:
    """The first rows that parse and are not blank."""
    rows: list[Row] = []
    while at < len(head) and len(rows) < _SAMPLE_ROWS:
        if match := EMPTY_LINES.match(head, at):
            pass
        elif match := dialect.record.match(head, at):
            written = [field.decode(errors="replace") for field in dialect.split(match[0])]
            cells = [dialect.unquote(field).strip() for field in written]
            if any(cells) or len(cells) > MAX_COLUMNS:
                rows.append(Row(at, match.end(), written, cells))
            if len(cells) > MAX_COLUMNS:
                break
        else:
            try:
                match = dialect.misquoted(head, at, last=True)
            except UnclosedQuoteError:
                break
        at = match.end() if match else len(head)
    return rows


def _width(rows: Sequence[Row]) -> int:
    """The commonest count of fields. Titles have one, so that counts only after a wider row."""
    first = next((i for i, row in enumerate(rows[:_TITLE_ROWS]) if len(row.cells) > 1), 0)
    counts = Counter(len(row.cells) for row in rows[first:])
    wide = len(rows) - first - counts[1]
    if first and (wide == 1 or first + counts[1] > 2 * wide + 2):
        return 1
    runs = (len(b[0].cells) for b in blocks(rows) if b and role(b[0], b[1:]) == "names")
    headed = set(runs)
    return max(counts, key=lambda width: (counts[width], width > 1, width in headed), default=1)


def _score(rows: Sequence[Row]) -> tuple[int, bool]:
    """How many rows agree on a width, and whether the delimiter cuts through no quoted field."""
    width = _width(rows)
    agreeing = sum(len(row.cells) == width for row in rows)
    if width == 1:
        agreeing = int(bool(rows) and len(rows[0].cells) > 1)
    fields = (field for row in rows[:20] for field in row.written)
    return agreeing, not any('"' in field and field[0] != '"' for field in fields)


def _spaced(rows: Sequence[Row], head: bytes, dialect: Dialect) -> bool:
    """Whether a space follows every delimiter, as when a person types the file."""
    width, quoted = _width(rows), re.compile(dialect.quoted.encode())
    lines = [quoted.sub(b'"', head[r.start : r.end]) for r in rows if len(r.cells) == width > 1]
    tight = re.compile(rf'{dialect.mark}[^ "\r\n{dialect.mark}]'.encode())
    return (
        bool(lines)
        and not any(map(tight.search, lines))
        and any(f"{dialect.delimiter} ".encode() in line for line in lines)
    )


def _first_row(rows: Sequence[Row], width: int) -> int:
    """The index of the header or, if there is none, of the first row of data."""
    body = [row for row in rows if len(row.cells) == width]
    used = sum(any(row.cells[index] for row in body) for index in range(width))
    full, widest = None, max((each.extent for each in body), default=0)
    for index, row in enumerate(rows[:_TITLE_ROWS]):
        below = rows[index + 1 :]
        kind = role(row, below)
        wide = len(row.cells) >= width or row.extent >= widest
        if kind == "data" and wide and (row.filled > 1 or len(row.cells) == width):
            if full is None and index and row.filled * 2 > used:
                return index - 1  # nothing above looked like a header, but one of them must be
            return index if full is None and not index else full or 0
        if wide and (row.filled * 2 > used or (used == 2 and not row.cells[0] and kind == "names")):
            apart = bool(below) and below[0].start > row.end
            if kind == "names" and not (apart and role(below[0], below[1:]) == "names"):
                return index
            if full is None and not (apart and kind == "names"):
                above = rows[index - 1]
                short = index and above.end == row.start and above.filled * 2 > max(used, 2)
                full = index - 1 if short else index
    return full or 0


def _certain_first_row(rows: Sequence[Row], width: int) -> int:
    """As `_first_row`, but no line that could be data is left above it."""
    first = _first_row(rows, width)
    if not first or not could_be_data(rows[:first], rows[first], rows[first + 1 :]):
        return first
    # Rows that gain a field midway go on a table that began earlier.
    *_, block = blocks(rows[: first + 1])
    run = list(dropwhile(lambda row: row.filled < 2, block))
    top = first + 1 - len(run)
    continued = len(run) > 2 and len(run[0].cells) == len(run[1].cells)
    if continued and not (top and could_be_data(rows[:top], rows[top], rows[top + 1 :])):
        return top
    raise DoubtfulLayoutError(rows[first].start)


def _table(
    head: bytes,
    start: int,
    dialect: Dialect,
    rows: list[Row],
    config: CsvConfig,
    minimal_quoting: bool,
) -> Layout:
    width = _width(rows)
    searching = config.skip_rows is None and config.header is not False
    first = _certain_first_row(rows, width) if searching else 0
    top, below = rows[first], rows[first + 1 :]
    headed = role(top, below) != "data" if config.header is None else config.header
    body = below if headed else rows[first:]
    if headed:
        usual = [row for row in body if len(row.cells) == width]
        # A delimiter may end each row and not the header, or the header and no row.
        if not usual or top.extent > width or any(r.extent > len(top.cells) for r in usual):
            width = len(top.cells)
    if searching and (other := other_table(rows[first:], width)):
        raise DoubtfulLayoutError(other.start)
    cells = [*top.cells, *[""] * width][:width] if headed else [""] * width
    warnings = []
    if first:
        lines = count_lines(head, top.start)
        title = f"{lines} line{'s' * (lines > 1)}"
        warnings.append(f"skipped {title} above the header; if that is wrong, give skip_rows")
    if not headed and config.header is None:
        warnings.append("the first row is read as data; if it names the columns, give header=true")
    written = [field for row in body for field in row.written]
    named_bare = not headed or any(f and not dialect.is_quoted(f) for f in top.written)
    minimal_quoting |= named_bare and (
        not written or not all(map(dialect.is_quoted, written)) or width == 1
    )
    notes = [
        f"delimiter: {_DELIMITERS.get(dialect.delimiter, repr(dialect.delimiter))}"
        + ", with the spaces around it dropped" * dialect.trim,
        f"header: line {count_lines(head, top.start) + 1}" if headed else "header: none",
    ]
    return Layout(
        dialect=dialect,
        start=top.end if headed else top.start if first else start,
        names=_names(cells),
        unnamed=frozenset(index for index, cell in enumerate(cells) if headed and not cell),
        minimal_quoting=minimal_quoting,
        all_quoted=not minimal_quoting and all(map(dialect.is_quoted, top.written + written)),
        quoted=frozenset(i for i in range(width) if minimal_quoting and _quoted(body, i, dialect)),
        notes=notes,
        warnings=warnings,
    )


def _quoted(rows: Sequence[Row], index: int, dialect: Dialect) -> bool:
    fields = [row.written[index] for row in rows if index < len(row.written) and row.written[index]]
    needless = any(dialect.delimiter not in field for field in fields)
    return needless and all(map(dialect.is_quoted, fields))


def _names(cells: Sequence[str]) -> list[str]:
    """A blank name becomes column_N, and a repeated one gains _2, _3 and so on."""
    reserved, names = set(cells), dict[str, None]()
    counts = Counter[str]()
    for index, cell in enumerate(cells, 1):
        name = base = cell or f"column_{index}"
        while name in names or (name != cell and name in reserved):
            counts[base] += 1
            name = f"{base}_{counts[base] + 1}"
        names[name] = None
    return list(names)
