"""Saving a connection, testing it, and listing what it holds.

A connection is given as in a document: a URL, a path, a saved name or a mapping. A server gives
`within`, the folder where relative paths start, and its limits then hold.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import setu
from setu_pipelines import store as stored
from setu_pipelines.documents.definition import Definition, Problem, Where
from setu_pipelines.documents.resolver import CONNECTION_NAME, LITERAL_SECRET_ERROR, Resolver, Side
from setu_pipelines.documents.validation import PipelineError
from setu_pipelines.workspace import Workspace

_SIDES: tuple[Side, ...] = "source", "sink"


def resolve_connection(
    workspace: Workspace, side: Side, connection: Any, within: Path | None = None
) -> dict[str, Any]:
    """The kind and options to give the registry, secrets included."""
    context = workspace.build_context()
    resolver = Resolver(context, within or Path.cwd(), {}, limited=within is not None)
    found = resolver.checked_endpoint(side, connection, ("source",))
    problems, unset = resolver.report(Definition(data={}))
    if found is None or problems or unset:
        raise setu.ConfigError(*(each.message for each in (*problems, *unset)))
    return found


def check_name(noun: str, name: str) -> None:
    if not CONNECTION_NAME.fullmatch(name):
        raise setu.ConfigError(f"a {noun}'s name is letters, digits, dashes and underscores")


def save_connection(
    workspace: Workspace, name: str, connection: str | Mapping[str, Any], *, replace: bool = False
) -> None:
    """It may refer to secrets, but not hold one. Nothing is contacted."""
    check_name("connection", name)
    options = {"url": connection} if isinstance(connection, str) else dict(connection)
    judges = _judges(workspace, options, Path.cwd(), _SIDES, limited=False)
    secret = [LITERAL_SECRET_ERROR] * any(each.literal_secrets for each in judges)
    if errors := [*secret, *(message for each in judges for _, message in each.problems)]:
        raise setu.ConfigError(*dict.fromkeys(errors))
    saved = stored.Connection(name, options, str(Path.cwd()), stored.timestamp())
    stored.connections.store_connection(workspace.database, saved, replace=replace)


def check_connection(
    workspace: Workspace, options: Mapping[str, Any], folder: Path, side: Side | None = None
) -> dict[Where, str]:
    """For a server: each option that holds a secret, with its masked text. Nothing is contacted.

    Raises `PipelineError` unless the options are within the limits, and suit `side` or either.
    """
    judges = _judges(workspace, options, folder, (side,) if side else _SIDES, limited=True)
    if problems := dict.fromkeys(problem for each in judges for problem in each.problems):
        raise PipelineError([Problem(workspace.redact(text), at[1:]) for at, text in problems])
    return {at[1:]: text for each in judges for at, text in each.literal_secrets.items()}


def _judges(
    workspace: Workspace, options: Any, folder: Path, sides: Sequence[Side], *, limited: bool
) -> list[Resolver]:
    """The side that takes all the options, and with the fewest problems; or, if none does, each."""
    tried = []
    for side in sides:
        resolver = Resolver(workspace.build_context(), folder, {}, saved=False, limited=limited)
        resolver.checked_endpoint(side, options, ("source",))
        resolver.problems += (
            (where, f"${{{name}}} has no value; have an admin allow that variable, and set it")
            for where, name in resolver.unset * limited
        )
        if not resolver.problems and not resolver.for_other_side:
            return [resolver]
        tried.append(resolver)
    whole = [each for each in tried if not each.for_other_side]
    return [min(whole, key=lambda each: len(each.problems))] if whole else tried


def own_options(
    workspace: Workspace, options: Mapping[str, Any], side: Side, folder: Path
) -> dict[str, Any]:
    """A connection's options without those that only its other role has."""
    [judge] = _judges(workspace, options, folder, (side,), limited=True)
    return {key: value for key, value in options.items() if key not in judge.for_other_side}


def probe_connection(
    workspace: Workspace, connection: Any, side: Side | None = None, within: Path | None = None
) -> dict[str, str]:
    """Reach the system, or raise. With no `side`: as a source, if it can be one."""
    registry = workspace.registry
    try:
        found = resolve_connection(workspace, side or "source", connection, within)
    except setu.ConfigError as error:
        try:
            found = resolve_connection(workspace, side := side or "sink", connection, within)
        except setu.ConfigError:
            raise error from None
    with (registry.sink if side == "sink" else registry.source)(found) as opened:
        opened.test()
        return {"kind": opened.spec.kind, "role": opened.spec.role, "identity": opened.identity}


def describe_streams(
    workspace: Workspace,
    connection: Any,
    selectors: Sequence[str] = (),
    query: str | None = None,
    within: Path | None = None,
) -> list[dict[str, Any]]:
    with workspace.registry.source(
        resolve_connection(workspace, "source", connection, within)
    ) as source:
        streams = source.streams(selectors, query) if selectors or query else source.discover()
        return [_describe(source, stream) for stream in streams]


def _describe(source: setu.ConfiguredSource, stream: setu.Stream) -> dict[str, Any]:
    if incremental := source.capability(setu.IncrementalSource):
        cursors = incremental.cursor_candidates(stream)
    else:
        advice = "serves if it rises with every change; each run still reads the whole source"
        times = (each for each in stream.schema if str(each.type).startswith(("timestamp", "date")))
        cursors = [(each.name, advice) for each in times]
    return {
        "stream": stream.qualified_name,
        "name": stream.name,
        "namespace": stream.namespace,
        "type": stream.type,
        "key": list(stream.key),
        "estimated_rows": stream.estimated_rows,
        "columns": [
            {
                "name": each.name,
                "type": setu.logical_type(each) or setu.type_name(each.type),
                "native_type": setu.native_type(each),
                "nullable": each.nullable,
            }
            for each in stream.schema
        ],
        "cursors": [{"column": name, "advice": advice} for name, advice in cursors],
        "notes": [*stream.warnings, *stream.notes],
    }
