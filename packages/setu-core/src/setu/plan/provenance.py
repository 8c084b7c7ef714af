"""Where a target's rows came from and what shaped them, and whether stored state still holds.

A check returns the reason to copy a stream again, where that is harmless, and otherwise raises.
"""

from __future__ import annotations

import shlex
from dataclasses import dataclass, replace

from setu.plan.model import CopyPlan, JobPlan, describe_step
from setu.spi.errors import ConfigError
from setu.spi.sink import KEYED_MODES, TargetChecker, TargetPlanner
from setu.state.keys import digest
from setu.state.records import Entries, Run, State, encode
from setu.transform.chain import Stage

PROVENANCE = "provenance"
_REFRESH = "add --full-refresh to copy everything again"
_OTHER_SETTINGS = "the source's login or settings changed, and it may have other rows"


@dataclass(frozen=True)
class Provenance:
    """The texts are digests."""

    system: str | None
    """None for a source that cannot say what it is, and for files, which are meant to come anew."""
    instance: str
    location: str
    steps: str
    masks: str
    secrets: str
    key: str | None
    landing_table: bool
    has_rows: bool
    """The target had rows when this was stored."""
    accepted: bool = False
    """The user has vouched for the target as it is, until the next run begins."""
    settings: str | None = None


def provenance(job: JobPlan, plan: CopyPlan, state: State, has_rows: bool) -> Provenance:
    """As it is today."""
    stream, stages, target = plan.stream, plan.chain.stages, plan.target
    system = None if stream.type == "file" else job.source_system
    keyed = [plan.chain.lineage[name] for name in target.stream.key if name in plan.chain.lineage]
    makers = {stage for of in keyed if not of.unchanged for stage in of.stages}
    key = [of.sources for of in keyed], _described([s for s in stages if s.name in makers])
    return Provenance(
        system=digest([system.name, stream.definition and system.search_path]) if system else None,
        instance=digest(system and system.instance),
        location=digest(job.source.identity),
        steps=digest([_described(_shaping(stages)), stream.definition, _keeps_rows(plan)]),
        masks=_described(_masking(stages)),
        secrets=digest([s.prepared.fingerprint for s in stages if s.prepared.fingerprint]),
        key=digest(key) if target.mode in KEYED_MODES else None,
        landing_table=is_landing_table(plan, State() if plan.full_refresh else state),
        has_rows=has_rows,
        settings=stream.settings,
    )


def provenance_entry(
    job: JobPlan, plan: CopyPlan, state: State, has_rows: bool, accepted: bool = False
) -> Entries:
    """The entry that stores today's provenance, unless it is stored already."""
    entry = encode(replace(provenance(job, plan, state, has_rows), accepted=accepted))
    return {} if state.entries.get(PROVENANCE) == entry else {PROVENANCE: entry}


def source_version(job: JobPlan, plan: CopyPlan) -> dict[str, str | None]:
    """What a run keeps of its source, for `check_unfinished`."""
    now = provenance(job, plan, State(), False)
    parts = {"system": now.system, "instance": now.instance, "location": now.location}
    parts["settings"] = now.settings
    # A change capture follows what happens to a table by itself.
    return parts | {"generation": None if job.options.cdc else plan.stream.generation}


def is_landing_table(plan: CopyPlan, state: State) -> bool:
    earlier = state.get(PROVENANCE, Provenance)
    return plan.options.landing_table or (earlier is not None and earlier.landing_table)


def _described(stages: list[Stage]) -> str:
    return digest([describe_step(stage.step) for stage in stages])


def _masking(stages: list[Stage]) -> list[Stage]:
    """A mask for members counts before any of them has been seen."""
    prepared = ((stage, stage.prepared) for stage in stages)
    return [s for s, of in prepared if of.masks or (of.hides and of.stream.shape is not None)]


def _shaping(stages: list[Stage]) -> list[Stage]:
    """A limit only pauses a cursor, and a row that a validation rejects can be replayed."""
    return [
        stage
        for stage in stages
        if stage.prepared.limit is None
        and (stage.step.spec.category != "validate" or stage.prepared.derived)
    ]


