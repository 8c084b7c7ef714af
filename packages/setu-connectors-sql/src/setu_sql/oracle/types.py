"""Oracle's types as Arrow fields, the type of a new column, and values in both directions."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_sql import messages
from setu_sql.oracle.connection import SECONDS
from setu_sql.schema import Column, key_parts
from setu_sql.source import timestamps
from setu_sql.values import (
    Prepared,
    failing,
    finer_than,
    is_decimal,
    is_document,
    not_within,
    unfit_text,
    value_type,
)

TEXTS = ("VARCHAR2", "NVARCHAR2", "CHAR", "NCHAR")
LOBS = ("CLOB", "NCLOB", "BLOB")
ZONED, LOCAL = "TIMESTAMP WITH TIME ZONE", "TIMESTAMP WITH LOCAL TIME ZONE"
TIMESTAMPS = ("DATE", "TIMESTAMP", ZONED, LOCAL)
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

WRITABLE = (
    *(*TEXTS, *LOBS, *TIMESTAMPS, DAYS, MONTHS),
    *("NUMBER", "FLOAT", "BINARY_FLOAT", "BINARY_DOUBLE", "RAW", "BOOLEAN"),
)

_KEY_BYTES = 6000
"""With blocks of 8 kB, an index key holds about 6,400."""

_NAMES = {
    pa.bool_(): "NUMBER(1,0)",
    pa.float16(): "BINARY_FLOAT",
    pa.float32(): "BINARY_FLOAT",
    pa.float64(): "BINARY_DOUBLE",
    pa.date32(): "DATE",
    pa.date64(): "DATE",
    pa.uuid(): "VARCHAR2(36 CHAR)",
}

_DAY = 86_400 * 10**9


@dataclass(frozen=True)
class OracleType:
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


def type_sql(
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


def parse(declared: str) -> OracleType:
    name, found = _SIZES.sub("", declared), _SIZES.findall(declared)
    sizes = [int(part) if part not in ("", "*") else None for each in found for part in each]
    size, scale = [*sizes, None, None][:2]
    kind = _PLAIN.get(name, pa.null())
    if name in TIMESTAMPS:
        size, scale = None, size or 0
        if name != "DATE":
            kind = pa.timestamp("ns" if scale > 6 else "us", None if name == "TIMESTAMP" else "UTC")
    elif name == DAYS:
        scale = sizes[2] if len(sizes) > 2 else 6
    elif name == "NUMBER" and scale is not None and 0 <= scale <= (size or 38):
        kind = pa.int64() if scale == 0 and (size or 38) <= 18 else pa.decimal128(size or 38, scale)
    elif name in ("NUMBER", "FLOAT"):
        return OracleType(name, size, scale, kind, "decimal")
    return OracleType(name, size, scale, kind, "json" if name == "JSON" else None)


def field(name: str, declared: str, nullable: bool = True) -> pa.Field:
    """A column that cannot be read is listed as bytes, and refused when it is selected."""
    type, native = parse(declared), ("oracle", declared)
    kind = pa.binary() if type.arrow == pa.null() else type.arrow
    return setu.column(name, kind, nullable=nullable, native=native, logical=type.logical)


def of(field: pa.Field) -> OracleType:
    """The type of a field that came from Oracle."""
    return parse(setu.native_type(field, "oracle") or "")


def selected(field: pa.Field, column: str, to_utc: bool = False) -> str:
    """Text, wherever the driver would make a float, or drop a zone or digits of a second.

    A LOB takes two places in the select list, since an empty one arrives as NULL.
    """
    type = of(field)
    if type.arrow == pa.null():
        raise messages.unreadable(field.name, setu.native_type(field) or "")
    if type.name in LOBS:
        return f"{column}, CASE WHEN {column} IS NOT NULL THEN 'y' END"
    if type.name in TIMESTAMPS:
        digits = "" if type.name == "DATE" else ".FF9" if type.arrow.unit == "ns" else ".FF6"
        if type.name == ZONED and not to_utc:
            return f"TO_CHAR({column}, 'S{SECONDS}{digits} TZR')"
        utc = f"SYS_EXTRACT_UTC({column})" if type.arrow.tz else column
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
    if type.name in TIMESTAMPS:
        return timestamps.parse(field, pc.ascii_ltrim(text, " "))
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


def column_type(text_type: str, field: pa.Field) -> str:
    kind, logical, parts = value_type(field.type), setu.logical_type(field), key_parts(field)
    native = of(field).name
    if native in WRITABLE and native != "BOOLEAN":  # the target may be older than BOOLEAN
        declared = str(setu.native_type(field))
        # Room for a character set with longer characters. Not where the size decides the padding,
        # nor in a key, whose index would count four bytes for each.
        if native == "VARCHAR2" and not parts:
            return declared.replace(" BYTE)", " CHAR)")
        if not (parts and native in (*LOBS, ZONED)):
            return declared
    elif native in ("LONG", "XMLTYPE", "VECTOR"):
        text_type = "clob"
    if kind in _NAMES or logical == "uuid":
        return _NAMES.get(kind, _NAMES[pa.uuid()])
    if pa.types.is_integer(kind):
        digits = len(str(2 ** (kind.bit_width - pa.types.is_signed_integer(kind))))
        return f"NUMBER({digits},0)"
    if is_decimal(kind):
        return f"NUMBER({kind.precision},{kind.scale})"
    if pa.types.is_decimal(kind) or logical == "decimal":
        return "NUMBER"
    if pa.types.is_timestamp(kind):  # a key cannot be WITH TIME ZONE
        zone = "" if not kind.tz else " WITH LOCAL TIME ZONE" if parts else " WITH TIME ZONE"
        return f"TIMESTAMP({9 if kind.unit == 'ns' else 6}){zone}"
    if pa.types.is_duration(kind):
        return "INTERVAL DAY(9) TO SECOND(9)"
    if pa.types.is_time(kind) or pa.types.is_interval(kind):
        return "VARCHAR2(64 CHAR)"
    if setu.is_bytes(kind):
        return f"RAW({min(2000, _KEY_BYTES // parts)})" if parts else "BLOB"
    if parts:
        return f"VARCHAR2({min(1000, _KEY_BYTES // 4 // parts)} CHAR)"
    return "CLOB" if is_document(field) or text_type == "clob" else "VARCHAR2(4000 CHAR)"


def wider_type(text_type: str, column: Column, field: pa.Field) -> str | None:
    """Only within a family, as Oracle changes no other type of a column that has values."""
    wanted = column_type(text_type, field)
    old, new = parse(column.type), parse(wanted)
    if pa.types.is_null(field.type) or wanted == column.type:
        return None
    if old.name == new.name == "NUMBER" and old.scale is not None:
        if new.scale is None:
            return "NUMBER"
        scale = max(old.scale, new.scale)
        digits = max((old.size or 38) - old.scale, (new.size or 38) - new.scale) + scale
        if (digits, scale) == (old.size or 38, old.scale):
            return None
        return f"NUMBER({digits},{scale})" if digits <= 38 else "NUMBER"
    if old.name == new.name and old.name in ("VARCHAR2", "NVARCHAR2", "RAW"):
        return wanted if (new.size or 0) > (old.size or 0) else None
    if (old.name, new.name) == ("DATE", "TIMESTAMP"):
        return wanted
    finer = old.name == new.name and old.name in TIMESTAMPS
    return wanted if finer and (new.scale or 0) > (old.scale or 0) else None


def prepare(empty_values: str, field: pa.Field, array: pa.Array, column: Column) -> Prepared:
    """Decimals and times go as text, which keeps the digits that the driver's own types drop."""
    type = parse(column.type)
    if type.name in ("NUMBER", "FLOAT"):
        return _numbers(array.cast(pa.int8()) if array.type == pa.bool_() else array, type)
    values, misfits = setu.fit(array, type.arrow)
    wrong: list[int] = []
    if type.name in TIMESTAMPS:
        values, wrong = _timestamps(values, type)
    elif type.name in (DAYS, MONTHS):
        texts = [each and _interval_text(type, *each) for each in values.to_pylist()]
        wrong = [index for index, text in enumerate(texts) if text == ""]
        values = pa.array(texts, pa.string())
    elif type.arrow in (pa.string(), pa.binary()):
        empty = pc.equal(pc.binary_length(values), 0)
        if empty_values == "null":
            values = pc.if_else(empty, None, values)
        wrong = _unfit(values, type, column) + (failing(empty) if empty_values == "reject" else [])
    return values, sorted({*misfits, *wrong})


