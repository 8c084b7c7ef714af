"""Iceberg as a table format of the lake."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa
from pyiceberg.schema import Schema
from pyiceberg.table.sorting import NullOrder, SortField, SortOrder
from pyiceberg.table.update import SetPropertiesUpdate
from pyiceberg.transforms import IdentityTransform

import setu
from setu_files.storage import Storage
from setu_lake.config import LakeSinkConfig
from setu_lake.iceberg import partitions, schemas
from setu_lake.iceberg.catalog import Catalog
from setu_lake.iceberg.config import IcebergConfig
from setu_lake.iceberg.files import Files
from setu_lake.iceberg.manifests import Cache
from setu_lake.iceberg.table import DROPS_OLD_METADATA, IcebergTable

_PROPERTIES = {
    "format-version": "2",
    # Each metadata file repeats the whole history, and time travel needs only the last.
    DROPS_OLD_METADATA: "true",
    "write.metadata.previous-versions-max": "20",
}


class Iceberg:
    kind = "iceberg"

    def __init__(self, config: IcebergConfig, storage: Storage) -> None:
        self._catalog = Catalog(config, Files.on(storage))
        self._writes = isinstance(config, LakeSinkConfig)
        self._manifests: dict[str, Cache] = defaultdict(dict)

    def has_type(self, type: pa.DataType) -> bool:
        return schemas.primitive(type) is not None

    def promotes(self, old: pa.DataType, new: pa.DataType) -> bool:
        return schemas.promotes(old, new)

    def partitioning(self, given: Sequence[str], schema: pa.Schema) -> Sequence[str]:
        return partitions.spelled(given, schema)

    def test(self) -> None:
        self._catalog.names()

    def names(self) -> Sequence[str]:
        return self._catalog.names()

    def load(self, name: str, version: int | None = None) -> IcebergTable | None:
        if loaded := self._catalog.load(name):
            return IcebergTable.at(self._catalog, loaded, self._manifests[name], version)
        if self._writes:
            self._check_vacant(name)
        return None

    def _check_vacant(self, name: str) -> None:
        """The files of a table that was dropped may stay. Those of a live one may not."""
        storage = self._catalog.files.storage
        folder = f"{storage.path.rstrip('/')}/{name}"
        if not storage.is_folder(folder):
            return
        if storage.is_folder(f"{folder}/_delta_log"):
            owner = "a Delta table"
        elif other := self._catalog.other_owner(name):
            owner = f"the table {other}"
        else:
            return
        raise setu.ConfigError(
            f"{folder} holds {owner}, whose upkeep would delete the files of a second table "
            "there; give another folder, or name another table with --to"
        )

    def create(
        self, name: str, schema: pa.Schema, partitioning: Sequence[str], sort_by: Sequence[str]
    ) -> None:
        numbered = schemas.numbered(schema, Schema(), 0)
        ids = {each.name: each.field_id for each in numbered.fields}
        order = [
            SortField(ids[column], IdentityTransform(), null_order=NullOrder.NULLS_LAST)
            for column in sort_by
        ]
        originals = schemas.originals(schema, numbered)
        made = self._catalog.create(
            name,
            schema=numbered,
            partition_spec=partitions.new_spec(partitioning, schema, numbered),
            sort_order=SortOrder(*order, order_id=int(bool(order))),
            properties=_PROPERTIES | originals,
        )
        # The catalog numbers the columns, and may do it in another order.
        if made and (renumbered := schemas.originals(schema, made.schema())) != originals:
            self._catalog.commit(made, [], [SetPropertiesUpdate(updates=renumbered)])

    def close(self) -> None:
        self._catalog.close()
