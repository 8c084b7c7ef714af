"""Parquet that is encoded once and can still be committed at any moment.

Each commit closes a footer, and the next row groups follow it in the same file, with their true
offsets. Sealing adds one footer that lists them all; readers never look at the earlier ones.
"""

from __future__ import annotations

import io
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import setu
from setu_files.sinks import ParquetSinkConfig
from setu_files.write.format import ExistingFile, Format, Merge, Record
from setu_files.write.sink import FileSink

KEY = b"setu:key"
_MAGIC = b"PAR1"
_GROUP_ROWS, _GROUP_BYTES = 1 << 20, 16 << 20
_SMALL_GROUP_ROWS, _SMALL_GROUP_BYTES = 4096, 256 << 10
_HUGE_VALUE = 4 << 20


def create(config: ParquetSinkConfig) -> setu.Sink:
    group = min(_GROUP_BYTES, config.max_bytes // 4) if config.max_bytes else _GROUP_BYTES
    return FileSink(config, Parquet(config.codec, group))


@dataclass(frozen=True)
class Parquet(Format):
    codec: str = "snappy"
    group_bytes: int = _GROUP_BYTES
    suffix = ".parquet"
    typed = True
    accepts_text_fallback = compressible = False

    def columns(self, schema: pa.Schema) -> pa.Schema:
        return pa.schema(map(_storable, schema), schema.metadata)

    def describe(self, schema: pa.Schema, key: Sequence[str]) -> pa.Schema:
        # What pandas and Spark note about the columns may no longer be true.
        stale = KEY, b"pandas", b"org.apache.spark.sql.parquet.row.metadata"
        metadata = {k: v for k, v in (schema.metadata or {}).items() if k not in stale}
        return schema.with_metadata(metadata | ({KEY: json.dumps(list(key))} if key else {}))

    def inspect(self, file: BinaryIO, stream: setu.Stream) -> ExistingFile:
        try:
            found = pq.ParquetFile(file)
        except pa.ArrowInvalid as error:
            return ExistingFile(True, problem=f"is not a Parquet file ({error})")
        return ExistingFile(found.metadata.num_rows > 0, found.schema_arrow)

    def encoder(self, out: BinaryIO, schema: pa.Schema) -> _Encoder:
        return _Encoder(self, out, schema)

    def seal(self, file: BinaryIO, ends: Sequence[int], rows: int) -> bool:
        if len(ends) == 1:
            return True
        footer = _joined(_footer(file, end) for end in ends)
        file.seek(ends[-1])
        file.write(footer)
        # A slow source leaves many tiny row groups, which are cheap to encode again as one.
        return rows // len(ends) >= _SMALL_GROUP_ROWS or ends[-1] // len(ends) >= _SMALL_GROUP_BYTES

    def records(self, file: BinaryIO) -> Iterator[Record]:
        return (row for data in batches(file) for row in setu.text_rows(data))

    def merge(self, merge: Merge, out: BinaryIO) -> None:
        encoder = _Encoder(self, out, merge.schema)
        for file in filter(None, [merge.base, *merge.pieces]):
            for data in batches(file):
                fitted, refused = setu.fit_batch(data, merge.schema)
                if refused:
                    raise setu.FatalError(
                        f"{merge.path} cannot take its new column types ({refused[0].reasons[0]}), "
                        "so nothing was added to it; write to another path"
                    )
                encoder.write(fitted)
        encoder.flush()


def batches(file: Any) -> Iterator[pa.RecordBatch]:
    """A file's rows, a few megabytes at a time."""
    with pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20) as found:
        for number in range(found.num_row_groups):
            group = found.metadata.row_group(number)
            rows = (4 << 20) * group.num_rows // max(group.total_byte_size, 1)
            yield from found.iter_batches(min(rows + 1, 16_384), [number], use_threads=False)


class _MutableOutput:
    """A file that can pretend to write. The real one is closed by its owner."""

    closed = False

    def __init__(self, out: BinaryIO) -> None:
        self.out, self.mute = out, False

    def write(self, content: bytes) -> None:
        if not (self.mute or self.out.closed):
            self.out.write(content)

    def flush(self) -> None:
        pass

    def close(self) -> None:
        pass


