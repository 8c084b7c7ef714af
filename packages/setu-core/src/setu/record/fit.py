"""Casts that change no value: a value fits its new type exactly, or it is reported."""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from setu.record.columns import is_bytes, is_list, is_text, is_text_fallback, remedy_of
from setu.record.display import type_name
from setu.record.model import Refusal
from setu.record.text import ERA_DAYS, UNIT_DIGITS, map_values, ticks_a_day, to_text

_NUMBER = r"(?i)^[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[+-]?\d{1,3})?$|^[+-]?(nan|inf|infinity)$"
_INTERVAL = re.compile(r"P(?:(-?\d+)M(-?\d+)D)?T(-?[\d.]+)S")
_FAR_YEAR = r"^(-\d{4,}|[1-9]\d{4,})(-.*)$"
_CLOCK = re.compile(r"(-?)(\d{2,}):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_ODD = ", which lacks such values as NaN, infinity and zero dates; mend it in the source, or "
_MISFIT = (pa.ArrowException, ArithmeticError, TypeError, ValueError)


def fit(array: pa.Array, type: pa.DataType) -> tuple[pa.Array, list[int]]:
    """`array` as `type`, and the indices of the values that do not fit, which become NULL.

    Nothing is rounded, wrapped or cut; the code 007 is not the number 7; and a wall time is not
    an instant. A number fits a float when the float prints as that same number.
    """
    if array.type == type:
        return array, []
    misfits: list[int] = []

    def pieces(start: int, length: int) -> Iterator[pa.Array]:
        try:
            yield _cast(array.slice(start, length), type)
        except _MISFIT:
            if length == 1:
                misfits.append(start)
                yield pa.nulls(1, type)
            else:
                yield from pieces(start, length // 2)
                yield from pieces(start + length // 2, length - length // 2)

    fitted = list(pieces(0, len(array)))
    return fitted[0] if len(fitted) == 1 else pa.concat_arrays(fitted), misfits


def fit_batch(data: pa.RecordBatch, schema: pa.Schema) -> tuple[pa.RecordBatch, list[Refusal]]:
    """The rows of `data` that fit `schema`, and a refusal for each of the others.

    Columns match by name. One that `data` lacks is NULL; one that `schema` lacks must be NULL.
    """
    reasons: dict[int, list[str]] = {}

    def refuse(indices: list[int], reason: str) -> None:
        for index in indices:
            reasons.setdefault(index, []).append(reason)

    given = dict(zip(data.schema.names, data.columns, strict=True))
    arrays = []
    for field in schema:
        source = given.pop(field.name) if field.name in given else pa.nulls(data.num_rows)
        array, misfits = fit(source, field.type)
        if misfits:
            own = data.schema.field(field.name)
            odd = _ODD + remedy_of(own) if is_text_fallback(own) else ""
            refuse(misfits, f"{field.name}: the value does not fit {type_name(field.type)}{odd}")
        if not field.nullable and source.null_count:
            refuse(pc.indices_nonzero(source.is_null()).to_pylist(), f"{field.name}: is NULL")
        arrays.append(array)
    for name, array in given.items():
        refuse(pc.indices_nonzero(array.is_valid()).to_pylist(), f"{name}: no such target column")
    fitted = pa.RecordBatch.from_arrays(arrays, schema=schema)
    refused = [Refusal(index, tuple(reasons[index])) for index in sorted(reasons)]
    return fitted.take(kept_rows(data.num_rows, refused)) if refused else fitted, refused


def kept_rows(rows: int, refused: list[Refusal]) -> pa.Array:
    """The indices below `rows` that were not refused."""
    gone = pa.array([refusal.index for refusal in refused], pa.int64())
    every = pa.arange(0, rows)
    return every.filter(pc.invert(pc.is_in(every, gone)))


def _cast(array: pa.Array, to: pa.DataType) -> pa.Array:
    source, types = array.type, pa.types
    if source == to:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), to)
    if is_text(to):
        return to_text(array).cast(to)
    families = types.is_integer, types.is_decimal, types.is_time, types.is_duration, is_bytes
    if any(member(source) and member(to) for member in families) or (
        types.is_floating(source) and to == pa.float64()
    ):
        return array.cast(to)
    if types.is_integer(source) and types.is_decimal(to):
        return array.cast(pa.decimal128(20, 0)).cast(to)
    if all(types.is_timestamp(kind) or types.is_date(kind) for kind in (source, to)):
        cast = array.cast(to)
        zoned = {bool(getattr(kind, "tz", None)) for kind in (source, to)}
        _require(len(zoned) == 1 and cast.cast(source).equals(array))
        return cast
    if types.is_duration(source) and types.is_time(to):
        times = array.cast(pa.duration("ns")).view(pa.time64("ns"))
        times.validate(full=True)  # within one day
        return times.cast(to)
    if is_bytes(source) and to == pa.uuid():
        return pa.ExtensionArray.from_storage(to, array.cast(to.storage_type))
    if types.is_boolean(source) and types.is_integer(to):
        return array.cast(to)
    return _parse(to_text(array), to)


def _parse(text: pa.Array, to: pa.DataType) -> pa.Array:
    types = pa.types
    if types.is_integer(to) or types.is_decimal(to) or types.is_floating(to):
        _require(pc.all(pc.match_substring_regex(text, _NUMBER)).as_py())
        return _parse_number(text, to)
    if types.is_boolean(to):
        words = pc.replace_substring_regex(text, "^t$", "true")
        return pc.replace_substring_regex(words, "^f$", "false").cast(to)
    if types.is_timestamp(to) or types.is_time(to):
        text = pc.replace_substring_regex(text, r"(:\d\d)(?:(\.\d*[1-9])0*|\.0+)(\D|$)", r"\1\2\3")
    if types.is_time(to):
        moments = pc.binary_join_element_wise("1970-01-01", text, " ")
        return moments.cast(pa.timestamp("ns")).view(pa.time64("ns")).cast(to)
    dated = types.is_timestamp(to) or types.is_date(to)
    if dated and pc.any(pc.match_substring_regex(text, _FAR_YEAR)).as_py():
        return map_values(text, lambda value: _parse_far(value, to), to)
    if types.is_duration(to) or types.is_interval(to):
        return map_values(text, lambda value: _parse_interval(value, to), to)
    if to == pa.uuid():
        return map_values(text, lambda value: uuid.UUID(value).bytes, to)
    if is_bytes(to):
        _require(pc.all(pc.starts_with(text, "\\x")).as_py())
        return map_values(text, lambda value: bytes.fromhex(value[2:]), to)
    if types.is_nested(to):
        load = json.JSONDecoder(parse_float=Decimal).decode
        return _nest([None if value is None else load(value) for value in text.to_pylist()], to)
    return text.cast(to)


def _parse_number(text: pa.Array, to: pa.DataType) -> pa.Array:
    if pa.types.is_floating(to):
        floats = text.cast(to)
        printed = to_text(floats)
        differs = pc.not_equal(printed, text)
        pairs = zip(
            text.filter(differs).to_pylist(), printed.filter(differs).to_pylist(), strict=True
        )
        _require(all(b == "NaN" or Decimal(a) == Decimal(b) for a, b in pairs))
        return floats
    exact = to if pa.types.is_decimal(to) else pa.decimal128(20, 0)
    # Arrow's parser wraps around silently when the digits and the scale overflow its integer.
    long = pc.max(pc.binary_length(text)).as_py() + exact.scale > exact.bit_width * 0.3
    if long or pc.any(pc.match_substring(text, "e", ignore_case=True)).as_py():
        text = map_values(text, lambda value: _plain_digits(value, exact))
    decimals = text.cast(exact)
    decimals.validate(full=True)
    return decimals.cast(to)


def _plain_digits(value: str, to: pa.DataType) -> str:
    whole, _, fraction = f"{Decimal(value):f}".partition(".")
    fraction = fraction.rstrip("0")
    _require(len(whole.lstrip("-0")) <= to.precision - to.scale and len(fraction) <= to.scale)
    return f"{whole}.{fraction}" if fraction else whole


def _parse_far(value: str, to: pa.DataType) -> int:
    """Arrow reads only years of four digits, so it is given the same day of a nearer era."""
    eras = 0
    if match := re.match(_FAR_YEAR, value):
        eras, year = divmod(int(match[1]) - 1800, 400)
        value = f"{1800 + year}{match[2]}"
    return int(pa.scalar(value).cast(to).value) + eras * ERA_DAYS * ticks_a_day(to)


def _parse_interval(value: str, to: pa.DataType) -> Any:
    if clock := _CLOCK.fullmatch(value):
        seconds = int(clock[2]) * 3600 + int(clock[3]) * 60 + Decimal(clock[4])
        value = f"PT{clock[1]}{seconds:f}S"
    match = _INTERVAL.fullmatch(value)
    if match is None:
        raise ValueError(value)
    months, days = int(match[1] or 0), int(match[2] or 0)
    ticks = Decimal(match[3]).scaleb(UNIT_DIGITS[getattr(to, "unit", "ns")])
    _require(ticks == int(ticks) and (pa.types.is_interval(to) or not (months or days)))
    return (months, days, int(ticks)) if pa.types.is_interval(to) else int(ticks)


def _nest(values: list[Any], to: pa.DataType) -> pa.Array:
    """Parsed JSON as an array of type `to`."""
    present = [value for value in values if value is not None]
    nulls = pa.array([value is None for value in values], pa.bool_())
    if pa.types.is_struct(to):
        _require(all(isinstance(v, dict) and v.keys() <= set(to.names) for v in present))
        children = [_nest([(v or {}).get(f.name) for v in values], f.type) for f in to]
        return pa.StructArray.from_arrays(children, fields=list(to), mask=nulls)
    if is_list(to):
        _require(all(isinstance(value, list) for value in present))
        offsets = pc.cumulative_sum(pa.array([0, *(len(v or ()) for v in values)], pa.int32()))
        item = pa.struct([to.key_field, to.item_field]) if pa.types.is_map(to) else to.value_type
        items = _nest([each for value in present for each in value], item)
        if pa.types.is_map(to):
            return pa.MapArray.from_arrays(offsets, *items.flatten(), type=to, mask=nulls)
        return pa.ListArray.from_arrays(offsets, items, mask=nulls).cast(to)
    _require(not any(isinstance(value, dict | list) for value in present))
    texts = [v if v is None or isinstance(v, str) else str(v).lower() for v in values]
    return _cast(pa.array(texts, pa.string()), to)


def _require(exact: bool) -> None:
    if not exact:
        raise ValueError("the value would change")
