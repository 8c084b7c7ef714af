"""Schema changes that a source shows in mid-stream."""

from __future__ import annotations

from dataclasses import replace

import pyarrow as pa

from setu.plan.model import CopyPlan
from setu.record.columns import is_text_fallback, logical_type
from setu.record.display import type_name
from setu.record.widen import widen_schema
from setu.spi.errors import FatalError
from setu.transform.rows import SchemaChange as SchemaChange


def conform(plan: CopyPlan, data: pa.RecordBatch, policy: str | None = None) -> pa.RecordBatch:
    """The planned columns of a batch. Raises if it has outgrown them, except under `quarantine`."""
    known, policy = plan.chain.source.schema, policy or plan.options.on_schema_change
    if len(known) < len(plan.stream.schema):
        present = set(data.schema.names)
        unwanted = present - set(known.names)
        if (new := present - set(plan.stream.schema.names)) and plan.takes_new_columns:
            unwanted -= new
        data = data.drop_columns(list(unwanted))
    if data.schema.equals(known) or policy == "quarantine":
        return data
    fields, seen = {field.name: field for field in known}, []
    for field, array in zip(data.schema, data.columns, strict=True):
        same = field.name in fields and (
            is_text_fallback(field) or fields[field.name].type == field.type
        )
        if same or field.name in fields or field.type != pa.null():
            seen.append((fields[field.name] if same else field).with_nullable(array.null_count > 0))
    seen += (field.with_nullable(True) for field in known if field.name not in data.schema.names)
    wider = widen_schema(plan.stream.schema, pa.schema(seen))
    before = {(f.name, f.type, f.nullable, logical_type(f)) for f in plan.stream.schema}
    changed = [f for f in wider if (f.name, f.type, f.nullable, logical_type(f)) not in before]
    if not changed:
        return data
    if policy == "freeze":
        columns = ", ".join(f"{field.name} ({type_name(field.type)})" for field in changed)
        raise FatalError(f"new or changed in the source: {columns}; the schema is frozen")
    raise SchemaChange(replace(plan.stream, schema=wider))
