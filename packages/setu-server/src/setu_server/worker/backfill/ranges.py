"""A range of a cursor, its windows, and a pipeline that reads only one of them."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from typing import Any

import pyarrow as pa

import setu
import setu.host
from setu_pipelines import Pipeline
from setu_pipelines.host import parse_duration

MAX_WINDOWS = 10_000

Bound = int | datetime


@dataclass(frozen=True)
class CursorRange:
    """The cursor values with `start <= value < end`: whole numbers, or ISO 8601 dates or times."""

    start: str
    end: str
    window: str
    allow_repeats: bool = False
    """In `append`, add the rows even if the target has them or will get them."""

    def windows(self) -> list[tuple[Bound, Bound]]:
        low: Any
        high: Any
        step: Any
        low, high = parse_bound(self.start), parse_bound(self.end)
        if type(low) is not type(high):
            raise setu.ConfigError("give the start and the end both as numbers, or both as times")
        try:
            step = int(self.window) if isinstance(low, int) else parse_duration(self.window)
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


def parse_bound(text: str) -> Bound:
    try:
        if text.strip().lstrip("-").isdecimal():
            return int(text)
        moment = datetime.fromisoformat(text.strip())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise setu.ConfigError(
            f"{text!r} is not a whole number, nor a time such as 2024-01-31 or 2024-01-31T12:00Z"
        ) from None


def for_window(
    registry: setu.Registry,
    pipeline: Pipeline,
    plans: list[setu.host.StreamPlan],
    window: tuple[Bound, Bound],
) -> Pipeline:
    streams = {}
    for plan in plans:
        field = plan.source.schema.field(plan.cursor)
        column = '"' + field.name.replace('"', '""') + '"'
        low, high = (_literal(bound, field, plan.source) for bound in window)
        within = registry.step("filter", where=f"{column} >= {low} AND {column} < {high}")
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
        f"{stream.qualified_name}: the cursor {field.name} is {setu.type_name(kind)}; "
        f"give the range and the window in {wanted}"
    )
