"""Checking a pipeline against its source's columns, with each problem on its line."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import setu
from setu_pipelines.documents.definition import Problem, Where
from setu_pipelines.documents.pipeline import Pipeline
from setu_pipelines.documents.steps import PlacedStep, prepare_step

_NAMED = re.compile(r"""['"]([^'"]+)['"]""")
_SETTING = re.compile(r"\b(key|cursor|sensitive|mode|lookback)\b")


class PipelineError(setu.ConfigError):
    """`problems` has each with its place in the document."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        self.problems = sorted(dict.fromkeys(problems), key=lambda each: each.line or 0)
        super().__init__(*map(str, self.problems))


def require_valid(registry: setu.Registry, pipeline: Pipeline) -> None:
    """Raise a wrong document's problems, with those that only its source's columns show."""
    if problems := [*pipeline.problems, *pipeline.unset]:
        if "source" in pipeline.endpoints and pipeline.definition.label:
            endpoint = pipeline.endpoints["source"]
            with suppress(setu.SetuError), registry.source(endpoint) as source:
                problems += column_problems(pipeline, source)
        raise PipelineError(problems)


@contextmanager
def locate_errors(pipeline: Pipeline, source: setu.ConfiguredSource) -> Iterator[None]:
    """Turn an error in planning into a `PipelineError` with every problem and its line."""
    try:
        yield
    except setu.ConfigError as error:
        if error.stats or pipeline.definition.label is None:
            raise
        problems: list[Problem] = []
        with suppress(setu.SetuError):
            problems = column_problems(pipeline, source)
        told = [problem.message for problem in problems]
        for text in map(str, error.args):
            if not (told and ": step " in text) and not any(each in text for each in told):
                problems.append(pipeline.definition.problem(_place(pipeline, text), text))
        raise PipelineError(problems) from error


def _place(pipeline: Pipeline, text: str) -> Where:
    stream, _, rest = text.partition(": ")
    selectors = [each for each in pipeline.steps if each and f".{stream}".endswith(f".{each}")]
    key = tuple(_SETTING.findall(rest)[:1])
    places = [*(("streams", each, *key) for each in selectors), ("defaults", *key)]
    exact = (place for place in places if key and place in pipeline.definition.lines)
    return next(exact, ("streams", selectors[0]) if selectors else ("",))


def column_problems(pipeline: Pipeline, source: setu.ConfiguredSource) -> list[Problem]:
    found: list[tuple[Where, str]] = []
    for selector, steps in pipeline.steps.items():
        settings = pipeline.settings(selector)
        where: Where = ("streams", selector) if selector else ("source",)
        try:
            streams = source.streams([selector] if selector else [], settings.query)
        except setu.ConfigError as error:
            found += ((where, str(each)) for each in error.args)
            continue
        for stream in streams:
            if len(stream.schema) and (settings.query or pipeline.settings_of(stream) is settings):
                about = f"{stream.qualified_name}: " if len(streams) > 1 else ""
                found += ((at, about + text) for at, text in _check(pipeline, stream, steps))
    return [pipeline.definition.problem(*each) for each in found]


def _check(
    pipeline: Pipeline, stream: setu.Stream, steps: Sequence[PlacedStep]
) -> Iterator[tuple[Where, str]]:
    """A wrong step is skipped, and later steps may use the names that it mentions."""
    name, read, settings = stream.qualified_name, stream.schema.names, pipeline.settings_of(stream)
    doubtful: set[str] = set()
    for placed in steps:
        if placed.step and placed.step.spec.adapts_sink:
            return  # only rows tell its columns, so planning checks the rest
        try:
            if placed.step:
                stream = prepare_step(placed.step, stream).stream
                continue
        except setu.ConfigError as error:
            for text in map(str, error.args):
                names = _NAMED.findall(text)
                if not names or names[0] not in doubtful:
                    inner = next(_paths(placed.written, names[0]), ()) if names else ()
                    yield (*placed.where, *inner), text
        doubtful |= set(re.findall(r"\w+", str(placed.written))) - set(stream.schema.names)
    for what, wanted, there in (
        ("key", settings.key, stream.schema.names),
        ("cursor", [settings.cursor] if settings.cursor else [], read),
        ("sensitive", settings.sensitive, read),
    ):
        for column in (each for each in wanted if each not in there and each not in doubtful):
            text = f"there is no {what} column {column!r}; {setu.suggest(column, there)}"
            yield _place(pipeline, f"{name}: {text}"), text


def _paths(value: Any, word: str) -> Iterator[Where]:
    """The places in a step's options where `word` stands."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from [(key,)] if key == word else ((key, *at) for at in _paths(item, word))
    elif re.search(rf"(?<!\w){re.escape(word)}(?!\w)", str(value)):
        yield ()
