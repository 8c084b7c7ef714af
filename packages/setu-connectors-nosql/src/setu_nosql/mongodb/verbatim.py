"""The columns in which documents travel from one MongoDB to another without loss.

Either `DOCUMENT` holds each one byte for byte, or its fields are columns that steps may change,
and `TYPES` holds what those lose: the fields' order, presence and BSON types.
"""

from __future__ import annotations

import pyarrow as pa

import setu
from setu_nosql.mongodb.connection import SYSTEM

DOCUMENT = setu.column("_setu_document", pa.binary(), native=(SYSTEM, "bson"))
TYPES = setu.column(setu.TYPES_COLUMN, pa.string(), native=(SYSTEM, setu.TYPES_COLUMN))
"""A JSON array with `[name, kind, detail]` for each field. The detail is a decimal's exponent,
or the types inside an object or array where its JSON does not show them, or null."""

_SOURCE_FIELD = b"setu:mongodb:field"


def is_verbatim(field: pa.Field) -> bool:
    return setu.native_type(field, SYSTEM) == "bson"


def is_types(field: pa.Field) -> bool:
    return setu.native_type(field, SYSTEM) == setu.TYPES_COLUMN


def with_types(schema: pa.Schema) -> pa.Schema:
    """Each column records its field's name: a rename keeps that, and a new value drops it."""
    fields = [
        field
        if is_types(field)
        else field.with_metadata({**(field.metadata or {}), _SOURCE_FIELD: field.name})
        for field in schema
    ]
    return pa.schema(fields if any(map(is_types, fields)) else [*fields, TYPES])


def source_field(field: pa.Field) -> str | None:
    """The field whose values the column has unchanged, if it came from `with_types`."""
    name = (field.metadata or {}).get(_SOURCE_FIELD)
    return None if name is None else str(name.decode())
