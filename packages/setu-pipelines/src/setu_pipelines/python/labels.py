"""What tells one incremental function from another, so that none reads from another's watermark."""

from __future__ import annotations

import dis
import inspect
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import Any
from uuid import UUID

import setu

_DEPTH = 3
SECRET = re.compile(
    r"(?i)token|secret|passw|credential|(api|access|private)[_-]?key|expir|auth(?!or(?!iz))"
)
_NAMES_A_THING = re.compile(r"(?i)(^|_)(id|number|account|tenant|shard|partition|year)$")


def function_label(function: Any) -> str:
    """Its name, and the simple values that it is bound to. Only a digest is stored."""
    return _label(function, _DEPTH) or type(function).__qualname__


def _label(value: Any, depth: int) -> str | None:
    """None for what may differ between two runs of one source, such as a list of rows."""
    if isinstance(value, str | PurePath):
        return repr(setu.redact(str(value)))
    if isinstance(value, int | Enum | UUID):
        return str(value)
    if isinstance(value, tuple):
        return _labels(enumerate(value), depth)
    if isinstance(value, type):
        return value.__qualname__
    if not depth or inspect.ismodule(value):
        return None
    if isinstance(value, partial):
        fixed = [*enumerate(value.args), *sorted(value.keywords.items())]
        return f"{_label(value.func, depth)}{_labels(fixed, depth - 1)}"
    if inspect.ismethod(value):
        return f"{_label(value.__self__, depth)}.{value.__name__}"
    if isinstance(value, FunctionType):
        return value.__qualname__ + _labels(bound(value), depth - 1)
    if not (own := _attributes(value)):
        return None
    return type(value).__qualname__ + _labels(own, depth - 1)


def _labels(named: Iterable[tuple[object, Any]], depth: int) -> str:
    found = ((name, _label(each, depth)) for name, each in named if not SECRET.search(str(name)))
    return f"({', '.join(f'{name}={label}' for name, label in found if label)})"


def _attributes(value: Any) -> list[tuple[str, Any]]:
    """An object's other integers are most often counts, and its private attributes caches."""
    slots = getattr(type(value), "__slots__", ())
    names = {*getattr(value, "__dict__", ()), *([slots] if isinstance(slots, str) else slots)}
    public = (name for name in sorted(names) if not name.startswith("_"))
    found = ((name, getattr(value, name, None)) for name in public)
    return [
        (n, each) for n, each in found if type(each) not in (int, bool) or _NAMES_A_THING.search(n)
    ]


def bound(function: FunctionType) -> Iterator[tuple[object, Any]]:
    """Its defaults, and the variables of its closure that it does not set."""
    code = function.__code__
    yield from zip(
        code.co_varnames[: code.co_argcount][::-1],
        (function.__defaults__ or ())[::-1],
        strict=False,
    )
    yield from sorted((function.__kwdefaults__ or {}).items())
    changed = {op.argval for op in dis.get_instructions(code) if op.opname == "STORE_DEREF"}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            if name not in changed and type(cell.cell_contents) is not bool:
                yield name, cell.cell_contents
    if code.co_name == "<lambda>" and (code.co_names or code.co_freevars):
        yield from _mentioned(code, function.__globals__)


def _mentioned(code: CodeType, known: dict[str, Any]) -> Iterator[tuple[object, Any]]:
    """A lambda has no name, so it goes by what it calls, and with what."""
    yield "names", code.co_names
    yield from ((name, known[name]) for name in code.co_names if name in known)
    for constant in code.co_consts:
        yield from (
            _mentioned(constant, known) if isinstance(constant, CodeType) else [("", constant)]
        )
