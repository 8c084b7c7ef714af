"""What has been seen inside a stream's nested values. It only ever grows.

One place may hold a scalar in one document, an object in the next and a list in a third. Each kind
has its own columns or table, so a new kind never changes the rows that are written already.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

import pyarrow as pa

import setu

Path = tuple[str | None, ...]
"""A column, and then members' names. None stands for the items of a list."""

MAX_DEPTH = 20


@dataclass
class Node:
    scalar: pa.Field | None = None
    members: dict[str, Node] = field(default_factory=dict)
    items: Node | None = None

    def at(self, path: Path) -> Node:
        """Made, if it is new."""
        node = self
        for step in path:
            if step is None:
                node.items = node.items or Node()
                node = node.items
            else:
                node = node.members.setdefault(step, Node())
        return node

    def find(self, path: Path) -> Node | None:
        node: Node | None = self
        for step in path:
            node = node and (node.items if step is None else node.members.get(step))
        return node

    def hold(self, seen: pa.Field) -> None:
        seen = seen.with_name("").with_nullable(True)
        self.scalar = seen if self.scalar is None else setu.widen(self.scalar, seen)


@dataclass(frozen=True)
class Limits:
    """Which objects and lists stay JSON. `kept` has paths as `dotted` gives them."""

    kept: frozenset[str]
    depth: int

    def keeps(self, path: Path) -> bool:
        return dotted(path) in self.kept

    def opens(self, path: Path) -> bool:
        return depth_of(path) <= self.depth and not self.keeps(path)


@dataclass
class Found:
    """One batch's values by path. A list's items are end to end, and `lengths` cuts them up."""

    values: dict[Path, pa.Array] = field(default_factory=dict)
    lengths: dict[Path, pa.Array] = field(default_factory=dict)


def dotted(path: Path) -> str:
    return ".".join(step for step in path if step is not None)


def depth_of(path: Path) -> int:
    """A column is at 1, and each member, or list in a list, one deeper."""
    bare = sum(a is b is None for a, b in pairwise(path))
    return sum(step is not None for step in path) + bare


def json_field() -> pa.Field:
    return setu.column("", pa.string(), logical="json")


def facts(path: Path, node: Node) -> Iterator[tuple[str, str]]:
    """A column's node as `Stream.shape` has it."""
    if node.scalar is not None:
        yield fact(path, node.scalar)
    for name, member in node.members.items():
        yield from facts((*path, name), member)
    if node.items:
        yield fact((*path, None), None)
        yield from facts((*path, None), node.items)


def fact(path: Path, scalar: pa.Field | None, plain: bool = False) -> tuple[str, str]:
    """`plain` is for a column that was not nested, and may be so another day."""
    kind = scalar and pa.schema([scalar.with_name("").with_nullable(True)]).serialize()
    return str(path[0]), json.dumps([path[1:], kind and base64.b64encode(kind).decode(), plain])


def plain_columns(known: Iterable[tuple[str, str]]) -> list[str]:
    return [column for column, text in known if json.loads(text)[2]]


def from_facts(known: Iterable[tuple[str, str]], nested: Iterable[str], limits: Limits) -> Node:
    """`nested` names the columns that are taken apart today."""
    root, parsed = Node(), [(column, *json.loads(text)) for column, text in known]
    nested = {*nested, *(column for column, _, _, plain in parsed if not plain)}
    for column, rest, kind, plain in parsed:
        path = (column, *rest)
        reached = all(limits.opens(path[:length]) for length in range(1, len(path)))
        if reached and (column in nested or not plain):
            node = root.at(path)
            if kind:
                node.hold(pa.ipc.read_schema(pa.py_buffer(base64.b64decode(kind))).field(0))
    return root
