"""The second half of a staged copy: a source that has a read extracted, and serves the blobs.

The run around it is the one that a direct copy makes, and its checkpoint holds the source's own
positions. So staged files are only a cache: whatever is missing is extracted again, and any job or
`setu run` can finish what another began.
"""

from __future__ import annotations

import json
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

import setu
from setu_pipelines.store import digest
from setu_server.worker.staging import legacy
from setu_server.worker.staging.areas import StagingArea, remove
from setu_server.worker.staging.encryption import BatchCipher
from setu_server.worker.staging.extraction import Parts

log = logging.getLogger(__name__)

_Capability = TypeVar("_Capability")
Extractor = Callable[[setu.ReadRequest, Parts, str, threading.Event], None]
"""Fills the parts' folders under a key, and stops when the event is set."""


@dataclass(frozen=True)
class StagedSource(setu.ConfiguredSource):
    """`origin` with a `StagedReader` as its plugin, and with the same capabilities."""

    origin: setu.ConfiguredSource
    label: str
    """Its identity."""

    @property
    def identity(self) -> str:
        return self.label

    def capability(self, protocol: type[_Capability]) -> _Capability | None:
        found = self.origin.capability(protocol)
        return found and (super().capability(protocol) or found)


class StagedReader:
    """Stages a read of more than `most_direct` rows; if that is None, any read.

    With `ahead`, a stream's parts are all extracted when the first is read, which frees the source.
    """

    def __init__(
        self,
        registry: setu.Registry,
        origin: Any,
        extract: Extractor,
        area: StagingArea,
        cancel: threading.Event,
        *,
        most_direct: int | None,
        ahead: bool,
        legacy_root: str,
    ) -> None:
        self._registry, self._origin, self._extract, self._area = registry, origin, extract, area
        self._most_direct, self._ahead, self._legacy_root = most_direct, ahead, legacy_root
        self._stop = _LinkedEvent(cancel)
        self._remaining: dict[str, int | None] = {}
        self._unstaged: dict[str, list[setu.Position]] = {}
        self._known: dict[str, dict[str, tuple[str, setu.Position | None]]] = defaultdict(dict)
        """By stream, where the source's positions lie in blobs. They outlast a wider schema."""
        self._extracting: dict[str, threading.Lock] = defaultdict(threading.Lock)

    def test(self) -> None:
        self._origin.test()

    def discover(self) -> Sequence[setu.Stream]:
        return [*self._origin.discover()]

    def cursor_candidates(self, stream: setu.Stream) -> Sequence[tuple[str, str]]:
        return [*self._origin.cursor_candidates(stream)]

    def horizon(self, stream: setu.Stream, window: setu.Window, memo: Any) -> setu.Horizon:
        found: setu.Horizon = self._origin.horizon(stream, window, memo)
        self._remaining[stream.qualified_name] = found.remaining
        return found

    def plan_parts(self, request: setu.ReadRequest) -> Sequence[setu.Position]:
        self._forget(request.stream)
        # Parts are what is staged ahead and kept for a retry, however many writers there are.
        starts = [*self._origin.plan_parts(replace(request, readers=1))]
        self._unstaged[request.stream.qualified_name] = starts if self._ahead else []
        return starts

    def read(self, request: setu.ReadRequest) -> Iterator[setu.Batch]:
        if request.position and request.position.version == legacy.POSITION:
            yield from legacy.read(self._registry, self._legacy_root, request)
            return
        if request.position is None:
            self._forget(request.stream)
        if self._goes_direct(request):
            yield from self._origin.read(request)
            return
        known = self._known[request.stream.qualified_name]
        folder, start = known.get(_text(request.position)) or (self._stage(request), None)
        cipher = BatchCipher(self._area.key)
        try:
            with self._registry.source({"kind": "blob", "path": folder}) as blobs:
                inner = setu.ReadRequest(stream=blobs.discover()[0], position=start, batch_rows=1)
                for staged in blobs.plugin.read(inner):
                    batch = cipher.unpack(staged.data.to_pylist()[0])
                    if batch.position:
                        known[_text(batch.position)] = folder, staged.position
                    yield batch
        except (setu.ConfigError, setu.FatalError) as error:
            if not isinstance(error.__cause__, FileNotFoundError) and self._is_whole(folder):
                raise
            known.clear()
            remove(folder)
            raise setu.TransientError(
                f"files staged in {folder} have expired or were deleted, so it extracts again"
            ) from error

    def close(self) -> None:
        """Waits for extracts to stop, so that none writes after its folder is cleared."""
        self._stop.set()
        for lock in list(self._extracting.values()):
            with lock:
                pass

    def _goes_direct(self, request: setu.ReadRequest) -> bool:
        """So does a stream whose size the source cannot tell."""
        stream = request.stream
        rows = self._remaining.get(stream.qualified_name, stream.estimated_rows) or 0
        rows = rows if request.limit is None else min(rows, request.limit)
        return self._most_direct is not None and rows <= self._most_direct

    def _forget(self, stream: setu.Stream) -> None:
        """A pass begins, and must not load what was extracted before it."""
        with self._extracting[stream.qualified_name]:
            self._unstaged.pop(stream.qualified_name, None)
            self._known[stream.qualified_name].clear()
            if self._area.exists():
                remove(f"{self._area.folder}/{digest(stream.qualified_name)}")

    def _stage(self, request: setu.ReadRequest) -> str:
        name, folder = request.stream.qualified_name, self._folder(request, request.position)
        with self._extracting[name]:
            parts: dict[str, setu.Position | None]
            parts = {self._folder(request, each): each for each in self._unstaged.get(name, ())}
            if parts or not self._is_whole(folder):
                parts.setdefault(folder, request.position)
                self._extract(replace(request, position=None), parts, self._area.key, self._stop)
                self._unstaged.pop(name, None)
                self._known[name] |= {_text(at): (path, None) for path, at in parts.items() if at}
                log.info("staged", extra={"job": self._area.job, "stream": name})
        return folder

    def _folder(self, request: setu.ReadRequest, start: setu.Position | None) -> str:
        stream = request.stream
        asked = stream.schema.types, request.columns, request.window, request.where, request.limit
        part = digest(stream.fingerprint, asked, request.others, _text(start))
        return f"{self._area.folder}/{digest(stream.qualified_name)}/{part}/"

    def _is_whole(self, folder: str) -> bool:
        try:
            with self._registry.source({"kind": "blob", "path": folder}) as blobs:
                blobs.test()
        except setu.ConfigError:
            return False
        return True


def _text(position: setu.Position | None) -> str:
    return json.dumps(position and asdict(position))


class _LinkedEvent(threading.Event):
    """Also set while `other` is. Extracts only ask, and never wait on it."""

    def __init__(self, other: threading.Event) -> None:
        super().__init__()
        self._other = other

    def is_set(self) -> bool:
        return super().is_set() or self._other.is_set()
