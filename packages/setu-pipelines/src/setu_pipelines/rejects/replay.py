"""Landing quarantined rows, once, after the data, target or pipeline has been fixed."""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, compress, islice
from typing import Any

import pyarrow as pa

import setu
import setu.host
from setu_pipelines.documents.definition import Definition
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.documents.steps import prepare_step
from setu_pipelines.documents.validation import locate_errors
from setu_pipelines.rejects.conflicts import OVERWRITTEN, conflicting
from setu_pipelines.rejects.origins import inherit_origins
from setu_pipelines.rejects.source_rows import Row, find_rows
from setu_pipelines.rows import InMemorySource
from setu_pipelines.runs.recorder import rows_set_aside
from setu_pipelines.runs.request import Attempt, RunRequest
from setu_pipelines.runs.runner import Runner
from setu_pipelines.store import rejects
from setu_pipelines.store.database import Database
from setu_pipelines.store.journal import Run
from setu_pipelines.store.runs import run_of_copy

CHUNK = 20_000
"""The most rejects that are held in memory at once."""
_UNFINISHED = "their run is unfinished; mend what stopped it, and run it again"
_MIRRORS = "overwrite", "merge", "scd2"
_MODES: dict[str, setu.Mode] = {"overwrite": "append", "merge": "upsert"}


@dataclass(frozen=True, kw_only=True)
class Replay:
    """Which open rejects to replay, and what history cannot supply."""

    run_id: str | None = None
    pipeline: str | None = None
    stream: str | None = None
    ids: Sequence[int] | None = None
    through: int | None = None
    """Only those up to this id, so that none is taken that came after the caller looked."""
    definition: Definition | None = None
    """By default, the present form of the pipeline that rejected them."""
    params: Mapping[str, str] = field(default_factory=dict)
    locations: Mapping[str, str] = field(default_factory=dict)
    key: Sequence[str] = ()
    """Source columns by which to find each row again, if the stream has no key."""
    admit: Callable[[Pipeline], object] = lambda pipeline: None
    """Called with each pipeline before it is used; raise to refuse it."""


@dataclass
class Replayed:
    status: str = "succeeded"
    rows_written: int = 0
    rows_quarantined: int = 0
    """Rejected again: each has a new entry in the quarantine, in place of the old."""
    rows_set_aside: int = 0
    """Still in quarantine, though no `validate` or `lookup` step asked for that."""
    rows_superseded: int = 0
    left: Counter[str] = field(default_factory=Counter)
    """Rejects that were not tried and stay open, by reason."""


def replay_open_rejects(
    runner: Runner, pipeline_of: Callable[[Run], Pipeline], replay: Replay, request: RunRequest
) -> Replayed:
    """Each chunk of rejects is a copy with its own run id, which is noted on them beforehand.

    So a replay that died after its commit is a no-op when given again.
    """
    database, outcome = runner.store.database, Replayed()
    wanted: dict[str, Any] = {"pipeline": replay.pipeline, "stream": replay.stream}
    wanted |= {"id": None if replay.ids is None else list(replay.ids), "through": replay.through}
    wanted |= {k: v for k, v in rejects.of_run(database, replay.run_id).items() if v}
    with database.lock("replay") as alone:
        if not alone:
            raise setu.AlreadyRunningError("another replay is running; wait for it to end")
        by = "flow", "edition", "replay", "confirmed"
        groups = rejects.count_rejects(database, *by, status="open", **wanted)
        # An unfinished chunk goes first, as a new one would be taken for its resumption.
        for group in sorted(groups, key=lambda group: not group["replay"]):
            count = group.pop("rows")
            if group["flow"].startswith("replay-") or outcome.status == "cancelled":
                continue
            if not group["confirmed"]:
                outcome.left[_UNFINISHED] += count
                continue
            for chunk in _chunks(database, group, wanted, count):
                _replay(runner, pipeline_of, replay, request, group, chunk, outcome)
                if outcome.status == "cancelled":
                    break
    if outcome.rows_set_aside and outcome.status == "succeeded":
        outcome.status = "partial"
    return outcome


def _chunks(
    database: Database, group: Mapping[str, Any], wanted: Mapping[str, Any], count: int
) -> Iterator[list[rejects.Reject]]:
    """A chunk that was begun stays whole. Past the first `count` lie the rows rejected again."""
    begun = group["replay"]
    pages = rejects.in_chunks(database, **{**({} if begun else wanted), **group}, status="open")
    found = (each for each in chain.from_iterable(pages) if each.replay == begun)
    waiting = islice(found, None if begun else count)
    while chunk := list(islice(waiting, None if begun else CHUNK)):
        yield chunk


