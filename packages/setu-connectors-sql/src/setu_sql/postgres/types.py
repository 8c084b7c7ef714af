"""Postgres types as Arrow fields, and Arrow fields and values as Postgres columns take them.

A type with no exact Arrow form is carried as its own text. The server refuses most bad values by
itself; `prepare` finds those that it would round or cut.
"""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from psycopg.adapt import Transformer

import setu
from setu_sql.connection import Connection, rows
from setu_sql.schema import Column
from setu_sql.values import (
    Logical,
    Prepared,
    changed_documents,
    failing,
    finer_than,
    not_within,
    value_type,
)

DEFINITIONS = b"setu:postgres:types"
"""Field metadata: the user-defined types that the column needs, each after those it needs."""
_BASE = b"setu:postgres:base"

Types = Mapping[int, dict[str, Any]]

_NAME = r'(?:[a-z_][a-z0-9_$]*|"(?:[^"\0]|"")+")'
_WORDS = r"(?: (?:precision|varying|with|without|time|zone|to|year|month|day|hour|minute|second))*"
_TYPE = re.compile(rf"{_NAME}(?:\.{_NAME})?{_WORDS}(?:\([\w,-]+\))?{_WORDS}(?:\[\])?")
_MODIFIER = re.compile(r"\((\d+)(?:,(-?\d+))?\)")

