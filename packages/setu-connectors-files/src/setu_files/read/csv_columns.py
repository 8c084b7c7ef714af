"""The type of each column of some CSV files, and how each file's spelling of it is read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

import pyarrow as pa

import setu
from setu_files.read import shapes
from setu_files.read.conversion import declare
from setu_files.read.csv_scan import CsvFile
from setu_files.read.decisions import (
    ColumnProfile,
    Decision,
    decide,
    is_plain_text,
    proven_marks,
    wider,
)
from setu_files.sources import CsvConfig

Columns = Mapping[str, int]
"""A file's columns by their name in the table."""
Decisions = dict[str, Decision]
_HOLDS_EMPTY = 'holds "", the empty string'


def decide_columns(
    files: Sequence[CsvFile], columns: Sequence[Columns], config: CsvConfig, cells: bool
) -> tuple[Decisions, list[Decisions]]:
    """For the table, and for each file. A file that shows no decimal mark takes the one of the
    files with its delimiter, and one that leaves a doubt is read as all of them together are."""
    shared = _infer(files, columns, config, cells, set())
    if len(files) == 1:
        table = declare(shared, config, files[0].content)
        return table, [table]
    habits: defaultdict[str, set[str]] = defaultdict(set)
    for file in () if cells else files:
        habits[file.layout.dialect.delimiter] |= proven_marks(file.profiles)
    own = [
        _infer([file], [names], config, cells, habits[file.layout.dialect.delimiter])
        for file, names in zip(files, columns, strict=True)
    ]
    chosen: list[Decisions] = [{} for _ in files]
    for name, whole in shared.items():
        profiles = {i: files[i].profiles[c[name]] for i, c in enumerate(columns) if name in c}
        each = {
            index: whole if own[index][name].is_text else own[index][name]
            for index, profile in profiles.items()
            if profile.seen
        }
        if field := _common_type(whole, list(each.values()), list(profiles.values())):
            some = next(iter(each.values())) if whole.is_text else whole
            shared[name] = replace(some, field=field)
            for index, decision in each.items():
                chosen[index][name] = replace(decision, field=field)
        elif not whole.is_text:
            shared[name] = whole.as_text("stays text, as the files write it in different ways")
    table = declare(shared, config, files[0].content)
    for index, names in enumerate(columns):
        for name in names:
            if table[name] is not shared[name]:
                chosen[index][name] = _in_own_spelling(table[name], own[index][name], config)
    return table, [table | each for each in chosen]


def _common_type(
    whole: Decision, decisions: Sequence[Decision], profiles: Sequence[ColumnProfile]
) -> pa.Field | None:
    if not decisions or is_plain_text(field := reduce(wider, (each.field for each in decisions))):
        return None
    seen = [shape for profile in profiles for shape in profile.seen]
    if getattr(field.type, "unit", "") == "ns" and any("far" in shape.flags for shape in seen):
        return None
    if max(shape.whole for shape in seen) + getattr(field.type, "scale", 0) > 38:
        return setu.column(whole.field.name, pa.string(), logical="decimal")
    return field


def _in_own_spelling(declared: Decision, own: Decision, config: CsvConfig) -> Decision:
    if own.doubt or config.decimal_mark:
        return declared
    return replace(declared, mark=own.mark, date_formats=own.date_formats + declared.date_formats)


def _infer(
    files: Sequence[CsvFile],
    columns: Sequence[Columns],
    config: CsvConfig,
    cells: bool,
    habit: set[str],
) -> Decisions:
    """`habit` holds the decimal marks to go by, if these files prove none."""
    profiles: dict[str, ColumnProfile] = {}
    reasons: dict[str, str] = {}
    """Why a column is text, whatever it holds."""
    for file, names in zip(files, columns, strict=True):
        for name, index in names.items():
            profiles[name] = profiles.get(name, ColumnProfile()).merge(file.profiles[index])
            if index in file.layout.quoted:
                reasons.setdefault(name, "is stored as text" if cells else "is always in quotes")
            if file.layout.minimal_quoting and shapes.EMPTY in file.profiles[index].seen:
                reasons[name] = _HOLDS_EMPTY
    # A sheet's numbers are written out with a point, whatever its text cells show.
    proven = set() if cells else proven_marks(profiles.values())
    # Semicolons are the habit of places where 1.234 is a thousand and more.
    abroad = any(file.layout.dialect.delimiter == ";" for file in files)
    listlike = len(proven) == 2 and not (abroad or config.decimal_mark)  # 1,2 beside 3.45
    marks, decisions = proven or habit, {}
    for name, profile in profiles.items():
        commas = any("," in value for value in profile.seen.values())
        likely = None if abroad or commas or (habit and not proven) else shapes.POINT
        decision = decide(name, profile, config, min(marks) if len(marks) == 1 else likely)
        kind, why = decision.field.type, reasons.get(name)
        if decision.is_text:
            pass
        elif why == _HOLDS_EMPTY:
            advice = "if that means no value, give its type with the option types"
            decision = decision.as_text(f"stays text, as it {why}; {advice}")
        elif why and not pa.types.is_temporal(kind):
            word = (
                "boolean" if kind == pa.bool_() else "integer" if kind == pa.int64() else "decimal"
            )
            warning = f"stays text, as it {why}; give types={name}:decimal"
            note = f"{name}: text, as it {why}"
            decision = decision.as_text(warning if pa.types.is_decimal(kind) else None)
            decision = replace(decision, note=None if decision.warning else note, also=word)
        elif decision.mark == shapes.COMMA and listlike:
            advice = f"if its commas are decimal marks too, give types={name}:decimal"
            decision = decision.as_text(f"stays text, as others have decimal points; {advice}")
        decisions[name] = decision
    return decisions
