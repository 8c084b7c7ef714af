"""Reading a stream more than once from a source that may give its rows only once.

A source with only the base methods can be a wrapper around one iterator. Its first batches are
kept, so that another read goes on with the same iterator. Where that is not possible, the source
has to show that it starts again.
"""

from __future__ import annotations

import threading
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from setu.extract.pacing import read_ahead
from setu.record.model import Batch, Stream
from setu.registry.configured import ConfiguredSource
from setu.spi.errors import FatalError
from setu.spi.source import (
    BookmarkSource,
    DropSource,
    IncrementalSource,
    RateLimited,
    ReadRequest,
    ResumePlanner,
    Window,
)

_KEPT_BYTES = 16 << 20
_OPEN_PEEKS, _SAMPLE_ROWS = 16, 1000
_ONCE = (
    "the source gives its rows only once, and some had been taken before it had to be read again; "
    "make the source anew, and give the same command"
)


class Recording:
    """One call of `read`, on a thread of its own. `doubtful` if an earlier one's rows were lost."""

    def __init__(self, source: ConfiguredSource, request: ReadRequest, doubtful: bool) -> None:
        self.request, self.has_rows, self.whole = request, doubtful, True
        self._source, self._doubtful = source, doubtful
        self._batches = read_ahead(read_batches(source, request), depth=1)
        self._kept: list[Batch] = []
        self._size, self._ended, self._closed = 0, False, False
        self._lock = threading.Lock()

    def play(self) -> Generator[Batch, None, None]:
        at = 0
        while not self._closed:
            with self._lock:
                if at == len(self._kept) and not self._closed:
                    if self._ended:
                        return
                    if not self.whole:
                        self._kept, at = [], 0
                    self._fetch()
                batch = self._kept[at] if at < len(self._kept) else None
            if batch is not None:
                at += 1
                yield batch
        raise FatalError("the read was closed")

    def _fetch(self) -> None:
        try:
            batch = next(self._batches, False)
            if batch is False and self._doubtful and not self._starts_again():
                raise FatalError(_ONCE)
        except BaseException:
            self.whole, self._ended = False, True
            raise
        self._ended = batch is False
        if isinstance(batch, Batch):
            self._kept.append(batch)
            self.has_rows = self.has_rows or len(batch) > 0
            self._size += len(batch.wire.content) if batch.wire else batch.data.nbytes
            self.whole = self.whole and self._size <= _KEPT_BYTES

    def _starts_again(self) -> bool:
        """An iterator that has come to its end gives nothing more."""
        with closing(read_batches(self._source, replace(self.request, window=None))) as batches:
            return any(map(len, batches))

    def answers(self, request: ReadRequest) -> bool:
        formats = set(self.request.wire_formats) <= set(request.wire_formats)
        return self.whole and formats and _covers(self.request.window, request.window)

    def close(self) -> None:
        self._closed, self.whole = True, False
        with self._lock:
            self._batches.close()
            self._kept = []


class Reader:
    """Reads one stream for one run, as often as the run needs."""

    def __init__(self, source: ConfiguredSource) -> None:
        self._source = source
        self._recording: Recording | None = None

    def read(self, request: ReadRequest) -> Generator[Batch, None, None]:
        source = self._source
        if can_reread(source):
            return read_batches(source, request)
        earlier = self._recording or source.peeks.pop(_name(request.stream), None)
        if isinstance(earlier, Recording) and request.position is None and earlier.answers(request):
            self._recording = earlier
        else:
            if earlier:
                earlier.close()
            lost = isinstance(earlier, Recording) and earlier.has_rows and request.position is None
            self._recording = Recording(source, request, lost)
            self._recording.whole = request.position is None
        return self._recording.play()

    def close(self) -> None:
        if self._recording:
            self._recording.close()


def read_once(source: ConfiguredSource, request: ReadRequest) -> Generator[Batch, None, None]:
    """In place of the plugin's `read`, for a stream that planning may have peeked at."""
    with closing(Reader(source)) as reader:
        yield from reader.read(request)


def peek(source: ConfiguredSource, stream: Stream, rows: int | None = None) -> Batch | None:
    """The stream's first batch that has rows. The next `Reader` of it gets that batch too."""
    request, name = ReadRequest(stream=stream), _name(stream)
    if can_reread(source):
        batches = read_batches(source, replace(request, limit=rows))
    else:
        if earlier := source.peeks.pop(name, None):  # its rows may be out of date by now
            earlier.close()
        lost = isinstance(earlier, Recording) and earlier.has_rows
        recording = source.peeks[name] = Recording(source, request, lost)
        batches = recording.play()
    first = next((batch for batch in batches if batch.data.num_rows), None)
    batches.close()
    if name in source.peeks and (first is None or len(source.peeks) > _OPEN_PEEKS):
        source.peeks[name].close()
    return first


def first_rows(source: ConfiguredSource, stream: Stream) -> pa.RecordBatch | None:
    """As `peek`, but the source is asked only once."""
    if (name := _name(stream)) not in source.samples:
        if isinstance(earlier := source.peeks.get(name), Recording) and earlier.whole:
            first = next((batch for batch in earlier.play() if len(batch)), None)
        else:
            first = peek(source, stream, _SAMPLE_ROWS)
        if first is None:
            return None
        source.samples[name] = pa.concat_batches([first.data[:_SAMPLE_ROWS]])  # frees the rest
    return source.samples[name]


def can_reread(source: ConfiguredSource) -> bool:
    """A source with these capabilities asks a system for its rows."""
    asking = ResumePlanner, IncrementalSource, RateLimited, DropSource, BookmarkSource
    return any(map(source.capability, asking))


def _name(stream: Stream) -> str:
    return stream.definition or stream.qualified_name


def read_batches(source: ConfiguredSource, request: ReadRequest) -> Generator[Batch, None, None]:
    yield from source.plugin.read(request)


def _covers(read: Window | None, wanted: Window | None) -> bool:
    if read is None or read.low is None:
        return True
    return bool(wanted and wanted.low is not None and pc.less_equal(read.low, wanted.low).as_py())
