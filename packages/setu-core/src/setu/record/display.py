"""Types and values in messages, as a user of SQL would write them."""

from __future__ import annotations

import pyarrow as pa

from setu.record.columns import is_bytes, is_list, is_text
from setu.record.text import UNIT_DIGITS, clock, map_values, to_text

_NAMES = {
    pa.null(): "null",
    pa.bool_(): "boolean",
    pa.int8(): "tinyint",
    pa.int16(): "smallint",
    pa.int32(): "integer",
    pa.int64(): "bigint",
    pa.uint8(): "unsigned tinyint",
    pa.uint16(): "unsigned smallint",
    pa.uint32(): "unsigned integer",
    pa.uint64(): "unsigned bigint",
    pa.float16(): "half-precision float",
    pa.float32(): "real",
    pa.float64(): "double",
    pa.date32(): "date",
    pa.date64(): "date",
    pa.month_day_nano_interval(): "interval",
    pa.uuid(): "uuid",
}


def type_name(type: pa.DataType) -> str:
    """Such as `bigint`, `decimal(10,2)` or `timestamp(6) with time zone`."""
    types = pa.types
    if isinstance(type, pa.ExtensionType):  # one defined in Python cannot be hashed
        return type_name(type.storage_type)
    if type in _NAMES:
        return _NAMES[type]
    if types.is_dictionary(type):
        return type_name(type.value_type)
    if is_text(type):
        return "text"
    if is_bytes(type):
        return f"binary({type.byte_width})" if types.is_fixed_size_binary(type) else "binary"
    if types.is_decimal(type):
        return f"decimal({type.precision},{type.scale})"
    if types.is_temporal(type):
        word = "time" if types.is_time(type) else "duration"
        zone = " with time zone" if getattr(type, "tz", None) else ""
        return (
            f"{'timestamp' if types.is_timestamp(type) else word}({UNIT_DIGITS[type.unit]}){zone}"
        )
    if types.is_map(type):
        return f"map({type_name(type.key_type)}, {type_name(type.item_type)})"
    if is_list(type):
        return f"{type_name(type.value_type)}[]"
    if types.is_struct(type):
        return f"struct({', '.join(f'{each.name} {type_name(each.type)}' for each in type)})"
    return str(type)


def show_values(array: pa.Array) -> list[str]:
    """Such as `09:30:00` for a duration. For people: `to_text` gives the form that reads back."""
    if pa.types.is_duration(array.type):
        digits = UNIT_DIGITS[array.type.unit]
        shown = map_values(array.cast(pa.int64()), lambda ticks: _clock(ticks, digits))
    else:
        shown = map_values(array, _interval) if pa.types.is_interval(array.type) else to_text(array)
    return list(shown.fill_null("NULL").to_pylist())


def _interval(value: tuple[int, int, int]) -> str:
    months, days, nanoseconds = value
    counts = (months, "month"), (days, "day")
    words = [f"{n} {unit}{'s' * (abs(n) != 1)}" for n, unit in counts if n]
    return " ".join([*words, _clock(nanoseconds, 9)] if nanoseconds or not words else words)


def _clock(ticks: int, digits: int) -> str:
    return clock(ticks, digits).rstrip("0").rstrip(".") if digits else clock(ticks, 0)
