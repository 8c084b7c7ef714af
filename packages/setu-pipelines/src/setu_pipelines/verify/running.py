"""Verifying a pipeline: the one function behind the command line and the server."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial
from itertools import count
from typing import TYPE_CHECKING

import setu
import setu.host
from setu_pipelines.documents.checking import explained
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.history import with_last_params
from setu_pipelines.quarantine import spelled_flow
from setu_pipelines.running import connected
from setu_pipelines.store.journal import timestamp
from setu_pipelines.store.lazy import LazyCheckpoints
from setu_pipelines.verify.comparing import Comparison
from setu_pipelines.verify.history import record
from setu_pipelines.verify.judging import Tally
from setu_pipelines.verify.records import TargetRecord, target_records
from setu_pipelines.verify.results import Cancelled, StreamResult, Verification, VerifyRequest
from setu_pipelines.verify.targets import Targets
from setu_pipelines.workspace import Workspace

if TYPE_CHECKING:
    from setu_pipelines.store.rejects import Reject


def verify_pipeline(
    workspace: Workspace, pipeline: Pipeline, request: VerifyRequest | None = None
) -> Verification:
    """Compare each stream, through its steps, with its target, and keep the result in history.

    A parameter that the pipeline was not given has the value of its last run.
    Differences are a result and not an error. A `ConfigError` means that nothing was touched.
    """
    request, began = request or VerifyRequest(), time.monotonic()
    pipeline = with_last_params(workspace, pipeline)
    host = setu.Host(cancel=request.cancel, checkpoints=LazyCheckpoints(workspace))
    watch = partial(setu.host.watch_calls, tell=request.notify, halted=request.cancel.is_set)
    with (
        connected(workspace, pipeline) as (source, sink),
        watch("source", source),
        watch("destination", sink),
        Targets(workspace.registry, pipeline.endpoints["destination"], sink, watch) as targets,
    ):
        with explained(pipeline, source):
            options = pipeline.narrowed(source, request.streams)
            rehearsals = setu.host.expected_rows(source, sink, options, host)
        _check(rehearsals, request)
        found = Verification(
            id=f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}",
            pipeline=pipeline.name,
            source=source.identity,
            destination=sink.identity,
            started_at=timestamp(),
            params=pipeline.storable_params,
        )
        try:
            records = target_records(workspace, rehearsals, others=request.repair)
            for rehearsal, written in zip(rehearsals, records, strict=True):
                found.streams.append(
                    _verify(workspace, pipeline, request, targets, rehearsal, written, host)
                )
                request.observe(found.streams[-1])
            if found.total("remaining"):
                found.status = "different"
            elif found.total("changing"):
                found.status = "changing"
            else:
                found.status = "repaired" if found.total("repaired") else "equal"
        except Cancelled:
            found.status = "cancelled"
        except KeyboardInterrupt:
            found.status = "cancelled"
            raise
        except Exception as error:
            found.error = workspace.explain(error)
            if isinstance(error, setu.ConfigError) and found.total("repaired"):
                raise setu.FatalError(*error.args) from error
            raise
        finally:
            found.seconds = round(time.monotonic() - began, 3)
            record(workspace, found)
    return found


def _check(rehearsals: Sequence[setu.host.ExpectedRows], request: VerifyRequest) -> None:
    names = {name for each in rehearsals for name in each.plan.target.schema.names}
    problems = [
        f"there is no column {name!r} to ignore; {setu.suggest(name, names)}"
        for name in request.ignore
        if name not in names
    ]
    landed: dict[str, str] = {}
    for each in rehearsals:
        name, plan = each.plan.source.qualified_name, each.plan
        if each.run.cdc and plan.mode == "append":
            problems.append(f"{name}: a change log is not a copy; choose others with --stream")
        if (other := landed.setdefault(plan.location, name)) != name:
            problems.append(f"{other} and {name} both land in {plan.location}; give one --stream")
        for column in set(request.ignore) & set(plan.target.key):
            problems.append(f"{name}: {column} is part of the key, so it cannot be ignored")
    if problems:
        raise setu.ConfigError(*problems)


def _verify(
    workspace: Workspace,
    pipeline: Pipeline,
    request: VerifyRequest,
    targets: Targets,
    rehearsal: setu.host.ExpectedRows,
    written: TargetRecord,
    host: setu.Host,
) -> StreamResult:
    if written.mode:
        rehearsal.assume(written.mode, written.key, written.cursor)
    plan = rehearsal.plan
    flows = [plan.state_key, spelled_flow(pipeline, rehearsal.source, rehearsal.sink, plan)]
    refused = cache(partial(_refused, workspace, flows))

    def compare(exists: bool) -> tuple[Comparison, Tally]:
        target = targets.open(rehearsal, exists)
        comparison = Comparison(rehearsal, target, request, refused, written)
        return comparison, comparison.run()

    comparison, tally = _retrying(partial(compare, rehearsal.exists), rehearsal, request)
    result = tally.result
    if request.repair and result.differences:
        from setu_pipelines.verify.repair import repair

        if repair(comparison, tally, host):
            request.pause()
            request = replace(request, settle_seconds=0)
            after = _retrying(partial(compare, True), rehearsal, request)[1]
            result.remaining, result.changing = after.result.remaining, after.result.changing
            _close_rejects(workspace, flows, comparison, tally, after)
            if result.remaining > result.extra:
                result.notices.append("some rows still differ; the destination may refuse them")
    return result


def _retrying(
    compare: Callable[[], tuple[Comparison, Tally]],
    rehearsal: setu.host.ExpectedRows,
    request: VerifyRequest,
) -> tuple[Comparison, Tally]:
    failures = count()
    while True:
        try:
            return compare()
        except setu.TransientError as error:
            request.pause()
            if (failed := next(failures)) > rehearsal.run.retries:
                raise
            request.pause(max(error.retry_after, min(2**failed - 1, 30) / 4))


def _refused(workspace: Workspace, flows: list[str]) -> list[Reject]:
    """Other rejects show themselves again when the source is read through the steps."""
    if not workspace.has_database:
        return []
    from setu_pipelines.store.rejects import in_chunks

    wanted = {"flow": flows, "stage": "write", "status": ["open", "discarded"]}
    return [each for chunk in in_chunks(workspace.database, **wanted) for each in chunk]


def _close_rejects(
    workspace: Workspace, flows: list[str], comparison: Comparison, before: Tally, after: Tally
) -> None:
    """A replay must not land again what a repair has."""
    if not workspace.has_database or after.findings is None:
        return
    from setu_pipelines.store import rejects

    plan, database = comparison.plan, workspace.database
    mended = (each for key, each in (before.findings or {}).items() if key not in after.findings)
    ids = [reject.id for each in mended for reject in each.refused if reject.status == "open"]
    rejects.mark(database, ids, status="superseded")
    whole = not (comparison.request.sliced or comparison.rehearsal.limited)
    # Only then does the source still hold every row that the target is owed.
    owed = comparison.record.mirrors or (plan.mode != "append" and plan.source.type == "table")
    if whole and owed and not (after.result.missing or after.result.different):
        open_ = {"flow": flows, "status": "open"}
        stages = {each["stage"] for each in rejects.count_rejects(database, "stage", **open_)}
        if stages := stages - plan.validations:
            rejects.change(database, open_ | {"stage": sorted(stages)}, status="superseded")
