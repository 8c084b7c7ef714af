"""`setu.copy` and `setu.read`. Given URLs or Python data, they are the work of an installed host.

That host is the one behind the `setu` command, so a call has its state store, history and policies.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from importlib.metadata import entry_points
from typing import Any, Protocol, Self

import pyarrow as pa

from setu.api.copy import copy_configured
from setu.options import Host, Options
from setu.registry.configured import ConfiguredSink, ConfiguredSource
from setu.registry.loading import install_command
from setu.report import Stats
from setu.spi.errors import ConfigError, SetuError


class ArrowStream(Protocol):
    """What `read` gives. Each pass reads the source from its start."""

    schema: pa.Schema

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...

    def __iter__(self) -> Iterator[pa.RecordBatch]: ...

    def read_all(self) -> pa.Table: ...

    def close(self) -> None: ...

    def __enter__(self) -> Self: ...

    def __exit__(self, *exc_info: object) -> None: ...


def copy(
    source: Any,
    sink: Any,
    options: Options | None = None,
    host: Host | None = None,
    **keywords: Any,
) -> Stats:
    """Copy rows, or go on with the same copy if it was left unfinished.

        setu.copy(rows, "postgresql://app@db/shop", to="orders", key="id", mode="upsert")

    `source` is a URL, a path, a frame, an iterable of records, or a function that takes the
    watermark of `cursor`. `sink` is a URL or a path. The keywords are the flags of `setu copy`:
    `stream`, `to`, `mode`, `key`, `cursor`, `where`, `select`, `limit`, `max_rejects` and so on.
    `same_source=True` says that a function is the one that left the watermark, whatever changed.
    If rows are set aside, the others land and `RejectedRowsError` is raised.

    Between a `Registry`'s source and sink, with `options` and `host` and no keywords, it keeps no
    history, and returns a run with rows set aside as "partial".

    A cancelled run returns its partial stats. A failed one raises a `SetuError` that has them as
    `stats`; an error without them means that nothing was touched.
    """
    if isinstance(source, ConfiguredSource) and isinstance(sink, ConfiguredSink) and not keywords:
        return copy_configured(source, sink, options, host)
    if options is not None or host is not None:
        raise ConfigError(
            'give the options as keywords, such as to="orders"; '
            "Options and Host go only with a Registry's source and sink, and no keywords"
        )
    try:
        return _hosted("copy")(source, sink, keywords)  # type: ignore[no-any-return]
    except SetuError as error:
        raise error.with_traceback(None) from None  # its message says it all


def read(source: Any, stream: str | None = None, **keywords: Any) -> ArrowStream:
    """One table, file or query as an Arrow stream, which any frame library takes.

        polars.DataFrame(setu.read("postgresql://app@db/shop", "orders", where="total > 100"))

    The keywords include `where`, `select`, `limit`, `query` and `source_options`.
    """
    try:
        return _hosted("read")(source, {"stream": stream, **keywords})  # type: ignore[no-any-return]
    except SetuError as error:
        raise error.with_traceback(None) from None


@cache
def _hosted(name: str) -> Any:
    for entry in entry_points(group="setu.calls", name=name):
        return entry.load()
    raise ConfigError(
        f"setu.{name} takes URLs, paths and Python data only with setu-pipelines; "
        f"install it with: {install_command('setu-pipelines')}"
    )
