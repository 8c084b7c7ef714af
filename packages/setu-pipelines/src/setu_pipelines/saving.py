"""Saving pipelines and connections. What is saved refers to secrets, and never holds one."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import setu
from setu_pipelines.documents.checking import PipelineError
from setu_pipelines.documents.definition import Definition, Problem, Where
from setu_pipelines.documents.model import NAME
from setu_pipelines.documents.pipeline import build
from setu_pipelines.documents.refusals import located
from setu_pipelines.documents.resolving import CONNECTION_NAME, Resolver, Side
from setu_pipelines.store.connections import Connection, store_connection
from setu_pipelines.store.journal import timestamp
from setu_pipelines.store.pipelines import store_pipeline
from setu_pipelines.workspace import Workspace

WRITTEN_OUT = (
    "a secret cannot be saved; write ${NAME} in its place (in single quotes, in a shell) "
    "and set that environment variable"
)
_USE_CONNECTION = "a secret cannot be saved here; keep it in a connection, and give that name"


def save_pipeline(
    workspace: Workspace, definition: Definition, name: str | None = None, base: int | None = None
) -> tuple[str, int, bool]:
    """The name, the version that now stands, and whether that is new.

    With `base`, the version that the edit began from (0 for none), raises `ConflictError` if it
    has been changed since. References need no values until it runs.
    """
    pipeline = build(workspace, replace(definition, saved_as=name))
    name = pipeline.name or ""
    problems = [*pipeline.problems]
    advice = _USE_CONNECTION if definition.limited else WRITTEN_OUT
    problems += (definition.problem(where, advice) for where in pipeline.literal_secrets)
    reasons = [] if definition.data.get("destination") else ["there is no destination; add one"]
    if not re.fullmatch(NAME, name):
        reasons.append("give it a name of up to 100 letters, digits, spaces, dots and dashes")
    if not problems and not reasons:
        found = workspace.hook.setu_check_pipeline(workspace=workspace, pipeline=pipeline)
        reasons += (reason for some in found for reason in some)
    if problems := problems + [definition.problem((), reason) for reason in reasons]:
        raise PipelineError(problems)
    text = definition.text or setu.dump_json(definition.data)
    kept = name, text, str(definition.folder), pipeline.document, base, definition.limited
    return name, *store_pipeline(workspace.database, *kept)


def check_name(noun: str, name: str) -> None:
    if not CONNECTION_NAME.fullmatch(name):
        raise setu.ConfigError(f"a {noun}'s name is letters, digits, dashes and underscores")


def save_connection(
    workspace: Workspace, name: str, connection: str | Mapping[str, Any], *, replace: bool = False
) -> None:
    """`connection` is a URL, a path or a mapping, as in a document. Nothing is contacted."""
    check_name("connection", name)
    options = {"url": connection} if isinstance(connection, str) else dict(connection)
    refusals = [_refusals(workspace, side, options) for side in ("source", "sink")]
    if all(refusals):
        raise setu.ConfigError(*refusals[0])
    saved = Connection(name, options, str(Path.cwd()), timestamp())
    store_connection(workspace.database, saved, replace=replace)


def _refusals(workspace: Workspace, side: Side, options: Mapping[str, Any]) -> list[str]:
    resolver = Resolver(workspace, Path.cwd(), {}, saved=False)
    found = resolver.endpoint(side, options, ("source",))
    problems = [message for _, message in resolver.problems]
    problems += [WRITTEN_OUT] if resolver.literal_secrets else []
    try:
        if found:
            workspace.registry.configure(side, found, {})
    except setu.ConfigError as error:
        problems += error.args
    return problems


def check_connection(
    workspace: Workspace, options: Mapping[str, Any], folder: Path, side: Side | None = None
) -> dict[Where, str]:
    refusals = []
    sides: list[Side] = [side] if side else ["source", "sink"]
    for each in sides:
        resolver = Resolver(workspace, folder, {}, saved=False, limited=True)
        try:
            if (found := resolver.endpoint(each, options, ("",))) and not resolver.problems:
                workspace.registry.configure(each, found, {})
        except setu.ConfigError as error:
            resolver.problems += located(error, ("",))
        resolver.problems += (
            (where, f"${{{name}}} has no value; have an admin allow that variable, and set it")
            for where, name in resolver.unset
        )
        if not resolver.problems:
            return {at[1:]: text for at, text in resolver.literal_secrets.items()}
        refusals.append([Problem(workspace.redact(text), at[1:]) for at, text in resolver.problems])
    raise PipelineError(min(refusals, key=len))


LITERAL_SECRET_ERROR = WRITTEN_OUT
