"""Creating, in the target, the enums, domains and other types that a source's columns use."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

import setu
from setu_sql.postgres.columns import checked
from setu_sql.postgres.tables import create_namespace
from setu_sql.postgres.types import DEFINITIONS
from setu_sql.sink.sessions import Session
from setu_sql.sink.tables import Column

Definition = dict[str, Any]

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


def _definitions(field: pa.Field) -> list[Definition]:
    text = (field.metadata or {}).get(DEFINITIONS) if setu.native_type(field, "postgres") else None
    return list(json.loads(text or "[]"))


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


def define(session: Session, fields: Sequence[pa.Field]) -> None:
    """A type that the target already has is kept, and an enum gains the labels that it lacks."""
    database = session.database
    for each in (each for field in fields for each in _definitions(field)):
        create_namespace(session, each["schema"])
        if each["kind"] == "extension":
            name, schema = database.quote(each["name"]), database.quote(each["schema"])
            session.run(f"CREATE EXTENSION IF NOT EXISTS {name} SCHEMA {schema} CASCADE")
            continue
        name = database.table(each["schema"], each["name"])
        found = session.run(_LABELS, name)
        if not found:
            session.run(_creation(session, name, each))
        elif each["kind"] == "enum":
            _add_labels(session, name, each["labels"], set(found[0][0]))


def _creation(session: Session, name: str, type: Definition) -> str:
    database = session.database
    if type["kind"] == "enum":
        return f"CREATE TYPE {name} AS ENUM ({', '.join(map(database.literal, type['labels']))})"
    if type["kind"] == "range":
        return f"CREATE TYPE {name} AS RANGE (subtype = {checked(type['subtype'])})"
    if type["kind"] == "composite":
        parts = (f"{database.quote(part)} {checked(kind)}" for part, kind in type["attributes"])
        return f"CREATE TYPE {name} AS ({', '.join(parts)})"
    # A check is code, and may have come in a file, so only one that merely compares is carried.
    checks = [
        check
        for check in type["checks"]
        if check.startswith("CHECK (")
        and _PLAIN_CHECK.fullmatch(check)
        and "e'" not in _bare(check)
    ]
    rules = ["NOT NULL"] * bool(type["not_null"]) + checks
    return f"CREATE DOMAIN {name} AS {checked(type['base'])} {' '.join(rules)}"


def _bare(check: str) -> str:
    """Without the insides of its strings. In one that follows an E, a backslash hides a quote."""
    return re.sub("'[^']*'", "''", check).lower()


def _add_labels(session: Session, name: str, labels: Sequence[str], have: set[str]) -> None:
    literal, place = session.database.literal, ""
    for label in reversed(labels):
        if label not in have:
            session.run(f"ALTER TYPE {name} ADD VALUE {literal(label)}{place}")
        place = f" BEFORE {literal(label)}"
