"""The hooks of `setu migrate`.

`setu --help` and every copy import this, so a hook imports what it needs only once it has work.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from setu_pipelines.cli import LazyCommand
from setu_pipelines.hooks import hookimpl

if TYPE_CHECKING:
    import setu
    from setu_pipelines import Definition, Pipeline, RunRequest, Workspace
    from setu_pipelines.host import Where


@hookimpl
def setu_commands() -> Sequence[LazyCommand]:
    line = "Move a whole database, with its schema, and prove the copy."
    return [LazyCommand("migrate", "setu_migrate.cli:migrate", line)]


@hookimpl
def setu_document_keys() -> Mapping[str, str]:
    return {"migrate": "setu_migrate.settings:Migrate"}


@hookimpl
def setu_check_document(definition: Definition) -> Sequence[tuple[Where, str]]:
    if "migrate" not in definition.data:
        return []
    from setu_migrate.settings import misplaced_keys  # noqa: PLC0415 (start-up time)

    return list(misplaced_keys(definition.data))


@hookimpl
def setu_run(workspace: Workspace, pipeline: Pipeline, request: RunRequest) -> setu.Stats | None:
    if "migrate" not in pipeline.definition.data:
        return None
    from setu_migrate.run import run_document  # noqa: PLC0415 (start-up time)

    return run_document(workspace, pipeline, request)


@hookimpl
def setu_move_database(
    workspace: Workspace,
    pipeline: Pipeline,
    request: RunRequest,
    finish: bool,
    tell: Callable[[str], None],
) -> Mapping[str, Any] | None:
    if "migrate" not in pipeline.definition.data:
        return None
    from setu_migrate.report import MigrateRequest  # noqa: PLC0415 (start-up time)
    from setu_migrate.run import migrate_pipeline  # noqa: PLC0415 (start-up time)

    asked = MigrateRequest(finish=finish, run=request, tell=tell)
    return migrate_pipeline(workspace, pipeline, asked).summary()


@hookimpl
def setu_as_copy(workspace: Workspace, pipeline: Pipeline) -> Pipeline | None:
    if "migrate" not in pipeline.definition.data:
        return None
    from setu_migrate.run import recorded_copy  # noqa: PLC0415 (start-up time)

    return recorded_copy(workspace, pipeline)
