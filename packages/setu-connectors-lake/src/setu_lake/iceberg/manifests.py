"""The manifests of a snapshot: the files that they list, and writing those of the next."""

from __future__ import annotations

import itertools
import secrets
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    ManifestContent,
    ManifestEntry,
    ManifestFile,
    ManifestWriter,
    ManifestWriterV2,
    read_manifest_list,
    write_manifest_list,
)
from pyiceberg.schema import Schema
from pyiceberg.table.delete_file_index import DeleteFileIndex
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.snapshots import (
    Operation,
    Snapshot,
    SnapshotSummaryCollector,
    Summary,
    update_snapshot_summaries,
)

from setu_lake.iceberg.files import Files

_MOST_ENTRIES = 1000
_MOST_SMALL_MANIFESTS = 10

Cache = dict[str, list[ManifestEntry]]
"""A table's manifests by path, kept from version to version, since they never change."""


def manifests_of(snapshot: Snapshot | None, files: Files) -> list[ManifestFile]:
    return list(read_manifest_list(files.new_input(snapshot.manifest_list))) if snapshot else []


class Listing:
    """The live files of one snapshot, read when they are first asked for."""

    def __init__(self, snapshot: Snapshot | None, files: Files, cache: Cache) -> None:
        self.snapshot, self.files, self._cache = snapshot, files, cache

    @cached_property
    def manifests(self) -> list[ManifestFile]:
        found = manifests_of(self.snapshot, self.files)
        for path in set(self._cache) - {each.manifest_path for each in found}:
            self._cache.pop(path, None)
        return found

    def entries(self, manifest: ManifestFile) -> list[ManifestEntry]:
        if (found := self._cache.get(manifest.manifest_path)) is None:
            found = self._cache[manifest.manifest_path] = manifest.fetch_manifest_entry(self.files)
        return found

    def live(self, content: ManifestContent = ManifestContent.DATA) -> Iterator[ManifestEntry]:
        for manifest in self.manifests:
            yield from self.entries(manifest) if manifest.content == content else ()

    def position_deletes(self, entry: ManifestEntry) -> set[DataFile]:
        file = entry.data_file
        return self._deletes.for_data_file(entry.sequence_number or 0, file, file.partition)

    @cached_property
    def _deletes(self) -> DeleteFileIndex:
        index = DeleteFileIndex()
        for entry in self.live(ManifestContent.DELETES):
            if entry.data_file.content == DataFileContent.POSITION_DELETES:
                index.add_delete_file(entry, entry.data_file.partition)
        index.referenced_delete_files()  # sorts the index now, and not in two threads at once
        return index

    @cached_property
    def has_equality_deletes(self) -> bool:
        """Whether any applies to a file: an older one, in its partition if it has one."""
        newest: dict[tuple[Any, ...], int] = defaultdict(int)
        for entry in self.live(ManifestContent.DELETES):
            if entry.data_file.content == DataFileContent.EQUALITY_DELETES:
                where = partition_of(entry.data_file)
                where = where if any(value is not None for value in where[1:]) else ()
                newest[where] = max(newest[where], entry.sequence_number or 0)
        return bool(newest) and any(
            (each.sequence_number or 0) < max(newest[()], newest[partition_of(each.data_file)])
            for each in self.live()
        )


def partition_of(file: DataFile) -> tuple[Any, ...]:
    return (file.spec_id, *(file.partition[index] for index in range(len(file.partition))))


class _DeletesWriter(ManifestWriterV2):
    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return {**super()._meta, "content": "deletes"}


_Line = tuple[Callable[[ManifestWriter, ManifestEntry], object], ManifestEntry]


