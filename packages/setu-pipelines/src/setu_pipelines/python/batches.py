"""Whatever a caller gives as data, as batches."""

from __future__ import annotations

import inspect
import weakref
from collections import deque
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from io import IOBase
from itertools import islice
from typing import Any

import setu
from setu_pipelines.python.frames import frame_batches, is_frame
from setu_pipelines.python.members import MemberTypes
from setu_pipelines.python.records import Gatherer
from setu_pipelines.python.values import record_reader

_GIVE = "dicts, dataclasses, pydantic models, lists of those, or frames"


@dataclass
class _Use:
    """What became of an iterator that a call was given."""

    landed: bool = False


_USES: weakref.WeakKeyDictionary[Any, _Use] = weakref.WeakKeyDictionary()
_RECENT: deque[tuple[Any, _Use]] = deque(maxlen=32)
"""For those that cannot be referred to weakly, as `map` and `zip`."""


def _earlier_use(iterator: Any) -> _Use | None:
    with suppress(TypeError):
        if iterator in _USES:
            return _USES[iterator]
    return next((use for each, use in list(_RECENT)[::-1] if each is iterator), None)


class Batches:
    """One pass over the data. It refuses an iterator that would give only a part of its rows."""

    def __init__(
        self, data: Any, limit: int | None = None, members: MemberTypes | None = None
    ) -> None:
        self._members = members
        _require_rows(data)
        self._use, self.one_shot = _Use(), isinstance(data, Iterator)
        earlier = _earlier_use(data) if self.one_shot else None
        ended = inspect.isgenerator(data) and inspect.getgeneratorstate(data) == inspect.GEN_CLOSED
        if ended or (earlier and not earlier.landed):
            raise _spent(data)
        self._batches = self._read(data, limit, must_have_rows=earlier is not None)

    def __iter__(self) -> Iterator[setu.Batch]:
        return self._batches

    def landed(self) -> None:
        """What was taken is in the destination, so a later call may go on with the rest."""
        self._use.landed = True

    def _read(self, data: Any, limit: int | None, must_have_rows: bool) -> Iterator[setu.Batch]:
        if self.one_shot:
            try:
                _USES[data] = self._use
            except TypeError:
                _RECENT.append((data, self._use))
        rows = 0
        enough = None if limit is None else max(limit, 1)  # one row shows the columns
        batches = frame_batches(data, self._members)
        for batch in batches if is_frame(data) else _gathered(data, enough, self._members):
            yield batch
            rows += len(batch) + len(batch.rejected)
            if enough is not None and rows >= enough:
                break
        if must_have_rows and not rows:
            self.landed()
            raise _spent(data)


def _spent(data: Any) -> setu.ConfigError:
    return setu.ConfigError(
        f"this {type(data).__name__} has been read before, and cannot give those rows again; "
        "make it anew"
    )


def _require_rows(data: Any) -> None:
    name = type(data).__name__
    if isinstance(data, AsyncIterable) or inspect.isawaitable(data):
        if not isinstance(data, Iterable) or inspect.isawaitable(data):
            raise setu.ConfigError(
                "setu.copy cannot wait for asynchronous code; gather its rows in a list, "
                "or give a plain generator"
            )
    elif is_frame(data):
        return
    elif isinstance(data, Mapping) or record_reader(data.__class__):
        raise setu.ConfigError(
            f"the source is one {name}; put it in a list if it is a row, "
            "or give pyarrow.table(...) of it if it holds columns"
        )
    elif isinstance(data, IOBase):
        raise setu.ConfigError("the source is an open file; give its path")
    elif not isinstance(data, Iterable) or isinstance(data, str | bytes):
        step = f"give a URL, a path, a frame, or an iterable of {_GIVE}"
        step = "call its collect()" if hasattr(data, "collect") else step
        raise setu.ConfigError(f"cannot copy from {name}; {step}")


def _gathered(
    items: Iterable[Any], most: int | None, members: MemberTypes | None
) -> Iterator[setu.Batch]:
    gatherer = Gatherer(members)
    add = gatherer.add
    for item in islice(_records(items), most):
        if type(item) is not dict:
            if gatherer:
                yield gatherer.take()
            yield from frame_batches(item, members)
        elif add(item):
            yield gatherer.take()
    if gatherer:
        yield gatherer.take()


def _records(items: Iterable[Any], paged: bool = False) -> Iterator[Any]:
    """Dicts and frames."""
    for item in items:
        if type(item) is dict:
            yield item
        elif (reader := _reader(item.__class__)) and type(fields := reader(item)) is dict:
            yield fields
        elif is_frame(item):
            yield item
        elif isinstance(item, list | tuple) and not paged:
            yield from _records(item, paged=True)
        else:
            found = f"a list or tuple of {type(item).__name__}" if paged else type(item).__name__
            raise setu.ConfigError(f"the source gave {found}, which names no columns; give {_GIVE}")


@lru_cache(1024)
def _reader(kind: type) -> Any:
    """A pandas frame has keys too, and is no record."""
    return None if hasattr(kind, "columns") and hasattr(kind, "iloc") else record_reader(kind)
