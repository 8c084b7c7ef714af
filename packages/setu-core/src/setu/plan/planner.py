"""From a stream and its options to the plan of its target."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import pyarrow as pa

from setu.options import Options, StreamOptions
from setu.plan.model import CopyPlan
from setu.plan.problems import (
    file_problems,
    follow_problems,
    key_problems,
    nesting_problems,
    partial_read_problems,
    stream_problems,
)
from setu.plan.shapes import with_shape
from setu.record.model import Stream
from setu.registry.configured import ConfiguredSink, ConfiguredSource
from setu.spi.errors import ConfigError, collecting
from setu.spi.sink import (
    KEYED_MODES,
    JobPlanner,
    Mode,
    Target,
    TargetPlan,
    TargetPlanner,
    Transactional,
)
from setu.spi.source import BookmarkSource, DropSource, VerbatimSource
from setu.state.keys import digest
from setu.transform.chain import Chain, compile_chain
from setu.transform.changes import CHANGE_LOG
from setu.transform.children import with_parents


def plan_targets(sink: ConfiguredSink, targets: Iterable[Target]) -> Sequence[TargetPlan]:
    """What the destination has in the place of each, in one call if the sink can."""
    targets = list(targets)
    with sink.calling():
        if targets and (together := sink.capability(JobPlanner)):
            return together.plan_targets(targets)
        if planner := sink.capability(TargetPlanner):
            return [planner.plan_target(target) for target in targets]
    names = (target.stream.qualified_name for target in targets)
    return [TargetPlan(name=name, identity="?", max_writers="one") for name in names]


def refreshed(
    sink: ConfiguredSink,
    plans: Sequence[CopyPlan],
    target: Callable[[CopyPlan], Target] = lambda plan: plan.target,
) -> list[CopyPlan]:
    """The plans, with their targets as they are now."""
    found = plan_targets(sink, map(target, plans))
    return [replace(plan, existing=each) for plan, each in zip(plans, found, strict=True)]


@dataclass(frozen=True)
class Planner:
    source: ConfiguredSource
    sink: ConfiguredSink
    run: Options
    writes: bool = True
    """If false, the rows are only to be compared with the target's, so it need not take them."""

    @property
    def _new_files(self) -> bool:
        return self.source.capability(DropSource) is not None

    def _bookmarked(self, options: StreamOptions, chain: Chain) -> bool:
        whole = options.mode in ("overwrite", "merge") or options.cursor or chain.limited
        return self.source.capability(BookmarkSource) is not None and not whole

    def plan_all(
        self, selected: Iterable[tuple[Stream, StreamOptions]], problems: list[str]
    ) -> list[CopyPlan]:
        """The plans that can be made. What is wrong with the others is added to `problems`."""
        drafts, plans = [], []
        for stream, options in selected:
            with collecting(problems, stream.qualified_name):
                drafts.append(self._draft(stream, options))
        found = plan_targets(self.sink, map(self._question, drafts))
        for draft, existing in zip(drafts, found, strict=True):
            with collecting(problems, draft.name):
                plans.append(self._complete(draft, existing))
        return plans

    def replan(
        self, old: CopyPlan, stream: Stream, options: StreamOptions | None = None
    ) -> CopyPlan:
        """The same copy, with the same state, for a stream or options that have changed."""
        stream = replace(stream, shape=stream.shape or old.stream.shape)
        draft = self._draft(stream, options or old.options)
        new = self._complete(draft, plan_targets(self.sink, [self._question(draft)])[0])
        return replace(new, destination=old.destination).with_target(scope=old.scope)

    def _draft(self, stream: Stream, options: StreamOptions) -> CopyPlan:
        """The plan before the sink is asked. Its `existing` has only the problems so far."""
        sink, run = self.sink, self.run
        if "://" in (options.to or ""):
            raise ConfigError("--to names a table or file in the destination, and takes no URL")
        logged = any(step.spec is CHANGE_LOG.spec for step in options.steps)
        if self.writes and run.cdc and options.mode == "append" and not logged:
            options = replace(options, steps=[*options.steps, CHANGE_LOG])
        if self._new_files and not len(stream.schema):  # no file has shown the columns yet
            options = replace(options, steps=(), sensitive=())
        stream = with_shape(self.source, stream, options)
        chain, enclosed = compile_chain(stream, options), tuple[str, ...]()
        stages, needed = sink.spec.stages_streams, None
        alike = stages or (stream.system or self.source.spec.kind) == sink.spec.kind
        if self.writes and alike and (records := self.source.capability(VerbatimSource)):
            if not (stages or stream.system) and chain.keeps(stream):
                needed = {*chain.used, *stream.key, *options.key, options.cursor or ""}
                enclosed = tuple(stream.schema.names)
            stream = records.verbatim(stream, needed)
            chain = compile_chain(stream, options)
        target, notices = self._target(options, chain)
        if self.writes and not run.cdc and sink.spec.replaces_children:
            target = with_parents(chain, target)
        problems, bookmarked = tuple[str, ...](), self._bookmarked(options, chain)
        if len(stream.schema):
            problems = tuple(key_problems(target))
            lacks_key = bool(problems)
            if self.writes:
                problems += tuple(stream_problems(sink, run, options, chain, target))
                problems += tuple(file_problems(sink, run, options, chain, target, self._new_files))
                problems += tuple(follow_problems(run, options, self._new_files or bookmarked))
            if self.writes and bookmarked:
                how = "the source's bookmark; use --mode overwrite"
                problems += tuple(partial_read_problems(chain, target, how))
            if lacks_key:
                raise ConfigError(*problems)
        known = TargetPlan(name="", problems=problems)
        return CopyPlan(
            stream,
            options,
            chain,
            target,
            known,
            notices=notices,
            full_refresh=self.writes and run.full_refresh,
            enclosed=enclosed,
            new_files=self._new_files,
            bookmarked=bookmarked,
        )

    def _question(self, draft: CopyPlan) -> Target:
        """The target, in a mode that the sink can be asked about."""
        target, modes = draft.target, self.sink.spec.modes
        if not self.writes:
            return replace(target, mode=modes[0], replace=False)
        usable = target.mode in modes and (target.stream.key or target.mode not in KEYED_MODES)
        return target if usable else replace(target, mode=modes[0])

    def _complete(self, draft: CopyPlan, existing: TargetPlan) -> CopyPlan:
        stream, chain, target = draft.stream, draft.chain, draft.target
        if as_text := _keep_text(draft, existing):
            return self.replan(draft, as_text)
        if (to_fit := chain.at_masks(existing.column_types)).items() - stream.target_types.items():
            return self.replan(draft, replace(stream, target_types=to_fit))
        if self.writes and self.sink.spec.category != "file":
            draft, existing = _without_untyped(draft, existing)
            target = draft.target
        guarantee = existing.guarantee or self.sink.spec.guarantee
        if not self.sink.capability(Transactional):
            guarantee = "at-least-once"
        if not self.writes:
            return replace(draft, existing=existing, guarantee=guarantee, notices=())
        problems = [*draft.existing.problems, *(existing.problems if len(stream.schema) else ())]
        problems += nesting_problems(self.sink, self.run, target, guarantee)
        if draft.options.on_schema_change == "freeze":
            missing = (f"the target has no column {name!r}" for name in existing.missing_columns)
            changes = (*missing, *existing.widenings)
            problems += (f"{each}, and the schema is frozen; alter the target" for each in changes)
        if problems:
            raise ConfigError(*problems)
        if not target.evolve:
            schema = target.stream.schema
            kept = pa.schema(f for f in schema if f.name not in existing.missing_columns)
            shape = replace(target.stream, schema=kept.with_metadata(schema.metadata or {}))
            target = replace(target, stream=shape)
        if target.unique:  # a row replaces the stored one, even if its cursor has moved back
            target = replace(target, unique=guarantee != "at-least-once", cursor=None)
        notices = [_without_values(each, chain) for each in stream.warnings + chain.output.warnings]
        notices += draft.notices
        if guarantee == "at-least-once":
            repeats = "keeps no checkpoints: after a crash, rows may be repeated"
            notices.append(f"{existing.name} {repeats}")
        once = tuple(dict.fromkeys(notices))
        return replace(draft, target=target, existing=existing, guarantee=guarantee, notices=once)

    def _target(self, options: StreamOptions, chain: Chain) -> tuple[Target, tuple[str, ...]]:
        """The target's name, key and mode, from the defaults and what the user gave."""
        spec, run, out, notices = self.sink.spec, self.run, chain.output, tuple[str, ...]()
        system = out.system or self.source.spec.kind
        namespace = out.namespace if spec.stages_streams or system == spec.kind else None
        name = options.to or out.name
        if options.to and spec.namespaces and "." in name:
            namespace, _, name = name.partition(".")
        key = tuple(options.key) or out.key
        mode: Mode = options.mode or ("merge" if run.cdc else "append")
        if run.cdc and mode == "append":
            key = ()
        bookmarked = self._bookmarked(options, chain)
        incremental = options.cursor or self._new_files or bookmarked
        if options.mode is None and incremental and key and "upsert" in spec.modes:
            mode = "upsert"
        from_cursor = (n for n, of in chain.lineage.items() if of.sources == (options.cursor,))
        cursor = chain.carries(options.cursor or "") or next(from_cursor, None)
        if mode == "append" and options.cursor and key and not options.key and cursor not in key:
            key = ()
            notices = ("a changed row is appended again, so a new target gets no primary key",)
        if mode == "append" and bookmarked:
            why = "it is appended" if key else "it has no key"
            key, notices = (), (f"{why}, so a row that the source sends again may be repeated",)
        once = not run.keep_newer and self.source.capability(BookmarkSource) is None
        fields = (each.with_nullable(each.nullable and each.name not in key) for each in out.schema)
        schema = pa.schema(fields, out.schema.metadata)
        # After a full refresh, the current rows are those that it read, as if they were replaced.
        whole = not chain.limited and (run.full_refresh or not (incremental or chain.filters))
        history = mode == "scd2" or (run.cdc and mode == "append")
        replaces = mode == "overwrite" or (run.full_refresh and not history)
        if out.shape is not None and not spec.commits_together:  # only replacing can be repeated
            replaces |= options.mode is None and not (incremental or run.cdc)
        shape = Stream(run.prefix + name, schema, namespace, key, estimated_rows=out.estimated_rows)
        shape = replace(shape, shape=out.shape)
        target = Target(
            stream=replace(shape, system=system) if spec.stages_streams else shape,
            mode=mode,
            scope=digest(None),
            started_at=datetime.now(UTC),
            replace=replaces,
            delete_missing=mode in ("merge", "scd2") and whole and not replaces,
            unique=bool(out.key) and set(out.key) <= set(key) and once,
            cursor=cursor,
            recency=cursor,
            evolve=options.on_schema_change == "evolve" or not self.writes,
        )
        return target, notices


