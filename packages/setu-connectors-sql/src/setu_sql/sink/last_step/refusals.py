"""Staged rows that their target cannot take: those with no parent, or with a key that is taken."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

import pyarrow as pa

import setu
from setu_sql import messages
from setu_sql.schema import Column
from setu_sql.sink.last_step.ending import Ending
from setu_sql.sink.last_step.group import Group
from setu_sql.sink.last_step.moved_values import Move

_MOST_ROWS, _MOST_GENERATIONS = 100_000, 1000
_FEW = 1000
"""So few staged rows are looked up one by one, which spares a scan of their parents."""


@dataclass(frozen=True)
class Fault:
    """`where` holds for the faulty rows of staging, which is `setu_c`, by their `columns` alone."""

    columns: tuple[str, ...]
    where: str
    reason: str


def has_taken_keys(group: Group, ending: Ending) -> bool:
    faults = _taken_keys(ending, ())
    return any(group.has_any(f"{ending.staged_rows} setu_c WHERE {f.where}") for f in faults)


def refuse(
    group: Group, moves: Mapping[Ending, Sequence[Move]]
) -> dict[Ending, list[setu.Rejected]]:
    """Take them out of staging, and then the rows that referred to them.

    Rows that are to replace a table's have no quarantine: one of them stops the run.
    """
    refused: dict[Ending, list[setu.Rejected]] = {e: [] for e in group.endings if e.brings_rows}
    for _ in range(_MOST_GENERATIONS):
        last = None
        for ending, rejects in refused.items() if group.keys else ():
            few = not ending.replaces and group.count(f"{ending.staged_rows} LIMIT {_FEW}") < _FEW
            group.session.tune_joins(few and not any(each.deletes for each in refused))
            for fault in _faults(group, ending, moves[ending]):
                rows = f"{ending.staged_rows} setu_c WHERE {fault.where}"
                if not (count := group.count(rows)):
                    continue
                last = ending, fault
                if ending.replaces or len(rejects) + count > _MOST_ROWS:
                    raise _stop(ending, fault, f"{count:,} of the new rows")
                rejects += _take_out(ending, fault)
        if last is None:
            return refused
    assert last
    raise _stop(*last, f"a chain of over {_MOST_GENERATIONS:,} new rows")


def _stop(ending: Ending, fault: Fault, rows: str) -> setu.ConstraintError:
    return setu.ConstraintError(
        f"{ending.table.name} cannot take {rows} ({fault.reason}), so the old rows stay; "
        "copy the rows that they refer to as well, or mend them"
    )


def _faults(group: Group, ending: Ending, moves: Sequence[Move]) -> Iterator[Fault]:
    if not ending.replaces:
        yield from _taken_keys(ending, moves)
    for key in group.keys_from(ending):
        whole_rows = ending.replaces or not ending.key
        if key.readable and (whole_rows or ending.brings(key.columns)):
            yield Fault(key.columns, group.is_orphan(key, "setu_c"), messages.no_parent(key))


def _taken_keys(ending: Ending, moves: Sequence[Move]) -> Iterator[Fault]:
    dialect, key = ending.session.dialect, tuple(column.name for column in ending.key)

    def same(names: Sequence[str]) -> str:
        return " AND ".join(f"t.{name} = setu_c.{name}" for name in map(dialect.quote, names))

    for names in ending.other_unique_keys:
        other = f" AND NOT ({same(key)})" if key else ""
        other += f" AND NOT {ending.gives_way('t')}" * any(m.columns == names for m in moves)
        yield Fault(
            tuple(dict.fromkeys([*names, *key])),
            f"EXISTS (SELECT 1 FROM {ending.rows} t WHERE {same(names)}{other})",
            f"{', '.join(names)}: the target already has a row with this unique key",
        )
    direct = replace(ending.layout, target=replace(ending.target, staged=False))
    if direct.may_collide(ending.table) and direct.trusts_stored_keys():
        differs = dialect.differs([column for column in ending.key if column.loose])
        own = " AND ".join(f"s.{name} = t.{name}" for name in map(dialect.quote, key))
        rows = f"{ending.rows} t JOIN {ending.staged_rows} s ON {own}"
        where = f"EXISTS (SELECT 1 FROM {rows} WHERE {same(key)} AND {differs})"
        yield Fault(key, where, messages.other_spelling(key))


def _take_out(ending: Ending, fault: Fault) -> list[setu.Rejected]:
    """By way of a temporary table, since the fault's condition may read staging too."""
    session, dialect, staging = ending.session, ending.session.dialect, ending.staged_rows
    columns = [column for column in ending.table.columns if column.name in fault.columns]
    faulty = ending.scratch(fault.columns, columns).quoted
    names = dialect.names(column.name for column in columns)
    found = f"SELECT {names} FROM {staging} setu_c WHERE {fault.where}"
    session.run(dialect.insert(faulty, names, found))
    where = f"({names}) IN (SELECT {names} FROM {faulty})"
    rows = _read(ending, where)
    if ending.removes_keys:
        ending.spare(where)
    session.run(f"DELETE FROM {staging} WHERE {where}")
    return [setu.Rejected(row, (fault.reason,), "write") for row in rows]


def _read(ending: Ending, where: str) -> list[dict[str, str | None]]:
    """Each row, less the columns whose values a driver may change. A replay reads those anew."""
    session, schema = ending.session, ending.target.stream.schema

    def select(fields: Sequence[pa.Field]) -> list[dict[str, str | None]]:
        columns: list[Column] = [ending.matched[field.name] for field in fields]
        names = ", ".join([*(session.dialect.quote(column.name) for column in columns), "1"])
        rows = session.run(f"SELECT {names} FROM {ending.staged_rows} WHERE {where}")
        texts = {f.name: _texts(f, [row[n] for row in rows]) for n, f in enumerate(fields)}
        return [{name: each[n] for name, each in texts.items() if each} for n in range(len(rows))]

    fields = [field for field in schema if field.name in ending.matched and _is_plain(field)]
    try:
        return select(fields)
    except session.dialect.decode_errors:
        return select([field for field in fields if not pa.types.is_temporal(field.type)])


def _is_plain(field: pa.Field) -> bool:
    kind, types = field.type, pa.types
    lossy = types.is_nested(kind) or types.is_duration(kind) or types.is_interval(kind)
    return not (lossy or types.is_float32(kind) or setu.logical_type(field) == "json")


def _texts(field: pa.Field, values: Sequence[Any]) -> list[str | None] | None:
    if setu.is_text(field.type) and not all(isinstance(v, str | UUID | None) for v in values):
        return None
    data = setu.from_rows([{field.name: value} for value in values], pa.schema([field]))
    exact = data.schema.field(0).type == field.type
    return list(setu.to_text(data.column(0)).to_pylist()) if exact else None
