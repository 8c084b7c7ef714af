"""The rows that a copy would write, for a host to compare with a target and to repair it with."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from setu.execute.commit import Load
from setu.extract.pacing import throttle
from setu.extract.reader import read_once
from setu.incremental.ledger import Ledger
from setu.options import Claim, Host, Options
from setu.plan.children import remember_shape, with_earlier_shape
from setu.plan.dropped_columns import COLUMNS, with_dropped_columns
from setu.plan.job import choose_files, holds_state, in_dependency_order, locate_state
from setu.plan.model import CopyPlan, JobPlan
from setu.plan.planner import Planner, plan_targets
from setu.plan.provenance import PROVENANCE, Provenance, is_landing_table, provenance
from setu.plan.schema_changes import SchemaChange, conform
from setu.plan.selection import select_streams
from setu.plan.shapes import adapted
from setu.record.model import Batch, Position
from setu.registry.configured import ConfiguredSink, ConfiguredSource
from setu.report import StreamPlan
from setu.spi.errors import ConfigError, FatalError, TransientError
from setu.spi.sink import ChildTable, Mode
from setu.spi.source import RateLimited
from setu.state.cursors import Baseline, WindowPlan
from setu.state.records import WATERMARK, State
from setu.state.store import StateStore
from setu.transform.chain import Stage
from setu.transform.rows import Rows

_ROW = "_setu_row"


def expected_rows(
    source: ConfiguredSource, sink: ConfiguredSink, options: Options, host: Host | None = None
) -> list[ExpectedRows]:
    """Plan each stream, and read its checkpoint. It touches nothing, and parents come first."""
    planner = Planner(source, adapted(sink, options), options, writes=False)
    problems: list[str] = []
    choose_files(planner, host or Host(), take="all")
    plans = planner.plan_all(select_streams(source, options), problems)
    if problems:
        raise ConfigError(*problems)
    plans = in_dependency_order(plans)
    try:
        job = _locate(planner, plans, host or Host())
        states = job.states()
    except (ConfigError, FatalError):  # a reader of the targets may not see Setu's own tables
        return [ExpectedRows(planner, plan, None, State()) for plan in plans]
    return [ExpectedRows(planner, plan, job, states[plan.scope]) for plan in job.copies]


def _locate(planner: Planner, plans: Sequence[CopyPlan], host: Host) -> JobPlan:
    store = StateStore(planner.sink, host.checkpoints, holds_state(plans))
    return locate_state(planner.source, planner.sink, planner.run, plans, store)


@dataclass(frozen=True, kw_only=True)
class LastRun:
    """What the checkpoint tells of a copy's latest run."""

    run_id: str
    finished: bool
    mode: Mode
    key: Sequence[str]
    cursor: str | None
    mirrors: bool | None
    """As `StreamPlan.mirrors`; None if the checkpoint is too old to tell."""
    cdc: bool
    landing_table: bool


