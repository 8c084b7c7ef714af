"""Repairing a target. Nothing is deleted unless the whole source was read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import pyarrow as pa

import setu
from setu_pipelines.rows import InMemorySource
from setu_pipelines.verify.comparison import Comparison
from setu_pipelines.verify.findings import Differences, Finding
from setu_pipelines.verify.safety import (
    why_append_only,
    why_no_delete,
    why_no_write,
    why_not_by_key,
    would_repeat_rows,
)


class _NoQuarantine:
    """A row that is refused stays a difference, which the comparison afterwards reports."""

    def keep(self, log: setu.RejectLog) -> None:
        pass


def repair(comparison: Comparison, differences: Differences, host: setu.Host) -> bool:
    """False if nothing could be tried. What stands in the way goes in the result's notices."""
    expected, result, findings = comparison.expected, differences.result, differences.findings
    host = replace(host, quarantine=_NoQuarantine())
    kept = why_no_delete(comparison, result)
    why = why_no_write(comparison, result)
    if why is None and result.differences == comparison.unconverted:
        why = "the rows cannot be read or converted; mend them in the source, or the pipeline"
    elif why is None:
        keyed = comparison.columns.key and "upsert" in expected.sink.spec.modes
        only = comparison.target.source and why_append_only(comparison)
        if comparison.plan.children and (only or not keyed):
            why = _with_children(comparison, only or kept, host)
        elif only:
            why = _add_missing(comparison, differences, only, host)
        elif keyed:
            why = _by_key(comparison, differences, kept, host)
        elif not result.rows_target and not result.extra:
            why = _add_missing(comparison, differences, "", host)
        elif findings is not None and result.missing == result.differences:
            _append(comparison, findings, host)
        elif (why := _why_not_rewritten(comparison, kept)) is None:
            _copy(comparison, "overwrite", host)
    if why:
        result.notices.append(f"not repaired: {why}")
    return why is None


def _by_key(
    comparison: Comparison, differences: Differences, kept: str | None, host: setu.Host
) -> str | None:
    expected, result, findings = comparison.expected, differences.result, differences.findings
    source, sink = expected.source, expected.sink
    history = comparison.target.valid_to or expected.plan.mode == "scd2"
    if kept and result.extra:
        if result.extra + comparison.unconverted == result.differences:
            return f"extra rows are not deleted: {kept}"
        result.notices.append(f"extra rows are not deleted: {kept}")
    if why := why_not_by_key(comparison, findings, deletes=not kept):
        return why
    verbatim = source.spec.kind == sink.spec.kind and (
        source.capability(setu.VerbatimSource) is not None
    )
    if history and comparison.leaves_out:
        return f"a new version would lack {', '.join(comparison.leaves_out)}; verify every column"
    if findings is not None and sink.spec.changes and not verbatim:
        changes = _changes(comparison, findings, deletes=not kept)
        expected.amend(changes, comparison.columns.key, "scd2" if history else "merge", host)
    elif history and kept and not (expected.filtered or expected.limited):
        return "too much differs to repair; copy it again with --mode scd2"
    else:  # these modes leave a row that is equal alone
        try:
            _copy(comparison, "scd2" if history else "upsert" if kept else "merge", host)
        except setu.ConstraintError as error:
            if history or kept:
                return str(error.args[0])
            result.notices.append(f"extra rows are not deleted: {error.args[0]}")
            _copy(comparison, "upsert", host)
    return None


def _with_children(comparison: Comparison, kept: str | None, host: setu.Host) -> str | None:
    """A parent that is added again would meet, or disown, the children that it has left there."""
    if why := kept or _why_not_whole(comparison, None):
        return f"child tables are repaired by key or written again whole, and {why}"
    _copy(comparison, "overwrite", host)
    return None


def _add_missing(
    comparison: Comparison, differences: Differences, only: str, host: setu.Host
) -> str | None:
    """Append the rows whose keys the target lacks. `only` says why the rest are left."""
    result, findings = differences.result, differences.findings
    if not result.rows_target and not result.extra and not comparison.expected.options.cursor:
        _copy(comparison, "append", host)
        return None
    if findings is None:
        return "too much differs to repair; copy it again with --full-refresh"
    if result.extra and would_repeat_rows(comparison, findings):
        return "the rows lack a column, and would be added twice; copy again with --full-refresh"
    absent = {key: finding for key, finding in findings.items() if not finding.theirs}
    if not absent:
        return only
    if len(absent) < len(findings):
        result.notices.append(f"no row is changed or deleted: {only}")
    if comparison.expected.options.cursor:
        result.notices.append("rows that the cursor has yet to bring are left to the next run")
    _append(comparison, absent, host)
    return None


