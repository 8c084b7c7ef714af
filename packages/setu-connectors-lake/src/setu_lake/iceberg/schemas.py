"""Iceberg's types and field ids, to and from Arrow.

pyiceberg's own conversion is not used: it widens small and unsigned integers without a word, and
takes from the environment whether to cut nanoseconds.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator, Mapping

import pyarrow as pa
from pyiceberg import types
from pyiceberg.schema import Schema
from pyiceberg.types import IcebergType, ListType, MapType, NestedField, StructType

import setu
from setu_lake.format import ORIGINAL

FIELD_ID = b"PARQUET:field_id"
ORIGINALS = "setu.columns"
"""The table property that has each column's `ORIGINAL`, by field id."""

_WRITTEN: dict[pa.DataType, IcebergType] = {
    pa.bool_(): types.BooleanType(),
    pa.int32(): types.IntegerType(),
    pa.int64(): types.LongType(),
    pa.float32(): types.FloatType(),
    pa.float64(): types.DoubleType(),
    pa.string(): types.StringType(),
    pa.binary(): types.BinaryType(),
    pa.date32(): types.DateType(),
    pa.time64("us"): types.TimeType(),
    pa.timestamp("us"): types.TimestampType(),
    pa.timestamp("us", "UTC"): types.TimestamptzType(),
}
_READ: dict[type, pa.DataType] = {type(theirs): ours for ours, theirs in _WRITTEN.items()} | {
    types.UUIDType: pa.uuid(),
    types.TimestampNanoType: pa.timestamp("ns"),
    types.TimestamptzNanoType: pa.timestamp("ns", "UTC"),
    types.GeometryType: pa.binary(),
    types.GeographyType: pa.binary(),
    types.UnknownType: pa.null(),
}


def primitive(type: pa.DataType) -> IcebergType | None:
    """The type of format version 2 that holds just these values, if there is one."""
    if isinstance(type, pa.BaseExtensionType):
        return types.UUIDType() if type == pa.uuid() else None
    if pa.types.is_decimal128(type) and 0 <= type.scale <= type.precision:
        return types.DecimalType(type.precision, type.scale)
    if pa.types.is_fixed_size_binary(type) and not pa.types.is_decimal(type) and type.byte_width:
        return types.FixedType(type.byte_width)
    return _WRITTEN.get(type)


def promotes(old: pa.DataType, new: pa.DataType) -> bool:
    if pa.types.is_struct(old) and pa.types.is_struct(new):
        before, after = ({each.name: each for each in type} for type in (old, new))
        added = after.keys() - before.keys()
        return all(after[name].nullable for name in added) and all(
            name in after and _relaxes(field, after[name]) for name, field in before.items()
        )
    if pa.types.is_map(old) and pa.types.is_map(new):
        return bool(old.key_type == new.key_type) and _relaxes(old.item_field, new.item_field)
    if pa.types.is_list(old) and pa.types.is_list(new):
        return _relaxes(old.value_field, new.value_field)
    if pa.types.is_decimal128(old) and pa.types.is_decimal128(new):
        return bool(old.scale == new.scale and old.precision <= new.precision)
    return old == new or (old, new) in ((pa.int32(), pa.int64()), (pa.float32(), pa.float64()))


def _relaxes(old: pa.Field, new: pa.Field) -> bool:
    return new.nullable >= old.nullable and promotes(old.type, new.type)


def to_arrow(schema: Schema, properties: Mapping[str, str]) -> pa.Schema:
    originals = json.loads(properties.get(ORIGINALS, "{}"))
    return pa.schema(
        _arrow_field(each, originals.get(str(each.field_id))) for each in schema.fields
    )


