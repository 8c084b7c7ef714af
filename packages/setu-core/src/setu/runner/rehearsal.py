"""The rows that a copy would write, for a host to compare with a target and to mend it with."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace

from setu.record.model import Batch, Position, Stream
from setu.registry.configured import ConfiguredSink, ConfiguredSource, translated
from setu.runner.choosing import chosen
from setu.runner.drift import Drift, conform
from setu.runner.flow import Flow, Rows
from setu.runner.options import Host, Options, StreamOptions
from setu.runner.plan import Plan, _shape, as_written, compile_chain, inspect, plan_stream
from setu.runner.report import StreamPlan
from setu.runner.session import Session
from setu.spi.errors import ConfigError, TransientError, suggest
from setu.spi.sink import Committer, Mode, WriteRequest


def rehearse(source: ConfiguredSource, sink: ConfiguredSink, options: Options) -> list[Rehearsal]:
    """Plan each stream. Nothing is touched, and no right to write is needed."""
    found, problems = [], list[str]()
    for stream, settings in chosen(source, options):
        try:
            found.append(Rehearsal(source, sink, options, stream, settings))
        except ConfigError as error:
            problems += (f"{stream.qualified_name}: {problem}" for problem in error.args)
    if problems:
        raise ConfigError(*problems)
    return found


class Rehearsal:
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
        self._plan = self._planned(stream)
        chain = self._plan.chain
        self.exists = self._plan.found.identity is not None
        self.filtered, self.limited = bool(chain.filters), chain.limited
        rejects = any(stage.step.spec.rejects for stage in chain.stages)
        self.plain = not (self.filtered or self.limited or chain.stateful or rejects) and all(
            of.unchanged for of in chain.lineage.values()
        )
        """The steps only choose and rename columns."""
        self.unique = self._plan.target.unique
        """No key comes twice."""
        self.cursor = self._plan.target.cursor
        """The target column whose highest value wins among rows with one key."""

    @property
    def plan(self) -> StreamPlan:
        return self._plan.public()

    def _planned(self, stream: Stream) -> Plan:
        options = replace(self.options, on_schema_change="evolve")
        chain = compile_chain(stream, options)
        target, _ = _shape(self.source, self.sink, self.run, self.options, chain)
        names = target.stream.schema.names
        for name in (name for name in target.stream.key if names and name not in names):
            raise ConfigError(f"there is no key column {name!r}; {suggest(name, names)}")
        found = inspect(self.sink, replace(target, mode=self.sink.spec.modes[0], replace=False))
        if written := as_written(stream, chain, found, options.cursor):
            return self._planned(written)
        return Plan(stream, options, chain, target, found, self.sink.spec.guarantee, ())

    def read(self, position: Position | None = None) -> Generator[Batch, None, None]:
        """Rows in the target's shape, with those that the source or a step rejects.

        If the source outgrows its schema, `plan` is widened and a `TransientError` is raised.
        """
        plan, grown = self._plan, False
        request = replace(plan.request(self.run.batch_rows), position=position)
        with (
            translated(self.source.config, "read", plan.name),
            closing(plan.new_chain()) as chain,
        ):
            flow = Flow(chain, plan.target.stream, plan.found.takes_spelled)
            batches = iter(self.source.plugin.read(request))
            try:
                while not flow.exhausted and (batch := next(batches, None)) is not None:
                    try:
                        batch = replace(batch, data=conform(self._plan, batch.data))
                    except Drift as drift:  # read on, so that one more try sees every change
                        self._plan, grown = self._planned(drift.wider), True
                    if not grown:
                        yield _landing(flow.push(batch))
            finally:
                getattr(batches, "close", lambda: None)()
            if grown:
                raise TransientError("the source's schema changed while it was read")
            yield from map(_landing, flow.flush())

    def amend(self, changes: Iterable[Batch], key: Sequence[str], mode: Mode, host: Host) -> None:
        """Apply operations to the target by `key`, in one commit. Refused rows are left out.

        It claims the stream, so it raises `AlreadyRunningError` while the copy itself runs.
        """
        run = replace(self.run, cdc=False, follow=None, full_refresh=False)
        options = replace(self.options, key=key, mode="scd2" if mode == "scd2" else "upsert")
        plan = plan_stream(self.source, self.sink, run, self._plan.stream, options)
        with closing(Session(self.source, self.sink, self.run, host, [plan])) as session:
            [plan] = session.locate([plan])
            scope, sink = plan.target.scope, self.sink.plugin
            session.claim([scope])
            token = session.tokens[scope] if session.in_destination else None
            target = replace(plan.target, mode=mode, token=token, changes=True, resume=True)
            target = replace(target, delete_missing=False, unique=False, cursor=None)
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


def _landing(rows: Rows) -> Batch:
    return Batch(rows.data, rejected=tuple(rows.rejects))
