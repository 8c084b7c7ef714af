"""The ordinary copies that move a migration's rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import setu
from setu_migrate.schema import Name, Plan, TableCopy
from setu_pipelines import Pipeline


@dataclass(frozen=True)
class Copies:
    """The migration's pipeline, held to the tables of its plan."""

    registry: setu.Registry
    pipeline: Pipeline
    plan: Plan
    streams: Mapping[Name, setu.Stream]

    @property
    def keyed(self) -> list[TableCopy]:
        return [table for table in self.plan.tables if self.key(table)]

    @property
    def keyless(self) -> list[TableCopy]:
        """Change capture cannot tell their rows apart, so `--finish` copies them."""
        return [table for table in self.plan.tables if not self.key(table)]

    @property
    def sizes(self) -> dict[Name, int]:
        return {t.target: self.streams[t.source].estimated_rows or 0 for t in self.plan.tables}

    def key(self, table: TableCopy) -> tuple[str, ...]:
        """In the source's names."""
        stream = self.streams[table.source]
        return tuple(self.pipeline.settings_of(stream).key) or stream.key or table.key

    def whole(self) -> Pipeline:
        return self._of(self.plan.tables)

    def load(self) -> Pipeline | None:
        tables = [table for table in self.plan.tables if not table.as_stored]
        return self._of(tables) if tables else None

    def capture(self) -> Pipeline:
        return self._of(self.keyed, cdc=True)

    def refill(self) -> Pipeline:
        return self._of(self.keyless, mode="overwrite")

    def _of(
        self, tables: Sequence[TableCopy], *, cdc: bool = False, mode: setu.Mode | None = None
    ) -> Pipeline:
        sizes = self.sizes  # the largest first, so that no worker is left with it at the end
        each = {
            self.streams[table.source].qualified_name: replace(self._settings(table), mode=mode)
            for table in sorted(tables, key=lambda table: -sizes[table.target])
        }
        options, first = replace(self.pipeline.options, cdc=cdc), next(iter(each.values()))
        alike = all(settings == first for settings in each.values())
        each |= {name: first for name in self.pipeline.options.streams if name.startswith("!")}
        if not alike:
            steps: dict[str | None, Any] = {name: [] for name in each}
            return replace(self.pipeline, options=replace(options, streams=each), steps=steps)
        # A list is looked up in the source's catalogue at once, and a mapping name by name.
        return replace(self.pipeline, options=replace(options, streams=list(each), **vars(first)))

    def _settings(self, table: TableCopy) -> setu.StreamOptions:
        stream = self.streams[table.source]
        given = self.pipeline.settings_of(stream)
        own = {each.name: getattr(given, each.name) for each in fields(setu.StreamOptions)}
        if (key := self.key(table)) != stream.key:
            own["key"] = tuple(table.renamed.get(name, name) for name in key)
        if table.renamed:
            own["steps"] = [*given.steps, self.registry.step("select", rename=dict(table.renamed))]
        moved = table.source.namespace not in (
            None,
            table.target.namespace or table.source.namespace,
        )
        if moved or table.target.name != table.source.name:
            own["to"] = str(table.target)
        return setu.StreamOptions(**own)
