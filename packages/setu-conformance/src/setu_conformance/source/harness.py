"""The base of a source's checks: it makes tables natively, and reads them through the source."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa

import setu
from setu_conformance.connector import ConnectorTests
from setu_conformance.memory import Collector
from setu_conformance.values import Row, Table, numbered


def rows_of(batches: Iterable[setu.Batch]) -> list[Row]:
    return [row for batch in batches for row in batch.data.to_pylist()]


def ids_of(batches: Iterable[setu.Batch]) -> list[int]:
    return sorted(int(row["id"]) for row in rows_of(batches))


def stored(position: setu.Position) -> setu.Position:
    """The position as it comes back from a checkpoint."""
    return replace(position, value=json.loads(json.dumps(position.value)))


def parts_of(source: Any, request: setu.ReadRequest) -> list[setu.Position | None]:
    return list(source.plan_parts(request)) if isinstance(source, setu.ResumePlanner) else [None]


def _with_columns(source: setu.Source, stream: setu.Stream) -> setu.Stream:
    """Like the runner, take the columns from the first rows if the source declares none."""
    if len(stream.schema):
        return stream
    batches = iter(source.read(setu.ReadRequest(stream=stream)))
    schema = next((batch.data.schema for batch in batches if len(batch)), stream.schema)
    getattr(batches, "close", lambda: None)()
    return replace(stream, schema=pa.schema(each for each in schema if each.type != pa.null()))


class SourceHarness(ConnectorTests):
    _role = "source"

    def seed(self, table: Table) -> None:
        """Make the stream natively, replacing any of that name."""
        raise NotImplementedError("the harness needs seed(self, table)")

    def query(self, name: str) -> str:
        """For a source with datasets: a definition that gives every row of the stream `name`."""
        return f"SELECT * FROM {name}"

    def _seeded(self, table: Table) -> Table:
        self.seed(table)
        return table

    def _arrange(self) -> str:
        return self._seeded(numbered(range(3))).name

    def _exercise(self, name: str) -> object:
        self.seed(numbered(range(3), name=name))
        return self._copy(name, Collector())

    @contextmanager
    def _open(self, name: str) -> Iterator[tuple[Any, setu.Stream]]:
        """A new instance of the plugin, and the stream as it describes it."""
        with self._make(self.options(name)) as source:
            found = source.streams([name])
            if [stream.name for stream in found] != [name]:
                raise AssertionError(f"selecting {name!r} gave {[s.name for s in found]}")
            yield source.plugin, _with_columns(source.plugin, found[0])

    def _read(self, name: str, **request: Any) -> list[setu.Batch]:
        with self._open(name) as (source, stream):
            return list(source.read(setu.ReadRequest(stream=stream, **request)))

    def _copy(
        self, name: str, sink: Collector, host: setu.Host | None = None, **options: Any
    ) -> setu.Stats:
        with self._make(self.options(name)) as source:
            settings = setu.Options(streams=[name], mode="append", **options)
            return setu.copy(source, sink.configured(), settings, host or self._host())
