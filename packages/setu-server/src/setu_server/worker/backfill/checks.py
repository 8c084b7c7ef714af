"""What a backfill checks first, since its windows know nothing of each other or the live run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from decimal import Decimal
from functools import partial
from typing import Any

import pyarrow as pa

import setu
import setu.host
from setu_pipelines import Pipeline, RunRequest
from setu_pipelines.host import TargetReader
from setu_pipelines.store import FINISHED, Run
from setu_server.worker.backfill.ranges import Bound, CursorRange, for_window, parse_bound
from setu_server.worker.endpoints import Ends


def check_target(
    registry: setu.Registry,
    pipeline: Pipeline,
    plans: list[setu.host.StreamPlan],
    span: CursorRange,
    runs: Sequence[Run | None],
    live: list[setu.host.StreamState],
    connect: Callable[[Pipeline], AbstractContextManager[Ends]],
    request: RunRequest,
) -> None:
    """`runs` has each window's earlier run, if it has one."""
    windows = span.windows()
    for window in (*windows[:1], *windows[-1:]):  # the bounds must suit each cursor's type
        for_window(registry, pipeline, plans, window)

    def occupancy(which: list[tuple[Bound, Bound]], among: set[str]) -> Mapping[str, bool | None]:
        chosen = [plan for plan in plans if plan.source.qualified_name in among]
        narrow = for_window(registry, pipeline, chosen, (which[0][0], which[-1][1]))
        with connect(pipeline) as (source, sink):
            return _occupied(registry, narrow, source, sink, request)

    done = [(w, r) for w, r in zip(windows, runs, strict=True) if r and r.status in FINISHED]
    filled = {each["stream"] for _, r in done for each in r.streams if each["rows_written"]}
    filled &= {
        p.source.qualified_name for p in plans if not pipeline.settings_of(p.source).landing_table
    }
    if filled:
        _require_kept(occupancy([window for window, _ in done], filled))
    # A window that failed before it had streams has written nothing.
    rest = [w for w, r in zip(windows, runs, strict=True) if not (r and r.streams)]
    appending = {plan.source.qualified_name for plan in plans if plan.mode == "append"}
    if rest and appending and not span.allow_repeats:
        _require_new(occupancy(rest, appending), live, rest[-1][1])


def _require_kept(occupancy: Mapping[str, bool | None]) -> None:
    for stream in (stream for stream, has_rows in occupancy.items() if has_rows is False):
        raise setu.ConfigError(
            f"the rows of {stream} that this backfill wrote earlier are gone from the target; "
            "copy the range again with a new --run-id, or as a new job"
        )


def _require_new(
    occupancy: Mapping[str, bool | None], live: list[setu.host.StreamState], end: Bound
) -> None:
    """Refuse to append what the target has, or what the live run will append."""
    anyway = "or give --allow-repeats to append them all the same"
    for state in (state for state in live if state.stream in occupancy):
        if (mark := state.window_start) is None:
            raise setu.ConfigError(
                f"the live run will append all rows of {state.stream}, as it has no watermark yet; "
                f"run the pipeline first, set its watermark with `setu state set`, {anyway}"
            )
        first: Any = Decimal(mark) if isinstance(end, int) else parse_bound(mark)
        if end > first:
            raise setu.ConfigError(
                f"the live run will append the rows of {state.stream} from {mark} on too; "
                f"end the range there, {anyway}"
            )
        if occupancy[state.stream] is not False:
            has = "already has" if occupancy[state.stream] else "cannot be asked, and may have"
            raise setu.ConfigError(
                f"{state.target} {has} rows in this range; delete them, narrow the range, {anyway}"
            )


def require_same_masks(live: list[setu.host.StreamState]) -> None:
    """A window has a state of its own, but its rows join those of the live run."""
    for state in live:
        if state.masks_changed:
            raise setu.ConfigError(
                f"the masks or the mask key changed since the rows in {state.target} were written; "
                "set SETU_MASK_KEY to the earlier key, or run the pipeline with --full-refresh"
            )


def _occupied(
    registry: setu.Registry,
    narrow: Pipeline,
    source: setu.ConfiguredSource,
    sink: setu.ConfiguredSink,
    request: RunRequest,
) -> dict[str, bool | None]:
    """By stream; None if the cursor cannot be read back. Each stream's first step is the range."""
    every = setu.host.expected_rows(source, sink, narrow.options)
    found = {each.plan.source.qualified_name: None if each.exists else False for each in every}
    watch = partial(setu.host.watch_calls, tell=request.observe, stopped=request.cancel.is_set)
    try:
        targets = TargetReader(registry, narrow.endpoints["destination"], sink, watch)
    except setu.ConfigError:
        return found
    with targets:
        existing = (each for each in every if each.exists)
        return found | {e.plan.source.qualified_name: _has_rows(targets, e) for e in existing}


def _has_rows(targets: TargetReader, expected: setu.host.ExpectedRows) -> bool | None:
    plan, target = expected.plan, targets.open(expected, True)
    if target.source is None or not len(target.stream.schema):
        return False
    carried = (n for n, of in plan.lineage.items() if of.unchanged and of.sources == (plan.cursor,))
    name = target.column(next(carried, ""))
    if name is None:
        return None
    field = plan.source.schema.field(plan.cursor).with_nullable(True)
    within = expected.options.steps[0].make()
    prepared = within.prepare(setu.Stream(plan.source.name, pa.schema([field])))
    alike = target.stream.schema.field(name).type == field.type
    where = tuple(setu.Comparison(name, c.op, c.value) for c in prepared.where if alike)
    request = setu.ReadRequest(stream=target.stream, columns=(name,), where=where)
    with (
        target.source.calling(),
        closing(each for each in target.source.plugin.read(request)) as read,
    ):
        for batch in (each for each in read if name in each.data.schema.names):
            values = pa.record_batch(
                [setu.fit(batch.data[name], field.type)[0]], pa.schema([field])
            )
            if len(within.process(values).data):
                return True
    return False
