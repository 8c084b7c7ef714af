"""Creating, in the target, the enums, domains and other types that a source's columns use."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

import setu
from setu_sql.dialect import Session
from setu_sql.postgres.types import DEFINITIONS, checked
from setu_sql.schema import Column

TypeDefinition = dict[str, Any]

_DDL_LOCK = "SELECT pg_catalog.pg_advisory_xact_lock(1936028789, 0)"

_LABELS = """
SELECT ARRAY(SELECT enumlabel::text FROM pg_catalog.pg_enum WHERE enumtypid = t.oid)
FROM pg_catalog.pg_type t WHERE t.oid = pg_catalog.to_regtype(%s)
"""
_CALLS = (
    "check|and|or|not|any|all|when|then|else|coalesce|nullif|abs|mod|round|trunc|scale|length"
    "|char_length|octet_length|lower|upper|trim|btrim|cardinality|array_length|jsonb_typeof"
)
_PLAIN_CHECK = re.compile(
    rf"(?i)(?:'[^']*'|(?:{_CALLS}) ?\(|[a-z_]\w*+(?!\s*\()|\d++(?:\.\d++)?"
    r"|(?!--|/\*)[-+*/%<>=!~@&|^?:, ()\[\]])*+"
)


def needed(field: pa.Field) -> bytes | None:
    return (field.metadata or {}).get(DEFINITIONS) if setu.native_type(field, "postgres") else None


def _definitions(field: pa.Field) -> list[TypeDefinition]:
    return list(json.loads(needed(field) or "[]"))


def new_labels(column: Column, field: pa.Field) -> list[str]:
    if column.type != setu.native_type(field, "postgres"):
        return []
    pairs = ((e["name"], label) for e in _definitions(field) for label in e.get("labels", ()))
    return [label for name, label in pairs if (name, label) not in column.inner_labels]


def missing_extensions(session: Session, fields: Sequence[pa.Field]) -> list[str]:
    available = "SELECT 1 FROM pg_catalog.pg_available_extensions WHERE name = %s"
    return [
        f"{field.name}: its type needs the extension {each['name']}, which this server lacks; "
        "install it there, or add a cast step"
        for field in fields
        for each in _definitions(field)
        if each["kind"] == "extension" and not session.run(available, each["name"])
    ]


def create_namespace(session: Session, name: str) -> None:
    """Not IF NOT EXISTS, which needs the privilege even when the schema is there."""
    session.run(_DDL_LOCK)
    if not session.run("SELECT 1 FROM pg_catalog.pg_namespace WHERE nspname = %s", name):
        session.run(f"CREATE SCHEMA {session.dialect.quote(name)}")


def define(session: Session, fields: Sequence[pa.Field]) -> None:
    """A type that the target already has is kept, and an enum gains the labels that it lacks."""
    dialect = session.dialect
    for each in (each for field in fields for each in _definitions(field)):
        create_namespace(session, each["schema"])
        if each["kind"] == "extension":
            name, schema = dialect.quote(each["name"]), dialect.quote(each["schema"])
            session.run(f"CREATE EXTENSION IF NOT EXISTS {name} SCHEMA {schema} CASCADE")
            continue
        name = dialect.table(each["schema"], each["name"])
        found = session.run(_LABELS, name)
        if not found:
            session.run(_creation(session, name, each))
        elif each["kind"] == "enum":
            _add_labels(session, name, each["labels"], set(found[0][0]))


def _creation(session: Session, name: str, type: TypeDefinition) -> str:
    dialect = session.dialect
    if type["kind"] == "enum":
        return f"CREATE TYPE {name} AS ENUM ({', '.join(map(dialect.literal, type['labels']))})"
    if type["kind"] == "range":
        return f"CREATE TYPE {name} AS RANGE (subtype = {checked(type['subtype'])})"
    if type["kind"] == "composite":
        parts = (f"{dialect.quote(part)} {checked(kind)}" for part, kind in type["attributes"])
        return f"CREATE TYPE {name} AS ({', '.join(parts)})"
    # A check is code, and may have come in a file, so only one that merely compares is carried.
    checks = [
        check
        for check in type["checks"]
        if check.startswith("CHECK (")
        and _PLAIN_CHECK.fullmatch(check)
        and "e'" not in _without_strings(check)
    ]
    rules = ["NOT NULL"] * bool(type["not_null"]) + checks
    return f"CREATE DOMAIN {name} AS {checked(type['base'])} {' '.join(rules)}"


def _without_strings(check: str) -> str:
    """Without the insides of its strings. In one that follows an E, a backslash hides a quote."""
    return re.sub("'[^']*'", "''", check).lower()


def _add_labels(session: Session, name: str, labels: Sequence[str], have: set[str]) -> None:
    literal, place = session.dialect.literal, ""
    for label in reversed(labels):
        if label not in have:
            session.run(f"ALTER TYPE {name} ADD VALUE {literal(label)}{place}")
        place = f" BEFORE {literal(label)}"
