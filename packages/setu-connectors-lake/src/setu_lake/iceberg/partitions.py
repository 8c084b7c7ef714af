"""Partition transforms: their spelling in `partition_by`, and their values."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg import transforms
from pyiceberg.partitioning import PARTITION_FIELD_ID_START, PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import TimeTransform, Transform
from pyiceberg.types import DoubleType, FloatType, IcebergType, IntegerType

import setu
from setu_lake.iceberg.schemas import arrow_type, primitive

_TIMED = re.compile(r"(year|month|day|hour)s?\(\s*(.+?)\s*\)", re.IGNORECASE)
_SIZED = re.compile(r"(bucket|truncate)\(\s*([1-9]\d{0,8})\s*,\s*(.+?)\s*\)", re.IGNORECASE)
_FORMS = "COLUMN, year(COLUMN), month(…), day(…), hour(…), bucket(N, COLUMN) or truncate(N, COLUMN)"
_HOUR = 3_600_000_000
_MOST_DAYS = 11_000_000  # Arrow's calendar ends in the year 32767


def parse(given: str, schema: pa.Schema) -> tuple[str, Transform[Any, Any]]:
    """The column and the transform."""
    column, name = given, "identity"
    if given in schema.names:
        pass
    elif found := _TIMED.fullmatch(given):
        column, name = found[2], found[1].lower()
    elif found := _SIZED.fullmatch(given):
        column, name = found[3], f"{found[1].lower()}[{found[2]}]"
    elif "(" in given:
        raise setu.ConfigError(f"partition_by cannot be {given!r}; write {_FORMS}")
    if column not in schema.names:
        raise setu.ConfigError(
            f"partition_by: there is no column {column!r}; {setu.suggest(column, schema.names)}"
        )
    transform, type = transforms.parse_transform(name), schema.field(column).type
    if not _applies(transform, primitive(type)):
        raise setu.ConfigError(
            f"partition_by cannot be {given}, as {column} is stored as {setu.type_name(type)};"
            " choose another column or transform"
        )
    return column, transform


def _applies(transform: Transform[Any, Any], source: IcebergType | None) -> bool:
    if source is None or isinstance(source, FloatType | DoubleType):
        return isinstance(transform, transforms.VoidTransform)
    return transform.can_transform(source)


def spell(column: str, transform: Transform[Any, Any]) -> str:
    name, _, size = str(transform).rstrip("]").partition("[")
    return column if name == "identity" else f"{name}({f'{size}, ' if size else ''}{column})"


def spelled(given: Sequence[str], schema: pa.Schema) -> list[str]:
    parsed = [parse(each, schema) for each in given]
    kinds = [(column, "time" if isinstance(t, TimeTransform) else str(t)) for column, t in parsed]
    for column, _ in (kind for kind in kinds if kinds.count(kind) > 1):
        raise setu.ConfigError(f"partition_by divides {column} twice in one way; keep one of them")
    return [spell(*each) for each in parsed]


def new_spec(given: Sequence[str], arrow: pa.Schema, schema: Schema) -> PartitionSpec:
    ids, taken = {each.name: each.field_id for each in schema.fields}, set(arrow.names)
    fields = []
    for number, each in enumerate(given, PARTITION_FIELD_ID_START):
        column, transform = parse(each, arrow)
        name = column
        if not isinstance(transform, transforms.IdentityTransform):
            name += "_" + str(transform).partition("[")[0]
            while name in taken:
                name += "_"
            taken.add(name)
        fields.append(PartitionField(ids[column], number, transform, name))
    return PartitionSpec(*fields)


class Partitioner:
    """Not pyiceberg's Arrow transforms, which put some instants before 1970 in the wrong day."""

    def __init__(self, spec: PartitionSpec, schema: Schema) -> None:
        self._spec, self._schema = spec, schema
        self._columns = {each.field_id: each for each in schema.fields}

    def spelled(self) -> list[str]:
        return [
            spell(self._schema.find_column_name(each.source_id) or each.name, each.transform)
            for each in self._spec.fields
            if not isinstance(each.transform, transforms.VoidTransform)
        ]

    def is_supported(self) -> bool:
        return all(
            _applies(each.transform, getattr(self._columns.get(each.source_id), "field_type", None))
            for each in self._spec.fields
        )

    def values(self, data: pa.RecordBatch) -> dict[str, pa.Array]:
        return {field.name: values for field, _, values in self._transformed(data)}

    def refusals(self, data: pa.RecordBatch) -> list[setu.Refusal]:
        """The rows whose partition value is beyond its type."""
        reasons: dict[int, list[str]] = {}
        for field, name, values in self._transformed(data, risky=True):
            lost = pc.and_(data.column(name).is_valid(), values.is_null())
            reason = f"{name}: the value is too far from zero for {spell(name, field.transform)}"
            for index in pc.indices_nonzero(lost).to_pylist():
                reasons.setdefault(index, []).append(reason)
        return [setu.Refusal(index, tuple(each)) for index, each in sorted(reasons.items())]

    def _transformed(
        self, data: pa.RecordBatch, risky: bool = False
    ) -> Iterator[tuple[PartitionField, str, pa.Array]]:
        safe = transforms.IdentityTransform, transforms.BucketTransform, transforms.VoidTransform
        for field in self._spec.fields:
            if risky and isinstance(field.transform, safe):
                continue
            source = self._columns.get(field.source_id)
            if source and source.name in data.schema.names:
                yield field, source.name, _apply(field.transform, data.column(source.name))
            elif not risky:
                yield field, field.name, pa.nulls(len(data))


