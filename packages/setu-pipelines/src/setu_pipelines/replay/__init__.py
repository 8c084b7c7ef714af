"""Landing quarantined rows, once, after the data, the target or the pipeline has been mended."""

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
from setu_pipelines.documents.checking import explained, prepare
from setu_pipelines.documents.definition import Definition
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.history import pipeline_of
from setu_pipelines.recording import unasked_rejects
from setu_pipelines.replay.overwriting import OVERWRITTEN, contested
from setu_pipelines.replay.recovering import Row, recover
from setu_pipelines.rows import HeldRows
from setu_pipelines.running import RunRequest, connected, run_between
from setu_pipelines.store import rejects
from setu_pipelines.store.database import Database
from setu_pipelines.store.lazy import LazyCheckpoints
from setu_pipelines.store.runs import run_of_copy
from setu_pipelines.workspace import Workspace

LOT = 20_000
"""The most rejects that are held in memory at once."""
_MIRRORS = "overwrite", "merge", "scd2"
_MODES: dict[str, setu.Mode] = {"overwrite": "append", "merge": "upsert"}


@dataclass(frozen=True, kw_only=True)
class Replay:
    """Which open rejects to replay, and what history cannot supply."""

    run_id: str | None = None
    pipeline: str | None = None
    stream: str | None = None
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


def replay_rejects(
    workspace: Workspace, replay: Replay, request: RunRequest | None = None
) -> Replayed:
    """Each lot of rejects is a copy with its own run id, which is noted on them beforehand.

    So a replay that died after its commit is a no-op when given again.
    """
    database, outcome = workspace.database, Replayed()
    wanted: dict[str, Any] = {"pipeline": replay.pipeline, "stream": replay.stream}
    wanted |= {k: v for k, v in rejects.of_run(database, replay.run_id).items() if v}
    with database.lock("replay") as alone:
        if not alone:
            raise setu.AlreadyRunningError("another replay is running; wait for it to end")
        by = "flow", "edition", "replay", "confirmed"
        groups = rejects.count_rejects(database, *by, status="open", **wanted)
        # An unfinished lot goes first, as a new one would be taken for its resumption.
        for group in sorted(groups, key=lambda group: not group["replay"]):
            count = group.pop("rows")
            if group["flow"].startswith("replay-") or outcome.status == "cancelled":
                continue
            if not group["confirmed"]:
                outcome.left["their run is unfinished; give its command again"] += count
                continue
            for lot in _lots(database, group, wanted, count):
                _replay(workspace, replay, request or RunRequest(), group, lot, outcome)
                if outcome.status == "cancelled":
                    break
    if outcome.rows_set_aside and outcome.status == "succeeded":
        outcome.status = "partial"
    return outcome


def _lots(
    database: Database, group: Mapping[str, Any], wanted: Mapping[str, Any], count: int
) -> Iterator[list[rejects.Reject]]:
    """A lot that was begun stays whole. Past the first `count` lie the rows rejected again."""
    begun = group["replay"]
    chunks = rejects.in_chunks(database, **{**({} if begun else wanted), **group}, status="open")
    found = (each for each in chain.from_iterable(chunks) if each.replay == begun)
    waiting = islice(found, None if begun else count)
    while lot := list(islice(waiting, None if begun else LOT)):
        yield lot


