"""Fits another engine's column types to MySQL's limits on keys, rows and numbers."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

import setu
from setu_migrate.schema.column_types import related, with_types
from setu_migrate.schema.model import Column, Kind, Table, Type
from setu_migrate.schema.overrides import Place
from setu_migrate.schema.probe import Probe
from setu_migrate.schema.report import Report

KEY_BYTES, _ROW_BYTES = 3072, 65_000
_BYTES = {"uuid": 144, "decimal": 30, "enum": 2}


def is_long(type: Type) -> bool:
    """Whether it is a TEXT or a BLOB, of which an index can hold only the start."""
    return type.kind in ("text", "binary", "decimal", "other", "json") and not type.size


def is_long_expression(type: Type) -> bool:
    """Whether an expression of this type is a TEXT or a BLOB, though a column would not be."""
    return type.kind in ("text", "binary") and (type.size or 0) > 512


def width(type: Type) -> int:
    """The most bytes that a value takes in a key or a row."""
    if is_long(type):
        return KEY_BYTES + 1
    if type.kind in ("text", "binary"):
        return (type.size or 0) * (4 if type.kind == "text" else 1)
    return _BYTES.get(type.kind, 8)


def share(types: Sequence[Type]) -> int | None:
    """The bytes that each of a key's wide parts may have. None if they all fit."""
    widths, left = sorted(map(width, types)), KEY_BYTES
    for at, each in enumerate(widths):
        if each > (most := left // (len(widths) - at)):
            return most
        left -= each
    return None


def fit(
    tables: Sequence[Table], given: Collection[Place], probe: Probe, report: Report
) -> list[Table]:
    types = {(table.name, column.name): column.type for table in tables for column in table.columns}
    for table in tables:
        for column in (each for each in table.columns if (table.name, each.name) not in given):
            types[table.name, column.name] = _value(table, column, probe, report)
    by_name, groups = {table.name: table for table in tables}, related(tables)
    group_of = {place: group for group in groups for place in group}
    keyed = set(group_of)
    for table in tables:
        keys = [(i.columns, i.kind == "primary key") for i in table.indexes if i.kind != "index"]
        for columns, primary in [*keys, *((key.columns, True) for key in table.foreign_keys)]:
            places = [(table.name, name) for name in columns]
            keyed.update(places)
            needed = primary or all(place in group_of for place in places)
            most = share([types[place] for place in places])
            for place in (p for p in places if most and width(types[p]) > most and p not in given):
                type = types[place]
                if type.size and not needed:
                    continue  # its unique key holds a hash instead
                kind: Kind = "binary" if type.kind == "binary" else "text"
                size = (most or 0) // (1 if kind == "binary" else 4)
                group = [each for each in group_of.get(place, [place]) if each not in given]
                if not any(_is_longer(by_name[t], name, size, probe) for t, name in group):
                    for each in (each for each in group if width(types[each]) > (most or 0)):
                        types[each] = Type(kind, size, ignores_case=type.ignores_case)
                elif needed:
                    raise setu.ConfigError(
                        f"{table.name}.{place[1]} is part of a key, and holds values longer than "
                        f"the {size} characters that MySQL allows there; shorten them in the source"
                    )
    for table in tables:
        _fit_row(table, types, {*keyed, *given})
        for column in table.columns:
            type = types[table.name, column.name]
            if type.kind in ("text", "binary") and type.size and type.size != column.type.size:
                report.note(
                    f"{table.name}.{column.name}",
                    f"is limited to a length of {type.size} by its key",
                )
    return list(with_types(tables, types))


def _value(table: Table, column: Column, probe: Probe, report: Report) -> Type:
    type, label = column.type, f"{table.name}.{column.name}"
    if type.kind == "enum" and any(
        e != e.rstrip(" ") or len(e) > 255 or max(e, default="") > "\uffff" for e in type.labels
    ):
        return replace(type, kind="text", size=max(map(len, type.labels)))
    if type.kind != "decimal" or (type.size and type.size <= 65 and (type.scale or 0) <= 30):
        return type
    name = probe.sql.quote(column.name)
    beyond = f"abs({name}) >= 1e35 OR {name} <> round({name}, 30)"
    if probe.sql.engine == "sqlite":
        size = f"abs({name} + 0.0)"
        beyond = f"{size} >= 1e35 OR {size} BETWEEN 1e-308 AND 1e-13 OR length({name}) > 31"
    if probe.occur(table, {label: beyond}):
        report.note(label, "is kept as text, since MySQL's decimals cannot hold all its values")
        return Type("decimal")
    return Type("decimal", 65, 30)


def _is_longer(table: Table, column: str, size: int, probe: Probe) -> bool:
    name = probe.sql.quote(column)
    text = name if table.column(column).type.kind == "binary" else f"CAST({name} AS text)"
    return bool(probe.occur(table, {column: f"length({text}) > {size}"}))


def _fit_row(table: Table, types: dict[Place, Type], fixed: Collection[Place]) -> None:
    """The longest VARCHARs become TEXT, which is kept outside the row, until the row fits."""
    places = [(table.name, column.name) for column in table.columns]
    widths = {place: 12 if is_long(types[place]) else width(types[place]) + 2 for place in places}
    for place in sorted(places, key=lambda place: -widths[place]):
        type = types[place]
        loose = place not in fixed or widths[place] > KEY_BYTES
        if sum(widths.values()) > _ROW_BYTES and type.kind == "text" and type.size and loose:
            types[place], widths[place] = replace(type, size=None, limit=type.size), 12
