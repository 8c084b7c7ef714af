"""Partition values, which Delta keeps as text in the log and not in the data files."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc

import setu
from setu_lake.columns.convert import indices
from setu_lake.write.layout import no_such_column

_NULL = "__HIVE_DEFAULT_PARTITION__"
_FIRST_DAY, _DAY_AFTER_LAST, _LONGEST_NAME = -719_162, 2_932_897, 120


def problems(given: Sequence[str], schema: pa.Schema) -> Iterator[str]:
    types = pa.types
    exact = types.is_integer, types.is_string, types.is_boolean, types.is_date, types.is_timestamp
    for name in given:
        if name not in schema.names and name.endswith(")"):
            yield f"partition_by: Delta partitions by columns only; make {name} in a compute step"
        elif name not in schema.names:
            yield no_such_column("partition_by", name, schema)
        elif not any(test(kind := schema.field(name).type) for test in exact):
            yield f"partition_by: {name} is {setu.type_name(kind)}; {_KINDS}"
    if given and set(given) >= set(schema.names):
        yield "partition_by: Delta needs a column that is not a partition; name fewer"


_KINDS = "choose text, an integer, a boolean, a date or a timestamp"


def refusals(data: pa.RecordBatch, names: Sequence[str]) -> list[setu.Refusal]:
    reasons: dict[int, str] = {}
    for name in names:
        array, kind = data[name], data[name].type
        if pa.types.is_string(kind):
            lost = pc.or_(pc.is_in(array, pa.array(["", _NULL])), pc.match_substring(array, "\0"))
        elif pa.types.is_temporal(kind):
            day = 1 if pa.types.is_date(kind) else 86_400_000_000
            ticks = array.view(pa.int32() if day == 1 else pa.int64())
            early, late = pc.less(ticks, _FIRST_DAY * day), pc.less(ticks, _DAY_AFTER_LAST * day)
            lost = pc.or_(early, pc.invert(late))
        else:
            continue
        why = f"{name}: a Delta partition cannot hold this value; partition by another column"
        reasons |= dict.fromkeys(indices(lost), why)
    return [setu.Refusal(index, (reasons[index],)) for index in sorted(reasons)]


def can_write(kind: pa.DataType) -> bool:
    return not (setu.is_bytes(kind) or pa.types.is_floating(kind))


def as_text(partition: Mapping[str, pa.Scalar]) -> dict[str, str | None]:
    """An instant is spelled with its zone, or each reader would take it in its own."""
    texts = {}
    for name, value in partition.items():
        text = setu.to_text(pa.repeat(value, 1))[0].as_py()
        texts[name] = text.replace(" ", "T") if text and getattr(value.type, "tz", None) else text
    return texts


def folder(partition: Mapping[str, pa.Scalar]) -> str:
    """Only for people: readers take the values from the log."""

    def safe(text: str) -> str:
        return quote(text, safe="")[:_LONGEST_NAME].rstrip("%")

    named = as_text(partition).items()
    return "".join(f"{safe(name)}={_NULL if text is None else safe(text)}/" for name, text in named)
