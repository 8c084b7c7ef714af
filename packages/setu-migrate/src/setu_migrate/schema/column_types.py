"""Chooses the type of each column in another engine, so that related columns still match."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from setu_migrate.schema.model import Column, Table, Type
from setu_migrate.schema.overrides import Place
from setu_migrate.schema.plan import Engine
from setu_migrate.schema.probe import Probe
from setu_migrate.schema.report import Report

_UNSIGNED = Type("integer", 64, unsigned=True)


def related(tables: Sequence[Table]) -> list[list[Place]]:
    """The sets of columns that foreign keys join."""
    groups: dict[Place, list[Place]] = {}
    for table in tables:
        for key in table.foreign_keys:
            for own, theirs in zip(key.columns, key.parent_columns, strict=True):
                sides = (key.parent, theirs), (table.name, own)
                joined = [*dict.fromkeys(p for side in sides for p in groups.get(side, [side]))]
                groups.update(dict.fromkeys(joined, joined))
    return [group for place, group in groups.items() if place == group[0]]


def choose(
    tables: Sequence[Table], target: Engine, probe: Probe, report: Report
) -> dict[Place, Type]:
    by_name = {table.name: table for table in tables}
    columns = {(table.name, column.name): column for table in tables for column in table.columns}
    types = {place: column.type for place, column in columns.items()}
    groups = related(tables)
    grouped = {place for group in groups for place in group}
    for group in [*groups, *([place] for place in columns if place not in grouped)]:
        shared = _shared([types[place] for place in group], target)
        is_id = len(group) > 1 or columns[group[0]].identity
        if shared == _UNSIGNED and is_id and target != "mysql":
            (table, name), *_ = group  # the parent, whose values the others take
            beyond = f"max({probe.sql.quote(name)}) > {2**63 - 1}"
            if not probe.totals(by_name[table], {name: beyond})[name]:
                shared = Type("integer", 64)
        if shared and shared.kind == "enum" and not shared.name:
            shared = replace(shared, name=f"{group[0][0].name}_{group[0][1]}")
        types.update(dict.fromkeys(group, shared) if shared else {})
    for place, column in columns.items():
        types[place] = _held(types[place], target)
        if change := _change(column, types[place], target):
            report.note(f"{place[0]}.{place[1]}", change)
    return types


def _shared(types: list[Type], target: Engine) -> Type | None:
    known = [type for type in types if type.kind != "unknown"]
    kinds = {type.kind for type in known}
    if len({*known}) == 1 or (kinds == {"enum"} and len({type.labels for type in known}) == 1):
        return known[0]
    if padded := [type for type in known if type.padded]:
        return replace(padded[0], size=max(type.size or 0 for type in known))
    numbers = [type for type in known if type.kind == "integer"]
    if kinds == {"integer", "boolean"} or (kinds == {"integer"} and target == "mysql"):
        return max(numbers, key=lambda type: (type.size, type.unsigned))
    return Type("text") if "enum" in kinds and kinds <= {"enum", "text"} else None


def _held(type: Type, target: Engine) -> Type:
    if type == _UNSIGNED and target != "mysql":
        return Type("decimal", 20, 0, unsigned=True)
    return Type("text") if type.kind == "unknown" else type


def _change(column: Column, type: Type, target: Engine) -> str | None:
    if type.kind in ("other", "set") or (type.kind, target) == ("duration", "sqlite"):
        return f"is {column.declared}, and is kept as its text"
    if type.kind == "binary" and type.name:
        return f"is {column.declared}, and is kept as MySQL's bytes"
    return None


def with_types(tables: Sequence[Table], types: Mapping[Place, Type]) -> Iterator[Table]:
    for table in tables:
        columns = (replace(each, type=types[table.name, each.name]) for each in table.columns)
        yield replace(table, columns=tuple(columns))
