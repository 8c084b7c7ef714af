"""What a manifest says about a data file's values, by which readers pass over the file."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import types
from pyiceberg.conversions import from_bytes, to_bytes
from pyiceberg.manifest import DataFile
from pyiceberg.schema import Schema
from pyiceberg.utils.truncate import (
    truncate_upper_bound_binary_string,
    truncate_upper_bound_text_string,
)

from setu_lake.iceberg.schemas import field_id, leaves

_BOUND_LENGTH = 64  # the usual 16 cannot tell keys with a common prefix apart


def measure(metadata: pq.FileMetaData, schema: Schema) -> dict[str, Any]:
    """The fields of a `DataFile` that come from its footer."""
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    kinds = {each.field_id: each.field_type for each in schema.fields}
    sizes, values, nulls, lower, upper = (dict[Any, Any]() for _ in range(5))
    for index, leaf in enumerate(leaves(list(metadata.schema.to_arrow_schema()))):
        id, chunks = field_id(leaf), [group.column(index) for group in groups]
        sizes[id] = sum(chunk.total_compressed_size for chunk in chunks)
        found = [chunk.statistics for chunk in chunks]
        if id not in kinds or not all(each is not None and each.has_null_count for each in found):
            continue
        values[id], nulls[id] = metadata.num_rows, sum(each.null_count for each in found)
        filled = [each for each in found if each.num_values]
        # Parquet's bounds leave out NaN, which engines sort above every number.
        if (
            filled
            and all(each.has_min_max for each in filled)
            and not pa.types.is_floating(leaf.type)
        ):
            lower[id], high = _bounds(kinds[id], filled)
            upper |= {} if high is None else {id: high}
    firsts = [group.column(0) for group in groups]
    return {
        "record_count": metadata.num_rows,
        "column_sizes": sizes,
        "value_counts": values,
        "null_value_counts": nulls,
        "lower_bounds": lower,
        "upper_bounds": upper,
        "split_offsets": [each.dictionary_page_offset or each.data_page_offset for each in firsts],
    }


def _bounds(kind: Any, found: list[pq.Statistics]) -> tuple[bytes, bytes | None]:
    ends = [end for each in found for end in (each.min_raw, each.max_raw)]
    if isinstance(kind, types.DecimalType):
        ends = [end if isinstance(end, int) else int.from_bytes(end, signed=True) for end in ends]
        return _unscaled(min(ends)), _unscaled(max(ends))
    low, high = min(ends), max(ends)
    if isinstance(kind, types.StringType):
        above = None
        with suppress(UnicodeEncodeError):  # the next character may be half of a pair
            text = truncate_upper_bound_text_string(high.decode(), _BOUND_LENGTH)
            above = None if text is None else text.encode()
        return low.decode()[:_BOUND_LENGTH].encode(), above
    if isinstance(kind, types.BinaryType):
        return low[:_BOUND_LENGTH], truncate_upper_bound_binary_string(high, _BOUND_LENGTH)
    return to_bytes(kind, low), to_bytes(kind, high)


def _unscaled(value: int) -> bytes:
    return value.to_bytes(max(value, ~value).bit_length() // 8 + 1, signed=True)


def key_bounds(file: DataFile, schema: Schema) -> dict[str, tuple[Any, Any]]:
    """Those of the columns of integers or text."""
    lower, upper, bounds = file.lower_bounds or {}, file.upper_bounds or {}, {}
    for field in schema.fields:
        id, kind = field.field_id, field.field_type
        if isinstance(kind, types.IntegerType | types.LongType | types.StringType):
            with suppress(KeyError, UnicodeDecodeError):
                bounds[field.name] = from_bytes(kind, lower[id]), from_bytes(kind, upper[id])
    return bounds
