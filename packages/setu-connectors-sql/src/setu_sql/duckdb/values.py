"""Values on their way into DuckDB and out of it, and those that it would change.

With no savepoints, `prepare` must find every value that DuckDB would refuse.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.duckdb import types
from setu_sql.duckdb.types import DuckdbType
from setu_sql.schema import Column
from setu_sql.values import Prepared, as_documents, failing

ROWS = "_setu_rows"
_UUID = r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_FIRST_SECOND, _LAST_SECOND = -9_223_372_022_400, 9_223_372_036_854


class _Stream:
    """Given a table itself, DuckDB would import Arrow's dataset scanner to read it."""

    def __init__(self, table: pa.Table) -> None:
        self.__arrow_c_stream__ = table.__arrow_c_stream__
        self.__arrow_c_schema__ = table.schema.__arrow_c_schema__


@contextmanager
def registered(session: duckdb.DuckDBPyConnection, arrays: Sequence[pa.Array]) -> Iterator[None]:
    """Meanwhile they are the view `ROWS`, with the columns c0, c1 and so on."""
    table = pa.table(list(arrays), names=[f"c{n}" for n in range(len(arrays))])
    session.register(ROWS, _Stream(table))
    try:
        yield
    finally:
        with suppress(duckdb.Error):  # the transaction may have failed
            session.unregister(ROWS)


def prepare(field: pa.Field, array: pa.Array, column: Column) -> Prepared:
    type = types.parse(column.type)
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if type.name == "JSON":
        array = as_documents(array)
    if type.name == "INTERVAL" and pa.types.is_duration(array.type):
        return setu.fit(array, pa.duration("us"))
    special = None
    if setu.is_text(array.type) and (known := _specials(type.arrow)):
        special = known[1].take(pc.index_in(array, known[0].cast(array.type)))
        array = pc.if_else(special.is_valid(), None, array)
    values, misfits = _fit(array, type)
    if type.name == "UUID":
        values = pc.ascii_lower(values)
    changed = _changed(values, type)
    if special is not None:
        values = pc.coalesce(special, values)
    return values, sorted({*misfits, *changed})


def _fit(array: pa.Array, type: DuckdbType) -> Prepared:
    """`setu.fit` takes nested values through Python, which those of the same shape can skip."""
    nested = type.children and pa.types.is_nested(array.type) and array.type != type.arrow
    if nested and types.column_type(pa.field("", array.type)) == type.sql:
        with suppress(pa.ArrowException):
            return array.cast(type.arrow), []
    return setu.fit(array, type.arrow)


def _changed(values: pa.Array, type: DuckdbType) -> list[int]:
    kind = values.type
    if values.null_count == len(values):
        return []
    if type.children:
        return _changed_within(values, type)
    if type.name == "UUID":
        return failing(pc.invert(pc.match_substring_regex(values, _UUID)))
    if kind == pa.string() and type.name != "VARCHAR":
        same = f"CAST(TRY_CAST(c0 AS {type.sql}) AS VARCHAR) IS DISTINCT FROM c0"
        wrong = "NOT json_valid(c0)" if type.name == "JSON" else same
        with types.scratch() as session, registered(session, [values]):
            found = session.sql(f"SELECT {wrong} FROM {ROWS}").to_arrow_table()
        return failing(found[0].combine_chunks())
    if pa.types.is_interval(kind):  # DuckDB cuts nanoseconds
        size = 2 * (values.offset + len(values))
        halves = pa.Array.from_buffers(pa.int64(), size, [None, values.buffers()[1]])
        nanos = halves.take(pa.arange(2 * values.offset + 1, size, 2))
        finer = pc.not_equal(pc.multiply(pc.divide(nanos, 1000), 1000), nanos)
        return failing(pc.and_(finer, values.is_valid()))
    return _beyond(values, *_range(kind)) if _specials(kind) else []


