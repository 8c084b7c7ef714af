"""Some rows of a CSV file taken apart, and what each seems to be: names, data or a remark."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

from setu_files.read.csv_syntax import EOL, Dialect

_ROLE_COLUMNS = 200
_NOTE = re.compile(
    r"(?i)[*©]|(?:sources?|notes?|quelle|fuente|bron)\s?:|(?:generated|exported|printed|copyright) "
)


@dataclass(frozen=True)
class Row:
    start: int
    end: int
    written: list[str]
    cells: list[str]

    @cached_property
    def values(self) -> list[str]:
        return list(filter(None, self.cells))

    @cached_property
    def filled(self) -> int:
        return len(self.values)

    @cached_property
    def extent(self) -> int:
        return max((index + 1 for index, cell in enumerate(self.cells) if cell), default=0)


def _family(cell: str) -> str:
    """A rough kind of value: enough to tell a column's name from what is under it."""
    if re.fullmatch(r"\d{1,4}([-/.])\w{1,3}\1\d{2,4}([ T].*)?|\d\d?:\d\d.*", cell):
        return "date"
    if re.fullmatch(r"[-+\u2212$€£(]*[\d.,][\d.,' \u00a0\u202f]*([eE][-+]\d+)?[%)]?", cell):
        return "number"
    return "boolean" if cell.lower() in ("true", "false") else "text"


def _under(index: int, below: Sequence[Row]) -> tuple[list[str], str]:
    """A column's first values, and their usual family."""
    under = [r.cells[index] for r in below[:30] if index < len(r.cells) and r.cells[index]]
    return under, Counter(map(_family, under)).most_common(1)[0][0] if under else "text"


def role(row: Row, below: Sequence[Row]) -> str:
    """Whether the row is "names" over typed columns, "data" like them, or "unclear"."""
    same, other, years = 0, 0, 0
    for index, cell in enumerate(row.cells[:_ROLE_COLUMNS]):
        under, family = _under(index, below)
        if not cell or (family == "text" and (below or _family(cell) == "text")):
            continue
        if _family(cell) == family or not below:
            same += 1
            year = re.compile(r"(19|20)\d\d").fullmatch
            years += bool(year(cell) and under and not all(map(year, under)))
        else:
            other += 1
    if not below:
        return "data" if same == min(row.filled, _ROLE_COLUMNS) else "unclear"
    if other >= max(same, 1) or (
        same and years == same and (row.filled > same or not row.cells[0])
    ):
        return "names"
    return "data" if same and not other else "unclear"


def blocks(rows: Sequence[Row]) -> list[list[Row]]:
    """The rows, split at blank lines."""
    found = [list(rows[:1])]
    for before, row in pairwise(rows):
        if row.start > before.end:
            found.append([])
        found[-1].append(row)
    return found


def could_be_data(above: Sequence[Row], header: Row, below: Sequence[Row]) -> bool:
    """Whether the rows above a header may be more than titles and `label, value` lines."""
    apart, named = above[-1].end < header.start, role(header, below) == "names"
    lone, several = ([row for row in above if (row.filled > 1) == wide] for wide in (False, True))
    words = [row.values[0] for row in lone if " " not in row.values[0]]
    if not below or sum(_family(word) != "text" for word in words) > 1:
        return True
    if len(words) > 1 + named or (len(lone) > 1 and not (apart or named)):
        return True
    for row in several:
        families = [_family(cell) for cell in row.values[:_ROLE_COLUMNS]]
        if row.values[0].endswith(":"):
            continue
        if families[0] != "text" or (row.filled > 2 and set(families) != {"text"}):
            return True
        usual = [_under(i, below)[1] for i, cell in enumerate(row.cells[:_ROLE_COLUMNS]) if cell]
        if (families == usual and not apart) or len(set(row.values) & set(header.values)) > 1:
            return True
    runs = (run for block in blocks(above) for _, run in groupby(block, lambda row: row.filled))
    return any(map(_is_table, map(list, runs)))


def _is_table(rows: Sequence[Row]) -> bool:
    """Names, and under them at least two rows whose values are of the same families."""
    kinds = {tuple(map(_family, row.values[:_ROLE_COLUMNS])) for row in rows[1:]}
    labels = all(row.values[0].endswith(":") for row in rows)
    return len(rows) > 2 and rows[0].filled > 1 and len(kinds) == 1 and not labels


def other_table(below: Sequence[Row], width: int) -> Row | None:
    """The header of a wider table that begins after a blank line, and whose rows would not fit."""
    for block in blocks(below)[1:]:
        wider = len(block) > 2 and all(row.extent > width for row in block[:3])
        if wider and role(block[0], block[1:]) == "names":
            return block[0]
    return None


def footer_lines(tail: bytes, dialect: Dialect, width: int, column: int) -> int:
    """How many lines at the end seem to be notes, though they have a row's count of fields.

    Such a line has only text, in the table's first `column`.
    """
    mark, blank = dialect.mark, dialect.blank
    lone = re.compile(
        f"(?<=[\r\n]){mark}{{{column}}}({dialect.field}){mark}{{{width - column - 1}}}{EOL}"
        rf"((?:{blank})*)\Z".encode()
    )
    notes, lines, apart = list[str](), 0, False
    tail = tail.rstrip(b" \t\r\n" + dialect.delimiter.encode())
    tail += dialect.delimiter.encode() * (width - column - 1) + b"\n"
    while found := lone.search(tail):
        written = found[1].decode(errors="replace")
        text = dialect.unquote(written).strip()
        if not text or _family(text) != "text" or ('"' in written and text == written):
            break
        apart |= bool(found[2])
        lines += sum(bool(line.strip(b" \t,;|")) for line in found[1].splitlines())
        notes, tail = [*notes, text], tail[: found.start()]
    before = [line for line in tail.splitlines() if line.strip(b" \t,;|")]
    if not (notes and before):
        return 0
    apart |= tail.splitlines()[-1] != before[-1]
    cells = dialect.split(before[-1] + b"\n")[column:]
    typed = cells and _family(dialect.unquote(cells[0].decode(errors="replace"))) != "text"
    worded = any(_NOTE.match(text) or (typed and " " in text) for text in notes)
    return lines if apart or worded else 0