class ExpectedRows:
    """One stream of a copy. Its cursor is left out, so `read` gives every row."""

    def __init__(self, planner: Planner, plan: CopyPlan, job: JobPlan | None, state: State) -> None:
        self.source, self.sink, self.run = planner.source, planner.sink, planner.run
        self._planner, self._job, self._state, self.options = planner, job, state, plan.options
        plan = with_earlier_shape(job, plan, planner) if job else plan
        self._plan, chain = with_dropped_columns(planner, plan, state), plan.chain
        self.exists = self._plan.existing.identity is not None
        self.filtered, self.limited = bool(chain.filters), chain.limited
        rejects = any(stage.step.spec.rejects for stage in chain.stages)
        self._plain = not (self.filtered or self.limited or chain.stateful or rejects) and all(
            of.unchanged for of in chain.lineage.values()
        )

    @property
    def plan(self) -> StreamPlan:
        return self._plan.report()

    @property
    def plain(self) -> bool:
        """The source has every column, and the steps only choose and rename them."""
        return self._plain and not self._plan.stream.dropped_columns

    @property
    def unique(self) -> bool:
        """No key comes twice."""
        return self._plan.target.unique

    @property
    def cursor(self) -> str | None:
        """The target column whose highest value wins among rows with one key."""
        return self._plan.target.cursor

    def children(self) -> Sequence[ChildTable]:
        """As they are now. Only a whole `read` is sure to have found them all."""
        if not self._plan.existing.children:
            return ()
        question = replace(self._plan.target, mode=self.sink.spec.modes[0], replace=False)
        return plan_targets(self.sink, [question])[0].children

    @property
    def memo(self) -> Any:
        """What the source's last `Horizon` left for the next run."""
        return mark.memo if (mark := self._state.watermark) else None

    @property
    def last_run(self) -> LastRun | None:
        if (run := self._state.run) is None:
            return None
        return LastRun(
            run_id=run.id,
            finished=run.status != "open",
            **{name: run.signature[name] for name in ("mode", "key", "cursor")},
            mirrors=run.mirrors,
            cdc=run.cdc,
            landing_table=is_landing_table(self._plan, self._state),
        )

    def assume(self, mode: Mode | None, key: Sequence[str], cursor: str | None) -> None:
        """Take these for the settings that were not given, where they fit the stream."""
        options, stream = self.options, self._plan.stream.without_dropped_columns()
        known = set(key) <= set(self._plan.target.stream.schema.names)
        self.options = replace(
            options,
            mode=options.mode or mode,
            key=options.key or (tuple(key) if known else ()),
            cursor=options.cursor or (cursor if cursor in stream.schema.names else None),
        )
        if self.options != options:
            plan = self._planner.replan(self._plan, stream, self.options)
            self._plan = with_dropped_columns(self._planner, plan, self._state)

    def changed(self) -> str | None:
        """What the target's rows were written with, that today's would not be."""
        state, plans = self._state, [self._plan]
        earlier, stages = state.get(PROVENANCE, Provenance), self._plan.chain.stages
        # To compare only some columns is no change.
        steps = [each.step for each in stages if not _only_chooses(each)]
        bare_options = replace(self.options, steps=steps)
        plans.append(self._planner.replan(self._plan, self._plan.stream, bare_options))
        if earlier is None or self._job is None:
            if self._plan.existing.has_rows and any(each.prepared.fingerprint for each in stages):
                return "a mask key that is not on record"
            same = (each.signature()["steps"] for each in plans)
            return "other steps" if state.run and state.run.signature["steps"] not in same else None
        now, bare = (provenance(self._job, each, state, False) for each in plans)
        changes = {
            "other masks": earlier.masks != now.masks,
            "another mask key": earlier.secrets != now.secrets,
            "another source": earlier.system not in (None, now.system or earlier.system),
            "another file or URL": earlier.system is None and earlier.location != now.location,
            "other steps": earlier.steps not in (now.steps, bare.steps),
        }
        return next((name for name, holds in changes.items() if holds), None)

    def pending(self, *, late: bool) -> Callable[[pa.RecordBatch], pa.Array]:
        """A test of source rows: whether the cursor's next run will bring each.

        With `late`, also those below the watermark that it may find to have turned up late.
        """
        mark, cursor = self._state.watermark, self.options.cursor
        if not (cursor and mark and mark.column == cursor):
            return lambda data: pa.repeat(bool(cursor), len(data))
        before = Baseline(**mark.baseline or {"reach": mark.low})
        planned = WindowPlan(
            low=before.reach if late else mark.low,
            high=None,
            settled=None,
            hold=True,
            limited=False,
            watermark=mark.high,
            afresh=False,
            columns=mark.columns,
            memo=None,
            before=before,
            after=Baseline(),
        )
        field = self._plan.stream.schema.field(cursor)
        ledger = Ledger(field, self._state, planned, None, keyed=False)

        def test(data: pa.RecordBatch) -> pa.Array:
            every = pa.arange(0, len(data))
            return pc.is_in(every, ledger.new_rows(data.append_column(_ROW, every)).data[_ROW])

        return test

    def read(
        self, position: Position | None = None, *, delivered: bool = False
    ) -> Generator[Batch, None, None]:
        """Rows in the target's shape, with those that the source or a step rejects.

        With `delivered`, only those that a cursor has passed, so that no later run brings them.
        If the source outgrows its schema, `plan` is widened and a `TransientError` is raised.
        """
        return self.source.calls.each(self._read(position, delivered))

    def _read(self, position: Position | None, delivered: bool) -> Generator[Batch, None, None]:
        plan, grown = self._plan, False
        pending = self.pending(late=True) if delivered and self.options.cursor else None
        request = replace(plan.request(self.run.batch_rows), position=position)
        if (limited := self.source.capability(RateLimited)) and (rate := limited.rate_limit()):
            request = replace(request, throttle=throttle(*rate, lambda: False))
        batches = read_once(self.source, request)
        with self.source.calling("read", plan.name), ExitStack() as stack, closing(batches):
            steps = stack.enter_context(plan.transformer())
            while not steps.exhausted and (batch := next(batches, None)) is not None:
                while True:
                    try:
                        data = conform(self._plan, batch.data, "evolve")
                        data = data.filter(pc.invert(pending(data))) if pending else data
                        rows = steps.push(replace(batch, data=data))
                        break
                    except SchemaChange as change:  # read on, so one more try sees every change
                        self._plan, grown = self._planner.replan(self._plan, change.wider), True
                        stack.close()
                        steps = stack.enter_context(self._plan.transformer())
                if not grown:
                    yield _as_batch(rows)
            try:
                yield from map(_as_batch, () if grown else steps.flush())
            except SchemaChange as change:
                self._plan, grown = self._planner.replan(self._plan, change.wider), True
            if grown:
                raise TransientError("the source's schema changed while it was read")

    @contextmanager
    def claimed(self, host: Host, *, unmoved: bool = False) -> Iterator[Claim]:
        """Keep the copy from running meanwhile. Raises `AlreadyRunningError` while it does.

        With `unmoved`, also fail if it has run since these rows were planned.
        """
        with self._holding(host) as job:
            scope = self._plan.scope
            stored = job.states()[scope].entries
            if unmoved and any(
                stored.get(n) != self._state.entries.get(n) for n in ("run", WATERMARK)
            ):
                raise FatalError(f"{self._plan.name} was copied meanwhile; give the command again")
            columns = {COLUMNS: stored[COLUMNS]} if COLUMNS in stored else {}
            yield Claim(scope, job.store.tokens[scope], columns)

    @contextmanager
    def _holding(self, host: Host) -> Iterator[JobPlan]:
        job = _locate(self._planner, [self._plan], host)
        if self._job is None:
            [self._plan] = job.copies
        with closing(job.store):
            job.store.claim([self._plan.scope])
            yield replace(job, copies=(self._plan,))

    @property
    def has_parents(self) -> bool:
        """Whether the target has foreign keys."""
        return bool(self._plan.existing.depends_on)

    def amend(self, changes: Iterable[Batch], key: Sequence[str], mode: Mode, host: Host) -> None:
        """Apply operations to the target by `key`, in one commit. Refused rows are left out.

        It claims the stream, so it raises `AlreadyRunningError` while the copy itself runs.
        """
        run = replace(self.run, cdc=False, follow=None, full_refresh=False)
        options = replace(self.options, key=key, mode="scd2" if mode == "scd2" else "upsert")
        options = replace(options, repairing=True)
        plan = Planner(self.source, self.sink, run).replan(self._plan, self._plan.stream, options)
        with self._holding(host) as job:
            target = replace(plan.target, scope=self._plan.scope, mode=mode, changes=True)
            target = replace(target, delete_missing=False, unique=False, cursor=None, parent_key=())
            target, name = job.store.fenced(replace(target, resume=True)), plan.name
            remember_shape(job, plan)
            with self.sink.calling("write", name):
                self.sink.plugin.create_or_migrate_schema(target)
            with Load(job, [target], name) as load:
                for batch in changes:
                    load.write(replace(batch, stream=target.stream.qualified_name), name)
                load.commit(target.scope)


def _only_chooses(stage: Stage) -> bool:
    prepared = stage.prepared
    acts = prepared.renamed, prepared.derived, prepared.masks, prepared.drops_rows
    return not (any(acts) or prepared.stateful or stage.step.spec.rejects)


def _as_batch(rows: Rows) -> Batch:
    return Batch(rows.data, rejected=tuple(rows.rejects))
