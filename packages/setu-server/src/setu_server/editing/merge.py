"""Merging two edits of one version: by what they say, and then by their lines for the comments."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any, Literal

import setu
from setu_pipelines.host import Where, parse_definition
from setu_server.editing.rewrite import data_of, rewrite

Side = Literal["mine", "theirs"]
_ABSENT = "\0absent"


@dataclass(frozen=True)
class Conflict:
    """A value that the two edits changed in different ways. None stands for its removal."""

    where: list[str | int]
    mine: Any
    theirs: Any


def stream_settings(data: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each selector's settings, however the document lists them."""
    given = data.get("streams") or {}
    if not isinstance(given, Mapping):
        return {str(name): {} for name in (given if isinstance(given, list) else [given])}
    return {name: each if isinstance(each, dict) else {} for name, each in given.items()}


def merge(base: str, mine: str, theirs: str, keep: Side) -> tuple[str, list[Conflict]]:
    """The text with both edits, and their conflicts, in which it follows the side `keep`."""
    conflicts: list[Conflict] = []

    def conflict(where: Where, *sides: Any) -> Any:
        conflicts.append(Conflict(list(where), *(None if s == _ABSENT else s for s in sides)))
        return sides[keep == "theirs"]

    def merged(where: Where, old: Any, own: Any, other: Any) -> Any:
        if json.dumps(own) in (json.dumps(old), json.dumps(other)):
            return other
        if json.dumps(other) == json.dumps(old):
            return own
        if isinstance(own, dict) and isinstance(other, dict):
            old = old if isinstance(old, dict) else {}
            order = own | other if _order(own, old) != _order(old, own) else other | own
            found = {
                key: merged((*where, key), *(each.get(key, _ABSENT) for each in (old, own, other)))
                for key in order
            }
            found = {key: value for key, value in found.items() if value != _ABSENT}
            # With no stream left, every one would be copied.
            return conflict(where, own, other) if where == ("streams",) and not found else found
        if where[-1] == "steps" and all(isinstance(each, list) for each in (old, own, other)):
            texts = ([json.dumps(step) for step in each] for each in (old, own, other))
            steps = [_taken(*each) for each in _regions(*texts)]
            if None not in steps:
                return [json.loads(step) for some in steps for step in some or ()]
        return conflict(where, own, other)

    written = [data_of(each) for each in (base, mine, theirs)]
    alike = [d | {"streams": stream_settings(d)} if d.get("streams") else d for d in written]
    data = dict(merged((), *alike))
    for raw, normal in zip(written, alike, strict=True):
        if "streams" in data and json.dumps(normal.get("streams")) == json.dumps(data["streams"]):
            data["streams"] = raw["streams"]
    return rewrite(_merged_lines(base, mine, theirs), data), conflicts


def _order(keys: Mapping[str, Any], among: Mapping[str, Any]) -> list[str]:
    return [key for key in keys if key in among]


def _merged_lines(base: str, mine: str, theirs: str) -> str:
    """A document with the comments of both. What it says is put right afterwards."""
    lines: list[str] = []
    for old, own, other in _regions(*(each.splitlines() for each in (base, mine, theirs))):
        comments = [n for n in own if n.lstrip().startswith("#") and n not in (*old, *other)]
        taken = _taken(old, own, other)
        lines += [*comments, *other] if taken is None else taken
    text = "\n".join(lines) + "\n"
    with suppress(setu.ConfigError):
        if not parse_definition(text).flaws:
            return text
    return theirs


def _taken(old: Sequence[str], own: Sequence[str], other: Sequence[str]) -> Sequence[str] | None:
    return other if own in (old, other) else own if other == old else None


def _regions(*sides: Sequence[str]) -> Iterator[Sequence[Sequence[str]]]:
    """The base and its two edits, cut into stretches that correspond."""

    def places(side: Sequence[str]) -> dict[int, int]:
        blocks = SequenceMatcher(None, sides[0], side).get_matching_blocks()
        return {a + n: b + n for a, b, size in blocks for n in range(size)}

    own, other = places(sides[1]), places(sides[2])
    shared = [(n, own[n], other[n]) for n in sorted(own.keys() & other.keys())]
    done = [0, 0, 0]
    for at in *shared, tuple(map(len, sides)):
        between = [side[a:b] for side, a, b in zip(sides, done, at, strict=True)]
        if len(set(map(len, between))) == 1:  # neighbours, each changed in its place
            yield from ([[each] for each in row] for row in zip(*between, strict=True))
        else:
            yield between
        yield [side[n : n + 1] for side, n in zip(sides, at, strict=True)]
        done = [n + 1 for n in at]
