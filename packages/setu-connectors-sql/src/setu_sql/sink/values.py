"""A batch's values as a table's columns take them, with the rows that they would change."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.dialect import Dialect
from setu_sql.schema import Column
from setu_sql.sink.layout import VALID_FROM

Reasons = dict[int, list[str]]


def prepare(
    dialect: Dialect,
    data: pa.RecordBatch,
    columns: Mapping[str, Column],
    whole: pa.Array | None = None,
) -> tuple[dict[str, pa.Array], Reasons]:
    """Arrays by column name, and reasons by row. Only rows marked `whole` must have every value."""
    arrays: dict[str, pa.Array] = {}
    reasons: Reasons = defaultdict(list)

    def refuse(rows: pa.Array, reason: str) -> None:
        for index in pc.indices_nonzero(rows if whole is None else pc.and_(rows, whole)):
            reasons[index.as_py()].append(reason)

    for field, array in zip(data.schema, data.columns, strict=True):
        column = columns.get(field.name)
        if column is None:
            refuse(array.is_valid(), f"{field.name}: no such target column")
        elif not column.computed:
            arrays[column.name], misfits = dialect.prepare(field, array, column)
            shown = setu.show_values(array.take(list(misfits))) if misfits else []
            for index, value in zip(misfits, shown, strict=True):
                reasons[index].append(
                    f"{field.name}: {_show(value, field)} does not fit "
                    f"{column.type or 'the column'}; {_remedy(dialect, field, value, column)}"
                )
            if array.null_count and not column.nullable:
                refuse(array.is_null(), f"{field.name}: is NULL, and the column is NOT NULL")
    return arrays, reasons


def fitting(
    dialect: Dialect, data: pa.RecordBatch, columns: Mapping[str, Column]
) -> tuple[pa.RecordBatch, pa.Array, Reasons]:
    """The prepared rows that fit, their places in `data`, and the reasons of the others."""
    arrays, reasons = prepare(dialect, data, columns)
    rows, places = pa.RecordBatch.from_pydict(arrays), pa.arange(0, data.num_rows)
    if reasons:
        places = places.filter(pc.invert(pc.is_in(places, pa.array(list(reasons), pa.int64()))))
        rows = rows.take(places)
    return rows, places, reasons


def moment(dialect: Dialect, time: datetime, column: Column) -> str:
    """An instant as a literal for a column of scd2."""
    value = moments(dialect, pa.array([time], VALID_FROM.type), column)
    return dialect.literal(setu.to_text(value)[0].as_py())


def moments(dialect: Dialect, times: pa.Array, column: Column) -> pa.Array:
    """Instants prepared for a column of scd2. One without a zone gets the time in UTC."""
    for kind in VALID_FROM.type, pa.timestamp("us"):
        value, misfits = dialect.prepare(VALID_FROM.with_type(kind), times.view(kind), column)
        if not misfits:
            return value
    raise setu.FatalError(
        f"{column.name} is {column.type}, and scd2 needs a timestamp with microseconds there"
    )


def _remedy(dialect: Dialect, field: pa.Field, value: str, column: Column) -> str:
    """No wider column helps with a time that lacks its zone, or a value that the type lacks."""
    zoned = any(word in column.type.lower() for word in ("with time zone", "timestamptz"))
    if zoned and pa.types.is_timestamp(field.type) and not field.type.tz:
        return f"it has no zone; give it one in a compute step, as in timezone('UTC', {field.name})"
    lacking = pa.types.is_floating(field.type) and value.lstrip("-") in ("NaN", "Infinity")
    if lacking or setu.logical_type(field) == "json":
        return "add a step that casts it to text, for a column of text"
    if not (column.updatable or dialect.widens_keys):
        return "a key column cannot be widened here; drop the table, so that it is made anew"
    return "widen the column or add a cast step"


def _show(value: str, field: pa.Field) -> str:
    """A long value is left out whole: the runner could not find a part of it to mask."""
    if len(value) > 60 or not value.isprintable():
        return "the value"
    return f"'{value}'" if setu.is_text(field.type) else value
