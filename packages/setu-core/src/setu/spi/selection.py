"""Matching what the user asked for against the streams there are."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from setu.record.model import Stream
from setu.spi.errors import ConfigError, suggest


def split_selectors(selectors: Iterable[str]) -> tuple[list[str], list[str]]:
    """Those that choose streams, and the names that those with a leading ! leave out."""
    given = list(selectors)
    return [each for each in given if each[:1] != "!"], [
        each[1:] for each in given if each[:1] == "!"
    ]


def select(streams: Sequence[Stream], selectors: Sequence[str]) -> list[Stream]:
    """The streams that `selectors` name, in that order; with none, all but the views.

    A name matches as `namespace.name` or bare, and `*` stands for any text. Raises `ConfigError`
    for each name that matches nothing, and each bare name that matches two.
    """
    chosen: dict[str, Stream] = {}
    problems = []
    for selector in selectors or ["*"]:
        found = [s for s in streams if s.qualified_name == selector]
        found = found or [s for s in streams if s.name == selector]
        if len(found) > 1:
            both = " and ".join(stream.qualified_name for stream in found)
            problems.append(f"stream {selector!r} matches {both}; give it with its namespace")
        elif not found and "*" in selector:
            matches = re.compile(
                ".*".join(map(re.escape, re.split(r"\*+", selector))), re.S
            ).fullmatch
            tables = (stream for stream in streams if stream.type != "view")
            found = [s for s in tables if matches(s.qualified_name) or matches(s.name)]
        if selectors and not found:
            names = (s.qualified_name if "." in selector else s.name for s in streams)
            hint = "give --stream once for each" if "," in selector else suggest(selector, names)
            problems.append(f"no stream matches {selector!r}; {hint}")
        chosen.update((stream.qualified_name, stream) for stream in found)
    if problems:
        raise ConfigError(*problems)
    return list(chosen.values())
