"""Passing over CSV without parsing it.

One regular expression, built from the shapes seen so far, confirms that a block holds only sound
rows with nothing new in them. That takes a third of the time of a parse, and no lock.
"""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from setu_files.read import shapes
from setu_files.read.csv_syntax import EOL, Dialect
from setu_files.read.decisions import ColumnProfile

_MAX_COLUMNS = 200
"""For more than this, RE2 runs out of room for its automaton and parsing is quicker."""
_NOTHING = r"[^\s\S]"
_STRICT_BARE, _STRICT_QUOTED, _STRICT_EOL = r'[^",\r\n]+', r'(?:[^"\r\n]|"")*', r"\r?\n"
_STRICT_CELL = f'(?:{_STRICT_BARE}|"{_STRICT_QUOTED}")?'
STRICT_ROWS = f"^(?:{_STRICT_CELL}(?:,{_STRICT_CELL})*{_STRICT_EOL})*$"
"""Commas, a line for each row, and quotes only around whole values."""


@dataclass(frozen=True)
class KnownRows:
    """`rows` matches a block that tells nothing new, unless `blank` is found in it."""

    rows: str
    blank: str | None

    def confirm(self, data: bytearray, cuts: Sequence[int], pool: Executor) -> list[bool]:
        """Whether each stretch of `data` between two cuts is such a block."""
        middle = len(cuts) // 2
        first = pool.submit(self._check, data, cuts[: middle + 1])
        second = self._check(data, cuts[middle:])
        return first.result() + second

    def _check(self, data: bytearray, cuts: Sequence[int]) -> list[bool]:
        found = matches(data, cuts, self.rows)
        if self.blank and any(found):
            blanks = matches(data, cuts, self.blank)
            found = [sound and not blank for sound, blank in zip(found, blanks, strict=True)]
        return found


def matches(data: bytes | bytearray, cuts: Sequence[int], pattern: str) -> list[bool]:
    """Whether `pattern` is found between each two cuts; nowhere, if the text is not UTF-8."""
    offsets = pa.array(cuts, pa.int32()).buffers()[1]
    text = pa.Array.from_buffers(pa.string(), len(cuts) - 1, [None, offsets, pa.py_buffer(data)])
    try:
        text.validate(full=True)
        return list(pc.match_substring_regex(text, pattern).to_pylist())
    except pa.ArrowInvalid:
        return [False] * len(text)


def known_rows(
    dialect: Dialect,
    profiles: Sequence[ColumnProfile],
    null_words: Sequence[str],
    all_quoted: bool,
    keeps_blank: bool,
    strict: bool,
) -> KnownRows | None:
    """None where only a parse will do."""
    if dialect.trim or dialect.escape or len(profiles) > _MAX_COLUMNS:
        return None
    cells = [_cell(dialect, profile, null_words, all_quoted, strict) for profile in profiles]
    blank = None
    if not keeps_blank and all(map(_may_be_blank, profiles)):
        marks = rf"[{dialect.mark} \t{dialect.quote or ''}]+"
        blank = rf"(?:^|\n|\r){marks}[\r\n]|^[\r\n]|\n[\r\n]|\r\r"
    return KnownRows(f"^(?:{dialect.mark.join(cells)}{_STRICT_EOL if strict else EOL})*$", blank)


def _may_be_blank(profile: ColumnProfile) -> bool:
    return profile.nulls or any(s is shapes.TEXT or "void" in s.flags for s in profile.seen)


def _cell(
    dialect: Dialect,
    profile: ColumnProfile,
    null_words: Sequence[str],
    all_quoted: bool,
    strict: bool,
) -> str:
    q, mark, seen = dialect.quote or "", dialect.mark, profile.widest()
    if shapes.TEXT in seen and strict:
        bare, quoted = [_STRICT_BARE], [_STRICT_QUOTED]
    elif shapes.TEXT in seen:
        bare, quoted = [rf"[^{q}{mark}\r\n][^{mark}\r\n]*"], [f"(?:[^{q}]|{q}{q})*"]
    else:
        quoted = [s.pattern for s, value in seen.items() if not (q and q in value)]
        # A pattern that takes in the delimiter would match across two bare fields.
        bare = [s.pattern for s, value in seen.items() if value and dialect.delimiter not in value]
        bare = bare if dialect.delimiter in ",;|\t" else []
    words = [shapes.literal(word) for word in null_words if dialect.delimiter not in word]
    options = [] if all_quoted else [*bare, *(["", *words] if profile.nulls else [])]
    options += [f"{q}(?:{'|'.join(quoted)}){q}"] if q and quoted else []
    return f"(?:{'|'.join(options or [_NOTHING])})"