ARROW = {
    "boolean": pa.bool_(),
    "smallint": pa.int16(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "double precision": pa.float64(),
    "bytea": pa.binary(),
    "date": pa.date32(),
    "time without time zone": pa.time64("us"),
    "timestamp without time zone": pa.timestamp("us"),
    "timestamp with time zone": pa.timestamp("us", "UTC"),
}
TEXTS = ("text", "character varying", "character", "bpchar")
_NAMES = {kind: name for name, kind in ARROW.items()} | {
    pa.int8(): "smallint",
    pa.uint8(): "smallint",
    pa.uint16(): "integer",
    pa.uint32(): "bigint",
    pa.uint64(): "numeric(20,0)",
    pa.float16(): "real",
    pa.date64(): "date",
    pa.null(): "text",
    pa.uuid(): "uuid",
    pa.json_(): "jsonb",
}

_AS_NUMBER = {"money": pa.decimal128(19, 2), "oid": pa.uint32()}
_MOST_BYTES = {"name": 63, '"char"': 1}
_INFINITY = r"(?i)^[+-]?infinity$"
ARROW_TYPES = {psycopg.adapters.types[name].name: kind for name, kind in ARROW.items()}
"""By the catalog's short names, for reading."""
ARROW_TYPES |= {"oid": pa.int64(), "money": _AS_NUMBER["money"]}
_LOGICAL: dict[str, Logical] = {
    "numeric": "decimal",
    "json": "json",
    "jsonb": "json",
    "uuid": "uuid",
}
_OF_LOGICAL = {"decimal": "numeric", "json": "jsonb", "uuid": "uuid", None: "text"}

_TYPES = """
WITH RECURSIVE needs AS NOT MATERIALIZED (
    SELECT t.oid, ARRAY(
        SELECT t.typbasetype WHERE t.typtype = 'd'
        UNION ALL SELECT t.typelem WHERE t.typelem <> 0 AND t.typlen = -1
        UNION ALL SELECT atttypid FROM pg_attribute
            WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped
        UNION ALL SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid
        UNION ALL SELECT refobjid FROM pg_depend
            WHERE t.typtype = 'm' AND classid = 'pg_type'::regclass AND objid = t.oid
            AND refclassid = 'pg_type'::regclass
    ) AS types FROM pg_type t
), used(oid) AS (
    SELECT unnest(%s::oid[]) UNION SELECT unnest(types) FROM used JOIN needs USING (oid)
)
SELECT t.oid, json_build_object(
    'schema', n.nspname, 'name', t.typname, 'typtype', t.typtype, 'modifier', t.typtypmod,
    'needs', (SELECT types::int8[] FROM needs WHERE needs.oid = t.oid),
    'definition', coalesce((
        SELECT json_build_object('kind', 'extension', 'schema', nspname, 'name', extname)
        FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid
        JOIN pg_namespace ON pg_namespace.oid = e.extnamespace
        WHERE d.classid = 'pg_type'::regclass AND d.objid = t.oid AND d.deptype = 'e'
    ), CASE
        WHEN n.nspname IN ('pg_catalog', 'information_schema') THEN NULL
        WHEN t.typtype = 'e' THEN json_build_object('kind', 'enum', 'labels', ARRAY(
            SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder))
        WHEN t.typtype = 'd' THEN json_build_object(
            'kind', 'domain', 'base', format_type(t.typbasetype, t.typtypmod),
            'not_null', t.typnotnull, 'checks', ARRAY(
                -- Not those that old rows may break, or that call what the target will lack.
                SELECT pg_get_constraintdef(c.oid) FROM pg_constraint c
                WHERE c.contypid = t.oid AND c.contype = 'c' AND c.convalidated AND NOT EXISTS (
                    SELECT FROM pg_depend
                    WHERE classid = 'pg_constraint'::regclass AND objid = c.oid
                    AND refobjid NOT IN (t.oid, t.typbasetype))
                ORDER BY c.conname))
        WHEN t.typtype = 'c' THEN json_build_object('kind', 'composite', 'attributes', ARRAY(
            SELECT json_build_array(attname, format_type(atttypid, atttypmod)) FROM pg_attribute
            WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum))
        WHEN t.typtype = 'r' THEN json_build_object('kind', 'range', 'subtype', (
            SELECT format_type(rngsubtype, NULL) FROM pg_range WHERE rngtypid = t.oid))
    END),
    'base', CASE WHEN t.typtype = 'd' THEN format_type(t.typbasetype, t.typtypmod) END)
FROM used JOIN pg_type t USING (oid) JOIN pg_namespace n ON n.oid = t.typnamespace
"""


def load(connection: Connection, oids: Iterable[int]) -> Types:
    """Those types and all that they are made of. The search path must be empty."""
    return dict(rows(connection, _TYPES, sorted(set(oids))))


def field(
    types: Types, name: str, oid: int, modifier: int, native: str, nullable: bool = True
) -> pa.Field:
    metadata = {}
    definitions = {json.dumps(each): each for each in _definitions(types, oid)}
    if definitions:
        metadata[DEFINITIONS] = json.dumps(list(definitions.values()))
    base = types[oid]
    while base["typtype"] == "d":
        metadata[_BASE], modifier = base["base"], base["modifier"]
        base = types[base["needs"][0]]
    builtin = base["name"] if base["schema"] == "pg_catalog" else ""
    kind = _decimal(modifier) if builtin == "numeric" else ARROW_TYPES.get(builtin)
    made = setu.column(
        name,
        kind or pa.string(),
        nullable=nullable,
        # No column can have a pseudo-type, such as the `record` that a query may give.
        native=("postgres", "text" if base["typtype"] == "p" else native),
        logical=None if kind else _LOGICAL.get(builtin),
    )
    return made.with_metadata({**made.metadata, **metadata})


def base_type(column: pa.Field) -> str:
    """The column's type beneath any domains, as SQL."""
    base = (column.metadata or {}).get(_BASE, b"").decode()
    return str(base or setu.native_type(column, "postgres") or "text")


def _decimal(modifier: int) -> pa.DataType | None:
    if modifier < 0:
        return None
    precision, scale = (modifier - 4) >> 16, (((modifier - 4) & 0x7FF) ^ 0x400) - 0x400
    digits = max(precision - min(scale, 0), scale)
    return pa.decimal128(digits, max(scale, 0)) if digits <= 38 else None


def _definitions(types: Types, oid: int) -> Iterator[dict[str, Any]]:
    type = types[oid]
    for needed in type["needs"]:
        yield from _definitions(types, needed)
    if type["definition"]:
        yield {"schema": type["schema"], "name": type["name"], **type["definition"]}


def checked(type: str) -> str:
    """A type's name from a field's metadata, which a Parquet file of any origin can supply."""
    if not _TYPE.fullmatch(type):
        raise ValueError(f"{type!r} is not the name of a Postgres type")
    return type


def split(type: str) -> tuple[str, int | None, int]:
    """A type's name without its modifier, then the length or precision, and the scale."""
    found = None if '"' in type else _MODIFIER.search(type)
    if found is None:
        return type, None, 0
    return type.replace(found[0], ""), int(found[1]), int(found[2] or 0)


def column_type(field: pa.Field) -> str:
    if native := setu.native_type(field, "postgres"):
        return checked(native)
    return _OF_LOGICAL[setu.logical_type(field)] if setu.is_text(field.type) else _of(field.type)


def _of(kind: pa.DataType) -> str:
    kind, types = value_type(kind), pa.types
    if kind in _NAMES:
        return _NAMES[kind]
    if isinstance(kind, pa.BaseExtensionType):
        return _of(kind.storage_type)
    if types.is_decimal(kind):
        scale = max(kind.scale, 0)
        return f"numeric({max(kind.precision - kind.scale, 0) + scale},{scale})"
    if types.is_timestamp(kind):
        return _NAMES[pa.timestamp("us", kind.tz and "UTC")]
    if types.is_time(kind):
        return _NAMES[pa.time64("us")]
    if types.is_duration(kind) or types.is_interval(kind):
        return "interval"
    if setu.is_list(kind) and not (types.is_map(kind) or types.is_nested(kind.value_type)):
        return _of(kind.value_type) + "[]"
    return "jsonb" if types.is_nested(kind) else "bytea" if setu.is_bytes(kind) else "text"


def wider_type(column: Column, field: pa.Field) -> str | None:
    """A domain stays as it is, and so does a type that Postgres must parse from text."""
    if column.base or pa.types.is_null(field.type):
        return None
    wanted = base_type(field) if setu.native_type(field, "postgres") else column_type(field)
    wide = _wider(column.type, checked(wanted))
    return None if wide == column.type else wide


def _wider(old: str, new: str) -> str:
    if old == new:
        return old
    if old.endswith("[]"):
        return _wider(old[:-2], new[:-2]) + "[]" if new.endswith("[]") else old
    (name, size, scale), (new_name, new_size, new_scale) = split(old), split(new)
    if name == new_name:
        if size is None or new_size is None:
            return name if name != "character" else "text"
        if name == "numeric":
            places = max(scale, new_scale)
            return f"numeric({max(size - scale, new_size - new_scale) + places},{places})"
        return new if new_size > size else old
    if name in TEXTS:
        return "text" if size else old
    known, seen = _as_field(old), _as_field(new)
    if known is None:
        return old
    if seen is None:
        return old if name in ("json", "jsonb") and new.endswith("[]") else "text"
    wide = setu.widen(known, seen)
    return old if wide.equals(known, check_metadata=True) else column_type(wide)


def _as_field(type: str) -> pa.Field | None:
    name, size, scale = split(type)
    if name in ARROW:
        return setu.column("", ARROW[name])
    if name == "numeric" and size and 0 <= scale <= size <= 38:
        return setu.column("", pa.decimal128(size, scale))
    if name in ("json", "jsonb"):
        return setu.column("", pa.string(), logical="json")
    if name in ("numeric", "uuid"):
        return setu.column("", pa.string(), logical="uuid" if name == "uuid" else "decimal")
    return None


def as_text(array: pa.Array) -> pa.Array:
    """Prepared values as Postgres reads them."""
    if pa.types.is_duration(array.type):  # it reads ISO 8601 seconds through a float
        ticks = array.view(pa.int64()).cast(pa.string())
        return pc.binary_join_element_wise(ticks, "microseconds", " ")
    return setu.to_text(array)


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
            fitted, misfits = _keep_words(array, fitted, misfits, _INFINITY)
        return fitted, [*misfits, *(() if size is None else finer_than(fitted, size))]
    if name.startswith("interval"):
        return _fit_interval(array, name, size)
    if name == "uuid" and setu.is_bytes(array.type):
        fitted, misfits = setu.fit(array, pa.uuid())
        return setu.to_text(fitted), misfits
    plain = setu.is_text(array.type) or isinstance(array.type, pa.JsonType)
    text = setu.to_json(array) if name in ("json", "jsonb") and not plain else setu.to_text(array)
    text = pc.if_else(array.is_valid(), text, None) if array.null_count else text
    if name == "jsonb":  # it would keep only the last of a repeated key
        return text, changed_documents(text)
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
    if not whole:  # the fields that such a column lacks are dropped, however they are written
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
