"""A sink that keeps each stream as a table, in any format."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime

import pyarrow as pa

import setu
from setu_files.storage import Storage, translate_errors
from setu_lake.columns import forms
from setu_lake.config import LakeSinkConfig
from setu_lake.format import Format, Table
from setu_lake.names import folder_name
from setu_lake.write.samples import has_rows
from setu_lake.write.staged import Staged, StagedFile, sealed
from setu_lake.write.store import LakeStore
from setu_lake.write.tables import Tables
from setu_lake.write.writer import LakeWriter


class LakeSink:
    def __init__(self, config: LakeSinkConfig, storage: Storage, format: Format) -> None:
        self._storage, self._format = storage, format
        self._store = LakeStore(storage, format)
        self._tables = Tables(self._store, config)
        self._planned: set[str] = set()

    def test(self) -> None:
        self._format.test()
        self._store.list_manifests()

    def identify(self) -> setu.SystemId | None:
        return self._storage.identify()

    def interrupt(self) -> None:
        self._store.interrupt()

    def close(self) -> None:
        self._store.close()
        self._store.staging.close()
        self._format.close()

    def claim(self, scopes: Sequence[str]) -> Mapping[str, int]:
        return self._store.claim(scopes)

    def release(self, scopes: Sequence[str]) -> None:
        self._store.release(scopes)

    def load(self, scopes: Sequence[str]) -> Mapping[str, Mapping[str, bytes]]:
        return self._store.load(scopes)

    def save(self, checkpoints: Sequence[setu.Checkpoint]) -> None:
        self._store.save(checkpoints)

    def purge(self, before: datetime, unless: str) -> int:
        return self._store.purge(before, unless)

    def plan_target(self, target: setu.Target) -> setu.TargetPlan:
        return self._plan(target, self._tables.load(target))

    def plan_targets(self, targets: Sequence[setu.Target]) -> Sequence[setu.TargetPlan]:
        streams = (target.stream for target in targets)
        self._planned.update(name for each in streams for name in (each.name, each.qualified_name))
        plans = list(map(self.plan_target, targets))
        if plans and (problems := tuple(self._unknown_tables())):
            plans[0] = replace(plans[0], problems=plans[0].problems + problems)
        return plans

    def _unknown_tables(self) -> Iterator[str]:
        """A table that is there may be one that this run leaves out."""
        for option in "partition_by", "sort_by":
            given = getattr(self._tables.config, option)
            for name in given if isinstance(given, dict) else ():
                if name not in self._planned and not self._format.load(folder_name(name)):
                    hint = setu.suggest(name, self._planned)
                    yield f"{option} names the table {name!r}, which is not being copied; {hint}"

    def _plan(self, target: setu.Target, table: Table | None) -> setu.TargetPlan:
        layout = self._tables.layout(target, table)
        meant = {f.name: forms.meaning(f, layout.has) for f in (table.schema if table else ())}
        texts = {n for n, f in meant.items() if f.type == pa.string() and not setu.logical_type(f)}
        return setu.TargetPlan(
            name=layout.place,
            folder=f"{self._store.root}/",
            identity=table.id if table else None,
            has_rows=bool(table and has_rows(table)),
            has_staging=self._has_staging(target),
            holds_rows_back=True,
            max_writers="one per target",
            missing_columns=layout.missing,
            text_columns=tuple(name for name, own in layout.names.items() if own in texts),
            widenings=tuple(layout.widenings),
            has_other_columns=bool(layout.others),
            problems=tuple(layout.problems()) if len(target.stream.schema) else (),
        )

    def _has_staging(self, target: setu.Target) -> bool:
        manifest = self._store.manifest(target.scope)
        if manifest.staged is None:
            return False
        staged = Staged.model_validate(manifest.staged)
        own = staged.resumable or staged.token == manifest.token
        return own and all(map(self._is_there, staged.files))

    def _is_there(self, file: StagedFile) -> bool:
        staging = self._store.staging
        if file.size is None:
            return staging.has_ranges(file.name, file.ends)
        found = self._storage.stat(f"{staging.path}/{file.name}")
        return found is not None and found.size == file.size

    def check_target(self, target: setu.Target) -> str | None:
        return self._tables.loss(target, self._tables.load(target))

    def create_or_migrate_schema(self, target: setu.Target) -> setu.TargetPlan:
        tables, staged = self._tables, self._store.waiting(target.scope, target.token)
        if (table := tables.load(target)) is None:
            new = tables.layout(target, None)
            if problems := list(new.problems()):
                raise setu.ConfigError(*problems)
            self._format.create(tables.name(target), new.schema, new.partitioning, new.sort_by)
        layout = tables.writable(target)
        if target.changes:
            if layout.evolves:
                tables.commit(target, None, lambda e: e.of_events((), layout.schema), trusts=True)
        elif not (target.resume and staged):
            intact = table is not None and not tables.loss(target, table)
            self._store.stage(target, None, Staged(token=target.token, intact=intact).model_dump())
            if staged and staged.files:
                self._store.discard(target.scope)
        return self._plan(target, tables.load(target) if target.changes else layout.table)

    def open(self, request: setu.WriteRequest) -> LakeWriter:
        return LakeWriter(self._tables, request.target)

    def finalize(self, request: setu.FinalizeRequest) -> None:
        target = request.target
        if (staged := self._store.waiting(target.scope, target.token)) is None:
            raise setu.FatalError("the staged rows are gone; add --restart")
        if request.discard:
            target = replace(target, replace=False, delete_missing=False)
            staged.files = []
        if any(file.size is None for file in staged.files):
            with translate_errors(self._tables.place(target)):
                staged.files = [sealed(self._store.staging, f, target.token) for f in staged.files]
        whole = target.replace or target.delete_missing
        self._tables.commit(
            target,
            request.checkpoint,
            lambda editor: editor.of_staged(staged, request.protected_keys),
            trusts=staged.intact and not whole,
        )
