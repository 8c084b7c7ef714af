"""A call's keywords as a pipeline's definition, and messages that name keywords for flags."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Collection, Mapping
from datetime import timedelta
from typing import Any, get_args

import setu
from setu_pipelines import remedies
from setu_pipelines.documents.definition import Definition
from setu_pipelines.documents.model import Document, StreamSettings

_NO_FLAGS = {"version", "description", "category", "tags", "enabled", "params", "defaults"}
_NAMED_OTHERWISE = {"source", "destination", "streams", "replication"}
_TOP = Document.model_fields.keys() - _NO_FLAGS - _NAMED_OTHERWISE
OF_A_RUN = "run_id", "restart", "full_refresh", "dry_run", "follow", "cancel", "observe"
OF_COPY = {
    *(_TOP | StreamSettings.model_fields.keys()),
    *("stream", "cdc", "source_options", "destination_options", "same_source", *OF_A_RUN),
}
_MODE = rf"\b(?:{'|'.join(get_args(setu.Mode))})\b"
_MORE_MODES = re.compile(rf'(?<=")(?:(?:, | or ){_MODE})+')


def require_known(keywords: Mapping[str, Any], known: Collection[str]) -> None:
    if unknown := sorted(keywords.keys() - set(known)):
        raise setu.ConfigError(
            *(f"there is no option {name!r}; {setu.suggest(name, known)}" for name in unknown)
        )


def is_location(value: Any) -> bool:
    """A URL, a path, a saved connection's name, or a mapping that has one or a kind."""
    if isinstance(value, Mapping):
        heads = (value.get(key) for key in ("kind", "url", "path", "connection"))
        return any(isinstance(each, str | os.PathLike) for each in heads)
    return isinstance(value, str | os.PathLike)


def definition(source: Any, destination: Any, keywords: Mapping[str, Any]) -> Definition:
    """As with flags, a keyword sets the document's key of its name."""
    given = {k: _as_data(v, k) for k, v in keywords.items() if k not in OF_A_RUN and v is not None}
    if given.get("query") and given.get("stream"):
        raise setu.ConfigError("give --query or --stream, not both; --to names a query's target")
    data = {key: value for key, value in given.items() if key in _TOP}
    data["defaults"] = {k: v for k, v in given.items() if k in StreamSettings.model_fields}
    data["streams"] = given.get("stream", [])
    if given.get("cdc"):
        data["replication"] = "cdc"
    for side, place in ("source", source), ("destination", destination):
        place, options = _as_data(place, side), given.get(f"{side}_options") or {}
        if not isinstance(options, dict):
            raise setu.ConfigError(f"{side}_options is a dict of the connector's options")
        if options:
            place = (place if isinstance(place, dict) else {"url": place}) | options
        if place is not None:
            data[side] = place
    return Definition(data=data)


def _as_data(value: Any, keyword: str) -> Any:
    """What a document could hold, since the history keeps it as JSON."""
    if isinstance(value, Mapping):
        return {str(key): _as_data(each, keyword) for key, each in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
        return f"{seconds:f}s" if seconds < 100_000 else f"{math.ceil(seconds / 3600)}h"
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Collection) and not isinstance(value, bytes | set | frozenset):
        return [_as_data(each, keyword) for each in value]
    example = ', as in [{"rename": {...}}]' * isinstance(value, setu.Step)
    raise setu.ConfigError(
        f"{keyword} takes no {type(value).__name__}; give text, numbers, lists and dicts{example}"
    )


def reworded(message: str) -> str:
    """With `mode="append"` for `--mode append`."""
    message = re.sub(r"^--([a-z-]+): ", lambda found: f"{found[1].replace('-', '_')}: ", message)
    message = re.sub(r"give (the same|its|the) command", r"make \1 call", message)
    message = remedies.reworded(message, _keyword)
    return _MORE_MODES.sub(lambda found: re.sub(_MODE, r'"\g<0>"', found[0]), message)


def _keyword(remedy: remedies.Remedy) -> str | None:
    name, value = remedy.flag[2:].replace("-", "_"), (remedy.value or "").strip("'")
    if remedy.place in ("source", "destination"):
        return f"{name}s=" + f'{{"{remedy.key}": "{value}"}}' * bool(value)
    if name not in OF_COPY:
        return None
    if value in ("true", "cdc"):
        return f"{name}=True"
    return f"{name}={value}" if value.isdecimal() or not value else f'{name}="{value}"'
