"""Reads a database's schema into one model, and plans the DDL that makes it in another."""

from setu_migrate.schema.counters import set_counters
from setu_migrate.schema.model import Schema
from setu_migrate.schema.plan import Counter, Engine, LeftOut, Name, Plan, Step, TableCopy
from setu_migrate.schema.planner import plan_schema, read_schema
from setu_migrate.schema.steps import apply_step, drop_step, script, step_exists

__all__ = [
    "Counter",
    "Engine",
    "LeftOut",
    "Name",
    "Plan",
    "Schema",
    "Step",
    "TableCopy",
    "apply_step",
    "drop_step",
    "plan_schema",
    "read_schema",
    "script",
    "set_counters",
    "step_exists",
]
