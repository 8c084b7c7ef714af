"""Keeping a run's rejects, so that each bad row is in quarantine once.

A *flow* is one stream on its way to one target, run after run, and is named by its state key. A
*load* is one pass of it. Rejects are kept before their epoch commits, and confirmed when their load
finishes. A load that finishes voids the rejects of loads that never did, and of loads whose rows it
has read again.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import setu
import setu.host
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.store.locks import digest
from setu_pipelines.workspace import Workspace

if TYPE_CHECKING:
    import pyarrow as pa

    from setu_pipelines.running import Observer, RunRequest
    from setu_pipelines.superseding import OpenKeys

_SEND_EVERY = 10.0


def source_key(plan: setu.host.StreamPlan) -> tuple[str, ...]:
    """The source columns that the target's key is made of."""
    made_of = (plan.lineage[name].sources for name in plan.target.key if name in plan.lineage)
    return tuple(dict.fromkeys(name for sources in made_of for name in sources))


def spelled_flow(
    pipeline: Pipeline,
    source: setu.ConfiguredSource,
    sink: setu.ConfiguredSink,
    plan: setu.host.StreamPlan,
) -> str:
    """The name under which Setu 0.1 stored a flow's rejects."""
    origin = pipeline.options.name or _selection(pipeline, source, plan)
    return digest(origin, plan.source.qualified_name, plan.location, sink.key_identity)


def _selection(
    pipeline: Pipeline, source: setu.ConfiguredSource, plan: setu.host.StreamPlan
) -> object:
    narrowing = [
        each.config.model_dump(exclude_defaults=True)
        for each in pipeline.settings_of(plan.source).steps
        if each.spec.kind in ("filter", "limit")
    ]
    return source.key_identity, plan.source.definition, narrowing


