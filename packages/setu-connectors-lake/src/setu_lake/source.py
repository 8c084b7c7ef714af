"""The tables of a lake, as streams."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

import setu
from setu_files.storage import Storage
from setu_lake.columns import forms
from setu_lake.config import LakeConfig
from setu_lake.format import Format, Table
from setu_lake.names import stream_name


class LakeSource:
    """A read sees one version of a table, also when it is resumed."""

    def __init__(self, config: LakeConfig, storage: Storage, format: Format) -> None:
        self._path, self._storage, self._format = config.path, storage, format
        self._folders: dict[str, str] = {}

    def test(self) -> None:
        self._format.test()
        self._list()

    def identify(self) -> setu.SystemId | None:
        return self._storage.identify()

    def interrupt(self) -> None:
        self._storage.interrupt()

    def close(self) -> None:
        self._format.close()

    def discover(self) -> Sequence[setu.Stream]:
        return self.resolve(())

    def resolve(self, selectors: Sequence[str]) -> Sequence[setu.Stream]:
        listed = [setu.Stream(name, pa.schema([])) for name in self._list()]
        tables = ((each, self._load(each.name)) for each in setu.select(listed, selectors))
        return [self._describe(stream, table) for stream, table in tables if table]

    def _list(self) -> list[str]:
        self._folders = {stream_name(folder): folder for folder in self._format.names()}
        if not self._folders:
            raise setu.ConfigError(f"{self._path} has no {self._format.kind} table; check the path")
        return sorted(self._folders)

    def _load(self, name: str, version: int | None = None) -> Table | None:
        if name not in self._folders:
            self._list()
        return self._format.load(self._folders.get(name, name), version)

    def _describe(self, stream: setu.Stream, table: Table) -> setu.Stream:
        schema = pa.schema(forms.meaning(field, self._format.has_type) for field in table.schema)
        rows = sum(file.rows or 0 for file in table.files())
        return replace(stream, schema=schema, estimated_rows=rows, generation=table.id)

    def read(self, request: setu.ReadRequest) -> Iterator[setu.Batch]:
        name, position = request.stream.name, request.position
        if position and position.version != 1:
            raise setu.FatalError("the position was saved by a newer Setu; upgrade to use it")
        id, version, first, done = position.value if position else (None, None, 0, 0)
        table = self._load(name, version)
        if table is None or id not in (None, table.id):
            gone = "no longer has the version that was being read" if position else "is gone"
            raise setu.FatalError(f"{name} in {self._path} {gone}; add --restart")
        wanted, known = request.columns, request.stream.schema.names
        fields = [
            forms.meaning(field, self._format.has_type)
            for field in table.schema
            if wanted is None
            or field.name in wanted
            or (request.others and field.name not in known)
        ] or [forms.meaning(table.schema[0], self._format.has_type)]
        files = sorted(table.files(), key=lambda file: (posixpath.basename(file.path), file.path))
        for number in range(first, len(files)):
            seen = 0
            for whole in table.read(files[number], [field.name for field in fields]):
                fitting = len(whole) * request.batch_bytes // max(whole.nbytes, 1)
                rows = max(min(request.batch_rows, fitting), 1)
                for start in range(max(done - seen, 0), len(whole), rows):
                    data = _decoded(whole.slice(start, rows), fields)
                    after = [table.id, table.version, number, seen + start + len(data)]
                    yield setu.Batch(data, setu.Position(after) if files[number].ordered else None)
                seen += len(whole)
            done = 0


def _decoded(data: pa.RecordBatch, fields: Sequence[pa.Field]) -> pa.RecordBatch:
    arrays = [forms.decode(data[field.name], field.type) for field in fields]
    schema = pa.schema(
        field if array.type == field.type else pa.field(field.name, array.type)
        for field, array in zip(fields, arrays, strict=True)
    )
    return pa.RecordBatch.from_arrays(arrays, schema=schema)
