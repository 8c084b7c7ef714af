"""Making the plan of a job: select streams, plan their targets, and find their state."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter

from setu.options import Host, Options
from setu.plan.children import check_nesting, shared_tables, with_earlier_shape
from setu.plan.dropped_columns import add_dropped_columns
from setu.plan.gained_keys import without_gained_keys
from setu.plan.model import CopyPlan, JobPlan, capture_scope
from setu.plan.new_files import pick_up
from setu.plan.planner import Planner, plan_targets
from setu.plan.problems import LAKE_TABLE
from setu.plan.selection import select_streams
from setu.plan.shapes import adapted
from setu.registry.configured import ConfiguredSink, ConfiguredSource
from setu.spi.changes import ChangeSource
from setu.spi.connector import SystemId
from setu.spi.errors import ConfigError
from setu.spi.sink import KEYED_MODES, Target
from setu.spi.source import DropSource, Take
from setu.state.keys import Address, Directory
from setu.state.store import RepairStore, StateStore


def plan_job(
    source: ConfiguredSource,
    sink: ConfiguredSink,
    options: Options,
    host: Host,
    store: StateStore | None = None,
    only: str | None = None,
) -> JobPlan:
    """Touches nothing, and raises every problem at once.

    `store` is that of a run under way. `only` names the one stream to plan.
    """
    problems, sink = options.problems(), adapted(sink, options)
    if options.cdc and not source.capability(ChangeSource):
        problems.append(f"{source.spec.kind} has no log of changes; use --cursor, not --cdc")
    if options.cdc and not sink.spec.changes:
        problems.append(f"{sink.spec.kind} cannot apply changes; use a database, or {LAKE_TABLE}")
    planner = Planner(source, sink, options)
    if not problems:
        choose_files(planner, host, store)
    before_preflight = options.cdc and store is None  # which lists all that a user lacks at once
    selected = select_streams(source, options, only, checked=not before_preflight)
    copies = planner.plan_all(selected, problems)
    problems += _collisions(source, sink, copies)
    if problems:
        raise ConfigError(*problems)
    if options.cdc and sink.spec.commits_apart and len(copies) > 1:
        apart = (
            f"{sink.spec.display_name} commits each table alone, so they may be one commit apart"
        )
        copies[0] = replace(copies[0], notices=(*copies[0].notices, apart))
    store = store or _open_store(sink, options, host, copies)
    job = locate_state(source, sink, options, in_dependency_order(copies), store)
    job = without_gained_keys(job)
    job = replace(job, copies=tuple(with_earlier_shape(job, plan) for plan in job.copies))
    if problems := list(shared_tables(job.copies)):
        raise ConfigError(*problems)
    job = check_nesting(job)
    return replace(job, copies=tuple(add_dropped_columns(job, job.copies)))


def choose_files(
    planner: Planner, host: Host, store: StateStore | None = None, take: Take | None = None
) -> None:
    """A drop folder's columns depend on the copy's state, which is found with none of them."""
    source, sink, options = planner.source, planner.sink, planner.run
    if drop := source.capability(DropSource):
        with source.calling("plan"):
            drop.pick_up({}, "nothing")
        problems: list[str] = []
        bare = replace(planner, writes=False).plan_all(select_streams(source, options), problems)
        if problems:
            raise ConfigError(*problems)
        store = store or _open_store(sink, options, host, bare)
        job = locate_state(source, sink, options, bare, store)
        pick_up(job, drop, job.states()[job.copies[0].scope], take)


def holds_state(copies: Sequence[CopyPlan]) -> bool:
    """Whether the destination keeps these copies' checkpoints itself."""
    return all(plan.guarantee != "at-least-once" for plan in copies)


def _open_store(
    sink: ConfiguredSink, options: Options, host: Host, copies: Sequence[CopyPlan]
) -> StateStore:
    in_destination = holds_state(copies)
    if not in_destination and host.checkpoints is None and any(p.incremental for p in copies):
        raise ConfigError(f"{sink.spec.kind} cannot keep a watermark; give Host.checkpoints")
    if options.claim is None:
        return StateStore(sink, host.checkpoints, in_destination)
    if len(copies) != 1 or copies[0].target.mode not in KEYED_MODES or options.continuous:
        raise ConfigError("a claim serves one pass over one stream, in a keyed mode")
    return RepairStore(sink, host.checkpoints, in_destination, options.claim)


def locate_state(
    source: ConfiguredSource,
    sink: ConfiguredSink,
    options: Options,
    copies: Sequence[CopyPlan],
    store: StateStore,
) -> JobPlan:
    """Give each copy the key of its state. It asks both systems what they are."""
    system = source.identify()
    here, there = _system_name(source, system), _system_name(sink, sink.identify())
    folder = copies[0].existing.folder if copies else ""

    def address(source: str, sink: str, folder: str = "") -> Address:
        named, local = options.name, not store.in_destination
        return Address(None if named else source, sink if local else None, folder)

    with sink.calling("plan"):
        directory = Directory(
            store.backend,
            given=address(source.identity, sink.identity, folder),
            true=address(here, there),
            secret=address(source.key_identity, sink.key_identity, folder),
        )
        shared = directory.true
        if options.cdc:
            [shared] = directory.find([partial(capture_scope, options=options)])
            addresses = [shared] * len(copies)
        else:
            addresses = directory.find([partial(plan.scope_at, run=options) for plan in copies])
    located = (
        replace(plan, destination=there).with_target(
            scope=options.claim.scope if options.claim else plan.scope_at(each, options)
        )
        for plan, each in zip(copies, addresses, strict=True)
    )
    return JobPlan(source, sink, options, tuple(located), store, directory, shared, system)


def _system_name(end: ConfiguredSource | ConfiguredSink, system: SystemId | None) -> str:
    return f"{end.spec.kind} {system.name}" if system else end.identity


def _collisions(
    source: ConfiguredSource, sink: ConfiguredSink, copies: Sequence[CopyPlan]
) -> Iterator[str]:
    # A query or a file is read as it was when the read began, so it may feed itself.
    tables = [plan for plan in copies if not (plan.stream.definition or plan.stream.type == "file")]
    if tables and _is_one_system(source, sink):
        for plan, read in zip(tables, plan_targets(sink, map(_as_target, tables)), strict=True):
            if read.name == plan.existing.name:
                yield f"{read.name} is its own source; name another target with --to"
    yield from shared_tables(copies)


def _as_target(plan: CopyPlan) -> Target:
    read = replace(plan.target.stream, name=plan.stream.name, namespace=plan.stream.namespace)
    return replace(plan.target, stream=read)


def _is_one_system(source: ConfiguredSource, sink: ConfiguredSink) -> bool:
    if source.spec.kind != sink.spec.kind:
        return False
    if (here := source.identify()) and (there := sink.identify()):
        return (here.name, here.instance) == (there.name, there.instance)
    return bool(sink.spec.location) and source.identity == sink.identity


def in_dependency_order(copies: Sequence[CopyPlan]) -> list[CopyPlan]:
    places = {plan.existing.name: place for place, plan in enumerate(copies)}
    parents = {
        place: {places[name] for name in plan.existing.depends_on if name in places} - {place}
        for place, plan in enumerate(copies)
    }
    while True:
        try:
            return [copies[place] for place in TopologicalSorter(parents).static_order()]
        except CycleError as cycle:
            parent, child, *_ = cycle.args[1]
            parents[child].remove(parent)
