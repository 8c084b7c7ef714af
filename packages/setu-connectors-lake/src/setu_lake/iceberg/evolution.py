"""Changing a table's schema."""

from __future__ import annotations

from typing import Any

import pyarrow as pa
from pyiceberg.schema import Schema
from pyiceberg.table import update
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.sorting import SortOrder

import setu
from setu_lake.format import NewFile
from setu_lake.iceberg import schemas


def next_schema(metadata: TableMetadata, wanted: pa.Schema) -> Schema:
    """The current one, if it fits. A column whose type Iceberg cannot promote gets a new id."""
    old = metadata.schema()
    new = schemas.numbered(wanted, old, metadata.last_column_id)
    if new == old:
        return old
    names = {each.name for each in new.fields} - {each.name for each in old.fields}
    for field in metadata.spec().fields:
        if field.source_id in old.field_ids - new.field_ids:
            raise setu.ConfigError(
                f"{old.find_column_name(field.source_id)} partitions the table, so Iceberg cannot"
                " change its type; cast it to the table's type, or drop the table"
            )
        if field.name in names:
            raise setu.ConfigError(
                f"the table has a partition field called {field.name}; rename the new column"
            )
    # A REST catalog gives a schema that the table once had the id that it had then.
    same = (each.schema_id for each in metadata.schemas if each == new)
    id = next(same, max(each.schema_id for each in metadata.schemas) + 1)
    return new.model_copy(update={"schema_id": id})


def updates(metadata: TableMetadata, schema: Schema) -> list[Any]:
    if schema.schema_id == metadata.current_schema_id:
        return []
    found: list[Any] = []
    if not metadata.schema_by_id(schema.schema_id):
        found.append(update.AddSchemaUpdate(schema=schema))
    found.append(
        update.SetCurrentSchemaUpdate.model_validate(
            {"schema-id": -1 if found else schema.schema_id}
        )
    )
    order, old = metadata.sort_order(), metadata.schema()
    if any(each.source_id not in schema.field_ids for each in order.fields):
        ids = {schema.find_column_name(id): id for id in schema.field_ids}
        fields = (
            each.model_copy(update={"source_id": ids[old.find_column_name(each.source_id)]})
            for each in order.fields
        )
        id = max(each.order_id for each in metadata.sort_orders) + 1
        found.append(
            update.AddSortOrderUpdate.model_validate(
                {"sort-order": SortOrder(*fields, order_id=id)}
            )
        )
        found.append(update.SetDefaultSortOrderUpdate())
    return found


def check_ids(file: NewFile, schema: Schema) -> None:
    """Another engine may have given the id of a new column to one of its own by now."""

    def check(fields: list[pa.Field], expected: list[pa.Field], parent: pa.DataType) -> None:
        named = {each.name: each for each in expected}
        for index, field in enumerate(fields):
            known = named.get(field.name) if pa.types.is_struct(parent) else expected[index]
            if known is None or schemas.field_id(known) != schemas.field_id(field):
                raise setu.PublishConflictError("the table's columns changed during the write")
            check(schemas.children(field.type), schemas.children(known.type), known.type)

    whole = schemas.arrow_type(schema.as_struct())
    check(list(file.metadata.schema.to_arrow_schema()), list(whole), whole)
