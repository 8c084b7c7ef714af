"""The window of an incremental run, fixed before anything is read."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pyarrow as pa

from setu.runner.ledger import Ledger, clock, ordered_type, parse, spell
from setu.spi.source import IncrementalSource, Window

if TYPE_CHECKING:
    from setu.runner.stream import StreamRun


def open_ledger(stream: StreamRun) -> Ledger:
    """The run's ledger. A run that has no window yet is given one."""
    plan, run = stream.plan, stream.run
    field = plan.stream.schema.field(plan.options.cursor)
    run.window = run.window or _open_window(stream, field)
    return Ledger(field, stream.state, run.window, plan.options.lookback)


def _open_window(stream: StreamRun, field: pa.Field) -> dict[str, Any]:
    session, plan, kind = stream.session, stream.plan, ordered_type(field)
    source = session.source.plugin
    mark = None if session.options.full_refresh else stream.state.watermark
    columns, key = plan.chain.source.schema.names, plan.stream.key
    if plan.target.mode == "append":  # here a row that merely looks different would be repeated
        columns = mark.columns if mark else [*key, field.name] if key else columns
    low, high, memo, hold = mark.low if mark else None, None, None, False
    settled = clock(kind, stream.target.started_at)
    if isinstance(source, IncrementalSource):
        with session.reading(plan.name):
            window = Window(field.name, parse(low, kind))
            horizon = source.horizon(plan.stream, window, mark and mark.memo)
        high, settled, memo = horizon.high, horizon.settled, horizon.memo
        stream.tally.stats.rows_expected, hold = horizon.remaining, settled is None
    return {
        "low": low,
        "high": spell(high),
        "settled": spell(settled),
        "hold": hold or plan.chain.limited,
        "limited": plan.chain.limited,
        "watermark": mark and mark.high,
        "afresh": mark is None,
        "columns": columns,
        "memo": memo,
    }
