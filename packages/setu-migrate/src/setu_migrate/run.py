"""The ways to start a migration: from two URLs, from a pipeline, and from `setu run`."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import setu
import setu.host
from setu_migrate.copies import Copies
from setu_migrate.databases import Databases, open_databases
from setu_migrate.ddl import Cancelled
from setu_migrate.planning import copies_of, plan_course, selected_streams, selectors_of
from setu_migrate.record import Records
from setu_migrate.report import MigrateRequest, Migration, left_out_lines
from setu_migrate.schema import script
from setu_migrate.stages import Stages
from setu_pipelines import Definition, Pipeline, RunRequest, Workspace, build


def migrate(
    source: str | Mapping[str, Any],
    destination: str | Mapping[str, Any],
    *,
    streams: Sequence[str] = (),
    types: Mapping[str, str] | None = None,
    live: bool = False,
    finish: bool = False,
    dry_run: bool = False,
) -> Migration:
    """What `setu migrate` does. Each end is a URL, a saved connection or a mapping of options."""
    data = {"source": source, "destination": destination, "streams": list(streams)}
    definition = Definition(data=data | {"migrate": {"live": live, "types": dict(types or {})}})
    request = MigrateRequest(finish=finish, run=RunRequest(dry_run=dry_run))
    with Workspace() as workspace:
        return migrate_pipeline(workspace, build(workspace, definition), request)


def migrate_pipeline(
    workspace: Workspace, pipeline: Pipeline, request: MigrateRequest | None = None
) -> Migration:
    """Run a pipeline that has the key `migrate`, or go on with it.

    A difference is a result and not an error. A `ConfigError` without `stats` means that nothing
    was changed; any other error has the `Migration` so far as its attribute `migration`.
    """
    request, result, began = request or MigrateRequest(), Migration(), time.monotonic()
    if "migrate" not in pipeline.definition.data:
        raise setu.ConfigError(f"{pipeline.name} is no migration; add the key `migrate: {{}}`")
    if not request.run.dry_run:
        pipeline.require_enabled()
    with open_databases(workspace, pipeline) as databases:
        records = Records(databases)
        if records.all and not request.run.dry_run:
            records.claim()
        course = plan_course(workspace.registry, databases, records, pipeline, request)
        record, plan = course.record, course.record.plan
        done = record.stage in ("proved", "finished")
        result.stage = begun.stage if (begun := records.of(record.streams)) else None
        result.tables = [str(table.source) for table in plan.tables]
        result.left_out = [*plan.left_out, *(record.refused if done else ())]
        result.notes = list(plan.notes)
        for table in course.copies.keyless if record.live else ():
            result.notes.append(f"{table.source} has no key, so --finish copies it, and whole")
        for line in *left_out_lines(result.left_out), *(f"note: {n}" for n in result.notes):
            request.tell(line)
        result.seconds["plan"] = time.monotonic() - began
        if request.run.dry_run:
            result.status, result.ddl = "planned", script(plan)
            result.runs.append(_planned(databases, course.copies, record.run_id))
            return result
        records.claim()
        try:
            result.status = Stages(workspace, databases, records, course, request, result).run()
        except Cancelled:
            result.status = "cancelled"
        except setu.SetuError as error:
            error.stats = error.stats or setu.Stats(record.run_id, "failed", [], [])
            vars(error)["migration"] = result
            raise
    return result


def run_document(workspace: Workspace, pipeline: Pipeline, request: RunRequest) -> setu.Stats:
    """For `setu run`, `setu validate` and schedules, which know only notices and `Stats`."""

    def tell(line: str) -> None:
        request.observe(setu.Notice(line.removeprefix("note: ")))

    result = migrate_pipeline(workspace, pipeline, MigrateRequest(run=request, tell=tell))
    for line in [result.ddl] if result.ddl else left_out_lines(result.left_out):
        tell(line)
    stats = result.runs[0] if result.runs else setu.Stats(request.run_id or "", "succeeded", [], [])
    stats = replace(stats, seconds=sum(result.seconds.values()))
    if result.status == "different":
        error = setu.FatalError(result.problem)
        error.stats = replace(stats, status="failed")
        raise error
    if result.status == "equal":
        tell("the destination is proved equal to the source")
    if result.status == "equal" or result.status == "live":
        return replace(stats, status="succeeded")
    return replace(stats, status=result.status)


def recorded_copy(workspace: Workspace, pipeline: Pipeline) -> Pipeline | None:
    """The pipeline with the names that its migration has given to tables and columns."""
    with open_databases(workspace, pipeline) as databases:
        record = Records(databases).of(selectors_of(pipeline))
        if record is None or not record.plan.tables:
            return None
        streams = selected_streams(databases, pipeline)
        return copies_of(workspace.registry, pipeline, record, streams).whole()


def _planned(databases: Databases, copies: Copies, run_id: str) -> setu.Stats:
    stats = setu.Stats(run_id, "planned", [], [])
    if copies.plan.tables:
        options = copies.whole().options
        for each in setu.host.expected_rows(databases.source, databases.sink, options, setu.Host()):
            plan = each.plan
            name = plan.source.qualified_name
            stats.streams.append(setu.StreamStats(name, plan.location, plan.mode, plan.guarantee))
            stats.plans.append(plan)
    return stats