def arrow_type(kind: IcebergType) -> pa.DataType:
    if isinstance(kind, StructType):
        return pa.struct(map(_arrow_field, kind.fields))
    if isinstance(kind, ListType):
        return pa.list_(_arrow_field(kind.element_field))
    if isinstance(kind, MapType):
        return pa.map_(_arrow_field(kind.key_field), _arrow_field(kind.value_field))
    if isinstance(kind, types.DecimalType):
        return pa.decimal128(kind.precision, kind.scale)
    return pa.binary(len(kind)) if isinstance(kind, types.FixedType) else _READ[type(kind)]


def _arrow_field(field: NestedField, original: str | None = None) -> pa.Field:
    metadata = {FIELD_ID: str(field.field_id)} | ({ORIGINAL: original} if original else {})
    return pa.field(field.name, arrow_type(field.field_type), field.optional, metadata)


def field_id(field: pa.Field) -> int | None:
    given = (field.metadata or {}).get(FIELD_ID)
    return None if given is None else int(given)


def children(type: pa.DataType) -> list[pa.Field]:
    if pa.types.is_map(type):
        return [type.key_field, type.item_field]
    return [type.field(index) for index in range(type.num_fields)]


def leaves(fields: list[pa.Field]) -> Iterator[pa.Field]:
    """In the order of a Parquet file's columns."""
    for field in fields:
        below = children(getattr(field.type, "storage_type", field.type))
        yield from leaves(below) if below else [field]


def originals(wanted: pa.Schema, stored: Schema) -> dict[str, str]:
    """The property `ORIGINALS`."""
    ids = {each.name: str(each.field_id) for each in stored.fields}
    notes = {ids[each.name]: (each.metadata or {}).get(ORIGINAL) for each in wanted}
    return {ORIGINALS: json.dumps({id: note.decode() for id, note in notes.items() if note})}


def numbered(wanted: pa.Schema, old: Schema, last_id: int) -> Schema:
    """`wanted`, with the ids of `old` for the columns that can keep their files, else new ones."""
    kept = [
        each
        for each in old.fields
        if each.name in wanted.names
        and promotes(arrow_type(each.field_type), wanted.field(each.name).type)
    ]
    fields = _fields(list(wanted), kept, itertools.count(last_id + 1))
    required = {each.field_id for each in fields if each.required}
    key = old.identifier_field_ids if required.issuperset(old.identifier_field_ids) else []
    try:
        return Schema(*fields, schema_id=old.schema_id, identifier_field_ids=key)
    except ValueError as error:
        raise setu.ConfigError(f"Iceberg refuses these columns: {error}; rename one") from None


def _fields(
    wanted: list[pa.Field], old: list[NestedField], ids: Iterator[int]
) -> list[NestedField]:
    known = {each.name: each for each in old}
    # A level is numbered before what is below it, as catalogs do for a new table.
    own = [known[each.name].field_id if each.name in known else next(ids) for each in wanted]
    return [
        NestedField(
            id,
            each.name,
            _type(each.type, known[each.name].field_type if each.name in known else None, ids),
            required=not each.nullable,
            doc=known[each.name].doc if each.name in known else None,
        )
        for id, each in zip(own, wanted, strict=True)
    ]


def _type(wanted: pa.DataType, old: IcebergType | None, ids: Iterator[int]) -> IcebergType:
    if pa.types.is_struct(wanted):
        before = list(old.fields) if isinstance(old, StructType) else []
        return StructType(*_fields(list(wanted), before, ids))
    if pa.types.is_map(wanted):
        before = [old.key_field, old.value_field] if isinstance(old, MapType) else []
        pair = [wanted.key_field.with_name("key"), wanted.item_field.with_name("value")]
        key, value = _fields(pair, before, ids)
        return MapType(
            key.field_id, key.field_type, value.field_id, value.field_type, value.required
        )
    if pa.types.is_list(wanted):
        before = [old.element_field] if isinstance(old, ListType) else []
        [element] = _fields([wanted.value_field.with_name("element")], before, ids)
        return ListType(element.field_id, element.field_type, element.required)
    if (found := primitive(wanted)) is None:
        raise setu.ConfigError(f"Iceberg has no type {setu.type_name(wanted)}; add a cast step")
    return found
