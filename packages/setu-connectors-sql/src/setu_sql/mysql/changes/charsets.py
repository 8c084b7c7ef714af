"""Logged text, which is in its column's character set, as the UTF-8 that the server would send."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from setu_sql.pool import Pool

BINARY = 63
"""The collation of bytes."""

_AS_IS = "utf8mb4", "utf8mb3", "utf8", "ascii", "binary"
_UNICODE = {"ucs2": "utf-16-be", "utf16": "utf-16-be", "utf16le": "utf-16-le", "utf32": "utf-32-be"}
_COLLATIONS = """
SELECT id, character_set_name, maxlen FROM information_schema.collations
JOIN information_schema.character_sets USING (character_set_name)
"""
_AT_ONCE = 500


class Charsets:
    """Python's codecs differ from MySQL's maps, even for latin1, so the server is asked."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._alphabets: dict[str, str] = {}

    @cached_property
    def _collations(self) -> dict[int, tuple[str, int]]:
        return {id: (name, width) for id, name, width in self._pool.run(_COLLATIONS)}

    def to_utf8(self, collation: int, values: Sequence[bytes | None]) -> Sequence[bytes | None]:
        name, width = self._collations[collation]
        if name in _AS_IS:
            return values
        if name in _UNICODE:
            return [value and value.decode(_UNICODE[name]).encode() for value in values]
        if width == 1:
            if name not in self._alphabets:
                [self._alphabets[name]] = self._ask(name, [bytes(range(256))])
            alphabet = self._alphabets[name]
            return [v and v.decode("latin-1").translate(alphabet).encode() for v in values]
        asked = list({value for value in values if value and not value.isascii()})
        answers = dict(zip(asked, self._ask(name, asked), strict=True))
        return [answers[value].encode() if value in answers else value for value in values]

    def _ask(self, charset: str, values: Sequence[bytes]) -> list[str]:
        texts: list[str] = []
        for start in range(0, len(values), _AT_ONCE):
            some = (f"_{charset} x'{value.hex()}' v" for value in values[start : start + _AT_ONCE])
            texts += self._pool.run(f"SELECT {', '.join(some)}")[0]
        return texts
