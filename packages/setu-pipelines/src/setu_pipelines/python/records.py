"""Python records as batches, with those that cannot be stored set aside."""

from __future__ import annotations

import reprlib
from collections.abc import Mapping
from itertools import chain
from typing import Any

import pyarrow as pa

import setu
from setu_pipelines.python.members import MemberTypes
from setu_pipelines.python.values import PLAIN, TypedText, UnfitError, name_of, plain

MAX_COLUMNS = 4096
_FIRST_ROWS, _MOST_ROWS, _MOST_BYTES = 1024, 16_384, 16 << 20
_WEIGH_EVERY, _VALUE_BYTES = 13, 64
_WHOLE_DIGITS = 19
_UNFIT = (ValueError, OverflowError, pa.ArrowException)

Record = dict[str, Any]


class Gatherer:
    """Copies each record as it comes, since a generator may change it and yield it again."""

    def __init__(self, members: MemberTypes | None = None) -> None:
        self._members = members
        self._rows: list[Record] = []
        self._rejected: list[setu.Rejected] = []
        self._types: dict[str, pa.DataType] = {}
        self._keys: set[Any] = set()
        self._count = self._bytes = 0
        self._most = _FIRST_ROWS

    def __len__(self) -> int:
        return self._count

    def add(self, record: dict[Any, Any]) -> bool:
        """Whether a batch is due."""
        if PLAIN.issuperset(map(type, record.values())):
            self._rows.append(row := record.copy())
        else:
            row = self._add_converted(record)
        if not self._count % _WEIGH_EVERY:
            self._bytes += _WEIGH_EVERY * _size(row)
        self._count += 1
        return self._count >= self._most or self._bytes >= _MOST_BYTES

    def _add_converted(self, record: dict[Any, Any]) -> Record:
        row = {}
        for key, value in record.items():
            try:
                row[key] = value = plain(value)
            except UnfitError as error:
                self._rejected.append(reject := _rejection(record, f"{key}: {error}"))
                return dict(reject.row)
            if self._members and type(value) in (dict, list):
                self._members.note((name_of(key),), value)
            elif type(value) is TypedText:
                self._types[name_of(key)] = value.type
        self._rows.append(row)
        return row

    def take(self) -> setu.Batch:
        rows, rejected, hints = self._rows, self._rejected, pa.schema(self._types)
        self._rows, self._rejected, self._types = [], [], {}
        self._count, self._bytes, self._most = 0, 0, _MOST_ROWS
        keys = dict.fromkeys(chain.from_iterable(rows))
        self._keys.update(keys)
        require_few_columns(len(self._keys))
        if any(type(key) is not str for key in keys):
            rows = _each_that(plain, rows, rejected)
        if not keys:  # Arrow counts rows by their columns
            return setu.Batch(
                pa.record_batch({"": pa.nulls(len(rows))}).select([]), None, (*rejected,)
            )
        try:
            data = setu.from_rows(rows, hints)
        except _UNFIT:
            data = setu.from_rows(_each_that(_storable, rows, rejected), hints)
        order = [name for name in map(name_of, keys) if name in data.schema.names]
        return setu.Batch(_with_room(data.select(list(dict.fromkeys(order)))), None, (*rejected,))


def require_few_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise setu.ConfigError(
            f"the rows have more than {MAX_COLUMNS:,} different keys; "
            "if those are ids, yield a row for each"
        )


def _size(value: Any) -> int:
    """Roughly, the memory that a plain value takes."""
    if type(value) is dict:
        value = value.values()
    elif type(value) is not list:
        return _VALUE_BYTES + (len(value) if isinstance(value, str | bytes) else 0)
    return _VALUE_BYTES + sum(map(_size, value))


def _each_that(convert: Any, rows: list[Record], rejected: list[setu.Rejected]) -> list[Record]:
    kept = []
    for row in rows:
        try:
            kept.append(convert(row))
        except UnfitError as error:
            rejected.append(_rejection(row, str(error)))
    return kept


def _storable(row: Record) -> Record:
    for name, value in row.items():
        try:
            setu.from_rows([{name: value}])
        except UnicodeError:
            raise UnfitError(f"{name}: the text has half of a surrogate pair") from None
        except _UNFIT:
            raise UnfitError(f"{name}: the value is too large for any column") from None
    return row


def _rejection(record: Mapping[Any, Any], reason: str) -> setu.Rejected:
    def spell(value: Any) -> str:
        try:
            value = plain(value)
            text = setu.dump_json(value) if isinstance(value, dict | list) else str(value)
        except UnfitError:
            text = reprlib.repr(value)
        except ValueError:  # Python prints no integer of more than some thousand digits
            text = hex(value) if isinstance(value, int) else f"<{type(value).__name__}>"
        return text.encode(errors="backslashreplace").decode()

    row = {spell(name): None if value is None else spell(value) for name, value in record.items()}
    return setu.Rejected(row, (spell(reason),))


def _with_room(data: pa.RecordBatch) -> pa.RecordBatch:
    """Room for decimals to grow, or each call with a larger number would alter the target."""
    for index, field in enumerate(data.schema):
        kind = field.type
        if pa.types.is_decimal128(kind) and kind.scale >= 0:
            roomy = pa.decimal128(
                max(kind.precision, min(kind.scale + _WHOLE_DIGITS, 38)), kind.scale
            )
        elif setu.logical_type(field) == "decimal":  # most often, integers past 64 bits
            roomy = pa.decimal128(38, 0)
            if not all(each.lstrip("-").isdigit() for each in data[index].drop_null().to_pylist()):
                continue
        else:
            continue
        array, misfits = setu.fit(data[index], roomy)
        if not misfits:
            data = data.set_column(index, pa.field(field.name, roomy), array)
    return data
