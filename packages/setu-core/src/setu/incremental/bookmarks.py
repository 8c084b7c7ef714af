"""A `BookmarkSource`'s last position, which is stored as the stream's watermark."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

from setu.plan.model import CopyPlan, JobPlan
from setu.record.model import Position
from setu.spi.source import BookmarkSource
from setu.state.records import WATERMARK, Entries, State, Watermark, encode


def stored_bookmark(plan: CopyPlan, state: State) -> Position | None:
    mark = state.watermark if plan.bookmarked and not plan.full_refresh else None
    return Position(*mark.memo) if mark and mark.memo else None


def bookmark_entry(job: JobPlan, plan: CopyPlan, position: Position | None) -> Entries:
    source, shown = cast(BookmarkSource, job.source.plugin), None
    if position and not plan.chain.sensitive:
        shown = source.describe_bookmark(position)
    memo = position and [position.value, position.version]
    return {WATERMARK: encode(Watermark("", None, shown, [], plan.existing.identity, memo))}


def started_over(job: JobPlan, plan: CopyPlan) -> CopyPlan:
    """A full refresh of one stream. It removes nothing from an append that was asked for."""
    plan = replace(plan, full_refresh=True)
    if plan.target.mode == "scd2":
        return plan.with_target(delete_missing=True)
    able = "overwrite" in job.sink.spec.modes
    return plan.with_target(replace=able and plan.options.mode != "append")