def _numbers(array: pa.Array, type: OracleType) -> Prepared:
    if type.is_fixed:
        values, wrong = setu.fit(array, pa.decimal128(type.size, type.scale))
        return array if pa.types.is_integer(array.type) else setu.to_text(values), wrong
    text = setu.to_text(array)
    precision = None if type.scale is None else type.size or 38
    misfits = set(not_within(text, precision, type.scale or 0))
    most = math.ceil((type.size or 126) * math.log10(2)) if type.name == "FLOAT" else 40
    doubtful = pc.match_substring_regex(text, rf"[eE]|.{{{min(most, 38) + 1}}}")
    for index, declared in zip(failing(doubtful), text.filter(doubtful).to_pylist(), strict=True):
        if index not in misfits and not _is_kept(Decimal(declared), most):
            misfits.add(index)
    return text, sorted(misfits)


def _is_kept(value: Decimal, most: int) -> bool:
    """A NUMBER is twenty digits in base 100, and an exponent."""
    digits = len("".join(map(str, value.as_tuple().digits)).rstrip("0"))
    pairs = value.adjusted() // 2 - (value.adjusted() - digits + 1) // 2 + 1
    return not digits or (digits <= most and pairs <= 20 and -130 <= value.adjusted() < 126)


def _timestamps(values: pa.Array, type: OracleType) -> Prepared:
    text = setu.to_text(values.view(pa.timestamp(values.type.unit)))
    # Oracle's calendar leaves out 5 to 14 October 1582.
    real = pc.and_not(
        pc.match_substring_regex(text, r"^\d{4}-"),
        pc.match_substring_regex(text, r"^(0000|1582-10-(0[5-9]|1[0-4]))"),
    )
    wrong = failing(pc.invert(real)) + finer_than(text, type.scale or 0)
    zone = " +00:00" if type.name == ZONED else ""
    return pc.binary_join_element_wise(text, zone, ""), wrong


