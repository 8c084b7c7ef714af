"""cast: change the types of columns, and no value unless asked to round."""

from __future__ import annotations

import decimal
from typing import Annotated, Literal, Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

import setu
from setu_operators import type_names
from setu_operators.columns import with_arrays, with_fields
from setu_operators.conversion import NUMBER, convert
from setu_operators.problems import Problems
from setu_operators.rejects import Rejects
from setu_operators.shorthand import shorthand
from setu_operators.sql import engine
from setu_operators.sql.expression import Expression, compile_expression

_ROUNDINGS = {
    "half_up": decimal.ROUND_HALF_UP,
    "half_even": decimal.ROUND_HALF_EVEN,
    "down": decimal.ROUND_DOWN,
    "floor": decimal.ROUND_FLOOR,
    "ceiling": decimal.ROUND_CEILING,
}


class Conversion(setu.Config):
    type: str = Field(description=f"The new type: {type_names.DESCRIPTION}.")
    round: Literal["half_up", "half_even", "down", "floor", "ceiling"] | None = Field(
        None,
        description="How to round a number with too many decimal places: half_up takes a half "
        "away from zero, and down cuts towards zero. By default its row is rejected.",
    )
    format: str | None = Field(
        None, description="How the text spells a date or timestamp, such as %d/%m/%Y."
    )

    @model_validator(mode="after")
    def _suits_the_type(self) -> Self:
        kind = type_names.named_field("", self.type).type
        if self.round and not (pa.types.is_integer(kind) or pa.types.is_decimal(kind)):
            raise ValueError("round is for integers and decimal(p,s); remove it")
        if self.format and not (pa.types.is_date(kind) or pa.types.is_timestamp(kind)):
            raise ValueError("format is for dates and timestamps; remove it")
        return self


class CastConfig(setu.Config):
    columns: dict[str, Annotated[Conversion, shorthand(Conversion, "type")]] = Field(
        min_length=1,
        description="Column names, each with its new type, or with a mapping that says more.",
    )


class Cast:
    def __init__(self, config: CastConfig) -> None:
        self._config = config
        self._parsers: dict[str, Expression] = {}

    def prepare(self, stream: setu.Stream) -> setu.Prepared:
        problems, fields, one_to_one = Problems(), [], []
        for name, how in self._config.columns.items():
            if not problems.check_exist([name], stream.schema):
                continue
            old, new = stream.schema.field(name), type_names.named_field(name, how.type)
            fields.append(new.with_nullable(old.nullable))
            if how.format:
                with problems.collect(name):
                    self._parsers[name] = self._parser(old, new, how.format)
            # The texts 1 and 1.0 are two keys, and one number.
            from_text = setu.is_text(old.type) and not setu.logical_type(old)
            to_text = setu.is_text(new.type) and setu.logical_type(new) != "uuid"
            if not (how.round or how.format) and (to_text or not from_text):
                one_to_one.append(name)
        problems.raise_if_any()
        output = with_fields(stream, fields, one_to_one)
        self._schema = output.schema
        return setu.Prepared(output, derived={f.name: [f.name] for f in fields}, reads=())

    def _parser(self, old: pa.Field, new: pa.Field, format: str) -> Expression:
        text = f"CAST({engine.identifier(old.name)} AS VARCHAR)"
        sql = f"try_strptime({text}, {engine.literal(format)})"
        parser = compile_expression(sql, pa.schema([old]))
        if bool(parser.field.type.tz) != bool(getattr(new.type, "tz", None)):
            raise setu.ConfigError("a format with %z or %Z goes with timestamptz, and only with it")
        return parser

    def process(self, data: pa.RecordBatch) -> setu.Processed:
        rejects, arrays = Rejects(), {}
        for name, how in self._config.columns.items():
            array, field = data[name], self._schema.field(name)
            if how.format:
                array = self._parsers[name].evaluate(data, rejects, name)
                unread = pc.and_(array.is_null(), data[name].is_valid())
                rejects.where(unread, f"{name}: the value is not in the format {how.format}")
            if how.round:
                array = _rounded(array, getattr(field.type, "scale", 0), _ROUNDINGS[how.round])
            arrays[name], misfits = convert(array, data.field(name), field)
            rejects.add(misfits, f"{name}: the value does not fit {how.type}")
        return rejects.apply(with_arrays(data, arrays, self._schema))


def _rounded(array: pa.Array, places: int, rounding: str) -> pa.Array:
    """As text. What is not a number stays as it is, for the cast to refuse."""
    text = setu.to_text(array)
    numbers = pc.match_substring_regex(text, NUMBER).fill_null(False)
    context, unit = decimal.Context(decimal.MAX_PREC, rounding), decimal.Decimal(f"1e-{places}")
    rounded = [
        f"{context.quantize(decimal.Decimal(value), unit):f}"
        for value in text.filter(numbers).to_pylist()
    ]
    return pc.replace_with_mask(text, numbers, pa.array(rounded, pa.string()))


SPEC = setu.OperatorSpec(
    kind="cast",
    spi=1,
    display_name="Cast",
    description="Change the types of columns. A row whose value does not fit exactly is rejected.",
    config=CastConfig,
    create=Cast,
    rejects=True,
)
