"""`--where` and `--limit` on a command line choose the rows to compare, on both sides."""

from __future__ import annotations

from contextlib import ExitStack, suppress

import pyarrow as pa

import setu
import setu.host
from setu_pipelines.compare.columns import Columns


class Slice(ExitStack):
    """Unless `wanted`, it is the whole target. `outside` counts the target rows left out."""

    def __init__(self, expected: setu.host.ExpectedRows, wanted: bool) -> None:
        super().__init__()
        self.limited, self.outside = wanted and expected.limited, 0
        self._shape = expected.plan.target
        self._filters: list[setu.Operator] = []
        for step in expected.options.steps if wanted and expected.filtered else ():
            operator = self.enter_context(step.operator())
            with suppress(setu.ConfigError):  # it reads a column that was not copied
                prepared = operator.prepare(self._shape)
                if prepared.drops_rows and prepared.limit is None and not prepared.stateful:
                    self._filters.append(operator)

    def inside(self, data: pa.RecordBatch, columns: Columns) -> pa.RecordBatch:
        for operator in self._filters:
            arrays = []
            for field in self._shape.schema:
                name = columns.pairs[field.name].theirs if field.name in columns.pairs else None
                name = name or field.name
                array = data[name] if name in data.schema.names else pa.nulls(len(data))
                fitted, misfits = setu.fit(array, field.type)
                if misfits and field.name in columns.pairs:
                    fitted = columns.typed(
                        field.name, columns.pairs[field.name].normalize_target(array)
                    )
                arrays.append(fitted)
            taken = operator.process(pa.record_batch(arrays, schema=self._shape.schema)).taken
            if taken is not None:
                self.outside += len(data) - len(taken)
                data = data.take(taken)
        return data