def _replay(
    workspace: Workspace,
    replay: Replay,
    request: RunRequest,
    group: Mapping[str, Any],
    found: Sequence[rejects.Reject],
    outcome: Replayed,
) -> None:
    database, name, flow = workspace.database, found[0].stream, group["flow"]
    run = run_of_copy(database, found[-1].run_id, flow)
    recorded = next(each for each in run.streams if each["stream"] == name)
    current = replay.definition or True
    pipeline = pipeline_of(workspace, run, replay.params, replay.locations, current=current)
    replay.admit(pipeline)
    host = setu.Host(cancel=request.cancel, checkpoints=LazyCheckpoints(workspace))
    with connected(workspace, pipeline) as (source, sink), ExitStack() as stack:
        with explained(pipeline, source):
            options = pipeline.narrowed(source, [name])
            [shape] = setu.preview(source, options, rows=0)
            [rehearsal] = setu.host.expected_rows(source, sink, options, host)
        stream, settings = shape.stream, pipeline.settings_of(shape.stream)
        mode = settings.mode or recorded["mode"]
        if options.cdc and mode == "append":
            raise setu.ConfigError(
                f"{name}: a change log has no place for a late row; discard them"
            )
        # Taken before the source is read, so that no run writes a newer row in between.
        claim = _claim(stack, rehearsal, host, any_source="source" in replay.locations)
        keyed = mode in setu.KEYED_MODES
        # A file or a query may show other rows from day to day; a table loses only deleted ones.
        table = stream.type == "table" and not stream.definition
        rows, void, left = recover(
            source,
            stream,
            found,
            key=_source_key(shape, settings, replay.key),
            needed=_needed(shape, settings),
            hidden=recorded["sensitive"],
            cursor=settings.cursor,
            mirrors=mode in _MIRRORS or (table and (keyed or rehearsal.plan.mirrors)),
            upserts=keyed,
            logged=options.cdc and mode == "scd2",
            one_per_key=keyed and _is_by_key(shape, settings, replay.key),
        )
        if mode == "append" and settings.cursor and not group["replay"]:
            for reject in _pending(rehearsal, stream, found, rows):
                void.append(reject)
                del rows[reject]
        if keyed and not table:
            for reject in contested(workspace, pipeline, rehearsal, run, rows):
                left[OVERWRITTEN] += 1
                del rows[reject]
        run_id = group["replay"] or f"replay-{secrets.token_hex(6)}"
        rejects.mark(database, list(rows), replay=run_id)
        done = list(rows)
        if rows or (group["replay"] and not keyed):
            held = _held(
                stream, list(rows.values()), keyed, mode == "append" and bool(settings.cursor)
            )
            ends = setu.ConfiguredSource(source.spec, source.config, held), sink
            again = _for_replay(pipeline, settings, mode, flow, claim if keyed else None)
            if keyed:  # it is done again whole, so what an earlier try rejected is void
                earlier = {"flow": f"replay-{flow}", "status": "open"}
                rejects.change(database, earlier, status="superseded")
            elif not group["replay"]:  # the copy's own state is the judge of its masks
                setu.set_watermark(*ends, again.options, host, None)
            stats = run_between(
                workspace, again, replace(request, run_id=run_id, replay_of=flow), *ends
            )
            if stats.status == "cancelled":
                outcome.status = "cancelled"
                return
            if all(each.status == "skipped" for each in stats.streams):
                done, void, left = [each.id for each in found], [], Counter()
            outcome.rows_written += stats.rows_written
            outcome.rows_quarantined += stats.rows_quarantined
            outcome.rows_set_aside += sum(map(unasked_rejects, stats.streams, stats.plans))
    settled, asked = {*done, *void}, rehearsal.plan.validations
    outcome.rows_set_aside += sum(r.id not in settled and r.stage not in asked for r in found)
    rejects.change(database, {"flow": f"replay-{flow}"}, flow=flow, edition=group["edition"])
    rejects.mark(database, done, status="replayed")
    rejects.mark(database, void, status="superseded")
    rejects.change(database, {"replay": run_id, "status": "open"}, replay=None)
    outcome.rows_superseded += len(void)
    outcome.left += left


def _claim(
    stack: ExitStack, rehearsal: setu.host.ExpectedRows, host: setu.Host, *, any_source: bool
) -> setu.host.Claim:
    name, target = rehearsal.plan.source.qualified_name, rehearsal.plan.location
    changed = rehearsal.changed()
    if changed in ("other masks", "another mask key") or (
        changed == "another source" and not any_source
    ):
        raise setu.ConfigError(
            f"{name}: {target} was written with {changed}; replay with what the last run had, "
            "or run the copy with --full-refresh"
        )
    try:
        claim = stack.enter_context(rehearsal.claimed(host))
    except setu.AlreadyRunningError:
        raise setu.AlreadyRunningError(
            f"{name}: its copy is running, and may write a newer row than a replay has read; "
            "stop it, replay, and start it again"
        ) from None
    if (last := rehearsal.last_run) and not last.finished:
        raise setu.ConfigError(
            f"{name}: run {last.run_id} is unfinished; give its command again, and then replay"
        )
    return claim


