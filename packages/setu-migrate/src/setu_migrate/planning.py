"""What a migration will do, and every reason not to begin. Nothing here changes a database."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa

import setu
from setu_migrate.copies import Copies
from setu_migrate.databases import Databases
from setu_migrate.ddl import with_dependents
from setu_migrate.record import Record, Records, digest
from setu_migrate.report import MigrateRequest
from setu_migrate.schema import Name, Plan, Step, plan_schema, read_schema, step_exists
from setu_migrate.settings import settings_of
from setu_pipelines import Pipeline
from setu_sql.connection import rows

_RESTART = "add --restart to drop what this migration has made, and begin again"
_SHARED = "schema", "extension"
"""The kinds of object that may be in the destination already."""


@dataclass(frozen=True, kw_only=True)
class Course:
    """The way from what the destination holds to the end."""

    record: Record
    copies: Copies
    abandoned: Record | None = None
    """An earlier try, whose objects and capture go first."""
    outdated: Sequence[Step] = ()
    """Steps of the stored plan that go first, since the source has altered their objects."""


def selectors_of(pipeline: Pipeline) -> tuple[str, ...]:
    return tuple(sorted(pipeline.options.streams))


def selected_streams(databases: Databases, pipeline: Pipeline) -> dict[Name, setu.Stream]:
    streams = databases.source.streams(selectors_of(pipeline))
    return {databases.name_of(stream): stream for stream in streams}


def plan_course(
    registry: setu.Registry,
    databases: Databases,
    records: Records,
    pipeline: Pipeline,
    request: MigrateRequest,
) -> Course:
    settings, selectors = settings_of(pipeline), selectors_of(pipeline)
    live, stored = settings.live or request.finish, records.of(selectors)
    _check_request(databases, records, stored, live, request)
    streams, abandoned = selected_streams(databases, pipeline), None
    if stored and _is_abandoned(databases, stored, request):
        stored, abandoned = None, stored
    if stored and stored.stage in ("proved", "finished"):
        if live and not (request.finish or request.run.dry_run):
            raise setu.ConfigError("this migration has been finished; --finish verifies it again")
        return Course(record=stored, copies=copies_of(registry, pipeline, stored, streams))
    if request.finish and not (stored and stored.live):
        raise setu.ConfigError("there is no live migration to finish; begin one with --live")
    if stored:
        _check_same_command(stored, live, settings.types)
    types = stored.types if stored else settings.types
    with databases.source_connection() as source:
        schema = read_schema(databases.source_engine, source, _wanted(selectors, streams))
        version = digest(repr(schema))
        if stored and stored.schema == version:
            plan = stored.plan
        else:
            with databases.target_connection() as target:
                plan = plan_schema(schema, source, databases.target_engine, target, types)
    record = replace(stored, schema=version, plan=plan) if stored else None
    record = record or Record(
        streams=selectors,
        name=pipeline.options.name,
        live=live,
        types=types,
        schema=version,
        plan=plan,
        run_id=request.run.run_id or f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}",
        again=abandoned is not None,
    )
    if not (plan.before or plan.after):
        raise setu.ConfigError("the source has no tables that this user can see; check its URL")
    copies = copies_of(registry, pipeline, record, streams)
    outdated = _outdated(stored, plan) if stored else []
    found = _found(databases, plan, stored or abandoned)
    problems = [*_conflicts(found, records), *_table_problems(databases, copies)]
    if live and not stored:
        problems += _capture_problems(databases, copies)
    if problems:
        raise setu.ConfigError(*problems)
    record = replace(record, found=(*record.found, *(step.name for step in found)))
    return Course(record=record, copies=copies, abandoned=abandoned, outdated=outdated)


def copies_of(
    registry: setu.Registry, pipeline: Pipeline, record: Record, streams: Mapping[Name, setu.Stream]
) -> Copies:
    plan, options = record.plan, replace(pipeline.options, name=record.name)
    if unreadable := [str(table.source) for table in plan.tables if table.source not in streams]:
        raise setu.ConfigError(
            f"cannot read {', '.join(unreadable)} in the source; if they are still there, "
            "grant SELECT on them, or choose the other tables with --stream"
        )
    endpoints = dict(pipeline.endpoints)
    if plan.target == "sqlite":  # its keys come with its tables, and old rows may break them
        endpoints["destination"] = {"foreign_keys": "ignore", **endpoints["destination"]}
    return Copies(registry, replace(pipeline, options=options, endpoints=endpoints), plan, streams)


def all_steps(plan: Plan) -> list[Step]:
    return [*plan.before, *plan.after, *plan.last]


def _check_request(
    databases: Databases,
    records: Records,
    stored: Record | None,
    live: bool,
    request: MigrateRequest,
) -> None:
    run = request.run
    if request.finish and (run.follow or run.restart or run.full_refresh):
        raise setu.ConfigError(
            "--finish takes neither --follow nor --restart; give those to --live"
        )
    if run.follow and not live:
        raise setu.ConfigError("--follow needs a live migration; add --live")
    if live and not databases.source.capability(setu.ChangeSource):
        name = databases.source.spec.display_name
        raise setu.ConfigError(f"{name} has no log of changes; stop its writers, and drop --live")
    others = [each for each in records.all if each.live and each.stage != "finished"]
    if request.finish and not stored and others:
        chosen = " ".join(f"--stream {name}" for name in others[0].streams) or "no --stream"
        raise setu.ConfigError(f"the live migration was begun with {chosen}; give the same")


def _is_abandoned(databases: Databases, stored: Record, request: MigrateRequest) -> bool:
    if stored.stage == "dropping":
        return True
    restart = request.run.restart or request.run.full_refresh
    if stored.stage == "creating":
        return restart
    tables = [step for step in stored.plan.before if step.kind == "table"]
    with databases.target_connection() as target:
        gone = [step for step in tables if not step_exists(step, target)]
    if gone and len(gone) == len(tables):
        return True
    if restart and stored.stage in ("proved", "finished"):
        raise setu.ConfigError(
            "this migration has been finished, and the application may be using its tables; "
            "to migrate again, drop them yourself or name an empty database"
        )
    if gone and not (restart or stored.live or stored.stage == "finished"):
        raise setu.ConfigError(f"{gone[0].table} has been dropped in the destination; {_RESTART}")
    return restart


def _check_same_command(stored: Record, live: bool, types: Mapping[str, str]) -> None:
    if stored.live and not live:
        raise setu.ConfigError("this migration is live; add --live to catch up, or --finish to end")
    if live and not stored.live:
        raise setu.ConfigError(f"this migration was begun without --live; {_RESTART}")
    if types and types != stored.types:
        raise setu.ConfigError(f"this migration was begun with other types; {_RESTART}")


def _wanted(
    selectors: Sequence[str], streams: Mapping[Name, setu.Stream]
) -> Callable[[Name], bool] | None:
    """A wildcard takes views too, which a copy would leave."""

    def matches(name: Name, patterns: Sequence[str]) -> bool:
        for pattern in patterns:
            with suppress(setu.ConfigError):
                stream = setu.Stream(name.name, pa.schema([]), name.namespace or database)
                return bool(setu.select([stream], [pattern]))
        return False

    def is_wanted(name: Name) -> bool:
        return name in streams or (matches(name, wildcards) and not matches(name, unwanted))

    database = next((stream.namespace for stream in streams.values()), None)
    unwanted = [selector[1:] for selector in selectors if selector.startswith("!")]
    named = [selector for selector in selectors if not selector.startswith("!")]
    wildcards = [selector for selector in named or ["*"] if "*" in selector]
    return is_wanted if selectors else None


def _outdated(stored: Record, plan: Plan) -> list[Step]:
    """Change capture copies a table again once it is made anew. Nothing else can be mended so."""
    new, old = {step.name: step.sql for step in all_steps(plan)}, all_steps(stored.plan)
    changed = [step for step in old if new.get(step.name) != step.sql]
    for step in (step for step in changed if step in stored.plan.before and step.exists):
        if not (stored.live and step.kind == "table"):
            raise setu.ConfigError(f"{step.name} has been altered in the source; {_RESTART}")
    tables = {step.table for step in changed if step.kind == "table"}
    changed += (step for step in old if not tables.isdisjoint({step.table, *step.locks} - {None}))
    return [step for step in with_dependents(old, changed) if step.name not in stored.found]


def _found(databases: Databases, plan: Plan, earlier: Record | None) -> list[Step]:
    """The steps whose objects are in the destination, and are not this migration's own."""
    own = {step.name for step in all_steps(earlier.plan)} - set(earlier.found) if earlier else set()
    steps = [*plan.before, *(step for step in plan.after if "view" in step.kind)]
    with databases.target_connection() as target:
        if earlier and earlier.stage == "creating":  # nothing has been loaded yet
            tables = (step for step in steps if step.kind == "table" and step_exists(step, target))
            own -= {step.name for step in tables if _has_rows(databases, target, step)}
        return [s for s in steps if s.exists and s.name not in own and step_exists(s, target)]


