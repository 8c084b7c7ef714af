"""Values as a Postgres column takes them, and those that the server would round or cut.

The server refuses most bad values by itself. These checks are for the ones that it would change.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from psycopg.adapt import Transformer

import setu
from setu_sql.postgres.columns import ARROW, TEXTS, split
from setu_sql.postgres.copy_in import as_text
from setu_sql.postgres.types import base_type
from setu_sql.sink.tables import Column
from setu_sql.sink.values import Prepared, failing, finer_than, not_within

_AS_NUMBER = {"money": pa.decimal128(19, 2), "oid": pa.uint32()}
_MOST_BYTES = {"name": 63, '"char"': 1}
_ENDLESS = r"(?i)^[+-]?infinity$"


def prepare(field: pa.Field, array: pa.Array, column: Column) -> Prepared:
    """Arrays come back in the column's own Arrow type, or as text for the server to parse."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    target = column.plain_type
    source = base_type(field) if setu.native_type(field, "postgres") else None
    if array.type != pa.string():
        return _fit(array, target)
    if source == target:
        return array, []
    if (
        source
        and setu.is_text_fallback(field)
        and split(source)[0] == split(target)[0] != "numeric"
    ):
        # Arrow cannot hold these, so their precision is checked on the text.
        digits = 6 if split(target)[1] is None else split(target)[1]
        return array, failing(pc.match_substring_regex(array, rf"\.\d{{{digits}}}\d"))
    return _fit(array, target)


def _fit(array: pa.Array, type: str) -> Prepared:
    if type.endswith("[]"):
        return _fit_array(array, type[:-2])
    name, size, scale = split(type)
    if name == "numeric":
        return _fit_numeric(array, size, scale)
    if name in _AS_NUMBER:
        numbers, misfits = setu.fit(array, _AS_NUMBER[name])
        return setu.to_text(numbers), misfits
    if name in ARROW:
        fitted, misfits = setu.fit(array, ARROW[name])
        if misfits and name.startswith(("date", "timestamp")):
            fitted, misfits = _keep_words(array, fitted, misfits, _ENDLESS)
        return fitted, [*misfits, *(() if size is None else finer_than(fitted, size))]
    if name.startswith("interval"):
        return _fit_interval(array, name, size)
    plain = setu.is_text(array.type) or isinstance(array.type, pa.JsonType)
    text = setu.to_json(array) if name in ("json", "jsonb") and not plain else setu.to_text(array)
    text = pc.if_else(array.is_valid(), text, None) if array.null_count else text
    if name in TEXTS and size:  # the server would cut trailing spaces without a word
        return text, failing(pc.greater(pc.utf8_length(text), size))
    if name in _MOST_BYTES:
        return text, failing(pc.greater(pc.binary_length(text), _MOST_BYTES[name]))
    return text, []


def _keep_words(array: pa.Array, fitted: pa.Array, misfits: list[int], words: str) -> Prepared:
    """Let through the values that Postgres has and the Arrow type lacks."""
    text = setu.to_text(array)
    special = pc.match_substring_regex(text, words).fill_null(False)
    if not (kept := set(failing(special))):
        return fitted, misfits
    return pc.if_else(special, text, as_text(fitted)), [i for i in misfits if i not in kept]


def _fit_numeric(array: pa.Array, size: int | None, scale: int) -> Prepared:
    if size and 0 <= scale <= size <= 38:
        fitted, misfits = setu.fit(array, pa.decimal128(size, scale))
        return _keep_words(array, fitted, misfits, "^NaN$") if misfits else (fitted, misfits)
    if size is None and pa.types.is_integer(array.type):
        return array.cast(pa.decimal128(20, 0)), []
    if size is None and pa.types.is_decimal128(array.type) and array.type.scale >= 0:
        return array, []
    text = setu.to_text(array)
    return text, not_within(text, size, scale, words=r"nan|[+-]?inf(inity)?")


def _fit_interval(array: pa.Array, name: str, digits: int | None) -> Prepared:
    if pa.types.is_time(array.type):
        ticks = array.cast(pa.time64("ns")).view(pa.duration("ns"))
        return _fit_interval(ticks, name, digits)
    whole = name == "interval" or name.endswith("second")
    if pa.types.is_duration(array.type) and whole:
        fitted, misfits = setu.fit(array, pa.duration("us"))
        return fitted, [*misfits, *finer_than(fitted, 6 if digits is None else digits)]
    text = setu.to_text(array)
    if not whole:  # the fields that such a column lacks are dropped, in any spelling
        return text, failing(text.is_valid())
    extra = rf"\.\d{{{6 if digits is None else digits}}}0*[1-9]"
    return text, failing(pc.match_substring_regex(text, extra))


def _fit_array(array: pa.Array, item: str) -> Prepared:
    if not setu.is_list(array.type):
        text = setu.to_text(array)
        if pc.all(pc.match_substring_regex(text, r"^(\{|\[-?\d+:)"), min_count=0).as_py():
            exact = item in ("text", "smallint", "integer", "bigint", "boolean", "uuid")
            return text, [] if exact else _changed_items(text, item)
        array, misfits = setu.fit(text, pa.list_(pa.string()))  # JSON
        fitted, more = _fit_array(array, item)
        return fitted, sorted({*misfits, *more})
    lists = array.cast(pa.list_(array.type.value_type))
    items, misfits = _fit(lists.flatten(), item)
    escaped = pc.replace_substring_regex(as_text(items), r'(["\\])', r"\\\1")
    quoted = pc.binary_join_element_wise('"', escaped, '"', "").fill_null("NULL")
    lengths = pc.list_value_length(lists).fill_null(0)
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(lengths)])
    joined = pc.binary_join(pa.ListArray.from_arrays(offsets, quoted, mask=lists.is_null()), ",")
    ends = offsets.slice(1).to_pylist() if misfits else []
    rows = sorted({bisect_right(ends, index) for index in misfits})
    return pc.binary_join_element_wise("{", joined, "}", ""), rows


def _changed_items(literals: pa.Array, item: str) -> list[int]:
    """The rows whose array literal has an item that would not keep its value."""
    oid = psycopg.adapters.types["text"].array_oid
    loader = Transformer().get_loader(oid, psycopg.pq.Format.TEXT)
    rows, items = [], []
    for row, literal in enumerate(literals.to_pylist()):
        with suppress(psycopg.DataError):  # the server will say what is wrong with it
            for value in _leaves(literal and loader.load(literal.encode())):
                rows.append(row)
                items.append(value)
    return sorted({rows[index] for index in _fit(pa.array(items, pa.string()), item)[1]})


def _leaves(value: Any) -> Iterator[str | None]:
    if isinstance(value, list):
        for each in value:
            yield from _leaves(each)
    else:
        yield value
