"""What the log says about a file's values. Engines skip files by it, so it must never mislead.

A bound that a reader could round inwards is left out: floats, whose NaN has no place in JSON, and
decimals with more digits than a double holds.
"""

from __future__ import annotations

import json
from collections.abc import Collection
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

LAST_CHARACTER = "\U0010ffff"
_MOST_COLUMNS, _LONGEST_TEXT, _EXACT_DIGITS = 32, 64, 15
_EPOCH = datetime(1970, 1, 1)


def statistics(metadata: pq.FileMetaData, schema: pa.Schema, partitions: Collection[str]) -> str:
    lows, highs, nulls = dict[str, str](), dict[str, str](), dict[str, str]()
    leaves = [metadata.schema.column(place) for place in range(metadata.num_columns)]
    flat = {leaf.name: place for place, leaf in enumerate(leaves) if leaf.path == leaf.name}
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    fields = [field for field in schema if field.name in flat and field.name not in partitions]
    for field in fields[:_MOST_COLUMNS]:
        found = [group.column(flat[field.name]).statistics for group in groups]
        if not all(each is not None and each.has_null_count for each in found):
            continue
        nulls[field.name] = str(sum(each.null_count for each in found))
        filled = [each for each in found if each.num_values]
        if filled and all(each.has_min_max for each in filled):
            with suppress(OverflowError):  # a year before 1 or after 9999
                if bounds := _bounds(field.type, filled):
                    lows[field.name], highs[field.name] = bounds
    parts = {"minValues": lows, "maxValues": highs, "nullCount": nulls}
    return _object(
        {"numRecords": str(metadata.num_rows)} | {k: _object(v) for k, v in parts.items()}
    )


def _object(members: dict[str, str]) -> str:
    return "{" + ",".join(f"{json.dumps(name)}:{text}" for name, text in members.items()) + "}"


def _bounds(kind: pa.DataType, found: list[Any]) -> tuple[str, str] | None:
    """As JSON."""
    types = pa.types
    if types.is_decimal(kind):
        ends: list[Decimal] = [min(each.min for each in found), max(each.max for each in found)]
        exact = all(len(end.as_tuple().digits) <= _EXACT_DIGITS for end in ends)
        return (f"{ends[0]:f}", f"{ends[1]:f}") if exact else None
    low, high = min(each.min_raw for each in found), max(each.max_raw for each in found)
    if types.is_integer(kind):
        return str(low), str(high)
    if types.is_string(kind):
        low, high = low.decode()[:_LONGEST_TEXT], high.decode()
        if high[_LONGEST_TEXT:].startswith(LAST_CHARACTER):
            return None
        if len(high) > _LONGEST_TEXT:
            high = high[:_LONGEST_TEXT] + LAST_CHARACTER
    elif types.is_date(kind):
        low, high = ((_EPOCH + timedelta(days)).date().isoformat() for days in (low, high))
    elif types.is_timestamp(kind):  # readers keep only milliseconds
        moments = (_EPOCH + timedelta(milliseconds=n) for n in (low // 1000, -(-high // 1000)))
        low, high = (each.isoformat("T", "milliseconds") + "Z" * bool(kind.tz) for each in moments)
    else:
        return None
    return json.dumps(low), json.dumps(high)