def _why_not_rewritten(comparison: Comparison, partial: str | None) -> str | None:
    """A destination without keyed modes, such as a file, can only be written again whole."""
    if "upsert" in comparison.expected.sink.spec.modes:
        return "a row cannot be changed or deleted without a key; give --key COLUMN"
    return _why_not_whole(comparison, partial)


def _why_not_whole(comparison: Comparison, partial: str | None) -> str | None:
    if "overwrite" not in comparison.expected.sink.spec.modes:
        return "this destination can only add rows"
    paired = {pair.theirs for pair in comparison.columns.pairs.values()}
    paired |= set(comparison.plan.target.schema.names)
    paired |= {"_setu_id"} if comparison.plan.children else set()
    if own := [name for name in comparison.target.stream.schema.names if name not in paired]:
        return f"writing the target again would lose its column {', '.join(own)}"
    if comparison.unconverted:
        partial = partial or "some source rows cannot be read or converted"
    return partial and f"the target would be written again whole, and {partial}"


def _changes(
    comparison: Comparison, findings: Mapping[str, Finding], deletes: bool
) -> Iterator[setu.Batch]:
    """Deletes go first: a key that the target repeats is deleted, and then written once."""
    columns, schema = comparison.columns, comparison.plan.target.schema
    surplus = (f for f in findings.values() if sum(f.theirs.values()) > sum(f.ours.values()))
    gone = {finding.key for finding in surplus}
    # Read before anything is written, so that a source that fails deletes nothing.
    wanted = [key for key, finding in findings.items() if finding.ours or deletes]
    rows = list(comparison.our_rows(wanted))
    if gone and deletes:
        values = [columns.values(key) for key in gone]
        keys = {
            name: columns.typed(name, pa.array([each[name] for each in values], pa.string()))
            for name in columns.key
        }
        known = pa.record_batch(keys).drop_null()
        arrays = [known[f.name] if f.name in keys else pa.nulls(len(known), f.type) for f in schema]
        yield _operations(pa.record_batch(arrays, schema=schema), setu.Operation.DELETE)
    if rows and comparison.one_per_key and (cursor := comparison.expected.cursor):
        table = pa.Table.from_batches(rows).sort_by(cursor)
        rows = table.filter(table[cursor].is_null()).to_batches()
        rows += table.filter(table[cursor].is_valid()).to_batches()
    for data in rows:
        known = pa.table({"row": pa.arange(0, len(data))} | {f"_{n}": data[n] for n in columns.key})
        data = data.take(known.drop_null()["row"].combine_chunks())
        yield _operations(data, setu.Operation.UPDATE)


def _operations(data: pa.RecordBatch, operation: setu.Operation) -> setu.Batch:
    return setu.Batch(data, operations=pa.repeat(pa.scalar(operation.value, pa.int8()), len(data)))


def _append(comparison: Comparison, findings: Mapping[str, Finding], host: setu.Host) -> None:
    owed = Counter({row: n for finding in findings.values() for row, n in finding.ours.items()})

    def missing() -> Iterator[setu.Batch]:
        left = owed.copy()
        for data in comparison.our_rows(findings, delivered=comparison.plan.mode == "append"):
            taken = []
            for row in comparison.columns.rows(data, True).to_pylist():
                left[row] -= 1
                taken.append(left[row] >= 0)
            yield setu.Batch(data.filter(pa.array(taken, pa.bool_())))

    _copy(comparison, "append", host, missing)


def _copy(
    comparison: Comparison,
    mode: setu.Mode,
    host: setu.Host,
    rows: Callable[[], Iterator[setu.Batch]] | None = None,
) -> None:
    """Copy the source, or just `rows`, which are shaped. The copy's checkpoints stay."""
    expected, plan = comparison.expected, comparison.plan
    source, settings = expected.source, expected.options
    key = plan.target.key if mode == "append" else comparison.columns.key
    settings = replace(settings, mode=mode, cursor=None, lookback=None, key=key, repairing=True)
    name = plan.source.qualified_name
    if rows:
        held = replace(plan.target, name=plan.source.name, namespace=plan.source.namespace)
        source = setu.ConfiguredSource(source.spec, source.config, InMemorySource(held, rows))
        settings = replace(settings, steps=(), query=None, sensitive=())
    options = setu.Options(
        streams={name: settings},
        prefix=expected.run.prefix,
        name=f"repair of {plan.state_key} as {plan.shape}",
        restart=True,
    )
    with expected.claimed(host, unmoved=mode == "append") as claim:
        options = replace(options, claim=claim) if mode in setu.KEYED_MODES else options
        setu.copy(source, expected.sink, options, host)
