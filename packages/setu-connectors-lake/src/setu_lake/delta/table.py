"""One version of a Delta table."""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, Schema, TableFeatures
from deltalake.transaction import AddAction, RemoveAction, Transaction

import setu
from setu_files.storage import Storage, sync
from setu_lake.columns.forms import leaves
from setu_lake.delta import features, partitions
from setu_lake.delta.library import storage_options, translated
from setu_lake.delta.schema import Json, to_arrow, to_json
from setu_lake.delta.statistics import LAST_CHARACTER, statistics
from setu_lake.format import Change, ConflictError, DataFile
from setu_lake.parquet import conform, read_batches

KEEP_LOG = PostCommitHookProperties(cleanup_expired_logs=False)
_RETENTIONS = "delta.deletedFileRetentionDuration", "delta.logRetentionDuration"
_ORPHAN_HOURS = 24


class DeltaVersion:
    def __init__(
        self, table: DeltaTable, path: str, storage: Storage, retention: int | None
    ) -> None:
        self._table, self._path, self._storage, self._retention = table, path, storage, retention
        metadata = table.metadata()
        self.id, self.version = str(metadata.id), table.version()
        self.partitioning: Sequence[str] = metadata.partition_columns
        self._properties = metadata.configuration
        self._json: Json = json.loads(table.schema().to_json())
        self.schema = to_arrow(self._json, path)
        self._marks: dict[str, int | None] = {}

    def problems(self, rewrites: bool) -> Sequence[str]:
        named = self._table.protocol().writer_features or ()
        found = list(features.problems(named, self._properties, self._json, rewrites))
        if rewrites and any(file.deletes for file in self.files()):
            found.append(
                "has deletion vectors, under which Setu can only add rows; apply them with "
                "REORG TABLE ... APPLY (PURGE), and unset delta.enableDeletionVectors"
            )
        for name in self.partitioning:
            if not partitions.can_write(kind := self.schema.field(name).type):
                found.append(
                    f"is partitioned by a {setu.type_name(kind)}, whose text is not exact; "
                    "write a new table with --to"
                )
        return found

    def mark(self, scope: str) -> int | None:
        if scope not in self._marks:
            with translated(self._path):
                self._marks[scope] = self._table.transaction_version(f"setu-{scope}")
        return self._marks[scope]

    def restored_before(self, version: int) -> bool:
        """A restore to a time counts, since the log does not give that time's zone."""
        at = self.version
        with translated(self._path):
            for entry in self._table.history(max(at - version, 1)):
                if version < entry["version"] <= at and entry.get("operation") == "RESTORE":
                    to = str(entry.get("operationParameters", {}).get("version"))
                    at = int(to) if to.isdecimal() else -1
        return bool(at < version)

    def files(self) -> Sequence[DataFile]:
        return self._files

    @cached_property
    def _files(self) -> list[DataFile]:
        with translated(self._path):
            actions = pa.table(self._table.get_add_actions())
        if not len(actions):
            return []
        if features.maps_columns(self._properties):  # the library reads those, all at once
            return [DataFile(self._path, 0, None, ordered=False)]
        rows = actions.select(["path", "size_bytes", "num_records"]).to_pydict().values()
        vectors = _members(actions, "deletion_vector").get("cardinality")
        values, lows, highs = (_members(actions, name) for name in ("partition", "min", "max"))
        ordered = [f.name for f in self.schema if pa.types.is_integer(f.type) or f.type == "string"]
        bounds = {
            name: list(zip(lows[name].to_pylist(), highs[name].to_pylist(), strict=True))
            for name in ordered
            if name in lows and name in highs
        }
        values = {name: conform(values[name], self.schema.field(name).type) for name in values}
        texts = [setu.to_text(array).to_pylist() for array in values.values()]
        return [
            DataFile(
                self._absolute(path),
                size,
                count,
                partition=tuple(each[n] for each in texts),
                bounds={k: _outer(*v[n]) for k, v in bounds.items() if None not in v[n]},
                deletes=vectors[n].as_py() if vectors else None,
                handle=(unquote(path), {name: array[n] for name, array in values.items()}),
            )
            for n, (path, size, count) in enumerate(zip(*rows, strict=True))
        ]

    def _absolute(self, logged: str) -> str:
        """A shallow clone names another table's files."""
        path = unquote(logged)
        if path.startswith("file:"):
            return "/" + path.removeprefix("file:").lstrip("/")
        scheme, is_url, rest = path.partition("://")
        if is_url:
            return f"{scheme.removesuffix('a')}://{rest}"
        return path if path.startswith("/") else f"{self._path}/{path}"

    def read(self, file: DataFile, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        schema = pa.schema(self.schema.field(name) for name in columns)
        if file.handle is None:
            yield from self._scan(schema)
            return
        values, start = file.handle[1], 0
        kept = self._selections[self._canonical(file.path)] if file.deletes else None
        for data in read_batches(self._storage, file.path, [c for c in columns if c not in values]):
            arrays = [_column(data, field, values.get(field.name)) for field in schema]
            rows = pa.RecordBatch.from_arrays(arrays, schema=schema)
            if kept is not None:  # it may end early, and then the other rows stay
                mask, start = kept[start : start + len(rows)], start + len(rows)
                rows = rows.filter(pa.concat_arrays([mask, pa.repeat(True, len(rows) - len(mask))]))
            yield rows

    @cached_property
    def _selections(self) -> dict[str, pa.Array]:
        """By the file's path: which of its rows its deletion vector leaves."""
        with translated(self._path):
            found = pa.table(self._table.deletion_vectors())
        paths = (self._canonical(self._absolute(each)) for each in found["filepath"].to_pylist())
        return dict(zip(paths, (each.values for each in found["selection_vector"]), strict=True))

    def _canonical(self, path: str) -> str:
        """The library follows links, and has its own spelling of a store's scheme."""
        return path.partition("://")[2] if "://" in path else os.path.realpath(path)

    def _scan(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        with translated(self._path):
            for data in pa.RecordBatchReader.from_stream(self._table.scan(schema.names)):
                arrays = [conform(data[field.name], field.type) for field in schema]
                yield pa.RecordBatch.from_arrays(arrays, schema=schema)

    def evolved(self, schema: pa.Schema, replaces: bool) -> pa.Schema:
        for name in self.partitioning:
            # Readers parse the partition values of removed files too, as the type of today.
            old, new = self.schema.field(name).type, schema.field(name).type
            if not (new in (old, pa.string()) or pa.types.is_integer(new)):
                raise setu.ConfigError(
                    f"{name} partitions the table, so it cannot become {setu.type_name(new)}; "
                    "cast it to the table's type, or drop the table"
                )
        return to_arrow(to_json(schema), self._path)

    def partition_values(self, data: pa.RecordBatch) -> Mapping[str, pa.Array]:
        return {name: data[name] for name in self.partitioning}

    def refusals(self, data: pa.RecordBatch) -> Sequence[setu.Refusal]:
        return partitions.refusals(data, self.partitioning)

    def file_path(self, partition: Mapping[str, pa.Scalar], name: str) -> str:
        return f"{self._path}/{partitions.folder(partition)}{name}"

    def commit(self, change: Change) -> None:
        wanted, now = to_json(change.schema, self._json), time.time_ns() // 1_000_000
        actions: list[AddAction | RemoveAction] = [
            AddAction(
                file.path.removeprefix(f"{self._path}/"),
                file.size,
                partitions.as_text(file.partition),
                now,
                not change.compacts,
                statistics(file.metadata, change.schema, self.partitioning),
            )
            for file in change.added
        ]
        for file in () if change.replaces else change.removed:
            path, values = file.handle[0], partitions.as_text(file.handle[1])
            actions.append(RemoveAction(path, not change.compacts, now, file.size, values))
        with translated(self._path):
            table = self._altered(change, wanted) if wanted != self._json else self._table
            table.create_write_transaction(
                actions,
                "overwrite" if change.replaces else "append",
                Schema.from_json(json.dumps(wanted)),
                list(self.partitioning),
                commit_properties=_next_only(Transaction(f"setu-{change.scope}", change.mark, now)),
                post_commithook_properties=KEEP_LOG,
            )
            if not self._storage.scheme:  # the library leaves that to the operating system
                for version in range(self.version + 1, table.version() + 2):
                    sync(f"{self._path}/_delta_log/{version:020}.json")
                sync(f"{self._path}/_delta_log")

    def _own_copy(self) -> DeltaTable:
        """The library moves a table on to the version that it has committed."""
        return DeltaTable(self._path, self.version, storage_options(self._storage.config))

    def _altered(self, change: Change, wanted: Json) -> DeltaTable:
        """Make the changes that the library cannot commit with files. None of them harms a row."""
        table, known = self._own_copy(), {each["name"]: each for each in self._json["fields"]}

        def alter(method: Any, *arguments: Any, **options: Any) -> None:
            expected = table.version() + 1
            hooks = {"commit_properties": _next_only(), "post_commithook_properties": KEEP_LOG}
            method(*arguments, **options, **hooks)
            if table.version() != expected:
                raise ConflictError

        if change.replaces:
            # Without the feature, the library would commit a table that nothing can read.
            naive = any(pa.timestamp("us") in leaves(field.type) for field in change.schema)
            if naive and "timestampNtz" not in (table.protocol().writer_features or ()):
                feature = TableFeatures.TimestampWithoutTimezone
                alter(table.alter.add_feature, feature, allow_protocol_versions_increase=True)
            return table
        if new := [each for each in wanted["fields"] if each["name"] not in known]:
            fields = Schema.from_json(json.dumps({"type": "struct", "fields": new})).fields
            alter(table.alter.add_columns, fields)
        for each in wanted["fields"]:
            old = known.get(each["name"], each)["metadata"]
            if notes := {k: v for k, v in each["metadata"].items() if old.get(k) != v}:
                alter(table.alter.set_column_metadata, each["name"], notes)
        return table

    def expire(self, before: datetime) -> None:
        """The table's own properties state the retention, so that other engines keep to it too."""
        seconds = self._retention or math.ceil((datetime.now(UTC) - before).total_seconds())
        wanted = dict.fromkeys(_RETENTIONS, f"interval {seconds} seconds")
        hooks: dict[str, Any] = {"post_commithook_properties": KEEP_LOG}
        with translated(self._path):
            table = self._own_copy()
            if not wanted.items() <= self._properties.items():
                table.alter.set_table_properties(wanted, commit_properties=_next_only(), **hooks)
            table.vacuum(dry_run=False, **hooks)
            # A file that the log does not name may be another writer's, which is about to commit.
            hours = max(_ORPHAN_HOURS, math.ceil(seconds / 3600))
            table.vacuum(hours, dry_run=False, full=True, **hooks)
            table.cleanup_metadata()


def _next_only(*transactions: Transaction) -> CommitProperties:
    return CommitProperties(max_commit_retries=0, app_transactions=list(transactions) or None)


def _members(actions: pa.Table, name: str) -> dict[str, pa.Array]:
    if name not in actions.column_names or not pa.types.is_struct(actions[name].type):
        return {}
    column = pa.concat_arrays(actions[name].chunks)
    return dict(zip(column.type.names, column.flatten(), strict=True))


def _outer(low: Any, high: Any) -> tuple[Any, Any]:
    """Another writer may have cut the highest text short."""
    return low, high + LAST_CHARACTER * 2 if isinstance(high, str) else high


def _column(data: pa.RecordBatch, field: pa.Field, value: pa.Scalar | None) -> pa.Array:
    if value is not None:
        return pa.repeat(value, len(data))
    if field.name not in data.schema.names:
        return pa.nulls(len(data), field.type)
    return conform(data[field.name], field.type)
