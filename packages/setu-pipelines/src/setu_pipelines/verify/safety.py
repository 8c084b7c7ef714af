"""What stands in the way of a repair, which must never destroy a right row or a history."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import setu
from setu_pipelines.verify.comparison import Comparison
from setu_pipelines.verify.findings import Finding
from setu_pipelines.verify.results import StreamResult


def why_no_write(comparison: Comparison, result: StreamResult) -> str | None:
    """A reason to write nothing at all."""
    expected, history, target = comparison.expected, comparison.history, comparison.target
    last, mode, name = expected.last_run, expected.options.mode, comparison.plan.location
    if comparison.plan.new_files:
        return (
            "a file's rows land only with its record; run the copy, if need be with --full-refresh"
        )
    if target.source is None:
        return None
    if history.only_other:
        return f"only {history.other} has written to {name}; verify that, or run this copy first"
    if changed := expected.changed() or _changed_column(comparison):
        return (
            f"{name} was written with {changed}; verify with what the last run had, "
            "or run the copy with --full-refresh"
        )
    if history.mode and history.mode != mode and "scd2" in (history.mode, mode):
        return f"{name} was written with --mode {history.mode}; verify with that"
    if target.valid_to and (expected.run.cdc or (last and last.cdc)):
        return (
            f"a version written now would hide those that the log has yet to bring to {name}; "
            "run the copy, and if rows still differ add --full-refresh, which keeps the history"
        )
    if history.mode is None and target.versioned and not target.valid_to:
        return f"{name} may be a history; verify with --mode scd2, or run the copy"
    unlike = result.rows_source and 0 < result.rows_target == result.extra + result.different
    if history.mode is None and unlike:
        return f"no row is equal, so {name} may be another source's copy; if not, run the copy"
    if last and not last.finished:
        return f"run {last.run_id} is unfinished; give its command again first"
    if last and last.landing_table:
        return f"{name} is a landing table, whose readers remove its rows"
    return None


def _changed_column(comparison: Comparison) -> str | None:
    """Without a checkpoint, history still shows a column that steps made in another way."""
    earlier = comparison.history.lineage or {}
    for name, now in comparison.plan.lineage.items():
        if (then := earlier.get(name)) and not (then["unchanged"] and now.unchanged):
            return f"steps for {name} that cannot be told to be these"
    return None


def why_append_only(comparison: Comparison) -> str | None:
    """A reason to add the rows that are missing, and change none."""
    history = comparison.history
    if history.mode:
        appended = history.mode == "append" and not history.mirrors
    else:
        appended = comparison.expected.options.mode == "append"
    if appended:
        return "an append keeps every row that it has brought; copy with --mode merge for a mirror"
    if history.other and not comparison.enforced and not comparison.target.valid_to:
        return f"{history.other} also writes there"
    return None


def would_repeat_rows(comparison: Comparison, findings: Mapping[str, Finding]) -> bool:
    """With no key, a row that was written before a column was added is both missing and extra."""
    columns = comparison.columns
    if columns.key:
        return False
    if any(pair.theirs is None for pair in columns.pairs.values()):
        return True
    extra = [row for finding in findings.values() for row in finding.theirs]
    empty = {name for row in extra for name, value in columns.values(row).items() if value is None}
    filled = [name for name in columns.names if name not in empty]
    stored = {columns.part(row, filled) for row in extra}
    return any(columns.part(row, filled) in stored for f in findings.values() for row in f.ours)


def why_no_delete(comparison: Comparison, result: StreamResult) -> str | None:
    """A reason not to delete the rows that the source lacks."""
    expected, history = comparison.expected, comparison.history
    mode = history.mode if not history.mirrors else expected.options.mode
    # The mode that a first copy takes by default is no sign that the target keeps more.
    keeps = not history.mirrors or mode == "upsert" or (mode == "append" and history.mode is None)
    reasons = {
        "a filter leaves source rows out": expected.filtered,
        "a limit leaves source rows out": expected.limited,
        "a copy with a cursor keeps the rows that have left its source": expected.options.cursor,
        "a bookmark keeps the rows that have left its source": comparison.plan.incremental,
        f"--mode {mode} keeps the rows that have left its source": keeps,
        f"{history.other} also writes there": history.other,
        "a quarantined row's key is unknown": comparison.keys_unknown,
        "the source is empty; add --allow-empty if that is right": not (
            result.rows_source or expected.options.allow_empty
        ),
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def why_not_by_key(
    comparison: Comparison, findings: Mapping[str, Finding] | None, deletes: bool
) -> str | None:
    """A write by key reaches every row with that key, so it must name only one that is right."""
    columns, target = comparison.columns, comparison.target
    remedy = f"{', '.join(columns.key)} does not identify a row; give a --key that does"
    history = comparison.history
    upserted = history.mode in setu.KEYED_MODES and set(history.key) == set(columns.key)
    if comparison.enforced or comparison.one_per_key or upserted:
        return None
    if not deletes and target.stream.key and not target.valid_to:
        return remedy
    if comparison.expected.unique:
        return None
    if findings is None:
        return "too much differs to check that the key is unique; copy it again"
    rows = comparison.our_rows(findings)
    counts = Counter(key for data in rows for key in columns.keys(data, True).to_pylist())
    return remedy if max(counts.values(), default=0) > 1 else None
