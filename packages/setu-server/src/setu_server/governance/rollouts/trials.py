"""Compatibility, canary and shadow: trying the latest version against the one in force."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import setu
from setu_pipelines import (
    Definition,
    Pipeline,
    RunRequest,
    VerifyRequest,
    Workspace,
    build,
    run_pipeline,
    verify_pipeline,
)
from setu_pipelines.host import PipelineError
from setu_pipelines.store.pipelines import list_pipelines
from setu_server.governance.alerts.delivery import update_alerts
from setu_server.governance.policies.permissions import permits
from setu_server.governance.rollouts.compatibility import (
    Plans,
    additions,
    breaking_changes,
    plans_of,
)
from setu_server.governance.rollouts.scratch import (
    TrialCancelledError,
    count_rows,
    for_scratch,
    run_scratch,
    scratch_target,
)
from setu_server.governance.rollouts.versions import Trial, find_trial, in_force, store_trial
from setu_server.governance.settings import Rollout, alerts_of, rollout_of
from setu_server.store.audit import Actor

_Result = tuple[str, str, dict[str, Any]]


class _SharedFailure(Exception):
    """Holds an error that stops the previous version too, such as a source that is down."""


def incompatibilities(workspace: Workspace, pipeline: Pipeline) -> list[str]:
    """For a version about to be saved. What cannot be reached now is left to its first run."""
    name = pipeline.name or ""
    if pipeline.unset or not list_pipelines(workspace.database, name=name).items:
        return []
    previous = build(workspace, in_force(workspace, name))
    try:
        changes = breaking_changes(plans_of(workspace, previous), plans_of(workspace, pipeline))
    except setu.SetuError:
        return []
    remedy = "keep it as it was, or save this version without `compatibility`"
    version = previous.definition.version
    return [f"{each}, which breaks with version {version}; {remedy}" for each in changes]


def choose_version(
    workspace: Workspace,
    latest: Definition,
    params: Mapping[str, str],
    actor: Actor,
    cancel: threading.Event,
    tell: Callable[[str], object],
) -> Definition:
    """The version for a new run, after trying the latest if that is due and the actor may."""
    name, database = latest.saved_as or "", workspace.database
    if (current := in_force(workspace, name, latest.version)).version == latest.version:
        return latest
    pipeline = build(workspace, latest, params)
    if not pipeline.document.enabled:
        return latest  # so that it is refused, and says why
    versions = pipeline, build(workspace, current, params)
    if not all(permits(workspace.database, each, actor) for each in versions):
        tell(f"{actor.name} may not try version {latest.version}; version {current.version} runs")
        return current
    with database.lock(f"trial of {name}", wait=True):
        if (trial := find_trial(database, name, latest.version)) is None:
            try:
                trial = try_version(workspace, latest, params, actor, cancel)
            except setu.SetuError as error:
                tell(f"version {latest.version} is tried next time: {workspace.explain(error)}")
            except TrialCancelledError:
                pass
    chosen = in_force(workspace, name, latest.version)
    if trial:
        tell(f"{_describe(trial)}; version {chosen.version} runs")
    return chosen


def _describe(trial: Trial) -> str:
    status = {"held": "waits to be promoted", "promoted": "was promoted"}.get(trial.status)
    return f"version {trial.version} {status or f'{trial.status} its trial'} ({trial.summary})"


def try_version(
    workspace: Workspace,
    latest: Definition,
    params: Mapping[str, str],
    actor: Actor,
    cancel: threading.Event,
) -> Trial:
    """Try it and keep the outcome. Trouble that is not the version's own is raised instead."""
    name, version = latest.saved_as or "", latest.version or 1
    pipeline, current = build(workspace, latest, params), in_force(workspace, name, version)
    if pipeline.problems:
        raise PipelineError(pipeline.problems)
    if current.version == version or not (rollout := rollout_of(pipeline.document)):
        raise setu.ConfigError(f"version {version} of {name} is in force, so it needs no trial")
    previous = build(workspace, current, params)
    previous = replace(previous, problems=[each for each in previous.problems if each.where])
    try:
        outcome = _Comparison(workspace, previous, pipeline, rollout, params, cancel).outcome()
    except _SharedFailure as shared:
        raise shared.args[0] from None
    except setu.TransientError:
        raise
    except setu.SetuError as error:
        outcome = "failed", workspace.explain(error), {}
    trial = Trial(name, version, outcome[0], outcome[1], {"against": current.version} | outcome[2])
    store_trial(workspace.database, trial, actor)
    if not trial.accepted:
        message = f"{_describe(trial)}; version {current.version} stays in force"
        update_alerts(workspace, name, {"rollout": message}, alerts_of(pipeline.document).notify)
    return trial


