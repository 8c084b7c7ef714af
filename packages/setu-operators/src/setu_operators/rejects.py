"""The rejected rows of one batch, each with all its reasons."""

from __future__ import annotations

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

import setu


class Rejects:
    def __init__(self) -> None:
        self._rows: dict[int, dict[str, None]] = {}

    def add(self, indices: Iterable[int], reason: str) -> None:
        for index in indices:
            self._rows.setdefault(index, {})[reason] = None

    def where(self, mask: pa.Array, reason: str) -> None:
        """Reject the rows for which `mask` is true."""
        if mask.true_count:
            self.add(pc.indices_nonzero(mask).to_pylist(), reason)

    @property
    def refused(self) -> list[setu.Refusal]:
        return [setu.Refusal(index, tuple(self._rows[index])) for index in sorted(self._rows)]

    def apply(self, data: pa.RecordBatch, keep: pa.Array | None = None) -> setu.Processed:
        """Remove the rejected rows, and those not true in `keep`, from a result for every row."""
        refused = self.refused
        if not refused and (keep is None or keep.true_count == len(keep)):
            return setu.Processed(data)
        if refused:
            gone = pc.is_in(pa.arange(0, len(data)), pa.array(self._rows.keys(), pa.int64()))
            keep = pc.invert(gone) if keep is None else pc.and_not(keep, gone)
        # Column by column, since that copies whole runs of rows where a batch's filter does not.
        kept = pa.RecordBatch.from_arrays(
            [each.filter(keep) for each in data.columns], schema=data.schema
        )
        return setu.Processed(kept, pa.arange(0, len(data)).filter(keep), refused)