def _changed_within(values: pa.Array, type: DuckdbType) -> list[int]:
    if type.name == "STRUCT":
        pairs = zip(values.flatten(), type.children, strict=True)
        return [index for pair in pairs for index in _changed(*pair)]
    items, owners = _items(values)
    if type.name != "MAP":
        return list(owners.take(pa.array(_changed(items, *type.children), pa.int64())).to_pylist())
    pairs = zip(items.flatten(), type.children, strict=True)
    wrong = pa.array([index for pair in pairs for index in _changed(*pair)], pa.int64())
    keys = pa.table({"row": owners, "key": setu.to_text(items.flatten()[0])})
    counts = keys.group_by(["row", "key"], use_threads=False).aggregate([([], "count_all")])
    repeated = counts["row"].filter(pc.greater(counts["count_all"], 1))
    return [*owners.take(wrong).to_pylist(), *repeated.to_pylist()]


def _items(lists: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Every item, and the index of its list."""
    kind = lists.type
    entry = pa.struct([kind.key_field, kind.item_field]) if pa.types.is_map(kind) else None
    present = pc.indices_nonzero(lists.is_valid())
    plain = lists.cast(pa.list_(entry or kind.value_field)).take(present)
    return plain.flatten(), present.take(pc.list_parent_indices(plain))


def _ticks(kind: pa.DataType) -> pa.DataType:
    return pa.int32() if kind.bit_width == 32 else pa.int64()


def _specials(kind: pa.DataType) -> tuple[pa.Array, pa.Array] | None:
    """The texts of the values that DuckDB has and Arrow lacks, and the numbers it keeps them as."""
    if pa.types.is_time(kind):
        texts = [f"24:00:00{fraction}" for fraction in ("", ".000000", ".000000000")]
        ticks = [86_400 * _TICKS[kind.unit]] * len(texts)
    elif pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        most = 2 ** (kind.bit_width - 1) - 1
        texts, ticks = ["infinity", "-infinity"], [most, -most]
    else:
        return None
    return pa.array(texts), pa.array(ticks, _ticks(kind)).view(kind)


def _range(kind: pa.DataType) -> tuple[int, int]:
    """The ordinary values of a type that has `_specials`."""
    most = 2 ** (kind.bit_width - 1) - 2
    if pa.types.is_date(kind):
        return -most, most
    second = _TICKS[kind.unit]
    if pa.types.is_time(kind):
        return 0, 86_400 * second - 1
    return max(-most, _FIRST_SECOND * second), min(most, (_LAST_SECOND + 1) * second - 1)


def _beyond(values: pa.Array, low: int, high: int) -> list[int]:
    ticks = values.view(_ticks(values.type))
    ends = pc.min_max(ticks).as_py()
    if ends["min"] is None or low <= ends["min"] <= ends["max"] <= high:
        return []
    return failing(pc.or_(pc.less(ticks, low), pc.greater(ticks, high)))


def special_texts(type: DuckdbType) -> dict[str, str]:
    """For infinity at any depth: DuckDB's word, by the text that Arrow gives its number."""
    found = {text: word for child in type.children for text, word in special_texts(child).items()}
    known = None if type.arrow is None else _specials(type.arrow)
    if known and not pa.types.is_time(type.arrow):
        found |= dict(zip(setu.to_text(known[1]).to_pylist(), known[0].to_pylist(), strict=True))
    return found


def decode(field: pa.Field, sent: pa.Array) -> tuple[pa.Field, pa.Array]:
    """A column as DuckDB has sent it. With a value that Arrow lacks, it becomes text."""
    type = types.of(field)
    if type.name == "INTERVAL":
        sent, long = sent.flatten()
        if long.null_count < len(long):
            return setu.text_fallback(field), pc.coalesce(long, setu.to_text(sent))
    values = sent if sent.type == field.type else sent.cast(field.type)
    if not _has_specials(values, type):
        return field, values
    text = setu.to_text(values)
    if pa.types.is_time(values.type):  # as DuckDB and Postgres write it
        text = pc.replace_substring_regex(text, r"^(24:00:00)\.0+$", r"\1")
    for number, word in sorted(special_texts(type).items(), key=lambda pair: -len(pair[0])):
        text = pc.replace_substring(text, number, word)
    return setu.text_fallback(field), text


def _has_specials(values: pa.Array, type: DuckdbType) -> bool:
    if not type.children:
        return bool(_specials(values.type) and _beyond(values, *_range(values.type)))
    if "TIME" not in type.sql and "DATE" not in type.sql:
        return False
    inner = values if pa.types.is_struct(values.type) else _items(values)[0]
    parts = [inner] if type.name in ("LIST", "ARRAY") else inner.flatten()
    return any(map(_has_specials, parts, type.children))
