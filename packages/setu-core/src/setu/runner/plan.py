"""From options to a checked plan for each stream. Nothing is touched; every problem is told."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, cached_property, partial
from typing import Any

import pyarrow as pa

from setu.record.model import Stream
from setu.registry.configured import ConfiguredSink, ConfiguredSource, Step
from setu.runner.chain import Chain
from setu.runner.changes import CHANGE_LOG
from setu.runner.children import with_parents
from setu.runner.choosing import chosen
from setu.runner.keys import Address, digest
from setu.runner.options import Options, StreamOptions
from setu.runner.problems import stream_problems
from setu.runner.report import StreamPlan
from setu.spi.changes import ChangeSource
from setu.spi.errors import ConfigError
from setu.spi.sink import (
    KEYED_MODES,
    Guarantee,
    Mode,
    Target,
    TargetPlan,
    TargetPlanner,
    Transactional,
)
from setu.spi.source import ReadRequest, VerbatimSource


@dataclass(frozen=True)
class Plan:
    """`stream` is as the source gave it; `chain` (closed) was prepared on the columns to read."""

    stream: Stream
    options: StreamOptions
    chain: Chain
    target: Target
    found: TargetPlan
    guarantee: Guarantee
    notices: tuple[str, ...]
    full_refresh: bool = False
    destination: str = ""
    """The system that the target is in."""
    enclosed: tuple[str, ...] = ()
    """The source's columns that travel inside whole records."""

    @property
    def name(self) -> str:
        return self.stream.qualified_name

    @property
    def untouched(self) -> bool:
        """Whether nothing between source and sink looks at a value."""
        same = self.target.stream.schema.equals(self.stream.schema)
        return same and not (
            self.chain.stages or self.options.cursor or self.stream.dropped_columns
        )

    @cached_property
    def takes_new_columns(self) -> bool:
        """Whether the steps would pass on, or use, a column that the source has yet to show."""
        probe = pa.field("_setu_new", pa.string())
        wider = replace(self.stream, schema=self.stream.schema.append(probe))
        return probe.name in compile_chain(wider, self.options).source.schema.names

    @property
    def validations(self) -> frozenset[str]:
        specs = {stage.name: stage.step.spec for stage in self.chain.stages}
        return frozenset(n for n, s in specs.items() if s.validates or s.category == "validate")

    @property
    def mirrors(self) -> bool:
        """With no mode given, a copy goes only into an empty target."""
        return self.options.mode not in ("append", "upsert") and not self.options.cursor

    @property
    def state_key(self) -> str:
        return digest([self.target.scope, self.destination])

    def scope_at(self, address: Address, run: Options, unfiltered: bool = False) -> str:
        filters = [describe_step(stage.step) for stage in self.chain.filters]
        selection: list[Any] = [[], None] if unfiltered else [filters, self.options.query]
        origin = run.name or [address.source, *selection]
        place = address.sink if self.guarantee == "at-least-once" else None
        target = address.folder + self.found.name.removeprefix(self.found.folder)
        return digest([origin, self.name, target, place])

    def with_scope(self, scope: str) -> Plan:
        return replace(self, target=replace(self.target, scope=scope))

    def new_chain(self) -> Chain:
        return Chain(self.chain.source, self.options.steps, self.options.sensitive)

    def request(self, batch_rows: int) -> ReadRequest:
        request = read_request(self.stream, self.chain, batch_rows, bool(self.options.cursor))
        departed, wanted = self.stream.dropped_columns, request.columns or ()
        return replace(
            request,
            stream=self.stream.without_dropped_columns(),
            columns=tuple(name for name in wanted if name not in departed) or None,
            others=bool(wanted) and (self.takes_new_columns or not departed.isdisjoint(wanted)),
        )

    def signature(self) -> dict[str, Any]:
        refresh = self.full_refresh and self.target.mode != "overwrite"
        secrets = [stage.prepared.fingerprint for stage in self.chain.stages]
        return {
            "mode": self.target.mode,
            "key": list(self.target.stream.key),
            "cursor": self.options.cursor,
            "steps": digest([describe_step(step) for step in self.options.steps]),
            "--full-refresh": refresh and (self.target.replace or "in place"),
            "mask key": digest(list(filter(None, secrets))),
            "query": self.stream.definition,
            "source file": self.stream.fingerprint,
        }

    def public(self) -> StreamPlan:
        exists = self.found.identity is not None
        return StreamPlan(
            source=self.stream,
            target=self.target.stream,
            location=self.found.name,
            scope=self.target.scope,
            state_key=self.state_key,
            target_key=f"{digest(self.destination)}/{digest(self.found.name)}",
            target_rows="some" if self.found.has_rows else "none" if exists else "absent",
            mirrors=self.mirrors,
            shape=digest([self.signature()[each] for each in ("steps", "mask key", "query")]),
            validations=self.validations,
            mode=self.target.mode,
            guarantee=self.guarantee,
            cursor=self.options.cursor,
            lineage={name: self.chain.lineage[name] for name in self.target.stream.schema.names},
            sensitive=frozenset(self.chain.sensitive),
            notices=self.notices,
        )