def _without_untyped(draft: CopyPlan, existing: TargetPlan) -> tuple[CopyPlan, TargetPlan]:
    """A column that was made before its first value would have to be text for good."""
    shape, missing = draft.target.stream, existing.missing_columns
    inferred = {draft.chain.carries(name) for name in draft.stream.inferred} - {*shape.key}
    new = inferred if existing.identity is None else inferred.intersection(missing)
    names = [each.name for each in shape.schema if each.name in new and each.type == pa.null()]
    if not 0 < len(names) < len(shape.schema):
        return draft, existing
    kept = pa.schema((f for f in shape.schema if f.name not in names), shape.schema.metadata)
    notice = f"no value yet, so a column is added only with the first: {', '.join(names)}"
    draft = replace(draft, notices=(*draft.notices, notice))
    existing = replace(existing, missing_columns=tuple(n for n in missing if n not in names))
    return draft.with_target(stream=replace(shape, schema=kept)), existing


def _keep_text(draft: CopyPlan, existing: TargetPlan) -> Stream | None:
    """The stream without the inferred types that would only reformat text for a text column."""
    stream, chain = draft.stream, draft.chain
    untouched = stream.inferred - chain.examined - {draft.options.cursor}
    names = {name for name in untouched if chain.carries(name) in existing.text_columns}
    if not names:
        return None
    fields = (pa.field(f.name, pa.string()) if f.name in names else f for f in stream.schema)
    schema = pa.schema(fields, stream.schema.metadata)
    return replace(stream, schema=schema, inferred=stream.inferred - names)


def _without_values(warning: str, chain: Chain) -> str:
    """A warning that starts with a column's name may quote one of its values."""
    name = next((name for name in chain.sensitive if warning.startswith(f"{name}: ")), None)
    return f"{name}: `setu discover` has a warning on this sensitive column" if name else warning
