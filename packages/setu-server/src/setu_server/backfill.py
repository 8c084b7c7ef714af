"""Copying a past range of a cursor again, window by window, beside the live run.

Each window is a run with a filter and a state of its own, so the live watermark is never touched.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import partial
from typing import Any

import pyarrow as pa

import setu
from setu_pipelines.documents.checking import explained
from setu_pipelines.documents.model import duration
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.running import RunRequest, connected, run_pipeline
from setu_pipelines.store.lazy import LazyCheckpoints
from setu_pipelines.store.locks import digest
from setu_pipelines.store.runs import find_run, settle
from setu_pipelines.store.tables import states
from setu_pipelines.workspace import Workspace
from setu_server import audit
from setu_server.audit import Actor
from setu_server.jobs.proofs import place_of
from setu_server.jobs.queue import Job, admitted, new_job
from setu_server.rollouts.store import in_force
from setu_server.tables import jobs

MAX_WINDOWS = 10_000

Bound = int | datetime
Runner = Callable[[Pipeline, RunRequest], setu.Stats]
Connector = Callable[
    [Pipeline], AbstractContextManager[tuple[setu.ConfiguredSource, setu.ConfiguredSink]]
]


@dataclass(frozen=True)
class Span:
    """The cursor values with `start <= value < end`: whole numbers, or ISO 8601 dates or times."""

    start: str
    end: str
    window: str

    def windows(self) -> list[tuple[Bound, Bound]]:
        low: Any
        high: Any
        step: Any
        low, high = _bound(self.start), _bound(self.end)
        if type(low) is not type(high):
            raise setu.ConfigError("give the start and the end both as numbers, or both as times")
        try:
            step = int(self.window) if isinstance(low, int) else duration(self.window)
        except ValueError:
            example = "a number such as 100000" if isinstance(low, int) else "a time such as 1d"
            raise setu.ConfigError(f"the window {self.window!r} is not {example}") from None
        if not (low < high and step > step * 0):
            raise setu.ConfigError("the end must lie after the start, and the window be above zero")
        if (count := -((low - high) // step)) > MAX_WINDOWS:
            raise setu.ConfigError(
                f"that makes {count:,} windows and the most is {MAX_WINDOWS:,}; widen the window"
            )
        starts = [low + step * number for number in range(count)]
        return list(zip(starts, [*starts[1:], high], strict=True))


def _bound(text: str) -> Bound:
    try:
        if text.strip().lstrip("-").isdecimal():
            return int(text)
        moment = datetime.fromisoformat(text.strip())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise setu.ConfigError(
            f"{text!r} is not a whole number, nor a time such as 2024-01-31 or 2024-01-31T12:00Z"
        ) from None


def queue_backfill(
    workspace: Workspace,
    name: str,
    actor: Actor,
    *,
    start: str,
    end: str,
    window: str,
    params: Mapping[str, str] | None = None,
    reason: str = "",
) -> Job:
    span, params = Span(start, end, window), dict(params or {})
    result = {"windows": len(span.windows()), "done": 0}
    pipeline = admitted(workspace, name, actor, params, in_force(workspace, name).version)
    _cursor_selectors(pipeline)
    options = {"span": vars(span)}
    job = new_job(pipeline, actor, kind="backfill", params=params, options=options, result=result)
    job = replace(job, priority=job.priority - 1, version=pipeline.definition.version)
    with workspace.database.write() as connection:
        connection.execute(jobs.insert().values(vars(job)))
        connection.execute(
            audit.entry(actor, "backfill.start", name, reason, job=job.id, **vars(span))
        )
    return job


def run_backfill(
    workspace: Workspace,
    pipeline: Pipeline,
    span: Span,
    request: RunRequest,
    run: Runner | None = None,
    connect: Connector | None = None,
) -> Iterator[tuple[tuple[Bound, Bound], setu.Stats | None]]:
    """Yields each window once it is done, with None if it succeeded before. Ends if cancelled.

    Without a run id in `request`, the same arguments name the same backfill, and so resume it.
    """
    run = run or partial(run_pipeline, workspace)
    windows, selectors = span.windows(), _cursor_selectors(pipeline)
    streams = {selector: pipeline.settings(selector) for selector in selectors if selector}
    options = replace(pipeline.options, streams=streams or ())
    pipeline = replace(pipeline, options=options, steps={s: pipeline.steps[s] for s in selectors})
    connect = connect or partial(connected, workspace)
    with connect(pipeline) as (source, sink), explained(pipeline, source):
        _require_same_masks(workspace, pipeline, source, sink)
        name = request.run_id or _name(workspace, pipeline, windows, source, sink)
    pipeline = replace(pipeline, options=replace(options, name=f"{pipeline.name} {name}"))
    plans = run(pipeline, RunRequest(dry_run=True, cancel=request.cancel)).plans
    for number, window in enumerate(windows, 1):
        run_id, stats = f"{name}-{number}", None
        earlier = find_run(workspace.database, run_id)
        if not (earlier and earlier.status == "succeeded"):
            narrow = _narrowed(workspace, pipeline, plans, window)
            stats = _run_window(workspace, narrow, replace(request, run_id=run_id), run)
            if stats.status == "cancelled":
                return
        yield window, stats


def _require_same_masks(
    workspace: Workspace,
    pipeline: Pipeline,
    source: setu.ConfiguredSource,
    sink: setu.ConfiguredSink,
) -> None:
    """A window has a state of its own, but its rows join those of the live run."""
    host = setu.Host(checkpoints=LazyCheckpoints(workspace))
    for state in setu.read_state(source, sink, pipeline.options, host):
        if state.masks_changed:
            raise setu.ConfigError(
                f"the masks or the mask key changed since the rows in {state.target} were written; "
                "set SETU_MASK_KEY to the earlier key, or run the pipeline with --full-refresh"
            )


def _name(
    workspace: Workspace,
    pipeline: Pipeline,
    windows: list[tuple[Bound, Bound]],
    source: setu.ConfiguredSource,
    sink: setu.ConfiguredSink,
) -> str:
    """By what the systems are; or by their URLs, if it was begun under such a name."""
    about = pipeline.name, windows, sorted(pipeline.storable_params.items())
    ends = [pipeline.endpoints.get(key, {}) for key in ("source", "destination")]
    urls = [setu.redact(str(end.get("url") or end.get("path"))) for end in ends]
    spelled = f"backfill-{digest(about, urls)[:12]}"
    if find_run(workspace.database, f"{spelled}-1"):
        return spelled
    systems = [each["system"] or each["location"] for each in (place_of(source), place_of(sink))]
    return f"backfill-{digest(about, systems)[:12]}"


def _cursor_selectors(pipeline: Pipeline) -> list[str | None]:
    found = [selector for selector in pipeline.steps if pipeline.settings(selector).cursor]
    if not found:
        raise setu.ConfigError(f"{pipeline.name} has no stream with a cursor to backfill over")
    for mode in {pipeline.settings(selector).mode for selector in found} - {
        None,
        "append",
        "upsert",
    }:
        raise setu.ConfigError(f"a backfill appends or upserts, and cannot write in mode {mode}")
    return found


def _narrowed(
    workspace: Workspace,
    pipeline: Pipeline,
    plans: list[setu.StreamPlan],
    window: tuple[Bound, Bound],
) -> Pipeline:
    streams = {}
    for plan in plans:
        field = plan.source.schema.field(plan.cursor)
        column = '"' + field.name.replace('"', '""') + '"'
        low, high = (_literal(bound, field, plan.source) for bound in window)
        within = workspace.registry.step("filter", where=f"{column} >= {low} AND {column} < {high}")
        settings = pipeline.settings_of(plan.source)
        streams[plan.source.qualified_name] = replace(settings, steps=[within, *settings.steps])
    options = replace(
        pipeline.options, streams=streams, name=f"{pipeline.options.name} {window[0]}"
    )
    return replace(pipeline, options=options, steps=dict.fromkeys(streams, ()))


def _literal(bound: Bound, field: pa.Field, stream: setu.Stream) -> str:
    kind = pa.decimal128(38) if setu.logical_type(field) == "decimal" else field.type
    if setu.is_number(kind) and isinstance(bound, int):
        return str(bound)
    if isinstance(bound, datetime):
        if pa.types.is_timestamp(kind):
            moment = bound if kind.tz else bound.replace(tzinfo=None)
            return f"{'TIMESTAMPTZ' if kind.tz else 'TIMESTAMP'} '{moment}'"
        # Dates, and times kept as text, compare alike in every spelling only at midnight.
        if (pa.types.is_date(kind) or setu.is_text(kind)) and not bound.timestamp() % 86_400:
            return f"{'DATE ' if pa.types.is_date(kind) else ''}'{date.isoformat(bound)}'"
    wanted = "numbers" if setu.is_number(kind) else "times"
    wanted = "whole days" if pa.types.is_date(kind) or setu.is_text(kind) else wanted
    raise setu.ConfigError(
        f"{stream.qualified_name}: the cursor {field.name} is {kind}; "
        f"give the range and the window in {wanted}"
    )


def _run_window(
    workspace: Workspace, pipeline: Pipeline, request: RunRequest, run: Runner
) -> setu.Stats:
    scopes: set[str] = set()

    def observe(event: setu.Event) -> None:
        request.observe(event)
        if isinstance(event, setu.Committed):
            scopes.add(event.state.scope)

    try:
        return run(pipeline, replace(request, observe=observe))
    finally:  # so that the pipeline's state shows only the live watermark
        settle(workspace.database)
        workspace.database.change(states.delete().where(states.c.scope.in_(scopes)))
