"""Verifying each stream of a pipeline: compare, repair if asked, and compare again."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial
from itertools import count

import setu
import setu.host
from setu_pipelines import store as stored
from setu_pipelines.compare.targets import TargetReader
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.documents.validation import locate_errors
from setu_pipelines.runs.legacy import legacy_reject_key
from setu_pipelines.runs.runner import Runner
from setu_pipelines.store.home import Store
from setu_pipelines.verify.children import as_documents, compare_children
from setu_pipelines.verify.comparison import Comparison
from setu_pipelines.verify.findings import Differences
from setu_pipelines.verify.repair import repair
from setu_pipelines.verify.results import (
    Cancelled,
    StreamResult,
    Verification,
    VerifyProgress,
    VerifyRequest,
)
from setu_pipelines.verify.target_history import TargetHistory, target_histories

_Results = list[StreamResult]
"""Of a target, and then of its child tables."""
_Compared = tuple[Comparison, Differences, list[Differences]]


def verify(runner: Runner, pipeline: Pipeline, request: VerifyRequest) -> Verification:
    store, began = runner.store, time.monotonic()
    host = setu.Host(cancel=request.cancel, checkpoints=store.checkpoints())
    watch = partial(setu.host.watch_calls, tell=request.notify, stopped=request.cancel.is_set)
    with (
        runner.connect(pipeline) as (source, sink),
        watch("source", source),
        watch("destination", sink),
        TargetReader(runner.registry, pipeline.endpoints["destination"], sink, watch) as targets,
    ):
        with locate_errors(pipeline, source):
            options = pipeline.narrowed(source, request.streams)
            streams = setu.host.expected_rows(source, sink, options, host)
        _check(streams, request)
        found = Verification(
            id=request.id or f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}",
            pipeline=pipeline.name,
            source=source.identity,
            destination=sink.identity,
            started_at=stored.timestamp(),
            params=pipeline.storable_params,
        )
        try:
            records = target_histories(store, streams, others=request.repair)
            related = request.repair and any(each.has_parents for each in streams)
            waiting = []
            for number, (expected, written) in enumerate(zip(streams, records, strict=True), 1):
                own = replace(request, progress=partial(_tell, request, number, len(streams)))
                check = partial(_verify, store, pipeline, targets, expected, written, host)
                found.streams += (results := check(own))
                if related and results[0].remaining and expected.exists:
                    waiting.append((results, partial(check, replace(own, listed=None))))
                    continue
                for result in results:
                    request.observe(result)
            if found.total("repaired"):
                _repair_again(waiting[::-1])
            for result in (result for results, _ in waiting for result in results):
                request.observe(result)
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
            found.error = runner.explain(error)
            if isinstance(error, setu.ConfigError) and found.total("repaired"):
                raise setu.FatalError(*error.args) from error
            raise
        finally:
            found.seconds = round(time.monotonic() - began, 3)
            _save(store, found)
    return found


def _tell(request: VerifyRequest, number: int, streams: int, progress: VerifyProgress) -> None:
    request.progress(replace(progress, number=number, streams=streams))


def _repair_again(waiting: Sequence[tuple[_Results, Callable[[], _Results]]]) -> None:
    """Children first: a parent's extra rows can go only once no row refers to them."""
    for results, check in waiting:
        for result, again in zip(results, check(), strict=False):
            result.remaining, result.changing = again.remaining, again.changing
            result.notices = again.notices


def _save(store: Store, found: Verification) -> None:
    """The result is worth more than its record, so a failure here is only a notice."""
    try:
        store.save_verification(found.summary())
    except (OSError, setu.SetuError) as error:
        if found.streams:
            found.streams[-1].notices.append(f"the result was not kept in the history: {error}")


