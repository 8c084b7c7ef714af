"""Reading a data file in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

import setu
from setu_files.storage import Storage, translate_errors
from setu_lake.columns.convert import convert

_BATCH_BYTES, _BATCH_ROWS, _FEWEST_ROWS = 4 << 20, 1 << 17, 1024
_WHOLE_GROUP_BYTES = 64 << 20
_reader = partial(pq.ParquetFile, buffer_size=1 << 20, coerce_int96_timestamp_unit="us")


@contextmanager
def open_parquet(storage: Storage, path: str) -> Iterator[pq.ParquetFile]:
    remote = "://" in path
    try:
        with (
            translate_errors(path),
            storage.open_raw(path, read_ahead=False) if remote else nullcontext(path) as file,
            _reader(file, pre_buffer=False) as found,
        ):
            groups = map(found.metadata.row_group, range(found.num_row_groups))
            # Fetching a row group whole spares requests, but other engines' can be very large.
            if remote and all(each.total_byte_size <= _WHOLE_GROUP_BYTES for each in groups):
                yield _reader(file, pre_buffer=True, metadata=found.metadata)
            else:
                yield found
    except pa.ArrowInvalid as error:
        raise setu.FatalError(f"{path} is damaged, or is not Parquet: {error}") from error


def read_batches(
    storage: Storage,
    path: str,
    columns: Sequence[str] | None = None,
    groups: Sequence[int] | None = None,
) -> Iterator[pa.RecordBatch]:
    """The rows, with those of the columns that the file has, a few megabytes at a time."""
    with open_parquet(storage, path) as file:
        yield from batches_of(file, columns, groups)


def batches_of(
    file: pq.ParquetFile, columns: Sequence[str] | None, groups: Sequence[int] | None = None
) -> Iterator[pa.RecordBatch]:
    stored = set(file.schema_arrow.names)
    names = [name for name in columns or () if name in stored]
    wanted = file.schema_arrow.names if columns is None else names
    rows = _FEWEST_ROWS
    for number in range(file.num_row_groups) if groups is None else groups:
        group = file.metadata.row_group(number)
        # The encoded size is only a lower limit, so the batches before have their say too.
        rows = min(rows, _BATCH_ROWS)
        if len(wanted) == len(stored):
            rows = min(rows, _BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1) + 1)
        for data in file.iter_batches(rows, [number], wanted, use_threads=False):
            rows = _BATCH_BYTES * len(data) // max(data.get_total_buffer_size(), 1) + 1
            yield data.select(wanted)


def conform(array: pa.Array, type: pa.DataType) -> pa.Array:
    """A file's column in the table's type for it, which may be wider or spelled otherwise."""
    if pa.types.is_timestamp(array.type) and pa.types.is_timestamp(type):
        array = array.view(pa.timestamp(array.type.unit, type.tz))  # INT96 has no zone
    converted, misfits = convert(array, type)
    if misfits:
        raise setu.FatalError(
            f"a data file has a {setu.type_name(array.type)} that does not fit its column's "
            f"{setu.type_name(type)}; write the table anew with the engine that made it"
        )
    return converted
