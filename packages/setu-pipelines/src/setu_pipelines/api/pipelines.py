"""Finding, building and saving pipelines."""

from __future__ import annotations

import getpass
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import setu
from setu_pipelines import store as stored
from setu_pipelines.documents.definition import Definition, parse_definition, read_definition
from setu_pipelines.documents.model import NAME
from setu_pipelines.documents.pipeline import Pipeline, build_pipeline
from setu_pipelines.documents.resolver import LITERAL_SECRET_ERROR
from setu_pipelines.documents.schema import json_schema
from setu_pipelines.documents.steps import SEALED
from setu_pipelines.documents.validation import PipelineError
from setu_pipelines.redaction import scrub_comments
from setu_pipelines.runs.history import last_params, recorded_definition
from setu_pipelines.runs.request import RunRequest
from setu_pipelines.workspace import Workspace

_USE_CONNECTION = "a secret cannot be saved here; keep it in a connection, and give that name"


def build(
    workspace: Workspace, definition: Definition, params: Mapping[str, str] | None = None
) -> Pipeline:
    """Check everything that can be checked without a network call."""
    return build_pipeline(workspace.build_context(definition.data), definition, dict(params or {}))


def document_schema(workspace: Workspace) -> dict[str, Any]:
    return json_schema(workspace.document_model, workspace.registry)


def is_file(name: str) -> bool:
    """Whether a pipeline is given as a file, and not by name. A URL is refused."""
    if "://" in name and not os.path.isfile(name):
        raise setu.ConfigError(
            f"{setu.redact(name)} is a URL, and a pipeline's file or name is expected here; "
            "`setu copy` and `setu verify` take a source and a destination"
        )
    return os.path.isfile(name) or "/" in name or name.lower().endswith((".yaml", ".yml", ".json"))


def find_definition(workspace: Workspace, name: str) -> Definition:
    """The file of that name or, if there is none, the saved pipeline."""
    return read_definition(Path(name)) if is_file(name) else saved_definition(workspace, name)


def history_name(workspace: Workspace, name: str) -> str | None:
    """What the runs of a pipeline, given as a file or by name, are filed under."""
    return build(workspace, read_definition(Path(name))).name if is_file(name) else name


def saved_definition(workspace: Workspace, name: str, version: int | None = None) -> Definition:
    """That version of a saved pipeline, or its latest. Never reads a file."""
    found = stored.pipelines.get_version(workspace.database, name, version)
    text = stored.pipelines.text_with_secrets(workspace.database, found)
    definition = parse_definition(text, name, Path(found.folder))
    return replace(
        definition, text=found.text, saved_as=name, version=found.version, limited=found.limited
    )


def version_in_force(
    workspace: Workspace,
    definition: Definition,
    params: Mapping[str, str],
    request: RunRequest | None = None,
) -> Definition:
    """For a saved pipeline's latest version, the one to use, since a roll-out may hold it back."""
    chosen = definition.saved_as and workspace.hook.setu_choose_version(
        workspace=workspace, definition=definition, params=params, request=request
    )
    return chosen or definition


def sealed_option(workspace: Workspace, kind: str, option: str, secret: str) -> str:
    """What a document can hold in place of a step's secret."""
    return SEALED + stored.seal(workspace.home, {"step": [kind, option], "secret": secret})


def local_user() -> str:
    """Who gave the command."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return f"uid {os.getuid()}"


def save_pipeline(
    workspace: Workspace,
    definition: Definition,
    name: str | None = None,
    base: int | None = None,
    author: str | None = None,
) -> tuple[str, int, bool]:
    """The name, the latest version, and whether that is new. No secret is saved.

    With `base`, the version that the edit began from (0 for none), raises `ConflictError` if it
    has been changed since. References need no values until it runs.
    """
    pipeline = build(workspace, replace(definition, saved_as=name))
    name = pipeline.name or ""
    problems = [*pipeline.problems]
    advice = _USE_CONNECTION if definition.limited else LITERAL_SECRET_ERROR
    problems += (definition.problem(where, advice) for where in pipeline.literal_secrets)
    reasons = [] if definition.data.get("destination") else ["there is no destination; add one"]
    if not re.fullmatch(NAME, name):
        reasons.append("give it a name of up to 100 letters, digits, spaces, dots and dashes")
    if not problems and not reasons:
        found = workspace.hook.setu_check_pipeline(workspace=workspace, pipeline=pipeline)
        reasons += (reason for some in found for reason in some)
    if problems := problems + [definition.problem((), reason) for reason in reasons]:
        raise PipelineError(problems)
    text = scrub_comments(definition.text) if definition.text else setu.dump_json(definition.data)
    about = pipeline.document.model_dump(include={"description", "category", "enabled", "tags"})
    return name, *stored.pipelines.store_pipeline(
        workspace.database,
        name,
        text,
        str(definition.folder),
        about,
        base,
        definition.limited,
        author or local_user(),
    )


def pipeline_of_run(
    workspace: Workspace,
    run: stored.Run,
    params: Mapping[str, str] | None = None,
    locations: Mapping[str, str] | None = None,
    *,
    current: bool | Definition = False,
) -> Pipeline:
    """The pipeline as the run had it or, if `current`, as its file or saved version is now.

    History holds no secret. One that was written out comes from the pipeline's file again, or from
    `params` or `locations`, which has URLs under the keys source, destination and rejects.
    """
    path, saved_as = run.recipe["path"], run.recipe["saved_as"]

    def original() -> Definition | None:
        if path:
            return read_definition(Path(path))
        return saved_definition(workspace, saved_as, run.version) if saved_as else None

    if isinstance(current, Definition):
        definition = current
    elif current and saved_as:
        definition = version_in_force(workspace, saved_definition(workspace, saved_as), {})
    elif current and path:
        definition = read_definition(Path(path))
    else:
        definition = recorded_definition(run, original, locations or ())
    params = run.recipe["params"] | dict(params or {})
    for name in (name for name, value in params.items() if setu.MASK in value):
        raise setu.ConfigError(f"the secret in {name} was not recorded; add --param {name}=VALUE")
    data = dict(definition.data)
    for key, url in (locations or {}).items():
        options = data[key] if isinstance(data.get(key), Mapping) else {}
        data[key] = {k: v for k, v in options.items() if k != "path"} | {"url": url}
    return build(workspace, replace(definition, data=data), params)


def with_last_params(workspace: Workspace, pipeline: Pipeline) -> Pipeline:
    """The pipeline with its last run's value for each parameter that it was not given."""
    last = last_params(workspace.store, pipeline)
    return build(workspace, pipeline.definition, {**last, **pipeline.params}) if last else pipeline
