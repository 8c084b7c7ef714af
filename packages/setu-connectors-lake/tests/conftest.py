"""A lake on a disk in each format, with ways to write to it and to read it back."""

from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime

import pyarrow as pa
import pytest

import setu
from setu_conformance.memory import Feed, Rejects
from testbed import lakes


class Lake:
    def __init__(self, kind, root, registry, reader):
        self.kind, self.root, self.registry, self.reader = kind, root, registry, reader
        self.options, self.rejects = {}, Rejects()

    def sink(self, **options):
        return self.registry.sink(f"{self.root}/", kind=self.kind, **self.options | options)

    def copy(self, data, key=(), sink=None, observe=None, **settings):
        """`data` is a source, or a table of the stream `t`."""
        if not isinstance(data, Feed):
            data = Feed("t", pa.table(data).combine_chunks().to_batches(), tuple(key))
        host = setu.Host(quarantine=self.rejects, **({"observe": observe} if observe else {}))
        with self.sink(**sink or {}) as to:
            return setu.copy(data.configured(), to, setu.Options(retries=0, **settings), host)

    @contextmanager
    def writing(self, schema, mode="merge", key=("id",), scope="0" * 24, **more):
        """A claimed sink, its target, and a writer; of changes, unless told otherwise."""
        stream, now = setu.Stream("t", schema, key=key), datetime.now(UTC)
        target = setu.Target(stream=stream, mode=mode, scope=scope, started_at=now)
        with self.sink() as sink:
            token = sink.plugin.claim([scope])[scope]
            target = replace(target, token=token, **{"changes": True} | more)
            sink.plugin.create_or_migrate_schema(target)
            with closing(sink.plugin.open(setu.WriteRequest(targets=(target,)))) as writer:
                yield sink.plugin, target, writer

    def scan(self):
        if self.kind == "delta":
            return lakes.delta_scan(self.root / "t")
        return lakes.iceberg_scan(lakes.metadata_file(self.root / "catalog.db", "t"))

    def rows(self, clauses="ORDER BY id"):
        """As DuckDB reads them."""
        return self.reader.query(f"FROM {self.scan()} {clauses}").to_pylist()

    def ids(self, where="true"):
        return [row["id"] for row in self.rows(f"WHERE {where} ORDER BY id")]

    def read_back(self):
        """As Setu's source does."""
        with self.registry.source(f"{self.root}/", kind=self.kind) as source:
            [stream] = source.streams(["t"])
            batches = [each.data for each in source.plugin.read(setu.ReadRequest(stream=stream))]
        found = pa.Table.from_batches(batches, stream.schema)
        return found.take(pa.compute.sort_indices(found["id"]))

    def table(self):
        with self.sink() as sink:
            return sink.plugin._format.load("t")

    def files(self):
        return sorted(self.table().files(), key=lambda file: file.path)

    def stored_files(self):
        return {str(path) for path in self.root.glob("t/**/setu-*.parquet")}


@pytest.fixture(scope="session")
def lake_registry():
    return setu.Registry.discover()


@pytest.fixture(params=["delta", "iceberg"])
def lake(request, tmp_path, lake_registry, second_reader):
    return Lake(request.param, tmp_path / "lake", lake_registry, second_reader)


@pytest.fixture
def delta(tmp_path, lake_registry, second_reader):
    return Lake("delta", tmp_path / "lake", lake_registry, second_reader)
