"""Plans a schema for its own engine: the source's statements, but for the columns that change."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from setu_migrate.schema.model import Definition, Schema, Table
from setu_migrate.schema.overrides import Place
from setu_migrate.schema.plan import Engine, Name, Step, TableCopy
from setu_migrate.schema.probe import Probe, has_zero_date, refuse_zero_keys
from setu_migrate.schema.report import Report
from setu_migrate.schema.words import Words, words

_Edit = Callable[[Words], tuple[int, int, str]]
"""From a column's definition: where in the statement to put what."""


def plan(
    schema: Schema, probe: Probe, given: Mapping[Place, str], report: Report
) -> tuple[list[Definition], list[TableCopy]]:
    edits: dict[Name | None, list[tuple[str, _Edit]]] = defaultdict(list)
    copies = []
    for table in schema.tables:
        dates = table.columns if schema.engine == "mysql" else ()
        zero = probe.occur(table, {c.name: each for c in dates if (each := has_zero_date(c))})
        refuse_zero_keys(table, zero)
        for column in table.columns:
            if wanted := given.get((table.name, column.name)):
                retype = partial(_retyped, schema.engine, column.declared, wanted)
                for name in (table.name, *table.children):
                    edits[name].append((column.name, retype))
            if column.name in zero and not column.nullable:
                report.note(f"{table.name}.{column.name}", "may be NULL, for its zero dates")
                edits[table.name].append((column.name, _nullable))
        as_stored = schema.engine == "sqlite" and _is_irregular(table, probe)
        copy = table.copy_to(table.name)
        copies.append(replace(copy, zero_dates=tuple(sorted(zero)), as_stored=as_stored))
    definitions = [
        replace(each, step=_edited(schema.engine, each.step, edits[each.step.table]))
        if each.step.kind in ("table", "partition")
        else each
        for each in schema.definitions
    ]
    return definitions, copies


def _is_irregular(table: Table, probe: Probe) -> bool:
    """Whether a SQLite table has rows that a copy may set aside, though SQLite holds them."""
    names = (probe.sql.quote(column.name) for column in table.columns if not column.generated)
    kinds = "count(DISTINCT nullif(replace(typeof({}), 'real', 'integer'), 'null'))"
    classes = {name: kinds.format(name) for name in names}
    mixed = any(count > 1 for count in probe.totals(table, classes).values())
    return mixed or any(probe.has_orphans(table, key) for key in table.foreign_keys)


def _edited(engine: Engine, step: Step, edits: list[tuple[str, _Edit]]) -> Step:
    statement = step.sql[0]
    for column, edit in edits:
        elements = words(engine, statement).group().items()
        if element := next((each for each in elements if each[0].name == column), None):
            start, end, text = edit(element)
            statement = statement[:start] + text + statement[end:]
    return replace(step, sql=(statement, *step.sql[1:]))


def _retyped(engine: Engine, declared: str, wanted: str, column: Words) -> tuple[int, int, str]:
    at = 1 + len(words(engine, declared))
    if engine == "mysql":
        at += 3 * (column.key(at) == "CHARACTER")
        at += 2 * (column.key(at) == "COLLATE")
    return column[0].end, column[at - 1].end, f" {wanted}"


def _nullable(column: Words) -> tuple[int, int, str]:
    at = column.find("NOT NULL") or 0
    return column[at - 2].start, column[at - 1].end, "NULL"
