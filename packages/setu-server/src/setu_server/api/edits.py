"""Edits on their way to being saved: drafts, merging, and what a schedule would do."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Path
from pydantic import BaseModel, Field

from setu_pipelines.store import Page, pipelines, timestamp
from setu_server.api.dependencies import Body, Caller, Operator, Paging
from setu_server.api.errors import refused_as
from setu_server.editing.merge import Conflict, Side, merge
from setu_server.hooks import Look
from setu_server.scheduler.settings import trigger_of
from setu_server.store import drafts

router = APIRouter(tags=["pipelines"])
DraftId = Annotated[str, Path(pattern=r"^[\w-]{1,64}$", description="Chosen by the caller.")]


class Unsaved(Body):
    text: str = Field(description="The document as it stands, right or wrong.")
    name: str = Field(default="", max_length=1000)
    base: int = Field(
        default=0, ge=0, le=10**9, description="The version that this edit began from; 0 if new."
    )


class MergeRequest(Body):
    text: str = Field(description="The edited document.")
    base: int = Field(ge=1, le=10**9, description="The version that this edit began from.")
    keep: Side = Field(default="mine", description="Whose value stands where both changed it.")


class Merged(BaseModel):
    text: str = Field(description="The document with both edits.")
    base: int = Field(description="The latest version, to give as `base` on saving.")
    conflicts: list[Conflict]


class ScheduleRequest(Body):
    schedule: dict[str, Any] = Field(description="As in a document.")


class SchedulePreview(BaseModel):
    coming: list[str] = Field(description="Its next five ticks; none unless it goes by the clock.")


@router.get("/drafts")
def list_drafts(
    caller: Operator, paging: Paging, pipeline: str | None = None
) -> Page[drafts.Draft]:
    """The caller's own, oldest first. Nobody else can read them."""
    found = drafts.list_drafts(caller.database, _owner(caller), pipeline=pipeline)
    return paging.of(found, lambda each: f"{each.saved_at} {each.id}")


@router.get("/drafts/{id}")
def get_draft(caller: Operator, id: DraftId) -> drafts.Draft:
    for found in drafts.list_drafts(caller.database, _owner(caller), id=id):
        return found
    raise HTTPException(404, "you have no such draft; it was saved or discarded")


@router.put("/drafts/{id}", status_code=204)
def keep_draft(caller: Operator, id: DraftId, edit: Unsaved) -> None:
    """It is kept encrypted, for 30 days."""
    drafts.keep_draft(caller.database, _owner(caller), id, **dict(edit))


@router.delete("/drafts/{id}", status_code=204)
def discard_draft(caller: Operator, id: DraftId) -> None:
    drafts.discard_draft(caller.database, _owner(caller), id)


@router.post("/pipelines/{name}/merge")
def merge_edit(caller: Operator, name: str, edit: MergeRequest) -> Merged:
    """Join an edit with what others have saved since it began. Nothing is saved."""
    with refused_as(404):
        latest = pipelines.get_version(caller.database, name)
        base = pipelines.get_version(caller.database, name, edit.base)
    text, conflicts = merge(base.text, edit.text, latest.text, edit.keep)
    return Merged(text=text, base=latest.version, conflicts=conflicts)


@router.post("/schedule-preview", tags=["schedules"])
def preview_schedule(caller: Operator, asked: ScheduleRequest) -> SchedulePreview:
    """When the schedule would fire, if it were saved now."""
    try:
        trigger = trigger_of(asked.schedule)
        ticks = [] if trigger.watches else [trigger.first(datetime.now(UTC))]
        while 0 < len(ticks) < 5:
            look = Look(
                workspace=caller.workspace, folder="", now=ticks[-1], due=ticks[-1], memory=None
            )
            ticks.append(trigger.look(look).next_at)
    except (ValueError, OverflowError):
        raise HTTPException(
            422, "the schedule is not valid; check its document to see why"
        ) from None
    return SchedulePreview(coming=list(map(timestamp, ticks)))


def _owner(caller: Caller) -> str:
    """A revoked token's name may be given to someone else."""
    return f"{caller.token.name} {caller.token.created_at}"