def _interval_text(type: OracleType, months: int, days: int, nanoseconds: int) -> str:
    """As Oracle reads it; empty if the column cannot hold it."""
    ticks, most = days * _DAY + nanoseconds, 10 ** (2 if type.size is None else type.size)
    sign = "-" if min(months, ticks) < 0 else "+"
    if type.name == MONTHS:
        years, rest = divmod(abs(months), 12)
        return "" if ticks or years >= most else f"{sign}{years}-{rest}"
    days, rest = divmod(abs(ticks), _DAY)
    seconds, fraction = divmod(rest, 10**9)
    if months or days >= most or fraction % 10 ** (9 - (type.scale or 0)):
        return ""
    return (
        f"{sign}{days} {seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:09}"
    )


def _unfit(values: pa.Array, type: OracleType, column: Column) -> list[int]:
    size, padded = type.size, type.name in ("CHAR", "NCHAR")
    if values.type == pa.binary():
        return failing(pc.greater(pc.binary_length(values), size)) if size else []
    if size is None or column.type.endswith("BYTE)"):
        return unfit_text(values, column.encoding, size, padded)
    # Bound text passes through the database's character set, even for a national column.
    wrong = unfit_text(values, column.encoding, 4000 if size <= 4000 else 32767)
    if type.name in ("NVARCHAR2", "NCHAR"):
        return wrong + unfit_text(values, "utf-16-le", 2 * size, padded)
    return wrong + failing((pc.not_equal if padded else pc.greater)(pc.utf8_length(values), size))
