"""MySQL's types as Arrow fields, and the server's text of their values as Arrow arrays."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

import setu

Logical = Literal["decimal", "json", "uuid"] | None

BINARY_COLLATION = "utf8mb4_0900_bin"
"""Compares by code point and counts trailing spaces. It is the default of the tables Setu makes."""

INTEGERS = {"tinyint": 8, "smallint": 16, "mediumint": 32, "int": 32, "bigint": 64}
TEXTS = ("char", "varchar", "tinytext", "text", "mediumtext", "longtext", "enum", "set")
GEOMETRIES = (
    *("geometry", "point", "linestring", "polygon"),
    *("multipoint", "multilinestring", "multipolygon", "geomcollection"),
)
BYTES = ("binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob", "vector", *GEOMETRIES)
_PLAIN = {
    **dict.fromkeys((*TEXTS, "json"), pa.string()),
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
    rf"(?s)(?P<name>[a-z]+)(?:\((?:(?P<size>\d+)(?:,(?P<scale>\d+))?|(?P<labels>(?:{_LABEL},?)+))\))?"
    r"(?P<unsigned> unsigned)?(?: zerofill)?(?: COLLATE (?P<collation>\w+))?"
    rf"(?: COMMENT 'setu:(?P<meaning>{'|'.join(_MEANINGS)})')?"
)
_ESCAPES = {"''": "'", "\\0": "\0", "\\n": "\n", "\\r": "\r", "\\\\": "\\"}
_TIME = r"^(?P<sign>-?)(?P<h>\d+):(?P<m>\d\d):(?P<s>[\d.]+)$"


@dataclass(frozen=True)
class Type:
    name: str
    size: int | None
    scale: int | None
    labels: tuple[str, ...]
    collation: str | None
    meaning: str | None
    arrow: pa.DataType
    logical: Logical


def spell(column_type: str, collation: str | None, comment: str) -> str:
    """A column's type as CREATE TABLE takes it, from the catalogue's three parts."""
    collate = f" COLLATE {collation}" if collation not in (None, BINARY_COLLATION) else ""
    meaning = comment.removeprefix("setu:") in _MEANINGS and comment.startswith("setu:")
    return column_type + collate + (f" COMMENT '{comment}'" if meaning else "")


def parse(spelling: str) -> Type:
    """Raises ValueError for anything but a type that Setu knows."""
    found = _TYPE.fullmatch(spelling)
    name = found["name"] if found else ""
    if not found or name not in (*INTEGERS, *_PLAIN, "decimal", "bit"):
        raise ValueError(f"Setu does not know the MySQL type {spelling!r}")
    size, scale = (None if found[part] is None else int(found[part]) for part in ("size", "scale"))
    logical: Logical = "json" if name == "json" else None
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
    return Type(name, size, scale, labels, found["collation"], found["meaning"], kind, logical)


def field(name: str, spelling: str, nullable: bool = True) -> pa.Field:
    type, native = parse(spelling), ("mysql", spelling)
    return setu.column(name, type.arrow, nullable=nullable, native=native, logical=type.logical)


def of(field: pa.Field) -> Type:
    """The type of a field that came from MySQL."""
    return parse(setu.native_type(field, "mysql") or "longtext")


def is_day(kind: pa.DataType) -> bool:
    return bool(pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def decode(field: pa.Field, sent: pa.Array, zero_dates: str) -> tuple[pa.Field, pa.Array]:
    """A column with a value that its Arrow type lacks, such as a zero date, comes back spelled."""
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
