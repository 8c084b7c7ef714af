"""Looking at, and changing, the state that a copy keeps."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from datetime import datetime

from setu.registry.configured import ConfiguredSink, ConfiguredSource, translated
from setu.runner import logs
from setu.runner.capture import Capture
from setu.runner.checkpoints import WATERMARK, Entries, State, Watermark, encode, table_entries
from setu.runner.ledger import ordered_type, parse, spell
from setu.runner.options import Host, Options
from setu.runner.plan import Plan, plan_all
from setu.runner.provenance import masking_change, recorded
from setu.runner.report import Committed, StreamState
from setu.runner.session import Session
from setu.runner.stream import describe
from setu.runner.window_state import accepting
from setu.spi.changes import ChangeSource
from setu.spi.errors import ConfigError
from setu.spi.sink import Transactional


def read_state(
    source: ConfiguredSource, sink: ConfiguredSink, options: Options, host: Host | None = None
) -> list[StreamState]:
    """Where each stream of this copy stands."""
    plans = plan_all(source, sink, options)
    with closing(Session(source, sink, options, host or Host(), plans)) as session:
        plans = session.locate(plans)
        stored, states = session.load([plan.target.scope for plan in plans]), []
        for plan in plans:
            state = State(stored.get(plan.target.scope, {}))
            changed = masking_change(session, plan, state) is not None
            states.append(replace(describe(plan, state), masks_changed=changed))
        return list(map(Capture(session, plans).describe, plans, states)) if options.cdc else states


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
    plans = plan_all(source, sink, options)
    with closing(Session(source, sink, options, host or Host(), plans)) as session:
        plans = session.locate(plans)
        scopes = [plan.target.scope for plan in plans]
        session.claim(scopes)
        stored = session.load(scopes)
        states = [State(stored.get(scope, {})) for scope in scopes]
        changes = [
            _moved(plan, state, value)
            | recorded(session, plan, state, plan.found.has_rows, accepted=True)
            for plan, state in zip(plans, states, strict=True)
        ]
        session.save(dict(zip(scopes, changes, strict=True)))
        for plan, state, entries in zip(plans, states, changes, strict=True):
            state.apply(entries)
            session.emit(Committed(describe(plan, state)))


def _moved(plan: Plan, state: State, value: str | None) -> Entries:
    entries = state.without_run() | state.without(WATERMARK, "ledger/")
    if value is None:
        return entries
    old = state.watermark
    cursor = plan.options.cursor or (old and old.column)
    if not cursor:
        raise ConfigError(f"{plan.name} has no cursor; give --cursor")
    kind = ordered_type(plan.stream.schema.field(cursor))
    low = spell(parse(value, kind))
    if low is None:
        zone = ", with a zone such as Z or +01:00" if getattr(kind, "tz", None) else ""
        raise ConfigError(f"{plan.name}: {value!r} is not a value of {cursor} ({kind}{zone})")
    if old and (old.column, old.high) == (cursor, low):  # the ledger stays, so no row comes twice
        same = replace(old, identity=plan.found.identity, memo=None)
        return state.without_run() | {WATERMARK: encode(accepting(same))}
    columns = old.columns if old else plan.chain.source.schema.names
    # Rows with no cursor are in every window, and would arrive again without their entries.
    kept = [table.filter(table["cursor"].is_null()) for table in state.tables("ledger/")]
    mark = Watermark(cursor, low, low, columns, plan.found.identity)
    return entries | table_entries("ledger", kept) | {WATERMARK: encode(mark)}


def remove_changes(
    source: ConfiguredSource, sink: ConfiguredSink, options: Options, host: Host | None = None
) -> list[str]:
    """End a change capture: forget its position, and free the source's log. Names what went."""
    if not isinstance(source.plugin, ChangeSource):
        raise ConfigError(f"{source.spec.kind} has no log of changes")
    removed: list[str] = []
    options = replace(options, cdc=True)
    for local in False, True:  # no stream is planned, since the tables may be gone already
        with closing(Session(source, sink, options, host or Host(), (), local)) as session:
            session.locate(())
            places = logs.load_all(session)
            removed += logs.remove(session, logs.chosen(places, options), places)
    return removed


def purge_state(sink: ConfiguredSink, before: datetime) -> int:
    """Drop a destination's checkpoints and staging that no run has touched since `before`.

    Watermarks stay. Returns the number of streams whose state was dropped.
    """
    if not isinstance(sink.plugin, Transactional):
        raise ConfigError(f"{sink.spec.kind} keeps no checkpoints")
    with translated(sink.config):
        return sink.plugin.purge(before, WATERMARK)
