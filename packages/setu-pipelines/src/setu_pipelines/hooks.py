"""How another distribution extends this host, through the entry-point group `setu.pipelines`.

The module behind such an entry point is imported by `setu --help`, so it must import little.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import pluggy

if TYPE_CHECKING:
    import click

    import setu
    from setu_pipelines.documents.definition import Definition, Problem
    from setu_pipelines.documents.model import Document
    from setu_pipelines.documents.pipeline import Pipeline
    from setu_pipelines.running import RunRequest
    from setu_pipelines.workspace import Workspace

__all__ = ["Hooks", "Limits", "Migrations", "hookimpl", "load_hooks"]

hookimpl = pluggy.HookimplMarker("setu.pipelines")
hookspec = pluggy.HookspecMarker("setu.pipelines")


@dataclass(frozen=True)
class Migrations:
    """An extension's own line of Alembic revisions in the state store."""

    name: str
    """Its revision is kept in the table `setu_version_NAME`."""
    versions: Path
    """The folder of revision scripts. Their ids sort in order: 0001, 0002 and so on."""
    head: str
    """The latest id. While the store is at it, Alembic is not loaded."""


class Limits(Protocol):
    """What a document or connection may reach if it came from someone with no shell here.

    Each check raises `ConfigError`.
    """

    @property
    def environ(self) -> Mapping[str, str]: ...

    def check_path(self, location: str, schemes: Sequence[str] = ()) -> None:
        """A file, folder or glob; as a URL, an object store's, `file://` or one of `schemes`."""

    def check_url(self, url: str) -> None:
        """The address of a database or service, which can name files and variables too."""


class Hooks:
    @hookspec(firstresult=True)
    def setu_limits(self, workspace: Workspace) -> Limits:
        """Return the limits for a `Definition` that is `limited`, or a sealed connection."""
        raise NotImplementedError

    @hookspec
    def setu_migrations(self) -> Migrations:
        """Return the revisions that make your tables; they run when `Workspace.database` opens.

        Then use `Database.rows`, `change`, `write`, `upsert` and `lock` with your own `Table`s.
        """
        raise NotImplementedError

    @hookspec
    def setu_commands(self) -> Sequence[click.Command]:
        """Return commands to add to `setu`. Each gets the `Workspace` by `click.pass_obj`.

        A `SetuError` from one is reported like any other: exit 2 for a `ConfigError`, else 1.
        A command with a method `load` only stands in the help for the one that this returns.
        """
        raise NotImplementedError

    @hookspec
    def setu_document_keys(self) -> Mapping[str, Any]:
        """Return optional top-level keys, each with its type (usually a pydantic model).

        They become attributes of `Pipeline.document`, None where not given.
        """
        raise NotImplementedError

    @hookspec
    def setu_check_pipeline(self, workspace: Workspace, pipeline: Pipeline) -> Sequence[str]:
        """Return the reasons, if any, that the pipeline must not be saved."""
        raise NotImplementedError

    @hookspec
    def setu_changed(
        self,
        workspace: Workspace,
        action: str,
        subject: str,
        reason: str,
        details: Mapping[str, Any],
    ) -> None:
        """Hear that a command changed something that is kept, such as by `state.reset`."""

    @hookspec
    def setu_last_steps(self, workspace: Workspace, document: Document) -> Sequence[setu.Step]:
        """Return steps for every stream to go through after its own."""
        raise NotImplementedError

    @hookspec
    def setu_check_connected(
        self, workspace: Workspace, pipeline: Pipeline, source: setu.ConfiguredSource
    ) -> Sequence[Problem]:
        """Return the reasons, if any, that the pipeline must not touch its destination."""
        raise NotImplementedError

    @hookspec
    def setu_check_caller(self, workspace: Workspace, pipeline: Pipeline) -> None:
        """Raise a `ConfigError` if whoever gave the command may not use the pipeline."""

    @hookspec(firstresult=True)
    def setu_choose_version(
        self,
        workspace: Workspace,
        definition: Definition,
        params: Mapping[str, str],
        request: RunRequest | None,
    ) -> Definition | None:
        """Return the version to use in place of a saved pipeline's latest, `definition`.

        `request` is given if `setu run` is about to run it, and None if it is only looked up.
        """
        raise NotImplementedError

    @hookspec
    def setu_wrap_run(
        self, workspace: Workspace, pipeline: Pipeline, request: RunRequest
    ) -> AbstractContextManager[Callable[[setu.Event], None]] | None:
        """Return a context that is entered around the run and gives an observer of its events.

        Raise on entry to refuse the run; raise in the observer, or set `request.cancel`, to stop
        it so that it can resume. The run's error passes through the context.
        """
        raise NotImplementedError


def load_hooks(
    group: str = "setu.pipelines", specs: type = Hooks
) -> tuple[pluggy.PluginManager, list[str]]:
    """The installed extensions, and a line for each that failed to load."""
    from importlib_metadata import entry_points

    manager = pluggy.PluginManager(group)
    manager.add_hookspecs(specs)
    failures = []
    for entry in sorted(entry_points(group=group), key=lambda entry: entry.name):
        try:
            manager.register(entry.load(), entry.name)
            manager.check_pending()
        except Exception as error:
            if manager.has_plugin(entry.name):
                manager.unregister(name=entry.name)
            origin = entry.dist.name if entry.dist else entry.name
            failures.append(f"{origin} failed to load: {type(error).__name__}: {error}")
    return manager, failures
