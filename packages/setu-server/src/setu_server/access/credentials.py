"""Connections saved through the server. Their secrets go in and are used, but never come out."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import setu
from setu_pipelines import Problem, Workspace
from setu_pipelines.host import (
    REFERENCE,
    PipelineError,
    Where,
    check_connection,
    check_name,
    value_at,
)
from setu_pipelines.store import Connection, seal, timestamp, unseal
from setu_pipelines.store.connections import find_connection, store_connection
from setu_server.access.allowlists import files_folder

# For free mappings, such as headers, whose schema cannot mark a secret.
_SECRET_NAME = re.compile(r"(?i)authorization|cookie|password|secret|token$|[-_i]key$")


def save_encrypted_connection(
    workspace: Workspace, name: str, options: Mapping[str, Any]
) -> Connection:
    """Add or replace it. Nothing is contacted."""
    check_name("connection", name)
    whole, folder = with_kept_secrets(workspace, name, options)
    shown = _masked(whole, check_connection(workspace, whole, folder))
    sealed = seal(workspace.home, whole)
    saved = Connection(name, shown, str(folder), timestamp(), sealed, limited=True)
    store_connection(workspace.database, saved, replace=True)
    return saved


def with_kept_secrets(
    workspace: Workspace, name: str | None, options: Mapping[str, Any]
) -> tuple[dict[str, Any], Path]:
    """The options with the saved secret in place of each mask, and where their paths start.

    A secret is kept only while kind and addresses stay, or it could be sent somewhere else.
    """
    whole, saved = deepcopy(dict(options)), find_connection(workspace.database, name or "")
    shown = dict(_texts(saved.options)) if saved and saved.sealed else {}
    given = dict(_texts(options))
    moved = any(
        given.get(where) != shown.get(where)
        for where, text in (*given.items(), *shown.items())
        if "://" in text or where in (("kind",), ("endpoint",))
    )
    for where in (where for where, text in given.items() if setu.MASK in text):
        if not (saved and saved.sealed) or moved or shown.get(where) != given[where]:
            raise PipelineError([Problem(f"type the secret again, in place of {setu.MASK}", where)])
        value_at(whole, where[:-1])[where[-1]] = value_at(
            unseal(workspace.home, saved.sealed), where
        )
    return whole, Path(saved.folder) if saved else files_folder(workspace.store)


def _masked(options: Mapping[str, Any], known: Mapping[Where, str]) -> dict[str, Any]:
    shown = deepcopy(dict(options))
    named = (
        where
        for where, text in _texts(options)
        if text and _SECRET_NAME.search(str(where[-1])) and not REFERENCE.fullmatch(text)
    )
    for where, mask in (dict(known) | dict.fromkeys(named, setu.MASK)).items():
        value_at(shown, where[:-1])[where[-1]] = mask
    return shown


def _texts(value: Any, where: Where = ()) -> Iterator[tuple[Where, str]]:
    if isinstance(value, str):
        yield where, value
    elif isinstance(value, Mapping | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _texts(item, (*where, key))
