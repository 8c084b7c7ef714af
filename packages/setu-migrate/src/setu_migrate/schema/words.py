"""Cuts a CREATE statement into its clauses, each with its exact text.

MySQL and SQLite keep much of a schema only as such statements. sqlglot parses the expressions in
them, but not every clause around those, and does not give back the text that it was given.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from setu_migrate.schema.plan import Engine

_PLAIN = (
    r"""|"(?:[^"]|"")*"|`(?:[^`]|``)*`|\d+\.?\d*[eE][+-]?\d+|\d*\.\d+|[\w$\x80-\U0010ffff]+|."""
)
_COMMENTS = r"(?P<skip>[ \t\r\n\f]+|--[^\n]*|/\*.*?(?:\*/|\Z))"
_TOKENS = {
    # What MySQL writes within /*!50100 ... */ is part of the statement.
    "mysql": r"(?P<skip>\s+|/\*!\d*|\*/|/\*.*?\*/)|(?:_\w+|[bx])?'(?:[^'\\]|''|\\.)*'" + _PLAIN,
    "sqlite": _COMMENTS + r"|[xX]?'(?:[^']|'')*'|\[[^\]]*\]" + _PLAIN,
    "postgres": _COMMENTS + r"|'(?:[^']|'')*'" + _PLAIN,
}
_ESCAPES = {"\\0": "\0", "\\n": "\n", "\\r": "\r", "\\Z": "\x1a", "''": "'"}


@dataclass(frozen=True)
class Word:
    """A token, or all that is within a pair of parentheses."""

    statement: str
    start: int
    end: int
    within: tuple[Word, ...] | None = None

    @property
    def text(self) -> str:
        return self.statement[self.start : self.end]

    @property
    def name(self) -> str:
        """Without its quotes."""
        text, mark = self.text, self.text[0]
        if mark in "\"'`":
            return text[1:-1].replace(mark * 2, mark)
        return text[1:-1] if mark == "[" else text

    @property
    def mysql_string(self) -> str:
        return re.sub(r"(?s)''|\\.", lambda m: _ESCAPES.get(m[0], m[0][1]), self.text[1:-1])

    def items(self) -> list[Words]:
        """What the commas within the parentheses separate."""
        found: list[list[Word]] = [[]]
        for word in self.within or ():
            if word.text == ",":
                found.append([])
            else:
                found[-1].append(word)
        return [Words(item) for item in found if item]


class Words(list[Word]):
    @property
    def text(self) -> str:
        return self[0].statement[self[0].start : self[-1].end] if self else ""

    def cut(self, start: int, end: int | None = None) -> Words:
        return Words(self[start:end])

    def key(self, at: int) -> str:
        """The word there in upper case, to compare with a keyword."""
        return self[at].text.upper() if 0 <= at < len(self) else ""

    def find(self, phrase: str) -> int | None:
        """The place just after these keywords."""
        keys = phrase.split()
        for at in range(len(self)):
            if all(self.key(at + offset) == key for offset, key in enumerate(keys)):
                return at + len(keys)
        return None

    def has(self, phrase: str) -> bool:
        return self.find(phrase) is not None

    def after(self, phrase: str) -> Words:
        at = self.find(phrase)
        return Words() if at is None else self.cut(at)

    def until(self, *keys: str) -> Words:
        return self.cut(0, next((at for at in range(len(self)) if self.key(at) in keys), None))

    def group(self) -> Word:
        """The first pair of parentheses."""
        return next(word for word in self if word.within is not None)

    def flat(self) -> list[Word]:
        return [
            each
            for word in self
            for each in ([word] if word.within is None else Words(word.within).flat())
        ]


def words(engine: Engine, statement: str) -> Words:
    open_at: list[int] = []
    levels: list[list[Word]] = [[]]
    for token in re.finditer(_TOKENS[engine], statement, re.DOTALL):
        if token["skip"]:
            continue
        if token[0] == "(":
            open_at.append(token.start())
            levels.append([])
        elif token[0] == ")" and open_at:
            within = tuple(levels.pop())
            levels[-1].append(Word(statement, open_at.pop(), token.end(), within))
        else:
            levels[-1].append(Word(statement, *token.span()))
    return Words(levels[0])


def action(clause: Words, event: str) -> str:
    """What a foreign key does ON DELETE or ON UPDATE."""
    said = clause.after(f"ON {event}")
    if said.key(0) == "SET":
        return f"SET {said.key(1)}"
    return said.key(0) if said.key(0) in ("CASCADE", "RESTRICT") else "NO ACTION"