def _replay(
    runner: Runner,
    pipeline_of: Callable[[Run], Pipeline],
    replay: Replay,
    request: RunRequest,
    group: Mapping[str, Any],
    found: Sequence[rejects.Reject],
    outcome: Replayed,
) -> None:
    database, name, state_key = runner.store.database, found[0].stream, group["flow"]
    run = run_of_copy(database, found[-1].run_id, state_key)
    recorded = next(each for each in run.streams if each["stream"] == name)
    pipeline = pipeline_of(run)
    replay.admit(pipeline)
    host = setu.Host(cancel=request.cancel, checkpoints=runner.store.checkpoints())
    with runner.connect(pipeline) as (source, sink), ExitStack() as stack:
        with locate_errors(pipeline, source):
            options = pipeline.narrowed(source, [name])
            [expected] = setu.host.expected_rows(source, sink, options, host)
            [preview] = setu.preview(source, options, rows=0)
        stream = _as_planned(preview.stream, expected.plan.source)
        settings = pipeline.settings_of(stream)
        mode = settings.mode or recorded["mode"]
        if options.cdc and mode == "append":
            raise setu.ConfigError(
                f"{name}: a change log has no place for a late row; discard them"
            )
        # Taken before the source is read, so that no run writes a newer row in between.
        claim = _claim(stack, expected, host, any_source="source" in replay.locations)
        keyed, key = mode in setu.KEYED_MODES, _source_key(preview, settings, replay.key)
        # A file, a query or a tap may show other rows each day; a table loses only deleted ones.
        tap = source.capability(setu.BookmarkSource) is not None
        table = stream.type == "table" and not (stream.definition or tap)
        whole = mode in _MIRRORS and not (tap and mode == "scd2")
        rows, superseded, left = find_rows(
            source,
            stream,
            found,
            key=key,
            needed=_needed(preview, settings, expected.plan.target.key if keyed else ()),
            hidden=recorded["sensitive"],
            cursor=settings.cursor,
            mirrors=whole or (table and (keyed or expected.plan.mirrors)),
            upserts=keyed,
            logged=options.cdc and mode == "scd2",
            one_per_key=keyed and set(key) == set(_source_key(preview, settings, ())),
        )
        if mode == "append" and settings.cursor and not group["replay"]:
            for reject in _pending(expected, stream, found, rows):
                superseded.append(reject)
                del rows[reject]
        if keyed and not table:
            for reject in conflicting(database, runner.registry, pipeline, expected, run, rows):
                left[OVERWRITTEN] += 1
                del rows[reject]
        run_id = group["replay"] or f"replay-{secrets.token_hex(6)}"
        rejects.mark(database, list(rows), replay=run_id)
        done = list(rows)
        if rows or (group["replay"] and not keyed):
            in_memory = _as_source(
                stream, list(rows.values()), keyed, mode == "append" and bool(settings.cursor)
            )
            ends = setu.ConfiguredSource(source.spec, source.config, in_memory), sink
            again = _for_replay(pipeline, settings, mode, state_key, claim if keyed else None)
            if keyed:  # it is done again whole, so an earlier try's rejects are out of date
                earlier = {"flow": f"replay-{state_key}", "status": "open"}
                rejects.change(database, earlier, status="superseded")
            elif not group["replay"]:  # its masks were checked against the copy's state
                setu.set_watermark(*ends, again.options, host, None)
            request = replace(request, run_id=run_id, replay_of=state_key)
            try:
                stats = runner.copy(Attempt(again, request, *ends))
            finally:
                inherit_origins(database, run_id, found, rows)
            if stats.status == "cancelled":
                outcome.status = "cancelled"
                return
            if all(each.status == "skipped" for each in stats.streams):
                done, superseded, left = [each.id for each in found], [], Counter()
            outcome.rows_written += stats.rows_written
            outcome.rows_quarantined += stats.rows_quarantined
            outcome.rows_set_aside += sum(map(rows_set_aside, stats.streams, stats.plans))
    closed, asked = {*done, *superseded}, expected.plan.validations
    outcome.rows_set_aside += sum(r.id not in closed and r.stage not in asked for r in found)
    rejects.change(
        database, {"flow": f"replay-{state_key}"}, flow=state_key, edition=group["edition"]
    )
    rejects.mark(database, done, status="replayed")
    rejects.mark(database, superseded, status="superseded")
    rejects.change(database, {"replay": run_id, "status": "open"}, replay=None)
    outcome.rows_superseded += len(superseded)
    outcome.left += left


def _as_planned(stream: setu.Stream, planned: setu.Stream) -> setu.Stream:
    """Text that the copy takes as it is written is replayed so too, and not as a number or date."""
    texts = (stream.inferred - planned.inferred) & set(planned.schema.names)
    fields = (planned.schema.field(f.name) if f.name in texts else f for f in stream.schema)
    schema = pa.schema(fields, stream.schema.metadata)
    return replace(stream, schema=schema, inferred=stream.inferred - texts)


def _claim(
    stack: ExitStack, expected: setu.host.ExpectedRows, host: setu.Host, *, any_source: bool
) -> setu.host.Claim:
    name, target = expected.plan.source.qualified_name, expected.plan.location
    changed = expected.changed()
    if changed in ("other masks", "another mask key") or (
        changed == "another source" and not any_source
    ):
        raise setu.ConfigError(
            f"{name}: {target} was written with {changed}; replay with what the last run had, "
            "or run the copy with --full-refresh"
        )
    try:
        claim = stack.enter_context(expected.claimed(host))
    except setu.AlreadyRunningError:
        raise setu.AlreadyRunningError(
            f"{name}: its copy is running, and may write a newer row than a replay has read; "
            "stop it, replay, and start it again"
        ) from None
    if (last := expected.last_run) and not last.finished:
        raise setu.ConfigError(
            f"{name}: run {last.run_id} is unfinished; run it again, and then replay"
        )
    return claim


