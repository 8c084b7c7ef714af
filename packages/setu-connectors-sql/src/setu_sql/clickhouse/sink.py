"""ClickHouse as a sink. It shares the planning and the checks of values, and commits by journal."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial

import setu
from setu_sql import messages
from setu_sql.clickhouse import catalog, keyed, samples, types
from setu_sql.clickhouse.catalog import table_sql
from setu_sql.clickhouse.changes import ClickhouseChangeWriter
from setu_sql.clickhouse.config import ClickhouseSinkConfig
from setu_sql.clickhouse.connection import (
    ANY_PARTITIONS,
    ClickhouseDialect,
    Client,
    literal,
    quote,
    settings,
)
from setu_sql.clickhouse.journal import Journal, Step, work_name
from setu_sql.clickhouse.writer import ClickhouseWriter, claim_of
from setu_sql.dialect import Dialect, Session
from setu_sql.locks import MachineLocks
from setu_sql.schema import Column, Table, TableName, match
from setu_sql.sink import values
from setu_sql.sink.layout import TargetLayout, difference, staging_name
from setu_sql.sink.plan import plan_targets
from setu_sql.sink.samples import tracking
from setu_sql.sink.samples.finder import SampleFinder, empty_samples
from setu_sql.sink.samples.model import decode

_ONE_SERVER = re.compile(r"(?!Replicated|Shared)\w*MergeTree")


class ClickhouseSink:
    def __init__(self, config: ClickhouseSinkConfig) -> None:
        self._config, self._dialect = config, ClickhouseSinkDialect(config)
        where = settings(config.url.get_secret_value())
        self._namespace: str = where["database"]
        self._own = config.checkpoint_schema or self._namespace
        locks = MachineLocks(f"clickhouse {where['host']} {where['port']} {self._own}")
        self._journal = Journal(self._dialect, TableName(self._own, "_setu_checkpoints"), locks)
        self._verified: set[str] = set()
        """The scopes whose samples this run has found to hold, or has begun anew."""

    def test(self) -> None:
        with self._connected() as client:
            client.run("SELECT 1")

    def identify(self) -> setu.SystemId | None:
        with self._connected() as client:
            return self._dialect.identify(client.run)

    def interrupt(self) -> None:
        self._dialect.interrupt()

    def plan_target(self, target: setu.Target) -> setu.TargetPlan:
        layout = self._layout(target)
        with self._connected() as client:
            [planned] = plan_targets(self._dialect, Session(self._dialect, client), [layout])
            obstacle = self._why_no_moves(client, layout.name)
            if _is_staged(layout):
                found = client.run(
                    f"SELECT 1 FROM system.tables WHERE {catalog.row_of(layout.staging)}"
                )
                planned = replace(planned, has_staging=bool(found))
        if obstacle and (layout.is_keyed or target.replace):
            problem = (
                f"{obstacle}, so rows can only be appended; use --mode append, or another --to"
            )
            return replace(planned, problems=(*planned.problems, problem))
        weaker = obstacle or self._config.checkpoints == "local"
        return replace(planned, guarantee="at-least-once") if weaker else planned

    def check_target(self, target: setu.Target) -> str | None:
        self._verified.discard(target.scope)
        if self._config.checkpoints == "local":
            return None
        layout, loss = self._layout(target), None
        with self._connected() as client:
            sampled = decode(self._journal.own_entries(target.scope).get(tracking.ENTRY))
            if target.replace and catalog.describe(client, layout.staging):
                sampled = None  # they are of rows that are yet to be replaced
            if sampled and sampled.commits and self._journal.is_applied(target.scope):
                table = catalog.describe(client, layout.name)
                if table is None:
                    return "was dropped"
                loss = SampleFinder(Session(self._dialect, client), table).loss(sampled, layout)
        if loss is None:
            self._verified.add(target.scope)
        return loss

    def create_or_migrate_schema(self, target: setu.Target) -> None:
        layout = self._layout(target)
        with self._connected(target) as client:
            self._journal.fence(target.scope, target.token)
            if target.token is None:
                self._journal.drop_work(target.scope)
            if not target.resume:
                catalog.drop(client, layout.staging)
            table = catalog.describe(client, layout.name)
            if target.token is not None and not (target.resume or target.changes):
                verified = table is not None and target.scope in self._verified
                entries = tracking.begin(layout, self._journal.own_entries(target.scope), verified)
                if entries:
                    self._journal.save(setu.Checkpoint(target.scope, target.token, entries))
            self._verified.add(target.scope)
            if table is None:
                new = [Column(f.name, types.column_type(f), f.nullable) for f in layout.fields]
                catalog.create(client, layout.name, new, target.stream.key)
            elif target.evolve:
                gap = difference(self._dialect, layout.fields, table)
                added = [
                    Column(f.name, types.column_type(f.with_nullable(True))) for f in gap.missing
                ]
                catalog.alter(client, table, [*gap.altered, *added])
            if _is_staged(layout):
                _stage(client, layout)

    def open(self, request: setu.WriteRequest) -> ClickhouseWriter | ClickhouseChangeWriter:
        layout, connected = self._layout(request.target), partial(self._connected, request.target)
        with connected() as client:
            table = _existing(client, layout.staging if _is_staged(layout) else layout.name)
            empty = None
            if tracking.is_sampled(layout) and samples.keeps_rows(client, layout.name):
                empty = empty_samples(self._dialect, layout, _existing(client, layout.name))
            writer = ClickhouseChangeWriter if request.target.changes else ClickhouseWriter
            return writer(connected, self._journal, self._dialect, layout, table, empty)

    def finalize(self, request: setu.FinalizeRequest) -> None:
        target, layout = request.target, self._layout(request.target)
        checkpoint = claim_of(target, request.checkpoint)
        with self._connected(target) as client:
            if _is_staged(layout) and not request.discard:
                self._delete_orphans(client, layout)
                work = work_name(layout.staging)
                step = _build_result(self._dialect, client, layout, work, request)
                checkpoint = checkpoint and self._with_samples(client, layout, checkpoint, work)
                self._journal.commit(checkpoint, work, replace(step, staging=layout.staging))
                return
            if checkpoint:
                self._journal.save(self._with_samples(client, layout, checkpoint, None))
            if _is_staged(layout):
                catalog.drop(client, layout.staging)

    def claim(self, scopes: Sequence[str]) -> Mapping[str, int]:
        with self._connected():
            return self._journal.claim(scopes)

    def release(self, scopes: Sequence[str]) -> None:
        self._verified.difference_update(scopes)
        self._journal.release(scopes)

    def load(self, scopes: Sequence[str]) -> Mapping[str, Mapping[str, bytes]]:
        with self._connected():
            return self._journal.load(scopes)

    def save(self, checkpoints: Sequence[setu.Checkpoint]) -> None:
        with self._connected():
            for checkpoint in checkpoints:
                self._journal.save(checkpoint)

    def purge(self, before: datetime, unless: str) -> int:
        with self._connected():
            return self._journal.purge(before, unless)

    def close(self) -> None:
        self._journal.close()

    def _layout(self, target: setu.Target) -> TargetLayout:
        name = TableName(self._namespace, target.stream.name)
        return TargetLayout(target, name, TableName(self._own, staging_name(target.scope)))

    def _delete_orphans(self, client: Client, layout: TargetLayout) -> None:
        """Ahead of the commit: the source has lost them, whether or not this run ends."""
        target = layout.target
        if target.parent_key and not (
            target.mode == "scd2" or target.replace or target.delete_missing
        ):
            table, staging = (_existing(client, name) for name in (layout.name, layout.staging))
            key = ", ".join(quote(c.name) for c in match(target.stream.key, table)[0].values())
            where = keyed.orphans(layout, table, staging)
            orphans = work_name(layout.staging)
            catalog.create(client, orphans, list(match(target.stream.key, table)[0].values()), ())
            client.run(
                f"INSERT INTO {table_sql(orphans)} SELECT {key}"
                f" FROM {table_sql(table.name)} WHERE {where}"
            )
            if catalog.partitions(client, orphans):
                self._journal.fence(target.scope, target.token)
                self._journal.delete(
                    table_sql(table.name), f"({key}) IN (SELECT {key} FROM {table_sql(orphans)})"
                )
            catalog.drop(client, orphans)

    def _with_samples(
        self,
        client: Client,
        layout: TargetLayout,
        checkpoint: setu.Checkpoint,
        work: TableName | None,
    ) -> setu.Checkpoint:
        if not (stored := self._journal.own_entries(checkpoint.scope)):
            return checkpoint
        finder = SampleFinder(Session(self._dialect, client), _existing(client, layout.name))
        entries = samples.finish(finder, layout, stored, work)
        return replace(checkpoint, entries={**checkpoint.entries, **entries})

    def _why_no_moves(self, client: Client, name: TableName) -> str | None:
        """Why parts cannot be moved into this table, if they cannot."""
        for namespace in {self._namespace, self._own}:
            sql = f"SELECT engine FROM system.databases WHERE name = {literal(namespace)}"
            if not (found := client.run(sql)):
                raise setu.ConfigError(f"run CREATE DATABASE {quote(namespace)}: it does not exist")
            if found[0][0] != "Atomic":
                return f"the database {namespace} has the engine {found[0][0]}, and not Atomic"
        sql = f"SELECT engine, dependencies_table FROM system.tables WHERE {catalog.row_of(name)}"
        for engine, views in client.run(sql):
            if not _ONE_SERVER.fullmatch(engine):
                return f"{name} has the engine {engine}"
            if views:
                return f"{name} feeds the materialized view {views[0]}, which sees only inserts"
        return None

    @contextmanager
    def _connected(self, target: setu.Target | None = None) -> Iterator[Client]:
        """A successor drops this run's work tables, so an error may only mean that."""
        try:
            with self._dialect.errors():
                yield self._dialect.connect()
        except setu.SetuError as error:
            if target and error.__cause__:
                with suppress(setu.TransientError), self._dialect.errors():
                    self._journal.fence(target.scope, target.token)
            raise


