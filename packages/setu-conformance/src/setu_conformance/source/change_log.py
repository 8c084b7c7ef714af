"""Changing a source's system natively, and reading its log through the plugin."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import setu
from setu_conformance.source.harness import SourceHarness, stored
from setu_conformance.values import Row, Table

_TIMEOUT_SECONDS = 30

Item: TypeAlias = "setu.Batch | setu.Boundary | setu.Resnapshot"


@dataclass(frozen=True)
class Change:
    """One change to make natively. Of `table`, only the name and the columns matter."""

    table: Table
    operation: setu.Operation
    id: int | None = None
    """The row to update or delete."""
    values: Row = field(default_factory=dict)
    """A whole row to insert, or just the columns to set, which may include `id`."""


def inserts(table: Table, rows: Iterable[Row]) -> list[Change]:
    return [Change(table, setu.Operation.INSERT, values=row) for row in rows]


def batches_of(items: Iterable[Item], table: Table | None = None) -> list[setu.Batch]:
    """All the batches, or those of one table, whatever its namespace."""
    batches = [
        item for item in items if isinstance(item, setu.Batch) and (item.stream or len(item))
    ]
    return [b for b in batches if not table or f".{b.stream}".endswith(f".{table.name}")]


def replayed(table: Table, items: Iterable[Item]) -> list[Row]:
    """The table's rows after its changes among `items`."""
    rows = {row["id"]: row for row in table.rows}
    for batch in batches_of(items, table):
        assert batch.operations is not None, "a batch of changes needs `operations`"
        for code, row in zip(batch.operations.to_pylist(), batch.data.to_pylist(), strict=True):
            if code == setu.Operation.TRUNCATE:
                rows.clear()
            elif code == setu.Operation.DELETE:
                rows.pop(int(row["id"]), None)
            else:
                rows[int(row["id"])] = row
    return list(rows.values())


@dataclass
class Log:
    """A started capture. Like separate runs, each read has a new instance of the plugin."""

    open: Callable[[], setu.ConfiguredSource]
    request: setu.ChangeRequest

    def read(
        self,
        position: setu.Position | None = None,
        acknowledge: Callable[[Any], None] = lambda source: None,
        **settings: Any,
    ) -> tuple[list[Item], setu.Position]:
        """What follows `position`, or else the start, until it is caught up, and where that is."""
        request = replace(self.request, position=position or self.request.position, **settings)
        with self.open() as made:
            source: Any = made.plugin
            problems = source.check_changes(request)
            assert not problems, f"it cannot read from a position that it gave: {problems}"
            assert stored(source.start_changes(request)) == request.position, "start must stay"
            items: list[Item] = []
            changes, due = iter(source.read_changes(request)), time.monotonic() + _TIMEOUT_SECONDS
            try:
                for item in changes:
                    items.append(item)
                    if isinstance(item, setu.Boundary) and item.caught_up:
                        acknowledge(source)
                        return items, stored(item.position)
                    assert time.monotonic() < due, "no boundary says `caught_up`"
            finally:
                getattr(changes, "close", lambda: None)()
        raise AssertionError("read_changes ended, and must go on until it is closed")


class LogHarness(SourceHarness):
    def change(self, changes: Sequence[Change]) -> None:
        """For a source with changes: make these natively, in order, in one transaction."""
        raise NotImplementedError("the harness needs change(self, changes)")

    @contextmanager
    def _captured(self, *tables: Table) -> Iterator[Log]:
        """Seed the tables, and capture their changes from then on."""
        names = [self._seeded(table).name for table in tables]

        def open() -> Any:
            return self._make(self.options(names[0]))

        with open() as source:
            request = setu.ChangeRequest(
                name=secrets.token_hex(12), streams=tuple(source.streams(names))
            )
            assert not source.plugin.check_changes(request)
        try:
            with open() as source:
                start = stored(source.plugin.start_changes(request))
            yield Log(open, replace(request, position=start))
        finally:
            with open() as source:
                source.plugin.stop_changes(request.name)
