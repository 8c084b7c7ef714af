"""A table's line of snapshots: the marks on it, and the snapshots and files that can go."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator

from pyiceberg.manifest import ManifestFile
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import MAIN_BRANCH, SnapshotRefType
from pyiceberg.table.snapshots import Snapshot

from setu_lake.iceberg.files import Files
from setu_lake.iceberg.manifests import manifests_of


def mark_key(scope: str) -> str:
    """In a snapshot's summary it is the mark. The table property adds that snapshot's sequence."""
    return f"setu.{scope}"


def mark_of(metadata: TableMetadata, head: int | None, scope: str) -> int | None:
    """A summary goes back with a rollback but is lost to expiry; a property does neither."""
    key, oldest = mark_key(scope), None
    for oldest in _ancestors(metadata, head):
        if oldest.summary and (mark := oldest.summary[key]):
            return int(mark)
    if oldest is None or key not in metadata.properties:
        return None
    mark, sequence = map(int, metadata.properties[key].split())
    # The marked snapshot is behind the oldest known ancestor only if expiry cut the line between.
    between = range(sequence, oldest.sequence_number or 0)
    present = sum((each.sequence_number or 0) in between for each in metadata.snapshots)
    return mark if present < len(between) else None


def _ancestors(metadata: TableMetadata, head: int | None) -> Iterator[Snapshot]:
    snapshots: dict[int | None, Snapshot] = {each.snapshot_id: each for each in metadata.snapshots}
    while snapshot := snapshots.pop(head, None):
        yield snapshot
        head = snapshot.parent_snapshot_id


def replaced_before(metadata: TableMetadata, milliseconds: int) -> list[Snapshot]:
    """Those that were current no later than that, but for tags and what other branches have."""
    kept = {ref.snapshot_id for ref in metadata.refs.values()} | {metadata.current_snapshot_id}
    for name, ref in metadata.refs.items():
        if name != MAIN_BRANCH and ref.snapshot_ref_type == SnapshotRefType.BRANCH:
            kept |= {each.snapshot_id for each in _ancestors(metadata, ref.snapshot_id)}
    for entry, successor in itertools.pairwise(metadata.snapshot_log):
        if successor.timestamp_ms >= milliseconds:
            kept.add(entry.snapshot_id)
    old = (each for each in metadata.snapshots if each.timestamp_ms < milliseconds)
    return [each for each in old if each.snapshot_id not in kept]


def orphaned(expired: list[Snapshot], metadata: TableMetadata, files: Files) -> set[str]:
    """The files in the table's folder that only the expired snapshots had."""
    remaining = {each.snapshot_id for each in metadata.snapshots}
    expired = [each for each in expired if each.snapshot_id not in remaining]
    heads = {ref.snapshot_id for ref in metadata.refs.values()}
    # Any other snapshot has only its parent's files and newer ones.
    needed = _manifests(
        (
            each
            for each in metadata.snapshots
            if each.snapshot_id in heads or each.parent_snapshot_id not in remaining
        ),
        files,
    )
    dropped = _manifests(expired, files) - needed
    paths = _listed(dropped, files)
    paths -= _listed(needed, files) if paths else set()
    paths |= {each.manifest_path for each in dropped} | {each.manifest_list for each in expired}
    return {each for each in paths if files.is_inside(each, metadata.location)}


def _manifests(snapshots: Iterable[Snapshot], files: Files) -> set[ManifestFile]:
    return {manifest for each in snapshots for manifest in manifests_of(each, files)}


def _listed(manifests: set[ManifestFile], files: Files) -> set[str]:
    entries = (entry for each in manifests for entry in each.fetch_manifest_entry(files))
    return {entry.data_file.file_path for entry in entries}
