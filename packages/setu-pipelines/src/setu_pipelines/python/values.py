"""Any Python object as the plain values that `setu.from_rows` takes, or the reason it has none.

pandas, NumPy and the like are known by their classes' names, so that none is ever imported.
"""

from __future__ import annotations

import dataclasses
import datetime as dt
from collections import deque
from collections.abc import Callable, Mapping
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from types import NoneType, SimpleNamespace
from typing import Any
from uuid import UUID

import pyarrow as pa
from pydantic import BaseModel

import setu

MAX_DEPTH = 100
PLAIN = frozenset(
    {NoneType, bool, int, float, str, bytes, Decimal, dt.date, dt.time, dt.datetime, dt.timedelta}
)


class UnfitError(Exception):
    """The value cannot be stored as it is, so its row is rejected."""


class TypedText(str):
    """The text of a value that Arrow has a type for and Python lacks, such as a nanosecond."""

    type: pa.DataType

    @classmethod
    def of(cls, text: str, type: pa.DataType) -> TypedText:
        made = cls(text)
        made.type = type
        return made


def plain(value: Any, depth: int = 0) -> Any:
    """A copy that shares nothing that can change, made of `PLAIN` values, dicts and lists."""
    kind: Any = type(value)
    if kind in PLAIN or kind is TypedText:
        return value
    if depth > MAX_DEPTH:
        raise UnfitError(f"it is nested more than {MAX_DEPTH} levels deep, or holds itself")
    if kind is list:
        return [each if type(each) in PLAIN else plain(each, depth + 1) for each in value]
    if kind is dict:
        made = {
            key if type(key) is str else name_of(key): (
                each if type(each) in PLAIN else plain(each, depth + 1)
            )
            for key, each in value.items()
        }
        if len(made) < len(value):
            raise UnfitError("two keys have the same text")
        return made
    simpler = _converter(kind)(value)
    return plain(simpler, depth + (type(simpler) not in (dict, list)))


def name_of(key: Any) -> str:
    return str(plain(key))


@lru_cache(1024)
def record_reader(kind: Any) -> Callable[[Any], Any] | None:
    """What gives the fields of such an object, if it is a record."""
    if issubclass(kind, Mapping):
        return dict
    if issubclass(kind, BaseModel):
        return lambda model: model.model_dump()
    if dataclasses.is_dataclass(kind) or hasattr(kind, "__attrs_attrs__"):
        fields = getattr(kind, "__attrs_attrs__", None) or dataclasses.fields(kind)
        names = [field.name for field in fields]
        return lambda record: {name: getattr(record, name) for name in names}
    if hasattr(kind, "_asdict"):  # a named tuple, or a row of SQLAlchemy
        return lambda record: dict(record._asdict())
    if issubclass(kind, SimpleNamespace):
        return lambda record: dict(vars(record))
    if hasattr(kind, "keys") and hasattr(kind, "__getitem__"):  # as a row of sqlite3
        return dict
    return None


def class_names(kind: type) -> list[str]:
    """Such as `pandas.DataFrame`, for the class and each of its bases."""
    return [f"{each.__module__.partition('.')[0]}.{each.__name__}" for each in kind.__mro__]


def _of_arrow(array: pa.Array) -> Any:
    """With pandas installed, `as_py` gives nanoseconds as its own types; without, it raises."""
    kind = array.type
    if getattr(kind, "unit", None) == "ns":
        micros = pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")
        if pa.types.is_timestamp(kind):
            micros = pa.timestamp("us", kind.tz and "UTC")
            kind = pa.timestamp("ns", micros.tz)
        coarse, misfits = setu.fit(array, micros)
        if misfits:
            return TypedText.of(setu.to_text(array)[0].as_py(), kind)
        array = coarse
    return array[0].as_py()


def _of_numpy_time(value: Any) -> Any:
    if value.dtype.str.endswith("[ns]"):
        return _of_arrow(pa.array(value.reshape(1)))
    if isinstance(found := value.item(), int):
        raise UnfitError(f"a {value.dtype} of this size or unit has no exact form")
    return found


def _of_datetime(value: Any) -> Any:
    if getattr(value, "nanosecond", 0):
        return _of_arrow(pa.array([value.value], pa.timestamp("ns", value.tzinfo and "UTC")))
    return dt.datetime.combine(dt.datetime.date(value), dt.datetime.timetz(value))


def _of_timedelta(value: Any) -> Any:
    if getattr(value, "nanoseconds", 0):
        return _of_arrow(pa.array([value.value], pa.duration("ns")))
    return dt.timedelta.__pos__(value)


def _of_numpy(value: Any) -> Any:
    found = value.item()
    return _refuse(value) if type(found) is type(value) else found


def _refuse(value: Any) -> Any:
    raise UnfitError(f"{type(value).__name__} is no type that a column can hold; convert it")


_BY_NAME: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(["pandas.NAType", "pandas.NaTType", "numpy.MaskedConstant"], lambda _: None),
    **dict.fromkeys(["numpy.datetime64", "numpy.timedelta64"], _of_numpy_time),
    **dict.fromkeys(["pandas.Period", "pandas.Interval", "bson.ObjectId"], str),
    **dict.fromkeys(["pathlib.PurePath", "ipaddress._IPAddressBase"], str),
    **dict.fromkeys(["pydantic._BaseUrl", "pydantic._BaseMultiHostUrl"], str),
    "pandas.Series": lambda series: series.tolist(),
    "numpy.generic": _of_numpy,
    "numpy.ndarray": lambda array: list(array) if array.ndim else array[()],
    "bson.Decimal128": lambda number: number.to_decimal(),
    "pyarrow.Scalar": lambda scalar: _of_arrow(pa.repeat(scalar, 1)),
}
_BY_BASE: list[tuple[Any, Callable[[Any], Any]]] = [
    (Enum, lambda member: member.value),
    (UUID, lambda value: TypedText.of(str(value), pa.uuid())),
    (dt.datetime, _of_datetime),
    (dt.date, lambda day: dt.date(day.year, day.month, day.day)),
    (dt.time, lambda time: dt.datetime.combine(dt.date.min, time).timetz()),
    (dt.timedelta, _of_timedelta),
    (str, str.__str__),
    (int, int.__int__),
    (float, float.__float__),
    (Decimal, Decimal),
    (bytes | bytearray | memoryview, lambda value: bytes(memoryview(value))),
    (set | frozenset, lambda members: sorted(members, key=repr)),  # the same in every process
    (list | tuple | deque, list),
]


@lru_cache(1024)
def _converter(kind: type) -> Callable[[Any], Any]:
    named = (_BY_NAME[name] for name in class_names(kind) if name in _BY_NAME)
    based = (convert for base, convert in _BY_BASE if issubclass(kind, base))
    return next(named, None) or record_reader(kind) or next(based, _refuse)
