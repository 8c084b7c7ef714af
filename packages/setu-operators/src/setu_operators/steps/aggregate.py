"""aggregate: one row for each group, sent on when the stream ends."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack

import pyarrow as pa
from pydantic import Field

import setu
from setu_operators.columns import normalized, with_schema
from setu_operators.problems import Problems
from setu_operators.rejects import Rejects
from setu_operators.spill import MemoryMib, SpillFile, spill_errors, spill_folder
from setu_operators.sql import engine
from setu_operators.sql.aggregates import ROW, AggregatePlan
from setu_operators.sql.expression import Expression, Sql

_BATCH_ROWS = 16_384


class AggregateConfig(setu.Config):
    group_by: list[str] = Field(
        [], description="The columns that make a group. With none, all rows are one group."
    )
    columns: dict[str, Sql] = Field(
        min_length=1,
        description="Column names, each with a SQL aggregate such as count(*), sum(price * "
        "quantity) or round(avg(price), 2).",
    )
    memory_mib: MemoryMib = 256


class Aggregate:
    def __init__(self, config: AggregateConfig) -> None:
        self._config = config
        self._results: dict[str, Expression] = {}
        self._spill: SpillFile | None = None
        self._rows = 0
        self._open = ExitStack()

    def prepare(self, stream: setu.Stream) -> setu.Prepared:
        config, problems = self._config, Problems()
        problems.check_exist(config.group_by, stream.schema)
        problems.check_distinct([*config.group_by, *config.columns])
        keys = [name for name in dict.fromkeys(config.group_by) if name in stream.schema.names]
        self._plan = plan = AggregatePlan(stream.schema)
        for name, text in config.columns.items():
            with problems.collect(name):
                self._results[name] = plan.add(name, text, keys)
        problems.raise_if_any()
        self._keys = {f"key#{n}": stream.schema.field(name) for n, name in enumerate(keys)}
        self._spill_schema = pa.schema(
            {ROW: pa.int64()}
            | {name: _key_type(field.type) for name, field in self._keys.items()}
            | {name: value.type for name, value in plan.values.items()}
        )
        fields = [*self._keys.values(), *(e.field.with_name(n) for n, e in self._results.items())]
        nullable = any(field.nullable for field in self._keys.values())
        output = with_schema(stream, fields, () if nullable else keys)
        self._schema = output.schema
        return setu.Prepared(
            output,
            derived={name: self._sources(each) for name, each in self._results.items()},
            reads=keys,
            stateful=True,
            needs_all_rows=True,
        )

    def _sources(self, result: Expression) -> list[str]:
        totals = self._plan.totals
        behind = (totals[n].sources if n in totals else [n] for n in result.columns)
        return list(dict.fromkeys(name for names in behind for name in names))

    def process(self, data: pa.RecordBatch) -> setu.Processed:
        rejects, start = Rejects(), self._rows
        self._rows += data.num_rows
        arrays = [pa.arange(start, self._rows)]
        for field in self._keys.values():
            array = normalized(data[field.name], field)
            arrays.append(array if _key_type(field.type) == field.type else setu.to_text(array))
        for value in self._plan.values.values():
            given = value.expression.evaluate(data, rejects, value.label)
            array, misfits = setu.fit(given, value.type)
            rejects.add(
                misfits, f"{value.label}: the value does not fit {setu.type_name(value.type)}"
            )
            arrays.append(array)
        done = rejects.apply(pa.RecordBatch.from_arrays(arrays, schema=self._spill_schema))
        self._open_spill().write(done.data)
        empty = pa.RecordBatch.from_arrays(
            [pa.nulls(0, field.type) for field in self._schema], schema=self._schema
        )
        return setu.Processed(empty, pa.arange(0, 0), done.refused)

    def _open_spill(self) -> SpillFile:
        if self._spill is None:
            self._spill = SpillFile(self._spill_schema)
            self._open.callback(self._spill.close)
        return self._spill

    def flush(self) -> Iterator[pa.RecordBatch]:
        totals = self._plan.totals
        for groups in self._groups():
            keys = {f.name: setu.fit(groups[own], f.type)[0] for own, f in self._keys.items()}
            data = pa.record_batch(
                keys | {ROW + "#": groups[0]} | {n: t.result(groups[n]) for n, t in totals.items()}
            )
            rejects = Rejects()
            results = [each.evaluate(data, rejects, name) for name, each in self._results.items()]
            if refused := rejects.refused:
                raise setu.FatalError(
                    f"{refused[0].reasons[0]}; work it out in a compute step after this one, "
                    "which can reject a group"
                )
            yield pa.RecordBatch.from_arrays([*keys.values(), *results], schema=self._schema)

    def _groups(self) -> Iterator[pa.RecordBatch]:
        """The keys and totals, in the order of the keys."""
        import duckdb  # noqa: PLC0415 (start-up time)

        keys = list(map(engine.identifier, self._keys))
        totals = (f"{t.sql} AS {engine.identifier(n)}" for n, t in self._plan.totals.items())
        query = f"SELECT {', '.join(['count(*)', *keys, *totals])} FROM spool"
        query += f" GROUP BY {', '.join(keys)} ORDER BY {', '.join(keys)}" if keys else ""
        with spill_errors():
            folder = self._open.enter_context(spill_folder("setu-aggregate-"))
        limit = f"{self._config.memory_mib}MiB"
        connection = engine.connect(temp_directory=folder, memory_limit=limit)
        self._open.callback(connection.close)
        try:
            connection.register("spool", self._open_spill().read())
            yield from connection.sql(query).to_arrow_reader(_BATCH_ROWS)
            return
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            # While rows stream, DuckDB's errors arrive as Arrow's. Either may quote a value.
            message = str(error)
        if "Out of Memory" in message or "IO Error" in message:
            raise setu.FatalError(
                f"the groups need more than {limit} of memory, or more space in "
                f"{tempfile.gettempdir()}; raise memory_mib, or set TMPDIR to another folder"
            )
        raise setu.FatalError(
            f"a total of {', '.join(self._results)} does not fit its type; cast the values to one "
            "with more room, as in sum(x::DECIMAL(38,0)) or sum(x::DOUBLE)"
        )

    def close(self) -> None:
        self._open.close()


def _key_type(kind: pa.DataType) -> pa.DataType:
    """Keys that DuckDB might not hand back unchanged are grouped by their text."""
    types = pa.types
    plain = types.is_integer, types.is_float64, types.is_boolean, types.is_date32
    sized = types.is_decimal128(kind) and 0 <= kind.scale <= kind.precision
    return kind if sized or any(test(kind) for test in plain) else pa.string()


SPEC = setu.OperatorSpec(
    kind="aggregate",
    spi=1,
    display_name="Aggregate",
    description="Make one row for each group of rows, with SQL aggregates.",
    config=AggregateConfig,
    create=Aggregate,
    rejects=True,
)
