"""Adding and replacing columns, and comparing their values."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

import setu


def value_columns(schema: pa.Schema) -> list[str]:
    """All names but that of the source's native types, which steps pass on and never look at."""
    return [name for name in schema.names if name != setu.TYPES_COLUMN]


def with_schema(stream: setu.Stream, fields: Iterable[pa.Field], key: Sequence[str]) -> setu.Stream:
    return replace(stream, schema=pa.schema(fields, stream.schema.metadata), key=tuple(key))


def with_fields(
    stream: setu.Stream, fields: Iterable[pa.Field], one_to_one: Collection[str] = ()
) -> setu.Stream:
    """Each field replaces the column of its name, or is added.

    Replacing a key column clears the key, unless `one_to_one` says its values stay distinct.
    """
    new = {field.name: field for field in fields}
    lost = any(name in new and name not in one_to_one for name in stream.key)
    merged = {field.name: field for field in stream.schema} | new
    return with_schema(stream, merged.values(), () if lost else stream.key)


def with_arrays(
    data: pa.RecordBatch, arrays: Mapping[str, pa.Array], schema: pa.Schema
) -> pa.RecordBatch:
    """The columns of `schema`: from `arrays`, or else exactly as `data` has them."""
    return pa.RecordBatch.from_arrays(
        [arrays[name] if name in arrays else data[name] for name in schema.names],
        schema=pa.schema(
            [field if field.name in arrays else data.field(field.name) for field in schema],
            schema.metadata,
        ),
    )


def is_unbounded_decimal(field: pa.Field) -> bool:
    """Whether it holds exact numbers that no DuckDB type is sure to fit."""
    return bool(setu.logical_type(field) == "decimal" or pa.types.is_decimal256(field.type))


def strip_trailing_zeros(text: pa.Array) -> pa.Array:
    """Numbers without the zeros that end their fractions, so that 1.50 and 1.5 are one value."""
    return pc.replace_substring_regex(text, r"(\.\d*[1-9])0+$|\.0*$", r"\1")


def normalized(array: pa.Array, field: pa.Field) -> pa.Array:
    """`array` in a form in which equal values have equal text."""
    if setu.logical_type(field) == "decimal":
        return strip_trailing_zeros(array)
    if array.type in (pa.float32(), pa.float64()):
        return pc.add(array, pa.scalar(0, array.type))  # -0.0 becomes 0.0
    return array


def key_text(arrays: Iterable[pa.Array], fields: Iterable[pa.Field]) -> pa.Array:
    """A text for each row, equal for the rows whose values are all equal or both NULL."""
    texts = map(setu.to_json, map(normalized, arrays, fields))
    return pc.binary_join_element_wise(*texts, ",")