def _keeps_rows(plan: CopyPlan) -> bool:
    """Whether the target is meant to hold what earlier runs of a cursor brought."""
    return plan.target.mode != "overwrite" or not plan.options.cursor


def stream_flag(plan: CopyPlan) -> str:
    """The flag that keeps a `setu state` command from moving other streams' watermarks too."""
    alone = plan.stream.definition and plan.name == "query"  # --query takes no --stream
    return "" if alone else f" --stream {shlex.quote(plan.name)}"


def _accept(job: JobPlan, plan: CopyPlan, state: State) -> str:
    """The end of a remedy: how to go on with the rows as they are."""
    if job.options.cdc:
        return ""
    mark = state.watermark
    command = f"set --watermark {shlex.quote(mark.high)}" if mark and mark.high else "reset"
    command = "set --watermark keep" if plan.new_files or plan.bookmarked else command
    return f", or keep the old rows as they are with `setu state {command}{stream_flag(plan)}`"


def masking_change(job: JobPlan, plan: CopyPlan, state: State) -> str | None:
    """What differs from the way that the target's rows were masked."""
    now = provenance(job, plan, state, False)
    if earlier := state.get(PROVENANCE, Provenance):
        changes = {"masks": earlier.masks != now.masks, "mask key": earlier.secrets != now.secrets}
    else:
        changes = {"masks": _added(plan, state, _masking(plan.chain.stages))}
    return next((name for name, changed in changes.items() if changed), None)


def check_masks(job: JobPlan, plan: CopyPlan, state: State) -> None:
    """Refuse to add rows to others that were masked in another way, or not at all."""
    target, what = plan.target, masking_change(job, plan, state)
    rewritten = target.mode == "merge" and target.delete_missing and not job.options.cdc
    if what is None or target.replace or rewritten or not plan.existing.has_rows:
        return
    history = target.mode == "scd2" or (job.options.cdc and target.mode == "append")
    remedy = "drop it or name another target, as its history cannot be masked again"
    earlier_key = "set SETU_MASK_KEY to the earlier key, or " if what == "mask key" else ""
    raise ConfigError(
        f"the {what} changed since the rows in {plan.existing.name} were written; "
        f"{earlier_key}{remedy if history else _REFRESH}{_accept(job, plan, state)}"
    )


def _added(plan: CopyPlan, state: State, among: list[Stage]) -> bool:
    """Whether one or all of these stages are new since the last run.

    State without a provenance has only a digest of that run's steps, which can tell no more.
    """
    stages, run = plan.chain.stages, state.run
    without = ([s for s in stages if s not in new] for new in (among, *([s] for s in among)))
    return bool(among and run and run.signature["steps"] in map(_described, without))


def steps_changed(job: JobPlan, plan: CopyPlan, state: State) -> bool:
    if earlier := state.get(PROVENANCE, Provenance):
        return earlier.steps != provenance(job, plan, state, False).steps
    if plan.target.mode in KEYED_MODES and state.run:
        return bool(state.run.signature["steps"] != plan.signature()["steps"])
    return _added(plan, state, _shaping(plan.chain.stages))


def check_incremental(
    job: JobPlan, plan: CopyPlan, state: State, identity: str | None
) -> str | None:
    """Whether a watermark or a log position may be trusted. `identity` is the target's, then."""
    earlier, now = state.get(PROVENANCE, Provenance), provenance(job, plan, state, False)
    name, mode, accept = plan.existing.name, plan.target.mode, _accept(job, plan, state)
    another = f"give this copy a --name of its own if that is meant, or {_REFRESH}{accept}"
    if earlier and _differ(earlier.system, now.system):
        raise ConfigError(
            f"the source is not the server or database that {name} came from; {another}"
        )
    if earlier and _differ(earlier.key, now.key) and plan.existing.has_rows:
        raise ConfigError(f"the key changed since {name} was written; {_REFRESH}{accept}")
    if not now.landing_table and (loss := _loss(job, plan, state, identity)):
        if mode in ("upsert", "merge"):
            return f"{name} {loss}"
        raise ConfigError(
            f"{name} {loss}; {_REFRESH}, or --landing-table once if its rows are removed on purpose"
        )
    if steps_changed(job, plan, state):
        if mode in KEYED_MODES:
            return "the steps changed"
        if mode == "append" and plan.existing.has_rows:
            raise ConfigError(f"the steps changed since {name} was written; {_REFRESH}{accept}")
    doubt = None
    if earlier and not job.options.cdc and _may_be_clone(vars(earlier), vars(now)):
        doubt = "the source has a new URL, and has restarted or is a clone"
    elif earlier and _differ(earlier.settings, now.settings):
        doubt = _OTHER_SETTINGS
    if doubt and mode != "upsert":
        raise ConfigError(f"{doubt}; {another}")
    return doubt


