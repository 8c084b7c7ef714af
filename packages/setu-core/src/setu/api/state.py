"""Looking at, and changing, the state that a copy keeps."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from datetime import datetime

from setu.cdc.state import load_slots, remove_captures, selected_slots, with_position
from setu.options import Host, Options
from setu.plan.job import locate_state, plan_job
from setu.plan.model import CopyPlan
from setu.plan.provenance import masking_change, provenance_entry
from setu.record.display import type_name
from setu.registry.configured import ConfiguredSink, ConfiguredSource, translated
from setu.report import Committed, StreamState
from setu.spi.changes import ChangeSource
from setu.spi.errors import ConfigError
from setu.spi.sink import Transactional
from setu.state.cursors import accepting, cursor_text, ordered_type, parse_cursor
from setu.state.records import WATERMARK, Entries, State, Watermark, encode, table_entries
from setu.state.store import StateStore


def read_state(
    source: ConfiguredSource, sink: ConfiguredSink, options: Options, host: Host | None = None
) -> list[StreamState]:
    """Where each stream of this copy stands."""
    job = plan_job(source, sink, options, host or Host())
    stored, slots, states = job.states(), load_slots(job) if options.cdc else [], []
    for plan in job.copies:
        changed = masking_change(job, plan, stored[plan.scope]) is not None
        state = replace(plan.report_state(stored[plan.scope]), masks_changed=changed)
        states.append(with_position(slots, state))
    return states


def set_watermark(
    source: ConfiguredSource,
    sink: ConfiguredSink,
    options: Options,
    host: Host | None,
    value: str | None,
) -> None:
    """Drop any unfinished run, and have the next read from `value`, or from the start if None.

    The target's rows are accepted as they are, whatever source and steps they came from.
    """
    if options.cdc:
        raise ConfigError("a log position cannot be set; use --full-refresh or `setu cdc remove`")
    job = plan_job(source, sink, options, host := host or Host())
    with closing(job.store):
        job.store.claim([plan.scope for plan in job.copies])
        states, changes = job.states(), dict[str, Entries]()
        for plan in job.copies:
            state = states[plan.scope]
            accepted = provenance_entry(job, plan, state, plan.existing.has_rows, accepted=True)
            changes[plan.scope] = _moved(plan, state, value) | accepted
        job.store.save(changes)
        for plan in job.copies:
            states[plan.scope].apply(changes[plan.scope])
            host.observe(Committed(plan.report_state(states[plan.scope])))


def _moved(plan: CopyPlan, state: State, value: str | None) -> Entries:
    entries = state.without_run() | state.without(WATERMARK, "ledger/")
    if value is None:
        return entries
    old = state.watermark
    if plan.new_files or plan.bookmarked:
        if value != "keep" or old is None:
            has = "a list of loaded files" if plan.new_files else "its source's own bookmark"
            raise ConfigError(f"{plan.name} has {has}; --watermark takes only keep")
        return {WATERMARK: encode(replace(old, identity=plan.existing.identity))}
    cursor = plan.options.cursor or (old and old.column)
    if not cursor:
        raise ConfigError(f"{plan.name} has no cursor; give --cursor")
    kind = ordered_type(plan.stream.schema.field(cursor))
    low = cursor_text(parse_cursor(value, kind))
    if low is None:
        zone = ", such as Z or +01:00" if getattr(kind, "tz", None) else ""
        shown = type_name(plan.stream.schema.field(cursor).type)
        raise ConfigError(f"{plan.name}: {value!r} is not a value of {cursor} ({shown}{zone})")
    if old and (old.column, old.high) == (cursor, low):  # the ledger stays, so no row comes twice
        same = replace(old, identity=plan.existing.identity, memo=None)
        return state.without_run() | {WATERMARK: encode(accepting(same))}
    columns = old.columns if old else plan.chain.source.schema.names
    # Rows with no cursor are in every window, and would arrive again without their entries.
    kept = [table.filter(table["cursor"].is_null()) for table in state.tables("ledger/")]
    mark = Watermark(cursor, low, low, columns, plan.existing.identity)
    return entries | table_entries("ledger", kept) | {WATERMARK: encode(mark)}


def remove_changes(
    source: ConfiguredSource, sink: ConfiguredSink, options: Options, host: Host | None = None
) -> list[str]:
    """End a change capture: forget its position, and free the source's log. Names what went."""
    if not source.capability(ChangeSource):
        raise ConfigError(f"{source.spec.kind} has no log of changes")
    removed: list[str] = []
    options = replace(options, cdc=True)
    for in_destination in True, False:  # no stream is planned, since the tables may be gone
        with closing(StateStore(sink, (host or Host()).checkpoints, in_destination)) as store:
            slots = load_slots(job := locate_state(source, sink, options, (), store))
            removed += remove_captures(job, selected_slots(slots, options), slots)
    return removed


def purge_state(sink: ConfiguredSink, before: datetime) -> int:
    """Drop a destination's checkpoints and staging that no run has touched since `before`.

    Watermarks stay. Returns the number of streams whose state was dropped.
    """
    if (store := sink.capability(Transactional)) is None:
        raise ConfigError(f"{sink.spec.kind} keeps no checkpoints")
    with translated(sink.config):
        return store.purge(before, WATERMARK)