def _is_staged(layout: TargetLayout) -> bool:
    return (layout.is_keyed or layout.target.replace) and not layout.target.changes


def _existing(client: Client, name: TableName) -> Table:
    table = catalog.describe(client, name)
    if table is None:
        raise setu.FatalError(f"{name} was dropped during the run; run again with --restart")
    return table


def _stage(client: Client, layout: TargetLayout) -> None:
    """An overwrite's staging is the target's twin. A keyed mode's has the stream's columns."""
    table, staging = _existing(client, layout.name), catalog.describe(client, layout.staging)
    matched = match(layout.target.stream.schema.names, table)[0].values()
    wanted = [column for column in matched if not column.computed]
    if staging:
        catalog.alter(
            client,
            staging,
            [*wanted, *keyed.own_columns(layout)] if layout.is_keyed else table.columns,
        )
    elif layout.is_keyed:
        catalog.create(client, layout.staging, [*wanted, *keyed.own_columns(layout)], ())
    else:
        catalog.create_like(client, layout.staging, layout.name)


def _build_result(
    dialect: Dialect,
    client: Client,
    layout: TargetLayout,
    work: TableName,
    request: setu.FinalizeRequest,
) -> Step:
    """Fill a work table with a run's result. Staging stays whole until that is committed."""
    target, table = layout.target, _existing(client, layout.name)
    uuid = catalog.create_like(client, work, layout.name)
    if not layout.is_keyed:
        for partition in catalog.partitions(client, layout.staging):
            client.run(
                f"ALTER TABLE {table_sql(work)} ATTACH {partition} FROM {table_sql(layout.staging)}"
            )
        _existing(client, layout.staging)  # one that is gone has no partitions either
        return Step(uuid, "exchange", layout.name)
    key = match(target.stream.key, table)[0]
    names, spared = [column.name for column in key.values()], None
    if layout.tracks_keys and request.protected_keys:
        spared = work_name(layout.staging)
        catalog.create(client, spared, list(key.values()), ())
        for batch in request.protected_keys.select(list(key)).to_batches():
            client.insert(table_sql(spared), names, values.fitting(dialect, batch, key)[0].columns)
    staging = _existing(client, layout.staging)
    for into, select in keyed.selects(layout, table, staging, spared and table_sql(spared)):
        insert = f"INSERT INTO {table_sql(work)} ({', '.join(into)}) {select}"
        client.run(insert, final=1, **ANY_PARTITIONS)
    if spared:
        catalog.drop(client, spared)
    whole = target.replace or target.delete_missing
    return Step(uuid, "exchange" if whole else "replace keys", layout.name, names)


