"""A SQL database as a source.

A table with a key is read in key order, so that the last key of any batch is a point to resume at.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa

import setu
from setu_sql import messages
from setu_sql.config import ParallelSourceConfig, RowSecurityConfig, SourceConfig
from setu_sql.connection import Connection
from setu_sql.dialect import Dialect
from setu_sql.pool import Pool
from setu_sql.reads import ColumnRef, Fetched, Key, Select
from setu_sql.source import constraints, cursors, partitions, relay, statements
from setu_sql.source.job_snapshot import JobSnapshot
from setu_sql.source.snapshots import Snapshots
from setu_sql.source.subset.subset import Subset

_FIRST_TURN_ROWS = 4096
_USUAL_COLUMNS = 16
"""A wider row counts as several towards the size of a part."""


@dataclass(frozen=True)
class KeyRange:
    """The keys above `after` and up to `upto`, in one of a stream's parts. None is open."""

    after: Key | None = None
    upto: Key | None = None
    part: int = 0
    parts: int = 1

    @property
    def position(self) -> setu.Position:
        return setu.Position(asdict(self))

    @classmethod
    def at(cls, position: setu.Position | None) -> KeyRange:
        if position is None:
            return cls()
        if position.version != 1:
            raise setu.ConfigError("another version of Setu began this run; use that, or --restart")
        return cls(**position.value)


