"""Parquet files, which bring their own types."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import setu
from setu_files.read.content import Content, Piece, Table, assemble, match_names
from setu_files.read.new_files import file_source
from setu_files.read.source import FileSource
from setu_files.sources import ParquetConfig
from setu_files.storage import scheme_of

_PIECE_BYTES, _PIECE_ROWS = 4 << 20, 65_536
_MEASURED_BYTES, _FEW = 8 << 20, 1 << 20


def source(config: ParquetConfig) -> FileSource:
    return file_source(config, scan, seeks=True)


def scan(contents: Sequence[Content], config: ParquetConfig, scratch: str) -> Table:
    stored, units, rows = [], [], 0
    for content in contents:
        with _opened(content, "us") as file:
            units.append("us" if config.cut_nanoseconds else _int96_unit(content, file))
            stored.append(file.schema_arrow)
            rows += file.metadata.num_rows
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            content.check_size(sum(group.total_byte_size for group in groups))
            _check_repeats(content, file.metadata)
        if units[-1] != "us":
            with _opened(content, units[-1]) as file:
                stored[-1] = file.schema_arrow
        content.check_width(len(stored[-1]))
        if len(set(stored[-1].names)) < len(stored[-1]):
            raise content.error("two columns have the same name; write it again with one renamed")
    names = match_names([schema.names for schema in stored])
    schemas = [
        pa.schema(_plain(field).with_name(name) for field, name in zip(*pair, strict=True))
        for pair in zip(stored, names, strict=True)
    ]
    everywhere = set(names[0]).intersection(*names)
    merged = reduce(setu.widen_schema, schemas)

    def read(index: int, at: int, schema: pa.Schema) -> Iterator[Piece]:
        spelling = dict(zip(names[index], stored[index].names, strict=True))
        wanted = [field for field in schema if field.name in spelling]
        columns = [spelling[field.name] for field in wanted]
        for start, data in _batches(contents[index], units[index], columns, at):
            arrays = {f.name: _widened(contents[index], data[spelling[f.name]], f) for f in wanted}
            yield Piece(start, assemble(schema, arrays, len(data)))

    key = json.loads((stored[0].metadata or {}).get(b"setu:key", "[]"))
    return Table(
        schema=pa.schema(f if f.name in everywhere else f.with_nullable(True) for f in merged),
        read=read,
        rows=rows,
        # Two files may hold the same key, and another tool may keep the metadata but not a column.
        key=tuple(key) if len(contents) == 1 and everywhere.issuperset(key) else (),
    )


@contextmanager
def _opened(
    content: Content, int96_unit: str, coded: Sequence[str] = ()
) -> Iterator[pq.ParquetFile]:
    with content.open() as file:
        try:
            # Without a buffer size, Arrow loads a row group's whole column at once.
            yield pq.ParquetFile(
                file,
                buffer_size=1 << 20 if scheme_of(content.path) else 1 << 18,
                pre_buffer=False,
                read_dictionary=list(coded) or None,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit=int96_unit,
            )
        except (pa.ArrowException, OSError) as error:
            if isinstance(error, OSError) and (type(error) is not OSError or error.errno):
                raise
            raise content.error(
                f"is damaged, cut off or not Parquet ({str(error).strip()}); "
                "fetch it again, or give its format with the option kind"
            ) from error


def _check_repeats(content: Content, metadata: pq.FileMetaData) -> None:
    """The footer's sizes count a repeated value once. A small file is measured up front."""
    size, stored, coded = 0, 0, dict[str, None]()
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for index in range(group.num_columns):
            chunk = group.column(index)
            size += chunk.num_values * max(metadata.schema.column(index).length or 0, 1)
            stored += chunk.total_compressed_size
            most = chunk.num_values * chunk.total_uncompressed_size
            if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page and most > _FEW:
                coded[chunk.path_in_schema] = None
    content.check_size(size)
    if coded and stored <= _MEASURED_BYTES:
        with _opened(content, "us", list(coded)) as file:
            for index in range(file.num_row_groups):
                for data in file.iter_batches(_PIECE_ROWS, [index], list(coded), use_threads=False):
                    content.check_size(size := size + sum(map(_text_bytes, data.columns)))


