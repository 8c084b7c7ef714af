"""The keys of quarantined rows, which are still in the source and so must not be deleted."""

from __future__ import annotations

from contextlib import ExitStack
from functools import cached_property

import pyarrow as pa

from setu.plan.model import CopyPlan
from setu.record.fit import fit_batch
from setu.state.records import Entries, State, table_entries
from setu.transform.changes import target_keys
from setu.transform.rows import Rows, Transformer

_PREFIX = "spare/"


def _key_schema(plan: CopyPlan) -> pa.Schema:
    return pa.schema(plan.target.stream.schema.field(name) for name in plan.target.stream.key)


def stored_protected_keys(plan: CopyPlan, state: State) -> pa.Table | None:
    batches = [batch for table in state.tables(_PREFIX) for batch in table.to_batches()]
    fitted = [fit_batch(batch, _key_schema(plan))[0] for batch in batches]
    return pa.Table.from_batches(fitted) if fitted else None


class ProtectedKeys(ExitStack):
    """For one part's writing thread, which cannot share the operators of its reading thread."""

    def __init__(self, plan: CopyPlan) -> None:
        super().__init__()
        self._plan, self._keys = plan, list[pa.Table]()

    @cached_property
    def _transformer(self) -> Transformer:
        return self.enter_context(self._plan.transformer())

    def add(self, rows: Rows) -> bool:
        """Note the target's keys for the rejects among `rows`. False if they cannot be told."""
        chain, key, schema = self._plan.chain, self._plan.target.stream.key, _key_schema(self._plan)
        makers = {stage for name in key for stage in chain.lineage[name].stages}
        unsure = [*chain.fan_outs, *(stage for stage in chain.stages if stage.prepared.stateful)]
        if rows.untraced or rows.source is None or makers & {each.name for each in unsure}:
            return False
        places = pa.array(list(rows.traced), pa.int64())
        rejected = rows.source.take(places)
        if all(chain.lineage[name].unchanged for name in key):
            keys = rejected.select([chain.lineage[name].sources[0] for name in key])
            keys = keys.rename_columns(list(key))
        else:
            keys, _ = target_keys(self._transformer, key, rejected, places, schema)
        self._keys.append(pa.table(fit_batch(keys, schema)[0]))
        return True

    def take(self, commit: str) -> Entries:
        """The entries that store the keys noted since the last commit."""
        keys, self._keys = self._keys, []
        return table_entries(_PREFIX + commit, keys)
