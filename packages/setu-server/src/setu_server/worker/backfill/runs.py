"""Copying a past range of a cursor again, window by window, beside the live run.

Each window is a run with a filter and a state of its own, so the live watermark is never touched.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

import setu
import setu.host
from setu_pipelines import Pipeline, RunRequest, Workspace, run_pipeline
from setu_pipelines.host import connect, locate_errors
from setu_pipelines.store import Database, digest
from setu_pipelines.store.runs import find_run
from setu_server.governance.rollouts.versions import in_force
from setu_server.store.audit import Actor, audited
from setu_server.store.jobs import Job
from setu_server.store.tables import jobs
from setu_server.worker.backfill.checks import check_target, require_same_masks
from setu_server.worker.backfill.lock import lock_out_runs
from setu_server.worker.backfill.ranges import Bound, CursorRange, for_window
from setu_server.worker.endpoints import Ends
from setu_server.worker.fingerprints import fingerprint_of
from setu_server.worker.queue import check_admission, new_job


def queue_backfill(
    workspace: Workspace,
    name: str,
    actor: Actor,
    *,
    start: str,
    end: str,
    window: str,
    allow_repeats: bool = False,
    params: Mapping[str, str] | None = None,
    reason: str = "",
) -> Job:
    span, params = CursorRange(start, end, window, allow_repeats), dict(params or {})
    result = {"windows": len(span.windows()), "done": 0}
    pipeline = check_admission(workspace, name, actor, params, in_force(workspace, name).version)
    _check_ahead(workspace, pipeline, span)
    options = {"span": vars(span)}
    job = new_job(pipeline, actor, kind="backfill", params=params, options=options, result=result)
    job = replace(job, priority=job.priority - 1, version=pipeline.definition.version)
    with audited(
        workspace.database, actor, "backfill.start", name, reason, job=job.id, **vars(span)
    ) as connection:
        connection.execute(jobs.insert().values(vars(job)))
    return job


def _check_ahead(workspace: Workspace, pipeline: Pipeline, span: CursorRange) -> None:
    """Refuse now what the job would. What cannot be reached from here is left to the job."""
    pipeline, opener = _with_cursors(pipeline), partial(connect, workspace)
    if getattr(pipeline.document, "agent", None):
        return
    try:
        with opener(pipeline) as ends:
            live = _live_states(workspace, pipeline, ends)
        pipeline = _named(pipeline, "check")
        plans = run_pipeline(workspace, pipeline, RunRequest(dry_run=True)).plans
    except setu.SetuError:
        return
    require_same_masks(live)
    unbegun = [None] * len(span.windows())
    with suppress(setu.TransientError):
        check_target(workspace.registry, pipeline, plans, span, unbegun, live, opener, RunRequest())


def run_backfill(
    workspace: Workspace,
    pipeline: Pipeline,
    span: CursorRange,
    request: RunRequest,
    check_plans: Callable[[list[setu.host.StreamPlan]], None] = lambda plans: None,
) -> Iterator[tuple[tuple[Bound, Bound], setu.Stats | None]]:
    """Yields each window once it is done, with None if it succeeded before. Ends if cancelled.

    Without a run id in `request`, the same arguments name the same backfill, and so resume it.
    """
    windows, pipeline = span.windows(), _with_cursors(pipeline)
    opener = request.connect or partial(connect, workspace)
    with opener(pipeline) as (source, sink):
        require_same_masks(live := _live_states(workspace, pipeline, (source, sink)))
        name = request.run_id or _backfill_id(workspace.database, pipeline, windows, source, sink)
    pipeline = _named(pipeline, name)
    dry_run = RunRequest(dry_run=True, cancel=request.cancel, connect=opener)
    check_plans(plans := run_pipeline(workspace, pipeline, dry_run).plans)
    runs = [find_run(workspace.database, f"{name}-{n}") for n in range(1, len(windows) + 1)]

    check_target(workspace.registry, pipeline, plans, span, runs, live, opener, request)
    for number, (window, earlier) in enumerate(zip(windows, runs, strict=True), 1):
        run_id, stats = f"{name}-{number}", None
        if not (earlier and earlier.status == "succeeded"):
            narrow = for_window(workspace.registry, pipeline, plans, window)
            with lock_out_runs(workspace.store, pipeline.name or "") as is_alone:
                narrow = replace(narrow, options=replace(narrow.options, keep_newer=not is_alone))
                own = replace(request, run_id=run_id, backfill=True)
                stats = run_pipeline(workspace, narrow, own)
            if stats.status == "cancelled":
                return
        yield window, stats


def _with_cursors(pipeline: Pipeline) -> Pipeline:
    """Only the streams that have a cursor."""
    selectors = _cursor_selectors(pipeline)
    streams = {selector: pipeline.settings(selector) for selector in selectors if selector}
    streams |= {s: pipeline.settings(s) for s in pipeline.options.streams if s.startswith("!")}
    options = replace(pipeline.options, streams=streams or ())
    return replace(pipeline, options=options, steps={s: pipeline.steps[s] for s in selectors})


def _named(pipeline: Pipeline, backfill: str) -> Pipeline:
    """With a state apart from the live run's."""
    return replace(pipeline, options=replace(pipeline.options, name=f"{pipeline.name} {backfill}"))


def _live_states(
    workspace: Workspace, pipeline: Pipeline, ends: Ends
) -> list[setu.host.StreamState]:
    host = setu.Host(checkpoints=workspace.store.checkpoints())
    with locate_errors(pipeline, ends[0]):
        return setu.read_state(*ends, pipeline.options, host)


def _backfill_id(
    database: Database,
    pipeline: Pipeline,
    windows: list[tuple[Bound, Bound]],
    source: setu.ConfiguredSource,
    sink: setu.ConfiguredSink,
) -> str:
    """From the identities of both systems; or from their URLs, if Setu 0.1.0 began it."""
    about = pipeline.name, windows, sorted(pipeline.storable_params.items())
    ends = [pipeline.endpoints.get(key, {}) for key in ("source", "destination")]
    urls = [setu.redact(str(end.get("url") or end.get("path"))) for end in ends]
    by_urls = f"backfill-{digest(about, urls)[:12]}"
    if find_run(database, f"{by_urls}-1"):
        return by_urls
    systems = [
        each["system"] or each["location"]
        for each in (fingerprint_of(source), fingerprint_of(sink))
    ]
    return f"backfill-{digest(about, systems)[:12]}"


def _cursor_selectors(pipeline: Pipeline) -> list[str | None]:
    found = [selector for selector in pipeline.steps if pipeline.settings(selector).cursor]
    if not found:
        raise setu.ConfigError(f"{pipeline.name} has no stream with a cursor to backfill over")
    for mode in (pipeline.settings(selector).mode for selector in found):
        if mode not in (None, "append", "upsert"):
            raise setu.ConfigError(
                f"a backfill appends or upserts, and cannot write in mode {mode}"
            )
    return found