def _pending(
    expected: setu.host.ExpectedRows,
    stream: setu.Stream,
    found: Sequence[rejects.Reject],
    rows: Mapping[int, Row],
) -> list[int]:
    """Those whose source rows the next run appends, as after a restore of the destination."""
    present = {each.id: row for each in found if (row := rows.get(each.id)) and row is not each.row}
    pending = expected.pending(late=False)
    batches = _batches(list(present.values()), stream.schema)
    return list(compress(present, (due for b in batches for due in pending(b.data).to_pylist())))


def _source_key(
    preview: setu.host.Preview, settings: setu.StreamOptions, given: Sequence[str]
) -> Sequence[str]:
    """A stream's `key` names target columns, which steps may have renamed; `given` names either."""
    names = preview.stream.schema.names
    origins = {name: of.sources[0] for name, of in preview.lineage.items() if len(of.sources) == 1}
    if not given:
        made_of = (
            preview.lineage[n].sources if n in preview.lineage else [n] for n in settings.key
        )
        return preview.stream.key or list(dict.fromkeys(chain.from_iterable(made_of)))
    for name in given:
        if names and name not in names and name not in origins:
            raise setu.ConfigError(f"there is no key column {name!r}; {setu.suggest(name, names)}")
    return [name if name in names else origins.get(name, name) for name in given]


def _needed(
    preview: setu.host.Preview, settings: setu.StreamOptions, target_key: Sequence[str]
) -> set[str]:
    """The source columns that the steps read or that reach the target.

    `target_key` is empty unless the target keeps one row for each.
    """
    needed = {name for of in preview.lineage.values() for name in of.sources}
    keyed_by = {name for key in target_key for name in (key, *preview.lineage[key].sources)}
    stream = preview.stream
    for step in settings.steps:
        prepared = prepare_step(step, stream)
        deduped = prepared.dedupes_on
        keyed = target_key and keyed_by & set(stream.schema.names) <= set(deduped or ())
        if prepared.needs_all_rows or (deduped is not None and not keyed):
            raise setu.ConfigError(
                f"{preview.stream.qualified_name}: step {step.spec.kind} needs every row, so its "
                "rejects cannot land by themselves; run the whole pipeline again"
            )
        needed.update(stream.schema.names if prepared.reads is None else prepared.reads)
        stream = prepared.stream
    return needed & set(preview.stream.schema.names)


class _Partial:
    """Tells the planner that this read is not the whole source, so no key counts as missing."""

    def prepare(self, stream: setu.Stream) -> setu.Prepared:
        return setu.Prepared(stream, reads=(), drops_rows=True)

    def process(self, data: pa.RecordBatch) -> setu.Processed:
        return setu.Processed(data)


_PARTIAL = setu.OperatorSpec(
    kind="replay",
    spi=setu.SPI_VERSION,
    display_name="Replay",
    description="Marks a read as partial.",
    config=setu.Config,
    create=lambda config: _Partial(),
)


def _for_replay(
    pipeline: Pipeline,
    settings: setu.StreamOptions,
    mode: setu.Mode,
    state_key: str,
    claim: setu.host.Claim | None,
) -> Pipeline:
    options = replace(
        pipeline.options,
        streams=(),
        name=f"replay of {state_key}",
        max_rejects="100%",
        claim=claim,
        repairing=True,
        to=settings.to,
        mode=_MODES.get(mode, mode),
        key=settings.key,
        steps=[*settings.steps, setu.Step(_PARTIAL, setu.Config(), _Partial)],
        on_schema_change=settings.on_schema_change,
        sensitive=settings.sensitive,
        cdc=False,
        cursor=None,
        lookback=None,
        query=None,
    )
    return replace(pipeline, options=options, steps={})


def _as_source(stream: setu.Stream, rows: list[Row], keyed: bool, keyless: bool) -> InMemorySource:
    if keyed:  # several rejects may stand for one present row
        rows = list({id(row): row for row in rows}.values())
    key = () if keyless else stream.key  # as a cursor's appended target is
    offered = replace(stream, type="table", key=key, fingerprint=None, warnings=())
    offered = replace(offered, estimated_rows=len(rows))
    return InMemorySource(offered, partial(_batches, rows, stream.schema))


def _batches(rows: Sequence[Row], schema: pa.Schema) -> Iterator[setu.Batch]:
    """A column with a value that its type lacks goes as text, for the sink to take or reject."""
    for start in range(0, len(rows), 10_000):
        arrays, fields = [], []
        for each in schema:
            text = pa.array([row.get(each.name) for row in rows[start : start + 10_000]], "string")
            typed, misfits = setu.fit(text, each.type)
            arrays.append(text if misfits else typed)
            fields.append(setu.text_fallback(each) if misfits else each)
        yield setu.Batch(pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields)))
