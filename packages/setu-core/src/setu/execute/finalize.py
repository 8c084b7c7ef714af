"""The end of a copy: the sink's swap, deletes or key, and the state that the next run finds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from setu.execute.progress import CopyProgress
from setu.execute.protected_keys import stored_protected_keys
from setu.incremental.watermark import publish
from setu.plan.model import CopyPlan
from setu.plan.provenance import is_landing_table, provenance_entry
from setu.report import Notice
from setu.spi.errors import FatalError
from setu.spi.sink import KEYED_MODES, FinalizeRequest, FinalizingWriter, StreamFinalizer
from setu.state.records import KEPT, WATERMARK, Entries, State, encode, timestamp


def would_empty(plan: CopyPlan, counts: Mapping[str, int]) -> bool:
    unasked = plan.existing.has_rows and not plan.options.allow_empty
    return plan.target.delete_missing and not counts.get("read") and unasked


def finalize(
    copy: CopyProgress, writer: FinalizingWriter | None = None, last: Entries | None = None
) -> None:
    """With a `writer`, its rows and their `last` entries are committed in the same transaction."""
    session, plan, target, store = copy.session, copy.plan, copy.target, copy.session.store
    state, counts = State(dict(copy.state.entries)), copy.counters.total()
    state.apply(last or {})
    copy.counters.check(final=True)
    if would_empty(plan, counts):
        copy.save(state.without_run())
        raise FatalError(
            f"{plan.name}: the source is empty, and {target.mode} would remove every row "
            f"of {plan.existing.name}; add --allow-empty if that is right"
        )
    if counts["keys unknown"]:
        target = replace(target, delete_missing=False)
        if plan.existing.has_rows:  # which makes the run partial, whatever rejects are allowed
            counts["deletes held"] = counts["keys unknown"]
            notice = "nothing was deleted: a quarantined row's key is unknown; mend that row"
            session.emit(Notice(notice, plan.name))
    entries = copy.unsaved | _finished_entries(copy, state, counts)
    finalizer = writer or session.sink.capability(StreamFinalizer)
    if finalizer:
        worked = counts["written"] or counts["parents"] or session.options.full_refresh
        request = FinalizeRequest(
            target=target,
            checkpoint=store.checkpoint(copy.scope, entries) if store.in_destination else None,
            discard=bool(copy.ledger and not worked and plan.existing.identity),
            protected_keys=stored_protected_keys(plan, state),
            min_rows=_min_rows(copy, state, counts),
            first_row=copy.first_row,
        )
        with session.sink.calling("finalize", plan.name):
            finalizer.finalize(request)
    if not (finalizer and store.in_destination):
        copy.save(entries)
    copy.counters.finish(counts)
    copy.committed(entries)


def _finished_entries(copy: CopyProgress, state: State, counts: Counter[str]) -> Entries:
    job, plan, target = copy.session.job, copy.plan, copy.plan.target
    run = replace(copy.run, status="finished", identity="", window={}, totals=dict(counts))
    run.finished_at = timestamp()
    entries = copy.state.without_progress() | {"run": encode(run)}
    kept = plan.existing.has_rows and not target.replace
    has_rows = kept or (bool(counts["written"]) and job.store.in_destination)
    entries |= provenance_entry(job, plan, state, has_rows)
    if copy.ledger:
        return entries | publish(copy.ledger, state, counts)
    if target.replace:
        entries |= state.without(WATERMARK, "ledger/")
    remembers = job.options.cdc or plan.chain.sensitive or target.mode in KEYED_MODES
    if remembers and (target.replace or not state.watermark):
        entries[WATERMARK] = KEPT
    return entries


def _min_rows(copy: CopyProgress, state: State, counts: Counter[str]) -> int:
    """The rows written since this start, if in several commits and each a row of its own."""
    target, several = copy.target, sum(part.epochs for part in state.parts) > 1
    distinct = target.mode == "append" or (target.unique and not target.parent_key)
    if target.replace or not (several and distinct) or is_landing_table(copy.plan, state):
        return 0
    return counts["written"] - copy.written_earlier