def _pending(
    rehearsal: setu.host.ExpectedRows,
    stream: setu.Stream,
    found: Sequence[rejects.Reject],
    rows: Mapping[int, Row],
) -> list[int]:
    """Those whose source rows the next run appends, as after a restore of the destination."""
    present = {each.id: row for each in found if (row := rows.get(each.id)) and row is not each.row}
    pending = rehearsal.pending(late=False)
    batches = _batches(list(present.values()), stream.schema)
    return list(compress(present, (due for b in batches for due in pending(b.data).to_pylist())))


def _is_by_key(
    shape: setu.host.Preview, settings: setu.StreamOptions, given: Sequence[str]
) -> bool:
    """Whether source rows with one key make one row in the target."""
    own = _source_key(shape, settings, ())
    return not given or set(_source_key(shape, settings, given)) == set(own)


def _source_key(
    shape: setu.host.Preview, settings: setu.StreamOptions, given: Sequence[str]
) -> Sequence[str]:
    """A stream's `key` names target columns, which steps may have renamed; `given` names either."""
    names = shape.stream.schema.names
    origins = {name: of.sources[0] for name, of in shape.lineage.items() if len(of.sources) == 1}
    if not given:
        made_of = (shape.lineage[n].sources if n in shape.lineage else [n] for n in settings.key)
        return shape.stream.key or list(dict.fromkeys(chain.from_iterable(made_of)))
    for name in given:
        if names and name not in names and name not in origins:
            raise setu.ConfigError(f"there is no key column {name!r}; {setu.suggest(name, names)}")
    return [name if name in names else origins.get(name, name) for name in given]


def _needed(shape: setu.host.Preview, settings: setu.StreamOptions) -> set[str]:
    """The source columns that the steps read or that reach the target."""
    stream, needed = shape.stream, {name for of in shape.lineage.values() for name in of.sources}
    for step in settings.steps:
        prepared = prepare(step, stream)
        if prepared.needs_all_rows:
            raise setu.ConfigError(
                f"{shape.stream.qualified_name}: step {step.spec.kind} needs every row, so its "
                "rejects cannot land by themselves; run the whole pipeline again"
            )
        needed.update(stream.schema.names if prepared.reads is None else prepared.reads)
        stream = prepared.stream
    return needed & set(shape.stream.schema.names)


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
    flow: str,
    claim: setu.host.Claim | None,
) -> Pipeline:
    options = replace(
        pipeline.options,
        streams=(),
        name=f"replay of {flow}",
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


def _held(stream: setu.Stream, rows: list[Row], keyed: bool, keyless: bool) -> HeldRows:
    if keyed:  # several rejects may stand for one present row
        rows = list({id(row): row for row in rows}.values())
    key = () if keyless else stream.key  # as a cursor's appended target is
    offered = replace(stream, type="table", key=key, fingerprint=None, warnings=())
    offered = replace(offered, estimated_rows=len(rows))
    return HeldRows(offered, partial(_batches, rows, stream.schema))


def _batches(rows: Sequence[Row], schema: pa.Schema) -> Iterator[setu.Batch]:
    """A column with a value that its type lacks goes as text, for the runner to judge."""
    for start in range(0, len(rows), 10_000):
        arrays, fields = [], []
        for each in schema:
            text = pa.array([row.get(each.name) for row in rows[start : start + 10_000]], "string")
            typed, misfits = setu.fit(text, each.type)
            arrays.append(text if misfits else typed)
            fields.append(setu.text_fallback(each) if misfits else each)
        yield setu.Batch(pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields)))
