"""Saved pipelines and their versions."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

import sqlalchemy as sa
from fastapi import APIRouter, Path, Query
from pydantic import BaseModel, Field

import setu
from setu_pipelines import build, host
from setu_pipelines.host import saved_definition
from setu_pipelines.store import Page, Run, pipelines
from setu_server.api import documents
from setu_server.api.dependencies import (
    Browsing,
    Caller,
    Operator,
    Paging,
    Reason,
    Viewer,
    WithReason,
)
from setu_server.api.errors import refused_as
from setu_server.api.redaction import visible_trials
from setu_server.editing.step_secrets import with_sealed_secrets
from setu_server.governance.health.verdict import Health, State, health_of
from setu_server.governance.rollouts import versions as rollouts
from setu_server.store.tables import schedules
from setu_server.worker.queue import follows_by

router = APIRouter(prefix="/pipelines", tags=["pipelines"])


class PipelineSummary(BaseModel):
    name: str
    version: int
    description: str
    category: str
    tags: list[str]
    enabled: bool
    saved_at: str
    health: Health
    last_run: Run | None = Field(description="The last that is no replay or backfill.")
    next_at: str | None = Field(description="When its schedule fires next.")


class PipelineDetail(PipelineSummary):
    text: str
    in_force: int | None = Field(description="The version that runs, if a roll-out allows.")
    limited: bool = Field(description="Whether the allow-lists hold: it was saved by the API.")
    params: dict[str, str | bool | None] = Field(description="Each with its default.")
    follows_by: str | None = Field(description="log, cursor or files; None if it cannot follow.")
    is_migration: bool


class Edit(WithReason):
    text: str = Field(description="The document, in YAML or JSON.")
    base: int = Field(
        default=0, ge=0, description="The version that this edit began from; 0 if new."
    )


@router.get("")
def list_pipelines(
    caller: Viewer,
    paging: Browsing,
    category: str | None = None,
    tag: Annotated[list[str] | None, Query(max_length=20)] = None,
    health: State | None = None,
    attention: Annotated[bool | None, Query(description="Whether it needs attention.")] = None,
) -> Page[PipelineSummary]:
    """By name. `search` looks in names, descriptions and tags."""
    wanted: dict[str, Any] = {"search": paging.search, "category": category, "tag": tag or ()}
    if not (paging.sort or health or attention is not None):
        page = pipelines.list_pipelines(
            caller.database, **wanted, limit=paging.limit, after=paging.after
        )
        return Page(_summaries(caller, page), page.next)
    every = _summaries(caller, pipelines.list_pipelines(caller.database, **wanted, limit=10**9))
    chosen = (
        each
        for each in every
        if health in (None, each.health.state) and attention in (None, each.health.needs_attention)
    )
    return replace(paging, search=None).of(chosen, lambda each: each.name)


@router.get("/{name}")
def get_pipeline(caller: Viewer, name: str) -> PipelineDetail:
    with refused_as(404):
        definition = saved_definition(caller.workspace, name)
    [summary] = _summaries(caller, pipelines.list_pipelines(caller.database, name=name))
    pipeline = build(caller.workspace, definition)
    return PipelineDetail(
        **dict(summary.model_copy(update={"version": definition.version})),
        text=definition.text or "",
        in_force=rollouts.in_force(caller.workspace, name).version,
        limited=definition.limited,
        params=dict(pipeline.document.params),
        follows_by=follows_by(pipeline),
        is_migration="migrate" in definition.data,
    )


@router.put("/{name}")
def save_pipeline(caller: Operator, name: str, edit: Edit) -> PipelineDetail:
    """If someone else has saved it since version `base`, the status is 409."""
    _may_change(caller, name)
    definition = documents.draft_definition(caller, edit.text, name)
    pipeline = build(caller.workspace, definition)
    if not caller.token.has("admin"):
        caller.permitted(pipeline)
    if definition.limited and pipeline.literal_secrets:
        sealed = with_sealed_secrets(caller.workspace, pipeline)
        definition = documents.draft_definition(caller, sealed, name)
    _, version, is_new = host.save_pipeline(
        caller.workspace, definition, name, edit.base, caller.token.name
    )
    if is_new:
        caller.record("pipeline.save", name, edit.reason, version=version)
    return get_pipeline(caller, name)


@router.delete("/{name}", status_code=204)
def remove_pipeline(caller: Operator, name: str, force: bool = False) -> None:
    """Its jobs stop and its change capture ends. Its runs, and the rows that it wrote, stay.

    If the capture cannot be ended, the status is 424 and it stays, unless `force` is given.
    """
    _may_change(caller, name)
    with refused_as(404):
        pipelines.get_version(caller.database, name)
    lines = host.remove_pipeline(caller.workspace, name, force=force)
    caller.record("pipeline.remove", name, "", **({"capture": lines} if lines else {}))


@router.get("/{name}/versions")
def list_versions(caller: Viewer, paging: Browsing, name: str) -> Page[pipelines.Version]:
    """Newest first."""
    with refused_as(404):
        pipelines.get_version(caller.database, name)
    found = pipelines.list_versions(caller.database, name)
    return paging.of(found, lambda each: f"{10**9 - each.version:09}")


@router.get("/{name}/versions/{version}")
def get_version(
    caller: Viewer, name: str, version: Annotated[int, Path(ge=1, le=10**9)]
) -> pipelines.Version:
    with refused_as(404):
        return pipelines.get_version(caller.database, name, version)


@router.get("/{name}/trials")
def list_trials(caller: Viewer, paging: Paging, name: str) -> Page[rollouts.Trial]:
    """How each version's shadow or canary went, newest first."""
    with refused_as(404):
        found = visible_trials(caller, name)
    return paging.of(found, lambda each: f"{10**9 - each.version:09}")


@router.post("/{name}/promote")
def promote_version(caller: Operator, name: str, reason: Reason) -> rollouts.Trial:
    """Put the latest version in force, however its trial went."""
    documents.saved_pipeline(caller, name, latest=True)
    return rollouts.promote(caller.database, name, caller.token.actor, reason)


def _may_change(caller: Caller, name: str) -> None:
    """Or the permissions that it requires could simply be edited away."""
    if not caller.token.has("admin"):
        with suppress(setu.ConfigError):
            caller.permitted(build(caller.workspace, saved_definition(caller.workspace, name)))


def _summaries(caller: Caller, page: Page[pipelines.Saved]) -> list[PipelineSummary]:
    names = [each.name for each in page.items]
    firing = sa.select(schedules.c.pipeline, schedules.c.next_at).where(
        schedules.c.pipeline.in_(names),
        schedules.c.paused.is_not(True),
        schedules.c.tripped_at.is_(None),
    )
    due = {row["pipeline"]: row["next_at"] for row in caller.database.rows(firing)}
    healths = health_of(caller.workspace, names)
    return [
        PipelineSummary(**vars(each), health=healths[each.name], next_at=due.get(each.name))
        for each in page.items
        if each.name in healths  # or it has just been removed
    ]
