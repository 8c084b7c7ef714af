"""YAML or JSON as plain values, with the line of each, and with no value changed."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import yaml

import setu

Where = tuple[str | int, ...]

MAX_DEPTH = 50
MAX_VALUES = 50_000


def parse(text: str, label: str) -> tuple[Any, dict[Where, int], list[tuple[Where, str]]]:
    """The document's value, the line of every path in it, and its repeated keys."""
    text = text.removeprefix("\ufeff")
    if text.lstrip().startswith("{"):  # JSON may be indented with tabs, and YAML may not
        text = text.replace("\t", " ")
    builder = _Builder(yaml.parse(text, yaml.BaseLoader), label)
    try:
        return builder.document(), builder.lines, builder.problems
    except yaml.MarkedYAMLError as error:
        # Not str(error), which quotes the line, and the line may hold a password.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = "check the indentation (spaces only), and quote text that has : # { or *"
        raise setu.ConfigError(f"{label}, line {line}: {error.problem}; {hint}") from None
    except (yaml.YAMLError, UnicodeError):
        raise setu.ConfigError(f"{label} holds control characters; save it as UTF-8 text") from None


class _Builder:
    """Works from the parser's events, so that limits hold before anything large is built."""

    def __init__(self, events: Iterator[Any], label: str) -> None:
        self.events, self.label = events, label
        self.lines: dict[Where, int] = {}
        self.problems: list[tuple[Where, str]] = []
        self.anchors: dict[str, Any] = {}
        self.values = 0

    def document(self) -> Any:
        value = None
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                if value is not None:
                    raise self.error(event, "a second document starts here; use a file for each")
                value = self.node(next(self.events), ())
        return value

    def error(self, event: Any, message: str) -> setu.ConfigError:
        return setu.ConfigError(f"{self.label}, line {event.start_mark.line + 1}: {message}")

    def count(self, event: Any, depth: int) -> None:
        self.values += 1
        if self.values > MAX_VALUES:
            raise self.error(event, f"more than {MAX_VALUES:,} values, aliases expanded; split it")
        if depth > MAX_DEPTH:
            raise self.error(event, f"nested more than {MAX_DEPTH} levels deep; flatten it")

    def copy(self, value: Any, event: Any, depth: int) -> Any:
        self.count(event, depth)
        if isinstance(value, dict):
            return {key: self.copy(item, event, depth + 1) for key, item in value.items()}
        return [self.copy(v, event, depth + 1) for v in value] if isinstance(value, list) else value

    def node(self, event: Any, where: Where) -> Any:
        self.count(event, len(where))
        self.lines.setdefault(where, event.start_mark.line + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.error(event, "a value that starts with * needs quotes, or an anchor")
            return self.copy(self.anchors[event.anchor], event, len(where))
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self.error(event, "tags are not supported; quote a value that starts with !")
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = _text(event) if event.style or event.tag else setu.parse_scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.node(item, (*where, n)) for n, item in enumerate(self.members())]
        else:
            value = self.mapping(where)
        if event.anchor:
            self.anchors[event.anchor] = value
        return value

    def members(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def mapping(self, where: Where) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for event in self.members():
            if not isinstance(event, yaml.ScalarEvent):
                raise self.error(event, "a key must be text; quote it")
            key = _text(event)
            if key in found:
                first = self.lines[(*where, key)]
                self.problems.append(((*where, key), f"given twice (first on line {first})"))
            self.lines[(*where, key)] = event.start_mark.line + 1  # type: ignore[union-attr]
            found[key] = self.node(next(self.events), (*where, key))
        merged = found.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            if not isinstance(other, dict):
                raise self.error(event, "<< takes a mapping, or a list of them")
            found = other | found
        return found


def _text(event: Any) -> str:
    # JSON spells an emoji as two escapes, which the YAML scanner leaves apart.
    return str(event.value.encode("utf-16", "surrogatepass").decode("utf-16"))