def stored(value: pa.Scalar) -> Any:
    """A partition's value as a manifest has it."""
    return _plain(pa.repeat(value, 1))[0].as_py()


def _plain(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.ExtensionArray):
        return array.storage
    if pa.types.is_temporal(array.type):
        return array.view(pa.int32() if array.type.bit_width == 32 else pa.int64())
    return array


def _apply(transform: Transform[Any, Any], array: pa.Array) -> pa.Array:
    """NULL where the result has no value in its type."""
    if isinstance(transform, transforms.IdentityTransform):
        return array
    if isinstance(transform, transforms.VoidTransform):
        return pa.nulls(len(array))
    if isinstance(transform, TimeTransform):
        return _ordinal(str(transform), array)
    source = primitive(array.type)
    assert source
    distinct, function = _plain(array).dictionary_encode(), transform.transform(source)
    results: list[Any] = [function(each) for each in distinct.dictionary.to_pylist()]
    bucket = isinstance(transform, transforms.BucketTransform)
    type = arrow_type(IntegerType() if bucket else source)
    if pa.types.is_decimal(type):
        results = [
            each if each.adjusted() < type.precision - type.scale else None for each in results
        ]
    elif pa.types.is_integer(type):
        results = [each if each >= -(1 << type.bit_width - 1) else None for each in results]
    return pa.array(results, type).take(distinct.indices)


def _ordinal(unit: str, array: pa.Array) -> pa.Array:
    """How many years, months, days or hours after 1970 began."""
    count = _plain(array).cast(pa.int64())
    if not pa.types.is_date(array.type):
        step = _HOUR if unit == "hour" else 24 * _HOUR
        whole = pc.divide(count, step)
        count = pc.subtract(whole, pc.greater(pc.multiply(whole, step), count).cast(pa.int64()))
    limit = 2**31 - 1 if unit in ("hour", "day") else _MOST_DAYS
    count = pc.if_else(pc.less_equal(pc.abs(count), limit), count, None).cast(pa.int32())
    if unit in ("hour", "day"):
        return count
    days = count.view(pa.date32())
    count = pc.subtract(pc.year(days), 1970)
    if unit == "month":
        count = pc.add(pc.multiply(count, 12), pc.subtract(pc.month(days), 1))
    return count.cast(pa.int32())
