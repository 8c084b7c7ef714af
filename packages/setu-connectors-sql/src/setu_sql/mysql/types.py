"""MySQL's types as Arrow fields, the type of a new column, and values in both directions."""

from __future__ import annotations

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.schema import Column, key_parts
from setu_sql.values import (
    Logical,
    Prepared,
    as_documents,
    changed_documents,
    failing,
    finer_than,
    fits_a_double,
    is_decimal,
    is_document,
    not_within,
    value_type,
    was_padded,
)

BINARY_COLLATIONS = "utf8mb4_0900_bin", "utf8mb4_nopad_bin"
"""MySQL's and MariaDB's, which compare by code point and count trailing spaces. They are the
default of the tables that Setu makes."""
UUID = "char(36) COMMENT 'setu:uuid'"

INTEGERS = {"tinyint": 8, "smallint": 16, "mediumint": 32, "int": 32, "bigint": 64}
TEXTS = ("char", "varchar", "tinytext", "text", "mediumtext", "longtext", "enum", "set")
GEOMETRIES = (
    *("geometry", "point", "linestring", "polygon"),
    *("multipoint", "multilinestring", "multipolygon", "geomcollection"),
)
BYTES = ("binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob", "vector", *GEOMETRIES)
_ALIASES = {"geometrycollection": "geomcollection"}
_PLAIN = {
    **dict.fromkeys((*TEXTS, "json", "uuid", "inet4", "inet6"), pa.string()),
    **dict.fromkeys(BYTES, pa.binary()),
    "float": pa.float32(),
    "double": pa.float64(),
    "year": pa.int16(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "timestamp": pa.timestamp("us", "UTC"),
    "time": pa.duration("us"),
}
# What MySQL has no type for, Setu notes in the column's comment, and so reads back as it was.
_MEANINGS: dict[str, tuple[pa.DataType, Logical]] = {
    "boolean": (pa.bool_(), None),
    "utc": (pa.timestamp("us", "UTC"), None),
    "time": (pa.time64("us"), None),
    "decimal": (pa.string(), "decimal"),
    "uuid": (pa.string(), "uuid"),
}
_LABEL = r"'(?:[^'\\]|''|\\.)*+'"
_TYPE = re.compile(
    rf"(?s)(?P<name>[a-z]+[46]?)(?:\((?:(?P<size>\d+)(?:,(?P<scale>\d+))?|(?P<labels>(?:{_LABEL},?)+))\))?"
    r"(?P<unsigned> unsigned)?(?: zerofill)?(?: COLLATE (?P<collation>\w+))?"
    rf"(?: COMMENT 'setu:(?P<meaning>{'|'.join(_MEANINGS)})')?"
)
_ESCAPES = {"''": "'", "\\0": "\0", "\\n": "\n", "\\r": "\r", "\\\\": "\\"}
_TIME = r"^(?P<sign>-?)(?P<h>\d+):(?P<m>\d\d):(?P<s>[\d.]+)$"

_KEY_BYTES = 3040
"""InnoDB's 3072, less room for numbers beside the text."""

_NAMES = {
    **{
        pa.type_for_alias(f"{sign}int{bits}"): name + " unsigned" * bool(sign)
        for name, bits in INTEGERS.items()
        for sign in ("", "u")
    },
    pa.bool_(): "tinyint(1) COMMENT 'setu:boolean'",
    pa.float16(): "float",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.date32(): "date",
    pa.date64(): "date",
    pa.uuid(): UUID,
}


@dataclass(frozen=True)
class MysqlType:
    name: str
    size: int | None
    scale: int | None
    labels: tuple[str, ...]
    collation: str | None
    meaning: str | None
    arrow: pa.DataType
    logical: Logical


def type_sql(column_type: str, collation: str | None, comment: str) -> str:
    """A column's type as CREATE TABLE takes it, from the catalog's three parts."""
    # MariaDB notes in a comment how a column is stored.
    column_type = re.sub(r" /\*[^']*\*/$", "", column_type)
    collate = f" COLLATE {collation}" if collation not in (None, *BINARY_COLLATIONS) else ""
    mark = comment.rpartition(" ")[2]  # a migrated column has its own comment first
    meaning = mark.removeprefix("setu:") in _MEANINGS and mark.startswith("setu:")
    return column_type + collate + (f" COMMENT '{mark}'" if meaning else "")


def parse(declared: str) -> MysqlType:
    """Raises ValueError for anything but a type that Setu knows."""
    found = _TYPE.fullmatch(declared)
    name = _ALIASES.get(found["name"], found["name"]) if found else ""
    if not found or name not in (*INTEGERS, *_PLAIN, "decimal", "bit"):
        raise ValueError(f"Setu does not know the MySQL type {declared!r}")
    size, scale = (None if found[part] is None else int(found[part]) for part in ("size", "scale"))
    logical: Logical = "json" if name == "json" else "uuid" if name == "uuid" else None
    if found["meaning"]:
        kind, logical = _MEANINGS[found["meaning"]]
    elif name in INTEGERS:
        kind = pa.type_for_alias(f"{'u' * bool(found['unsigned'])}int{INTEGERS[name]}")
    elif name == "bit":
        kind = pa.bool_() if size == 1 else pa.uint64() if size == 64 else pa.int64()
    elif name == "decimal" and (size or 10) <= 38:
        kind = pa.decimal128(size or 10, scale or 0)
    elif name == "decimal":
        kind, logical = pa.string(), "decimal"
    else:
        kind = _PLAIN[name]
    labels = tuple(
        re.sub(r"''|\\.", lambda escape: _ESCAPES.get(escape[0], escape[0]), label[1:-1])
        for label in re.findall(f"(?s){_LABEL}", found["labels"] or "")
    )
    return MysqlType(name, size, scale, labels, found["collation"], found["meaning"], kind, logical)


def field(name: str, declared: str, nullable: bool = True) -> pa.Field:
    type, native = parse(declared), ("mysql", declared)
    return setu.column(name, type.arrow, nullable=nullable, native=native, logical=type.logical)


def of(field: pa.Field) -> MysqlType:
    """The type of a field that came from MySQL."""
    return parse(setu.native_type(field, "mysql") or "longtext")


def is_day(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def decode(field: pa.Field, sent: pa.Array, zero_dates: str) -> tuple[pa.Field, pa.Array]:
    """A column with a value that its Arrow type lacks, such as a zero date, comes back as text."""
    kind = field.type
    if kind == pa.binary():
        return field, sent
    if kind == pa.string():
        return field, sent.cast(kind)
    text = sent.view(pa.string())
    if pa.types.is_duration(kind):
        return field, _microseconds(text).view(kind)
    naive = pa.timestamp("us") if pa.types.is_timestamp(kind) else kind
    try:
        if kind == pa.float32():  # selected as a double, since a float prints only six digits
            return field, text.cast(pa.float64()).cast(kind)
        if not pa.types.is_time(kind):
            return field, text.cast(naive).view(kind)
    except pa.ArrowInvalid:
        pass
    if is_day(kind):
        # Zero dates can be most of a column, and `fit` would find them one by one.
        zero = pc.match_substring_regex(text, r"^\d{4}-(00|\d\d-00)")
        if zero_dates == "null":
            return field, setu.fit(pc.if_else(zero, None, text), naive)[0].view(kind)
        text = pc.binary_join_element_wise(text, "Z", "") if naive != kind else text
        return setu.text_fallback(
            field, "read it as NULL with the source option zero_dates=null"
        ), text
    fitted, misfits = setu.fit(text, kind)
    return (setu.text_fallback(field), text) if misfits else (field, fitted)


def _microseconds(text: pa.Array) -> pa.Array:
    sign, hours, minutes, seconds = pc.extract_regex(text, _TIME).flatten()
    whole = pc.add(pc.multiply(hours.cast(pa.int64()), 60), minutes.cast(pa.int64()))
    rest = seconds.cast(pa.decimal64(8, 6)).view(pa.int64())
    ticks = pc.add(pc.multiply(whole, 60_000_000), rest)
    return pc.if_else(pc.equal(sign, "-"), pc.negate(ticks), ticks)


def column_type(field: pa.Field) -> str:
    kind, logical, parts = value_type(field.type), setu.logical_type(field), key_parts(field)
    if native := setu.native_type(field, "mysql"):
        name = parse(native).name
        if not (parts and name.endswith(("text", "blob", "json"))):
            return native
    if kind in _NAMES or logical == "uuid":
        return _NAMES.get(kind, _NAMES[pa.uuid()])
    if is_decimal(kind, 65, 30):
        return f"decimal({kind.precision},{kind.scale})"
    if pa.types.is_timestamp(kind):  # not TIMESTAMP, which ends in 2038
        return "datetime(6) COMMENT 'setu:utc'" if kind.tz else "datetime(6)"
    if pa.types.is_time(kind) or pa.types.is_duration(kind):
        return "time(6) COMMENT 'setu:time'" if pa.types.is_time(kind) else "time(6)"
    if setu.is_bytes(kind):
        return f"varbinary({_KEY_BYTES // parts})" if parts else "longblob"
    if not parts and is_document(field):
        return "json"
    text = f"varchar({_KEY_BYTES // 4 // parts})" if parts else "longtext"
    number = logical == "decimal" or pa.types.is_decimal(kind)
    return f"{text} COMMENT 'setu:decimal'" if number else text


def wider_type(column: Column, field: pa.Field) -> str | None:
    wanted = column_type(field)
    if wanted == column.type or pa.types.is_null(field.type):
        return None
    old, new = parse(column.type), parse(wanted)
    if (old.name, old.arrow, old.logical) == (new.name, new.arrow, new.logical):
        return _grown(column.type, old, wanted, new)
    known, seen = (setu.column("", t.arrow, logical=t.logical) for t in (old, new))
    wide = setu.widen(known, seen)
    # These hold only some of the values of their Arrow type.
    partial = old.name in ("mediumint", "year", "bit", "timestamp", "enum", "set")
    bounded = old.name in (*TEXTS, *BYTES) and not old.name.startswith("long")
    if wide.equals(known, check_metadata=True) and not partial and (old.meaning or not bounded):
        return None
    marks = {k: v for k, v in (field.metadata or {}).items() if k.startswith(b"setu:sql:")}
    declared = column_type(wide.with_metadata({**(wide.metadata or {}), **marks}))
    return None if declared == column.type else declared


def _grown(declared: str, old: MysqlType, wanted: str, new: MysqlType) -> str | None:
    """One type with two sizes, or two lists of labels."""
    if old.labels:
        if set(new.labels) <= set(old.labels):
            return None
        return wanted if set(old.labels) <= set(new.labels) else "longtext"
    if old.name == "decimal":
        scale = max(old.scale or 0, new.scale or 0)
        digits = max((each.size or 0) - (each.scale or 0) for each in (old, new)) + scale
        grown = f"decimal({digits},{scale})" if digits <= 65 else "longtext COMMENT 'setu:decimal'"
        return None if declared.startswith(grown) else grown
    fixed = old.name in ("binary", *INTEGERS)
    if fixed or (new.size or 0) <= (old.size or 0):
        return None
    return re.sub(r"^\w+(\([\d,]+\))?", wanted.split()[0], declared)


def prepare(field: pa.Field, array: pa.Array, column: Column) -> Prepared:
    """Arrays come back as integers, bytes or text."""
    type = parse(column.type)
    if type.name == "json":
        array = as_documents(array)
    is_uuid = setu.logical_type(field) == "uuid" or array.type == pa.uuid()
    if is_uuid and type.arrow == pa.binary() and type.size == 16:
        uuids, misfits = setu.fit(array, pa.uuid())
        return uuids.storage.cast(pa.binary()), misfits
    fitted, misfits = setu.fit(array, type.arrow)
    wrong = {*misfits, *_changed(field, fitted, type)}
    return _as_text(fitted, type), sorted(wrong)


def _changed(field: pa.Field, values: pa.Array, type: MysqlType) -> list[int]:
    name, kind = type.name, values.type
    if pa.types.is_floating(kind):
        infinite = failing(pc.invert(pc.is_finite(values)))
        return (
            infinite
            if type.scale is None
            else not_within(setu.to_text(values), type.size, type.scale)
        )
    if name in ("datetime", "timestamp", "time"):
        return finer_than(values, type.size or 0)
    if type.logical == "decimal":
        size = type.size if name == "decimal" else None
        return not_within(values, size, type.scale or 0, "" if size else "nan|-?infinity")
    if name == "year":  # it would take 24 for 2024
        return failing(pc.and_(pc.not_equal(values, 0), pc.less(values, 1901)))
    if name == "bit" and kind != pa.bool_():
        return failing(pc.less(values, pa.scalar(0, kind)))
    if name == "binary":  # it would pad with zeros
        return failing(pc.not_equal(pc.binary_length(values), type.size))
    if name == "char" and not was_padded(field):
        return failing(pc.ends_with(values, " "))
    if name == "json":
        return changed_documents(values, _keeps_number)
    if type.labels:  # it would take another letter case, or a label's number
        labels, found = set(type.labels), pc.unique(values).drop_null().to_pylist()
        known = [
            each
            for each in found
            if each in labels
            or (name == "set" and (not each or labels.issuperset(each.split(","))))
        ]
        unknown = pc.invert(pc.is_in(values, pa.array(known, pa.string())))
        return failing(pc.and_(unknown, values.is_valid()))
    return []


def _keeps_number(text: str) -> bool:
    """MySQL keeps a JSON number as a 64-bit integer or a double."""
    whole = text.lstrip("-").isdigit() and len(text) < 22 and -(2**63) <= int(text) < 2**64
    return whole or fits_a_double(text)


def _as_text(values: pa.Array, type: MysqlType) -> pa.Array:
    kind = values.type
    if kind == pa.bool_():
        return values.cast(pa.int8())
    if type.name == "year":  # the text 0 is the year 2000
        return pc.utf8_lpad(values.cast(pa.string()), 4, "0")
    if pa.types.is_integer(kind) or kind == pa.binary():
        return values
    if pa.types.is_duration(kind):
        return _clock(values.view(pa.int64()))
    if pa.types.is_timestamp(kind):
        return setu.to_text(values.view(pa.timestamp("us")))
    # The server reads a float by way of a double.
    return setu.to_text(values.cast(pa.float64()) if kind == pa.float32() else values)


def _clock(ticks: pa.Array) -> pa.Array:
    """Microseconds as [-]hours:minutes:seconds."""
    length, hour = pc.abs(ticks), 3_600_000_000
    hours = pc.divide(length, hour)
    rest = pc.subtract(length, pc.multiply(hours, hour)).view(pa.time64("us")).cast(pa.string())
    sign = pc.if_else(pc.less(ticks, 0), "-", "")
    tail = pc.utf8_slice_codeunits(rest, 2)
    return pc.binary_join_element_wise(sign, hours.cast(pa.string()), tail, "")
