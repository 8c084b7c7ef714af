"""Oracle's types as Arrow fields, how each is selected, and what then makes it exact."""

from __future__ import annotations

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql.oracle.connection import SECONDS
from setu_sql.source import row_stores

TEXTS = ("VARCHAR2", "NVARCHAR2", "CHAR", "NCHAR")
LOBS = ("CLOB", "NCLOB", "BLOB")
ZONED, LOCAL = "TIMESTAMP WITH TIME ZONE", "TIMESTAMP WITH LOCAL TIME ZONE"
MOMENTS = ("DATE", "TIMESTAMP", ZONED, LOCAL)
DAYS, MONTHS = "INTERVAL DAY TO SECOND", "INTERVAL YEAR TO MONTH"
SERIALIZED = {
    "JSON": "JSON_SERIALIZE({} RETURNING CLOB)",
    "XMLTYPE": "XMLSERIALIZE(CONTENT {} AS CLOB NO INDENT)",
    "VECTOR": "VECTOR_SERIALIZE({} RETURNING CLOB)",
    "ROWID": "CAST({} AS VARCHAR2(4000))",
    "UROWID": "CAST({} AS VARCHAR2(4000))",
}
_PLAIN = {
    **dict.fromkeys((*TEXTS, "CLOB", "NCLOB", "LONG", *SERIALIZED, "FLOAT", "NUMBER"), pa.string()),
    **dict.fromkeys(("RAW", "BLOB", "LONG RAW"), pa.binary()),
    **dict.fromkeys((DAYS, MONTHS), pa.month_day_nano_interval()),
    "BINARY_FLOAT": pa.float32(),
    "BINARY_DOUBLE": pa.float64(),
    "BOOLEAN": pa.bool_(),
    "DATE": pa.timestamp("s"),
}
_SIZES = re.compile(r"\((\*|\d+)(?:,(-?\d+)| BYTE| CHAR)?\)")
_INTERVAL = re.compile(r"([+-])(?:(\d+)-(\d+)|(\d+) (\d+):(\d+):([\d.]+))")


@dataclass(frozen=True)
class Type:
    """`arrow` is null for a type that Setu cannot read. In a time, `scale` counts its digits."""

    name: str
    size: int | None
    scale: int | None
    arrow: pa.DataType
    logical: Literal["decimal", "json"] | None

    @property
    def is_fixed(self) -> bool:
        """Whether it is a number whose every value an Arrow type holds."""
        return self.name == "NUMBER" and self.size is not None and not self.logical


def spell(
    name: str, size: int, in_chars: str | None, precision: int | None, scale: int | None
) -> str:
    """A column's type as CREATE TABLE takes it, from the parts that the dictionary gives."""
    if name == "NUMBER" and scale is not None:
        return f"NUMBER({precision or '*'},{scale})"
    if name in ("VARCHAR2", "CHAR"):
        return f"{name}({size} {'CHAR' if in_chars == 'C' else 'BYTE'})"
    if name in ("NVARCHAR2", "NCHAR", "RAW"):
        return f"{name}({size})"
    return f"FLOAT({precision})" if name == "FLOAT" else name


def parse(spelling: str) -> Type:
    name, found = _SIZES.sub("", spelling), _SIZES.findall(spelling)
    sizes = [int(part) if part not in ("", "*") else None for each in found for part in each]
    size, scale = [*sizes, None, None][:2]
    kind = _PLAIN.get(name, pa.null())
    if name in MOMENTS:
        size, scale = None, size or 0
        if name != "DATE":
            kind = pa.timestamp("ns" if scale > 6 else "us", None if name == "TIMESTAMP" else "UTC")
    elif name == DAYS:
        scale = sizes[2] if len(sizes) > 2 else 6
    elif name == "NUMBER" and scale is not None and 0 <= scale <= (size or 38):
        kind = pa.int64() if scale == 0 and (size or 38) <= 18 else pa.decimal128(size or 38, scale)
    elif name in ("NUMBER", "FLOAT"):
        return Type(name, size, scale, kind, "decimal")
    return Type(name, size, scale, kind, "json" if name == "JSON" else None)


