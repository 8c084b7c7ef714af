"""validate: reject the rows that break rules, with every reason."""

from __future__ import annotations

import datetime as dt
from collections.abc import Iterator
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, StrictBool, StrictInt, StrictStr, model_validator

import setu
from setu_operators.patterns import compile_pattern
from setu_operators.problems import Problems
from setu_operators.rejects import Rejects
from setu_operators.sql import engine
from setu_operators.sql.expression import Expression, Sql, compile_condition

if TYPE_CHECKING:
    from setu_operators.json_schema import RowValidator

Value = StrictBool | StrictInt | StrictStr | Decimal | dt.date | dt.datetime


class Range(setu.Config):
    min: Value | None = Field(None, description="The lowest value that passes.")
    max: Value | None = Field(None, description="The highest value that passes.")

    @model_validator(mode="after")
    def _has_a_bound(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give min, max or both")
        return self


class ValidateConfig(setu.Config):
    required: list[str] = Field([], description="Columns that must not be NULL.")
    ranges: dict[str, Range] = Field({}, description="Column names, each with its bounds.")
    patterns: dict[str, str] = Field(
        {}, description="Column names, each with an RE2 pattern that the whole value must match."
    )
    allowed: dict[str, list[Value]] = Field(
        {}, description="Column names, each with the values it may hold."
    )
    checks: list[Sql] = Field(
        [], description="SQL conditions. As in a CHECK constraint, only false fails; NULL passes."
    )
    json_schema: dict[str, Any] | None = Field(
        None,
        description="A JSON Schema for the row, as an object of its columns that are not NULL.",
    )

    @model_validator(mode="after")
    def _has_a_rule(self) -> Self:
        if not any(getattr(self, name) for name in type(self).model_fields):
            raise ValueError(f"give at least one of {', '.join(type(self).model_fields)}")
        if empty := [name for name, values in self.allowed.items() if not values]:
            raise ValueError(f"no value is allowed for {', '.join(empty)}; list some")
        return self


class Validate:
    def __init__(self, config: ValidateConfig) -> None:
        self._config = config
        self._conditions: list[tuple[Expression, str, str]] = []
        self._validator: RowValidator | None = None

    def prepare(self, stream: setu.Stream) -> setu.Prepared:
        config, problems = self._config, Problems()
        reads = [*config.required, *config.ranges, *config.patterns, *config.allowed]
        problems.check_exist(reads, stream.schema)
        for name, pattern in config.patterns.items():
            with problems.collect(name):
                compile_pattern(pattern)
        for name, sql, failure in self._rules(stream.schema):
            with problems.collect(name):
                condition = compile_condition(sql, stream.schema)
                label = name or ", ".join(condition.columns) or "the row"
                self._conditions.append((condition, label, failure))
                reads += condition.columns
        if config.json_schema:
            from setu_operators.json_schema import RowValidator  # noqa: PLC0415 (start-up time)

            with problems.collect("json_schema"):
                self._validator = RowValidator(config.json_schema)
        problems.raise_if_any()
        return setu.Prepared(stream, reads=None if config.json_schema else [*dict.fromkeys(reads)])

    def _rules(self, schema: pa.Schema) -> Iterator[tuple[str, str, str]]:
        """The rules that are SQL: each one's column, its condition, and what failing it means."""
        for field in schema:
            column, bounds = engine.identifier(field.name), self._config.ranges.get(field.name)
            if bounds and bounds.min is not None:
                yield field.name, f"{column} >= {_sql(bounds.min)}", f"is below {bounds.min}"
            if bounds and bounds.max is not None:
                yield field.name, f"{column} <= {_sql(bounds.max)}", f"is above {bounds.max}"
            if values := self._config.allowed.get(field.name):
                as_text = setu.is_text(field.type) and setu.logical_type(field) != "decimal"
                listed = (_sql(str(v) if as_text and type(v) is int else v) for v in values)
                yield field.name, f"{column} IN ({', '.join(listed)})", "is not an allowed value"
        for check in self._config.checks:
            yield "", check, f"fails the check {check}"

    def process(self, data: pa.RecordBatch) -> setu.Processed:
        rejects = Rejects()
        for name in self._config.required:
            rejects.where(data[name].is_null(), f"{name}: is required")
        for name, pattern in self._config.patterns.items():
            matches = pc.match_substring_regex(setu.to_text(data[name]), rf"\A(?:{pattern})\z")
            rejects.where(pc.invert(matches), f"{name}: does not match {pattern}")
        for condition, label, failure in self._conditions:
            rejects.where(
                pc.invert(condition.evaluate(data, rejects, label)), f"{label}: {failure}"
            )
        if self._validator:
            self._validator.check(data, rejects)
        return rejects.apply(data)


def _sql(value: Value) -> str:
    if isinstance(value, str | dt.date):
        return engine.literal(str(value))
    return f"{value:f}" if isinstance(value, Decimal) else str(value)


SPEC = setu.OperatorSpec(
    kind="validate",
    spi=1,
    display_name="Validate",
    description="Reject the rows that break rules, giving every reason. "
    "NULL passes all rules but required.",
    config=ValidateConfig,
    create=Validate,
    category="validate",
    rejects=True,
)
