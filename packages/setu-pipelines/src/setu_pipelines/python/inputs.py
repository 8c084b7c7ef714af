"""What an incremental function reads besides its argument: globals, objects, the environment.

Its label misses these, and any of them may choose other rows. Only what two runs both have is
compared, so an edit that adds or drops a variable, or a list that grows, is no difference.
"""

from __future__ import annotations

import argparse
import datetime as dt
import dis
import hashlib
import inspect
import os
import re
import sqlite3
import sys
import sysconfig
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import partial
from itertools import islice
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any
from uuid import UUID

import setu
from setu_pipelines.python.frames import is_frame
from setu_pipelines.python.labels import SECRET, bound

FILE, CODE, LOGIN = "its file", "its code", "a token or password"

_DEPTH, _ITEMS, _MOST, _DAY = 8, 50, 2000, 86_400
_SCALAR = str | bytes | int | float | Decimal | dt.date | PurePath | Enum | UUID | None
_NO_CHOICE = re.compile(
    r"(?i)(^|[_'-])(now|today|yesterday|until|cutoff|deadline|started|since|(start|end|run)_?time|"
    r"(start|end)_?date|expir\w*|(run|job|batch|trace|request)_?id|(page|batch|chunk)_?size|per_page|"
    r"timeout|retries|debug|verbose|agent|encoding|calls|count)($|[_'-])"
)
"""Names of what differs from run to run, or tunes a source without choosing its rows."""
_OF_A_CLIENT = "base_url", "url", "host", "port", "database", "dsn", "info", "headers", "params"
_LIBRARIES = tuple(sysconfig.get_path(each) for each in ("stdlib", "purelib", "platlib"))


class Inputs:
    """As they are now. What is stored of them is digests, of names and of values."""

    def __init__(self, function: Any) -> None:
        walk = _Walk(function)
        self._digests = {name: _digest(value) for name, value in walk.values.items()}
        if walk.secrets:
            self._digests[LOGIN] = setu.settings_digest(sorted(walk.secrets), "python")

    def differing(self, stored: Mapping[str, str]) -> str | None:
        """The name of one that had another value."""
        names = [n for n, now in self._digests.items() if stored.get(_digest(n), now) != now]
        # With one of these alone, the script was edited or moved.
        elsewhere = FILE if {FILE, CODE} <= {*names} else None
        return next((name for name in names if name not in (FILE, CODE)), elsewhere)

    def to_store(self, after: Inputs) -> dict[str, str]:
        """Without what the call itself has changed, such as a count or a cache."""
        same = (n for n, was in self._digests.items() if after._digests.get(n) == was)
        return {_digest(name): self._digests[name] for name in same}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:10]


