"""How a distribution extends the server, through the entry-point group `setu.server`.

Reading any pipeline loads the module behind such an entry point, so it must import little.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import pluggy

from setu_pipelines.hooks import load_hooks

if TYPE_CHECKING:
    from datetime import datetime

    from setu_pipelines import Definition, Pipeline, Workspace
    from setu_server.alerts.store import Alert
    from setu_server.audit import Actor
    from setu_server.jobs.queue import Job
    from setu_server.scheduling.triggers import Trigger

__all__ = ["Hooks", "Notifier", "Periodic", "hookimpl"]

hookimpl = pluggy.HookimplMarker("setu.server")
hookspec = pluggy.HookspecMarker("setu.server")


@dataclass(frozen=True)
class Periodic:
    """Work that `setu serve` repeats on a thread of its own, on one server at a time.

    An error from `run` is logged, and it is called again after `seconds`.
    """

    name: str
    seconds: float
    run: Callable[[Workspace, datetime], object]


@dataclass(frozen=True)
class Notifier:
    """A way to send alerts, for URLs with these schemes.

    `send(url, alert)` raises if the alert was not taken, and gives up within seconds.
    """

    schemes: Sequence[str]
    send: Callable[[str, Alert], object]


class Hooks:
    @hookspec
    def setu_notifiers(self) -> Sequence[Notifier]:
        """Return kinds of notifier."""
        raise NotImplementedError

    @hookspec
    def setu_triggers(self) -> Sequence[type[Trigger]]:
        """Return kinds of trigger. Their fields become keys of a document's `schedule`."""
        raise NotImplementedError

    @hookspec
    def setu_periodic(self) -> Sequence[Periodic]:
        """Return work for `setu serve` to repeat."""
        raise NotImplementedError

    @hookspec(firstresult=True)
    def setu_priority(self, pipeline: Pipeline) -> int | None:
        """Return the priority of the pipeline's jobs. Higher goes first; the default is 0."""
        raise NotImplementedError

    @hookspec
    def setu_check_actor(self, workspace: Workspace, pipeline: Pipeline, actor: Actor) -> None:
        """Raise a `ConfigError` if the actor may not start, resume or backfill the pipeline."""

    @hookspec(firstresult=True)
    def setu_job_definition(self, workspace: Workspace, job: Job) -> Definition | None:
        """Return the saved version that a new job runs, if it is not to be the current one.

        Called in the job's process, which may take its time. A resumed job keeps its version.
        """
        raise NotImplementedError

    @hookspec
    def setu_job_finished(self, workspace: Workspace, job: Job) -> None:
        """Hear that a run succeeded or failed for good. An error here is only logged."""


@cache
def server_hooks() -> pluggy.HookRelay:
    """The installed extensions. One that fails to load is logged and left out."""
    import logging

    manager, failures = load_hooks("setu.server", Hooks)
    for failure in failures:
        logging.getLogger(__name__).warning("%s", failure)
    return manager.hook
