"""Finding the records in a reply, and making exact columns of them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import jsonpath
import pyarrow as pa

import setu
from setu_rest.config import Resource

Record = dict[str, Any]

_MAX_COLUMNS, _WHOLE_DIGITS = 4096, 18
_ENVELOPES = "data", "items", "records", "results", "value"
_TYPES = {
    "text": pa.string(),
    "json": pa.string(),
    "int": pa.int64(),
    "float": pa.float64(),
    "bool": pa.bool_(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
}


@lru_cache(256)
def _compiled(path: str) -> Any:
    return jsonpath.compile(path, strict=True)


def find(path: str, document: Any) -> list[Any]:
    # The library would parse a string as JSON.
    return list(_compiled(path).findall(document)) if isinstance(document, dict | list) else []


def container(path: str) -> str:
    """The start of a path, up to its first wildcard or filter."""
    return re.split(r"\[\*|\[\?|\.\*|\.\.", path)[0]


def extract(name: str, path: str | None, document: Any) -> list[Record] | None:
    """The records of one reply, or None if it has no place for them."""
    if document in (None, {}, []):
        return []
    if path is None:
        found = _unaided(name, document)
    else:
        found = find(path, document)
        if not (found or find(container(path), document)):
            return None
        if not path.endswith("[*]"):
            found = [each for one in found for each in (one if isinstance(one, list) else [one])]
    return [
        each if isinstance(each, dict) else {"value": each} for each in found if each is not None
    ]


def has_header(document: Any) -> bool:
    """Whether it is an array of an object about the page, and the page's own array."""
    return isinstance(document, list) and [*map(type, document[:3])] == [dict, list]


def _unaided(name: str, document: Any) -> list[Any]:
    if has_header(document):
        raise setu.ConfigError(
            f"the reply for {name} is an object and then an array; give records: $[1] if that "
            "array holds the records, or records: $[*] for a row of each"
        )
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    lists = [key for key, value in document.items() if isinstance(value, list)]
    usual = [key for key in lists if key in (name, *_ENVELOPES)]
    if len(usual) == 1:
        return list(document[usual[0]])
    if not lists and document.get("data", document) is None:
        return []
    raise setu.ConfigError(
        f"cannot tell where the records of {name} are among {', '.join(list(document)[:10])}; "
        f"give records: $.{next(iter(lists), 'NAME')}, or records: $ if the reply is one record"
    )


def describe(records: Sequence[Record], resource: Resource) -> pa.Schema:
    """The columns that the first records show. One that is always null waits for a value."""
    declared = pa.schema(
        setu.column(name, _TYPES[kind], logical="json" if kind == "json" else None)
        for name, kind in resource.columns.items()
    )
    data = convert(records, declared).data
    order = dict.fromkeys([*(key for record in records for key in record), *declared.names])
    fields = []
    for name in (name for name in order if name in data.schema.names):
        field, kind = data.schema.field(name), data.schema.field(name).type
        if name in resource.columns:
            field = declared.field(name)
        elif resource.cursor and name == resource.cursor.column and kind == pa.string():
            field = field.with_type(_as_time(data[name]))
        elif pa.types.is_decimal(kind) and kind.scale >= 0:
            # Room to grow, or each page with a larger number would alter the target.
            precision = max(kind.precision, min(kind.scale + _WHOLE_DIGITS, 38))
            field = field.with_type(
                pa.decimal128(precision, kind.scale) if precision < 39 else kind
            )
        if field.type != pa.null():
            fields.append(field.with_nullable(True))
    return pa.schema(fields)


def _as_time(text: pa.Array) -> pa.DataType:
    """As text, times in different zones would be out of order, and have no look-back."""
    kinds = (_TYPES[name] for name in ("date", "timestamptz", "timestamp"))
    return next((kind for kind in kinds if not setu.fit(text, kind)[1]), pa.string())


def convert(records: Sequence[Record], schema: pa.Schema) -> setu.Batch:
    if len({key for record in records for key in record}.union(schema.names)) > _MAX_COLUMNS:
        raise setu.FatalError(
            f"the records have more than {_MAX_COLUMNS:,} different fields; if those are ids, "
            "end records in .* to make each a row"
        )
    return setu.from_records(records, schema)


def slices(data: pa.RecordBatch, request: setu.ReadRequest) -> Iterator[pa.RecordBatch]:
    """At least one, even of no rows."""
    fitting = request.batch_bytes * data.num_rows // max(data.nbytes, 1)
    size = min(request.batch_rows, fitting + 1)
    return (data.slice(start, size) for start in range(0, data.num_rows or 1, size))
