"""DuckDB's types as Arrow fields, and the type of a new or a wider column."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import duckdb
import pyarrow as pa

import setu
from setu_sql.duckdb.database import OFFLINE
from setu_sql.quoting import quote_name
from setu_sql.schema import Column
from setu_sql.values import Logical, is_decimal, is_document, value_type

_ARROW = {
    "BOOLEAN": pa.bool_(),
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "UTINYINT": pa.uint8(),
    "USMALLINT": pa.uint16(),
    "UINTEGER": pa.uint32(),
    "UBIGINT": pa.uint64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "VARCHAR": pa.string(),
    "BLOB": pa.binary(),
    "DATE": pa.date32(),
    "TIME": pa.time64("us"),
    "TIME_NS": pa.time64("ns"),
    "TIMESTAMP_S": pa.timestamp("s"),
    "TIMESTAMP_MS": pa.timestamp("ms"),
    "TIMESTAMP": pa.timestamp("us"),
    "TIMESTAMP_NS": pa.timestamp("ns"),
    "TIMESTAMP WITH TIME ZONE": pa.timestamp("us", "UTC"),
    "TIMESTAMPTZ_NS": pa.timestamp("ns", "UTC"),
    "INTERVAL": pa.month_day_nano_interval(),
}
_NAMES = {kind: name for name, kind in _ARROW.items()}
# As Arrow, DuckDB would drop a time's zone, and give numbers of 39 digits as decimals of 38.
_AS_TEXT: dict[str, Logical] = {
    "UUID": "uuid",
    "JSON": "json",
    **dict.fromkeys(("HUGEINT", "UHUGEINT", "BIGNUM"), "decimal"),
    **dict.fromkeys(("ENUM", "BIT", "TIME WITH TIME ZONE", "INTERVAL", "NULL")),
}
_SHAPES = {"LIST": "{}[]", "MAP": "MAP({})", "STRUCT": "STRUCT({})", "TUPLE": "TUPLE({})"}
_scratch_lock = threading.RLock()


@dataclass(frozen=True)
class DuckdbType:
    sql: str
    name: str
    """Without its parameters."""
    arrow: pa.DataType | None
    """None for a type that is refused."""
    read_as: str
    """The type to which a SELECT casts it."""
    logical: Logical = None
    children: tuple[DuckdbType, ...] = ()

    @property
    def is_writable(self) -> bool:
        own = self.arrow is not None and self.name not in ("GEOMETRY", "NULL", "TUPLE")
        return own and all(child.is_writable for child in self.children)


@cache
def _in_memory() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config=OFFLINE | {"threads": 1, "enable_external_access": False})


@contextmanager
def scratch() -> Iterator[duckdb.DuckDBPyConnection]:
    """An empty database, to ask about types and values without holding the file."""
    with _scratch_lock:
        yield _in_memory()


@lru_cache(1024)
def parse(declared: str) -> DuckdbType:
    with scratch() as session:
        try:
            return _describe(session.sqltype(declared), inner=False)
        except duckdb.Error:  # an extension's
            return DuckdbType(declared, declared, None, declared)


def _describe(type: Any, inner: bool) -> DuckdbType:
    sql = str(type)
    name = "JSON" if sql == "JSON" else type.id.upper()
    if name in _ARROW and not (inner and name == "INTERVAL"):
        return DuckdbType(sql, name, _ARROW[name], sql)
    if name in _AS_TEXT:
        return DuckdbType(sql, name, pa.string(), "VARCHAR", _AS_TEXT[name])
    if name == "DECIMAL":
        return DuckdbType(sql, name, pa.decimal128(*(size for _, size in type.children)), sql)
    if name == "GEOMETRY" and not inner:
        return DuckdbType(sql, name, pa.binary(), sql)
    if name not in (*_SHAPES, "ARRAY"):
        return DuckdbType(sql, name, None, sql)
    members = type.children[:1] if name == "ARRAY" else type.children
    children = tuple(_describe(child, inner=True) for _, child in members)
    kinds, reads = [each.arrow for each in children], [each.read_as for each in children]
    if not children or any(kind is None for kind in kinds):
        return DuckdbType(sql, name, None, sql)
    if name == "ARRAY":
        size = type.children[1][1]
        return DuckdbType(
            sql, name, pa.list_(kinds[0], size), f"{reads[0]}[{size}]", None, children
        )
    if name in ("STRUCT", "TUPLE"):
        labels = [label or f"element{n}" for n, (label, _) in enumerate(members, 1)]
        arrow = pa.struct(zip(labels, kinds, strict=True))
        if name == "STRUCT":
            reads = [f"{quote_name(a)} {b}" for a, b in zip(labels, reads, strict=True)]
    else:
        arrow = pa.map_(*kinds) if name == "MAP" else pa.list_(*kinds)
    return DuckdbType(sql, name, arrow, _SHAPES[name].format(", ".join(reads)), None, children)


def field(name: str, declared: str, nullable: bool = True) -> pa.Field:
    """A refused type is declared as bytes, and stops the read only if its column is wanted."""
    type = parse(declared)
    kind = pa.binary() if type.arrow is None else type.arrow
    native = "duckdb", declared
    return setu.column(name, kind, nullable=nullable, native=native, logical=type.logical)


def of(field: pa.Field) -> DuckdbType:
    return parse(setu.native_type(field, "duckdb") or column_type(field))


def fold(name: str) -> str:
    return name.encode().lower().decode()  # only ASCII letters


def column_type(field: pa.Field) -> str:
    kind = value_type(field.type)
    if native := setu.native_type(field, "duckdb"):
        own = parse(native)
        if own.is_writable and own.arrow == kind:
            return own.sql
    if setu.logical_type(field) == "uuid":
        return "UUID"
    if setu.logical_type(field) == "json":
        return "JSON"
    if pa.types.is_duration(kind) or pa.types.is_interval(kind):
        return "INTERVAL"
    with suppress(LookupError):
        return parse(_sql(kind)).sql
    return "JSON" if pa.types.is_nested(kind) else "VARCHAR"


def _sql(kind: pa.DataType) -> str:
    """Raises LookupError if DuckDB has no such type, or none that it gives back unchanged."""
    types, kind = pa.types, value_type(kind)
    if is_decimal(kind):
        return f"DECIMAL({kind.precision},{kind.scale})"
    if types.is_map(kind):
        if types.is_nested(kind.key_type) or types.is_floating(kind.key_type):
            raise LookupError
        return f"MAP({_sql(kind.key_type)}, {_sql(kind.item_type)})"
    if setu.is_list(kind):
        return f"{_sql(kind.value_type)}[]"
    if types.is_struct(kind):
        names = {fold(name) for name in kind.names if name and "\0" not in name}
        if not names or len(names) < kind.num_fields:
            raise LookupError
        return f"STRUCT({', '.join(f'{quote_name(f.name)} {_sql(f.type)}' for f in kind)})"
    unit = "ns" if getattr(kind, "unit", None) == "ns" else "us"
    if types.is_timestamp(kind):
        return _NAMES[pa.timestamp(unit, kind.tz and "UTC")]
    alike = {
        "VARCHAR": setu.is_text(kind) or types.is_null(kind),
        "BLOB": setu.is_bytes(kind),
        "DATE": types.is_date(kind),
        _NAMES[pa.time64(unit)]: types.is_time(kind),
        "FLOAT": types.is_float16(kind),
        "UUID": kind == pa.uuid(),
        "JSON": kind == pa.json_(),
    }
    if found := next((name for name, holds in alike.items() if holds), None):
        return found
    if types.is_interval(kind) or isinstance(kind, pa.BaseExtensionType):
        raise LookupError
    return _NAMES[kind]


def wider_type(column: Column, field: pa.Field) -> str | None:
    old, new = parse(column.type), parse(column_type(field))
    if old == new or field.type == pa.null() or not old.is_writable or old.name == "VARCHAR":
        return None
    if old.name in _AS_TEXT and old.name != "INTERVAL":
        whole = old.name in ("HUGEINT", "BIGNUM") and pa.types.is_integer(field.type)
        return None if whole or (old.name == "JSON" and is_document(field)) else "VARCHAR"
    if old.children and new.name == "JSON":
        return "JSON"
    seen = field.type if new.children else new.arrow  # where NULL is any type, and not yet text
    wide = setu.widen(pa.field("", old.arrow), pa.field("", _without_maps(seen, old.arrow))).type
    if wide == old.arrow:
        return None
    return "JSON" if old.children and new.children and setu.is_text(wide) else _new_type(wide)


def _without_maps(seen: pa.DataType, known: pa.DataType) -> pa.DataType:
    """Arrow tells apart two maps that DuckDB holds alike."""
    alike = pa.types.is_map(seen) and _new_type(seen) == _new_type(known)
    return known if alike else seen


def _new_type(kind: pa.DataType) -> str:
    return column_type(pa.field("", kind))


def conversion(value: str, old: DuckdbType, new: DuckdbType) -> str:
    """A stored value in a wider type. Text is spelled as `setu.to_text` spells that of new rows."""
    text = f"CAST({value} AS VARCHAR)"
    if new.name not in ("VARCHAR", "JSON"):
        return f"CAST({value} AS {new.sql})"
    if old.children:
        return f"CAST(to_json({value}) AS {new.sql})"
    if old.name == "DECIMAL":
        return rf"regexp_replace({text}, '^(-?)\.', '\10.')"
    if old.name in ("FLOAT", "DOUBLE"):
        plain = rf"regexp_replace({text}, '\.0$', '')"
        return f"replace(regexp_replace({plain}, '-?nan', 'NaN'), 'inf', 'Infinity')"
    if old.name == "BLOB":
        return rf"'\x' || lower(hex({value}))"
    if old.name == "INTERVAL":
        return interval_text(value)
    if old.name.startswith("TIME") and old.arrow != pa.string():
        digits = 9 if old.name.endswith("_NS") else 6
        padded = rf"regexp_replace({text}, '(:\d\d:\d\d)\.?(\d*)', '\1.\2{'0' * digits}')"
        return rf"replace(regexp_replace({padded}, '(\.\d{{{digits}}})\d*', '\1'), '+00', 'Z')"
    return text


def interval_text(value: str) -> str:
    def part(name: str) -> str:
        return f"CAST(date_part('{name}', {value}) AS HUGEINT)"

    micros = f"({part('hour')} * 60 + {part('minute')}) * 60000000 + {part('microsecond')}"
    return (
        f"'P' || ({part('year')} * 12 + {part('month')}) || 'M' || {part('day')} || 'DT'"
        f" || CAST(CAST({micros} AS DECIMAL(20, 0)) * 0.000001 AS DECIMAL(29, 9)) || 'S'"
    )
