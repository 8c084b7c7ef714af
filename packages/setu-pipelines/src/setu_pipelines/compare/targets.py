"""Reading a destination: the source of the sink's kind, at the sink's place."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from typing import Any

import pyarrow as pa

import setu
import setu.host
from setu_pipelines.compare.columns import matching_column
from setu_pipelines.documents.keys import is_standard_stream

_HISTORY = "valid_from", "valid_to"
_LOCATORS = "url", "path"


class TargetReader(ExitStack):
    """Opens the targets of one destination."""

    def __init__(
        self,
        registry: setu.Registry,
        endpoint: Mapping[str, Any],
        sink: setu.ConfiguredSink,
        watch: Callable[[str, setu.ConfiguredSource], AbstractContextManager[None]],
    ) -> None:
        super().__init__()
        kind = sink.spec.kind
        spec = next((spec for spec in registry.specs("source") if spec.kind == kind), None)
        if spec is None or is_standard_stream(endpoint):
            what = "standard output" if spec else kind
            raise setu.ConfigError(f"{what} cannot be read back, so it cannot be verified")
        self._registry, self._watch, self._sink = registry, watch, sink
        shared = {*spec.config.model_fields, *_LOCATORS}
        self._options = {k: v for k, v in endpoint.items() if k in shared} | {"kind": kind}
        self._sources: dict[str, setu.ConfiguredSource] = {}

    def open(self, expected: setu.host.ExpectedRows, exists: bool) -> Target:
        plan = expected.plan
        if not exists:
            return Target(None, setu.Stream(plan.target.name, pa.schema([])), expected)
        stream = _find(source := self._source(plan), plan)
        text, json = (_misread(plan.target.schema, stream.schema, kind) for kind in (None, "json"))
        if (better := self._source(plan, text=text, json=json)) is not source:
            stream = _find(source := better, plan)
        return Target(source, stream, expected)

    def _source(self, plan: setu.host.StreamPlan, **misread: list[str]) -> setu.ConfiguredSource:
        sink = self._sink.capability(setu.ReadBackSink)
        added = dict(sink.read_options(plan.target, plan.location, **misread)) if sink else {}
        if (key := repr(added)) not in self._sources:
            moved = _LOCATORS if added.keys() & _LOCATORS else ()
            options = {k: v for k, v in self._options.items() if k not in moved} | added
            self._sources[key] = self.enter_context(self._registry.source(options))
            self.enter_context(self._watch("destination", self._sources[key]))
        return self._sources[key]


def _misread(ours: pa.Schema, theirs: pa.Schema, logical: str | None) -> list[str]:
    """The text columns of that logical type which the target's reader took for another."""

    def holds(field: pa.Field) -> bool:
        return setu.is_text(field.type) and setu.logical_type(field) == logical

    names = (matching_column(each.name, ours.names, theirs.names) for each in ours if holds(each))
    return [name for name in names if name and not holds(theirs.field(name))]


def _find(source: setu.ConfiguredSource, plan: setu.host.StreamPlan) -> setu.Stream:
    """The sink's name for the target has its default namespace, which the plan's lacks."""
    names = [plan.location, plan.target.qualified_name]
    if plan.location.casefold() == plan.target.name.casefold():  # a sink with no namespaces
        names.append(plan.target.name)
    for name in names if source.spec.category != "file" else ():
        with suppress(setu.ConfigError):
            found = [each for each in source.streams([name]) if each.name == plan.target.name]
            if len(found) == 1:
                return found[0]
    streams = source.discover()
    folded = {name.casefold() for name in names}
    found = [each for each in streams if each.qualified_name.casefold() in folded]
    if len(streams) == 1 and streams[0].type == "file":
        return streams[0]
    if len(found) != 1:
        raise setu.ConfigError(f"cannot find {plan.location} to read it; name it with --to")
    return found[0]


class Target:
    """One stream's rows in the destination. It has no `source` if it does not exist."""

    def __init__(
        self,
        source: setu.ConfiguredSource | None,
        stream: setu.Stream,
        expected: setu.host.ExpectedRows,
    ) -> None:
        self.source, self.stream, plan = source, stream, expected.plan
        ours, theirs = plan.target.schema.names, stream.schema.names
        self._planned, self._batch_rows = ours, expected.run.batch_rows
        history = [matching_column(name, ours, theirs) for name in _HISTORY if name not in ours]
        key = {matching_column(name, ours, theirs) for name in plan.target.key}
        one_version = bool(stream.key) and set(stream.key) <= (key or set(ours))
        self.versioned = len(history) == len(_HISTORY) and all(history) and not one_version
        """Whether it has the look of a history, which counts only where the mode is not known."""
        scd2 = plan.mode == "scd2" or (self.versioned and expected.options.mode is None)
        self.valid_to = history[1] if scd2 and history[1:] else None
        """For scd2: the column that is NULL in current rows."""

    def column(self, name: str) -> str | None:
        """The target's name for one of the plan's target columns, if it has that column."""
        return matching_column(name, self._planned, self.stream.schema.names)

    def read(self, position: setu.Position | None) -> Generator[setu.Batch, None, None]:
        if (source := self.source) is None or not len(self.stream.schema):
            return

        def read() -> Generator[setu.Batch, None, None]:
            request = setu.ReadRequest(
                stream=self.stream, position=position, batch_rows=self._batch_rows
            )
            yield from source.plugin.read(request)

        with source.calling(), closing(source.calls.each(read())) as batches:
            for batch in batches:
                data = batch.data
                if self.valid_to in data.schema.names:
                    data = data.filter(data[self.valid_to].is_null())
                yield setu.Batch(data, rejected=batch.rejected)
