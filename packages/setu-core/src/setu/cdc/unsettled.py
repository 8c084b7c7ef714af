"""The source rows of changes that a `SettlingWriter` has taken, and may yet refuse."""

from __future__ import annotations

import pickle
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from tempfile import SpooledTemporaryFile

import pyarrow as pa

from setu.plan.model import CopyPlan
from setu.record.model import Refusal
from setu.transform.rows import Rows, Transformer

_MEMORY_BYTES = 4 << 20
_UNQUOTED = ("the destination refused it, for a reason that may quote a sensitive value",)


class Unsettled:
    """Rows may reach a temporary file, so they are masked as they would be in the quarantine."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        self._batches: list[CopyPlan] = []
        self.close = self._file.close

    def add(self, plan: CopyPlan, rows: Rows) -> None:
        shown, read = rows.shown_source(), {*plan.chain.source.schema.names, *plan.stream.key}
        kept = shown.select([name for name in shown.schema.names if name in read])
        pickle.dump((kept, rows.origin), self._file)
        self._batches.append(plan)

    def settled(self, refused: Mapping[int, Sequence[Refusal]]) -> Iterator[tuple[CopyPlan, Rows]]:
        """The rejects of each batch that has any. `refused` goes by the batches' order."""
        batches, self._batches = self._batches, []
        self._file.seek(0)
        for number, plan in enumerate(batches[: max(refused, default=-1) + 1]):
            source, origin = pickle.load(self._file)
            if refusals := refused.get(number):
                yield plan, _rejected(plan, source, origin, refusals)
        self._file.seek(0)
        self._file.truncate()


def _rejected(
    plan: CopyPlan, source: pa.RecordBatch, origin: pa.Array, refusals: Sequence[Refusal]
) -> Rows:
    steps = Transformer(plan.chain, plan.target.stream)
    if steps.sensitive_columns(len(plan.chain.stages)):
        refusals = [Refusal(each.index, _UNQUOTED) for each in refusals]
    one_each = {origin[each.index].as_py(): each for each in refusals}
    rows = Rows(source, source, None, ())
    rows.reject("write", list(one_each.values()))
    return Rows(source[:0], None, None, (), rows.traced, counts=Counter(written=-len(refusals)))
