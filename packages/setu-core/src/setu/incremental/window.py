"""The window of an incremental run, fixed before anything is read."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from setu.incremental.latest import has_repeated_keys, has_repeated_parents
from setu.incremental.ledger import clock
from setu.plan.model import CopyPlan, JobPlan
from setu.report import Notice
from setu.spi.sink import KEYED_MODES
from setu.spi.source import Horizon, IncrementalSource, RateLimited, RowCounter, Window
from setu.state.cursors import (
    Baseline,
    WindowPlan,
    cursor_text,
    is_time,
    ordered_type,
    parse_cursor,
)
from setu.state.records import State, Watermark

_ALWAYS_COUNTED = 250_000
_COUNTED_PER_SECOND = 10_000
"""A larger table is counted no oftener than this allows, which takes a thousandth of a core."""


def from_the_start(planned: WindowPlan, first_part: int = 0) -> WindowPlan:
    """The same window without its low end, and with nothing taken for delivered."""
    return replace(
        planned,
        low=None,
        afresh=True,
        matching=None,
        before=Baseline(behind=0),
        after=replace(planned.after, behind=0),
        first_part=first_part,
        picks=planned.contested,
    )


def alteration(planned: WindowPlan) -> str:
    return f"the source's table has changed in {', '.join(planned.altered)}"


def plan_window(
    job: JobPlan, plan: CopyPlan, state: State, now: datetime, tell: Callable[[Notice], None]
) -> tuple[WindowPlan, int | None]:
    """The window, and how many rows the source expects in it."""
    source, field = job.source, plan.stream.schema.field(plan.options.cursor)
    kind, mark = ordered_type(field), None if job.options.full_refresh else state.watermark
    low, horizon = mark.low if mark else None, Horizon(None, clock(kind, now))
    if incremental := source.capability(IncrementalSource):
        with source.calling("read", plan.name):
            window = Window(field.name, parse_cursor(low, kind))
            horizon = incremental.horizon(plan.stream, window, mark and mark.memo)
    names, keyed = plan.chain.source.schema.names, plan.target.mode in KEYED_MODES
    before = Baseline(**(mark and mark.baseline) or {"reach": low})
    revisions = {n: horizon.revisions.get(n, "") for n in names} if horizon.revisions else None
    altered = _altered(mark, before, revisions) if mark else set()
    columns, compared = names, list[str]()
    if plan.target.mode == "append":
        before, columns, compared = _for_append(plan, mark, before, altered)
    # A service that is asked page by page gives no more than its look-back, if it has one.
    no_wider = source.capability(RateLimited) or is_time(kind) or plan.options.lookback is not None
    contested = keyed and has_repeated_keys(plan)
    planned = WindowPlan(
        low=low,
        high=cursor_text(horizon.high),
        settled=cursor_text(horizon.settled),
        hold=(bool(incremental) and horizon.settled is None) or plan.chain.limited,
        limited=plan.chain.limited,
        watermark=mark.high if mark else None,
        afresh=mark is None,
        columns=columns,
        memo=horizon.memo,
        before=before,
        after=Baseline(
            behind=None if incremental and before.reach is not None else 0,
            counted_at=before.counted_at or now.isoformat(),
            generation=plan.stream.generation,
            revisions=revisions,
            compared=compared,
        ),
        matching=mark.columns if mark and mark.columns != columns else None,
        widened=not horizon.exact and bool(incremental or not no_wider),
        exact=horizon.exact,
        contested=contested,
        altered=sorted(altered) if keyed else [],
        # A child table has no cursor by which a sink could tell the winner's rows.
        picks=has_repeated_parents(plan) or (contested and plan.target.stream.shape is not None),
    )
    # Else a pass over the window comes first, to show that the source goes on at all.
    unreviewable = before.accepted or (field.name in altered and altered != set(names))
    if planned.altered and unreviewable and not planned.limited:
        tell(Notice(f"{alteration(planned)}, so it is read again", plan.name))
        return from_the_start(planned), horizon.remaining
    counter = source.capability(RowCounter)
    if counter and planned.after.behind is None and _is_due(before, now):
        window = Window(field.name, parse_cursor(before.reach, kind))
        request = replace(plan.request(job.options.batch_rows), window=window)
        with source.calling("read", plan.name):
            behind = counter.count_behind(request)
        after = replace(planned.after, behind=behind, counted_at=now.isoformat())
        planned = replace(planned, after=after)
    return planned, horizon.remaining


def _altered(mark: Watermark, before: Baseline, revisions: dict[str, str] | None) -> set[str]:
    """The columns whose old values may have changed without moving the cursor."""
    if revisions is None:
        return set()
    if before.revisions is None:
        return set(revisions) - set(mark.columns)
    return {name for name, now in revisions.items() if before.revisions.get(name) != now}


def _for_append(
    plan: CopyPlan, mark: Watermark | None, before: Baseline, altered: set[str]
) -> tuple[Baseline, list[str], list[str]]:
    """What digests cover where a row that merely looks different would be repeated."""
    names, key = plan.chain.source.schema.names, plan.stream.key
    own = [*key, plan.options.cursor or ""] if key else names
    if altered == set(names):  # not altered but made again, so its rows have to be compared
        altered = set()
    unlike = altered | ({*(mark.columns if mark else ()), *before.compared} - set(names))
    if unlike & set(before.compared):
        before = replace(before, compared=[])
    if mark and (before.by_cursor or unlike & set(mark.columns)):
        before = replace(before, by_cursor=True)
    columns = mark.columns if mark and not before.by_cursor else own
    partly = bool(key) and columns == own and set(names) != set(own)
    return before, columns, (before.compared or names) if partly else []


def _is_due(before: Baseline, now: datetime) -> bool:
    if before.behind is None or before.counted_at is None or before.behind <= _ALWAYS_COUNTED:
        return True
    waited = abs((now - datetime.fromisoformat(before.counted_at)).total_seconds())
    return waited * _COUNTED_PER_SECOND >= before.behind