def describe_step(step: Step) -> Any:
    return step.spec.kind, step.config.model_dump(exclude_defaults=True)


def read_request(stream: Stream, chain: Chain, batch_rows: int, windowed: bool) -> ReadRequest:
    where, limit = chain.pushdown()
    names = tuple(chain.source.schema.names)
    return ReadRequest(
        stream=stream,
        columns=names if len(names) < len(stream.schema) else None,
        where=where,
        limit=None if windowed else limit,
        batch_rows=batch_rows,
    )


def compile_chain(stream: Stream, options: StreamOptions) -> Chain:
    """The steps, prepared on just the source columns that they and the runner need."""
    with closing(Chain(stream, options.steps, options.sensitive)) as chain:
        needed = {source for of in chain.lineage.values() for source in of.sources}
        needed |= {*chain.used, *chain.sensitive, *stream.key, options.cursor or ""}
    kept = [field for field in stream.schema if field.name in needed]
    if len(kept) in (0, len(stream.schema)):
        return chain
    narrow = replace(stream, schema=pa.schema(kept, stream.schema.metadata))
    with closing(Chain(narrow, options.steps, options.sensitive)) as chain:
        return chain


def plan_all(source: ConfiguredSource, sink: ConfiguredSink, options: Options) -> list[Plan]:
    problems = options.problems()
    if options.cdc and not isinstance(source.plugin, ChangeSource):
        problems.append(f"{source.spec.kind} has no log of changes; use --cursor, not --cdc")
    if options.cdc and not sink.spec.changes:
        problems.append(f"{sink.spec.kind} cannot apply changes; capture them into a database")
    plans: dict[str, Plan] = {}
    one_system = cache(partial(_is_one_system, source, sink))
    for stream, settings in chosen(source, options):
        try:
            plan = plan_stream(source, sink, options, stream, settings)
        except ConfigError as error:
            problems += (f"{stream.qualified_name}: {problem}" for problem in error.args)
            continue
        if _is_own_source(sink, plan, one_system):
            problems.append(f"{plan.found.name} is its own source; name another target with --to")
        if (other := plans.setdefault(plan.found.name, plan)) is not plan:
            problems.append(
                f"{other.name} and {plan.name} would both land in {plan.found.name}; "
                "copy one stream at a time, or give each a target of its own"
            )
    if problems:
        raise ConfigError(*problems)
    return list(plans.values())


def _is_one_system(source: ConfiguredSource, sink: ConfiguredSink) -> bool:
    if source.spec.kind != sink.spec.kind:
        return False
    if (here := source.identify()) and (there := sink.identify()):
        return (here.name, here.instance) == (there.name, there.instance)
    return bool(sink.spec.location) and source.identity == sink.identity


def _is_own_source(sink: ConfiguredSink, plan: Plan, one_system: Callable[[], bool]) -> bool:
    """A query or a file is read as it was when the read began, so it may feed itself."""
    stream = plan.stream
    if stream.definition or stream.type == "file" or not one_system():
        return False
    read = replace(plan.target.stream, name=stream.name, namespace=stream.namespace)
    return inspect(sink, replace(plan.target, stream=read)).name == plan.found.name


