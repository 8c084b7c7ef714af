"""`setu.read`: one stream of any source as an Arrow stream."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

import setu
import setu.host
from setu_pipelines.api.pipelines import build
from setu_pipelines.api.runs import runner
from setu_pipelines.documents.keys import is_standard_stream
from setu_pipelines.python import keywords as keys
from setu_pipelines.python.results import counted, html_table
from setu_pipelines.python.session import CallRegistry, in_python_words
from setu_pipelines.python.spool import Spool
from setu_pipelines.workspace import Workspace

_KEYWORDS = {"stream", "query", "where", "select", "limit", "names", "steps", "mask"}
_KEYWORDS |= {"source_options", "batch_rows", "max_rejects"}
_DECLARED = {"table", "view", "materialized view", "query", "file"}
"""The types of stream whose columns are known before their last row is."""
_PASSES = 3


class _Nowhere:
    """A destination to plan against."""

    def test(self) -> None: ...

    def create_or_migrate_schema(self, target: setu.Target) -> None: ...

    def open(self, request: setu.WriteRequest) -> setu.Writer:
        raise setu.FatalError("a read writes nothing")

    def close(self) -> None: ...


_NOWHERE = setu.SinkSpec(
    kind="arrow",
    spi=1,
    display_name="Arrow",
    description="The caller of setu.read.",
    config=setu.Config,
    create=lambda config: None,
    location=None,
)


@dataclass
class _Opened:
    """A source that has been planned, and not yet read."""

    rows: setu.host.ExpectedRows
    workspace: Workspace
    close: Callable[[], None]
    once: bool


def read(source: Any, keywords: Mapping[str, Any]) -> Rows:
    keys.require_known(keywords, _KEYWORDS)
    if not (keys.is_location(source) or isinstance(source, setu.ConfiguredSource)):
        raise setu.ConfigError(f"cannot read from {type(source).__name__}; give a URL or a path")
    registry = CallRegistry.discover()
    place = registry.lend_source(source) if isinstance(source, setu.ConfiguredSource) else source
    definition = keys.definition(place, None, keywords)

    def open_source() -> _Opened:
        with ExitStack() as stack:
            workspace = stack.enter_context(Workspace(registry=registry))
            with in_python_words(workspace):
                pipeline = build(workspace, definition)
                workspace.hook.setu_check_caller(workspace=workspace, pipeline=pipeline)
                opened = stack.enter_context(runner(workspace).open_source(pipeline))
                names = [s.qualified_name for s in _chosen(opened, keywords)]
                if len(names) > 1:
                    raise setu.ConfigError(
                        f"the source has {len(names)} streams; name one as the second argument: "
                        f"{setu.suggest('', names)}"
                    )
                nowhere = setu.ConfiguredSink(_NOWHERE, setu.Config(), _Nowhere())
                [rows] = setu.host.expected_rows(opened, nowhere, pipeline.options)
            once = is_standard_stream(pipeline.endpoints["source"])
            return _Opened(rows, workspace, stack.pop_all().close, once)

    return Rows(open_source)


def _chosen(source: setu.ConfiguredSource, keywords: Mapping[str, Any]) -> list[setu.Stream]:
    stream = keywords.get("stream")
    if not isinstance(stream, str | None):
        raise setu.ConfigError("setu.read gives one stream; name it as text")
    if keywords.get("query") or (stream and not stream.startswith("!") and "*" not in stream):
        return []
    return list(source.streams([stream] if stream else []))


class Rows:
    """Each pass over it reads the source from its start, and closes the connection at its end."""

    def __init__(self, open_source: Callable[[], _Opened]) -> None:
        self._open, self._lock = open_source, threading.Lock()
        self._held = held = ExitStack()
        self._finalizer = weakref.finalize(self, held.close)
        self._unread: list[_Opened] = [first := open_source()]
        held.callback(first.close)
        self._spool: Spool | None = None
        self._once, plan = first.once, first.rows.plan
        of = first.rows.source.capability
        documents = [of(setu.VerbatimSource), of(setu.BookmarkSource)]
        if any(documents) or plan.source.type not in _DECLARED:
            with closing(self._unread.pop()), in_python_words(first.workspace):
                self._spool = held.enter_context(closing(_read_whole(first.rows)))
        self.name: str = plan.source.name
        self.schema: pa.Schema = first.rows.plan.target.schema

    def __arrow_c_schema__(self) -> Any:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        reader = pa.RecordBatchReader.from_batches(self.schema, iter(self))
        return reader.__arrow_c_stream__(requested_schema)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return self._batches()

    def read_all(self) -> pa.Table:
        return pa.Table.from_batches(list(self), self.schema)

    def _batches(self) -> Generator[pa.RecordBatch, None, None]:
        self._require_open()
        if self._spool:
            for batch in self._spool.read(1 << 16, 4 << 20):
                yield setu.fit_batch(batch.data, self.schema)[0]
                self._require_open()
            return
        with self._lock:
            opened = self._unread.pop() if self._unread else None
        if opened is None and self._once:
            raise setu.ConfigError("standard input has been read before")
        opened = opened or self._open()
        with closing(opened), in_python_words(opened.workspace):
            if not opened.rows.plan.target.schema.equals(self.schema):
                raise setu.FatalError(f"the columns of {self.name} have changed; read it anew")
            with closing(_whole_rows(opened.rows)) as batches:
                self._held.callback(_end, weakref.ref(batches), weakref.ref(opened))
                for data in batches:
                    yield data
                    self._require_open()

    def _require_open(self) -> None:
        if not self._finalizer.alive:
            raise setu.FatalError("the read was closed")

    def close(self) -> None:
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _columns(self) -> list[tuple[str, str]]:
        return [(f.name, setu.logical_type(f) or setu.type_name(f.type)) for f in self.schema]

    def __repr__(self) -> str:
        lines = [f"{self.name}: an Arrow stream of {counted(len(self.schema), 'column')}"]
        return "\n".join([*lines, *(f"  {name}: {kind}" for name, kind in self._columns())])

    def _repr_html_(self) -> str:
        return html_table((self.name, "type"), self._columns())


def _end(*references: Callable[[], Any]) -> None:
    """Close what a pass that was left midway still holds."""
    for each in filter(None, (reference() for reference in references)):
        with suppress(ValueError):  # another thread is reading, and stops at its next batch
            each.close()


def _whole_rows(rows: setu.host.ExpectedRows) -> Generator[pa.RecordBatch, None, None]:
    """A stream has no place for a rejected row, so one more than `max_rejects` ends it."""
    allowed, rejected = rows.run.max_rejects or 0, 0
    if isinstance(allowed, str):
        raise setu.ConfigError("a read takes max_rejects as a count, and not as a share")
    with closing(rows.read()) as batches:
        for batch in batches:
            if (rejected := rejected + len(batch.rejected)) > allowed:
                first = batch.rejected[0]
                raise setu.RejectedRowsError(
                    f"a row cannot be read: {'; '.join(first.reasons)}; "
                    "mend it, or leave such rows out with max_rejects="
                ).at("read", rows.plan.source.qualified_name)
            if len(batch):
                yield batch.data


def _read_whole(rows: setu.host.ExpectedRows) -> Spool:
    """An Arrow stream cannot gain a column, and documents show theirs only as they are read."""
    for passes_left in reversed(range(_PASSES)):
        with ExitStack() as stack:
            spool, known = stack.enter_context(closing(Spool())), rows.plan.target.schema
            try:
                for data in _whole_rows(rows):
                    spool.add(setu.Batch(data))
            except setu.TransientError:
                if not passes_left or rows.plan.target.schema.equals(known):
                    raise
            else:
                stack.pop_all()
                break
    return spool