class _Encoder:
    def __init__(self, format: Parquet, out: BinaryIO, schema: pa.Schema) -> None:
        self._format, self._out, self._schema = format, out, schema
        self._held: list[pa.RecordBatch] = []
        self._rows = self._bytes = 0
        self._writer: pq.ParquetWriter | None = None
        self._footers: list[pq.FileMetaData] = []
        """Those written since the last flush."""

    def write(self, data: pa.RecordBatch) -> None:
        self._held.append(data)
        self._rows += data.num_rows
        self._bytes += data.nbytes
        if self._rows >= _GROUP_ROWS or self._bytes >= self._format.group_bytes:
            self._write_group()

    def flush(self) -> None:
        if self._held or not self._footers:
            self._write_group()
        self._end()
        if len(self._footers) > 1:
            self._out.write(_joined(iter(self._footers)))
        self._footers.clear()

    def _write_group(self) -> None:
        table = pa.Table.from_batches(self._held, self._schema)
        self._held, self._rows, self._bytes = [], 0, 0
        if huge := _with_huge_values(table):
            self._write_apart(table, huge)
            return
        self._writer = self._writer or self._begin(table)
        if table.num_rows:
            self._writer.write_table(table, table.num_rows)
        self._stream.flush()

    def _write_apart(self, table: pa.Table, huge: Sequence[str]) -> None:
        """Statistics would copy a huge value six times, only to be left out for their size, and a
        Python file once more. So this group has a writer of its own."""
        self._end()
        pa.default_memory_pool().release_unused()
        out, others = self._out, table.drop_columns(huge)
        if not (isinstance(out, io.BufferedWriter | io.BufferedRandom) and out.seekable()):
            self._writer = self._begin(others)
            self._writer.write_table(table, table.num_rows)
            self._end()
            return
        out.write(b"" if out.tell() else _MAGIC)
        out.flush()
        with pa.OSFile(os.devnull, "w") as stream, self._new_writer(stream, others) as writer:
            os.dup2(out.fileno(), stream.fileno(), inheritable=False)  # now that it has begun at 0
            assert stream.tell() == out.tell()
            writer.write_table(table, table.num_rows)
        out.seek(0, os.SEEK_END)

    def _end(self) -> None:
        if self._writer:
            self._writer.close()
            self._stream.flush()
            self._writer = None

    def _begin(self, sample: pa.Table) -> pq.ParquetWriter:
        output, start = _MutableOutput(self._out), self._out.tell()
        output.mute = start > 0
        # Buffered, because each call into Python waits for the reading thread to yield the GIL.
        self._stream = pa.BufferedOutputStream(pa.PythonFile(output, "w"), 8 << 20)
        writer = self._new_writer(self._stream, sample)
        # Arrow insists on starting at 0, so walk its position up to ours without writing.
        filler = pa.allocate_buffer(min(start, 64 << 20))
        while (gap := start - self._stream.tell()) > 0:
            self._stream.write(filler[:gap])
        self._stream.flush()
        output.mute = False
        return writer

    def _new_writer(self, stream: pa.NativeFile, sample: pa.Table) -> pq.ParquetWriter:
        """A column that `sample` lacks gets neither statistics nor a dictionary."""
        return pq.ParquetWriter(
            stream,
            self._schema,
            compression=self._format.codec,
            use_dictionary=_repetitive(sample),
            write_statistics=sample.num_columns == len(self._schema) or sample.column_names,
            metadata_collector=self._footers,
            store_decimal_as_integer=True,
            write_page_checksum=True,
        )


def _repetitive(table: pa.Table) -> list[str]:
    """The columns for which a dictionary is worth its time."""
    sample, names = table.slice(0, 16_384), []
    for name, column in zip(sample.column_names, sample.columns, strict=True):
        with suppress(pa.ArrowNotImplementedError):
            if pa.types.is_dictionary(column.type) or len(pc.unique(column)) * 3 <= len(column):
                names.append(name)
    return names


def _with_huge_values(table: pa.Table) -> list[str]:
    return [
        name
        for name, column in zip(table.column_names, table.columns, strict=True)
        if column.type in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())
        and column.nbytes > _HUGE_VALUE
        and (pc.max(pc.binary_length(column)).as_py() or 0) > _HUGE_VALUE
    ]


def _joined(footers: Iterator[pq.FileMetaData]) -> bytes:
    """One footer that lists the row groups of all."""
    whole = next(footers)
    for footer in footers:
        whole.append_row_groups(footer)
    written = pa.BufferOutputStream()
    whole.write_metadata_file(written)
    return bytes(written.getvalue()[len(_MAGIC) :])


def _footer(file: BinaryIO, end: int) -> pq.FileMetaData:
    file.seek(end - 8)
    size = int.from_bytes(file.read(4), "little") + 8
    file.seek(end - size)
    return pq.read_metadata(pa.BufferReader(_MAGIC + file.read(size)))


def _storable(field: pa.Field) -> pa.Field:
    """The field, or its canonical text where Parquet has no such type."""
    if pa.types.is_fixed_size_list(field.type):
        field = field.with_type(pa.list_(field.type.value_field))
    if pa.types.is_null(field.type):
        return field.with_nullable(True)
    return field if _has_form(field.type) else field.with_type(pa.string())


def _has_form(kind: pa.DataType) -> bool:
    types = pa.types
    if types.is_interval(kind) or types.is_union(kind) or kind == pa.struct([]):
        return False
    if types.is_decimal(kind):
        return bool(0 <= kind.scale <= kind.precision)
    return all(_has_form(kind.field(number).type) for number in range(kind.num_fields))
