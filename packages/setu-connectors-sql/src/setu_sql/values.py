"""Checks that dialects share: which values a column would round, cut or change."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

import setu

Logical = Literal["decimal", "json", "uuid"] | None
Prepared = tuple[pa.Array, list[int]]
"""Values for a column, and the indices of those that do not fit it."""

_NUMBER = r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[+-]?\d{1,6})?"
_LONG_NUMBER = r"\d[\d.]{15}|\d[eE][+-]?\d{3}"


def failing(mask: pa.Array) -> list[int]:
    """The indices where the mask is true."""
    return list(pc.indices_nonzero(mask).to_pylist())


def slices(data: pa.RecordBatch, size: int, rows: int = sys.maxsize) -> Iterator[pa.RecordBatch]:
    """The batch in pieces of about `size` bytes, and of at most `rows` rows."""
    step = max(1, min(rows, data.num_rows * size // max(data.nbytes, 1)))
    return (data.slice(start, step) for start in range(0, data.num_rows, step))


def value_type(kind: pa.DataType) -> pa.DataType:
    """The type without dictionary encoding. Raises ValueError for one that no column can have."""
    if pa.types.is_union(kind) or pa.types.is_run_end_encoded(kind):
        raise ValueError(f"the database has no type for {setu.type_name(kind)}")
    return value_type(kind.value_type) if pa.types.is_dictionary(kind) else kind


def is_decimal(kind: pa.DataType, digits: int = 38, places: int = 38) -> bool:
    """Whether it is a decimal within a database's limits."""
    fits = pa.types.is_decimal(kind) and kind.precision <= digits
    return bool(fits and 0 <= kind.scale <= min(kind.precision, places))


def is_document(field: pa.Field) -> bool:
    """Whether its values are JSON, or can be stored only as JSON."""
    kind = value_type(field.type)
    return setu.logical_type(field) == "json" or pa.types.is_nested(kind) or kind == pa.json_()


def finer_than(times: pa.Array, digits: int) -> list[int]:
    """The times with more than `digits` after the second. They are in microseconds, or text."""
    if times.type == pa.string():
        return failing(pc.match_substring_regex(times, rf"\.\d{{{digits}}}0*[1-9]"))
    if digits >= 6:
        return []
    ticks, step = times.view(pa.int64()), 10 ** (6 - digits)
    return failing(pc.not_equal(pc.multiply(pc.divide(ticks, step), step), ticks))


def outside_the_years(text: pa.Array) -> list[int]:
    """The dates and timestamps that are not from year 1 to 9999."""
    written = pc.match_substring_regex(text, r"^\d{4}-")
    return failing(pc.or_(pc.invert(written), pc.starts_with(text, "0000")))


def as_documents(array: pa.Array) -> pa.Array:
    """The values as JSON text. Text is taken to be JSON already."""
    if setu.is_text(array.type) or array.type == pa.json_():
        return array
    return pc.if_else(array.is_valid(), setu.to_json(array), None)


def changed_documents(
    documents: pa.Array, keeps_number: Callable[[str], bool] | None = None
) -> list[int]:
    """The JSON texts that a binary JSON type would change.

    Those repeat a key in one object, or have a long number that fails `keeps_number`. Text that
    is not JSON passes, for the server to refuse.
    """

    def members(pairs: list[tuple[str, object]]) -> None:
        if len(dict(pairs)) < len(pairs):
            raise KeyError

    def number(text: str) -> None:
        if keeps_number and re.search(_LONG_NUMBER, text) and not keeps_number(text):
            raise KeyError

    parse: Callable[[str], object] = len
    doubtful = pc.greater(pc.count_substring(documents, ":"), 1)
    if keeps_number and (long := pc.match_substring_regex(documents, _LONG_NUMBER)).true_count:
        doubtful, parse = pc.or_(doubtful, long), number
    decoder = json.JSONDecoder(object_pairs_hook=members, parse_int=parse, parse_float=parse)
    found = []
    for index, text in zip(failing(doubtful), documents.filter(doubtful).to_pylist(), strict=True):
        try:
            decoder.decode(text)
        except ValueError:
            continue
        except (KeyError, RecursionError, ArithmeticError):  # or too deep or too large to check
            found.append(index)
    return found


def fits_a_double(number: str) -> bool:
    return Decimal(repr(float(number))) == Decimal(number)


def was_padded(field: pa.Field) -> bool:
    """Whether it comes from a CHAR(n) column, whose trailing spaces mean nothing."""
    return bool(re.match(r"(?i)(character|n?char)\(", setu.native_type(field) or ""))


def unfit_text(text: pa.Array, encoding: str, room: int | None, padded: bool = False) -> list[int]:
    """The texts that the encoding lacks, that take over `room` bytes, or that would be padded."""
    sizes = pc.binary_length(text)
    if encoding == "utf-16-le":
        pairs = pc.count_substring_regex(text, r"[^\x00-\x{ffff}]")
        sizes = pc.multiply(pc.add(pc.utf8_length(text), pairs), 2)
    elif encoding != "utf-8":
        other = pc.invert(pc.string_is_ascii(text)).fill_null(False)
        found = [_size(value, encoding) for value in text.filter(other).to_pylist()]
        sizes = pc.replace_with_mask(sizes, other, pa.array(found, sizes.type))
    wrong = pc.less(sizes, room if padded else 0)
    return failing(wrong if room is None else pc.or_(wrong, pc.greater(sizes, room)))


def _size(value: str, encoding: str) -> int:
    stored = value.encode(encoding, "replace")
    return len(stored) if stored.decode(encoding) == value else -1


def not_within(text: pa.Array, precision: int | None, scale: int, words: str = "") -> list[int]:
    """The texts that are neither a number that fits this decimal type, nor match `words`."""
    number = pc.match_substring_regex(text, f"(?i)^{_NUMBER}$")
    word = pc.match_substring_regex(text, f"(?i)^({words})$") if words else False
    misfits = failing(pc.invert(pc.or_(number, word)))
    if precision is None:
        return misfits
    plain = rf"^-?\d{{1,{precision - scale}}}(\.\d{{0,{scale}}}0*)?$"
    if 0 <= scale < precision < 1000:
        number = pc.and_not(number, pc.match_substring_regex(text, plain))
    for index, digits in zip(failing(number), text.filter(number).to_pylist(), strict=True):
        value = Decimal(digits)
        length = len("".join(map(str, value.as_tuple().digits)).rstrip("0"))
        if length and not -scale + length - 1 <= value.adjusted() < precision - scale:
            misfits.append(index)
    return sorted(misfits)
