"""Which tables a subset reaches, and along which foreign keys."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import astuple

import setu


class Graph:
    def __init__(self, references: Iterable[setu.Reference]) -> None:
        self.to: defaultdict[str, list[setu.Reference]] = defaultdict(list)
        """The keys that point at each table."""
        self.of: defaultdict[str, list[setu.Reference]] = defaultdict(list)
        """Each table's own keys."""
        for each in sorted(set(references), key=astuple):
            self.to[each.parent].append(each)
            self.of[each.child].append(each)

    def descent(self, start: str) -> dict[str, list[setu.Reference]]:
        """The tables with rows that belong to those of `start`, parents first, and by which keys.

        A key that leads back to a table on the way is left out, or a few users would bring all
        whom they invited, and all whom those did.
        """
        seen, finished = {start}, []
        path = [(start, iter(self.to[start]))]
        while path:
            if (key := next(path[-1][1], None)) is None:
                finished.append(path.pop()[0])
            elif key.child not in seen:
                seen.add(key.child)
                path.append((key.child, iter(self.to[key.child])))
        found: dict[str, list[setu.Reference]] = {}
        for table in reversed(finished):
            found[table] = [key for key in self.of[table] if key.parent in found]
        return found

    def reach(self, tables: Iterable[str], *, up: bool = False, down: bool = False) -> set[str]:
        """These tables, and their parents (`up`) or children (`down`) at any remove."""
        found = set(tables)
        waiting = list(found)
        while waiting:
            table = waiting.pop()
            near = {key.parent for key in self.of[table] if up}
            near |= {key.child for key in self.to[table] if down}
            waiting += near - found
            found |= near
        return found
