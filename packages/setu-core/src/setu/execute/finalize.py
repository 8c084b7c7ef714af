"""The end of a copy: the sink's swap, deletes or key, and the state that the next run finds."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import pyarrow as pa

from setu.execute.progress import CopyProgress
from setu.execute.protected_keys import stored_protected_keys
from setu.execute.session import Session
from setu.incremental.bookmarks import bookmark_entry
from setu.incremental.watermark import publish
from setu.plan.model import CopyPlan
from setu.plan.new_files import published_entries
from setu.plan.provenance import is_landing_table, provenance_entry
from setu.record.model import Rejected
from setu.report import Notice
from setu.spi.errors import ConstraintError, FatalError
from setu.spi.sink import (
    KEYED_MODES,
    FinalizeRequest,
    FinalizingWriter,
    RelatedFinalizer,
    StreamFinalizer,
)
from setu.spi.urls import MASK
from setu.state.records import KEPT, WATERMARK, Entries, State, encode, timestamp
from setu.transform.rows import Rows


class _End(NamedTuple):
    copy: CopyProgress
    request: FinalizeRequest
    entries: Entries
    counts: Counter[str]


def would_empty(plan: CopyPlan, counts: Mapping[str, int]) -> bool:
    unasked = plan.existing.has_rows and not plan.options.allow_empty
    return plan.target.delete_missing and not counts.get("read") and unasked


def finalize(
    copy: CopyProgress, writer: FinalizingWriter | None = None, last: Entries | None = None
) -> None:
    """With a `writer`, its rows and their `last` entries are committed in the same transaction."""
    end, sink = _end_of(copy, last), copy.session.sink
    if finalizer := writer or sink.capability(StreamFinalizer):
        with sink.calling("finalize", copy.plan.name):
            finalizer.finalize(end.request)
    _finish(copy.session, [end], stored=bool(finalizer))


def finalize_related(copies: Sequence[CopyProgress], all_or_none: bool) -> None:
    session, refused = copies[0].session, dict[str, Sequence[Rejected]]()
    finalizer = cast(RelatedFinalizer, session.sink.capability(RelatedFinalizer))
    name = copies[0].plan.name if len(copies) == 1 else None
    found: Mapping[str, Sequence[Rejected]] = {
        c.scope: () for c in copies if c.retried and c.run.deferred
    }
    try:
        while True:
            for copy in (copy for copy in copies if copy.scope in found):
                _quarantine(copy, found[copy.scope])
            ends = [_end_of(copy, refused=len(refused.get(copy.scope, ()))) for copy in copies]
            with session.sink.calling("finalize", name):
                found = finalizer.finalize_related([end.request for end in ends])
            if not found:
                break
            if all_or_none:
                raise ConstraintError("staged rows break a key; give the same command again")
            refused.update(found)
        _finish(session, ends, stored=True)
    finally:
        for copy in copies:
            copy.counters.end_batches(copy, committed=False)


def _quarantine(copy: CopyProgress, rejects: Sequence[Rejected]) -> None:
    """Staged rows, in place of any found before. Each shows what it has kept of its source row."""
    chain, log = copy.plan.chain, f"{copy.run.load}/{copy.scope}/staged"
    carried = {name: chain.carries(name) for name in chain.source.schema.names}
    shown = {name: to for name, to in carried.items() if to and name not in chain.sensitive}
    rows = Rows(pa.record_batch({}), None, None, (), counts=Counter(written=-len(rejects)))
    for each in rejects:
        row = {name: each.row[to] for name, to in shown.items() if to in each.row}
        rows.untraced.append(replace(each, row=row | dict.fromkeys(chain.revealing([row]), MASK)))
    copy.counters.end_batches(copy, committed=False)
    copy.counters.keep_rejects(log, 0)
    copy.counters.record(copy, (log, 0), rows)


def _end_of(copy: CopyProgress, last: Entries | None = None, refused: int = 0) -> _End:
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
    entries = copy.unsaved | _finished_entries(copy, state, counts)
    worked = counts["written"] or counts["parents"] or session.options.full_refresh
    request = FinalizeRequest(
        target=target,
        checkpoint=store.checkpoint(copy.scope, entries) if store.in_destination else None,
        discard=bool(copy.ledger and not worked and plan.existing.identity),
        protected_keys=stored_protected_keys(plan, state),
        min_rows=_min_rows(copy, state, counts),
        first_row=copy.first_row,
        refused=refused,
    )
    return _End(copy, request, entries, counts)


def _finish(session: Session, ends: Sequence[_End], stored: bool) -> None:
    """`stored` if the sink was given the checkpoints."""
    if not (stored and session.store.in_destination):
        name = ends[0].copy.plan.name if len(ends) == 1 else None
        session.store.save({end.copy.scope: end.entries for end in ends}, name)
    for copy, _, entries, counts in ends:
        if counts["deletes held"]:
            notice = "nothing was deleted: a quarantined row's key is unknown; mend that row"
            session.emit(Notice(notice, copy.plan.name))
        copy.counters.finish(counts)
        copy.committed(entries)


def _finished_entries(copy: CopyProgress, state: State, counts: Counter[str]) -> Entries:
    job, plan, target = copy.session.job, copy.plan, copy.plan.target
    run = replace(copy.run, status="finished", identity="", window={}, totals=dict(counts))
    run.finished_at, run.parts = timestamp(), len(state.parts)
    entries = copy.state.without_progress() | {"run": encode(run)}
    kept = plan.existing.has_rows and not target.replace
    has_rows = kept or (bool(counts["written"]) and job.store.in_destination)
    entries |= provenance_entry(job, plan, state, has_rows)
    if plan.new_files:
        return entries | state.without_progress() | published_entries(state)
    if plan.bookmarked:
        return entries | state.without_progress() | bookmark_entry(job, plan, state.parts[0].start)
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
    if copy.unlanded or not (several and distinct) or is_landing_table(copy.plan, state):
        return 0
    return counts["written"] - copy.written_earlier
