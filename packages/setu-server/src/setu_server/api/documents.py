"""From a request to a pipeline, within the caller's permissions and the server's limits."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import setu
from setu_pipelines import Definition, Pipeline, build
from setu_pipelines.host import parse_definition, saved_definition
from setu_pipelines.store.pipelines import get_version
from setu_server.access.allowlists import files_folder
from setu_server.api.dependencies import Caller
from setu_server.api.errors import refused_as
from setu_server.governance.rollouts.versions import in_force


def saved_pipeline(
    caller: Caller, name: str, params: Mapping[str, str] | None = None, *, latest: bool = False
) -> Pipeline:
    """The version in force or, if `latest`, the one that a roll-out may still hold back."""
    with refused_as(404):
        definition = (saved_definition if latest else in_force)(caller.workspace, name)
    pipeline = caller.permitted(build(caller.workspace, definition, params))
    if params and not definition.limited:
        _check_params(caller, definition, params)
    return pipeline


def draft_definition(caller: Caller, text: str, name: str | None) -> Definition:
    """The saved pipeline of that name if `text` is just what it says; otherwise a limited one."""
    folder = files_folder(caller.workspace.store)
    with suppress(setu.ConfigError):
        current = get_version(caller.database, name or "")
        if current.text == text:
            return saved_definition(caller.workspace, current.name, current.version)
        folder = Path(current.folder)
    return replace(
        parse_definition(text, name or "the document", folder), saved_as=name, limited=True
    )


def _check_params(caller: Caller, definition: Definition, params: Mapping[str, str]) -> None:
    """A pipeline from the command line is trusted, but what a caller puts into it is not."""
    declared = definition.data.get("params") or {}
    for name in sorted(params.keys() - declared):
        raise setu.ConfigError(
            f"the pipeline declares no parameter {name!r}; {setu.suggest(name, declared)}"
        )
    # Its variables stand in as parameters, so that only the places it reaches are judged.
    limited, environ = replace(definition, limited=True), caller.workspace.environ
    text = definition.text or ""
    own = {name: environ[name] for name in environ.keys() - declared if f"${{{name}}}" in text}
    before = build(caller.workspace, limited, own).problems
    after = build(caller.workspace, limited, own | dict(params)).problems
    if new := [caller.workspace.redact(str(each)) for each in after if each not in before]:
        raise setu.ConfigError(*new)
