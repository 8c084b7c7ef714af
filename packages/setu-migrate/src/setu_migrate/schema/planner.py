"""Reads a schema from any of the engines, and plans it for any of them."""

from __future__ import annotations

from collections.abc import Mapping
from pkgutil import resolve_name

from setu_migrate.schema import alike, overrides
from setu_migrate.schema.model import Schema, Wanted
from setu_migrate.schema.mysql.privileges import permitted
from setu_migrate.schema.mysql.server import adapted
from setu_migrate.schema.plan import Engine, Plan, Step
from setu_migrate.schema.probe import Probe
from setu_migrate.schema.report import Report
from setu_migrate.schema.sql import Sql
from setu_sql.connection import Connection, rows
from setu_sql.mysql.server import Destination

_COLLATION = """
SELECT concat_ws(' ', datcollate, j ->> 'datlocale', j ->> 'daticulocale')
FROM pg_database d, to_jsonb(d) j WHERE datname = current_database()
"""


def read_schema(engine: Engine, connection: Connection, wanted: Wanted | None = None) -> Schema:
    """`wanted` chooses among the tables and views. Setu's own are never chosen."""
    # By name, since an engine's driver is optional.
    schema: Schema = resolve_name(f"setu_migrate.schema.{engine}.catalog:read")(
        connection,
        lambda name: not name.name.lower().startswith("_setu_") and (not wanted or wanted(name)),
    )
    return schema


def plan_schema(
    schema: Schema,
    source: Connection,
    engine: Engine,
    destination: Connection,
    types: Mapping[str, str] | None = None,
) -> Plan:
    """Changes neither database. `types` has a type for a `table.column`, or for a source's type."""
    given, report = overrides.resolve(schema, types or {}, engine), Report()
    probe = Probe(Sql(schema.engine), source)
    if engine == schema.engine:
        definitions, copies = alike.plan(schema, probe, given, report)
        counters = list(schema.counters)
    else:
        # By name, since sqlglot is slow to import and like databases do without it.
        target = resolve_name(f"setu_migrate.schema.{engine}.ddl:{engine.title()}Target")
        across = resolve_name("setu_migrate.schema.across:Across")(
            schema, probe, target(destination, report), given
        )
        definitions, copies, counters = across.plan()
        report.left_out += schema.native
    if engine == "mysql":
        definitions = permitted(definitions, destination, report)
        definitions = adapted(definitions, Destination.ask(destination), report)
    if schema.engine == "postgres":
        own = rows(source, _COLLATION)[0][0]
        theirs = rows(destination, _COLLATION)[0][0] if engine == "postgres" else "C"
        if own != theirs and {own, theirs} - {"C", "POSIX", "C.UTF-8", "C.utf8"}:
            reason = f"the destination sorts text as {theirs} does"
            report.leave("collation", "of the database", reason, f"LOCALE '{own}'")

    def steps(phase: str) -> tuple[Step, ...]:
        return tuple(each.step for each in definitions if each.phase == phase)

    return Plan(
        schema.engine,
        engine,
        steps("before"),
        steps("after"),
        steps("last"),
        tuple(copies),
        tuple(counters),
        tuple(dict.fromkeys((*report.left_out, *schema.left_out))),
        tuple(dict.fromkeys(report.notes)),
    )
