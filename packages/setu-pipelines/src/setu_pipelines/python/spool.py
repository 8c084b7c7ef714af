"""Rows that can be given only once, kept so that a run can read them as often as it needs."""

from __future__ import annotations

import hashlib
import pickle
import threading
from collections.abc import Iterable, Iterator
from functools import reduce
from tempfile import SpooledTemporaryFile

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_pipelines.python.records import require_few_columns

IN_MEMORY_BYTES = 32 << 20
_EXACT_IN_DOUBLE = 2**53
_COMPRESSED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)


class Spool:
    """Compressed batches: in memory, and past `IN_MEMORY_BYTES` in a file that has no name.

    Each is kept in its own types, and read in those that hold the values of them all.
    """

    def __init__(self, known: Iterable[pa.Field] = ()) -> None:
        """`known` are the columns of earlier rows, which are not here."""
        self._file = SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self._lock, self._digest = threading.Lock(), hashlib.sha256()
        self._seen: dict[str, dict[tuple[str, object], pa.Field]] = {}
        self._past_double: set[str] = set()
        self._end = self.rows = 0
        self._shapes: set[tuple[str, ...]] = set()
        for field in known:
            self._note(field.with_nullable(True))
            if pa.types.is_integer(field.type):
                self._past_double.add(field.name)

    def add(self, batch: setu.Batch) -> None:
        data = batch.data
        if len(self._shapes) < 2:
            self._shapes.add(tuple(data.schema.names))
        for field, array in zip(data.schema, data.columns, strict=True):
            self._note(field)
            if pa.types.is_integer(field.type) and not _fits_double(array):
                self._past_double.add(field.name)
        require_few_columns(len(self._seen))
        packed = pa.BufferOutputStream()
        with pa.ipc.new_stream(packed, data.schema, options=_COMPRESSED) as writer:
            writer.write_batch(data)
        content = packed.getvalue().to_pybytes()
        self._digest.update(content)
        self._digest.update(repr(batch.rejected).encode())
        with self._lock:
            try:
                self._file.seek(self._end)
                pickle.dump((content, batch.rejected), self._file)
                self._file.flush()
            except OSError as error:
                raise setu.FatalError(
                    f"cannot keep the rows in a temporary file: {error.strerror}; set TMPDIR to a "
                    "folder with room, or copy fewer rows in each call"
                ) from error
            self._end = self._file.tell()
        self.rows += len(data) + len(batch.rejected)

    def _note(self, field: pa.Field) -> None:
        kinds = self._seen.setdefault(field.name, {})
        known = kinds.setdefault(_kind(field), field)
        kinds[_kind(field)] = known.with_nullable(known.nullable or field.nullable)

    @property
    def digest(self) -> str:
        return self._digest.hexdigest()

    @property
    def schema(self) -> pa.Schema:
        fields = (self._field(list(each.values())) for each in self._seen.values())
        return pa.schema(f.with_nullable(f.nullable or len(self._shapes) > 1) for f in fields)

    def _field(self, seen: list[pa.Field]) -> pa.Field:
        """What the column would be if all its values had come in one batch."""
        name, kinds = seen[0].name, {field.type for field in seen} - {pa.null()}
        documents = [field for field in seen if setu.logical_type(field) == "json"]
        nests = list(map(pa.types.is_nested, kinds))
        wide = reduce(setu.widen, seen)
        if documents:
            return documents[0].with_nullable(wide.nullable)
        if any(nests) and setu.is_text(wide.type):
            return setu.column(name, pa.string(), logical="json")
        if kinds == {pa.int64(), pa.float64()} and name not in self._past_double:
            return pa.field(name, pa.float64())
        return wide

    def read(self, most_rows: int, most_bytes: int) -> Iterator[setu.Batch]:
        schema, at = self.schema, 0
        pieces: list[pa.RecordBatch] = []
        rejected: list[setu.Rejected] = []
        rows = size = 0
        while at < self._end:
            with self._lock:
                self._file.seek(at)
                content, unfit = pickle.load(self._file)
                at = self._file.tell()
            data, refused = _conformed(pa.ipc.open_stream(content).read_next_batch(), schema)
            pieces.append(data)
            rejected += (*unfit, *refused)
            rows, size = rows + len(data) + len(unfit), size + data.nbytes
            if rows >= most_rows or size >= most_bytes or at == self._end:
                data = pa.concat_batches(pieces) if len(pieces) > 1 else data
                step = min(most_rows, 1 + 2 * most_bytes * len(data) // max(size, 1))
                for start in range(0, len(data) or 1, step):
                    yield setu.Batch(data.slice(start, step), None, tuple(rejected))
                    rejected = []
                pieces, rows, size = [], 0, 0

    def close(self) -> None:
        self._file.close()


def _kind(field: pa.Field) -> tuple[str, object]:
    return str(field.type), setu.logical_type(field)


def _fits_double(array: pa.Array) -> bool:
    ends = pc.min_max(array).as_py().values()
    return all(abs(each or 0) <= _EXACT_IN_DOUBLE for each in ends)


def _conformed(
    data: pa.RecordBatch, schema: pa.Schema
) -> tuple[pa.RecordBatch, list[setu.Rejected]]:
    if data.schema.equals(schema, check_metadata=True):
        return data, []
    given = data
    for index, field in enumerate(data.schema):
        wanted, array = schema.field(field.name), data[index]
        if setu.logical_type(wanted) == "json" and setu.logical_type(field) != "json":
            documents = setu.to_json(array)
            if setu.logical_type(field) == "decimal":  # a number, unless it is not finite
                documents = pc.if_else(pc.match_substring_regex(array, r"\d$"), array, documents)
            array = pc.if_else(array.is_valid(), documents, None)
        elif pa.types.is_integer(field.type) and wanted.type == pa.float64():
            array = array.cast(pa.float64())
        else:
            continue
        data = data.set_column(index, field.name, array)
    data, refused = setu.fit_batch(data, schema)
    rows = setu.text_rows(given.take([each.index for each in refused])) if refused else []
    return data, [setu.Rejected(row, each.reasons) for row, each in zip(rows, refused, strict=True)]
