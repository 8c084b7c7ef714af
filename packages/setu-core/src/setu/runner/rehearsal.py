"""The rows that a copy would write, for a host to compare with a target and to mend it with."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from setu.record.model import Batch, Position, Stream
from setu.registry.configured import ConfiguredSink, ConfiguredSource
from setu.runner.chain import Stage
from setu.runner.checkpoints import WATERMARK, MemoryCheckpointStore, State
from setu.runner.choosing import chosen
from setu.runner.departed import COLUMNS, with_departed
from setu.runner.drift import Drift, conform
from setu.runner.flow import Flow, Rows
from setu.runner.ledger import Ledger
from setu.runner.options import Claim, Host, Options, StreamOptions
from setu.runner.plan import Plan, _shape, as_written, compile_chain, inspect, plan_stream
from setu.runner.provenance import PROVENANCE, Provenance, is_landing_table, provenance
from setu.runner.report import StreamPlan
from setu.runner.rereading import read_once
from setu.runner.session import Session
from setu.runner.window_state import Baseline, Frozen
from setu.spi.errors import ConfigError, FatalError, TransientError, suggest
from setu.spi.sink import Committer, Mode, Transactional, WriteRequest

_ROW = "_setu_row"


def expected_rows(
    source: ConfiguredSource, sink: ConfiguredSink, options: Options, host: Host | None = None
) -> list[ExpectedRows]:
    """Plan each stream, and read its checkpoint. It touches nothing, and needs no right to."""
    found, problems = [], list[str]()
    for stream, settings in chosen(source, options):
        try:
            found.append(ExpectedRows(source, sink, options, stream, settings))
        except ConfigError as error:
            problems += (f"{stream.qualified_name}: {problem}" for problem in error.args)
    if problems:
        raise ConfigError(*problems)
    plans = [each._plan for each in found]
    with closing(Session(source, sink, options, _storing(host), plans)) as session:
        try:
            plans = session.locate(plans)
            stored = session.load([plan.target.scope for plan in plans])
        except (ConfigError, FatalError):  # a reader of the targets may not see Setu's own tables
            return found
    for each, plan in zip(found, plans, strict=True):
        each._locate(session, plan, State(stored.get(plan.target.scope, {})))
    return found


def _storing(host: Host | None) -> Host:
    host = host or Host()
    return replace(host, checkpoints=host.checkpoints or MemoryCheckpointStore())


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

    def __init__(
        self,
        source: ConfiguredSource,
        sink: ConfiguredSink,
        run: Options,
        stream: Stream,
        options: StreamOptions,
    ) -> None:
        self.source, self.sink, self.run, self.options = source, sink, run, options
        self._state = State({})
        self._located: tuple[Session, Plan] | None = None
        self._plan = self._planned(stream)
        chain = self._plan.chain
        self.exists = self._plan.found.identity is not None
        self.filtered, self.limited = bool(chain.filters), chain.limited
        rejects = any(stage.step.spec.rejects for stage in chain.stages)
        self._plain = not (self.filtered or self.limited or chain.stateful or rejects) and all(
            of.unchanged for of in chain.lineage.values()
        )

    @property
    def plan(self) -> StreamPlan:
        return self._plan.public()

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

    def assume(self, mode: Mode, key: Sequence[str], cursor: str | None) -> None:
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
            self._recall(stream)

    def changed(self) -> str | None:
        """What the target's rows were written with, that today's would not be."""
        state, plans = self._state, [self._plan]
        earlier, stages = state.get(PROVENANCE, Provenance), self._plan.chain.stages
        # To compare only some columns is no change.
        steps = [each.step for each in stages if not _only_chooses(each)]
        plans.append(self._planned(self._plan.stream, replace(self.options, steps=steps)))
        if earlier is None or self._located is None:
            if self._plan.found.has_rows and any(each.prepared.fingerprint for each in stages):
                return "a mask key that is not on record"
            same = (each.signature()["steps"] for each in plans)
            return "other steps" if state.run and state.run.signature["steps"] not in same else None
        now, bare = (provenance(self._located[0], each, state, False) for each in plans)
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
        frozen = Frozen(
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
        ledger = Ledger(field, self._state, frozen, None, keyed=False)

        def test(data: pa.RecordBatch) -> pa.Array:
            every = pa.arange(0, len(data))
            return pc.is_in(every, ledger.sift(data.append_column(_ROW, every)).data[_ROW])

        return test

    def _locate(self, session: Session, plan: Plan, state: State) -> None:
        self._located, self._plan, self._state = (session, plan), plan, state
        if (stream := with_departed(self.sink, plan, state)) is not plan.stream:
            self._plan = self._planned(stream)

    def _recall(self, stream: Stream) -> None:
        self._plan = plan = self._planned(stream)
        if (stream := with_departed(self.sink, plan, self._state)) is not plan.stream:
            self._plan = self._planned(stream)

    def _planned(self, stream: Stream, options: StreamOptions | None = None) -> Plan:
        options, sink = replace(options or self.options, on_schema_change="evolve"), self.sink
        chain = compile_chain(stream, options)
        target, _ = _shape(self.source, sink, self.run, options, chain)
        names = target.stream.schema.names
        for name in (name for name in target.stream.key if names and name not in names):
            raise ConfigError(f"there is no key column {name!r}; {suggest(name, names)}")
        found = inspect(sink, replace(target, mode=sink.spec.modes[0], replace=False))
        if written := as_written(stream, chain, found, options.cursor):
            return self._planned(written, options)
        guarantee = found.guarantee or sink.spec.guarantee
        if not isinstance(sink.plugin, Transactional):
            guarantee = "at-least-once"
        plan = Plan(stream, options, chain, target, found, guarantee, ())
        if self._located is None:
            return plan
        located = self._located[1]
        return replace(plan.with_scope(located.target.scope), destination=located.destination)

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
        with (
            self.source.calling("read", plan.name),
            closing(plan.new_chain()) as chain,
        ):
            flow = Flow(chain, plan.target.stream, plan.found.accepts_text_fallback)
            batches = read_once(self.source, request)
            try:
                while not flow.exhausted and (batch := next(batches, None)) is not None:
                    try:
                        batch = replace(batch, data=conform(self._plan, batch.data))
                    except Drift as drift:  # read on, so that one more try sees every change
                        self._plan, grown = self._planned(drift.wider), True
                    if pending and not grown:
                        batch = replace(
                            batch, data=batch.data.filter(pc.invert(pending(batch.data)))
                        )
                    if not grown:
                        yield _landing(flow.push(batch))
            finally:
                getattr(batches, "close", lambda: None)()
            if grown:
                raise TransientError("the source's schema changed while it was read")
            yield from map(_landing, flow.flush())

    @contextmanager
    def claimed(self, host: Host, *, unmoved: bool = False) -> Iterator[Claim]:
        """Keep the copy from running meanwhile. Raises `AlreadyRunningError` while it does.

        With `unmoved`, also fail if it has run since the rehearsal was made.
        """
        with self._holding(host) as session:
            scope = self._plan.target.scope
            stored = session.load([scope]).get(scope, {})
            if unmoved and any(
                stored.get(n) != self._state.entries.get(n) for n in ("run", WATERMARK)
            ):
                raise FatalError(f"{self._plan.name} was copied meanwhile; give the command again")
            columns = {COLUMNS: stored[COLUMNS]} if COLUMNS in stored else {}
            yield Claim(scope, session.tokens[scope], columns)

    @contextmanager
    def _holding(self, host: Host) -> Iterator[Session]:
        plans = [self._plan]
        with closing(Session(self.source, self.sink, self.run, _storing(host), plans)) as session:
            if self._located is None:
                [self._plan] = session.locate(plans)
            session.claim([self._plan.target.scope])
            yield session

    def amend(self, changes: Iterable[Batch], key: Sequence[str], mode: Mode, host: Host) -> None:
        """Apply operations to the target by `key`, in one commit. Refused rows are left out.

        It claims the stream, so it raises `AlreadyRunningError` while the copy itself runs.
        """
        run = replace(self.run, cdc=False, follow=None, full_refresh=False)
        options = replace(self.options, key=key, mode="scd2" if mode == "scd2" else "upsert")
        options = replace(options, repairing=True)
        plan = plan_stream(self.source, self.sink, run, self._plan.stream, options)
        with self._holding(host) as session:
            scope, sink = self._plan.target.scope, self.sink.plugin
            plan = plan.with_scope(scope)
            token = session.tokens[scope] if session.in_destination else None
            target = replace(plan.target, mode=mode, token=token, changes=True, resume=True)
            target = replace(target, delete_missing=False, unique=False, cursor=None, parent_key=())
            with session.writing(plan.name):
                sink.create_or_migrate_schema(target)
                writer = sink.open(WriteRequest(targets=(target,)))
                try:
                    for batch in changes:
                        writer.write(replace(batch, stream=target.stream.qualified_name))
                    if isinstance(writer, Committer):
                        writer.commit(None if token is None else session.checkpoint(scope, {}))
                except BaseException:
                    with suppress(Exception):
                        writer.close()
                    raise
                writer.close()


def _only_chooses(stage: Stage) -> bool:
    prepared = stage.prepared
    acts = prepared.renamed, prepared.derived, prepared.masks, prepared.drops_rows
    return not (any(acts) or prepared.stateful or stage.step.spec.rejects)


def _landing(rows: Rows) -> Batch:
    return Batch(rows.data, rejected=tuple(rows.rejects))