def _text_bytes(array: pa.Array) -> int:
    """The length of all the text and bytes in it, with each repeat counted."""
    kind = array.type
    if isinstance(array, pa.ExtensionArray):
        return _text_bytes(array.storage)
    if pa.types.is_struct(kind):
        return sum(map(_text_bytes, array.flatten()))
    if pa.types.is_nested(kind):
        return _text_bytes(array.values)
    coded = pa.types.is_dictionary(kind)
    values = array.dictionary if coded else array
    if values.type not in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        return 0
    lengths = pc.binary_length(values)
    return pc.sum(lengths.take(array.indices) if coded else lengths).as_py() or 0


def _int96_unit(content: Content, micros: pq.ParquetFile) -> str:
    """The unit that loses nothing of Spark's and Impala's old timestamps.

    As nanoseconds, Arrow silently wraps far years around; as microseconds, it cuts digits off.
    """
    names = [column.path for column in micros.schema if column.physical_type == "INT96"]
    names = [name for name in names if name in micros.schema_arrow.names]
    fine = far = False
    if names:
        with _opened(content, "ns") as nanos:
            both = (file.iter_batches(columns=names) for file in (micros, nanos))
            for batches in zip(*both, strict=True):
                for name in names:
                    us, ns = (batch[name].view(pa.int64()) for batch in batches)
                    fine |= bool(pc.any(pc.not_equal(pc.multiply(us, 1000), ns)).as_py())
                    far |= bool(pc.any(pc.greater(pc.abs(us), 2**63 // 1000)).as_py())
    if fine and far:
        raise content.error(
            f"its INT96 timestamps ({', '.join(names)}) have both nanoseconds and years outside "
            "1677 to 2262, which no one type holds; give the option cut_nanoseconds=true to read "
            "them to the microsecond"
        )
    return "ns" if fine else "us"


def _batches(
    content: Content, unit: str, columns: list[str], at: int
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """The rows from number `at` on, each batch with the number of its first."""
    with _opened(content, unit) as file:
        end = unpacked = 0
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            row, end = end, end + group.num_rows
            if end <= max(at, row):
                continue
            # The stored size hides what a dictionary repeats, so a few rows are measured too.
            width = max(group.total_byte_size // group.num_rows, 1)
            if width < _PIECE_BYTES:
                sample = _width(next(file.iter_batches(16, [index], columns, use_threads=False)))
                width = max(width, sample)
            size = max(1, min(_PIECE_ROWS, _PIECE_BYTES // width))
            for data in file.iter_batches(size, [index], columns, use_threads=False):
                content.check_size(unpacked := unpacked + sum(map(_text_bytes, data.columns)))
                if row + len(data) > at:
                    yield max(row, at), data.slice(max(at - row, 0))
                row += len(data)


def _width(rows: pa.RecordBatch) -> int:
    return int(rows.nbytes // len(rows))


def _plain(field: pa.Field) -> pa.Field:
    """Without the encodings that only say how another program held the values."""
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if setu.is_text(kind):
        return field.with_type(pa.string())
    if isinstance(kind, pa.JsonType):
        return setu.column(field.name, pa.string(), nullable=field.nullable, logical="json")
    return field.with_type(pa.binary() if kind in (pa.large_binary(), pa.binary_view()) else kind)


def _widened(content: Content, array: pa.Array, field: pa.Field) -> pa.Array:
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    fitted, misfits = setu.fit(array, field.type)
    if misfits:
        raise content.error(
            f"a value of {field.name} does not fit {setu.type_name(field.type)}, which the other "
            "files need; copy this file by itself"
        )
    return fitted
