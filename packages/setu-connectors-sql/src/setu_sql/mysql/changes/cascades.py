"""The deletes and key changes of parent tables, as the cascades that they set off."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

import setu
from setu_sql.changes.resnapshots import Resnapshots
from setu_sql.mysql.changes import events
from setu_sql.mysql.changes.decoder import Row, RowDecoder

_NO_FOREIGN_KEY_CHECKS = 2
_DOUBT = "a foreign key's cascade may have changed its rows while it was being copied"


class CascadeFinder:
    """Holds deletes until they are drained, and key changes while nothing else comes between."""

    def __init__(
        self,
        request: setu.ChangeRequest,
        resnapshots: Resnapshots,
        goal: int,
        typed: Callable[[RowDecoder, Sequence[Row]], pa.RecordBatch],
    ) -> None:
        self._keys, self._resnapshots, self._typed = request.cascades, resnapshots, typed
        self._deleted: dict[tuple[setu.CascadingKey, RowDecoder], list[tuple[Row, str]]]
        self._changed: dict[tuple[setu.CascadingKey, RowDecoder], list[tuple[Row, Row, str]]]
        self._deleted, self._changed = defaultdict(list), defaultdict(list)
        self._new_values: set[object] = set()
        self.changing: str | None = None
        """The parent whose key changes are held."""
        self._copied: dict[str, tuple[int, int]] = {}
        """For each child, the places in the log between which its copy's rows were read."""
        for name in {key.child for key in self._keys}:
            memo, mark = resnapshots.memo(name) or {"place": 0}, resnapshots.marks.get(name)
            if mark and not (mark.whole and "until" in memo):
                memo = memo | {"until": goal}
                resnapshots.revise(name, memo, whole=True)
            self._copied[name] = memo["place"], memo.get("until", 0)
        self._reach = {key: self._linked(key.child, upwards=False) for key in self._keys}

    def take(
        self, key: setu.CascadingKey, parent: RowDecoder, event: events.Event, at: tuple[int, str]
    ) -> Iterator[None]:
        """Yields whenever all that is held must be drained. `parent` has the key's columns."""
        order, label = at
        if event.body[6] & _NO_FOREIGN_KEY_CHECKS:
            return
        if event.type == events.DELETES and key.on_delete and self._applies(key, order):
            rows = enumerate(parent.images(event))
            self._deleted[key, parent] += ((row, f"{label}-{n:07}") for n, row in rows)
        elif event.type == events.UPDATES and key.on_update:
            images = parent.images(event)
            for old, new in zip(images, images, strict=True):
                before, after = parent.key_of(old), parent.key_of(new)
                if before == after or not self._applies(key, order):
                    continue
                if (key, _folded(before)) in self._new_values:  # they are applied all at once
                    yield None
                self._new_values.add((key, _folded(after)))
                self._changed[key, parent].append((old, new, f"{label}-9999999"))
                self.changing = key.parent

    def drain(self) -> Iterator[setu.Cascade]:
        """Call it after the rows so far have been given."""
        deleted, changed = self._deleted, self._changed
        self._deleted, self._changed = defaultdict(list), defaultdict(list)
        self._new_values, self.changing = set(), None
        for (key, parent), rows in deleted.items():
            old, labels = zip(*rows, strict=True)
            yield setu.Cascade(key, self._typed(parent, old), None, pa.array(labels))
        for (key, parent), changes in changed.items():
            old, new, labels = zip(*changes, strict=True)
            values = self._typed(parent, old), self._typed(parent, new)
            yield setu.Cascade(key, *values, pa.array(labels))

    def _applies(self, key: setu.CascadingKey, order: int) -> bool:
        """Only if every table that it may reach was copied before it. Unlike a logged row, a
        cascade does harm when it is replayed over a later state."""
        spans = [self._copied[name] for name in self._reach[key]]
        if all(order < start for start, _ in spans):
            return False
        follows = map(self._resnapshots.follows, self._reach[key])
        if all(order >= end for _, end in spans) and all(follows):
            return True
        for name in self._linked(key.child, upwards=True):
            self._resnapshots.request_now(name, _DOUBT)
        return False

    def _linked(self, child: str, upwards: bool) -> list[str]:
        found = [child]
        for name in found:
            near = [key.child for key in self._keys if key.parent == name]
            near += [key.parent for key in self._keys if key.child == name and upwards]
            found += sorted((self._copied.keys() & near) - set(found))
        return found


def _folded(values: Row) -> tuple[bytes | None, ...]:
    return tuple(value and value.lower() for value in values)
