"""Changes under a step that makes several rows of one: each replaces all of its row's children."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from setu.plan.model import CopyPlan
from setu.record.model import Batch, Operation
from setu.transform.changes import take_changes
from setu.transform.children import parents_of
from setu.transform.rows import Rows


def by_parent(batch: Batch, key: Sequence[str], timed: bool) -> Iterator[Batch]:
    """Pieces that are truncates, or have only each row's last change; if `timed`, of one commit."""
    assert batch.operations is not None
    truncates = pc.equal(batch.operations, Operation.TRUNCATE.value).to_pylist()
    times = batch.log_times if timed and batch.log_times is not None else pa.nulls(len(batch))
    kinds = list(zip(truncates, times.to_pylist(), strict=True))
    keys = list(map(repr, batch.data.select(key).to_pylist()))
    if batch.rejected:
        yield take_changes(batch, pa.array([], pa.int64()), batch.rejected)
    for _, places in groupby(range(len(batch)), kinds.__getitem__):
        last = {keys[place]: place for place in places}
        yield take_changes(batch, pa.array(sorted(last.values()), pa.int64()))


def changed_parents(plan: CopyPlan, key: Sequence[str], batch: Batch, rows: Rows) -> pa.RecordBatch:
    """Those of a piece, deleted and filtered ones too. A rejected one keeps the children it has."""
    every = pa.arange(0, len(batch))
    whole = pc.invert(pc.is_in(every, pa.array(list(rows.traced), pa.int64())))
    return parents_of(plan.chain, plan.target.stream, key, batch.data.filter(whole))
