"""The narrowest type that holds the values of two others."""

from __future__ import annotations

import pyarrow as pa

from setu.record.columns import is_bytes, is_list, is_number, is_text, logical_type, retyped
from setu.record.text import UNIT_DIGITS


def widen(known: pa.Field, seen: pa.Field) -> pa.Field:
    """`known` itself if it holds every value of `seen`, else a wider field; text at the widest."""
    nullable = known.nullable or seen.nullable
    if pa.types.is_null(known.type):
        return seen.with_name(known.name).with_nullable(True)
    numbers = all(is_number(f.type) or logical_type(f) == "decimal" for f in (known, seen))
    wide = _widen_type(known.type, seen.type)
    same_meaning = logical_type(known) in (None, logical_type(seen)) or numbers
    if wide == known.type and (same_meaning or pa.types.is_null(seen.type)):
        return known.with_nullable(nullable)
    as_text = numbers and is_text(wide)
    return retyped(known, wide, "decimal" if as_text else None).with_nullable(nullable)


def widen_schema(known: pa.Schema, seen: pa.Schema) -> pa.Schema:
    """`known`, with its columns widened to hold `seen`'s and `seen`'s new columns at the end."""
    fields = {field.name: field for field in known}
    for field in seen:
        old = fields.get(field.name)
        fields[field.name] = field.with_nullable(True) if old is None else widen(old, field)
    return pa.schema(fields.values(), known.metadata)


def _widen_type(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    types = pa.types
    if a == b or types.is_null(b) or is_text(a):
        return a
    if types.is_null(a):
        return b
    if is_number(a) and is_number(b):
        return _widen_number(a, b)
    if is_bytes(a) and is_bytes(b):
        return pa.binary() if types.is_fixed_size_binary(a) else a
    if is_list(a) and is_list(b) and not (types.is_map(a) or types.is_map(b)):
        return pa.list_(_widen_type(a.value_type, b.value_type))
    if types.is_struct(a) and types.is_struct(b):
        return pa.struct(widen_schema(pa.schema(a), pa.schema(b)))
    moments = all(types.is_timestamp(kind) or types.is_date(kind) for kind in (a, b))
    same_clock = bool(getattr(a, "tz", None)) == bool(getattr(b, "tz", None))
    spans = any(member(a) and member(b) for member in (types.is_time, types.is_duration))
    if (moments and same_clock) or spans:
        return max(a, b, key=lambda kind: UNIT_DIGITS.get(getattr(kind, "unit", ""), -1))
    return pa.string()


def _widen_number(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    types = pa.types
    exact = [kind for kind in (a, b) if not types.is_floating(kind)]
    if len(exact) < 2:  # a double holds every number of up to 15 digits
        return pa.float64() if all(sum(_digits(kind)) <= 15 for kind in exact) else pa.string()
    if types.is_integer(a) and types.is_integer(b):
        for kind in a, b, pa.int16(), pa.int32(), pa.int64():
            if all(_holds(kind, other) for other in (a, b)):
                return kind
    whole, scale = map(max, _digits(a), _digits(b))
    if types.is_decimal(a) and (whole, scale) == _digits(a):
        return a
    return pa.decimal128(whole + scale, scale) if whole + scale <= 38 else pa.string()


def _holds(wide: pa.DataType, narrow: pa.DataType) -> bool:
    signed = pa.types.is_signed_integer
    if signed(wide) == signed(narrow):
        return bool(wide.bit_width >= narrow.bit_width)
    return bool(signed(wide) and wide.bit_width > narrow.bit_width)


def _digits(kind: pa.DataType) -> tuple[int, int]:
    """Digits before and after the point."""
    if pa.types.is_decimal(kind):
        return kind.precision - kind.scale, max(kind.scale, 0)
    return len(str(2 ** (kind.bit_width - pa.types.is_signed_integer(kind)))), 0