def _differ(earlier: str | None, now: str | None) -> bool:
    return None not in (earlier, now) and earlier != now


def _may_be_clone(earlier: dict[str, str | None], now: dict[str, str | None]) -> bool:
    same_name = earlier.get("system") is not None and earlier["system"] == now["system"]
    return same_name and all(earlier[each] != now[each] for each in ("instance", "location"))


def _loss(job: JobPlan, plan: CopyPlan, state: State, identity: str | None) -> str | None:
    found, mark, run = plan.existing, state.watermark, state.run
    earlier = state.get(PROVENANCE, Provenance)
    checked = job.store.in_destination and job.sink.capability(TargetChecker) is not None
    if earlier is None:
        written = mark.high is not None if mark else bool(run and run.totals.get("written"))
        had_rows = written and job.store.in_destination
    else:  # the source's own deletes may empty a mirror, which only the sink can tell
        had_rows = earlier.has_rows and not (checked and job.options.cdc)
    if had_rows and not found.has_rows:
        return "was emptied since the last run"
    if identity not in (None, "", found.identity) and not (earlier and checked):
        return "was replaced since the last run"
    return None if earlier and earlier.accepted else _ask_sink(job, plan)


def _ask_sink(job: JobPlan, plan: CopyPlan) -> str | None:
    checker = job.sink.capability(TargetChecker)
    with job.sink.calling("plan", plan.name):
        return checker.check_target(replace(plan.target, resume=True)) if checker else None


def check_unfinished(job: JobPlan, plan: CopyPlan, state: State, run: Run) -> str | None:
    """Whether a run may go on from its last commit, or skip a stream that it has finished."""
    found, mode, written = plan.existing, plan.target.mode, state.count("written")
    waits = run.deferred or plan.target.replace or mode == "append" or found.holds_rows_back
    landed = run.status != "open" or not (run.staged and waits)
    now, reason = source_version(job, plan), None
    watched = job.sink.capability(TargetPlanner) and not is_landing_table(plan, state)
    if _differ(run.source.get("system"), now["system"]) or _may_be_clone(run.source, now):
        reason = f"the source is not the server that run {run.id} read"
    elif _differ(run.source.get("settings"), now["settings"]):
        reason = _OTHER_SETTINGS
    elif _differ(run.source.get("generation"), now["generation"]):
        reason = f"the source table was emptied, altered or rewritten since run {run.id} read it"
    elif written and not landed and set(run.staged_columns) - set(plan.target.stream.schema.names):
        reason = f"the source no longer shows a column that run {run.id} has staged"
    elif watched and run.lost_rows:
        reason = f"{found.name} lost rows while run {run.id} was writing to it"
    elif watched and written and landed and not found.has_rows:
        reason = f"{found.name} was emptied since run {run.id} wrote to it"
    elif watched and written and landed and run.identity not in (None, "", found.identity):
        reason = f"{found.name} was replaced since run {run.id} wrote to it"
    elif watched and written and (loss := _ask_sink(job, plan)):
        reason = f"{found.name} {loss}"
    repeats = mode == "append" and written and landed and found.has_rows
    if reason and repeats and not (plan.full_refresh or job.options.cdc):
        raise ConfigError(
            f"{reason}, and {written:,} rows were appended; {_REFRESH}, "
            "or --restart to append every row again"
        )
    return reason
