"""A document's own keys, resolved and checked, with a next step for each that is unknown."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from pydantic import ValidationError

import setu
from setu_pipelines.documents.definition import Where, value_at
from setu_pipelines.documents.model import Document, StreamSettings
from setu_pipelines.documents.resolver import Resolver, Side
from setu_pipelines.redaction import scrubbed

ENDPOINTS: dict[str, Side] = {"source": "source", "destination": "sink", "rejects": "sink"}
PYTHON = "python"
"""The kind of an endpoint that was an object in a call of `setu.copy`."""


def _expanded(value: Any, where: Where, resolver: Resolver) -> Any:
    """The document's own keys with their references resolved. Plugins' options come later."""
    top = where[0] if len(where) == 1 else None
    in_stream = where[:1] == ("defaults",) or (where[:1] == ("streams",) and len(where) == 3)
    key = where[-1] if in_stream else None
    if top == "description" and (hidden := scrubbed(value)) != value:
        resolver.literal_secrets[where] = hidden
    if top in (*ENDPOINTS, "params", "description") or key == "steps":
        return deepcopy(value)
    if isinstance(value, Mapping):
        return {name: _expanded(item, (*where, name), resolver) for name, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item, (*where, n), resolver) for n, item in enumerate(value)]
    if not isinstance(value, str):
        return value
    in_source_sql = key == "query" or where[0] == "subset"
    text = resolver.text(
        value, where, "query" if in_source_sql else "step" if key == "where" else None
    )
    if top == "openlineage" and not text.startswith(("http://", "https://")):
        return resolver.allowed_path(text, where)
    return text


def read_keys(model: type[Document], raw: Mapping[str, Any], resolver: Resolver) -> Document:
    """Report each wrong value and leave it out, so that the rest can be checked too."""
    data = {"source": None} | _expanded(raw, (), resolver)
    reported: list[Where] = []
    while True:
        try:
            return model.model_validate(data)
        except ValidationError as error:
            for each in error.errors():
                where = _present(data, each["loc"])
                message = each["msg"].removeprefix("Value error, ")
                if each["type"] == "extra_forbidden":
                    message = _unknown_key(model, each["loc"])
                elif each["type"] in ("model_type", "dict_type"):
                    message = "give a mapping of keys and values"
                elif each["type"] == "missing":
                    message = f"{each['loc'][-1]} is required"
                follows = each["type"] == "missing" and any(r[:-1] == where for r in reported)
                if where not in reported and not follows and not resolver.incomplete(where):
                    resolver.problems.append((where, message[0].lower() + message[1:]))
                reported.append(where)
            for where in sorted(set(reported), key=len, reverse=True):
                if _present(data, where) == where:
                    del value_at(data, where[:-1])[where[-1]]


def _present(data: Any, where: Where) -> Where:
    """The longest start of `where` that leads through mappings to a value."""
    for length, key in enumerate(where):
        if not isinstance(data, dict) or key not in data:
            return where[:length]
        data = data[key]
    return where


def _unknown_key(model: type[Document], where: Where) -> str:
    key = str(where[-1])
    if len(where) == 1:
        if key == "schedule":
            return f"a schedule needs setu-server: {setu.install_command('setu-server')}"
        if key in StreamSettings.model_fields:
            return "this key belongs under defaults, or under a stream"
        if key in ("target", "sink", "dest"):
            return "unknown key; did you mean 'destination'?"
        known = list(model.model_fields)
    elif where[0] in ("defaults", "streams"):
        if key in model.model_fields:
            return "this key belongs at the top of the document"
        known = list(StreamSettings.model_fields)
    else:
        models = model.model_json_schema()["$defs"].values()
        known = [name for each in models for name in each.get("properties", ())]
    return f"unknown key; {setu.suggest(key, known)}"


def is_standard_stream(endpoint: Mapping[str, Any]) -> bool:
    """Whether it is standard input or output."""
    return "-" in (endpoint.get("url"), endpoint.get("path"))
