"""The keys of quarantined rows, which are still in the source and so must not be deleted."""

from __future__ import annotations

import pyarrow as pa

from setu.record.fit import fit_batch
from setu.runner.changes import _keys
from setu.runner.flow import Flow, Rows
from setu.runner.plan import Plan


class SparedKeys:
    """For one part's writing thread, which cannot share the operators of its reading thread."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._flow: Flow | None = None
        chain, key = plan.chain, plan.target.stream.key
        self._makers = {stage for name in key for stage in chain.lineage[name].stages}

    def of(self, rows: Rows) -> pa.Table | None:
        """The target's keys for the rejects among `rows`, or None if they cannot be told."""
        chain, shape = self._plan.chain, self._plan.target.stream
        unsure = [*chain.fan_outs, *(stage for stage in chain.stages if stage.prepared.stateful)]
        if rows.untraced or rows.source is None or self._makers & {each.name for each in unsure}:
            return None
        places = pa.array(list(rows.traced), pa.int64())
        rejected = rows.source.take(places)
        schema = pa.schema(shape.schema.field(name) for name in shape.key)
        if all(chain.lineage[name].unchanged for name in shape.key):
            keys = rejected.select([chain.lineage[name].sources[0] for name in shape.key])
            keys = keys.rename_columns(list(shape.key))
        else:
            self._flow = self._flow or Flow(self._plan.new_chain(), shape)
            keys, _ = _keys(self._flow, shape.key, rejected, places, schema)
        return pa.table(fit_batch(keys, schema)[0])

    def close(self) -> None:
        if self._flow:
            self._flow.chain.close()
