"""One connection's transactions: rows for one or several targets, committed with a checkpoint."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import setu
from setu_sql.pool import Pool
from setu_sql.schema import Table, TableName
from setu_sql.sink.checkpoints import CheckpointTables, tokens_of
from setu_sql.sink.last_step.finalize import finalize
from setu_sql.sink.layout import TargetLayout
from setu_sql.sink.loader import Loader
from setu_sql.sink.samples.tracking import ReadEntries


class SqlWriter:
    """Each `write` costs a few statements, so many small changes should come as one batch."""

    def __init__(
        self,
        pool: Pool,
        checkpoints: CheckpointTables,
        targets: Sequence[tuple[TargetLayout, tuple[Table, Table | None] | None]],
    ) -> None:
        self._checkpoints = checkpoints
        self._tokens = tokens_of(*(layout.target for layout, _ in targets))
        self._began: datetime | None = None
        self._loaders: dict[str, Loader] = {}
        names = [layout.name for layout, _ in targets]
        with ExitStack() as stack:
            session = self._session = stack.enter_context(pool.session())
            for layout, tables in targets:
                load = partial(checkpoints.own_entries, session, layout.target.scope)
                name = layout.target.stream.qualified_name
                self._loaders[name] = self._loader(layout, tables, load, names)
            self._borrowed: ExitStack | None = stack.pop_all()

    def _loader(
        self,
        layout: TargetLayout,
        tables: tuple[Table, Table | None] | None,
        load: ReadEntries,
        names: Collection[TableName],
    ) -> Loader:
        return Loader(self._session, layout, tables, load, names)

    def write(self, batch: setu.Batch) -> setu.Written:
        name = next(iter(self._loaders)) if len(self._loaders) == 1 else batch.stream
        if name not in self._loaders:
            raise setu.FatalError(f"changes came for {name}, which is not a target of this writer")
        target = self._loaders[name].layout.target
        with self._transaction() as began:
            self._watch(self._loaders[name])
            return self._loaders[name].write(batch, began if target.changes else target.started_at)

    def check(self, batch: setu.Batch) -> Sequence[setu.Refusal]:
        return self._loaders[batch.stream or next(iter(self._loaders))].check(batch.data)

    def mark(self, streams: Collection[str]) -> Callable[[], None] | None:
        if self._session.dialect.savepoint is None:
            return None
        with self._transaction():
            for name in streams:
                self._watch(self._loaders[name])
            steps = [self._loaders[name].mark() for name in streams]
            steps.append(self._session.outer_savepoint())

        def undo() -> None:
            with self._transaction():
                for step in steps:
                    step()

        return undo

    def wire_formats(self) -> Sequence[str]:
        [loader] = self._loaders.values()
        return loader.wire_formats()

    def write_wire(self, batch: setu.Batch) -> bool:
        [loader] = self._loaders.values()
        with self._transaction():
            self._watch(loader)
            return loader.write_wire(batch)

    def commit(self, checkpoint: setu.Checkpoint | None) -> None:
        watching = [loader for loader in self._loaders.values() if loader.is_watching]
        targets = (loader.layout.target for loader in watching)
        tokens = tokens_of(checkpoint, *targets) if checkpoint else self._tokens
        with self._transaction():
            self._checkpoints.fence(self._session, tokens)
            entries = {checkpoint.scope: dict(checkpoint.entries)} if checkpoint else {}
            for loader in watching:
                entries.setdefault(loader.layout.target.scope, {}).update(loader.samples())
            self._checkpoints.put(self._session, entries)
            for loader in self._loaders.values():
                loader.advance_sequences()
            self._session.connection.commit()
        self._began = None

    def finalize(self, request: setu.FinalizeRequest) -> None:
        [loader] = self._loaders.values()
        layout = replace(loader.layout, target=request.target)
        with self._transaction():
            finalize(self._session, self._checkpoints, [(layout, request)], loader)
        self._began = None

    def close(self) -> None:
        borrowed, self._borrowed = self._borrowed, None
        if borrowed is None:
            return
        # A connection that fails here is closed, which discards just as much.
        with suppress(setu.SetuError), borrowed:
            self._session.connection.rollback()
            self._close_tables()

    def _close_tables(self) -> None:
        for loader in self._loaders.values():
            loader.close()

    def _watch(self, loader: Loader) -> None:
        """A foreign key may pass a change on to another of the targets."""
        if loader.watch():
            for other in self._loaders.values():
                if any(other.table.name.name in name for name in loader.table.referenced_by):
                    self._watch(other)

    @contextmanager
    def _transaction(self) -> Iterator[datetime]:
        """After an error the writer is closed, so that no later commit can store half an epoch."""
        if self._borrowed is None:
            raise setu.FatalError("this writer is closed")
        try:
            with self._borrowed as borrowed:
                if self._began is None:
                    self._session.begin(self._tokens)
                    self._began = datetime.now(UTC)
                yield self._began
                self._borrowed = borrowed.pop_all()
        except BaseException as error:
            self._borrowed = None
            if isinstance(error, setu.SetuError):  # a successor ends our session, drops our staging
                self._checkpoints.raise_if_fenced(self._tokens)
            raise
