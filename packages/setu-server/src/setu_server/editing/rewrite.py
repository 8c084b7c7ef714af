"""Changing what a document says, while every line that is not concerned stays as it was written.

YAML libraries tie a comment to the value before it, so they lose or misplace it when that value
changes. Here a comment belongs to the entry on its line or below it, and moves with that.
"""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from textwrap import indent
from typing import Any

import yaml

import setu
from setu_pipelines.host import parse_definition

_CONTENT = re.compile(r"(?m)^( *)[^\s#]")
_SHORT = 100


def data_of(text: str) -> dict[str, Any]:
    """Raises `ConfigError` unless the text is a document, or blank."""
    return dict(parse_definition(text).data) if _CONTENT.search(text) else {}


def same(one: Any, other: Any) -> bool:
    """Unlike `==`, it tells 1 from true."""
    return json.dumps(one, sort_keys=True) == json.dumps(other, sort_keys=True)


def rewrite(text: str, data: Mapping[str, Any]) -> str:
    """The text of a document that says `data`, as near to `text` as can be."""
    data = dict(data)
    if json.dumps(data_of(text)) == json.dumps(data):
        return text
    with suppress(ValueError):
        json.loads(text)
        return json.dumps(data, indent=2, ensure_ascii=False) + "\n"
    now = before = text.removeprefix("\ufeff").replace("\r\n", "\n").removesuffix("\n") + "\n"
    with suppress(setu.ConfigError, yaml.YAMLError, LookupError):
        for _ in range(3):  # a change to an anchor reaches its aliases, which the next pass mends
            head = _first_key(now)
            now = now[:head] + _collection(now[head:], data_of(now), data)
            if same(data_of(now), data):
                return now.replace("\n", "\r\n") if "\r\n" in text else now
    kept = "".join(f"{each}\n" for each in _comments(before.replace("\t", " ")))
    return kept + (_block(data, 0) if data else "")


@dataclass(frozen=True)
class _Entry:
    """A key with its value, or an item of a list: whole lines, with the comments above them."""

    key: str | None
    text: str
    start: int
    """Where its key or dash is in `text`."""
    column: int
    value: slice[int, int, None]
    is_block: bool
    """Whether its value is a collection with no brackets."""


def _first_key(text: str) -> int:
    """Where its line starts. Raises `LookupError` unless the document is a block mapping."""
    for token in yaml.scan(text):
        if isinstance(token, yaml.BlockMappingStartToken):
            return text.rfind("\n", 0, token.start_mark.index) + 1
        if isinstance(token, yaml.FlowMappingStartToken):
            break
    raise LookupError


def _collection(text: str, old: Any, new: Any) -> str:
    entries = list(_entries(text))
    column, pieces = entries[0].column, list[str]()
    if isinstance(new, dict):
        named = {each.key: each for each in entries}
        pieces += (each.text for each in entries if each.key == "<<")
        for key, value in new.items():
            if key in named:
                pieces.append(_changed(named[key], old[key], value))
            elif key not in old or not same(old[key], value):
                pieces.append(_block({key: value}, column))
    else:
        for value, was in zip(new, _origins(old, new), strict=True):
            pieces.append(
                _block([value], column) if was is None else _changed(entries[was], old[was], value)
            )
    return "".join(pieces) + text[sum(len(each.text) for each in entries) :]


def _origins(old: list[Any], new: list[Any]) -> list[int | None]:
    """For each new item, the old one that it is: in its place, moved, or else changed."""
    found = {n: n for n, pair in enumerate(zip(old, new, strict=False)) if same(*pair)}
    left = [n for n in range(len(old)) if n not in found]
    for fits in same, lambda *_: True:
        for n in (n for n in range(len(new)) if n not in found):
            if (was := next((was for was in left if fits(old[was], new[n])), None)) is not None:
                found[n] = was
                left.remove(was)
    return [found.get(n) for n in range(len(new))]


