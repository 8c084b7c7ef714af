"""compute: add or replace columns with SQL expressions."""

from __future__ import annotations

from decimal import Decimal

import pyarrow as pa
from pydantic import Field

import setu
from setu_operators.columns import with_arrays, with_fields
from setu_operators.rejects import Rejects
from setu_operators.sql.expression import Sql
from setu_operators.sql.projection import Projection


class ComputeConfig(setu.Config):
    columns: dict[str, Sql | bool | int | Decimal] = Field(
        min_length=1,
        description="Column names, each with its SQL expression. An expression sees the step's "
        "input columns, and the new columns listed before it.",
    )


class Compute:
    def __init__(self, config: ComputeConfig) -> None:
        self._config = config

    def prepare(self, stream: setu.Stream) -> setu.Prepared:
        texts = {name: str(text) for name, text in self._config.columns.items()}
        self._projection = Projection(texts, stream.schema)
        output = with_fields(stream, self._projection.fields.values())
        self._schema = output.schema
        return setu.Prepared(output, derived=self._projection.sources, reads=())

    def process(self, data: pa.RecordBatch) -> setu.Processed:
        rejects = Rejects()
        arrays = self._projection.evaluate(data, rejects)
        return rejects.apply(with_arrays(data, arrays, self._schema))


SPEC = setu.OperatorSpec(
    kind="compute",
    spi=1,
    display_name="Compute",
    description="Add columns, or replace them, with SQL expressions.",
    config=ComputeConfig,
    create=Compute,
    rejects=True,
)
