"""Whether a target can find the rows that a cascade reaches, though it lacks MySQL's collation.

A target compares text as it is, or in lower case. That agrees with the collation on plain values,
which are mostly those of printable ASCII. But to MySQL `café` may be `cafe`, and `a ` may be `a`.
So a child's snapshot memo has a digest of the weight of each other value that its keys have held.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from string import ascii_letters

import setu
from setu_sql.changes.resnapshots import Resnapshots
from setu_sql.connection import Connection, rows
from setu_sql.mysql import types
from setu_sql.mysql.connection import quote
from setu_sql.pool import Pool

MEMO = "spellings"
_MOST = 1000
"""Digests for one column. After that its memo is None, and any value may have another spelling."""
_AT_ONCE = 500
_REGULAR = re.compile(r"utf8mb[34]_(0900_a[is]_c[is]|general_ci|unicode(_520)?_ci)")
"""Known to have no rule of their own for any ASCII letters."""
_IDEOGRAPHS = r"\u4e00-\u9fa5"
"""In those collations each has a weight of its own, and no other case."""


class Collation:
    def __init__(self, pool: Pool, name: str) -> None:
        self._pool, self._name = pool, name
        if name.endswith("_bin"):
            self.unusual = re.compile(r"\x20$")
        elif _REGULAR.fullmatch(name):
            self.unusual = re.compile(rf"[^\x20-\x7e{_IDEOGRAPHS}]|\x20$")
        else:
            escaped = ("".join(rf"\x{ord(c):02x}" for c in text) for text in self._own_rules())
            self.unusual = re.compile("|".join([r"[^\x20-\x7e]", r"\x20$", *escaped]))

    def digests(self, texts: Iterable[str]) -> set[str]:
        """Equal values have the same. So have those that a target's LOWER() makes equal."""
        both = set(texts)
        if "_ci" in self._name:
            both |= {text.replace("\u0130", "i").lower() for text in both}  # Python adds a dot
        space, *weights = self._weights([" ", *both])
        found = set()
        for weight in weights:
            end = len(weight)
            while space and weight.endswith(space, 0, end):
                end -= len(space)
            found.add(hashlib.sha256(weight[:end]).hexdigest()[:10])
        return found

    def _own_rules(self) -> list[str]:
        """Such as the Turkish `I`, which is no `i`, and the Lithuanian `y`, which is one."""
        pairs = map("".join, product(ascii_letters, repeat=2))
        texts = ["", *map(chr, range(0x21, 0x7F)), *pairs]
        weights = dict(zip(texts, self._weights(texts), strict=True))
        first, found = dict[bytes, str](), list[str]()
        for text, weight in weights.items():
            folded = text.lower() if "_ci" in self._name else text
            regular = weights[folded] == weight and first.setdefault(weight, folded) == folded
            if not (regular or any(each in text for each in found)):
                found.append(text)
        return found

    def _weights(self, texts: Sequence[str]) -> list[bytes]:
        name, found = self._name, list[bytes]()
        form = f"WEIGHT_STRING(CONVERT(_utf8mb4 x'{{}}' USING {name.split('_')[0]}) COLLATE {name})"
        for start in range(0, len(texts), _AT_ONCE):
            some = (f"{form.format(t.encode().hex())} w" for t in texts[start : start + _AT_ONCE])
            found += (each or b"" for each in self._pool.run(f"SELECT {', '.join(some)}")[0])
        return found


