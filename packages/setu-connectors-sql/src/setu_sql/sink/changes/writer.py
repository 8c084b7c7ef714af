"""The writer of captured changes.

A source checks its constraints on whole transactions, and so must its mirror. A target with a
foreign key or a second unique key gets only the net change of each commit; others need not wait.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

import setu
from setu_sql.pool import Pool
from setu_sql.schema import Table, TableName
from setu_sql.sink.changes.cascades import Cascades
from setu_sql.sink.changes.loader import HoldingLoader
from setu_sql.sink.changes.settlement import Settlement
from setu_sql.sink.checkpoints import CheckpointTables
from setu_sql.sink.layout import TargetLayout
from setu_sql.sink.loader import Loader
from setu_sql.sink.migration import existing
from setu_sql.sink.samples.tracking import ReadEntries
from setu_sql.sink.writer import SqlWriter


class ChangeWriter(SqlWriter):
    def __init__(
        self,
        pool: Pool,
        checkpoints: CheckpointTables,
        targets: Sequence[tuple[TargetLayout, tuple[Table, Table | None] | None]],
        keys: Sequence[setu.CascadingKey],
    ) -> None:
        self._keys, self._cascades = keys, None
        super().__init__(pool, checkpoints, targets)
        self._holding = {n: x for n, x in self._loaders.items() if isinstance(x, HoldingLoader)}
        self._starts = [0]
        """The number of the first row of each held batch, and of the next."""
        try:
            self._cascades = Cascades(self._session, keys, self._holding)
        except BaseException:
            self.close()
            raise

    def _loader(
        self,
        layout: TargetLayout,
        tables: tuple[Table, Table | None] | None,
        load: ReadEntries,
        names: Collection[TableName],
    ) -> Loader:
        target, table = layout.target, tables[0] if tables else existing(self._session, layout.name)
        if target.changes and target.mode == "merge":
            related = table.foreign_keys or table.references or table.referenced_by
            cascades = any(each.child == target.stream.qualified_name for each in self._keys)
            if related or cascades or layout.has_other_keys(table):
                return HoldingLoader(self._session, layout, table, load, names)
        return super()._loader(layout, tables or (table, None), load, names)

    def held_streams(self) -> Collection[str]:
        return self._holding.keys()

    def mark(self, streams: Collection[str]) -> Callable[[], None] | None:
        return super().mark(streams) if self._holding.keys().isdisjoint(streams) else None

    def write(self, batch: setu.Batch) -> setu.Written:
        if (loader := self._holding.get(batch.stream or "")) is None:
            return super().write(batch)
        with self._transaction():
            self._watch(loader)
            self._starts.append(self._starts[-1] + len(batch))
            return loader.hold(batch, self._starts[-2])

    def cascade(self, cascade: setu.Cascade) -> None:
        assert self._cascades
        with self._transaction():
            self._cascades.take(cascade)

    def settle(self, discard: Collection[str]) -> Mapping[int, Sequence[setu.Refusal]]:
        assert self._cascades
        refused, loaders = defaultdict(list), list(self._holding.values())
        if self._began is None or not loaders:
            return {}
        with self._transaction():
            self._cascades.pass_deletes_on()
            for name in self._holding.keys() & set(discard):
                self._holding[name].versions.forget()
            for loader in (each for each in loaders if each.versions):
                self._watch(loader)
                loader.versions.take_net()
            reasons = Settlement(self._session, loaders).run()
            for loader in loaders:
                loader.check_triggers()
        starts, self._starts = self._starts, [0]
        for loader in loaders:
            loader.versions.forget()
        for row in sorted(reasons):
            batch = bisect_right(starts, row) - 1
            refused[batch].append(setu.Refusal(row - starts[batch], (reasons[row],)))
        return refused

    def commit(self, checkpoint: setu.Checkpoint | None) -> None:
        for refusals in self.settle(()).values():  # nothing, unless the runner has not settled
            raise setu.FatalError(f"a change was refused: {refusals[0].reasons[0]}")
        super().commit(checkpoint)

    def _close_tables(self) -> None:
        super()._close_tables()
        if self._cascades:
            self._cascades.close()
