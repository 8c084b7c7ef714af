"""Column names that need no quotes in any database."""

from __future__ import annotations

import hashlib
import re
import unicodedata

_MOST_BYTES = 63  # in Postgres, which takes the shortest names
_WORDS = str.maketrans({"%": " percent ", "#": " number ", "'": "", "\u2019": ""})


def snake_case(name: str) -> str:
    """`Order ID` and `orderId` give `order_id`. A name that is tidy already stays as it is.

    The result depends on the name alone, so that it is the same in every file and run.
    """
    text = unicodedata.normalize("NFKC", name).translate(_WORDS)
    text = re.sub(r"\W(?![^\W\d])", _currency, text)  # but `$ref` names no currency
    text = "".join(map(_spaced, " " + text, text, text[1:] + " ", text[2:] + "  "))
    tidy = "_".join(word for word in re.split("_* [ _]*", text) if word)
    tidy = unicodedata.normalize("NFKC", tidy.lower())
    if tidy[:1].isdigit():
        tidy = f"_{tidy}"
    if tidy and len(tidy.encode()) <= _MOST_BYTES:
        return tidy
    digest = hashlib.sha256((tidy or name).encode()).hexdigest()[:8]
    start = tidy.encode()[: _MOST_BYTES - 9].decode(errors="ignore").rstrip("_")
    return f"{start or 'column'}_{digest}"


def _currency(found: re.Match[str]) -> str:
    """A word for its sign, so that prices in euros and in dollars are not one column."""
    if unicodedata.category(found[0]) != "Sc":
        return found[0]
    return f" {unicodedata.name(found[0]).removesuffix(' SIGN').lower()} "


def _spaced(before: str, character: str, after: str, then: str) -> str:
    """A space in place of punctuation, and before a capital that starts a word."""
    if unicodedata.category(character)[0] not in "LMN":
        return character if character == "_" else " "
    plural = after == "s" and not then.islower()  # as in `userIDs`
    ends_acronym = (before.isupper() or before.isdigit()) and after.islower() and not plural
    starts = character != character.lower() and (before.islower() or ends_acronym)
    return f" {character}" if starts else character
