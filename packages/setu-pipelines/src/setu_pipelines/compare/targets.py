"""Reading a destination: the source of the sink's kind, at the sink's place."""

from __future__ import annotations

import re
from collections.abc import Callable, Generator, Mapping
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any

import pyarrow as pa

import setu
import setu.host
from setu_pipelines.compare.columns import matching_column

_HISTORY = "valid_from", "valid_to"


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
        readable = (spec for spec in registry.specs("source") if spec.kind == kind)
        spec = next(readable, None)
        if spec is None or "-" in (endpoint.get("url"), endpoint.get("path")):
            what = "standard output" if spec else kind
            raise setu.ConfigError(f"{what} cannot be read back, so it cannot be verified")
        self._registry, self._watch, self._known = registry, watch, spec.config.model_fields
        self._options = {k: v for k, v in endpoint.items() if k in (*self._known, "url", "path")}
        self._options["kind"] = kind
        if "keep_blank_rows" in self._known:  # a row of NULLs is a row
            self._options |= {"keep_blank_rows": True, "header": True}
        self._in_files = sink.spec.category == "file" and sink.spec.location == "path"
        self._suffixes = "|".join(map(re.escape, sink.spec.suffixes))
        self._pieces = bool(endpoint.keys() & {"max_rows", "max_bytes"})
        self._shared: setu.ConfiguredSource | None = None

    def open(self, expected: setu.host.ExpectedRows, exists: bool) -> Target:
        plan = expected.plan
        if not exists:
            return Target(None, setu.Stream(plan.target.name, pa.schema([])), expected)
        if self._in_files:
            options = {k: v for k, v in self._options.items() if k != "url"} | self._file(plan)
            source = self._source(options)
        else:
            options = self._options
            source = self._shared = self._shared or self._source(options)
        stream = _find(source, plan)
        hints = _corrections(plan.target.schema, stream.schema)
        if hints := {name: value for name, value in hints.items() if value and name in self._known}:
            stream = _find(source := self._source(options | hints), plan)
        return Target(source, stream, expected)

    def _file(self, plan: setu.host.StreamPlan) -> dict[str, str]:
        """After a file's suffix, a location may name a place inside it, in brackets."""
        path = re.sub(rf"(?i)({self._suffixes}) \([^/]*\)$", r"\1", plan.location)
        folder, slash, name = path.rpartition("/")
        if self._pieces:
            stem = plan.target.qualified_name
            stem = stem if name.startswith(f"{stem}.") else name.partition(".")[0]
            name = f"{stem}.[0-9]*{name.removeprefix(stem)}"
        return {"path": folder + slash + name}

    def _source(self, options: Mapping[str, Any]) -> setu.ConfiguredSource:
        source = self.enter_context(self._registry.source(options))
        self.enter_context(self._watch("destination", source))
        return source


def _corrections(ours: pa.Schema, theirs: pa.Schema) -> dict[str, Any]:
    """Options for a reader that goes by the values, where it took text or JSON for another type."""
    misread: dict[str | None, list[str]] = {None: [], "json": []}
    for field in ours:
        name, logical = (
            matching_column(field.name, ours.names, theirs.names),
            setu.logical_type(field),
        )
        if name and setu.is_text(field.type) and logical in misread:
            other = theirs.field(name)
            if not setu.is_text(other.type) or setu.logical_type(other) != logical:
                misread[logical].append(name)
    return {"types": dict.fromkeys(misread[None], "text"), "json_fields": misread["json"]}


def _find(source: setu.ConfiguredSource, plan: setu.host.StreamPlan) -> setu.Stream:
    """The sink's name for the target has its default namespace, which the plan's lacks."""
    names = plan.location, plan.target.qualified_name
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
        self._planned = ours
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
        if self.source is not None and len(self.stream.schema):
            with self.source.calling():
                yield from self.source.calls.each(self._read(self.source, position))

    def _read(
        self, source: setu.ConfiguredSource, position: setu.Position | None
    ) -> Generator[setu.Batch, None, None]:
        batches = source.plugin.read(setu.ReadRequest(stream=self.stream, position=position))
        try:
            for batch in batches:
                data = batch.data
                if self.valid_to in data.schema.names:
                    data = data.filter(data[self.valid_to].is_null())
                yield setu.Batch(data, rejected=batch.rejected)
        finally:
            getattr(batches, "close", lambda: None)()
