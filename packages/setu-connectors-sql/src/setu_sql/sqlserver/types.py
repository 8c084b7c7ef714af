"""SQL Server's types as Arrow fields, the type of a new column, and values in both directions."""

from __future__ import annotations

import math
import re
import sys
from dataclasses import dataclass
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql import messages
from setu_sql.schema import Column, key_parts, keyed_like
from setu_sql.source import timestamps
from setu_sql.values import (
    Logical,
    Prepared,
    failing,
    finer_than,
    is_decimal,
    outside_the_years,
    unfit_text,
    value_type,
    was_padded,
)

BINARY_COLLATION = "Latin1_General_100_BIN2"
"""Tells every character from every other. It is the collation of the text columns Setu makes."""

TEXTS = ("char", "varchar", "nchar", "nvarchar")
SERIALIZED = ("text", "ntext", "xml", "json", "vector", "hierarchyid")
OPAQUE = ("image", "geometry", "geography")
SCALED = ("time", "datetime2", "datetimeoffset")
_PLAIN = {
    **dict.fromkeys((*TEXTS, *SERIALIZED, "uniqueidentifier"), pa.string()),
    **dict.fromkeys(("binary", "varbinary", *OPAQUE), pa.binary()),
    **dict.fromkeys(("datetime", "smalldatetime"), pa.timestamp("us")),
    "bit": pa.bool_(),
    "tinyint": pa.uint8(),
    "smallint": pa.int16(),
    "int": pa.int32(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "float": pa.float64(),
    "money": pa.decimal128(19, 4),
    "smallmoney": pa.decimal128(10, 4),
    "date": pa.date32(),
}
_LOGICAL: dict[str, Logical] = {"uniqueidentifier": "uuid", "json": "json"}
_TYPE = re.compile(r"(\w+)(?:\((?:(\d+)(?:,(\d+))?|max)\))?(?: COLLATE (\w+))?")

LONG_NUMBER = f"varchar(8000) COLLATE {BINARY_COLLATION}"
"""For the exact numbers that no decimal holds."""

_KEY_BYTES = 880
"""A clustered index's 900, less room for numbers beside the text."""

_NAMES = {
    pa.bool_(): "bit",
    pa.uint8(): "tinyint",
    **dict.fromkeys((pa.int8(), pa.int16()), "smallint"),
    **dict.fromkeys((pa.uint16(), pa.int32()), "int"),
    **dict.fromkeys((pa.uint32(), pa.int64()), "bigint"),
    pa.uint64(): "decimal(20,0)",
    **dict.fromkeys((pa.float16(), pa.float32()), "real"),
    pa.float64(): "float",
    **dict.fromkeys((pa.date32(), pa.date64()), "date"),
    pa.uuid(): "uniqueidentifier",
}

_MONEY_BITS = {"money": 63, "smallmoney": 31}
_SMALLEST = {"float": sys.float_info.min, "real": 2.0**-126}
# The first and last value, the characters to send, and what the text must end with.
_OLD_TIMES = {
    "datetime": ("1753", "9999-12-31 23:59:59.997000", 23, r"\.\d\d[037]000$"),
    "smalldatetime": ("1900", "2079-06-06 23:59:00.000000", 19, r":00\.000000$"),
}


@dataclass(frozen=True)
class SqlserverType:
    """`arrow` is null for a type that Setu cannot read. In a time, `scale` counts its digits."""

    name: str
    size: int | None = None
    scale: int | None = None
    collation: str | None = None
    arrow: pa.DataType = pa.null()  # noqa: RUF009

    @property
    def logical(self) -> Logical:
        return _LOGICAL.get(self.name)


def type_sql(name: str, length: int, precision: int, scale: int, collation: str | None) -> str:
    """A column's type as CREATE TABLE takes it, from the parts that the catalog gives."""
    if name in (*TEXTS, "binary", "varbinary"):
        name += "(max)" if length < 0 else f"({length // 2 if name[0] == 'n' else length})"
    elif name in ("decimal", "numeric"):
        name = f"decimal({precision},{scale})"
    elif name in SCALED:
        name += f"({scale})"
    elif name == "vector":  # four bytes for each dimension, after eight
        name += f"({(length - 8) // 4})"
    elif name == "timestamp":  # a rowversion, which only the server can write
        name = "binary(8)"
    collated = collation and name.partition("(")[0] in (*TEXTS, "text", "ntext")
    return f"{name} COLLATE {collation}" if collated else name


def parse(declared: str) -> SqlserverType:
    found = _TYPE.fullmatch(declared)
    if found is None:
        return SqlserverType(declared)
    name, size, scale = found[1], *(None if n is None else int(n) for n in found.group(2, 3))
    kind = _PLAIN.get(name, pa.null())
    if name == "decimal":
        kind = pa.decimal128(size, scale)
    elif name in SCALED:
        size, scale, unit = None, size, "ns" if size == 7 else "us"
        zone = "UTC" if name == "datetimeoffset" else None
        kind = pa.time64(unit) if name == "time" else pa.timestamp(unit, zone)
    return SqlserverType(name, size, scale, found[4], kind)


def field(name: str, declared: str, nullable: bool = True) -> pa.Field:
    """A column that cannot be read is listed as bytes, and refused when it is selected."""
    type, native = parse(declared), ("sqlserver", declared)
    kind = pa.binary() if type.arrow == pa.null() else type.arrow
    return setu.column(name, kind, nullable=nullable, native=native, logical=type.logical)


def of(field: pa.Field) -> SqlserverType:
    """The type of a field that came from SQL Server."""
    return parse(setu.native_type(field, "sqlserver") or "")


def selected(field: pa.Field, column: str, to_utc: bool = False) -> str:
    """The server decodes code pages, and writes out the times whose last digit the driver drops."""
    type = of(field)
    if type.arrow == pa.null():
        raise messages.unreadable(field.name, type.name)
    if type.name in ("char", "varchar", *SERIALIZED):
        short = type.name in TEXTS and type.size and type.size <= 4000
        return f"CAST({column} AS nvarchar({type.size if short else 'max'}))"
    if type.name in OPAQUE:
        return f"CAST({column} AS varbinary(max))"
    if type.name == "uniqueidentifier":
        return f"LOWER(CAST({column} AS nchar(36)) COLLATE {BINARY_COLLATION})"
    if type.name == "datetimeoffset" and not to_utc:
        return f"CONVERT(nvarchar(34), {column}, 121)"
    if pa.types.is_timestamp(type.arrow) and type.scale == 7:
        utc = f"CAST(SWITCHOFFSET({column}, 0) AS datetime2(7))" if type.arrow.tz else column
        return f"CONVERT(nvarchar(27), {utc}, 121)"
    return column


def decode(field: pa.Field, sent: pa.Array) -> tuple[pa.Field, pa.Array]:
    if pa.types.is_timestamp(field.type) and setu.is_text(sent.type):
        return timestamps.parse(field, sent.cast(pa.string()))
    return field, sent.cast(field.type, safe=of(field).arrow == field.type)


def column_type(field: pa.Field) -> str:
    kind, logical, parts = value_type(field.type), setu.logical_type(field), key_parts(field)
    native = of(field)
    # The target may be older than json and vector, and the other three are obsolete.
    portable = native.name not in ("json", "vector", "text", "ntext", "image")
    if native.arrow != pa.null() and portable:
        declared = str(setu.native_type(field))
        if not (parts and ("(max)" in declared or native.name in ("xml", *OPAQUE))):
            return declared
    if kind in _NAMES or logical == "uuid":
        return _NAMES.get(kind, _NAMES[pa.uuid()])
    if is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        name = "time" if pa.types.is_time(kind) else "datetimeoffset" if kind.tz else "datetime2"
        return f"{name}({7 if kind.unit == 'ns' else 6})"
    if setu.is_bytes(kind):
        return f"varbinary({_KEY_BYTES // parts if parts else 'max'})"
    if not parts and (logical == "decimal" or pa.types.is_decimal(kind)):
        return LONG_NUMBER
    size = _KEY_BYTES // 2 // parts if parts else "max"
    return f"nvarchar({size}) COLLATE {BINARY_COLLATION}"


def wider_type(column: Column, field: pa.Field) -> str | None:
    """Only where ALTER COLUMN keeps every value: as text, a float or a time would change."""
    wanted = column_type(field)
    if wanted == column.type or pa.types.is_null(field.type):
        return None
    old, new = parse(column.type), parse(wanted)
    if old.name in ("varchar", "nvarchar", "varbinary"):
        if new.name == old.name or (old.name, new.name) == ("varchar", "nvarchar"):
            room, needed = (each.size or math.inf for each in (old, new))
            recoded = old.name == "varchar" and old.collation != new.collation
            grows = needed > room or (needed == room and new.name != old.name)
            return wanted if grows and not (recoded and new.name == "varchar") else None
        return None
    if old.name == new.name and old.name in SCALED:
        return wanted if (new.scale or 0) > (old.scale or 0) else None
    if (old.name, new.name) in (("date", "datetime2"), ("real", "float")):
        return wanted
    if old.name in ("tinyint", "smallint", "int", "bigint", "decimal"):
        wide = setu.widen(pa.field("", old.arrow), field)
        return None if wide.type == old.arrow else column_type(keyed_like(wide, field))
    return None


def prepare(field: pa.Field, array: pa.Array, column: Column) -> Prepared:
    """Arrays come back as int64, float64, bytes or text, which the server converts exactly.

    Every misfit must be found here, as a failed conversion rolls the whole transaction back.
    """
    type = parse(column.type)
    if pa.types.is_timestamp(type.arrow):
        return _timestamps(array, type)
    values, misfits = setu.fit(array, pa.uuid() if type.logical == "uuid" else type.arrow)
    kind, wrong = values.type, list[int]()
    if pa.types.is_integer(kind) or kind == pa.bool_():
        values = values.cast(pa.int64())
    elif pa.types.is_floating(kind):
        values = values.cast(pa.float64())
        tiny = pc.and_(pc.not_equal(values, 0), pc.less(pc.abs(values), _SMALLEST[type.name]))
        wrong = failing(pc.or_(tiny, pc.invert(pc.is_finite(values))))
    elif kind == pa.binary():
        exceeds = pc.not_equal if type.name == "binary" else pc.greater
        wrong = failing(exceeds(pc.binary_length(values), type.size)) if type.size else []
    elif kind == pa.string():
        wrong = _unfit(field, values, type, column)
    else:
        if bits := _MONEY_BITS.get(type.name):
            end = Decimal(2**bits).scaleb(-4)
            wrong = failing(pc.or_(pc.less(values, -end), pc.greater_equal(values, end)))
        values = setu.to_text(values)
        if type.name == "date":
            wrong = outside_the_years(values)
        elif type.name == "time":
            wrong, values = (
                finer_than(values, type.scale or 0),
                pc.utf8_slice_codeunits(values, 0, 16),
            )
    return values, sorted({*misfits, *wrong})


def _timestamps(array: pa.Array, type: SqlserverType) -> Prepared:
    """The column has more years than nanoseconds do, and more digits than microseconds."""
    zone = type.arrow.tz
    fine = type.scale == 7 and timestamps.has_nanoseconds(array.type)
    seventh: pa.Array | str = ""
    if type.scale == 7 and setu.is_text(array.type):
        array, found = array.cast(pa.string()), r"(\.\d{6})(\d)0*(\D|$)"
        digit = pc.struct_field(pc.extract_regex(array, r"\.\d{6}(?P<n>\d)0*(?:\D|$)"), "n")
        seventh, array = digit.fill_null(""), pc.replace_substring_regex(array, found, r"\1\3")
    unit = "ns" if fine else "us"
    values, misfits = setu.fit(array, pa.timestamp(unit, zone))
    text = pc.binary_join_element_wise(setu.to_text(values.view(pa.timestamp(unit))), seventh, "")
    wrong, length = outside_the_years(text), 27
    if type.name in _OLD_TIMES:
        first, last, length, ending = _OLD_TIMES[type.name]
        inside = pc.and_(pc.greater_equal(text, first), pc.less_equal(text, last))
        wrong += failing(pc.invert(pc.and_(inside, pc.match_substring_regex(text, ending))))
    else:
        wrong += finer_than(text, type.scale or 0)
    text = pc.utf8_slice_codeunits(text, 0, length)
    return pc.binary_join_element_wise(text, " +00:00" if zone else "", ""), sorted(
        {*misfits, *wrong}
    )


def _unfit(field: pa.Field, text: pa.Array, type: SqlserverType, column: Column) -> list[int]:
    padded = type.name in ("char", "nchar")
    if type.name in ("char", "varchar", "text"):
        wrong = unfit_text(text, column.encoding, type.size, padded)
    elif type.name in TEXTS and type.size:
        wrong = unfit_text(text, "utf-16-le", 2 * type.size, padded)
    else:
        wrong = []
    # Every collation ignores trailing spaces, so such a key would be taken for another.
    same_rules = of(field).name in TEXTS
    if column.in_key and not (padded or same_rules or was_padded(field)):
        wrong += failing(pc.ends_with(text, " "))
    return wrong
