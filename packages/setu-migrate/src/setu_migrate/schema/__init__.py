"""Reads a database's schema into one model, and plans the DDL that makes it in another."""

from setu_migrate.schema.plan import Counter, Engine, LeftOut, Name, Plan, Step, TableCopy

__all__ = ["Counter", "Engine", "LeftOut", "Name", "Plan", "Step", "TableCopy"]
