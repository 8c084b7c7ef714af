"""How each version's trial went, and so which version of a pipeline is in force."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import setu
from setu_pipelines import Definition, Workspace, build
from setu_pipelines.host import saved_definition
from setu_pipelines.store import Database, timestamp
from setu_pipelines.store.pipelines import get_version
from setu_server.governance.settings import rollout_of
from setu_server.store.alerts import apply_verdicts
from setu_server.store.audit import Actor, audited
from setu_server.store.tables import schedules, trials


@dataclass(frozen=True)
class Trial:
    pipeline: str
    version: int
    status: str
    """passed or promoted, which put it in force; failed; or held, after a shadow."""
    summary: str
    report: dict[str, Any] = field(default_factory=dict)
    decided_at: str = field(default_factory=timestamp)

    @property
    def accepted(self) -> bool:
        return self.status in ("passed", "promoted")


def list_trials(database: Database, name: str) -> list[Trial]:
    """Newest first."""
    query = trials.select().where(trials.c.pipeline == name).order_by(trials.c.version.desc())
    return [Trial(**row) for row in database.rows(query)]


def find_trial(database: Database, name: str, version: int | None) -> Trial | None:
    return next((each for each in list_trials(database, name) if each.version == version), None)


def store_trial(database: Database, trial: Trial, actor: Actor, reason: str = "") -> None:
    action = "rollout.promote" if trial.status == "promoted" else "rollout.try"
    about = {"version": trial.version, "status": trial.status}
    with audited(database, actor, action, trial.pipeline, reason, **about) as connection:
        connection.execute(database.upsert(trials, vars(trial)))
        if trial.accepted:  # its tier and workload now place the schedule's jobs
            stale = schedules.update().where(schedules.c.pipeline == trial.pipeline)
            connection.execute(stale.values(version=0))
    apply_verdicts(database, trial.pipeline, {"rollout": None}, (), None)


def in_force(workspace: Workspace, name: str, newest: int | None = None) -> Definition:
    """The latest version, up to `newest`, that needs no trial or has been accepted."""
    accepted = {each.version for each in list_trials(workspace.database, name) if each.accepted}
    definition = saved_definition(workspace, name, newest)
    while (version := definition.version or 1) > 1 and version not in accepted:
        if "rollout" not in definition.data:
            break
        if not rollout_of(build(workspace, definition).document):
            break
        definition = saved_definition(workspace, name, version - 1)
    return definition


def promote(database: Database, name: str, actor: Actor, reason: str = "") -> Trial:
    """Put the latest version in force, however its trial went."""
    version = get_version(database, name).version
    trial = find_trial(database, name, version)
    if trial is None:
        raise setu.ConfigError(
            f"version {version} of {name} has not been tried; see `setu rollouts show {name}`"
        )
    if not trial.accepted:
        trial = replace(trial, status="promoted", decided_at=timestamp())
        store_trial(database, trial, actor, reason)
    return trial
