"""A table's columns as the log describes them before each of its changes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

from pymysql.constants import FIELD_TYPE as T

from setu_sql.mysql.changes import binary_json, values
from setu_sql.mysql.changes.charsets import BINARY, Charsets
from setu_sql.mysql.changes.events import FieldReader

_TIMESTAMP, _DATETIME, _TIME, _VECTOR = 17, 18, 19, 242
_INTEGERS = {
    T.TINY: ("tinyint", 1),
    T.SHORT: ("smallint", 2),
    T.INT24: ("mediumint", 3),
    T.LONG: ("int", 4),
    T.LONGLONG: ("bigint", 8),
}
_TIMES = {
    _TIMESTAMP: ("timestamp", 4, values.timestamp),
    _DATETIME: ("datetime", 5, values.datetime),
    _TIME: ("time", 3, values.duration),
}
_SIGNED = (*_INTEGERS, T.FLOAT, T.DOUBLE, T.NEWDECIMAL, T.YEAR)
_COLLATED = T.STRING, T.VARCHAR, T.BLOB, _VECTOR
_DETAIL_BYTES = {
    **dict.fromkeys((T.FLOAT, T.DOUBLE, T.BLOB, T.JSON, T.GEOMETRY, _VECTOR, *_TIMES), 1),
    **dict.fromkeys((T.VARCHAR, T.BIT, T.NEWDECIMAL, T.STRING), 2),
}
_SIGNS, _TEXT_COLLATIONS, _NAMES, _SETS, _ENUMS, _LABEL_COLLATIONS = 1, 2, 4, 5, 6, 10


class NoColumnNamesError(Exception):
    """The table was logged without the names of its columns."""


@dataclass(frozen=True)
class BinlogColumn:
    declared: str
    """A type that holds its values. Sizes and labels are left out where they change no value."""
    size: int
    """The bytes of a value or, if negative, of the length that comes before it."""
    text: Callable[[bytes], bytes] | None = None
    collation: int = BINARY


def table_name(body: FieldReader) -> tuple[str, str]:
    database, _, table, _ = body.counted(), body.take(1), body.counted(), body.take(1)
    return database.decode(), table.decode()


def columns(body: FieldReader, charsets: Charsets) -> dict[str, BinlogColumn]:
    """From what follows the name. Raises ValueError for a type that Setu does not know."""
    codes, packed = body.counted(), FieldReader(body.counted())
    details = [packed.take(_DETAIL_BYTES.get(code, 0)) for code in codes]
    # ENUM and SET pass for CHAR, with their own type in the details.
    kinds = [d[0] | 0x30 if c == T.STRING else c for c, d in zip(codes, details, strict=True)]
    body.take((len(codes) + 7) // 8)
    extras = {}
    while body:
        key = body.number(1)
        extras[key] = body.counted()
    if _NAMES not in extras:
        raise NoColumnNamesError
    signs = (bit == "1" for octet in extras.get(_SIGNS, b"") for bit in f"{octet:08b}")
    of_text, of_labels = (_collations(extras, key) for key in (_TEXT_COLLATIONS, _LABEL_COLLATIONS))
    lists = {
        T.ENUM: FieldReader(extras.get(_ENUMS, b"")),
        T.SET: FieldReader(extras.get(_SETS, b"")),
    }
    names, found = FieldReader(extras[_NAMES]), {}
    for kind, detail in zip(kinds, details, strict=True):
        if kind in lists:
            stored = [lists[kind].counted() for _ in range(lists[kind].packed())]
            labels = [each or b"" for each in charsets.to_utf8(next(of_labels), stored)]
            column = _labelled(kind, detail[1], labels)
        elif kind in _COLLATED:
            column = _string(kind, detail, next(of_text))
        else:
            column = _other(kind, detail, kind in _SIGNED and next(signs))
        found[names.counted().decode()] = column
    return found


def _collations(extras: dict[int, bytes], key: int) -> Iterator[int]:
    """The log gives a default and its exceptions or, under the next key, one for each column."""
    listed, numbers = FieldReader(extras.get(key) or extras.get(key + 1, b"")), []
    while listed:
        numbers.append(listed.packed())
    if key not in extras:
        return iter(numbers)
    exceptions = dict(zip(numbers[1::2], numbers[2::2], strict=True))
    return (exceptions.get(place, numbers[0]) for place in count())


def _labelled(kind: int, size: int, labels: Sequence[bytes]) -> BinlogColumn:
    return BinlogColumn(
        "text", size, partial(values.label if kind == T.ENUM else values.members, labels)
    )


def _string(kind: int, detail: bytes, collation: int) -> BinlogColumn:
    declared = "longblob" if collation == BINARY else "longtext"
    if kind == T.VARCHAR:
        return BinlogColumn(declared, -2 if detail[1] else -1, None, collation)
    if kind != T.STRING:
        return BinlogColumn(declared, -detail[0], None, collation)
    width = (~detail[0] & 0x30) << 4 | detail[1]
    padded = (lambda stored: stored.ljust(width, b"\0")) if collation == BINARY else None
    return BinlogColumn(declared, -2 if width > 255 else -1, padded, collation)


def _other(kind: int, detail: bytes, unsigned: bool) -> BinlogColumn:
    if kind in _INTEGERS:
        name, size = _INTEGERS[kind]
        return BinlogColumn(
            name + " unsigned" * unsigned, size, partial(values.integer, not unsigned)
        )
    if kind in _TIMES:
        (name, size, text), digits = _TIMES[kind], detail[0]
        return BinlogColumn(f"{name}({digits})", size + (digits + 1) // 2, partial(text, digits))
    match kind:
        case T.NEWDECIMAL:
            size = values.decimal_size(*detail)
            return BinlogColumn(f"decimal({detail[0]},{detail[1]})", size, values.decimal(*detail))
        case T.FLOAT | T.DOUBLE:
            return BinlogColumn(
                "float" if kind == T.FLOAT else "double", detail[0], values.floating
            )
        case T.BIT:
            width = 8 * detail[1] + detail[0]
            return BinlogColumn(f"bit({width})", (width + 7) // 8, values.bits)
        case T.YEAR:
            return BinlogColumn("year", 1, values.year)
        case T.DATE:
            return BinlogColumn("date", 3, values.date)
        case T.JSON:
            return BinlogColumn("json", -detail[0], binary_json.text)
        case T.GEOMETRY:
            return BinlogColumn("geometry", -detail[0])
    raise ValueError(f"the log has a column of type {kind}, which Setu cannot read")
