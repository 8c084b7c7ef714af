"""Keeping a run's record up to date while it goes on."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import setu
import setu.host
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.runs.outage import Outage
from setu_pipelines.runs.request import Observer, RunRequest
from setu_pipelines.store.home import Store
from setu_pipelines.store.journal import OvertakenError, Run, timestamp

_SAVE_EVERY, _STREAMS = 1.0, 100
"""Seconds between saves, for each so many streams, since a save writes them all."""


class Recorder:
    """The destination holds the truth, so once a run has begun a failure here only warns."""

    def __init__(
        self,
        store: Store,
        explain: Callable[[BaseException], str],
        pipeline: Pipeline,
        request: RunRequest,
        source: str,
        destination: str,
    ) -> None:
        self._store, self._explain = store, explain
        self._pipeline, self._request = pipeline, request
        self._ends = source, destination
        self._attempt, self._started_at = secrets.token_hex(12), timestamp()
        self._stats: setu.Stats | None = None
        self._states: dict[str, setu.host.StreamState] = {}
        self._finished: dict[str, str] = {}
        self._began, self._due = time.monotonic(), 0.0
        self._shown_at = -_SAVE_EVERY
        self._written: dict[str, int] = {}
        self._rejected: dict[str, setu.StreamStats] = {}
        """Each stream as it stood at its latest reject."""
        self._outage = Outage(pipeline.options.cdc)
        self._warned = self._unsaved = False

    @contextmanager
    def recording(self) -> Iterator[Observer]:
        """Holds a lock for the attempt, by which others tell a live run from a dead one."""
        with self._store.lock(self._attempt):
            try:
                yield self._observe
            except BaseException as error:
                stopped = not isinstance(error, Exception)
                refused = isinstance(error, setu.AlreadyRunningError | OvertakenError) or (
                    isinstance(error, setu.ConfigError) and self._pipeline.name is None
                )
                if self._stats or not (stopped or refused):
                    reason = None if stopped else self._explain(error)
                    self._save("cancelled" if stopped else "failed", reason)
                raise
            if self._stats:
                self._save(self._outcome(self._stats))

    def _outcome(self, stats: setu.Stats) -> str:
        """A replay tolerates any number of rejects only so as to get to its end."""
        if stats.status == "succeeded" and self._request.replay_of:
            for stream, plan in zip(stats.streams, stats.plans, strict=True):
                stream.rows_set_aside = rows_set_aside(stream, plan)
            return "partial" if stats.rows_set_aside else "succeeded"
        return "succeeded" if stats.status == "skipped" else stats.status

    def _observe(self, event: setu.Event) -> None:
        if isinstance(event, setu.Started):
            self._stats = event.stats
            self._save("running")
        elif isinstance(event, setu.Committed):
            self._states[event.state.stream] = event.state
            if event.state.status == "finished":
                self._finished[event.state.stream] = timestamp()
            self._unsaved = True
            self._written |= {
                each.stream: each.rows_written
                for each in (self._stats.streams if self._stats else ())
                if each.stream == event.state.stream
            }
        elif isinstance(event, setu.Progress):  # rejects are stored long before their commit
            stream = event.stream
            seen = self._rejected.get(stream.stream)
            changed = stream.rows_quarantined != (seen.rows_quarantined if seen else 0)
            if changed and stream.status != "failed":
                self._unsaved, self._rejected[stream.stream] = True, replace(stream)
        now, turned = time.monotonic(), self._outage.observe(event)
        every = _SAVE_EVERY * max(1, len(self._stats.streams) // _STREAMS if self._stats else 0)
        moved = isinstance(event, setu.Progress) and now >= self._shown_at + every
        if self._unsaved and now >= self._due:
            self._unsaved, self._due = False, now + every
        elif not (self._stats and (moved or turned)):
            return
        self._shown_at = now
        cause = self._outage.cause
        self._save("running", cause and self._explain(setu.TransientError(cause)))

    def _save(self, status: str, error: str | None = None) -> None:
        run = self._run(status, error)
        try:
            self._store.save_run(run)
        except (OSError, setu.SetuError) as failure:
            if status != "running":  # no later save will bring the outcome
                with suppress(OSError, setu.ConfigError):
                    self._store.journal_run(run)
            if not self._warned:
                self._warned = True
                self._request.observe(
                    setu.Notice(f"the run's history could not be saved: {failure}")
                )

    def _run(self, status: str, error: str | None) -> Run:
        pipeline, request = self._pipeline, self._request
        stats = self._stats or setu.Stats(request.run_id or self._attempt[:12], "failed", [], [])
        if status == "failed":
            stats = replace(stats, streams=list(map(self._with_kept_rejects, stats.streams)))
        streams = list(map(self._stream, stats.streams, stats.plans))
        for each in (each for each in streams if each["status"] == status == "running"):
            # The process may die now, and rows on their way to a commit are then not written.
            each["rows_written"] = self._written.get(each["stream"], 0)
        return Run(
            run_id=stats.run_id,
            kind=request.kind,
            pipeline=pipeline.name,
            version=pipeline.definition.version,
            status=status,
            source=self._ends[0],
            destination=self._ends[1],
            started_at=self._started_at,
            updated_at=timestamp(),
            attempt=self._attempt,
            seconds=round(time.monotonic() - self._began, 3),
            rows_read=stats.rows_read,
            rows_written=sum(each["rows_written"] + each["rows_resumed"] for each in streams),
            rows_quarantined=stats.rows_quarantined,
            error=error,
            streams=streams,
            recipe=pipeline.recipe()
            | {key: getattr(request, key) for key in ("full_refresh", "follow", "replay_of")},
        )

    def _with_kept_rejects(self, stats: setu.StreamStats) -> setu.StreamStats:
        """A failure takes back the rows since the last commit, but their rejects stay stored."""
        seen = self._rejected.get(stats.stream)
        if seen is None or seen.rows_quarantined <= stats.rows_quarantined:
            return stats
        counts = "rows_read", "rows_quarantined", "rows_filtered", "stages"
        return replace(stats, **{name: getattr(seen, name) for name in counts})

    def _stream(self, stats: setu.StreamStats, plan: setu.host.StreamPlan) -> dict[str, Any]:
        state = self._states.get(stats.stream) if self._request.kind == "run" else None
        lineage = {name: vars(each) for name, each in plan.lineage.items()}
        return vars(stats) | {
            "stages": list(map(vars, stats.stages)),
            "state_key": plan.state_key,
            "target_key": plan.target_key,
            "key": list(plan.target.key),
            "cursor": plan.cursor,
            "cdc": self._pipeline.options.cdc,
            "mirrors": plan.mirrors,
            "filtered": bool(plan.filters),
            "finished_at": self._finished.get(stats.stream),
            "lineage": lineage,
            "sensitive": sorted(plan.sensitive),
            "state": state and vars(state),
        }


def rows_set_aside(stats: setu.StreamStats, plan: setu.host.StreamPlan) -> int:
    """The rejects that no `validate` or `lookup` step asked for."""
    return sum(each.rows_rejected for each in stats.stages if each.stage not in plan.validations)
