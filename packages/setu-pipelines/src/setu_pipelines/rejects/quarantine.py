"""Storing a run's rejects, so that each bad row is in quarantine once.

Rejects are filed under their stream's state key, and under the load: one pass over the stream,
however often it is resumed. They are stored before their batch commits, and confirmed when the load
finishes. It then supersedes the rejects of unfinished loads, and of those whose rows it read again.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import pyarrow as pa

import setu
import setu.host
from setu_pipelines import store as stored
from setu_pipelines.documents.keys import PYTHON, is_standard_stream
from setu_pipelines.runs.legacy import legacy_reject_key
from setu_pipelines.runs.request import Attempt, Observer
from setu_pipelines.store.home import Store

if TYPE_CHECKING:  # open_keys and outbox import SQLAlchemy, which a clean run does without
    from setu_pipelines.rejects.open_keys import OpenRejectKeys

_SEND_EVERY = 10.0


class StoredQuarantine:
    def __init__(self, store: Store, registry: setu.Registry, attempt: Attempt) -> None:
        self._store, self._registry = store, registry
        self._pipeline, self._request = attempt.pipeline, attempt.request
        self._source, self._sink = attempt.source, attempt.sink
        self._stats = setu.Stats("", "planned", [], [])
        self._places: dict[str, int] = {}
        self._outbox: str | None = None
        self._send_at = 0.0
        self._unsent = False
        self._passed: set[str] = set()
        """Streams that have finished once. A full refresh holds for no later pass over them."""
        self._started_over: set[str | None] = set()
        self._open_keys: dict[str, OpenRejectKeys | None] = {}

    def keep(self, log: setu.RejectLog) -> None:
        plan = self._plan(log.stream)
        key = self._key(plan)
        if log.rejects:
            self._unsent = True
            self._mark(key)
        if self._has_rejects(key):
            labels = {"pipeline": self._pipeline.name, "flow": key, "outbox": self._outbox}
            stored.rejects.keep(
                self._store.database, log, edition=self._source_version(plan), **labels
            )
            if open_keys := self._open_keys.get(log.stream):
                open_keys.note_new()

    def read_again(self, stream: str, rows: pa.RecordBatch) -> None:
        if stream not in self._open_keys:
            if not self._has_rejects(self._key(plan := self._plan(stream))):
                return
            self._open_keys.setdefault(stream, self._watch(plan))
        if open_keys := self._open_keys[stream]:
            open_keys.supersede(rows)

    def _watch(self, plan: setu.host.StreamPlan) -> OpenRejectKeys | None:
        """None where a row that is read again does not take the place of the one rejected."""
        cdc, key = self._pipeline.options.cdc, plan.source.key
        unique = bool(key) and plan.mode in setu.KEYED_MODES
        if plan.mode in setu.KEYED_MODES:
            made_of = (plan.lineage[n].sources for n in plan.target.key if n in plan.lineage)
            key = key or tuple(dict.fromkeys(name for sources in made_of for name in sources))
        elif plan.target_rows != "some" and not (cdc or self._is_landing_table(plan)):
            key = key or tuple(n for n in plan.source.schema.names if n not in plan.sensitive)
        else:
            return None
        if not key or plan.sensitive & set(key) or self._request.replay_of:
            return None
        from setu_pipelines.rejects.open_keys import OpenRejectKeys  # noqa: PLC0415 (start-up time)

        tap = self._source.capability(setu.BookmarkSource) is not None and not plan.cursor
        repeats = unique and (cdc or tap or self._request.follow)
        cursor = plan.source.schema.field(plan.cursor) if plan.cursor and not unique else None
        except_run = None if repeats else self._stats.run_id
        return OpenRejectKeys(
            self._store.database,
            self._key(plan),
            key,
            except_run=except_run,
            cursor=cursor,
            whole_row=not (plan.source.key or plan.mode in setu.KEYED_MODES),
        )

    def _is_landing_table(self, plan: setu.host.StreamPlan) -> bool:
        return self._pipeline.settings_of(plan.source).landing_table

    def open_rejects(self, plan: setu.host.StreamPlan) -> Mapping[str, int]:
        """A run that read its whole source answers for that read alone.

        One that read only new rows, or none, still owes those that other runs left out.
        """
        if not self._has_rejects(key := self._key(plan)):
            return {}
        name = plan.source.qualified_name
        skipped = any(s.stream == name and s.status == "skipped" for s in self._stats.streams)
        skipped &= len(plan.source.schema) > 0  # else it has read all of an empty source
        owes_all = plan.incremental or self._pipeline.options.cdc or skipped
        run_id = None if owes_all else self._stats.run_id
        found = stored.rejects.count_rejects(
            self._store.database, "stage", flow=key, run_id=run_id, status="open"
        )
        return {each["stage"]: each["rows"] for each in found}

    @contextmanager
    def watching(self) -> Iterator[Observer]:
        """On the way out, sends what is new to the pipeline's `rejects` destination."""
        if endpoint := self._pipeline.endpoints.get("rejects"):
            with self._registry.sink(endpoint) as sink:
                if "append" not in sink.spec.modes:
                    raise setu.ConfigError(f"{sink.spec.kind} cannot append, which rejects need")
                sink.test()
                self._outbox = stored.digest(sink.key_identity)
        try:
            yield self._observe
        except Exception:
            self._send_or_warn()
            raise
        self._send_or_warn()

    def _observe(self, event: setu.Event) -> None:
        if isinstance(event, setu.Started):
            self._stats, self._places = event.stats, {}
            self._carry_over()
        elif isinstance(event, setu.Notice) and event.replaces:
            self._started_over.add(event.stream)
        elif isinstance(event, setu.Progress) and event.stream.status == "skipped":
            self._finish(event.stream.stream, None)
        elif isinstance(event, setu.Committed):
            if event.state.status == "finished":
                self._finish(event.state.stream, event.state)
            if self._request.follow and self._unsent and time.monotonic() >= self._send_at:
                self._send_or_warn()

    def _finish(self, stream: str, state: setu.host.StreamState | None) -> None:
        """With no `state`, an earlier attempt finished the stream, and may have died just then."""
        plan = self._plan(stream)
        key, refreshed = self._key(plan), self._request.full_refresh and stream not in self._passed
        refreshed |= stream in self._started_over
        self._started_over.discard(stream)
        self._passed.add(stream)
        if not self._has_rejects(key):
            return
        database, load = self._store.database, None
        if plan.incremental:  # each run judges anew the files that are still there
            stored.rejects.supersede_files(database, key, self._stats.run_id)
        if state is None or state.rows_quarantined:
            load = stored.rejects.confirm(
                database, key, self._stats.run_id if state is None else None
            )
        if self._request.kind == "backfill":
            from setu_pipelines.rejects.repeats import close_repeats  # noqa: PLC0415 (start-up time)

            close_repeats(database, self._pipeline.name, plan)
        changes = self._pipeline.options.cdc and state is not None and state.cursor is not None
        if state is not None and not changes:
            full = not (plan.incremental or self._request.replay_of)
            replaced = refreshed or (full and plan.mode in ("overwrite", "merge"))
            # Readers often move files away, so an absent file is no sign of a new start.
            kept = self._sink.spec.category != "file" and not self._is_landing_table(plan)
            replaced |= full and kept and plan.target_rows == "absent"
            again = full and plan.mode != "append"
            piped = is_standard_stream(self._pipeline.endpoints.get("source", {}))
            piped |= self._source.spec.kind == PYTHON
            version = self._source_version(plan) if again and not piped else None
            stored.rejects.supersede(database, key, load, replaced, version)

    def _send_or_warn(self) -> None:
        """The rows are safe in the store, and the next run sends what this one could not."""
        self._send_at, self._unsent = time.monotonic() + _SEND_EVERY, False
        if self._outbox and any(self._has_rejects(self._key(plan)) for plan in self._stats.plans):
            from setu_pipelines.rejects.outbox import send_rejects  # noqa: PLC0415 (start-up time)

            endpoint = self._pipeline.endpoints["rejects"]
            try:
                send_rejects(
                    self._store, self._registry, endpoint, self._outbox, self._stats.run_id
                )
            except setu.SetuError as error:
                message = (
                    f"the rejects were kept but not sent, and the next run tries again: {error}"
                )
                self._request.observe(setu.Notice(message))

    def _plan(self, stream: str) -> setu.host.StreamPlan:
        if stream not in self._places:  # a run may gain streams
            plans = list(enumerate(self._stats.plans))
            self._places = {plan.source.qualified_name: place for place, plan in reversed(plans)}
        return self._stats.plans[self._places[stream]]

    def _key(self, plan: setu.host.StreamPlan) -> str:
        if self._request.replay_of:
            return f"replay-{self._request.replay_of}"
        return plan.state_key

    def _carry_over(self) -> None:
        new_keys = {}
        for plan in () if self._request.replay_of else self._stats.plans:
            old = legacy_reject_key(self._pipeline, self._source, self._sink, plan)
            if self._has_rejects(old):
                new_keys[old] = plan.state_key
                self._mark(plan.state_key)
        if new_keys:
            stored.rejects.carry_over(self._store.database, new_keys)

    def _mark(self, key: str) -> None:
        if not self._store.state_url:
            (self._store.folder("flows") / key).touch()

    def _source_version(self, plan: setu.host.StreamPlan) -> str:
        """Two full reads of one version read the same rows, though their values may differ."""
        selection = self._source.key_identity, plan.source.definition, list(plan.filters)
        return stored.digest(selection, plan.source.fingerprint)

    def _has_rejects(self, key: str) -> bool:
        """A marker file lets a clean run with local state leave the database closed."""
        return bool(self._store.state_url) or (self._store.home / "flows" / key).exists()