def _changed(entry: _Entry, old: Any, new: Any) -> str:
    text, start, value = entry.text, entry.start, entry.value
    if json.dumps(old) == json.dumps(new):
        return text
    below = text.index("\n", start) + 1
    if entry.is_block and new and type(new) is type(old):
        if entry.key is not None or value.start >= below:
            return text[:below] + _collection(text[below:], old, new)
        inner = _collection(f"{text[:start]} {text[start + 1 :]}", old, new)
        dash = next(_CONTENT.finditer(inner)).start() + entry.column
        return f"{inner[:dash]}-{inner[dash + 1 :]}"
    on_one_line = not entry.is_block and value.stop < below
    if on_one_line and (inline := _inline(new, bracketed=bool(old) and type(new) is type(old))):
        return text[: value.start] + " " * (value.start == value.stop) + inline + text[value.stop :]
    first = start - entry.column
    written = _block([new] if entry.key is None else {entry.key: new}, entry.column)
    if on_one_line:
        return text[:first] + written.replace("\n", text[value.stop : below], 1) + text[below:]
    kept = "".join(f"{' ' * entry.column}{each}\n" for each in _comments(text[first:]))
    return text[:first] + kept + written


def _entries(text: str) -> Iterator[_Entry]:
    """Those of the block mapping or list that `text` is."""
    events: Iterator[Any] = yaml.parse(text, yaml.BaseLoader)
    opened = next(each for each in events if isinstance(each, yaml.CollectionStartEvent))
    done = 0
    while not isinstance(event := next(events), yaml.CollectionEndEvent):
        key = None
        if isinstance(opened, yaml.MappingStartEvent):
            key, event = event.value, next(events)
        end = len(text[: _end(event, events)].rstrip())
        first = next(_CONTENT.finditer(text, done))
        column = len(first[1])
        # Comments that are indented further than the entry are still inside it.
        inside = re.compile(rf".*\n(?: {{{column + 1},}}#.*\n)*")
        last = next(inside.finditer(text, end)).end()
        value = slice(min(event.start_mark.index, end) - done, end - done)
        is_block = isinstance(event, yaml.CollectionStartEvent) and not event.flow_style
        yield _Entry(key, text[done:last], first.end(1) - done, column, value, is_block)
        done = last


def _end(event: Any, events: Iterator[Any]) -> int:
    """Where the value that begins with `event` ends. It takes that value's events."""
    end: int = event.end_mark.index
    if not isinstance(event, yaml.CollectionStartEvent):
        return end
    while not isinstance(inner := next(events), yaml.CollectionEndEvent):
        end = _end(inner, events)
    closed: Any = inner
    return closed.end_mark.index if event.flow_style else end


def _comments(text: str) -> Iterator[str]:
    done = 0
    for token in yaml.scan(text):
        yield from re.findall(r"#.*", text[done : token.start_mark.index])
        done = max(done, token.end_mark.index)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def represent_str(self, data: str) -> yaml.ScalarNode:
        lines = "\n" in data.strip() and not data.endswith("\n\n")
        style = "|" if lines else '"' if re.search("[\n\x85\u2028\u2029]", data) else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        words = all(re.fullmatch(r"[\w.*-]+", str(each)) for each in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, words or None)


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(list, _Dumper.represent_list)


def _dump(value: Any, *, flow: bool) -> str:
    return yaml.dump(
        value,
        Dumper=_Dumper,
        default_flow_style=flow,
        sort_keys=False,
        allow_unicode=True,
        width=sys.maxsize,
    )


def _block(collection: Any, column: int) -> str:
    if isinstance(collection, list):  # the second item keeps a word from being put in brackets
        collection = "".join(_dump([each, {}], flow=False)[: -len("- {}\n")] for each in collection)
        return indent(collection, " " * column)
    return indent(_dump(collection, flow=False), " " * column)


def _inline(value: Any, *, bracketed: bool) -> str | None:
    """The value on one line, if it reads well so. `bracketed`: what it replaces was."""
    if isinstance(value, dict | list) and value:
        text = _dump(value, flow=True).strip()
        return text if bracketed and len(text) <= _SHORT else None
    text = _dump({"k": value}, flow=False)[len("k: ") : -1]
    return None if "\n" in text else text
