"""Arrow streams and pandas frames as batches in the types that every destination knows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_pipelines.python.members import MemberTypes
from setu_pipelines.python.records import Gatherer
from setu_pipelines.python.values import class_names

_PIECE_ROWS, _PIECE_BYTES = 65_536, 4 << 20
_ROW = "_setu_row"
_LISTS = (pa.ListType, pa.LargeListType, pa.ListViewType, pa.LargeListViewType)


def is_frame(value: Any) -> bool:
    kind = type(value)
    return hasattr(kind, "__arrow_c_stream__") or "pandas.DataFrame" in class_names(kind)


def frame_batches(frame: Any, members: MemberTypes | None = None) -> Iterator[setu.Batch]:
    """At least one, so that a frame with no rows still shows its columns."""
    if "pandas.DataFrame" in class_names(type(frame)):
        yield from _pandas_batches(frame, members)
        return
    try:
        own = isinstance(frame, pa.RecordBatchReader)
        reader = frame if own else pa.RecordBatchReader.from_stream(frame)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        raise setu.ConfigError(
            f"this {type(frame).__name__} is no table that Arrow can read ({error}); "
            "give a frame with named columns, and cast any of a type that Arrow lacks"
        ) from None
    _require_distinct(reader.schema.names)
    schema, empty = pa.schema(map(_plain_field, reader.schema)), True
    for data in reader:
        size = min(_PIECE_ROWS, 1 + _PIECE_BYTES * len(data) // max(data.nbytes, 1))
        for start in range(0, len(data), size):
            empty = False
            yield setu.Batch(_cast(data.slice(start, size), schema))
    if empty:
        yield setu.Batch(pa.RecordBatch.from_pylist([], schema))


def _require_distinct(names: list[str]) -> None:
    for name in (name for name, count in Counter(names).items() if count > 1):
        raise setu.ConfigError(f"two columns are named {name!r}; rename one")


def _plain_field(field: pa.Field) -> pa.Field:
    """Without the encodings that only say how another program held the values."""
    if isinstance(field.type, pa.JsonType):
        return setu.column(field.name, pa.string(), nullable=field.nullable, logical="json")
    own = {k: v for k, v in (field.metadata or {}).items() if k.startswith(b"setu:")}
    return pa.field(field.name, _plain_type(field.type), field.nullable, own or None)


def _plain_type(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.DictionaryType | pa.RunEndEncodedType):
        return _plain_type(kind.value_type)
    if isinstance(kind, _LISTS) and not pa.types.is_map(kind):
        return pa.list_(_plain_field(kind.value_field))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_plain_field(kind.value_field), kind.list_size)
    if pa.types.is_map(kind):
        return pa.map_(_plain_type(kind.key_type), _plain_type(kind.item_type))
    if pa.types.is_struct(kind):
        return pa.struct(map(_plain_field, kind))
    if setu.is_text(kind):
        return pa.string()
    return pa.binary() if kind in (pa.large_binary(), pa.binary_view()) else kind


def _cast(data: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    arrays = []
    for array, field in zip(data.columns, schema, strict=True):
        try:
            arrays.append(_decoded(array, field.type))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            problem = f"column {field.name!r} cannot be read as {setu.type_name(field.type)}"
            raise setu.ConfigError(f"{problem} ({error}); cast it first") from None
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _decoded(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    if isinstance(array, pa.DictionaryArray):
        return _decoded(array.dictionary, kind).take(array.indices)
    if isinstance(array, pa.RunEndEncodedArray):
        return _decoded(pc.run_end_decode(array), kind)
    if isinstance(array, pa.StructArray):
        children = [_decoded(a, f.type) for a, f in zip(array.flatten(), kind, strict=True)]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=array.is_null())
    if isinstance(array.type, _LISTS) and not pa.types.is_map(kind):
        lengths = pc.list_value_length(array).fill_null(0).cast(pa.int32())
        ends = pc.cumulative_sum_checked(pa.concat_arrays([pa.array([0], "int32"), lengths]))
        items = _decoded(array.flatten(), kind.value_type)
        return pa.ListArray.from_arrays(ends, items, kind, mask=array.is_null())
    return array.cast(kind)


def _pandas_batches(frame: Any, members: MemberTypes | None) -> Iterator[setu.Batch]:
    """Column by column, since Arrow's own conversion guesses one type for Python objects."""
    index = frame.index
    levels = {
        level: "index" if name is None and index.nlevels == 1 else name or f"level_{level}"
        for level, name in enumerate(index.names)
        if name is not None or index.nlevels > 1 or index.dtype.kind not in "iu"
        if len(index) or name is not None
    }
    for level, name in list(levels.items()):  # as after set_index(drop=False)
        values = index.get_level_values(level)
        if name in frame.columns and frame[name].equals(values.to_series(index)):
            del levels[level]
    names = [_column_name(each) for each in (*levels.values(), *frame.columns)]
    _require_distinct(names)
    for start in range(0, len(frame) or 1, _PIECE_ROWS):
        piece = frame.iloc[start : start + _PIECE_ROWS]
        columns = [piece.index.get_level_values(level) for level in levels]
        columns += (piece.iloc[:, place] for place in range(piece.shape[1]))
        yield from _pandas_piece(dict(zip(names, columns, strict=True)), members)