def _has_rows(databases: Databases, connection: Any, step: Step) -> bool:
    assert step.table
    table = databases.target_dialect.table(*step.table)
    return bool(rows(connection, f"SELECT 1 FROM {table} LIMIT 1"))


def _conflicts(found: Sequence[Step], records: Records) -> Iterator[str]:
    """A migration of other tables from the same source may have made a type that both need."""
    made = {(s.name, s.sql) for each in records.all for s in each.plan.before if not s.table}
    taken = [s for s in found if s.kind not in _SHARED and (s.name, s.sql) not in made]
    if taken := [step for step in taken if step.kind == "table"] or taken:
        more = f" and {len(taken) - 10:,} more" if len(taken) > 10 else ""
        yield (
            f"the destination already has {', '.join(step.name for step in taken[:10])}{more}, "
            "which this migration did not make; name an empty database, choose other tables with "
            "--stream, or fill existing tables with `setu copy`"
        )


def _table_problems(databases: Databases, copies: Copies) -> Iterator[str]:
    nulls = getattr(databases.source.config, "zero_dates", None) == "null"
    for table in copies.plan.tables:
        stream = copies.streams[table.source]
        yield from (f"{table.source}: {problem}" for problem in stream.problems)
        for name in (name for name in copies.key(table) if name not in stream.schema.names):
            hint = setu.suggest(name, stream.schema.names)
            yield f"{table.source}: there is no key column {name!r}; {hint}"
        if table.zero_dates and not nulls:
            yield (
                f"{table.source} has dates that are no day, such as 0000-00-00, in "
                f"{', '.join(table.zero_dates)}; mend them, or carry them as NULL with "
                "--source-option zero_dates=null"
            )


def _capture_problems(databases: Databases, copies: Copies) -> Sequence[str]:
    changes = databases.source.capability(setu.ChangeSource)
    if not (changes and copies.keyed):
        return []
    streams = tuple(replace(copies.streams[t.source], key=copies.key(t)) for t in copies.keyed)
    with databases.source.calling():
        cascading = databases.source.capability(setu.CascadeSource)
        cascades = tuple(cascading.cascading_keys(streams)) if cascading else ()
        request = setu.ChangeRequest(name=digest("migrate"), streams=streams, cascades=cascades)
        return changes.check_changes(request)
