"""The base of a sink's checks: it writes through the sink, and reads back natively."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import setu
from setu_conformance.compare import assert_rows
from setu_conformance.connector import ConnectorTests
from setu_conformance.memory import Feed
from setu_conformance.values import Row, Table, numbered


def feed(table: Table, **settings: Any) -> Feed:
    return Feed(table.name, [table.to_arrow()], table.key, **settings)


def joined(*tables: Table) -> Table:
    return replace(tables[-1], rows=[row for table in tables for row in table.rows])


class SinkHarness(ConnectorTests):
    _role = "sink"

    def read(self, name: str) -> Iterable[Row]:
        """Every row of the stream, read natively; none if there is no such stream."""
        raise NotImplementedError("the harness needs read(self, name)")

    def _exercise(self, name: str) -> object:
        stats = self._copy(numbered(range(3), name=name))
        return stats, stats.plans

    def _settings(self, **options: Any) -> setu.Options:
        usual = {"mode": self.spec.modes[0], "parallel": 1, "batch_rows": 4, "retries": 0}
        return setu.Options(**{**usual, **options})

    def _copy(
        self, rows: Table | Feed, host: setu.Host | None = None, **options: Any
    ) -> setu.Stats:
        """One run, with a new instance of the plugin."""
        source = feed(rows) if isinstance(rows, Table) else rows
        with self._make(self.options(rows.name)) as sink:
            settings = self._settings(**options)
            return setu.copy(source.configured(), sink, settings, host or self._host())

    def _current(self, name: str) -> list[Row]:
        """The rows, without those that `scd2` has closed."""
        return [row for row in self.read(name) if row.get("valid_to") in (None, "")]

    def _expect(self, table: Table, why: str = "", refused: int = 0) -> None:
        __tracebackhide__ = True
        assert_rows(self._current(table.name), table, self.as_text, why=why, refused=refused)
