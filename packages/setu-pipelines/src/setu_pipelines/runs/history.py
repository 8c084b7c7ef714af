"""From the record of a past run back to its document and parameters."""

from __future__ import annotations

from collections.abc import Callable, Container
from contextlib import suppress
from copy import deepcopy
from pathlib import Path

import setu
from setu_pipelines import store as stored
from setu_pipelines.documents.definition import Definition, value_at
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.store.home import Store


def recorded_definition(
    run: stored.Run, original: Callable[[], Definition | None], given: Container[str]
) -> Definition:
    """History holds no secret, so each comes from the `original` unless its endpoint is `given`."""
    recipe, data = run.recipe, deepcopy(run.recipe["data"])
    for where in recipe["hidden"]:
        in_url = where[1:] in ([], ["url"], ["path"])
        if in_url and where[0] in given:
            continue
        with suppress(setu.ConfigError, LookupError, TypeError):
            if written := original():
                value_at(data, where[:-1])[where[-1]] = value_at(written.data, where)
                continue
        remedy = f"add --{where[0]} URL" if in_url else "give the first command again"
        raise setu.ConfigError(
            f"the secret in {'.'.join(map(str, where))} was not recorded; {remedy}. "
            "Written as ${NAME}, a secret is read from the environment each time"
        )
    return Definition(
        data=data,
        folder=Path(recipe["folder"]),
        label=run.pipeline,
        path=Path(recipe["path"]) if recipe["path"] else None,
        saved_as=recipe["saved_as"],
        version=run.version,
        limited=recipe["limited"],
    )


def last_params(store: Store, pipeline: Pipeline) -> dict[str, str]:
    """The last run's value for each parameter that the pipeline was not given."""
    wanted = pipeline.parameters - pipeline.params.keys()
    if not (wanted and pipeline.name and store.has_history):
        return {}
    path = pipeline.definition.path and str(pipeline.definition.path)
    named = stored.tables.runs.c.pipeline == pipeline.name
    for run in stored.runs.recent_runs(store.database, named):
        # Files in two folders may share the name that they take from the file.
        ours = pipeline.options.name or run.recipe["path"] == path
        wrote = run.status in stored.FINISHED or run.rows_written
        if ours and wrote and not run.recipe["replay_of"]:
            break
    else:
        return {}
    last = {name: value for name, value in run.recipe["params"].items() if name in wanted}
    for name in [name for name, value in last.items() if setu.MASK in value]:
        if pipeline.document.params.get(name) is not None:
            raise setu.ConfigError(
                f"run {run.reference} was given {name}, which has a secret and was not recorded; "
                f"add --param {name}=VALUE"
            )
        del last[name]
    return last