class Spellings:
    def __init__(self, pool: Pool, request: setu.ChangeRequest) -> None:
        self._pool, self._keys = pool, request.cascades
        self._collations: dict[str, Collation] = {}
        self._compared: dict[tuple[setu.CascadingKey, bool], list[tuple[str, str]]] = {}
        self._streams = {stream.qualified_name: stream for stream in request.streams}
        self.columns: dict[str, dict[str, str]] = {key.child: {} for key in self._keys}
        """By child, the collations of the columns that a cascade compares in its target."""
        for key in self._keys:
            for table, names in (key.child, key.columns), (key.parent, key.parent_columns):
                if table in self.columns and table in self._streams:
                    self.columns[table] |= _collated(self._streams[table], names)

    def stored(self, connection: Connection, table: str) -> dict[str, list[str] | None]:
        """What to keep in the memo of a copy that sees what `connection` does."""
        found, stream = dict[str, list[str] | None](), self._streams[table]
        for name in self.columns[table]:
            collation = self._collation(table, name)
            text = f"CONVERT({quote(name)} USING utf8mb4) COLLATE utf8mb4_bin"
            query = f"SELECT DISTINCT CAST({text} AS BINARY) FROM {quote(stream.name)}"
            query = f"{query.replace('%', '%%')} WHERE {text.replace('%', '%%')} REGEXP %s LIMIT %s"
            held = rows(connection, query, collation.unusual.pattern, _MOST + 1)
            texts = [value.decode() for (value,) in held]
            found[name] = sorted(collation.digests(texts)) if len(texts) <= _MOST else None
        return found

    def note(self, marks: Resnapshots, table: str, name: str, texts: Iterable[str]) -> None:
        """Add a column's logged values to the memo."""
        collation, known = self._collation(table, name), _known(marks, table, name)
        if known is None or not (unusual := set(filter(collation.unusual.search, texts))):
            return
        every, memo = collation.digests(unusual).union(known), marks.memo(table)
        if memo and MEMO in memo and len(every) > len(known):
            kept = sorted(every) if len(every) <= _MOST else None
            marks.revise(table, memo | {MEMO: memo[MEMO] | {name: kept}})

    def may_differ(
        self, marks: Resnapshots, key: setu.CascadingKey, name: str, texts: Sequence[str]
    ) -> bool:
        """Whether the child's column may spell one of its parent's values in another way."""
        collation, known = self._collation(key.child, name), _known(marks, key.child, name)
        if known is None or any(map(collation.unusual.search, texts)):
            return bool(texts)
        return bool(known) and not collation.digests(texts).isdisjoint(known)

    def may_differ_below(self, marks: Resnapshots, key: setu.CascadingKey, deletes: bool) -> bool:
        """The same for the keys that it goes on to, whose values only the target knows."""
        if (key, deletes) not in self._compared:
            self._compared[key, deletes] = [
                (table, name)
                for k in self._below(key, deletes)
                for table, names in ((k.child, k.columns), (k.parent, k.parent_columns))
                for name in _collated(self._streams[table], names)
            ]
        return any(_known(marks, *column) != [] for column in self._compared[key, deletes])

    def _below(self, top: setu.CascadingKey, deletes: bool) -> Iterator[setu.CascadingKey]:
        reached = [top]
        for key in reached:
            for below in (each for each in self._keys if each.parent == key.child):
                deleted = key.on_delete == "cascade" and below.on_delete
                updated = below.on_update and set(below.parent_columns) & set(key.columns)
                if deleted if deletes else updated:
                    yield below
                    reached += [below] * (below not in reached)

    def _collation(self, table: str, column: str) -> Collation:
        if (name := self.columns[table][column]) not in self._collations:
            self._collations[name] = Collation(self._pool, name)
        return self._collations[name]


def _known(marks: Resnapshots, table: str, name: str) -> list[str] | None:
    """None also for a column that no key used when the table was copied."""
    memo = marks.memo(table) or {}
    return memo[MEMO].get(name) if MEMO in memo else []


def _collated(stream: setu.Stream, names: Sequence[str]) -> dict[str, str]:
    """Leaves out the columns that MySQL compares byte by byte."""
    wanted = {name.lower() for name in names}
    found = {f.name: types.of(f) for f in stream.schema if f.name.lower() in wanted}
    return {name: t.collation for name, t in found.items() if t.collation and not t.labels}
