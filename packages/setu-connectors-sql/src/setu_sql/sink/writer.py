"""One connection's transactions: rows for one or several targets, committed with a checkpoint."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial

import setu
from setu_sql.dialect import Dialect
from setu_sql.pool import Pool
from setu_sql.sink.checkpoints import Checkpoints
from setu_sql.sink.layout import Layout
from setu_sql.sink.loader import Loader


class SqlWriter:
    """Each `write` costs a few statements, so many small changes should come as one batch."""

    def __init__(
        self, dialect: Dialect, pool: Pool, checkpoints: Checkpoints, layouts: Sequence[Layout]
    ) -> None:
        self._dialect, self._checkpoints = dialect, checkpoints
        self._targets = {layout.target.stream.qualified_name: layout.target for layout in layouts}
        self._tokens = {t.scope: t.token for t in self._targets.values() if t.token is not None}
        self._began: datetime | None = None
        with ExitStack() as stack:
            self._session = stack.enter_context(pool.session())
            self._loaders = {
                name: Loader(
                    dialect,
                    self._session,
                    layout,
                    partial(checkpoints.own_entries, self._session, layout.target.scope),
                )
                for name, layout in zip(self._targets, layouts, strict=True)
            }
            self._borrowed: ExitStack | None = stack.pop_all()

    def write(self, batch: setu.Batch) -> setu.Written:
        name = next(iter(self._targets)) if len(self._targets) == 1 else batch.stream
        if name not in self._targets:
            raise setu.FatalError(f"changes came for {name}, which is not a target of this writer")
        target = self._targets[name]
        with self._transaction() as began:
            self._watch(self._loaders[name])
            return self._loaders[name].write(batch, began if target.changes else target.started_at)

    def wire_formats(self) -> Sequence[str]:
        [loader] = self._loaders.values()
        return loader.wire_formats()

    def write_wire(self, batch: setu.Batch) -> bool:
        [loader] = self._loaders.values()
        with self._transaction():
            self._watch(loader)
            return loader.write_wire(batch)

    def commit(self, checkpoint: setu.Checkpoint | None) -> None:
        with self._transaction():
            tokens = {checkpoint.scope: checkpoint.token} if checkpoint else self._tokens
            for scope, token in tokens.items():
                self._checkpoints.fence(self._session, scope, token)
            entries = {checkpoint.scope: dict(checkpoint.entries)} if checkpoint else {}
            for name, loader in self._loaders.items():
                scope = self._targets[name].scope
                if loader.is_watching and (samples := loader.samples()):
                    if scope not in tokens:
                        self._checkpoints.fence(self._session, scope, self._tokens[scope])
                    entries.setdefault(scope, {}).update(samples)
            for scope, each in entries.items():
                self._checkpoints.put(self._session, scope, each)
            self._session.connection.commit()
        self._began = None

    def close(self) -> None:
        borrowed, self._borrowed = self._borrowed, None
        if borrowed is None:
            return
        # A connection that fails here is closed, which discards just as much.
        with suppress(setu.SetuError), borrowed:
            self._session.connection.rollback()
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
                    self._session.run(self._dialect.begin(list(self._tokens)))
                    self._began = datetime.now(UTC)
                yield self._began
                self._borrowed = borrowed.pop_all()
        except BaseException as error:
            self._borrowed = None
            if isinstance(error, setu.SetuError):  # a successor ends our session, drops our staging
                self._checkpoints.raise_if_fenced(self._tokens)
            raise