def field(name: str, spelling: str, nullable: bool = True) -> pa.Field:
    """A column that cannot be read is listed as bytes, and refused when it is selected."""
    type, native = parse(spelling), ("oracle", spelling)
    kind = pa.binary() if type.arrow == pa.null() else type.arrow
    return setu.column(name, kind, nullable=nullable, native=native, logical=type.logical)


def of(field: pa.Field) -> Type:
    """The type of a field that came from Oracle."""
    return parse(setu.native_type(field, "oracle") or "")


def selected(field: pa.Field, column: str) -> str:
    """Text, wherever the driver would make a float, or drop a zone or digits of a second.

    A LOB takes two places in the select list, since an empty one arrives as NULL.
    """
    type = of(field)
    if type.arrow == pa.null():
        raise row_stores.unreadable(field.name, setu.native_type(field) or "")
    if type.name in LOBS:
        return f"{column}, CASE WHEN {column} IS NOT NULL THEN 'y' END"
    if type.name in MOMENTS:
        utc = f"SYS_EXTRACT_UTC({column})" if type.arrow.tz else column
        digits = "" if type.name == "DATE" else ".FF9" if type.arrow.unit == "ns" else ".FF6"
        return f"TO_CHAR({utc}, 'S{SECONDS}{digits}')"
    if type.name in ("NUMBER", "FLOAT") and not type.is_fixed:
        return f"TO_CHAR({column}, 'TM9')"
    return (
        f"TO_CHAR({column})"
        if type.name in (DAYS, MONTHS)
        else SERIALIZED.get(type.name, "{}").format(column)
    )


def requested(field: pa.Field) -> list[pa.DataType]:
    """What to ask of the driver, for each place that `selected` takes."""
    type = of(field)
    if type.is_fixed or type.name in ("BINARY_FLOAT", "BINARY_DOUBLE", "BOOLEAN"):
        return [type.arrow]
    kind = pa.large_binary() if type.arrow == pa.binary() else pa.large_string()
    return [kind, pa.large_string()] if type.name in LOBS else [kind]


def decode(
    field: pa.Field, sent: pa.Array, present: pa.Array | None = None
) -> tuple[pa.Field, pa.Array]:
    type = of(field)
    if sent.type != pa.large_string() or type.name in LOBS:
        values = sent.cast(field.type)
        if present is not None:
            values = pc.if_else(present.is_valid(), values.fill_null(""), values)
        return field, values
    text = sent.cast(pa.string())
    if type.name in MOMENTS:
        return row_stores.timestamps(field, pc.ascii_ltrim(text, " "))
    if type.name in (DAYS, MONTHS):
        return field, pa.array([each and _interval(each) for each in text.to_pylist()], field.type)
    if type.name in ("NUMBER", "FLOAT"):
        text = _plain_digits(text)
        fitted, misfits = setu.fit(text, field.type)
        return (setu.text_fallback(field), text) if misfits else (field, fitted)
    return field, text


def _plain_digits(text: pa.Array) -> pa.Array:
    """Oracle writes .5, and past 64 characters 1E+70."""
    text = pc.replace_substring_regex(text, r"^(-?)\.", r"\10.")
    long = pc.match_substring(text, "E").fill_null(False)
    plain = [f"{Decimal(each):f}" for each in text.filter(long).to_pylist()]
    return pc.replace_with_mask(text, long, pa.array(plain, pa.string()))


def _interval(text: str) -> tuple[int, int, int]:
    found = _INTERVAL.fullmatch(text)
    if found is None:
        raise setu.FatalError(f"Oracle sent {text!r} for an interval; convert it in a --query")
    years, months, days, hours, minutes, seconds = (Decimal(n or 0) for n in found.groups()[1:])
    sign, nanoseconds = (
        -1 if found[1] == "-" else 1,
        (hours * 3600 + minutes * 60 + seconds) * 10**9,
    )
    return sign * int(years * 12 + months), sign * int(days), sign * int(nanoseconds)
