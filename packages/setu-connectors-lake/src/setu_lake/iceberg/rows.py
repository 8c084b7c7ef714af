"""A data file's rows as the table has them now: columns by field id, less the deleted rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.manifest import DataFile, FileFormat
from pyiceberg.table.deletion_vector import deletion_vectors_from_puffin_file
from pyiceberg.table.name_mapping import MappedField
from pyiceberg.table.puffin import PuffinFile

import setu
from setu_lake.iceberg.files import Files
from setu_lake.iceberg.schemas import children, field_id
from setu_lake.parquet import batches_of, open_parquet


class Projection:
    """`constants` are the values, by field id, of the columns that the file lacks; else NULL.

    `mapping` gives ids by name, for a file that was added to the table with none.
    """

    def __init__(self, constants: Mapping[int, Any], mapping: Sequence[MappedField]) -> None:
        self._constants, self._mapping = constants, mapping

    def batches(self, files: Files, file: DataFile, wanted: pa.Schema) -> Iterator[pa.RecordBatch]:
        with _opened(files, file) as parquet:
            stored = list(parquet.schema_arrow)
            found = _by_id(stored, self._mapping)
            if not (found or self._mapping):
                raise setu.FatalError(
                    f"{file.file_path} has no field ids; give its table a name mapping"
                )
            ids = {field_id(each) for each in wanted}
            chosen = sorted(index for id, (index, _) in found.items() if id in ids)
            for batch in batches_of(parquet, [stored[index].name for index in chosen]):
                given = dict(zip(chosen, batch.columns, strict=True))
                arrays = self._arrays(found, given, list(wanted), len(batch))
                yield pa.record_batch(arrays, wanted) if arrays else batch

    def _arrays(
        self, found: _Found, given: Mapping[int, pa.Array], wanted: list[pa.Field], rows: int
    ) -> list[pa.Array]:
        arrays = []
        for field in wanted:
            id = field_id(field) or 0
            if id in found:
                arrays.append(self._array(given[found[id][0]], field.type, found[id][1]))
            else:
                arrays.append(_repeated(self._constants.get(id), field.type, rows))
        return arrays

    def _array(
        self, array: pa.Array, type: pa.DataType, mapping: Sequence[MappedField]
    ) -> pa.Array:
        if not type.num_fields:
            return array if array.type == type else array.cast(type)
        mask = array.is_null() if array.null_count else None
        found = _by_id(children(array.type), mapping)
        if pa.types.is_struct(type):
            given = {index: array.field(index) for index, _ in found.values()}
            arrays = self._arrays(found, given, children(type), len(array))
            return pa.StructArray.from_arrays(arrays, type=type, mask=mask)
        if pa.types.is_fixed_size_list(array.type) or pa.types.is_large_list(array.type):
            array = array.cast(pa.list_(array.type.value_field))
        array = pa.concat_arrays([array]) if array.offset else array
        is_map = pa.types.is_map(type)
        below = {name: each.fields for each in mapping for name in each.names}
        parts = [
            self._array(values, field.type, below.get(field.name, ()))
            for values, field in zip(
                [array.keys, array.items] if is_map else [array.values], children(type), strict=True
            )
        ]
        kind = pa.MapArray if is_map else pa.ListArray
        return kind.from_arrays(array.offsets, *parts, type=type, mask=mask)


_Found = dict[int, tuple[int, Sequence[MappedField]]]


def _by_id(fields: list[pa.Field], mapping: Sequence[MappedField]) -> _Found:
    """Each field's place, and the mapping of what is below it."""
    if any(field_id(each) is not None for each in fields):
        return {field_id(each) or 0: (index, ()) for index, each in enumerate(fields)}
    named = {name: each for each in mapping for name in each.names}
    return {
        mapped.field_id: (index, mapped.fields)
        for index, each in enumerate(fields)
        if (mapped := named.get(each.name)) is not None and mapped.field_id is not None
    }


def _repeated(value: Any, type: pa.DataType, rows: int) -> pa.Array:
    if value is None:
        return pa.nulls(rows, type)
    if isinstance(type, pa.BaseExtensionType):
        return _repeated(getattr(value, "bytes", value), type.storage_type, rows).cast(type)
    return pa.repeat(pa.scalar(value, type), rows)


def _opened(files: Files, file: DataFile) -> AbstractContextManager[pq.ParquetFile]:
    path = files.path(file.file_path)
    if file.file_format != FileFormat.PARQUET:
        raise setu.FatalError(f"{path} is not Parquet; rewrite the table's files as Parquet")
    return open_parquet(files.storage, path)


def without_deleted(
    batches: Iterable[pa.RecordBatch], files: Files, file: DataFile, deletes: Iterable[DataFile]
) -> Iterator[pa.RecordBatch]:
    chunks = [chunk for each in deletes for chunk in _positions(files, each, file.file_path)]
    deleted, start = pa.chunked_array(chunks, pa.int64()).combine_chunks(), 0
    for batch in batches:
        end = start + len(batch)
        here = deleted.filter(pc.and_(pc.greater_equal(deleted, start), pc.less(deleted, end)))
        yield batch.filter(pc.invert(pc.is_in(pa.arange(start, end), here))) if here else batch
        start = end


def _positions(files: Files, deletes: DataFile, path: str) -> Iterator[pa.Array]:
    if deletes.file_format == FileFormat.PUFFIN:
        puffin = PuffinFile(files.new_input(deletes.file_path).open().read())
        for vector in deletion_vectors_from_puffin_file(puffin):
            if vector.referenced_data_file == path:
                yield from vector.to_vector().cast(pa.int64()).chunks
        return
    with _opened(files, deletes) as parquet:
        for batch in batches_of(parquet, ["file_path", "pos"]):
            yield batch["pos"].filter(pc.equal(batch["file_path"], path))
