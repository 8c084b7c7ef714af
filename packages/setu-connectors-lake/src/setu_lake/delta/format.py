"""A folder of Delta tables."""

from __future__ import annotations

import json
import os
import posixpath
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Schema
from deltalake.exceptions import TableNotFoundError

import setu
from setu_files.storage import Storage, sync, translate_errors
from setu_lake.config import LakeConfig, LakeSinkConfig
from setu_lake.delta import partitions
from setu_lake.delta.library import storage_options, translated
from setu_lake.delta.schema import TYPES, to_json
from setu_lake.delta.table import KEEP_LOG, DeltaVersion
from setu_lake.format import ConflictError
from setu_lake.sink import LakeSink
from setu_lake.source import LakeSource

_LOG = "_delta_log"
_PROPERTIES = {"delta.checkpointInterval": "10"}


def source(config: LakeConfig) -> LakeSource:
    storage = Storage(config)
    return LakeSource(config, storage, Delta(config, storage))


def sink(config: LakeSinkConfig) -> LakeSink:
    storage = Storage(config)
    return LakeSink(config, storage, Delta(config, storage))


class Delta:
    kind = "delta"

    def __init__(self, config: LakeConfig, storage: Storage) -> None:
        self._storage, self._root = storage, config.path.rstrip("/")
        self._options, self._writes = storage_options(config), isinstance(config, LakeSinkConfig)
        retained = config.retained if isinstance(config, LakeSinkConfig) else None
        self._retention = None if retained is None else max(int(retained.total_seconds()), 1)
        self._is_table: bool | None = None
        if "%" in self._root or (storage.scheme and {"#", "?"} & set(self._root)):
            raise setu.ConfigError(
                f"deltalake takes the %, # or ? in {self._root} for part of a URL; use another path"
            )

    def has_type(self, type: pa.DataType) -> bool:
        return type in TYPES.values() or bool(pa.types.is_decimal128(type))

    def promotes(self, old: pa.DataType, new: pa.DataType) -> bool:
        return False  # that takes the feature typeWidening, which few readers have

    def partitioning(self, given: Sequence[str], schema: pa.Schema) -> Sequence[str]:
        if problems := list(partitions.problems(given, schema)):
            raise setu.ConfigError(*problems)
        return list(dict.fromkeys(given))

    def test(self) -> None:
        self._root_is_table()

    def close(self) -> None:
        pass

    def _root_is_table(self) -> bool:
        """A source's path may be that of one table."""
        if self._is_table is None:
            self._is_table = self._storage.is_folder(f"{self._root}/{_LOG}")
        if self._is_table and self._writes:
            above, name = posixpath.split(self._root)
            raise setu.ConfigError(
                f"{self._root} is a table, and the destination is the folder of the tables; "
                f"give {above}/ and --to {name}"
            )
        return self._is_table

    def _path(self, name: str) -> str:
        return self._root if self._root_is_table() else f"{self._root}/{name}"

    def names(self) -> Sequence[str]:
        if self._root_is_table():
            return [posixpath.basename(self._root)]
        with translate_errors(self._root):
            remote = self._storage.scheme
            found = (
                self._storage.fs.ls(self._root, detail=False) if remote else os.listdir(self._root)
            )
        names = (posixpath.basename(each.rstrip("/")) for each in found)
        return [name for name in names if self._storage.is_folder(f"{self._root}/{name}/{_LOG}")]

    def load(self, name: str, version: int | None = None) -> DeltaVersion | None:
        path = self._path(name)
        with translated(path):
            try:
                table = DeltaTable(path, storage_options=self._options)
            except TableNotFoundError:
                return None
            if version not in (None, table.version()):
                if version > table.version() or not self._storage.stat(_entry(path, version)):
                    return None
                table.load_as_version(version)
            return DeltaVersion(table, path, self._storage, self._retention)

    def create(
        self, name: str, schema: pa.Schema, partitioning: Sequence[str], sort_by: Sequence[str]
    ) -> None:
        path = self._path(name)
        if not self._storage.is_folder(f"{path}/{_LOG}") and self._storage.glob(path, "**"):
            raise setu.ConfigError(
                f"{path} has files and is not a Delta table, so a vacuum would delete them; "
                "move them, or name another table with --to"
            )
        with suppress(ConflictError), translated(path):
            DeltaTable.create(
                path,
                Schema.from_json(json.dumps(to_json(schema))),
                "ignore",
                list(partitioning),
                configuration=_PROPERTIES,
                storage_options=self._options,
                commit_properties=CommitProperties(max_commit_retries=0),
                post_commithook_properties=KEEP_LOG,
            )
            for made in () if self._storage.scheme else (_entry(path, 0), f"{path}/{_LOG}", path):
                sync(made)


def _entry(path: str, version: int) -> str:
    return f"{path}/{_LOG}/{version:020}.json"
