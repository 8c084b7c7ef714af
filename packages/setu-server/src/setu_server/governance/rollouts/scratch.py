"""Running a version into a scratch target. It leaves no history, state or rejects behind."""

from __future__ import annotations

import re
import secrets
import shutil
import threading
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import setu
import setu.host
from setu_pipelines import Pipeline, Workspace, build
from setu_pipelines.host import PipelineError, connect, locate_errors
from setu_pipelines.store import digest
from setu_server.governance.policies.caps import capped
from setu_server.governance.policies.clearances import clearance_problems
from setu_server.governance.rollouts.compatibility import Plans
from setu_server.governance.settings import Alerts, policy_of


class TrialCancelledError(Exception):
    """The trial was cancelled, and so has no outcome."""


class _NoQuarantine:
    def keep(self, log: setu.RejectLog) -> None:
        pass


@contextmanager
def scratch_target(
    workspace: Workspace, pipeline: Pipeline, connection: str | None, params: Mapping[str, str]
) -> Iterator[Mapping[str, object]]:
    """The saved connection, if it is cleared for the data; by default a temporary SQLite file."""
    if connection is None:
        folder = workspace.store.folder("trials") / digest(pipeline.name)
        shutil.rmtree(folder, ignore_errors=True)  # a killed trial leaves it behind
        folder.mkdir()
        try:
            yield {"kind": "sqlite", "url": f"sqlite:///{folder}/scratch.db"}
        finally:
            shutil.rmtree(folder)
        return
    data = {**pipeline.definition.data, "destination": {"connection": connection}}
    there = build(workspace, replace(pipeline.definition, data=data), params)
    problems = [each for each in (*there.problems, *there.unset) if "destination" in each.where]
    if problems := problems or clearance_problems(workspace.database, there):
        where = "rollout", "scratch"
        raise PipelineError([there.definition.problem(where, each.message) for each in problems])
    yield there.endpoints["destination"]


def for_scratch(
    registry: setu.Registry,
    pipeline: Pipeline,
    plans: Plans,
    scratch: Mapping[str, object],
    trial: str,
    rows: int | None = None,
    other: Plans | None = None,
) -> Pipeline:
    """The pipeline with targets and state of its own, which `trial` names, reading `rows` rows.

    What the `other` version's plans hold sensitive is hidden here too.
    """
    head = [] if rows is None else [registry.step("limit", rows=rows)]
    streams = {}
    for name, plan in plans.items():
        settings = pipeline.settings_of(plan.source)
        table = re.sub(r"\W", "_", plan.source.name, flags=re.ASCII)[:30]
        hidden = _hidden(plan, other[name]) if other and name in other else []
        # A sample is only counted, so it can do without the values that the other version masks.
        masks = _masks(registry, plan, hidden) if rows is not None else []
        streams[name] = replace(
            settings,
            to=f"setu_trial_{table}_{digest(pipeline.name, trial, name)[:8]}",
            mode="upsert" if plan.mode in setu.KEYED_MODES else "append",
            key=plan.target.key if plan.mode in setu.KEYED_MODES else settings.key,
            steps=[*head, *settings.steps, *masks],
            sensitive=[*settings.sensitive, *hidden],
            on_schema_change="evolve",
        )
    label = f"{pipeline.name} ({trial})"
    options = replace(pipeline.options, streams=streams, name=label, prefix="", cdc=False)
    # Its masks are in the steps already, and `scratch_target` has seen to the clearance.
    policy = policy_of(pipeline.document).model_copy(
        update={"classification": None, "sensitive": {}}
    )
    return replace(
        pipeline,
        definition=replace(pipeline.definition, saved_as=label),
        document=pipeline.document.model_copy(
            update={"policy": policy, "alerts": Alerts(failure=False)}
        ),
        endpoints={"source": pipeline.endpoints["source"], "destination": scratch},
        options=replace(options, trace=False, full_refresh=True, restart=True, max_rejects="100%"),
        steps=dict.fromkeys(streams, ()),
    )


def _hidden(plan: setu.host.StreamPlan, other: setu.host.StreamPlan) -> list[str]:
    """The source columns of `plan` that only `other` hides, or that lead to a column it hides."""
    targets = {name for name, of in other.lineage.items() if other.sensitive & set(of.sources)}
    found = {each for name in targets & plan.lineage.keys() for each in plan.lineage[name].sources}
    return sorted((found | other.sensitive) & set(plan.source.schema.names) - plan.sensitive)


def _masks(
    registry: setu.Registry, plan: setu.host.StreamPlan, hidden: list[str]
) -> list[setu.Step]:
    columns = {name: "hash" for name, of in plan.lineage.items() if set(hidden) & set(of.sources)}
    key = secrets.token_hex(16)
    return [registry.step("mask", columns=columns, key=key)] if columns else []


def count_rows(workspace: Workspace, pipeline: Pipeline, cancel: threading.Event) -> dict[str, int]:
    """For each stream, the rows that it would write or reject. Nothing is written."""
    counts: Counter[str] = Counter()
    with connect(workspace, pipeline) as (source, sink), locate_errors(pipeline, source):
        for each in setu.host.expected_rows(source, sink, pipeline.options):
            counts[name := each.plan.source.qualified_name] = 0
            for batch in each.read():
                if cancel.is_set():
                    raise TrialCancelledError
                counts[name] += len(batch) + len(batch.rejected)
    return counts


def run_scratch(workspace: Workspace, pipeline: Pipeline, cancel: threading.Event) -> setu.Stats:
    """Under the version's own caps, whose stop is not the caller's."""
    stop = threading.Event()
    with (
        connect(workspace, pipeline) as (source, sink),
        locate_errors(pipeline, source),
        capped(policy_of(pipeline.document), stop) as watch,
    ):

        def observe(event: setu.Event) -> None:
            if cancel.is_set():
                stop.set()
            watch(event)

        host = setu.Host(observe=observe, cancel=stop, quarantine=_NoQuarantine())
        stats = setu.copy(source, sink, pipeline.options, host)
    if stats.status == "cancelled":
        raise TrialCancelledError
    return stats