class ClickhouseSinkDialect(ClickhouseDialect):
    """Only for planning and for samples: ClickHouse has a writer of its own."""

    max_columns = 10_000
    column_type = staticmethod(types.column_type)
    widens_keys = False
    wider_type = staticmethod(types.wider_type)
    prepare = staticmethod(types.prepare)

    def digest(self, value: str, column: Column) -> str:
        return f"cityHash64(formatRow('RowBinary', {value}))"

    def sha256(self, value: str) -> str:
        return f"lower(hex(SHA256(toString({value}))))"

    def typed_literal(self, text: str, column: Column) -> str:
        type = types.parse(column.type)
        if not type.name.startswith("DateTime"):
            return text
        return f"toDateTime64({text.replace('Z', '')}, {max([6, *type.numbers[:1]])}, 'UTC')"

    def binary_literal(self, digits: str) -> str:
        return f"unhex('{digits}')"

    def remainder(self, value: str, divisor: int) -> str:
        return f"modulo({value}, {divisor})"

    def describe_table(self, session: Session, name: TableName) -> Table | None:
        return catalog.describe(session.connection, name)

    def target_problems(
        self, session: Session, target: setu.Target, table: Table | None
    ) -> Iterator[str]:
        if table is None:
            return
        for column in match(target.stream.schema.names, table)[0].values():
            if not (column.computed or types.parse(column.type).is_writable):
                yield messages.unwritable(table, column)
        rows = replace(target.stream, namespace=table.name.namespace, definition=None)
        if target.mode in setu.KEYED_MODES and self.has_row_policy(session.connection, rows):
            yield (
                f"a row policy hides rows of {table.name} from this user, and {target.mode} would "
                "lose them; connect as a user without one"
            )
