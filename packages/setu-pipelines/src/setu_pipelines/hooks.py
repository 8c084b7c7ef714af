"""How another distribution extends this host, through the entry-point group `setu.pipelines`.

The module behind such an entry point is imported by `setu --help`, so it must import little.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from importlib.metadata import Distribution, EntryPoint
from typing import TYPE_CHECKING, Any, Protocol

import pluggy

from setu_pipelines.limits import Limits
from setu_pipelines.store.migrations import Migrations

if TYPE_CHECKING:
    import click

    import setu
    from setu_pipelines.documents.definition import Definition, Problem, Where
    from setu_pipelines.documents.model import Document
    from setu_pipelines.documents.pipeline import Pipeline
    from setu_pipelines.runs.request import RunRequest

__all__ = ["Hooks", "Limits", "Migrations", "hookimpl", "load_hooks"]

hookimpl = pluggy.HookimplMarker("setu.pipelines")
hookspec = pluggy.HookspecMarker("setu.pipelines")


class Hooks(Protocol):
    """`workspace` is the `Workspace` that calls the hook."""

    @hookspec(firstresult=True)
    def setu_limits(self, workspace: Any) -> Limits:
        """Return the limits for a `Definition` that is `limited`, or a connection that is."""

    @hookspec(firstresult=True)
    def setu_limits_without(self, workspace: Any, kind: str, name: str) -> Limits | None:
        """Return the limits as they would be after a removal, if that narrows them."""

    @hookspec
    def setu_migrations(self) -> Migrations:
        """Return the revisions that make your tables; they run when `Workspace.database` opens.

        Then use `Database.rows`, `change`, `write`, `upsert` and `lock` with your own `Table`s.
        """

    @hookspec
    def setu_commands(self) -> Sequence[click.Command]:
        """Return commands to add to `setu`. Each gets the `Workspace` by `click.pass_obj`.

        A `SetuError` from one is reported like any other: exit 2 for a `ConfigError`, else 1.
        A `setu_pipelines.cli.LazyCommand` keeps a command's imports out of `setu --help`.
        """

    @hookspec
    def setu_document_keys(self) -> Mapping[str, Any]:
        """Return optional top-level keys, each with its type (usually a pydantic model).

        They become attributes of `Pipeline.document`, None where not given. A type that
        is given as the text "module:name" is imported only if a document has an added key.
        """

    @hookspec
    def setu_check_document(self, definition: Definition) -> Sequence[tuple[Where, str]]:
        """Return what is wrong with the keys as they are written, each with its place."""

    @hookspec
    def setu_check_pipeline(self, workspace: Any, pipeline: Pipeline) -> Sequence[str]:
        """Return the reasons, if any, that the pipeline must not be saved."""

    @hookspec
    def setu_changed(
        self,
        workspace: Any,
        action: str,
        subject: str,
        reason: str,
        details: Mapping[str, Any],
    ) -> None:
        """Hear that a command changed something that is kept, such as by `state.reset`."""

    @hookspec(firstresult=True)
    def setu_health(self, workspace: Any, names: Sequence[str]) -> Mapping[str, str] | None:
        """Return a word for how each of these saved pipelines stands, for their list."""

    @hookspec(firstresult=True)
    def setu_retrying(self, workspace: Any, runs: Sequence[str]) -> Sequence[str] | None:
        """Return those of these runs whose last attempt failed, and that you will try again."""

    @hookspec
    def setu_references(self, definition: Definition) -> Sequence[tuple[str, str, str]]:
        """Return what your keys name: its kind, its name, and how the pipeline depends on it.

        For example `("pipeline", "orders", "is scheduled after it")`.
        """

    @hookspec
    def setu_removal_effects(self, workspace: Any, kind: str, name: str) -> Sequence[str]:
        """Return a sentence for each thing of yours that a removal would stop or delete."""

    @hookspec
    def setu_wrap_removal(
        self, workspace: Any, kind: str, name: str, wait: bool
    ) -> AbstractContextManager[None] | None:
        """Return a context that is entered around the removal of a pipeline or a connection.

        On entry stop its work and, with `wait`, see it end. On a clean exit, delete what you keep.
        """

    @hookspec
    def setu_last_steps(self, workspace: Any, document: Document) -> Sequence[setu.Step]:
        """Return steps for every stream to go through after its own."""

    @hookspec
    def setu_check_connected(
        self, workspace: Any, pipeline: Pipeline, source: setu.ConfiguredSource
    ) -> Sequence[Problem]:
        """Return the reasons, if any, that the pipeline must not touch its destination."""

    @hookspec
    def setu_check_caller(self, workspace: Any, pipeline: Pipeline) -> None:
        """Raise a `ConfigError` if whoever gave the command may not use the pipeline."""

    @hookspec(firstresult=True)
    def setu_choose_version(
        self,
        workspace: Any,
        definition: Definition,
        params: Mapping[str, str],
        request: RunRequest | None,
    ) -> Definition | None:
        """Return the version to use in place of a saved pipeline's latest, `definition`.

        `request` is given if `setu run` is about to run it, and None if it is only looked up.
        """

    @hookspec(firstresult=True)
    def setu_run(
        self, workspace: Any, pipeline: Pipeline, request: RunRequest
    ) -> setu.Stats | None:
        """Run a pipeline that your key makes more than a copy; for any other, return None.

        `setu_pipelines.host.copy_pipeline` runs a copy without coming back here.
        """

    @hookspec(firstresult=True)
    def setu_move_database(
        self,
        workspace: Any,
        pipeline: Pipeline,
        request: RunRequest,
        finish: bool,
        tell: Callable[[str], None],
    ) -> Mapping[str, Any] | None:
        """Plan, go on with or `finish` a migration, for a host that shows more of it than `Stats`.

        Return what `setu migrate --json` prints, or None if the pipeline is no migration. `tell`
        hears of each stage; a line that starts with "caught up" says that it now only follows.
        """

    @hookspec(firstresult=True)
    def setu_as_copy(self, workspace: Any, pipeline: Pipeline) -> Pipeline | None:
        """Return the copy that `setu_run` makes of a pipeline, to verify or to replay rejects."""

    @hookspec
    def setu_wrap_run(
        self, workspace: Any, pipeline: Pipeline, request: RunRequest
    ) -> AbstractContextManager[Callable[[setu.Event], None]] | None:
        """Return a context that is entered around the run and gives an observer of its events.

        Raise on entry to refuse the run; raise in the observer, or set `request.cancel`, to stop
        it so that it can resume. The run's error passes through the context.
        """


def load_hooks(
    group: str = "setu.pipelines", specs: type = Hooks
) -> tuple[pluggy.PluginManager, list[str]]:
    """The installed extensions, and a line for each that failed to load."""
    manager = pluggy.PluginManager(group)
    manager.add_hookspecs(specs)
    failures = []
    for entry in sorted(_entry_points(group), key=lambda entry: entry.name):
        try:
            manager.register(entry.load(), entry.name)
            manager.check_pending()
        except Exception as error:
            if manager.has_plugin(entry.name):
                manager.unregister(name=entry.name)
            origin = entry.dist.name if entry.dist else entry.name
            failures.append(f"{origin} failed to load: {type(error).__name__}: {error}")
    return manager, failures


def _entry_points(group: str) -> list[EntryPoint]:
    """Not `entry_points()`, which parses the files of every installed distribution."""
    found: dict[tuple[str, str], EntryPoint] = {}
    for distribution in Distribution.discover():
        if f"[{group}]" in (distribution.read_text("entry_points.txt") or ""):
            for entry in distribution.entry_points.select(group=group):
                found.setdefault((entry.name, entry.value), entry)  # a folder may be searched twice
    return list(found.values())