@dataclass
class NextSnapshot:
    """Writes its files under names that no other attempt has. `written` lists them."""

    metadata: TableMetadata
    schema: Schema
    base: Listing
    id: int = field(default_factory=lambda: secrets.randbits(62) + 1)
    written: list[str] = field(default_factory=list)

    def write(
        self, added: Sequence[DataFile], removed: set[str], compacts: bool, notes: Mapping[str, str]
    ) -> Snapshot:
        if removed:
            removed = removed | self._idle_deletes(removed)
        merged = self._small()
        kept, lines = [], defaultdict[tuple[ManifestContent, int], list[_Line]](list)
        totals, specs = SnapshotSummaryCollector(), self.metadata.specs()
        for file in added:
            entry = ManifestEntry.from_args(data_file=file)
            lines[ManifestContent.DATA, file.spec_id].append((ManifestWriter.add, entry))
            totals.add_file(file, self.schema)
        for manifest in self.base.manifests:
            entries = self.base.entries(manifest) if removed or manifest in merged else []
            if manifest in merged or any(each.data_file.file_path in removed for each in entries):
                for entry in entries:
                    gone = entry.data_file.file_path in removed
                    line = ManifestWriter.delete if gone else ManifestWriter.existing, entry
                    lines[manifest.content, manifest.partition_spec_id].append(line)
                    if gone:
                        totals.remove_file(entry.data_file, self.schema)
            elif manifest.has_added_files() or manifest.has_existing_files():
                kept.append(manifest)
        new = [
            self._manifest(content, specs[spec], some[start : start + _MOST_ENTRIES])
            for (content, spec), some in lines.items()
            for start in range(0, len(some), _MOST_ENTRIES)
        ]
        operation = Operation.OVERWRITE if added else Operation.DELETE
        summary = Summary(operation if removed else Operation.APPEND, **totals.build())
        parent = self.base.snapshot
        summary = update_snapshot_summaries(summary, parent.summary if parent else None)
        operation = Operation.REPLACE if compacts else summary.operation
        return self._snapshot(
            new + kept, Summary(operation, **summary.additional_properties, **notes)
        )

    def _idle_deletes(self, removed: set[str]) -> set[str]:
        """Another engine's delete files that no remaining data file needs."""
        idle = {each.data_file.file_path for each in self.base.live(ManifestContent.DELETES)}
        for entry in self.base.live() if idle else ():
            if entry.data_file.file_path not in removed:
                idle -= {each.file_path for each in self.base.position_deletes(entry)}
        return idle

    def _small(self) -> set[ManifestFile]:
        """The manifests to merge, so that a table's list of them does not grow with each commit."""
        small = {
            each
            for each in self.base.manifests
            if (each.content, each.partition_spec_id)
            == (ManifestContent.DATA, self.metadata.default_spec_id)
            and (each.added_files_count or 0) + (each.existing_files_count or 0) < _MOST_ENTRIES / 2
        }
        return small if len(small) >= _MOST_SMALL_MANIFESTS else set()

    def _manifest(self, content: ManifestContent, spec: Any, lines: list[_Line]) -> ManifestFile:
        # An earlier spec may be by a column that has been dropped since.
        sources = {each.source_id for each in spec.fields}
        schemas = itertools.chain([self.schema], reversed(self.metadata.schemas))
        schema = next((each for each in schemas if sources <= set(each.field_ids)), self.schema)
        kind = ManifestWriterV2 if content == ManifestContent.DATA else _DeletesWriter
        with kind(spec, schema, self._new_file(f"{uuid.uuid4()}-m0"), self.id, "deflate") as writer:
            for write, entry in lines:
                write(writer, entry)
        return writer.to_manifest_file()

    def _snapshot(self, manifests: list[ManifestFile], summary: Summary) -> Snapshot:
        parent = self.base.snapshot.snapshot_id if self.base.snapshot else None
        file = self._new_file(f"snap-{self.id}-0-{uuid.uuid4()}")
        sequence = self.metadata.next_sequence_number()
        with write_manifest_list(2, file, self.id, parent, sequence, "deflate") as writer:
            if manifests:
                writer.add_manifests(manifests)
        fields = {
            "snapshot-id": self.id,
            "parent-snapshot-id": parent,
            "sequence-number": sequence,
            # Engines refuse a table whose history goes backwards, as it would with a slow clock.
            "timestamp-ms": max(time.time_ns() // 10**6, self.metadata.last_updated_ms),
            "manifest-list": file.location,
            "summary": summary,
            "schema-id": self.schema.schema_id,
        }
        return Snapshot(**fields)

    def _new_file(self, name: str) -> Any:
        self.written.append(f"{self.metadata.location.rstrip('/')}/metadata/{name}.avro")
        return self.base.files.new_output(self.written[-1])
