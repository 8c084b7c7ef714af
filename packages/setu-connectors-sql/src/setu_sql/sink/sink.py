"""The SQL sink: every write mode, with checkpoints in the rows' own transaction."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import datetime
from functools import cache, cached_property

import setu
from setu_sql.config import SchemaSinkConfig, SinkConfig
from setu_sql.dialect import Dialect, Session
from setu_sql.pool import Pool
from setu_sql.schema import Table, TableName
from setu_sql.sink.checkpoints import CheckpointTables, tokens_of
from setu_sql.sink.last_step.finalize import finalize
from setu_sql.sink.layout import TargetLayout, staging_name
from setu_sql.sink.migration import (
    add_indexes,
    is_worth_indexing,
    lacking_indexes,
    migrate,
    new_fields,
)
from setu_sql.sink.plan import plan_name, plan_targets, with_rows
from setu_sql.sink.samples import tracking
from setu_sql.sink.samples.finder import SampleFinder
from setu_sql.sink.samples.model import decode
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
        self._defined: set[object] = set()
        """The schemas and user-defined types seen to exist since the last plan."""
        self._filled: set[tuple[str, str | None]] = set()
        """The name and identity of each target that had rows in the last plan."""
        self._absent: set[str] = set()
        """The targets that the last plan did not find, and that have not been made since."""
        self._migrated: dict[str, tuple[Table, Table | None]] = {}
        """By scope, a target and its staging, for the writer that is opened next."""

    @property
    def dialect(self) -> Dialect:
        return self._dialect

    def test(self) -> None:
        if self._dialect.exists():
            with self._pool.session() as session:
                self._dialect.find_tables(session, staging_name(""))

    def identify(self) -> setu.SystemId | None:
        return self._dialect.identify(self._pool.run)

    def interrupt(self) -> None:
        self._dialect.interrupt()

    def plan_target(self, target: setu.Target) -> setu.TargetPlan:
        return self.plan_targets([target])[0]

    def plan_targets(self, targets: Sequence[setu.Target]) -> Sequence[setu.TargetPlan]:
        self._defined.clear()
        layouts, problems = list(map(self._layout, targets)), []
        if not self._dialect.exists():
            plans = plan_targets(self._dialect, None, layouts)
        else:
            checkpoints = self._checkpoints
            with self._pool.session() as session:
                plans = plan_targets(self._dialect, session, layouts)
                problems = [] if self._local else checkpoints.problems(session)
        self._filled = {(plan.name, plan.identity) for plan in plans if plan.has_rows}
        self._absent = {plan.name for plan in plans if plan.identity is None}
        if self._local:
            return [replace(plan, guarantee="at-least-once") for plan in plans]
        return [replace(plan, problems=(*plan.problems, *problems)) for plan in plans]

    def check_target(self, target: setu.Target) -> str | None:
        if self._local or not self._dialect.exists():
            return None
        layout, checkpoints, loss = self._layout(target), self._checkpoints, None
        checkpoints.verified.discard(target.scope)
        with self._pool.session() as session:
            sampled = decode(checkpoints.own_entries(session, target.scope).get(tracking.ENTRY))
            if target.replace and self._dialect.describe_table(session, layout.staging):
                sampled = None  # they are of rows that are yet to be replaced
            if sampled and (sampled.commits or sampled.rows is not None):
                table = self._dialect.describe_table(session, layout.name)
                if table is None:
                    return "was dropped"
                indexed = table.is_indexed([term.name for term in sampled.locator])
                if steer := self._dialect.join_settings(indexed):
                    session.begin()
                    session.tune_joins(indexed)
                loss = SampleFinder(session, table).loss(sampled, layout)
                if steer:
                    session.connection.rollback()
        if loss is None:
            checkpoints.verified.add(target.scope)
        return loss

    def create_or_migrate_schema(self, target: setu.Target) -> setu.TargetPlan:
        self._open_for_writing()
        dialect, checkpoints, scope = self._dialect, self._checkpoints, target.scope
        layout = self._layout(target)
        name, both = plan_name(dialect, layout.name), [layout.name, layout.staging]
        with self._pool.session() as session, ExitStack() as stack:
            new = name in self._absent and dialect.lacks_tables(session, both)
            found, staging = (None, None) if new else dialect.describe_tables(session, both)
            self._absent.discard(name)
            if target.token is not None and not (target.resume or target.changes):
                stored = checkpoints.own_entries(session, scope)
                verified = found is not None and scope in checkpoints.verified
                checkpoints.defer(scope, tracking.begin(layout, stored, verified))
            if self._define_schemas_and_types(session, layout, found) and found:
                found = dialect.describe_table(session, layout.name)  # for its new enum labels
            transaction = checkpoints.transaction(session, tokens_of(target))
            fence = cache(lambda: stack.enter_context(transaction))
            table, staging = migrate(session, layout, found, staging, fence)
            if found is None:
                dialect.created.add(table.name)
            filled = (name, table.identity) in self._filled
            has_rows = filled or bool(found and with_rows(session, [table]))
        if is_worth_indexing(layout, table) and (indexes := lacking_indexes(layout, table)):
            # This user may not be allowed to, and the copy is then only slower.
            with (
                suppress(setu.FatalError),
                self._pool.session() as session,
                checkpoints.transaction(session, tokens_of(target)),
            ):
                table = add_indexes(session, table, indexes)
        self._migrated[scope] = table, staging
        return setu.TargetPlan(
            name=name,
            identity=table.identity,
            has_rows=has_rows,
            has_staging=layout.needs_staging(),
        )

    def open(self, request: setu.WriteRequest) -> SqlWriter:
        self._open_for_writing()
        targets = [(self._layout(t), self._migrated.pop(t.scope, None)) for t in request.targets]
        if request.settles:
            from setu_sql.sink.changes.writer import ChangeWriter  # noqa: PLC0415 (start-up time)

            return ChangeWriter(self._pool, self._checkpoints, targets, request.cascades)
        return SqlWriter(self._pool, self._checkpoints, targets)

    def finalize(self, request: setu.FinalizeRequest) -> None:
        self.finalize_related([request])

    def finalize_related(
        self, requests: Sequence[setu.FinalizeRequest]
    ) -> Mapping[str, Sequence[setu.Rejected]]:
        pairs, checkpoints = [(self._layout(r.target), r) for r in requests], self._checkpoints
        for request in requests:
            self._migrated.pop(request.target.scope, None)
        with self._pool.session() as session:
            session.begin(tokens_of(*(request.target for request in requests)))
            return finalize(session, checkpoints, pairs)

    def claim(self, scopes: Sequence[str]) -> Mapping[str, int]:
        self._open_for_writing()
        return self._checkpoints.claim(scopes)

    def release(self, scopes: Sequence[str]) -> None:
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
    def _checkpoints(self) -> CheckpointTables:
        with self._mutex:  # two of them would not know each other's claims
            return self._first_checkpoints

    @cached_property
    def _first_checkpoints(self) -> CheckpointTables:
        namespace = self._own_namespace or self._default_namespace
        checkpoints = CheckpointTables(self._dialect, self._pool, namespace)
        self._closing.callback(checkpoints.close)
        return checkpoints

    def _layout(self, target: setu.Target) -> TargetLayout:
        default = self._default_namespace
        namespace = default and (target.stream.namespace or default)
        staging = TableName(self._own_namespace or namespace, staging_name(target.scope))
        return TargetLayout(target, TableName(namespace, target.stream.name), staging)

    def _open_for_writing(self) -> None:
        with self._mutex:
            if not self._opened:
                with self._pool.session() as session:
                    if restore := self._dialect.before_writing(session):
                        self._closing.callback(restore)
                self._opened = True

    def _define_schemas_and_types(
        self, session: Session, layout: TargetLayout, table: Table | None
    ) -> bool:
        """In a commit of their own, as other streams may wait for them. False if none was new."""
        dialect = self._dialect
        names = [layout.name] * (table is None) + [layout.staging] * layout.needs_staging(table)
        namespaces = {name.namespace for name in names if name.namespace} - self._defined
        fields = {dialect.user_types(f): f for f in new_fields(dialect, layout, table)}
        types = {key: field for key, field in fields.items() if key and key not in self._defined}
        if namespaces or types:
            with self._checkpoints.transaction(session, tokens_of(layout.target)):
                for namespace in namespaces:
                    dialect.create_namespace(session, namespace)
                dialect.create_types(session, list(types.values()))
            self._defined.update(namespaces, types)
        return bool(types)
