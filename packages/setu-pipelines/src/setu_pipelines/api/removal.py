"""Removing a saved pipeline or connection: what depends on it, and what goes with it."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace

import sqlalchemy as sa

import setu
from setu_pipelines import store as stored
from setu_pipelines.api.pipelines import build, saved_definition, version_in_force
from setu_pipelines.api.runs import connect
from setu_pipelines.documents.definition import Definition
from setu_pipelines.documents.pipeline import Pipeline, build_pipeline
from setu_pipelines.limits import Limits
from setu_pipelines.workspace import Workspace

READS = "reads from it"
_USES = {"source": READS, "destination": "writes to it", "rejects": "sends its rejects to it"}
_CAPTURE = "Its change capture ends, and the source frees the log that it kept for it."


@dataclass(frozen=True)
class Dependent:
    pipeline: str
    how: str
    """What follows its name in a sentence, such as "reads from it"."""


@dataclass(frozen=True)
class Removal:
    """What a removal would do."""

    dependents: list[Dependent]
    effects: list[str]
    captures: bool = False
    """Whether it must reach a source, to end a change capture."""

    def lines(self) -> list[str]:
        return [*(f"{each.pipeline} {each.how}." for each in self.dependents), *self.effects]


def plan_removal(workspace: Workspace, kind: str, name: str) -> Removal:
    """Of a pipeline, a connection, or a `kind` of thing that an extension keeps."""
    effects, captures = [], False
    if kind == "pipeline":
        stored.pipelines.get_version(workspace.database, name)
        captures = any(_captures(workspace, name))
        effects += [_CAPTURE] * captures
    elif kind == "connection":
        if not (saved := stored.connections.find_connection(workspace.database, name)):
            raise stored.connections.unknown_connection(workspace.database, name)
        effects += ["Its saved secrets are deleted."] * (setu.MASK in str(saved.options))
    added = workspace.hook.setu_removal_effects(workspace=workspace, kind=kind, name=name)
    effects += (each for some in added for each in some)
    return Removal(dependents(workspace, kind, name), effects, captures)


def dependents(workspace: Workspace, kind: str, name: str) -> list[Dependent]:
    """The saved pipelines that need it, in their latest version or in the one that runs."""
    limits = workspace.hook.setu_limits_without(workspace=workspace, kind=kind, name=name)
    found: list[Dependent] = []
    for row in workspace.database.rows(stored.tables.pipelines.select().order_by("name")):
        with suppress(setu.ConfigError):
            latest = saved_definition(workspace, row["name"])
            for each in latest, version_in_force(workspace, latest, {}):
                uses = [*_uses(workspace, each, kind, name)] if name in str(each.data) else []
                if limits and _is_beyond(workspace, each, limits):
                    uses.append("could no longer run")
                found += (Dependent(row["name"], how) for how in uses)
    return list(dict.fromkeys(found))


def _uses(workspace: Workspace, definition: Definition, kind: str, name: str) -> Iterator[str]:
    for some in workspace.hook.setu_references(definition=definition):
        yield from (how for *named, how in some if named == [kind, name])
    if kind != "connection":
        return
    context, asked = workspace.build_context(definition.data), []

    def connection(wanted: str, required: bool) -> Definition | None:
        asked.append(wanted)
        return context.connection(wanted, required)

    pipeline = build_pipeline(replace(context, connection=connection), definition, {})
    ends = [key for key, used in pipeline.connections.items() if used == name]
    yield from (_USES[key] for key in ends)
    if asked.count(name) > len(ends):
        yield "uses it in a step"
    if ends and pipeline.options.cdc:
        yield "captures changes, and needs it to free the source's log; remove that pipeline first"


def _is_beyond(workspace: Workspace, definition: Definition, limits: Limits) -> bool:
    """Whether it has a problem within those limits that it does not have now."""
    context = workspace.build_context(definition.data)
    now = build_pipeline(context, definition, {})
    then = build_pipeline(replace(context, limits=lambda: limits), definition, {})
    return not {*then.problems, *then.unset} <= {*now.problems, *now.unset}


def remove_connection(workspace: Workspace, name: str) -> None:
    with _extensions(workspace, "connection", name, wait=False):
        stored.connections.remove_connection(workspace.database, name)


def remove_pipeline(workspace: Workspace, name: str, *, force: bool = False) -> list[str]:
    """Stop its jobs, end its change capture, and remove it. Returns a line for each slot.

    If its present capture cannot be ended it stays, unless `force` is given.
    """
    captures_now = saved_definition(workspace, name).data.get("replication")
    captures, lines = list(_captures(workspace, name)), list[str]()
    with _extensions(workspace, "pipeline", name, wait=bool(captures)):
        for pipeline in captures:
            try:
                lines += (f"removed {each}" for each in end_capture(workspace, pipeline))
            except setu.SetuError as error:
                cause = f"its change capture could not be ended: {workspace.explain(error)}"
                if captures_now and pipeline is captures[0] and not force:
                    raise setu.FatalError(
                        f"{name} stays, since {cause}. Try again, or force the removal "
                        "and free the source's log yourself"
                    ) from error
                lines.append(f"{cause}. The source may still keep its log for {name}")
        stored.pipelines.remove_pipeline(workspace.database, name)
    return list(dict.fromkeys(lines))


def end_capture(workspace: Workspace, pipeline: Pipeline) -> Sequence[str]:
    """Forget a capture's position, and free the source's log. Names what went."""
    host = setu.Host(checkpoints=workspace.store.checkpoints())
    with connect(workspace, pipeline) as (source, sink):
        return setu.remove_changes(source, sink, pipeline.options, host)


def _captures(workspace: Workspace, name: str) -> Iterator[Pipeline]:
    """One for each pair of ends that it captures between, or did in a run of an earlier version."""
    runs, seen = stored.tables.runs, []
    stored.refresh_runs(workspace.database)
    params = runs.c.recipe["params"].as_string().label("params")
    connected = runs.c.pipeline == name, runs.c.version > 0, runs.c.source != ""
    tried = sa.select(runs.c.version, params).where(*connected).distinct()
    ran = workspace.database.rows(tried.order_by(runs.c.version.desc()))
    for row in ran or [{"version": None, "params": None}]:
        definition = saved_definition(workspace, name, row["version"])
        if not definition.data.get("replication"):
            continue
        # Only the ends matter here, and a mask or step that no longer fits must not be in the way.
        needed = "source", "destination", "replication", "prefix", "params"
        data = {key: value for key, value in definition.data.items() if key in needed}
        given = json.loads(row["params"] or "{}")
        given = {key: value for key, value in given.items() if f"${{{key}}}" in str(data)}
        if (data, given) not in seen:
            seen.append((data, given))
            yield build(workspace, replace(definition, data=data), given)


@contextmanager
def _extensions(workspace: Workspace, kind: str, name: str, *, wait: bool) -> Iterator[None]:
    wrap = workspace.hook.setu_wrap_removal
    with ExitStack() as stack:
        for each in wrap(workspace=workspace, kind=kind, name=name, wait=wait):
            stack.enter_context(each)
        yield
