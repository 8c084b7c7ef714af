"""The SQL sink: every write mode, with checkpoints in the rows' own transaction."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property

import setu
from setu_sql.config import SchemaSinkConfig, SinkConfig
from setu_sql.dialect import Dialect, Session
from setu_sql.pool import Pool
from setu_sql.schema import TableName
from setu_sql.sink.checkpoints import Checkpoints
from setu_sql.sink.evidence import keeping
from setu_sql.sink.evidence.lookups import Finder
from setu_sql.sink.evidence.samples import decode
from setu_sql.sink.finalizing import finalize
from setu_sql.sink.layout import Layout, staging_name
from setu_sql.sink.migration import (
    add_indexes,
    define_prerequisites,
    drop,
    is_worth_indexing,
    lacking_indexes,
    migrate,
)
from setu_sql.sink.planning import plan
from setu_sql.sink.writer import SqlWriter


class SqlSink:
    """Writes to the database of a dialect, whose `config` must be a `SinkConfig`."""

    def __init__(self, dialect: Dialect) -> None:
        config: SinkConfig = dialect.config
        self._dialect, self._local = dialect, config.checkpoints == "local"
        self._own_namespace = (
            config.checkpoint_schema if isinstance(config, SchemaSinkConfig) else None
        )
        self._pool = Pool(dialect)
        self._closing = ExitStack()
        self._mutex = threading.RLock()
        self._opened = False
        self._sound: set[str] = set()
        """The scopes whose samples this run has found to hold, or has begun anew."""

    def test(self) -> None:
        if self._dialect.exists():
            with self._pool.session() as session:
                self._dialect.find_tables(session, staging_name(""))

    def identify(self) -> setu.SystemId | None:
        return self._dialect.identify(self._pool.run)

    def interrupt(self) -> None:
        self._dialect.interrupt()

    def plan_target(self, target: setu.Target) -> setu.TargetPlan:
        if not self._dialect.exists():
            planned = plan(self._dialect, None, self._layout(target))
        else:
            layout, checkpoints = self._layout(target), self._checkpoints
            with self._pool.session() as session:
                planned = plan(self._dialect, session, layout)
                problems = () if self._local else checkpoints.problems(session)
            planned = replace(planned, problems=(*planned.problems, *problems))
        return replace(planned, guarantee="at-least-once") if self._local else planned

    def check_target(self, target: setu.Target) -> str | None:
        self._sound.discard(target.scope)
        if self._local or not self._dialect.exists():
            return None
        layout, checkpoints, loss = self._layout(target), self._checkpoints, None
        with self._pool.session() as session:
            evidence = decode(checkpoints.own_entries(session, target.scope).get(keeping.ENTRY))
            if target.replace and self._dialect.describe_table(session, layout.staging):
                evidence = None  # it is about rows that are yet to be replaced
            if evidence and (evidence.commits or evidence.rows is not None):
                table = self._dialect.describe_table(session, layout.name)
                if table is None:
                    return "was dropped"
                indexed = table.is_indexed([term.name for term in evidence.locator])
                if steer := self._dialect.join_settings(indexed):
                    session.run(self._dialect.begin([]))
                    session.run(steer)
                loss = Finder(self._dialect, session, table).loss(evidence, layout)
                if steer:
                    session.connection.rollback()
        if loss is None:
            self._sound.add(target.scope)
        return loss

    def create_or_migrate_schema(self, target: setu.Target) -> None:
        self._open_for_writing()
        layout = self._layout(target)
        # Other streams may wait for the same schema or type, so these commit on their own.
        with self._transaction(target) as session:
            begins = target.token is not None and not (target.resume or target.changes)
            sound = target.scope in self._sound
            if begins:  # before any DDL, which may let go of the fence
                sound = sound and bool(self._dialect.describe_table(session, layout.name))
                stored = self._checkpoints.own_entries(session, target.scope)
                self._checkpoints.put(session, target.scope, keeping.begin(layout, stored, sound))
            table = define_prerequisites(self._dialect, session, layout)
        self._sound.add(target.scope)
        with self._transaction(target) as session:
            table = migrate(self._dialect, session, layout, table)
        if is_worth_indexing(layout, table) and (indexes := lacking_indexes(layout, table)):
            # This user may not be allowed to, and the copy is then only slower.
            with suppress(setu.FatalError), self._transaction(target) as session:
                add_indexes(self._dialect, session, table, indexes)

    def open(self, request: setu.WriteRequest) -> SqlWriter:
        self._open_for_writing()
        layouts = [self._layout(target) for target in request.targets]
        return SqlWriter(self._dialect, self._pool, self._checkpoints, layouts)

    def finalize(self, request: setu.FinalizeRequest) -> None:
        target, checkpoint, checkpoints = request.target, request.checkpoint, self._checkpoints
        layout = self._layout(target)
        with self._transaction(target) as session:
            if checkpoint and (checkpoint.scope, checkpoint.token) != (target.scope, target.token):
                checkpoints.store(session, checkpoint)
                checkpoint = None
            entries = dict(checkpoint.entries) if checkpoint else {}
            discard, spare = request.discard, request.protected_keys
            table, changed = finalize(self._dialect, session, layout, discard, spare)
            finder = Finder(self._dialect, session, table)
            keeps_rows = table.ours if table.keeps_rows is None else table.keeps_rows
            if keeps_rows and finder.was_emptied(layout, request):
                raise setu.LostRowsError(
                    f"{layout.name} lost rows while they were being loaded; add --full-refresh to "
                    "copy everything again, or --landing-table once if they are removed on purpose"
                )
            if target.token is not None:
                stored = checkpoints.own_entries(session, target.scope)
                entries |= keeping.finish(finder, layout, stored, discard, changed)
            checkpoints.put(session, target.scope, entries)
            if target.replace or layout.notes_keys(table):
                drop(session, layout.staging)  # last, as in some databases it commits

    def claim(self, scopes: Sequence[str]) -> Mapping[str, int]:
        self._open_for_writing()
        return self._checkpoints.claim(scopes)

    def release(self, scopes: Sequence[str]) -> None:
        self._sound.difference_update(scopes)
        if self._opened:
            self._checkpoints.release(scopes)

    def load(self, scopes: Sequence[str]) -> Mapping[str, Mapping[str, bytes]]:
        return self._checkpoints.load(scopes) if self._dialect.exists() else {}

    def save(self, checkpoints: Sequence[setu.Checkpoint]) -> None:
        self._checkpoints.save(checkpoints)

    def purge(self, before: datetime, unless: str) -> int:
        return self._checkpoints.purge(before, unless) if self._dialect.exists() else 0

    def close(self) -> None:
        self._pool.close()
        self._closing.close()

    @cached_property
    def _default_namespace(self) -> str | None:
        if not self._dialect.exists():
            return None
        with self._pool.session() as session:
            return session.dialect.default_namespace(session.connection)

    @property
    def _checkpoints(self) -> Checkpoints:
        with self._mutex:  # two of them would not know each other's claims
            return self._first_checkpoints

    @cached_property
    def _first_checkpoints(self) -> Checkpoints:
        namespace = self._own_namespace or self._default_namespace
        checkpoints = Checkpoints(self._dialect, self._pool, namespace)
        self._closing.callback(checkpoints.close)
        return checkpoints

    def _layout(self, target: setu.Target) -> Layout:
        default = self._default_namespace
        namespace = default and (target.stream.namespace or default)
        staging = TableName(self._own_namespace or namespace, staging_name(target.scope))
        return Layout(target, TableName(namespace, target.stream.name), staging)

    def _open_for_writing(self) -> None:
        with self._mutex:
            if not self._opened:
                with self._pool.session() as session:
                    if restore := self._dialect.before_writing(session):
                        self._closing.callback(restore)
                self._opened = True

    @contextmanager
    def _transaction(self, target: setu.Target) -> Iterator[Session]:
        """A transaction that only the holder of the target's latest token can begin."""
        checkpoints = self._checkpoints
        with self._pool.session() as session:
            session.run(self._dialect.begin([] if target.token is None else [target.scope]))
            if target.token is not None:
                checkpoints.fence(session, target.scope, target.token)
            yield session
            session.connection.commit()