class SqlSource:
    """Reads the database of a dialect, whose `config` must be a `SourceConfig`."""

    def __init__(self, dialect: Dialect) -> None:
        config: SourceConfig = dialect.config
        self._dialect = dialect
        self._zone = ZoneInfo(config.cursor_zone) if config.cursor_zone else cursors.WESTERNMOST
        self._part_rows = config.part_rows if isinstance(config, ParallelSourceConfig) else None
        self._visible_rows = isinstance(config, RowSecurityConfig) and config.row_security != "stop"
        self._pool = Pool(dialect)
        self._subset = Subset(dialect, self._pool)
        self._snapshots = Snapshots(dialect)
        self._job: JobSnapshot | None = None

    @property
    def dialect(self) -> Dialect:
        return self._dialect

    def test(self) -> None:
        self._pool.run(f"SELECT 1{self._dialect.no_table}")

    def identify(self) -> setu.SystemId | None:
        return self._dialect.identify(self._pool.run)

    def interrupt(self) -> None:
        self._dialect.interrupt()

    def discover(self) -> Sequence[setu.Stream]:
        return self._streams(None)

    def resolve(self, selectors: Sequence[str]) -> Sequence[setu.Stream]:
        return self._streams(selectors)

    def _streams(self, selectors: Sequence[str] | None) -> list[setu.Stream]:
        with self._pool.borrow() as connection:
            wanted = self._find(connection, selectors)
            streams = [self._refine(connection, stream) for stream in wanted]
        return [
            replace(s, fingerprint=f"key {s.key}" if s.key else None, generation=_generation(s))
            for s in streams
        ]

    def _refine(self, connection: Connection, stream: setu.Stream) -> setu.Stream:
        """Rows that a policy hides would be taken for deleted ones."""
        stream = self._subset.describe(connection, self._dialect.refine(connection, stream))
        if self._dialect.has_row_policy(connection, stream):
            stream = replace(stream, warnings=(*stream.warnings, messages.ROW_SECURITY))
        if messages.ROW_SECURITY in stream.warnings and not self._visible_rows:
            return replace(stream, problems=(*stream.problems, messages.HIDDEN_ROWS))
        return stream

    def _find(self, connection: Connection, selectors: Sequence[str] | None) -> list[setu.Stream]:
        def listed(names: set[str] | None) -> list[setu.Stream]:
            found = self._dialect.streams(connection, names)
            return [s for s in found if not s.name.lower().startswith("_setu_")]

        if selectors and not any("*" in selector for selector in selectors):
            # A name may itself hold dots, so any of them could end the namespace.
            bare = {s.split(".", n)[n] for s in selectors for n in range(s.count(".") + 1)}
            with suppress(setu.ConfigError):  # the whole catalog gives a better suggestion
                return setu.select(listed(bare), selectors)
        return listed(None) if selectors is None else setu.select(listed(None), selectors)

    def define(self, definition: str) -> setu.Stream:
        query = statements.one_statement(definition)
        with self._pool.borrow() as connection:
            try:
                with self._dialect.errors():
                    schema = self._dialect.describe_query(connection, query)
            except setu.FatalError as error:
                problem = f"the query must be one valid SELECT statement. {error}"
                raise setu.ConfigError(problem) from error
            problems = [
                f"the query has {count} columns named {name!r}; name each one with AS"
                for name, count in Counter(schema.names).items()
                if count > 1
            ]
            if problems or not schema.names:
                raise setu.ConfigError(*problems or ["the query has no columns; select some"])
            stream = setu.Stream("query", schema, type="query", definition=query)
            return self._refine(connection, stream)

    def view_query(self, namespace: str | None, name: str) -> str | None:
        with self._pool.borrow() as connection:
            return self._dialect.view_query(connection, namespace, name)

    def references(self) -> Sequence[setu.Reference]:
        return constraints.references(self._dialect, self._pool)

    def unique_columns(self) -> set[tuple[str, str]]:
        sql = self._dialect.unique_columns_sql
        return {(table, column) for table, column in self._pool.run(sql)} if sql else set()

    def derived_columns(self) -> list[tuple[tuple[str, str], tuple[str, str]]]:
        sql = self._dialect.derived_columns_sql
        return [((a, b), (c, d)) for a, b, c, d in self._pool.run(sql)] if sql else []

    def plan_parts(self, request: setu.ReadRequest) -> Sequence[setu.Position]:
        stream, cuts = request.stream, list[Key]()
        self._snapshots.reset(stream)
        if self._part_rows and self._can_cut(request) and not self._relays(request):
            columns = max(_USUAL_COLUMNS, len(stream.schema))
            size = max(1, self._part_rows * _USUAL_COLUMNS // columns)
            with self._pool.borrow() as connection:
                cuts += self._dialect.boundaries(connection, stream, size)
        ends = zip([None, *cuts], [*cuts, None], strict=True)
        return [KeyRange(*pair, part, len(cuts) + 1).position for part, pair in enumerate(ends)]

    def _can_cut(self, request: setu.ReadRequest) -> bool:
        # The few rows above a watermark are best found once, by the cursor's index.
        few = request.limit is not None or (request.window and request.window.low is not None)
        return bool(request.stream.key) and not (few or self._subset.covers(request.stream))

    def _relays(self, request: setu.ReadRequest) -> bool:
        """Whether the stream is one part, which several connections read in turn."""
        large = self._part_rows and (request.stream.estimated_rows or 0) >= 2 * self._part_rows
        shares = self._dialect.exports_snapshots and request.readers > 1 and not request.where
        return bool(large and shares and self._can_cut(request))

    @contextmanager
    def hold_snapshot(self, streams: Sequence[setu.Stream]) -> Iterator[setu.HeldSnapshot | None]:
        if self._job or not self._dialect.opens_snapshots:
            yield None
            return
        self._job = JobSnapshot(self._dialect, streams)
        try:
            with closing(self._job) as job:
                yield job
        finally:
            self._job = None

    def read(self, request: setu.ReadRequest) -> Iterator[setu.Batch]:
        stream, keys = request.stream, KeyRange.at(request.position)
        fetch = self._relay if keys.parts == 1 and self._relays(request) else self._fetch
        with closing(fetch(request, keys)) as batches:
            for fetched in batches:
                last = _last_key(fetched, stream.key)
                position = replace(keys, after=last).position if last else None
                yield setu.Batch(fetched.data, position, fetched.rejected, wire=fetched.wire)

    def _fetch(self, request: setu.ReadRequest, keys: KeyRange) -> Generator[Fetched, None, None]:
        """The table's own snapshot is held even beside the job's, for it keeps DDL away."""
        stream, select, job = request.stream, self._select(request, keys), self._job
        with self._dialect.errors(), self._snapshots.shared(stream, keys.part, keys.parts) as own:
            if not (job and job.serves(stream, keys.parts)):
                with self._pool.borrow() as connection:
                    yield from self._dialect.fetch(connection, replace(select, snapshot=own))
            elif select.filtered or request.limit or not self._dialect.reads_in_turns(stream):
                yield from job.fetch(select)
            else:
                yield from self._in_turns(job, request, keys)

    def _relay(self, request: setu.ReadRequest, keys: KeyRange) -> Generator[Fetched, None, None]:
        stream, dialect, job = request.stream, self._dialect, self._job
        assert self._part_rows

        def fetch(after: Key | None, upto: Key | None) -> Generator[Fetched, None, None]:
            select = self._select(request, KeyRange(after, upto))
            if job and job.serves(stream, request.readers):
                yield from job.fetch(select)
            else:
                with self._pool.borrow() as connection:
                    yield from dialect.fetch(connection, replace(select, snapshot=own))

        def key_beyond(after: Key | None, rows: int) -> Key | None:
            select = partitions.key_at(dialect, stream, self._bounds(stream, KeyRange(after)), rows)
            # A read that joins the snapshot gives way to DDL that waits for the snapshot's holder.
            select = replace(select, snapshot=own)
            with self._pool.borrow() as connection:
                found = [_last_key(got, stream.key) for got in dialect.fetch(connection, select)]
            return next(filter(None, found), None)

        with dialect.errors(), self._snapshots.own(stream) as own:
            yield from relay.read(fetch, key_beyond, keys.after, request.readers, self._part_rows)

    def _in_turns(
        self, job: JobSnapshot, request: setu.ReadRequest, keys: KeyRange
    ) -> Generator[Fetched, None, None]:
        """A statement for about a batch at a time, so that other reads get the connection too."""
        limit = min(request.batch_rows, _FIRST_TURN_ROWS)
        while True:
            count = size = 0
            with closing(job.fetch(self._select(replace(request, limit=limit), keys))) as batches:
                for fetched in batches:
                    count, size = count + fetched.data.num_rows, size + fetched.data.nbytes
                    keys = replace(keys, after=_last_key(fetched, request.stream.key) or keys.after)
                    yield fetched
            if count < limit:
                return
            limit = max(1, min(request.batch_rows, request.batch_bytes * count // size))

    def _select(self, request: setu.ReadRequest, keys: KeyRange) -> Select:
        dialect, stream = self._dialect, request.stream
        wanted = {*(request.columns or ()), *stream.key, *(each.column for each in request.where)}
        wanted |= {request.window.column} if request.window else set()
        names = [name for name in stream.schema.names if name in wanted]
        names = names if request.columns and names else stream.schema.names
        columns = [statements.column(dialect, stream, name) for name in names]
        filters = list(statements.filters(dialect, stream, request.window, request.where))
        conditions = self._bounds(stream, keys) + filters
        order = statements.key_order(dialect, stream)

        def sql(output: Callable[[ColumnRef], str]) -> str:
            rows, outputs = self._subset.narrow(stream), map(output, columns)
            return statements.select(dialect, rows, outputs, conditions, order, request.limit)

        return Select(
            sql=sql(dialect.output),
            wire_formats=request.wire_formats,
            with_outputs=sql,
            schema=pa.schema([column.field for column in columns]),
            stream=stream,
            ordered=bool(order),
            filtered=self._subset.covers(stream)
            or bool(request.where or (request.window and request.window.low is not None)),
            batch_rows=request.batch_rows,
            batch_bytes=request.batch_bytes,
        )

    def _bounds(self, stream: setu.Stream, keys: KeyRange) -> list[str]:
        ends = (">", keys.after), ("<=", keys.upto)
        return [statements.key_bound(self._dialect, stream, op, key) for op, key in ends if key]

    def cursor_candidates(self, stream: setu.Stream) -> Sequence[tuple[str, str]]:
        if stream.type in ("view", "query"):
            return cursors.candidates(stream, None)
        with self._pool.borrow() as connection:
            return cursors.candidates(stream, self._dialect.indexed_columns(connection, stream))

    def horizon(self, stream: setu.Stream, window: setu.Window, memo: Any) -> setu.Horizon:
        self._subset.refuse("--cursor")
        self._snapshots.reset(stream)  # an older one would lack rows below the horizon
        if job := self._job:
            job.must_be_newer(stream)
        with self._pool.borrow() as connection:
            return cursors.horizon(self._dialect, connection, stream, window, memo, self._zone)

    def count_behind(self, request: setu.ReadRequest) -> int:
        if job := self._job:
            job.must_be_newer(request.stream)
        with self._pool.borrow() as connection:
            return cursors.count_behind(self._dialect, connection, request)

    def close(self) -> None:
        self._snapshots.close()
        self._pool.close()


def _generation(stream: setu.Stream) -> str:
    """The catalog's own mark of the table, if it has one, with the columns as declared."""
    columns = [(field.name, setu.native_type(field)) for field in stream.schema]
    return sha256(repr((stream.generation, columns)).encode()).hexdigest()[:24]


def _last_key(fetched: Fetched, names: Sequence[str]) -> Key | None:
    data = fetched.data
    if fetched.rejected:
        return None if None in (fetched.last or ()) else fetched.last
    if not data.num_rows or fetched.wire is not None:
        return fetched.last if data.num_rows else None
    key = fetched.last or [setu.to_text(data[name][-1:])[0].as_py() for name in names]
    return None if None in key else key
