"""Quarantined rows."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any, Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

import setu
from setu_pipelines.host import Replay, pipelines_with_rejects, replay_rejects
from setu_pipelines.store import Page, rejects, serial
from setu_server.api.dependencies import Browsing, Caller, Operator, Viewer, WithReason
from setu_server.api.redaction import visible_rejects

router = APIRouter(prefix="/rejects", tags=["rejects"])
_Id = Annotated[int, Field(ge=0, lt=2**63)]


class RejectFilter(WithReason):
    """Give `pipeline` or `run_id`."""

    pipeline: str | None = None
    run_id: str | None = None
    stream: str | None = None
    ids: list[_Id] | None = Field(default=None, max_length=5000, description="Only these rows.")
    through: _Id | None = Field(
        default=None, description="From `counts`: leave out the rows that have come since."
    )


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
    unfinished: int = Field(description="Of those, the rows whose run has not reached its end.")
    through: int = Field(description="The highest id among them.")


@router.get("")
def list_rejects(
    caller: Viewer,
    paging: Browsing,
    pipeline: str | None = None,
    run_id: str | None = None,
    stream: str | None = None,
    status: Literal["open", "replayed", "discarded", "superseded"] = "open",
) -> Page[rejects.Reject]:
    """Oldest first, with `***` for each value that the caller may not see."""
    wanted: dict[str, Any] = {"pipeline": pipeline, "run_id": run_id, "stream": stream}
    wanted |= {"status": status, "sort": paging.sort}
    if not (words := (paging.search or "").casefold().split()):
        page = rejects.list_rejects(
            caller.database, **wanted, limit=paging.limit, after=paging.after
        )
        return Page(visible_rejects(caller, page.items), page.next)
    passed = serial(paging.after or "0")
    found = list(islice(_holding(caller, wanted, words), passed, passed + paging.limit + 1))
    return Page.of(found, paging.limit, lambda _: str(passed + paging.limit))


def _holding(caller: Caller, wanted: dict[str, Any], words: list[str]) -> Iterator[rejects.Reject]:
    """Looks only at what the caller is shown, or a search would tell of hidden values."""
    after = None
    while True:
        page = rejects.list_rejects(caller.database, **wanted, limit=5000, after=after)
        for each in visible_rejects(caller, page.items):
            shown = each.stream, each.stage, *each.reasons, *filter(None, each.row.values())
            if all(word in " ".join(shown).casefold() for word in words):
                yield each
        if not (after := page.next):
            return


@router.get("/counts")
def count_rejects(
    caller: Viewer, paging: Browsing, pipeline: str | None = None, run_id: str | None = None
) -> Page[RejectCount]:
    """The open rejects of each pipeline and stream."""
    database, by = caller.database, ("pipeline", "stream")
    wanted = {"pipeline": pipeline} | rejects.of_run(database, run_id)
    unfinished = {
        (row["pipeline"], row["stream"]): row["rows"]
        for row in rejects.count_open(database, *by, **wanted, confirmed=False)
    }
    found = (
        RejectCount(**row, unfinished=unfinished.get((row["pipeline"], row["stream"]), 0))
        for row in rejects.count_open(database, *by, **wanted)
    )
    return paging.of(found, lambda each: f"{each.pipeline}/{each.stream}")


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
    return wanted | {"ids": chosen.ids, "through": chosen.through}, subject