def _column_name(name: Any) -> str:
    parts = name if isinstance(name, tuple) else [name]
    return "_".join(filter(None, map(str, parts)))


def _pandas_piece(columns: dict[str, Any], members: MemberTypes | None) -> Iterator[setu.Batch]:
    typed = {name: array for name, of in columns.items() if (array := _typed(of)) is not None}
    objects = {name: _objects(of) for name, of in columns.items() if name not in typed}
    table = pa.table(typed)
    if not objects:
        yield from frame_batches(table)
        return
    if not len(next(iter(objects.values()))):
        nulls = dict.fromkeys(objects, pa.nulls(0))
        yield from frame_batches(pa.table(typed | nulls).select(list(columns)))
        return
    gatherer, rows = Gatherer(members), enumerate(zip(*objects.values(), strict=True))
    for number, values in rows:
        if gatherer.add(dict(zip(objects, values, strict=True), **{_ROW: number})):
            yield _joined(gatherer.take(), table, list(columns))
    if gatherer:
        yield _joined(gatherer.take(), table, list(columns))


def _typed(column: Any) -> pa.Array | None:
    """The column as Arrow, unless it holds Python objects. pandas' missing values become NULL."""
    kind = column.dtype
    if str(kind) == "category":
        kind = kind.categories.dtype
        if kind.kind == "O":
            return None
    if str(kind).startswith(("object", "period", "interval", "Sparse", "complex", "float128")):
        return None
    return pa.array(column, from_pandas=True)


def _objects(column: Any) -> list[Any]:
    pairs = zip(column.tolist(), column.isna().tolist(), strict=True)
    return [None if missing else value for value, missing in pairs]


def _joined(batch: setu.Batch, typed: pa.Table, names: list[str]) -> setu.Batch:
    """The rows that were made of the objects, with the frame's other columns beside them."""

    def others(numbers: Any) -> pa.RecordBatch:
        taken = typed.take(pa.array(numbers, pa.int64())).combine_chunks()
        plain = pa.schema(map(_plain_field, typed.schema))
        return _cast(taken.to_batches()[0], plain)

    data, rejected = batch.data, [dict(each.row) for each in batch.rejected]
    numbers = [int(row.pop(_ROW) or 0) for row in rejected]
    if rejected and typed.num_columns:
        rejected = [a | b for a, b in zip(setu.text_rows(others(numbers)), rejected, strict=True)]
    if len(data) and typed.num_columns:
        rest = others(data[_ROW])
        for field, array in zip(rest.schema, rest.columns, strict=True):
            data = data.append_column(field, array)
    whole = (replace(each, row=row) for each, row in zip(batch.rejected, rejected, strict=True))
    return setu.Batch(data.select(names if len(data) else []), None, tuple(whole))
