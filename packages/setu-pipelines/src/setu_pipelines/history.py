"""From a past run back to its pipeline."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import setu
from setu_pipelines.documents.definition import Definition, from_file, value_at
from setu_pipelines.documents.pipeline import Pipeline, build, saved_definition
from setu_pipelines.running import RunRequest, chosen_version
from setu_pipelines.store.journal import FINISHED, Run
from setu_pipelines.workspace import Workspace


def pipeline_of(
    workspace: Workspace,
    run: Run,
    params: Mapping[str, str] | None = None,
    locations: Mapping[str, str] | None = None,
    *,
    current: bool | Definition = False,
) -> Pipeline:
    """The pipeline as the run had it or, if `current`, as its file or saved version is now.

    History holds no secret. One that was written out comes from the pipeline's file again, or from
    `params` or `locations`, which has URLs under the keys source, destination and rejects.
    """
    recipe = run.recipe
    path = Path(recipe["path"]) if recipe["path"] else None
    if isinstance(current, Definition):
        definition = current
    elif current and recipe["saved_as"]:
        definition = chosen_version(workspace, saved_definition(workspace, recipe["saved_as"]), {})
    elif current and path:
        definition = from_file(path)
    else:
        definition = _recorded(workspace, run, path, locations or {})
    params = recipe["params"] | dict(params or {})
    for name in (name for name, value in params.items() if setu.MASK in value):
        raise setu.ConfigError(f"the secret in {name} was not recorded; add --param {name}=VALUE")
    data = dict(definition.data)
    for key, url in (locations or {}).items():
        options = data[key] if isinstance(data.get(key), Mapping) else {}
        data[key] = {k: v for k, v in options.items() if k != "path"} | {"url": url}
    return build(workspace, replace(definition, data=data), params)


def _recorded(
    workspace: Workspace, run: Run, path: Path | None, locations: Mapping[str, str]
) -> Definition:
    recipe, data = run.recipe, deepcopy(run.recipe["data"])
    for where in recipe["hidden"]:
        located = where[1:] in ([], ["url"], ["path"])
        if located and where[0] in locations:
            continue
        with suppress(setu.ConfigError, LookupError, TypeError):
            if path or recipe["saved_as"]:
                saved = recipe["saved_as"], run.version
                written = from_file(path) if path else saved_definition(workspace, *saved)
                value = value_at(written.data, where)
                value_at(data, where[:-1])[where[-1]] = value
                continue
        remedy = f"add --{where[0]} URL" if located else "give the first command again"
        raise setu.ConfigError(
            f"the secret in {'.'.join(map(str, where))} was not recorded; {remedy}. "
            "Written as ${NAME}, a secret is read from the environment each time"
        )
    return Definition(
        data=data,
        folder=Path(recipe["folder"]),
        label=run.pipeline,
        path=path,
        saved_as=recipe["saved_as"],
        version=run.version,
        limited=recipe["limited"],
    )


def with_last_params(workspace: Workspace, pipeline: Pipeline) -> Pipeline:
    """The pipeline with its last run's value for each parameter that it was not given."""
    wanted = pipeline.parameters - pipeline.params.keys()
    if not (wanted and pipeline.name and workspace.has_history):
        return pipeline
    from setu_pipelines.store.runs import recent_runs
    from setu_pipelines.store.tables import runs

    place = pipeline.definition.path and str(pipeline.definition.path)
    for run in recent_runs(workspace.database, runs.c.pipeline == pipeline.name):
        # Files in two folders may share the name that they take from the file.
        ours = pipeline.options.name or run.recipe["path"] == place
        if ours and not run.recipe["replay_of"] and (run.status in FINISHED or run.rows_written):
            break
    else:
        return pipeline
    last = {name: value for name, value in run.recipe["params"].items() if name in wanted}
    for name in [name for name, value in last.items() if setu.MASK in value]:
        if pipeline.document.params.get(name) is not None:
            raise setu.ConfigError(
                f"run {run.reference} was given {name}, which has a secret and was not recorded; "
                f"add --param {name}=VALUE"
            )
        del last[name]
    return build(workspace, pipeline.definition, {**last, **pipeline.params}) if last else pipeline


def resumption(
    workspace: Workspace,
    run_id: str,
    params: Mapping[str, str] | None = None,
    locations: Mapping[str, str] | None = None,
) -> tuple[Pipeline, RunRequest]:
    """What to give `run_pipeline` in order to finish a run."""
    from setu_pipelines.store.resuming import require_resumable
    from setu_pipelines.store.runs import only_run

    run = only_run(workspace.database, run_id)
    if run.recipe["replay_of"]:
        raise setu.ConfigError(f"{run_id} is a replay; give `setu rejects replay` again")
    require_resumable(workspace.database, run)
    flags = {key: run.recipe[key] for key in ("full_refresh", "follow")}
    return pipeline_of(workspace, run, params, locations), RunRequest(run_id=run.run_id, **flags)


def pipelines_with_rejects(
    workspace: Workspace, *, pipeline: str | None, run_id: str | None, stream: str | None
) -> list[Pipeline]:
    from setu_pipelines.store import rejects
    from setu_pipelines.store.runs import run_of_copy

    database, found = workspace.database, []
    which = {"pipeline": pipeline, "stream": stream} | rejects.of_run(database, run_id)
    groups = rejects.count_rejects(database, "pipeline", "run_id", "flow", status="open", **which)
    for group in {each["pipeline"]: each for each in groups}.values():
        run = run_of_copy(database, group["run_id"], group["flow"])
        try:
            found.append(pipeline_of(workspace, run, current=True))
        except setu.ConfigError:  # it is gone, so what it required at the time holds
            found.append(pipeline_of(workspace, run))
    return found


pipeline_of_run = pipeline_of
