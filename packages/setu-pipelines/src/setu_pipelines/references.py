"""Putting values in for `${NAME}`, so that a value never becomes syntax."""

from __future__ import annotations

import re
from collections.abc import Callable
from urllib.parse import quote

REFERENCE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")
"""`${NAME}`; with a second dollar it stands for itself."""

Lookup = Callable[[str], str]

_SQL_PIECE = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?(?:\*/|\Z))
      | (?P<other>\b[eE]'(?:[^'\\]|\\.)*(?:'|\Z)|`[^`]*(?:`|\Z)
          |(?P<tag>\$\w*\$)(?!\{).*?(?:(?P=tag)|\Z))
      | (?P<quoted>'[^']*(?:'|\Z)|"[^"]*(?:"|\Z))
      | \$\$?\{[A-Za-z_]\w*\}""",
    re.S | re.X,
)
_LOGIN = re.compile(r"[A-Za-z][\w+.-]*://[^/]*@")
_LITERAL = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?|true|false")


def expand_references(text: str, lookup: Lookup) -> str:
    """Inside a URL's login or query string, a value is percent-encoded."""
    login = _LOGIN.match(text)
    query = text.find("?") if "://" in text else -1

    def put(match: re.Match[str]) -> str:
        encode = (login and match.end() < login.end()) or 0 <= query < match.start()
        return _put(match, lookup, lambda value: quote(value, safe="") if encode else value)

    return REFERENCE.sub(put, text)


def expand_in_sql(text: str, lookup: Lookup, *, any_dialect: bool = False) -> str:
    """A value becomes one literal, or part of the quoted text or name that it stands in.

    Raises `ValueError` where that cannot be made sure of.
    """

    def escaped(value: str, mark: str) -> str:
        # Databases disagree on whether these end a string or a comment.
        if any_dialect and re.search(r"[\\\r\n\0]", value):
            raise ValueError("a value put into a query cannot hold a backslash or a line break")
        return value.replace(mark, mark * 2)

    def literal(value: str) -> str:
        if _LITERAL.fullmatch(value):
            return f"({value})" if value[0] == "-" else value
        return "'" + escaped(value, "'") + "'"

    def piece(found: re.Match[str]) -> str:
        whole = found[0]
        if found["comment"] or not REFERENCE.search(whole):
            return whole
        if found["other"]:
            raise ValueError("put ${NAME} bare, or inside plain single or double quotes")
        write = (lambda value: escaped(value, whole[0])) if found["quoted"] else literal
        return REFERENCE.sub(lambda match: _put(match, lookup, write), whole)

    return _SQL_PIECE.sub(piece, text) if "${" in text else text


def _put(match: re.Match[str], lookup: Lookup, write: Callable[[str], str]) -> str:
    return match[0][1:] if match[1] else write(lookup(match[2]))
