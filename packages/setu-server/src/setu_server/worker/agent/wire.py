"""The values in an agent's jobs and answers, as JSON. Typed values travel as Arrow, in base64."""

from __future__ import annotations

from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import pyarrow as pa

import setu

FORMAT = 2

_CLASSES: dict[str, Any] = {
    each.__name__: each
    for each in (
        setu.Stream,
        setu.Window,
        setu.Comparison,
        setu.Horizon,
        setu.Position,
        setu.SystemId,
    )
}

CAPABILITIES: dict[str, type] = {
    "cursor": setu.IncrementalSource,
    "verbatim": setu.VerbatimSource,
    "parts": setu.ResumePlanner,
    "count": setu.RowCounter,
    "view": setu.ViewDescriber,
    "selection": setu.SelectionPlanner,
    "rate_limit": setu.RateLimited,
    "bookmarks": setu.BookmarkSource,
}
"""Those that a source may or may not have behind an agent."""

_FORMAT_1 = {
    "Stream": {
        *("name", "schema", "namespace", "key", "type", "definition", "estimated_rows"),
        *("fingerprint", "notes", "warnings", "system", "inferred"),
    },
    "Horizon": {"high", "settled", "remaining", "memo"},
}


def in_format_1(answer: Any) -> Any:
    """An encoded answer without the fields that a task of that format does not ask for."""
    if isinstance(answer, list):
        return list(map(in_format_1, answer))
    for kind in _FORMAT_1.keys() & (answer or {}).keys():
        return {kind: {k: each for k, each in answer[kind].items() if k in _FORMAT_1[kind]}}
    return answer


def encode(value: Any) -> Any:
    if isinstance(value, pa.Schema):
        return {"schema": b64encode(value.serialize()).decode()}
    if isinstance(value, pa.Scalar):
        batch, out = pa.record_batch({"value": pa.repeat(value, 1)}), pa.BufferOutputStream()
        with pa.ipc.new_stream(out, batch.schema) as writer:
            writer.write_batch(batch)
        return {"scalar": b64encode(out.getvalue()).decode()}
    if type(value) in _CLASSES.values():
        return {
            type(value).__name__: {f.name: encode(getattr(value, f.name)) for f in fields(value)}
        }
    if isinstance(value, Mapping):
        return {"dict": {key: encode(each) for key, each in value.items()}}
    if isinstance(value, tuple):
        return {"tuple": list(map(encode, value))}
    if isinstance(value, frozenset):
        return {"set": sorted(value)}
    if isinstance(value, list):
        return list(map(encode, value))
    if not isinstance(value, str | int | float | None):
        raise TypeError(f"an agent cannot send a {type(value).__name__}")
    return value


def decode(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(decode, value))
    if not isinstance(value, dict):
        return value
    [(kind, inner)] = value.items()
    if kind == "schema":
        return pa.ipc.read_schema(pa.py_buffer(b64decode(inner)))
    if kind == "scalar":
        batch = pa.ipc.open_stream(b64decode(inner)).read_next_batch()
        batch.validate(full=True)
        return batch["value"][0]
    if kind == "set":
        return frozenset(inner)
    if kind == "tuple":
        return tuple(decode(inner))
    return {"dict": dict, **_CLASSES}[kind](**{key: decode(each) for key, each in inner.items()})