class _Walk:
    """Breadth first, through the caller's own code and what that names."""

    def __init__(self, function: Any) -> None:
        self.values: dict[str, str] = {}
        self.secrets: set[str] = set()
        inner = inspect.unwrap(function.func if isinstance(function, partial) else function)
        self._package = _package(inner)
        if file := getattr(inner, "__globals__", {}).get("__file__"):
            self.values[FILE] = os.path.realpath(file)
            self.values[CODE] = repr([_words(each) for each in _codes(inner.__code__)])
        self._named: set[str] = set()
        for _ in range(_DEPTH):  # a method that is found may name further attributes
            known = len(self._named)
            self._visit(function)
            if len(self._named) == known:
                break

    def _visit(self, function: Any) -> None:
        queue, seen = deque([("", function, 0, False)]), dict[int, Any]()
        for _ in range(_MOST):
            if not queue:
                return
            path, value, depth, secret = queue.popleft()
            if isinstance(value, _SCALAR):
                self._note(path, value, secret)
            elif depth < _DEPTH and id(value) not in seen:
                seen[id(value)] = value
                with suppress(Exception):  # a caller's object may raise at any look
                    for name, each in self._parts(value):
                        if not _NO_CHOICE.search(name):
                            # A function's variables go by their own names, whoever calls it.
                            inner = path + name if name[:1] in ".[" else name
                            hidden = (secret and inner != name) or bool(SECRET.search(name))
                            queue.append((inner, each, depth + 1, hidden))

    def _note(self, path: str, value: Any, secret: bool) -> None:
        if _is_from_the_clock(value) or (secret and value is None):
            return
        text = str(value)
        self.secrets.update([text] if secret else setu.secrets_of(text))
        if not secret:
            self.values.setdefault(path.lstrip("."), setu.redact(text))

    def _parts(self, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, partial):
            yield from ((".func", value.func), (".args", value.args), (".keywords", value.keywords))
        elif inspect.ismethod(value):
            yield from (("self", value.__self__), (value.__name__, value.__func__))
        elif isinstance(value, FunctionType):
            yield from self._variables(value)
        elif isinstance(value, property | staticmethod | classmethod):
            yield ".get", value.fget if isinstance(value, property) else value.__func__
        elif isinstance(value, ModuleType | type):
            yield from self._members(value)
        elif value is os.environ:
            return
        elif isinstance(value, Mapping):
            keys = [key for key in islice(value, _ITEMS) if isinstance(key, _SCALAR)]
            yield from ((f"[{key!r}]", value[key]) for key in keys)
            yield from ((".keys", key) for key in sorted(keys, key=str)[:1])
        elif isinstance(value, set | frozenset):
            yield ".first", min(map(str, value))
        elif isinstance(value, list | tuple | deque):
            # Rows come and change, so a list of them goes by its first.
            most = _ITEMS if isinstance(value, tuple) or isinstance(value[0], _SCALAR) else 1
            yield from ((f"[{n}]", each) for n, each in enumerate(islice(value, most)))
        else:
            yield from self._attributes(value)

    def _variables(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        if wrapped := getattr(function, "__wrapped__", None):
            yield ".wrapped", wrapped
        if not self._is_callers(function, function.__code__.co_filename):
            return
        yield from (
            (str(name), each) for name, each in bound(function) if name not in ("", "names")
        )
        for code in _codes(function.__code__):
            self._named.update(code.co_names)
            steps = [(step.opname, step.argval) for step in dis.get_instructions(code)]
            for kind, name in steps:
                if kind == "LOAD_GLOBAL" and ("STORE_GLOBAL", name) not in steps:
                    if name in function.__globals__:
                        yield name, function.__globals__[name]
                elif kind == "IMPORT_NAME" and name in sys.modules:
                    yield name, sys.modules[name]
            texts = (each for each in code.co_consts if isinstance(each, str))
            for text in texts:
                if text.isidentifier() and (text.isupper() or text in os.environ):
                    yield f"${text}", os.environ.get(text)

    def _members(self, holder: Any) -> Iterator[tuple[str, Any]]:
        """Those of the caller's module or class that its code names."""
        if holder is sys and "argv" in self._named:
            yield ".argv", sys.argv[1:]
        for each in holder.__mro__ if isinstance(holder, type) else [holder]:
            module = each if isinstance(each, ModuleType) else sys.modules.get(each.__module__)
            if self._is_callers(each, getattr(module, "__file__", None) or ""):
                names = sorted(vars(each).keys() & {*self._named, "__call__", "__init__"})
                yield from ((f".{name}", vars(each)[name]) for name in names)

    def _attributes(self, value: Any) -> Iterator[tuple[str, Any]]:
        kind = type(value)
        file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
        if isinstance(value, sqlite3.Connection):
            yield ".file", value.execute("PRAGMA database_list").fetchone()[2]
        elif isinstance(value, argparse.Namespace | SimpleNamespace):
            yield from ((f".{name}", getattr(value, name)) for name in sorted(vars(value)))
        elif self._is_callers(kind, file):
            slots = (n for n in dir(kind) if inspect.ismemberdescriptor(getattr(kind, n, None)))
            for name in sorted({*getattr(value, "__dict__", ()), *slots}):
                yield f".{name}", getattr(value, name, None)
            yield from self._members(kind)
        elif is_frame(value):
            first = value[:1]
            yield "[0]", first.to_csv() if hasattr(first, "to_csv") else str(first.to_pydict())
        elif hasattr(value, "get_secret_value"):
            yield ".secret", value.get_secret_value()
        elif wrapped := getattr(value, "__dict__", {}).get("__wrapped__"):
            yield ".wrapped", wrapped
        else:  # a library's object holds much that differs in every process
            for name in (name for name in _OF_A_CLIENT if name in dir(value)):
                each = getattr(value, name)
                yield f".{name}", str(each) if name.endswith("url") else each

    def _is_callers(self, thing: Any, file: str) -> bool:
        package = _package(thing)
        standard = package in sys.stdlib_module_names and package != "__main__"
        return package == self._package or not (standard or file.startswith(_LIBRARIES))


def _is_from_the_clock(value: Any) -> bool:
    if isinstance(value, int | float):
        return time.time() - _DAY < value < time.time() + _DAY
    if isinstance(value, dt.datetime) and value.microsecond:
        return True
    return time.strftime("%Y-%m-%d") in str(value)


def _package(thing: Any) -> str:
    name = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None)
    return (name or "").partition(".")[0]


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _words(code: CodeType) -> list[object]:
    """Unlike its instructions, they are the same in every version of Python."""
    return [*code.co_names, *(each for each in code.co_consts if isinstance(each, str | int))]