class StoredQuarantine:
    def __init__(
        self,
        workspace: Workspace,
        pipeline: Pipeline,
        request: RunRequest,
        source: setu.ConfiguredSource,
        sink: setu.ConfiguredSink,
    ) -> None:
        self._workspace, self._pipeline, self._request = workspace, pipeline, request
        self._source, self._sink = source, sink
        self._stats = setu.Stats("", "planned", [], [])
        self._outbox: str | None = None
        self._send_at = 0.0
        self._unsent = False
        self._open_keys: dict[str, OpenKeys | None] = {}

    def keep(self, log: setu.RejectLog) -> None:
        plan = self._plan(log.stream)
        flow = self._flow(plan)
        if log.rejects:
            self._unsent = True
            self._mark(flow)
        if self._has_rejects(flow):
            from setu_pipelines.store.rejects import keep

            labels = {"pipeline": self._pipeline.name, "flow": flow, "edition": self._edition(plan)}
            keep(self._workspace.database, log, outbox=self._outbox, **labels)
            if watched := self._open_keys.get(log.stream):
                watched.note_new()

    def read_again(self, stream: str, rows: pa.RecordBatch) -> None:
        if stream not in self._open_keys:
            if not self._has_rejects(self._flow(plan := self._plan(stream))):
                return
            self._open_keys.setdefault(stream, self._watch(plan))
        if watched := self._open_keys[stream]:
            watched.supersede(rows)

    def _watch(self, plan: setu.host.StreamPlan) -> OpenKeys | None:
        """None where a row that is read again does not take the place of the one rejected."""
        cdc, key = self._pipeline.options.cdc, plan.source.key
        unique = bool(key) and plan.mode in setu.KEYED_MODES
        if plan.mode in setu.KEYED_MODES:
            key = key or source_key(plan)
        elif plan.target_rows != "some" and not (cdc or self._is_landing_table(plan)):
            key = key or tuple(n for n in plan.source.schema.names if n not in plan.sensitive)
        else:
            return None
        if not key or plan.sensitive & set(key) or self._request.replay_of:
            return None
        from setu_pipelines.superseding import OpenKeys

        repeats = unique and (cdc or self._request.follow)
        cursor = plan.source.schema.field(plan.cursor) if plan.cursor and not unique else None
        but_for = None if repeats else self._stats.run_id
        return OpenKeys(
            self._workspace.database,
            self._flow(plan),
            key,
            but_for=but_for,
            cursor=cursor,
            whole_row=not (plan.source.key or plan.mode in setu.KEYED_MODES),
        )

    def _is_landing_table(self, plan: setu.host.StreamPlan) -> bool:
        return self._pipeline.settings_of(plan.source).landing_table

    def open_rejects(self, plan: setu.host.StreamPlan) -> Mapping[str, int]:
        """A copy that reads only what is new still owes the rows that earlier runs left out.

        Any other run answers for its own read alone.
        """
        if not self._has_rejects(flow := self._flow(plan)):
            return {}
        from setu_pipelines.store.rejects import count_rejects

        incremental = plan.cursor or self._pipeline.options.cdc
        run_id = None if incremental else self._stats.run_id
        found = count_rejects(
            self._workspace.database, "stage", flow=flow, run_id=run_id, status="open"
        )
        return {each["stage"]: each["rows"] for each in found}

    @contextmanager
    def watching(self) -> Iterator[Observer]:
        """On the way out, sends what is new to the pipeline's `rejects` destination."""
        if endpoint := self._pipeline.endpoints.get("rejects"):
            with self._workspace.registry.sink(endpoint) as sink:
                if "append" not in sink.spec.modes:
                    raise setu.ConfigError(f"{sink.spec.kind} cannot append, which rejects need")
                sink.test()
                self._outbox = digest(sink.key_identity)
        try:
            yield self._observe
        except Exception:
            self._send_or_warn()
            raise
        self._send_or_warn()

    def _observe(self, event: setu.Event) -> None:
        if isinstance(event, setu.Started):
            self._stats = event.stats
            self._carry_over()
        elif isinstance(event, setu.Progress) and event.stream.status == "skipped":
            self._finish(event.stream.stream, None)
        elif isinstance(event, setu.Committed):
            if event.state.status == "finished":
                self._finish(event.state.stream, event.state)
            if self._request.follow and self._unsent and time.monotonic() >= self._send_at:
                self._send_or_warn()

    def _finish(self, stream: str, state: setu.host.StreamState | None) -> None:
        """With no `state`, an earlier attempt finished the stream and may have died unheard."""
        plan = self._plan(stream)
        flow = self._flow(plan)
        if not self._has_rejects(flow):
            return
        from setu_pipelines.store.rejects import confirm, supersede

        database, load = self._workspace.database, None
        if state is None or state.rows_quarantined:
            load = confirm(database, flow, self._stats.run_id if state is None else None)
        changes = self._pipeline.options.cdc and state is not None and state.cursor is not None
        if state is not None and not changes:
            full = plan.cursor is None and not self._request.replay_of
            replaced = self._request.full_refresh or (full and plan.mode in ("overwrite", "merge"))
            # Files are moved away by their readers as a matter of course.
            kept = self._sink.spec.category != "file" and not self._is_landing_table(plan)
            replaced |= full and kept and plan.target_rows == "absent"
            again = full and plan.mode != "append" and not self._source.identity.endswith(" -")
            supersede(database, flow, load, replaced, self._edition(plan) if again else None)

    def _send_or_warn(self) -> None:
        """The rows are safe in the store, and the next run sends what this one could not."""
        self._send_at, self._unsent = time.monotonic() + _SEND_EVERY, False
        if self._outbox and any(self._has_rejects(self._flow(plan)) for plan in self._stats.plans):
            from setu_pipelines.outbox import send_rejects

            endpoint = self._pipeline.endpoints["rejects"]
            try:
                send_rejects(self._workspace, endpoint, self._outbox, self._stats.run_id)
            except setu.SetuError as error:
                message = (
                    f"the rejects were kept but not sent, and the next run tries again: {error}"
                )
                self._request.observe(setu.Notice(message))

    def _plan(self, stream: str) -> setu.host.StreamPlan:
        return next(plan for plan in self._stats.plans if plan.source.qualified_name == stream)

    def _flow(self, plan: setu.host.StreamPlan) -> str:
        if self._request.replay_of:
            return f"replay-{self._request.replay_of}"
        return plan.state_key

    def _carry_over(self) -> None:
        flows = {}
        for plan in () if self._request.replay_of else self._stats.plans:
            old = spelled_flow(self._pipeline, self._source, self._sink, plan)
            if self._has_rejects(old):
                flows[old] = plan.state_key
                self._mark(plan.state_key)
        if flows:
            from setu_pipelines.store.rejects import carry_over

            carry_over(self._workspace.database, flows)

    def _mark(self, flow: str) -> None:
        if not self._workspace.state_url:
            (self._workspace.folder("flows") / flow).touch()

    def _edition(self, plan: setu.host.StreamPlan) -> str:
        """Two full reads of one edition read the same rows, mended or not."""
        return digest(_selection(self._pipeline, self._source, plan), plan.source.fingerprint)

    def _has_rejects(self, flow: str) -> bool:
        """A marker file spares a clean run with local state from opening the store."""
        return bool(self._workspace.state_url) or (self._workspace.home / "flows" / flow).exists()
