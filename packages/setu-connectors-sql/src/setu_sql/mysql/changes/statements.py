"""Statements that the log holds as text, and the tables that they change without logging rows."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Literal

from setu_sql.mysql.changes import events
from setu_sql.mysql.changes.charsets import Charsets

Effect = Literal["emptied", "dropped", "renamed", "changed in bulk", "altered", "touched"]
"""A table that is only touched keeps its values."""

# What is inside /*!80000 ... */ is run, so only its two ends are skipped.
_TOKEN = re.compile(
    r"(?s)/\*!\d*|\*/|/\*.*?\*/|(?:--\s|#)[^\n]*|('(?:[^'\\]|\\.)*+'"
    r'|`(?:[^`]|``)*+`|"(?:[^"]|"")*+"|[0-9A-Za-z_$\x80-\uffff]+|[.,()])'
)
_IN_BULK = {
    *((verb, "PARTITION") for verb in ("TRUNCATE", "DROP", "EXCHANGE", "DISCARD", "IMPORT")),
    *((verb, "TABLESPACE") for verb in ("DISCARD", "IMPORT")),
}
_NOT_COLUMNS = {"INDEX", "KEY", "FOREIGN", "CHECK", "CONSTRAINT", "UNIQUE", "FULLTEXT", "SPATIAL"}
_FILLS = {"NOT", "AS", "AUTO_INCREMENT", "SERIAL", "PRIMARY", "KEY"}
_CHARSET, _CATALOG = 4, 6
_SIZES_BEFORE_CHARSET = {0: 4, 1: 8, 3: 4}


@dataclass(frozen=True)
class Statement:
    text: str
    database: str
    """The session's default."""
    session: bytes = b""
    """The session's state, which lists the databases that were written, by triggers too."""

    @classmethod
    def of(cls, event: events.Event, charsets: Charsets) -> Statement:
        body = events.FieldReader(event.body, 8)
        name_size, _, size = body.number(1), body.take(2), body.number(2)
        body.take(13 if event.type == events.LOAD_QUERY else 0)
        session, database = events.FieldReader(body.take(size)), body.take(name_size + 1)[:-1]
        text = event.body[body.at :]
        while not text.isascii() and session:
            if (code := session.number(1)) == _CHARSET:
                text = charsets.to_utf8(session.number(2), [text])[0] or text
                break
            session.take(session.number(1) if code == _CATALOG else _SIZES_BEFORE_CHARSET[code])
        return cls(text.decode(errors="replace"), database.decode(), session.data)

    def tokens(self) -> Iterator[str]:
        return (found[1] for found in _TOKEN.finditer(self.text) if found[1])

    def concerns(self, database: str) -> bool:
        named = database.lower() in (_unquoted(token).lower() for token in self.tokens())
        return named or self.database == database or database.encode() + b"\0" in self.session

    def effects(self) -> Iterator[tuple[Effect, str, str | None]]:
        """What it does to which database and table. No table means all of them."""
        tokens = [*self.tokens(), "", "", ""]
        words = [token.upper() for token in tokens]
        table = partial(self._table, tokens)

        def listed(first: int) -> list[tuple[str, str]]:
            later = (at + 1 for at, word in enumerate(words) if word in (",", "TO"))
            return [table(at) for at in (first, *later)]

        first = 2 + 2 * (words[2] == "IF") + (words[2:4] == ["IF", "NOT"])
        match words[:2]:
            case ["TRUNCATE", second]:
                yield "emptied", *table(1 + (second == "TABLE"))
            case ["DROP", "DATABASE" | "SCHEMA"]:
                yield "dropped", _unquoted(tokens[first]), None
            case ["DROP", "TABLE" | "TABLES"]:
                yield from (("dropped", *name) for name in listed(first))
            case ["RENAME", "TABLE" | "TABLES"]:
                yield from (("renamed", *name) for name in listed(first))
            case ["CREATE", "TABLE"] if "SELECT" in words:
                yield "changed in bulk", *table(first)
            case ["ALTER", "TABLE"]:
                for at, pair in enumerate(pairwise(words)):
                    if pair in _IN_BULK:
                        yield "changed in bulk", *table(first)
                    elif pair == ("WITH", "TABLE"):
                        yield "changed in bulk", *table(at + 2)
                    elif pair[0] == "RENAME" and pair[1] not in ("COLUMN", "INDEX", "KEY"):
                        yield "renamed", *table(first)
                        yield "renamed", *table(at + 1 + (pair[1] in ("TO", "AS")))

    def alteration(self) -> Iterator[tuple[Effect, str, str]]:
        """What an ALTER TABLE does to the values of its table's columns."""
        tokens = [*self.tokens(), "", "", ""]
        words = [token.upper() for token in tokens]
        if words[:2] == ["ALTER", "TABLE"]:
            clauses = _clauses(words[5 if words[3] == "." else 3 :])
            effect: Effect = "altered" if any(map(_changes_values, clauses)) else "touched"
            yield effect, *self._table(tokens, 2)

    def _table(self, tokens: list[str], at: int) -> tuple[str, str]:
        if tokens[at + 1] == ".":
            return _unquoted(tokens[at]), _unquoted(tokens[at + 2])
        return self.database, _unquoted(tokens[at])


def _clauses(words: list[str]) -> list[list[str]]:
    clauses, depth = [list[str]()], 0
    for word in words:
        depth += (word == "(") - (word == ")")
        if word == "," and not depth:
            clauses.append([])
        else:
            clauses[-1].append(word)
    return clauses


def _changes_values(clause: list[str]) -> bool:
    match clause:
        case ["MODIFY" | "CHANGE" | "CONVERT", *_] | ["RENAME", "COLUMN", *_]:
            return True
        case ["REORGANIZE", *rest]:  # a list that leaves a value out loses its rows
            return ("VALUES", "IN") in pairwise(rest)
        case ["ADD" | "DROP", what, *rest] if what in _NOT_COLUMNS or what == "PARTITION":
            return "PRIMARY" in rest
        case ["ADD", *rest]:
            default = any(a == "DEFAULT" and b != "NULL" for a, b in pairwise(rest))
            return default or not _FILLS.isdisjoint(rest)
    return clause[:1] == ["DROP"]


def _unquoted(token: str) -> str:
    return token[1:-1].replace(token[0] * 2, token[0]) if token.startswith(("`", '"')) else token
