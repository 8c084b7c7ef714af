"""`setu.fit` for arrays of any depth, which keeps each nested value in its place."""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

import setu


def convert(array: pa.Array, to: pa.DataType) -> tuple[pa.Array, list[int]]:
    """`array` as `to`, and the indices of the values that would change."""
    kind, types = array.type, pa.types
    if kind == to:
        return array, []
    if types.is_dictionary(kind):
        return convert(array.dictionary_decode(), to)
    if isinstance(kind, pa.BaseExtensionType) and kind != pa.uuid():
        return convert(array.storage, to)
    if types.is_struct(kind) and types.is_struct(to):
        return _convert_struct(array, to)
    if setu.is_list(kind) and setu.is_list(to) and types.is_map(kind) == types.is_map(to):
        return _convert_list(array, to)
    if pa.float16() in (kind, to) and types.is_floating(kind) and types.is_floating(to):
        cast = array.cast(to)
        same = pc.equal(cast.cast(pa.float64()), exact := array.cast(pa.float64()))
        return cast, indices(pc.invert(pc.or_(same, pc.is_nan(exact))))
    if types.is_null(to):
        return pa.nulls(len(array)), indices(array.is_valid())
    return setu.fit(array, to)


def indices(mask: pa.Array) -> list[int]:
    return list(pc.indices_nonzero(mask).to_pylist()) if mask.true_count else []


def _convert_field(array: pa.Array, field: pa.Field) -> tuple[pa.Array, list[int]]:
    converted, misfits = convert(array, field.type)
    return converted, misfits if field.nullable else misfits + indices(array.is_null())


def _convert_struct(array: pa.StructArray, to: pa.StructType) -> tuple[pa.Array, list[int]]:
    given = {field.name: array.field(number) for number, field in enumerate(array.type)}
    children, misfits = [], set[int]()
    for field in to:
        child, wrong = _convert_field(given.pop(field.name, pa.nulls(len(array))), field)
        children.append(child)
        misfits.update(wrong)
    for unplaced in given.values():
        misfits.update(indices(unplaced.is_valid()))
    converted = pa.StructArray.from_arrays(children, fields=list(to), mask=array.is_null())
    return converted, sorted(index for index in misfits if array[index].is_valid)


def _item(kind: pa.DataType) -> pa.Field:
    if pa.types.is_map(kind):
        return pa.field("entries", pa.struct([kind.key_field, kind.item_field]), False)
    return kind.value_field


def _convert_list(array: pa.Array, to: pa.DataType) -> tuple[pa.Array, list[int]]:
    lists = array.cast(pa.list_(_item(array.type)))
    lengths, given = pc.list_value_length(lists).fill_null(0), lists.flatten()
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(lengths)])
    if pa.types.is_map(to):
        given = pa.StructArray.from_arrays(given.flatten(), _item(to).type.names)
    items, wrong = _convert_field(given, _item(to))
    misfits = []
    if wrong:
        parents = pc.list_parent_indices(pa.ListArray.from_arrays(offsets, given))
        misfits = pc.unique(parents.take(sorted(wrong))).to_pylist()
        gone = pc.is_in(pa.arange(0, len(array)), pa.array(misfits, pa.int64()))
        rest = array.take(pc.if_else(gone, None, pa.arange(0, len(array))))
        return _convert_list(rest, to)[0], misfits
    if pa.types.is_map(to):
        return pa.MapArray.from_arrays(offsets, *items.flatten(), type=to, mask=lists.is_null()), []
    return pa.ListArray.from_arrays(offsets, items, pa.list_(_item(to)), mask=lists.is_null()), []