@dataclass
class _Comparison:
    workspace: Workspace
    old: Pipeline
    new: Pipeline
    rollout: Rollout
    params: Mapping[str, str]
    cancel: threading.Event

    @cached_property
    def old_plans(self) -> Plans:
        try:
            return plans_of(self.workspace, self.old)
        except setu.ConfigError as error:
            raise setu.ConfigError(
                f"version {self.old.definition.version} cannot be planned, so there is nothing "
                f"to compare with: {error}"
            ) from error

    @cached_property
    def new_plans(self) -> Plans:
        return plans_of(self.workspace, self.new)

    def outcome(self) -> _Result:
        try:
            plans = self.new_plans
        except setu.SetuError as error:
            try:
                plans_of(self.workspace, self.old)
            except setu.SetuError:
                raise _SharedFailure(error) from None
            return "failed", self.workspace.explain(error), {}
        if self.rollout.compatibility and (changes := breaking_changes(self.old_plans, plans)):
            return "failed", "; ".join(changes), {"columns": changes}
        if self.rollout.mode is None:
            return "passed", "no column is dropped or retyped", {}
        with scratch_target(self.workspace, self.new, self.rollout.scratch, self.params) as scratch:
            return self._canary(scratch) if self.rollout.mode == "canary" else self._shadow(scratch)

    def _canary(self, scratch: Mapping[str, object]) -> _Result:
        def sample(pipeline: Pipeline, plans: Plans) -> Pipeline:
            trial, rows = f"canary of version {pipeline.definition.version}", self.rollout.sample
            return for_scratch(
                self.workspace.registry, pipeline, plans, scratch, trial, rows, self.new_plans
            )

        def sampled(pipeline: Pipeline, plans: Plans) -> setu.Stats:
            return run_scratch(self.workspace, sample(pipeline, plans), self.cancel)

        # Twice, since a row that is deleted between two counts looks the same.
        if self._dropped(sample) and (dropped := self._dropped(sample)):
            return "failed", dropped, {}
        # The real destination must take it too. A run that the old version left open is no fault.
        run_pipeline(self.workspace, self.new, RunRequest(dry_run=True, restart=True))
        stats = sampled(self.new, self.new_plans)
        counts = {"rows_read": stats.rows_read, "rows_quarantined": stats.rows_quarantined}
        summary = f"{stats.rows_quarantined:,} of {stats.rows_read:,} sampled rows were rejected"
        if stats.rows_quarantined and self.rollout.reject_rate is not False:
            before = self._reject_rates(sampled(self.old, self.old_plans))
            for stream, rate in self._reject_rates(stats).items():
                if round(rate - (earlier := before.get(stream, 0)), 9) > self.rollout.reject_rate:
                    worse = (
                        f"{rate:.1%} of the sample of {stream} was rejected, up from {earlier:.1%}"
                    )
                    return "failed", worse, counts
        return "passed", summary, counts

    def _dropped(self, sample: Callable[[Pipeline, Plans], Pipeline]) -> str | None:
        """A row that is left out is in no quarantine, and a cursor would pass it for good."""
        try:
            before = count_rows(self.workspace, sample(self.old, self.old_plans), self.cancel)
        except (setu.ConfigError, setu.FatalError):
            return None  # the new version may be what mends the old
        now = count_rows(self.workspace, sample(self.new, self.new_plans), self.cancel)
        for stream, earlier in before.items():
            kept = now.get(stream, earlier)
            if earlier and round(1 - kept / earlier, 9) > self.rollout.reject_rate:
                return f"the sample of {stream} gives {kept:,} rows, down from {earlier:,}"
        return None

    def _reject_rates(self, stats: setu.Stats) -> dict[str, float]:
        """What the temporary file refuses says nothing about the real destination."""
        return {
            each.stream: (each.rows_quarantined - (0 if self.rollout.scratch else _refused(each)))
            / max(each.rows_read, 1)
            for each in stats.streams
        }

    def _shadow(self, scratch: Mapping[str, object]) -> _Result:
        """Verifies the new version's rows as if the old version had written them."""
        old, new, workspace = self.old_plans, self.new_plans, self.workspace
        trial = f"shadow of version {self.new.definition.version}"
        stats = run_scratch(
            workspace, for_scratch(workspace.registry, self.new, new, scratch, trial), self.cancel
        )
        columns = [*breaking_changes(old, new), *additions(old, new)]
        streams = []
        for name in (name for name in old if name in new):
            gone = set(old[name].target.schema.names) - set(new[name].target.schema.names)
            if gone & set(old[name].target.key) or gone == set(old[name].target.schema.names):
                columns.append(f"{name} has no key in common, so its rows were not compared")
                continue
            expected = for_scratch(
                workspace.registry, self.old, {name: old[name]}, scratch, trial, other=new
            )
            request = VerifyRequest(ignore=sorted(gone), settle_seconds=0, cancel=self.cancel)
            found = verify_pipeline(workspace, expected, request)
            if found.status == "cancelled":
                raise TrialCancelledError
            streams += found.summary()["streams"]
        kinds = "missing", "extra", "different"
        totals = {kind: sum(stream[kind] for stream in streams) for kind in kinds}
        rows = ", ".join(f"{count:,} {kind}" for kind, count in totals.items())
        said = [f"rows: {rows}" if any(totals.values()) else "no row differs", *columns]
        if refused := sum(map(_refused, stats.streams)):
            said.append(f"the scratch target refused {refused:,}, which count as missing")
        details = {
            "rows_quarantined": stats.rows_quarantined,
            "columns": columns,
            "streams": streams,
        }
        return "held", "; ".join(said), totals | details


def _refused(stream: setu.StreamStats) -> int:
    return sum(stage.rows_rejected for stage in stream.stages if stage.stage == "write")
