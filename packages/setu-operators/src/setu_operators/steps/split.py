"""split: cut a text at a separator, into columns or into rows."""

from __future__ import annotations

from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

import setu
from setu_operators.columns import with_arrays, with_fields
from setu_operators.fan_out import Position, fan_out, fan_out_stream
from setu_operators.problems import Problems


class SplitConfig(setu.Config):
    column: str = Field(description="The column to cut, as text.")
    separator: str = Field(",", min_length=1, description="The text between the pieces.")
    columns: list[str] = Field(
        [],
        description="A column for each piece. The last takes all the rest, "
        "and those without a piece are NULL.",
    )
    rows: str | None = Field(
        None,
        description="Make a row of each piece instead. The piece goes in a column of this name, "
        "which takes the place of the text.",
    )
    position: Position = None
    trim: bool = Field(False, description="Remove white space around each piece.")

    @model_validator(mode="after")
    def _goes_one_way(self) -> Self:
        if bool(self.columns) == bool(self.rows):
            raise ValueError("give either columns, a list of names, or rows, one name")
        if self.position and not self.rows:
            raise ValueError("position goes with rows; remove it")
        return self


class Split:
    def __init__(self, config: SplitConfig) -> None:
        self._config = config

    def prepare(self, stream: setu.Stream) -> setu.Prepared:
        config, problems = self._config, Problems()
        problems.check_exist([config.column], stream.schema)
        if config.rows:
            piece = pa.field(config.rows, pa.string())
            fields = [piece if each.name == config.column else each for each in stream.schema]
            output = fan_out_stream(stream, config.column, fields, config.position)
            made = list(filter(None, [config.rows, config.position]))
            problems.check_distinct(output.schema.names)
        else:
            output = with_fields(stream, (pa.field(name, pa.string()) for name in config.columns))
            problems.check_distinct(made := config.columns)
        problems.raise_if_any()
        self._schema = output.schema
        derived, fans_out = {name: [config.column] for name in made}, bool(config.rows)
        return setu.Prepared(output, derived, reads=(), fans_out=fans_out, position=config.position)

    def process(self, data: pa.RecordBatch) -> setu.Processed:
        config, taken = self._config, None
        most = len(config.columns) - 1 if config.columns else None
        lists = pc.split_pattern(
            setu.to_text(data[config.column]), config.separator, max_splits=most
        )
        if config.rows:
            others = data.drop_columns([config.column])
            taken, pieces, positions = fan_out(lists, others)
            data, arrays = others.take(taken), {config.rows: self._trimmed(pieces)}
            if config.position:
                arrays[config.position] = positions
        else:
            lengths, starts = pc.list_value_length(lists), lists.offsets[:-1]
            arrays = {
                name: self._trimmed(
                    lists.values.take(pc.if_else(pc.greater(lengths, n), pc.add(starts, n), None))
                )
                for n, name in enumerate(config.columns)
            }
        return setu.Processed(with_arrays(data, arrays, self._schema), taken)

    def _trimmed(self, pieces: pa.Array) -> pa.Array:
        return pc.utf8_trim_whitespace(pieces) if self._config.trim else pieces


SPEC = setu.OperatorSpec(
    kind="split",
    spi=1,
    display_name="Split",
    description="Cut a text at a separator, into columns or into rows.",
    config=SplitConfig,
    create=Split,
)
