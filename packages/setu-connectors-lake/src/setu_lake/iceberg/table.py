"""One version of an Iceberg table, and the commit that makes the next."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any

import pyarrow as pa
from pyiceberg import manifest, table
from pyiceberg.schema import Schema
from pyiceberg.table import update
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import MAIN_BRANCH
from pyiceberg.transforms import IdentityTransform
from pyiceberg.typedef import Record

import setu
from setu_lake.format import Change, ConflictError, DataFile, NewFile
from setu_lake.iceberg import evolution, history, metrics, partitions, schemas
from setu_lake.iceberg.catalog import Catalog
from setu_lake.iceberg.manifests import Cache, Listing, NextSnapshot, partition_of
from setu_lake.iceberg.rows import Projection, without_deleted

DROPS_OLD_METADATA = "write.metadata.delete-after-commit.enabled"
_SCHEMA_IDS = 1 << 20
_EQUALITY_DELETES = (
    "has equality deletes, which Setu cannot apply; compact it with the engine that wrote them"
)


class IcebergTable:
    """A version is a snapshot and a schema, since either can change without the other."""

    def __init__(
        self, catalog: Catalog, loaded: table.Table, schema: Schema, listing: Listing
    ) -> None:
        self._catalog, self._loaded, self._metadata = catalog, loaded, loaded.metadata
        self._schema, self._listing, self._files = schema, listing, catalog.files
        self._snapshot_id = listing.snapshot.snapshot_id if listing.snapshot else None
        self._partitioner = partitions.Partitioner(loaded.spec(), schema)
        self.id = str(loaded.metadata.table_uuid)
        self.version = (self._snapshot_id or 0) * _SCHEMA_IDS + schema.schema_id

    @classmethod
    def at(
        cls, catalog: Catalog, loaded: table.Table, cache: Cache, version: int | None
    ) -> IcebergTable | None:
        metadata = loaded.metadata
        snapshot_id, schema_id = metadata.current_snapshot_id or 0, metadata.current_schema_id
        if version is not None:
            snapshot_id, schema_id = divmod(version, _SCHEMA_IDS)
        snapshot, schema = metadata.snapshot_by_id(snapshot_id), metadata.schema_by_id(schema_id)
        if schema is None or (snapshot_id and not snapshot):
            return None
        return cls(catalog, loaded, schema, Listing(snapshot, catalog.files, cache))

    @cached_property
    def schema(self) -> pa.Schema:
        return schemas.to_arrow(self._schema, self._metadata.properties)

    @property
    def partitioning(self) -> Sequence[str]:
        return self._partitioner.spelled()

    def problems(self, rewrites: bool) -> Sequence[str]:
        version, found = self._metadata.format_version, []
        if version != 2:
            remedy = "set its property format-version to 2" if version < 2 else "use another table"
            found.append(f"has format version {version}, and Setu writes version 2; {remedy}")
        if not self._partitioner.is_supported():
            found.append(
                f"is partitioned by {', '.join(self.partitioning)}, which Setu cannot write;"
                " partition it by top-level columns that are not floats"
            )
        return [*found, _EQUALITY_DELETES] if self._listing.has_equality_deletes else found

    def mark(self, scope: str) -> int | None:
        return history.mark_of(self._metadata, self._snapshot_id, scope)

    def restored_before(self, version: int) -> bool:
        return False  # a rollback takes the mark back too

    def files(self) -> Sequence[DataFile]:
        return self._data_files

    @cached_property
    def _data_files(self) -> list[DataFile]:
        if self._listing.has_equality_deletes:
            raise setu.FatalError(f"the table {self._loaded.name()[-1]} {_EQUALITY_DELETES}")
        return [
            DataFile(
                path=self._files.path(entry.data_file.file_path),
                size=entry.data_file.file_size_in_bytes,
                rows=entry.data_file.record_count,
                partition=partition_of(entry.data_file),
                bounds=metrics.key_bounds(entry.data_file, self._schema),
                deletes=frozenset(self._listing.position_deletes(entry)) or None,
                handle=entry,
            )
            for entry in self._listing.live()
        ]

    def read(self, file: DataFile, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        stored: manifest.DataFile = file.handle.data_file
        constants = {
            id: self._schema.find_field(id).initial_default for id in self._schema.field_ids
        }
        for index, field in enumerate(self._metadata.specs()[stored.spec_id].fields):
            if isinstance(field.transform, IdentityTransform):
                constants[field.source_id] = stored.partition[index]
        mapping = self._metadata.name_mapping()
        batches = Projection(constants, mapping.root if mapping else ()).batches(
            self._files, stored, pa.schema(map(self.schema.field, columns))
        )
        if file.deletes:
            return without_deleted(batches, self._files, stored, file.deletes)
        return batches

    def evolved(self, schema: pa.Schema, replaces: bool) -> pa.Schema:
        numbered = evolution.next_schema(self._metadata, schema)
        return schemas.to_arrow(numbered, schemas.originals(schema, numbered))

    def partition_values(self, data: pa.RecordBatch) -> Mapping[str, pa.Array]:
        return self._partitioner.values(data)

    def refusals(self, data: pa.RecordBatch) -> Sequence[setu.Refusal]:
        return self._partitioner.refusals(data)

    def file_path(self, partition: Mapping[str, pa.Scalar], name: str) -> str:
        return self._files.path(self._location_of(name))

    def _location_of(self, path: str) -> str:
        """Spelled as the table's own location is. Partitions are in manifests, not in folders."""
        return f"{self._metadata.location.rstrip('/')}/data/{path.rpartition('/')[2]}"

    def commit(self, change: Change) -> None:
        """Always adds a snapshot, for a REST catalog can compare and set nothing else."""
        metadata, key = self._metadata, history.mark_key(change.scope)
        schema = evolution.next_schema(metadata, change.schema)
        added = [self._describe(file, schema) for file in change.added]
        removed = {file.handle.data_file.file_path for file in change.removed}
        writer = NextSnapshot(metadata, schema, self._listing)
        snapshot = writer.write(added, removed, change.compacts, {key: str(change.mark)})
        properties = schemas.originals(change.schema, schema)
        properties[key] = f"{change.mark} {snapshot.sequence_number}"
        main = metadata.refs.get(MAIN_BRANCH)
        ref = (main.model_dump() if main else {"type": "branch"}) | {"snapshot-id": writer.id}
        updates = [
            *evolution.updates(metadata, schema),
            update.AddSnapshotUpdate(snapshot=snapshot),
            update.SetSnapshotRefUpdate.model_validate(ref | {"ref-name": MAIN_BRANCH}),
            update.SetPropertiesUpdate(updates=properties),
        ]
        try:
            self._send(updates)
        except (ConflictError, setu.SetuError) as error:
            # The answer may be lost, or be to a repeat by a proxy of a request that succeeded.
            now = self._catalog.load(self._loaded.name()[-1])
            if now and now.metadata.snapshot_by_id(writer.id):
                return
            if not isinstance(error, ConflictError):
                overtaken = now and now.metadata_location != self._loaded.metadata_location
                if isinstance(error, setu.TransientError) or not overtaken:
                    raise
            self._files.remove(writer.written)
            raise ConflictError from None

    def _describe(self, file: NewFile, schema: Schema) -> manifest.DataFile:
        evolution.check_ids(file, schema)
        spec = self._metadata.spec()
        if set(file.partition) != {each.name for each in spec.fields}:
            raise setu.PublishConflictError("the table's partitioning changed during the write")
        values = (partitions.stored(file.partition[each.name]) for each in spec.fields)
        described = manifest.DataFile.from_args(
            content=manifest.DataFileContent.DATA,
            file_path=self._location_of(file.path),
            file_format=manifest.FileFormat.PARQUET,
            partition=Record(*values),
            file_size_in_bytes=file.size,
            **metrics.measure(file.metadata, schema),
        )
        described.spec_id = spec.spec_id
        return described

    def _send(self, updates: Sequence[Any]) -> TableMetadata:
        old = self._metadata
        requirements: list[Any] = [
            update.AssertTableUUID(uuid=old.table_uuid),
            update.AssertRefSnapshotId.model_validate(
                {"ref": MAIN_BRANCH, "snapshot-id": self._snapshot_id}
            ),
            update.AssertCurrentSchemaId.model_validate(
                {"current-schema-id": self._schema.schema_id}
            ),
            update.AssertLastAssignedFieldId.model_validate(
                {"last-assigned-field-id": old.last_column_id}
            ),
            update.AssertDefaultSpecId.model_validate({"default-spec-id": old.default_spec_id}),
        ]
        new = self._catalog.commit(self._loaded, requirements, updates)
        if new.properties.get(DROPS_OLD_METADATA, "").lower() == "true":
            before, after = ({each.metadata_file for each in m.metadata_log} for m in (old, new))
            with suppress(setu.SetuError):  # the commit stands, and the next need not have them
                self._files.remove(before - after)
        return new

    def expire(self, before: datetime) -> None:
        if self._metadata.properties.get("gc.enabled", "").lower() == "false":
            return  # its files belong to another table too
        if expired := history.replaced_before(self._metadata, int(before.timestamp() * 1000)):
            ids = {"snapshot-ids": [each.snapshot_id for each in expired]}
            with suppress(ConflictError):
                now = self._send([update.RemoveSnapshotsUpdate.model_validate(ids)])
                self._files.remove(history.orphaned(expired, now, self._files))
