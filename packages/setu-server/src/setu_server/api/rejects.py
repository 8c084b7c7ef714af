"""Quarantined rows."""

from __future__ import annotations

from typing import Any, Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

import setu
from setu_pipelines.host import Replay, pipelines_with_rejects, replay_rejects
from setu_pipelines.store import Page, rejects
from setu_server.api.dependencies import Caller, Operator, Paging, Viewer, WithReason
from setu_server.api.redaction import visible_rejects

router = APIRouter(prefix="/rejects", tags=["rejects"])


class RejectFilter(WithReason):
    """Give `pipeline` or `run_id`."""

    pipeline: str | None = None
    run_id: str | None = None
    stream: str | None = None


class ReplayRequest(RejectFilter):
    key: list[str] = Field(
        default=[], description="Columns that find a row, if its stream has no key."
    )


class ReplayReply(BaseModel):
    status: str = Field(description="As a run's: partial if rows are still set aside.")
    rows_written: int
    rows_quarantined: int = Field(description="Rejected again, each as a new entry.")
    rows_superseded: int
    rows_set_aside: int
    left: dict[str, int] = Field(description="Rejects that were not tried, by reason.")


class DiscardReply(BaseModel):
    rows: int


class RejectCount(BaseModel):
    pipeline: str | None
    stream: str
    rows: int


@router.get("")
def list_rejects(
    caller: Viewer,
    paging: Paging,
    pipeline: str | None = None,
    run_id: str | None = None,
    stream: str | None = None,
    status: Literal["open", "replayed", "discarded", "superseded"] = "open",
) -> Page[rejects.Reject]:
    """Oldest first, with `***` for each value that the caller may not see."""
    wanted: dict[str, Any] = {"pipeline": pipeline, "run_id": run_id, "stream": stream}
    page = rejects.list_rejects(caller.database, status=status, **wanted, **vars(paging))
    return Page(visible_rejects(caller, page.items), page.next)


@router.get("/counts")
def count_rejects(caller: Viewer, paging: Paging, pipeline: str | None = None) -> Page[RejectCount]:
    """The open rejects of each pipeline and stream."""
    by = "pipeline", "stream"
    found = rejects.count_rejects(caller.database, *by, status="open", pipeline=pipeline)
    return paging.of((RejectCount(**row) for row in found), lambda e: f"{e.pipeline}/{e.stream}")


@router.post("/replay")
def replay(caller: Operator, chosen: ReplayRequest) -> ReplayReply:
    """Put open rejects through the pipeline as it is now. The reply comes when that is done."""
    wanted, subject = _permitted(caller, chosen)
    done = replay_rejects(caller.workspace, Replay(**wanted, key=chosen.key))
    caller.record("rejects.replay", subject, chosen.reason, rows_written=done.rows_written)
    return ReplayReply(**vars(done))


@router.post("/discard")
def discard(caller: Operator, chosen: RejectFilter) -> DiscardReply:
    wanted, subject = _permitted(caller, chosen)
    rows = rejects.discard_rejects(caller.database, **wanted)
    caller.record("rejects.discard", subject, chosen.reason, rows=rows)
    return DiscardReply(rows=rows)


def _permitted(caller: Caller, chosen: RejectFilter) -> tuple[dict[str, Any], str]:
    if not (subject := chosen.pipeline or chosen.run_id):
        raise setu.ConfigError("say whose rejects; give a pipeline or a run_id")
    wanted = chosen.model_dump(include={"pipeline", "run_id", "stream"})
    for pipeline in pipelines_with_rejects(caller.workspace, **wanted):
        caller.permitted(pipeline)
    return wanted, subject
