"""Plain Python values as Arrow, with no value changed on the way."""

from __future__ import annotations

import datetime as dt
import json
import reprlib
from collections.abc import Mapping, Sequence
from decimal import Decimal
from itertools import chain, repeat
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from setu.record.columns import Logical, column, logical_type
from setu.record.fit import fit
from setu.record.model import Batch, Rejected
from setu.record.text import to_text

_PLAIN = {bool, int, float, str, bytes, Decimal, dt.date, dt.time, dt.datetime, dt.timedelta}
_ENCODER = json.JSONEncoder(ensure_ascii=False, default=lambda value: _spell(value))
_quote = json.encoder.encode_basestring


def from_rows(rows: Sequence[Mapping[str, Any]], schema: pa.Schema | None = None) -> pa.RecordBatch:
    """Dicts as a record batch, in `schema`'s types where every value fits.

    A key that `schema` lacks becomes a column, and a column that does not fit takes a wider type;
    the runner treats both as a schema change. Unless declared, dicts and lists become JSON.
    """
    declared = {field.name: field for field in schema or ()}
    names = dict.fromkeys(declared)
    names.update(dict.fromkeys(chain.from_iterable(rows)))
    get: Any = dict.get if set(map(type, rows)) == {dict} else lambda row, name: row.get(name)
    pairs = [_column(n, list(map(get, rows, repeat(n))), declared.get(n)) for n in names]
    return pa.RecordBatch.from_arrays([a for _, a in pairs], schema=pa.schema(f for f, _ in pairs))


def from_records(records: Sequence[Mapping[str, Any]], schema: pa.Schema) -> Batch:
    """As `from_rows`, for parsed JSON: a record that no column can hold is rejected alone."""
    try:
        return Batch(from_rows(records, schema))
    except (UnicodeError, RecursionError):
        kept, rejected = [], []
    for record in records:
        try:
            dump_json(record).encode()
            kept.append(record)
        except UnicodeError:
            rejected.append(reject_record(record, "its text has half of a surrogate pair"))
        except RecursionError:
            rejected.append(reject_record(record, "it is nested too deeply"))
    return Batch(from_rows(kept, schema), rejected=tuple(rejected))


def reject_record(record: Mapping[str, Any], reason: str) -> Rejected:
    """With its names and values as text that can be stored."""

    def spell(value: Any) -> str:
        try:
            text = value if isinstance(value, str) else dump_json(value)
        except RecursionError:
            text = reprlib.repr(value)
        return text.encode(errors="backslashreplace").decode()

    row = {spell(name): None if value is None else spell(value) for name, value in record.items()}
    return Rejected(row, (reason,), raw=True)


def dump_json(value: Any) -> str:
    """A Python value as compact JSON, with decimals as exact numbers."""
    if (kind := type(value)) in (str, int):  # the commonest first, for speed
        return _quote(value) if kind is str else str(value)
    if kind is dict or isinstance(value, Mapping):
        return "{" + ",".join([f"{_quote(str(k))}:{dump_json(v)}" for k, v in value.items()]) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(dump_json, value)) + "]"
    if isinstance(value, Decimal | float):
        return str(value) if Decimal(value).is_finite() else f'"{Decimal(value)}"'
    return _ENCODER.encode(value)


def _column(name: str, values: list[Any], declared: pa.Field | None) -> tuple[pa.Field, pa.Array]:
    as_json = declared is not None and logical_type(declared) == "json"
    array, logical = _infer(values, as_json)
    if declared is not None:
        fitted, misfits = fit(array, declared.type)
        numeric = logical == "decimal" or not pa.types.is_string(array.type)
        if not misfits and (numeric or logical_type(declared) != "decimal"):
            return declared.with_nullable(declared.nullable or array.null_count > 0), fitted
    return column(name, array.type, logical=logical), array


def _infer(values: list[Any], as_json: bool) -> tuple[pa.Array, Logical | None]:
    kinds = set(map(type, values)) - {type(None)}
    if as_json or any(issubclass(kind, Mapping | list | tuple) for kind in kinds):
        return pa.array([None if v is None else dump_json(v) for v in values], pa.string()), "json"
    if kinds == {int, Decimal}:
        values, kinds = [None if v is None else Decimal(v) for v in values], {Decimal}
    if kinds == {int, float} and all(abs(v) <= 2**53 for v in values if type(v) is int):
        return pa.array(values, pa.float64()), None
    if kinds == {Decimal} and (array := _short_decimals(values)) is not None:
        return array, None
    if len(kinds) <= 1 and kinds <= _PLAIN and _one_clock(values, kinds):
        try:
            array = pa.array(values)
        except (OverflowError, TypeError, pa.ArrowInvalid):  # too many digits, or not finite
            pass
        else:
            zoned = getattr(array.type, "tz", None)
            return array.view(pa.timestamp("us", "UTC")) if zoned else array, None
    texts = pa.array([None if v is None else _spell(v) for v in values], pa.string())
    return texts, "decimal" if kinds <= {int, float, Decimal} else None


def _short_decimals(values: list[Any]) -> pa.Array | None:
    """As Arrow would infer them, at a fifth of its cost. None for exponents and long numbers."""
    text = pa.array([None if v is None else str(v) for v in values], pa.string())
    parts = pc.extract_regex(text, r"^-?(?:0|(?P<whole>\d{1,19}))(?:\.(?P<fraction>\d{1,19}))?$")
    if parts.null_count > text.null_count:
        return None
    whole, scale = (pc.max(pc.binary_length(each)).as_py() for each in parts.flatten())
    return text.cast(pa.decimal128(max(whole + scale, 1), scale))


def _one_clock(values: list[Any], kinds: set[type]) -> bool:
    """Arrow would drop a time's zone, and take naive timestamps beside zoned ones for UTC."""
    if not kinds & {dt.time, dt.datetime}:
        return True
    naive = {value.tzinfo is None for value in values if value is not None}
    return naive == {True} or (naive == {False} and dt.datetime in kinds)


def _spell(value: Any) -> str:
    if isinstance(value, bool | float | bytes | dt.timedelta):
        return str(to_text(pa.array([value]))[0].as_py())
    plain = isinstance(value, Decimal) and value.is_finite() and abs(value.adjusted()) < 100
    return f"{value:f}" if plain else str(value)
