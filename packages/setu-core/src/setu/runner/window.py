"""The window of an incremental run, fixed before anything is read."""

from __future__ import annotations

from dataclasses import asdict, replace
from datetime import datetime
from typing import TYPE_CHECKING

import pyarrow as pa

from setu.runner.checkpoints import Watermark
from setu.runner.ledger import Ledger, clock, is_time, ordered_type, parse, spell
from setu.runner.plan import Plan
from setu.runner.report import Notice
from setu.runner.window_state import Baseline, Frozen
from setu.runner.winners import is_contested, picks_parents
from setu.spi.sink import KEYED_MODES
from setu.spi.source import Horizon, IncrementalSource, RateLimited, RowCounter, Window

if TYPE_CHECKING:
    from setu.runner.stream import StreamRun

_ALWAYS_COUNTED = 250_000
_COUNTED_PER_SECOND = 10_000
"""A larger table is counted no oftener than this allows, which takes a thousandth of a core."""


def open_ledger(stream: StreamRun) -> Ledger:
    """The run's ledger. A run that has no window yet is given one."""
    plan, run = stream.plan, stream.run
    field = plan.stream.schema.field(plan.options.cursor)
    run.window = run.window or asdict(_open_window(stream, field))
    frozen = Frozen.load(run.window)
    if frozen.picks or frozen.late_part is not None:  # these remember what they have read
        stream.resumable = False
    keyed = plan.target.mode in KEYED_MODES
    return Ledger(field, stream.state, frozen, plan.options.lookback, keyed)


def from_the_start(frozen: Frozen, first_part: int = 0) -> Frozen:
    """The same window without its low end, and with nothing taken for delivered."""
    return replace(
        frozen,
        low=None,
        afresh=True,
        matching=None,
        before=Baseline(behind=0),
        after=replace(frozen.after, behind=0),
        first_part=first_part,
        picks=frozen.contested,
    )


def alteration(frozen: Frozen) -> str:
    return f"the source's table has changed in {', '.join(frozen.altered)}"


def _open_window(stream: StreamRun, field: pa.Field) -> Frozen:
    session, plan, kind = stream.session, stream.plan, ordered_type(field)
    source, now = session.source.plugin, stream.target.started_at
    mark = None if session.options.full_refresh else stream.state.watermark
    low, incremental = mark.low if mark else None, isinstance(source, IncrementalSource)
    horizon = Horizon(None, clock(kind, now))
    if isinstance(source, IncrementalSource):
        with session.reading(plan.name):
            window = Window(field.name, parse(low, kind))
            horizon = source.horizon(plan.stream, window, mark and mark.memo)
        stream.tally.stats.rows_expected = horizon.remaining
    names, keyed = plan.chain.source.schema.names, plan.target.mode in KEYED_MODES
    before = Baseline(**(mark and mark.baseline) or {"reach": low})
    revisions = {n: horizon.revisions.get(n, "") for n in names} if horizon.revisions else None
    altered = _altered(mark, before, revisions) if mark else set()
    columns, compared = names, list[str]()
    if plan.target.mode == "append":
        before, columns, compared = _for_append(plan, mark, before, altered)
    # A service that is asked page by page gives no more than its look-back, if it has one.
    sparing = isinstance(source, RateLimited) or is_time(kind) or plan.options.lookback is not None
    contested = keyed and is_contested(plan)
    frozen = Frozen(
        low=low,
        high=spell(horizon.high),
        settled=spell(horizon.settled),
        hold=(incremental and horizon.settled is None) or plan.chain.limited,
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
        widened=not horizon.exact and (incremental or not sparing),
        exact=horizon.exact,
        contested=contested,
        altered=sorted(altered) if keyed else [],
        picks=picks_parents(plan),
    )
    # Else a pass over the window comes first, to show that the source goes on at all.
    unreviewable = before.accepted or (field.name in altered and altered != set(names))
    if frozen.altered and unreviewable and not frozen.limited:
        session.emit(Notice(f"{alteration(frozen)}, so it is read again", plan.name))
        return from_the_start(frozen)
    if isinstance(source, RowCounter) and frozen.after.behind is None and _is_due(before, now):
        window = Window(field.name, parse(before.reach, kind))
        with session.reading(plan.name):
            behind = source.count_behind(replace(plan.request(session.batch_rows), window=window))
        after = replace(frozen.after, behind=behind, counted_at=now.isoformat())
        frozen = replace(frozen, after=after)
    return frozen


def _altered(mark: Watermark, before: Baseline, revisions: dict[str, str] | None) -> set[str]:
    """The columns whose old values may have changed without moving the cursor."""
    if revisions is None:
        return set()
    if before.revisions is None:
        return set(revisions) - set(mark.columns)
    return {name for name, now in revisions.items() if before.revisions.get(name) != now}


def _for_append(
    plan: Plan, mark: Watermark | None, before: Baseline, altered: set[str]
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