def _check(streams: Sequence[setu.host.ExpectedRows], request: VerifyRequest) -> None:
    tables = (t for e in streams for t in (e.plan.target, *(c.stream for c in e.plan.children)))
    names = {name for table in tables for name in table.schema.names}
    problems = [
        f"there is no column {name!r} to ignore; {setu.suggest(name, names)}"
        for name in request.ignore
        if name not in names
    ]
    landed: dict[str, str] = {}
    for each in streams:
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
    store: Store,
    pipeline: Pipeline,
    targets: TargetReader,
    expected: setu.host.ExpectedRows,
    written: TargetHistory,
    host: setu.Host,
    request: VerifyRequest,
) -> _Results:
    if written.mode:
        expected.assume(written.mode, written.key, written.cursor)
    elif expected.plan.children:  # their links are named after the key
        expected.assume(None, targets.open(expected, expected.exists).stream.key, None)
    plan = expected.plan
    state_keys = [plan.state_key, legacy_reject_key(pipeline, expected.source, expected.sink, plan)]
    refused = cache(partial(_refused, store, state_keys))

    def compare(exists: bool) -> _Compared:
        target = targets.open(expected, exists)
        comparison = Comparison(expected, target, request, refused, written)
        return comparison, comparison.run(), compare_children(comparison, targets)

    comparison, differences, below = _retrying(partial(compare, expected.exists), expected, request)
    result = differences.result
    results = [each.result for each in (differences, *below)]
    if request.listed:
        for each in differences, *below:
            request.listed(each.result.stream, each.whole())
    if not (request.repair and any(each.differences for each in results)):
        return results
    for found in results if request.agreed is not None else ():
        lost, agreed = found.different + found.extra, (request.agreed or {}).get(found.stream, 0)
        if lost > agreed:
            found.notices.append(
                f"not repaired: {lost:,} rows would now be overwritten or deleted, and {agreed:,} "
                "were agreed to; look at them, and repair again"
            )
            return results
    request.progress(VerifyProgress(result.stream, "repairing"))
    if repair(comparison, as_documents(comparison, differences, below), host):
        request.pause()
        request = replace(request, settle_seconds=0)
        _, after, left = _retrying(partial(compare, True), expected, request)
        for before, now in zip([differences, *below], [after, *left], strict=False):
            before.result.remaining = now.result.remaining
            before.result.changing = now.result.changing
        _close_rejects(store, state_keys, comparison, differences, after)
        if result.remaining > after.result.extra:
            result.notices.append("some rows still differ; the destination may refuse them")
        elif after.result.extra and not result.notices:
            result.notices.append("extra rows stay, as they do while other rows refer to them")
    return results


def _retrying(
    compare: Callable[[], _Compared],
    expected: setu.host.ExpectedRows,
    request: VerifyRequest,
) -> _Compared:
    failures = count()
    while True:
        try:
            return compare()
        except setu.TransientError as error:
            request.pause()
            if (failed := next(failures)) > expected.run.retries:
                raise
            request.pause(max(error.retry_after, min(2**failed - 1, 30) / 4))


def _refused(store: Store, state_keys: list[str]) -> list[stored.Reject]:
    """Other rejects show themselves again when the source is read through the steps."""
    if not store.has_database:
        return []
    wanted = {"flow": state_keys, "stage": "write", "status": ["open", "discarded"]}
    return [each for chunk in stored.rejects.in_chunks(store.database, **wanted) for each in chunk]


def _close_rejects(
    store: Store,
    state_keys: list[str],
    comparison: Comparison,
    before: Differences,
    after: Differences,
) -> None:
    """A replay must not land again what a repair has."""
    if not store.has_database or after.findings is None:
        return
    plan, database, rejects = comparison.plan, store.database, stored.rejects
    repaired = (each for key, each in (before.findings or {}).items() if key not in after.findings)
    ids = [reject.id for each in repaired for reject in each.refused if reject.status == "open"]
    rejects.mark(database, ids, status="superseded")
    whole = not (comparison.request.sliced or comparison.expected.limited)
    # Only then does the source still hold every row that the target is owed.
    owed = comparison.history.mirrors or (plan.mode != "append" and plan.source.type == "table")
    if whole and owed and not (after.result.missing or after.result.different):
        open_ = {"flow": state_keys, "status": "open"}
        stages = {each["stage"] for each in rejects.count_rejects(database, "stage", **open_)}
        if stages := stages - plan.validations:
            rejects.change(database, open_ | {"stage": sorted(stages)}, status="superseded")
