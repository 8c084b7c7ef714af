"""The deletes and key changes of parent tables, as the cascades that they set off."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

import pyarrow as pa

import setu
from setu_sql.changes.resnapshots import Resnapshots
from setu_sql.mysql.changes import events
from setu_sql.mysql.changes.charsets import Charsets
from setu_sql.mysql.changes.decoder import Decode, Row, RowDecoder
from setu_sql.mysql.changes.spellings import Spellings

_NO_FOREIGN_KEY_CHECKS = 2
_DOUBT = "a foreign key's cascade may have changed its rows while it was being copied"
_SPELLING = "a foreign key's cascade may have reached rows that spell their parent's key otherwise"


class CascadeFinder:
    """Holds deletes until they are drained, and key changes until a write depends on them."""

    def __init__(
        self,
        request: setu.ChangeRequest,
        resnapshots: Resnapshots,
        goal: int,
        spellings: Spellings,
        decoding: tuple[Charsets, Decode],
    ) -> None:
        self._keys, self._resnapshots, self._spellings = request.cascades, resnapshots, spellings
        self._charsets, self._decode = decoding
        self._deleted: dict[tuple[setu.CascadingKey, RowDecoder], list[tuple[Row, str]]]
        self._changed: dict[tuple[setu.CascadingKey, RowDecoder], list[tuple[Row, Row, str]]]
        self._deleted, self._changed = defaultdict(list), defaultdict(list)
        self._values: set[object] = set()
        """The old and new ones of the key changes that are held."""
        self._copied: dict[str, tuple[int, int]] = {}
        """For each child, the places in the log between which its copy's rows were read."""
        for name in {key.child for key in self._keys}:
            memo, mark = resnapshots.memo(name) or {"place": 0}, resnapshots.marks.get(name)
            if mark and not (mark.whole and "until" in memo):
                memo = memo | {"until": goal}
                resnapshots.revise(name, memo, whole=True)
            self._copied[name] = memo["place"], memo.get("until", 0)
        self._reach = {key: self._linked(key.child, upwards=False) for key in self._keys}

    def must_drain(self, table: str, event: events.Event, is_parent: bool) -> bool:
        """Whether the key changes that are held must be given before these rows."""
        for key, _ in self._changed:
            if (key.parent, events.UPDATES) == (table, event.type):
                continue
            if table in self._reach[key] or (is_parent and event.type != events.INSERTS):
                return True
        return False

    def watch(self, table: RowDecoder, start: int) -> None:
        """Call it when a captured table has taken rows, with its length before."""
        child = table.stream.qualified_name
        for name in self._spellings.columns.get(child, ()):
            texts = table.texts(table.held(start), name, self._charsets)
            self._spellings.note(self._resnapshots, child, name, texts)

    def take(
        self, key: setu.CascadingKey, parent: RowDecoder, event: events.Event, at: tuple[int, str]
    ) -> Iterator[None]:
        """Yields whenever all that is held must be drained. `parent` has the key's columns."""
        order, label = at
        if event.body[6] & _NO_FOREIGN_KEY_CHECKS:
            return
        if event.type == events.DELETES and key.on_delete and self._applies(key, order):
            rows = list(parent.images(event))
            if self._can_be_found(key, parent, rows, deletes=True):
                self._deleted[key, parent] += ((r, f"{label}-{n:07}") for n, r in enumerate(rows))
        elif event.type == events.UPDATES and key.on_update:
            images = parent.images(event)
            pairs = zip(images, images, strict=True)
            moves = [(old, new) for old, new in pairs if parent.key_of(old) != parent.key_of(new)]
            rows = [row for move in moves for row in move]
            if not (moves and self._applies(key, order)):
                return
            if not self._can_be_found(key, parent, rows, deletes=False):
                return
            for old, new in moves:
                before, after = parent.key_of(old), parent.key_of(new)
                if (key, _folded(before)) in self._values:  # they are applied all at once
                    yield None
                self._values |= {(key, _folded(before)), (key, _folded(after))}
                self._changed[key, parent].append((old, new, f"{label}-9999999"))

    def drain(self) -> Iterator[setu.Cascade]:
        """Call it after the rows so far have been given."""
        deleted, changed = self._deleted, self._changed
        self._deleted, self._changed = defaultdict(list), defaultdict(list)
        self._values = set()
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
        self._copy_again(key, _DOUBT)
        return False

    def _can_be_found(
        self, key: setu.CascadingKey, parent: RowDecoder, rows: Sequence[Row], deletes: bool
    ) -> bool:
        """Whether the target will find just the children that the source did."""
        spellings, marks = self._spellings, self._resnapshots
        if spellings.may_differ_below(marks, key, deletes) or any(
            spellings.may_differ(marks, key, own, parent.texts(rows, theirs, self._charsets))
            for own, theirs in zip(key.columns, parent.stream.key, strict=True)
            if own in spellings.columns[key.child]
        ):
            self._copy_again(key, _SPELLING)
            return False
        return True

    def _copy_again(self, key: setu.CascadingKey, reason: str) -> None:
        for name in self._linked(key.child, upwards=True):
            self._resnapshots.request_now(name, reason)

    def _typed(self, parent: RowDecoder, rows: Sequence[Row]) -> pa.RecordBatch:
        return parent.typed(rows, self._charsets, self._decode)

    def _linked(self, child: str, upwards: bool) -> list[str]:
        found = [child]
        for name in found:
            near = [key.child for key in self._keys if key.parent == name]
            near += [key.parent for key in self._keys if key.child == name and upwards]
            found += sorted((self._copied.keys() & near) - set(found))
        return found


def _folded(values: Row) -> tuple[bytes | None, ...]:
    return tuple(value and value.lower() for value in values)
