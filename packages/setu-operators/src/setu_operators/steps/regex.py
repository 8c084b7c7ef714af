"""regex: extract parts of a text into columns, or replace them."""

from __future__ import annotations

import re
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, model_validator

import setu
from setu_operators.columns import with_arrays, with_fields
from setu_operators.patterns import compile_pattern
from setu_operators.problems import Problems
from setu_operators.rejects import Rejects
from setu_operators.sql import engine
from setu_operators.sql.expression import compile_expression


class RegexConfig(setu.Config):
    column: str = Field(description="The column to search, as text.")
    pattern: str = Field(min_length=1, description="An RE2 pattern. It may match anywhere.")
    replace: str | None = Field(
        None,
        description=r"What every match becomes; \1 is the first group. "
        "Without it, the groups of the first match are extracted.",
    )
    into: list[str] = Field(
        [],
        description="The columns for the results: one for each group, or one for the whole match "
        "or the replaced text. By default the groups' names, or with replace the column itself.",
    )
    required: bool = Field(
        False,
        description="Reject a row whose text does not match. "
        "By default its groups are NULL, and nothing in it is replaced.",
    )

    @model_validator(mode="after")
    def _replaces_into_one(self) -> Self:
        if self.replace is not None and len(self.into) > 1:
            raise ValueError("replace gives one text; name one column in into")
        return self


class Regex:
    def __init__(self, config: RegexConfig) -> None:
        self._config = config

    def prepare(self, stream: setu.Stream) -> setu.Prepared:
        config, problems, texts = self._config, Problems(), dict[str, str]()
        problems.check_exist([config.column], stream.schema)
        problems.check_distinct(config.into)
        with problems.collect():
            texts = self._extraction() if config.replace is None else self._replacement()
        problems.raise_if_any()
        schema = pa.schema({"text": pa.string()})
        self._results = {n: compile_expression(t, schema) for n, t in texts.items()}
        output = with_fields(stream, (pa.field(name, pa.string()) for name in texts))
        self._schema = output.schema
        return setu.Prepared(output, derived={name: [config.column] for name in texts}, reads=())

    def _extraction(self) -> dict[str, str]:
        into, pattern = self._config.into, compile_pattern(self._config.pattern)
        numbers = range(1, pattern.groups + 1) or [0]
        named = sorted(pattern.groupindex.items(), key=lambda group: group[1])
        if len(into) != len(numbers) and (into or not named):
            raise setu.ConfigError(
                f"the pattern gives {len(numbers)} value(s); name as many columns in into, "
                "or name the groups, as in (?P<year>[0-9]+)"
            )
        search = f"text, {engine.literal(self._config.pattern)}"
        return {
            name: f"CASE WHEN regexp_matches({search}) THEN regexp_extract({search}, {number}) END"
            for name, number in (zip(into, numbers, strict=True) if into else named)
        }

    def _replacement(self) -> dict[str, str]:
        config, groups = self._config, compile_pattern(self._config.pattern).groups
        for escaped in re.findall(r"(?s)\\(.?)", config.replace or ""):
            if escaped not in ["\\", *map(str, range(groups + 1))]:
                raise setu.ConfigError(
                    f"replace has \\{escaped}, and the pattern has {groups} group(s); "
                    r"use \1 for the first, or \\ for a backslash"
                )
        pattern, replace = map(engine.literal, (config.pattern, config.replace or ""))
        name = config.into[0] if config.into else config.column
        return {name: f"regexp_replace(text, {pattern}, {replace}, 'g')"}

    def process(self, data: pa.RecordBatch) -> setu.Processed:
        config, rejects = self._config, Rejects()
        text = pa.record_batch({"text": setu.to_text(data[config.column])})
        if config.required:
            missed = pc.invert(pc.match_substring_regex(text[0], config.pattern))
            rejects.where(missed, f"{config.column}: does not match {config.pattern}")
        arrays = {name: each.evaluate(text, rejects, name) for name, each in self._results.items()}
        return rejects.apply(with_arrays(data, arrays, self._schema))


SPEC = setu.OperatorSpec(
    kind="regex",
    spi=1,
    display_name="Regex",
    description="Extract parts of a text into columns, or replace them, with an RE2 pattern.",
    config=RegexConfig,
    create=Regex,
    rejects=True,
)
