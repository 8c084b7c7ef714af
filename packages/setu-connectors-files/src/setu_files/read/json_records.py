"""Finding the records of a JSON file, a block at a time, with every number as it was written."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TextIO

import setu
from setu_files.read.content import MAX_DEPTH, MAX_ROW_BYTES, Content

FIRST_CHARS, BLOCK_CHARS = 64 << 10, 1 << 20
_MOST_BLOCKS = 4
"""Confirmed at once: that shares the cost of compiling a pattern, and the work between threads."""
_SPACE = re.compile(r"[ \t\r\n\x1e\ufeff]*")
_GAP = re.compile(r"[ \t\r\n\x1e\ufeff,]*")
_COMMA = re.compile(f"{_SPACE.pattern},{_SPACE.pattern}")
_TOO_DEEP = f"values are nested deeper than the limit of {MAX_DEPTH} levels; flatten them"
_quote = json.JSONEncoder(ensure_ascii=False).encode


class Number(str):
    """A number, as the file spells it."""

    __slots__ = ()


class RepeatedKeys(dict[str, Any]):
    """An object that has a key twice, so that one value would be lost."""

    pairs: list[tuple[str, Any]]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        found = RepeatedKeys(pairs)
        found.pairs = pairs
    return found


_decode = json.JSONDecoder(
    parse_int=Number, parse_float=Number, parse_constant=Number, object_pairs_hook=_object
).raw_decode


def dump(value: Any, depth: int = 1) -> str:
    """Compact JSON. Raises `RecursionError` past the limit of nesting."""
    if type(value) is Number:
        return f'"{value}"' if value[-1] in "Ny" else value  # NaN and Infinity are not JSON
    if not isinstance(value, dict | list):
        return _quote(value)
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, list):
        return f"[{','.join([dump(item, depth + 1) for item in value])}]"
    pairs = value.pairs if isinstance(value, RepeatedKeys) else value.items()
    return f"{{{','.join([f'{_quote(k)}:{dump(v, depth + 1)}' for k, v in pairs])}}}"


def values_in(text: str) -> Iterator[tuple[int, int, Any]]:
    """Each value of a block that a scan has passed, with where it starts and ends."""
    at = 0
    while (at := _skip(_GAP, text, at)) < len(text):
        value, end = _decode(text, at)
        yield at, end, value
        at = end


def _skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


@dataclass(frozen=True)
class Span:
    """Records that follow each other from character `start`. Without `values`, they were confirmed
    by a pattern and not parsed."""

    start: int
    size: int
    line: int
    in_array: bool
    values: list[Any] | None


class Known(Protocol):
    """Tells which upcoming records need no parsing."""

    def whole_records(self, text: str, in_array: bool) -> int: ...

    def confirm(self, blocks: Sequence[str], in_array: bool) -> list[bool]: ...


class Walker:
    def __init__(self, content: Content, file: TextIO, known: Known) -> None:
        self._content, self._file, self._known = content, file, known
        self._text, self._at, self._ended = "", 0, False
        self._offset, self._line, self._counted = 0, 1, 0
        self._size, self._blocks = FIRST_CHARS, 1

    def spans(self, path: Sequence[str]) -> Iterator[Span]:
        while first := self._peek():
            if path:
                yield from self._descend(path, 0)
            elif first == "[":
                yield from self._array()
            elif first == "{":
                yield from self._spans(in_array=False)
            else:
                raise self.error(
                    f"expected an object or an array, found {first!r}; mend the file or, "
                    "if it is not JSON, give its format with the option kind"
                )

    def at_end(self) -> bool:
        return not self._peek()

    def error(self, problem: str, at: int | None = None) -> setu.FatalError:
        return self._content.error(problem, self._line_at(self._at if at is None else at))

    def too_deep(self) -> setu.FatalError:
        return self.error(_TOO_DEEP)

    def _line_at(self, at: int) -> int:
        self._line += self._text.count("\n", self._counted, at)
        self._counted = max(at, self._counted)
        return self._line

    def _fill(self, size: int) -> None:
        """Have `size` characters ahead, if there are so many."""
        if len(self._text) - self._at < size and not self._ended:
            self._line_at(self._at)
            more = self._file.read(size)
            self._ended = len(more) < size
            self._text, self._offset = self._text[self._at :] + more, self._offset + self._at
            self._at = self._counted = 0

    def _peek(self) -> str:
        while True:
            self._at = _skip(_SPACE, self._text, self._at)
            if self._at < len(self._text) or self._ended:
                return self._text[self._at : self._at + 1]
            self._fill(FIRST_CHARS)

    def _take(self, *expected: str) -> str:
        found = self._peek()
        if found not in expected:
            problem = f"found {found!r}" if found else "but the file is cut off"
            wanted = " or ".join(map(repr, expected))
            raise self.error(f"expected {wanted}, {problem}; mend it, or fetch it again")
        self._at += 1
        return found

    def _value(self) -> Any:
        self._peek()
        while True:
            ahead = len(self._text) - self._at
            try:
                value, end = _decode(self._text, self._at)
            except RecursionError:
                raise self.too_deep() from None
            except json.JSONDecodeError as error:
                open_ended = (
                    error.msg.startswith("Unterminated") or error.pos > len(self._text) - 12
                )
                if self._ended or not open_ended:
                    cut = open_ended and not self._text[error.pos :].strip().endswith(("}", "]"))
                    what = "the file is cut off" if cut else "this is not valid JSON"
                    why = f"{error.msg.removesuffix(' at')}, column {self._column(error.pos)}"
                    raise self.error(
                        f"{what} ({why}); mend it, or fetch it again", error.pos
                    ) from None
            else:
                if end < len(self._text) - 2 or self._ended:  # else a number may go on: 1.5e+3
                    self._at = end
                    return value
            if ahead > MAX_ROW_BYTES:
                raise self.error(
                    f"a record is longer than the limit of {MAX_ROW_BYTES >> 20} MB; "
                    "if the records are inside it, give their path with the option records"
                )
            self._fill(max(ahead + 1, FIRST_CHARS))

    def _column(self, at: int) -> str:
        start = self._text.rfind("\n", 0, at)
        return str(at - start if start >= 0 or self._line > 1 else self._offset + at + 1)

    def _spans(self, in_array: bool) -> list[Span]:
        """The next records, up to the end of the last of them."""
        size, self._size = self._size, BLOCK_CHARS
        return self._confirmed(size, in_array) or [self._parsed(size, in_array)]

    def _confirmed(self, size: int, in_array: bool) -> list[Span]:
        self._fill(size * self._blocks)
        blocks, at = dict[int, str](), self._at
        for _ in range(self._blocks):
            if not (length := self._known.whole_records(self._text[at : at + size], in_array)):
                break
            blocks[at] = self._text[at : at + length]
            if not (gap := (_COMMA if in_array else _SPACE).match(self._text, at + length)):
                break
            at = gap.end()
        verdicts = self._known.confirm(list(blocks.values()), in_array) if blocks else []
        spans = []
        for at, block in list(blocks.items())[: [*verdicts, False].index(False)]:
            spans.append(Span(self._offset + at, len(block), self._line_at(at), in_array, None))
            self._at = at + len(block)
        self._blocks = min(2 * len(spans), _MOST_BLOCKS) if len(spans) == self._blocks else 1
        return spans

    def _parsed(self, size: int, in_array: bool) -> Span:
        start, line = self._offset + self._at, self._line_at(self._at)
        values = []
        while True:
            values.append(self._value())
            length = self._offset + self._at - start
            if length >= size or self._peek() != ("," if in_array else "{"):
                return Span(start, length, line, in_array, values)
            self._at += in_array

    def _array(self) -> Iterator[Span]:
        self._take("[")
        if self._peek() == "]":
            self._take("]")
            return
        while True:
            self._peek()
            yield from self._spans(in_array=True)
            if self._take(",", "]") == "]":
                return

    def _keys(self) -> Iterator[str]:
        """The keys of the next object. The caller moves past each one's value."""
        self._take("{")
        if self._peek() == "}":
            self._take("}")
            return
        while True:
            self._take('"')
            self._at -= 1
            key = self._value()
            self._take(":")
            yield key
            if self._take(",", "}") == "}":
                return

    def _descend(self, path: Sequence[str], depth: int) -> Iterator[Span]:
        first = self._peek()
        if depth == len(path):
            if first == "[":
                yield from self._array()
                return
            start, line = self._offset + self._at, self._line_at(self._at)
            if (value := self._value()) is not None:
                yield Span(start, self._offset + self._at - start, line, False, [value])
            return
        keys = []
        for key in self._keys() if first == "{" else ():
            keys.append(key)
            if key == path[depth]:
                yield from self._descend(path, depth + 1)
            else:
                self._pass(1)
        if path[depth] not in keys:
            hint = setu.suggest(path[depth], keys) if first == "{" else "there is no object here"
            raise self.error(f"records: there is no key {path[depth]!r}; {hint}")

    def _pass(self, depth: int) -> None:
        """Move past a value of any size."""
        if depth > MAX_DEPTH:
            raise self.too_deep()
        if self._peek() == "[":
            for _ in self._array():
                pass
        elif self._peek() == "{":
            for _ in self._keys():
                self._pass(depth + 1)
        else:
            self._value()
