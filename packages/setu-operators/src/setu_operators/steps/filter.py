"""filter: keep the rows for which a condition is true."""

from __future__ import annotations

import pyarrow as pa
from pydantic import Field

import setu
from setu_operators.rejects import Rejects
from setu_operators.sql.expression import Sql, compile_condition


class FilterConfig(setu.Config):
    where: Sql = Field(
        description="A SQL condition. Rows for which it is false or NULL are left out."
    )


class Filter:
    def __init__(self, config: FilterConfig) -> None:
        self._config = config

    def prepare(self, stream: setu.Stream) -> setu.Prepared:
        self._condition = compile_condition(self._config.where, stream.schema)
        return setu.Prepared(
            stream,
            reads=self._condition.columns,
            drops_rows=True,
            where=self._condition.comparisons,
        )

    def process(self, data: pa.RecordBatch) -> setu.Processed:
        rejects = Rejects()
        return rejects.apply(data, self._condition.evaluate(data, rejects, "where"))


SPEC = setu.OperatorSpec(
    kind="filter",
    spi=1,
    display_name="Filter",
    description="Keep the rows for which a SQL condition is true.",
    config=FilterConfig,
    create=Filter,
    rejects=True,
)