def plan_stream(
    source: ConfiguredSource,
    sink: ConfiguredSink,
    run: Options,
    stream: Stream,
    options: StreamOptions,
) -> Plan:
    logged = any(step.spec is CHANGE_LOG.spec for step in options.steps)
    if run.cdc and options.mode == "append" and not logged:
        options = replace(options, steps=[*options.steps, CHANGE_LOG])
    if "://" in (options.to or ""):
        raise ConfigError("--to names a table or file in the destination, and takes no URL")
    chain = compile_chain(stream, options)
    enclosed: tuple[str, ...] = ()
    alike = source.spec.kind == sink.spec.kind and chain.keeps(stream)
    if alike and isinstance(source.plugin, VerbatimSource):
        needed = {*chain.used, *stream.key, *options.key, options.cursor or ""}
        enclosed, stream = tuple(stream.schema.names), source.plugin.verbatim(stream, needed)
        chain = compile_chain(stream, options)
    target, notices = _shape(source, sink, run, options, chain)
    if not run.cdc and sink.spec.replaces_children:
        target = with_parents(chain, target)
    problems = (
        list(stream_problems(sink, run, options, chain, target)) if len(stream.schema) else []
    )
    if problems and not set(target.stream.key) <= set(target.stream.schema.names):
        raise ConfigError(*problems)
    usable = target.mode in sink.spec.modes and (
        target.stream.key or target.mode not in KEYED_MODES
    )
    found = inspect(sink, target if usable else replace(target, mode=sink.spec.modes[0]))
    if written := as_written(stream, chain, found, options.cursor):
        return plan_stream(source, sink, run, written, options)
    problems += found.problems if len(stream.schema) else ()
    if options.on_schema_change == "freeze":
        changes = [
            *(f"the target has no column {n!r}" for n in found.missing_columns),
            *found.widenings,
        ]
        problems += (f"{change}, and the schema is frozen; alter the target" for change in changes)
    if problems:
        raise ConfigError(*problems)
    guarantee = found.guarantee or sink.spec.guarantee
    if not isinstance(sink.plugin, Transactional):
        guarantee = "at-least-once"
    if guarantee == "at-least-once":
        notices.append(f"{found.name} keeps no checkpoints: after a crash, rows may be repeated")
    shaped = target.stream
    if not target.evolve:
        kept = (field for field in shaped.schema if field.name not in found.missing_columns)
        shaped = replace(shaped, schema=pa.schema(kept, shaped.schema.metadata))
    target = replace(target, stream=shaped)
    if target.unique:  # a row replaces the stored one, even if its cursor has moved back
        target = replace(target, unique=guarantee != "at-least-once", cursor=None)
    warnings = (_unquoted(each, chain) for each in (*stream.warnings, *chain.output.warnings))
    told = tuple(dict.fromkeys([*warnings, *notices]))
    return Plan(
        stream, options, chain, target, found, guarantee, told, run.full_refresh, enclosed=enclosed
    )


def as_written(
    stream: Stream, chain: Chain, found: TargetPlan, cursor: str | None
) -> Stream | None:
    """The stream without the inferred types that would only respell text for a text column."""
    untouched = stream.inferred - chain.examined - {cursor}
    names = {name for name in untouched if chain.carries(name) in found.text_columns}
    if not names:
        return None
    fields = (pa.field(f.name, pa.string()) if f.name in names else f for f in stream.schema)
    schema = pa.schema(fields, stream.schema.metadata)
    return replace(stream, schema=schema, inferred=stream.inferred - names)


def _unquoted(warning: str, chain: Chain) -> str:
    """A warning that starts with a column's name may quote one of its values."""
    name = next((name for name in chain.sensitive if warning.startswith(f"{name}: ")), None)
    return f"{name}: `setu discover` has a warning on this sensitive column" if name else warning


def inspect(sink: ConfiguredSink, target: Target) -> TargetPlan:
    if not isinstance(sink.plugin, TargetPlanner):
        return TargetPlan(name=target.stream.qualified_name, identity="?", max_writers="one")
    with sink.calling():
        return sink.plugin.plan_target(target)


def _shape(
    source: ConfiguredSource,
    sink: ConfiguredSink,
    run: Options,
    options: StreamOptions,
    chain: Chain,
) -> tuple[Target, list[str]]:
    """The target's name, key and mode, from the defaults and what the user gave."""
    out, notices = chain.output, []
    system = out.system or source.spec.kind
    namespace = out.namespace if sink.spec.stages_streams or system == sink.spec.kind else None
    name = options.to or out.name
    if options.to and sink.spec.namespaces and "." in name:
        namespace, _, name = name.partition(".")
    key = tuple(options.key) or out.key
    mode: Mode = options.mode or ("merge" if run.cdc else "append")
    if run.cdc and mode == "append":
        key = ()
    if options.mode is None and options.cursor and key and "upsert" in sink.spec.modes:
        mode = "upsert"
    from_cursor = (n for n, of in chain.lineage.items() if of.sources == (options.cursor,))
    cursor = chain.carries(options.cursor or "") or next(from_cursor, None)
    if mode == "append" and options.cursor and key and not options.key and cursor not in key:
        key = ()
        notices.append("a changed row is appended again, so a new target gets no primary key")
    fields = (field.with_nullable(field.nullable and field.name not in key) for field in out.schema)
    schema = pa.schema(fields, out.schema.metadata)
    # After a full refresh, the current rows are those that it read, as if they had been replaced.
    whole = not chain.limited and (run.full_refresh or not (options.cursor or chain.filters))
    history = mode == "scd2" or (run.cdc and mode == "append")
    replaces = mode == "overwrite" or (run.full_refresh and not history)
    shape = Stream(run.prefix + name, schema, namespace, key, estimated_rows=out.estimated_rows)
    target = Target(
        stream=replace(shape, system=system) if sink.spec.stages_streams else shape,
        mode=mode,
        scope=digest(None),
        started_at=datetime.now(UTC),
        replace=replaces,
        delete_missing=mode in ("merge", "scd2") and whole and not replaces,
        unique=bool(out.key) and set(out.key) <= set(key) and not run.keep_newer,
        cursor=cursor,
        recency=cursor,
        evolve=options.on_schema_change == "evolve",
    )
    return target, notices
