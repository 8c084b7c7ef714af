"""A definition and its parameters, checked and turned into the options of a copy."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, fields, replace
from typing import Any

import setu
from setu_pipelines.documents.context import BuildContext
from setu_pipelines.documents.definition import (
    Definition,
    Problem,
    Where,
    value_at,
)
from setu_pipelines.documents.keys import ENDPOINTS, read_keys
from setu_pipelines.documents.masks import TableMasks
from setu_pipelines.documents.model import Document, StreamSettings
from setu_pipelines.documents.resolver import Resolver
from setu_pipelines.documents.steps import (
    PlacedStep,
    last_steps,
    leading_steps,
    nesting_steps,
    table_masks,
    with_member_masks,
    written_steps,
)
from setu_pipelines.documents.subset import with_subset

_TUNING = "parallel", "batch_rows", "commit_seconds", "retries", "max_rows_per_second"


@dataclass(frozen=True, kw_only=True)
class Pipeline:
    """Ready to run if it has no `problems` and nothing `unset`; otherwise as far as it could go."""

    definition: Definition = field(repr=False)
    document: Document = field(repr=False)
    endpoints: Mapping[str, Mapping[str, Any]] = field(repr=False)
    """Source, destination and rejects, as the registry takes them: secrets included."""
    options: setu.Options
    steps: Mapping[str | None, Sequence[PlacedStep]]
    """By stream selector; None stands for every stream."""
    problems: Sequence[Problem]
    unset: Sequence[Problem]
    literal_secrets: Mapping[Where, str]
    storable_params: Mapping[str, str]
    connections: Mapping[str, str] = field(default_factory=dict)
    """For each endpoint that is a saved connection, its name."""
    params: Mapping[str, str] = field(default_factory=dict, repr=False)
    """As they were given: secrets included."""
    parameters: frozenset[str] = frozenset()
    """The names that `params` may have."""
    masks: TableMasks | None = field(default=None, repr=False)

    @property
    def name(self) -> str | None:
        path = self.definition.path
        return self.definition.saved_as or self.document.name or (path.stem if path else None)

    def require_enabled(self) -> None:
        if not self.document.enabled:
            raise setu.ConfigError(f"{self.name} is disabled; set `enabled: true` to run it")

    def without_source(self) -> Pipeline:
        """For a host that brings the source itself, and so needs none of its variables."""
        unset = [each for each in self.unset if each.where != ("source",)]
        endpoints = {key: each for key, each in self.endpoints.items() if key != "source"}
        return replace(self, unset=unset, endpoints=endpoints)

    def settings(self, selector: str | None) -> setu.StreamOptions:
        streams = self.options.streams
        return streams[selector] if selector and isinstance(streams, Mapping) else self.options

    def settings_of(self, stream: setu.Stream) -> setu.StreamOptions:
        """A stream's own name wins over a wildcard, and an earlier wildcard over a later one."""
        for selector in sorted(filter(None, self.steps), key=lambda each: "*" in each):
            with suppress(setu.ConfigError):
                setu.select([stream], [selector])
                return self.settings(selector)
        queries = (self.settings(selector) for selector in self.steps)
        return next((q for q in queries if q.query and q.query == stream.definition), self.options)

    def narrowed(self, source: setu.ConfiguredSource, names: Sequence[str]) -> setu.Options:
        """The options, for only these of the pipeline's streams; with no names, for all."""
        if not names:
            return self.options
        streams: list[setu.Stream] = []
        for selector in (each for each in self.steps if not (each and each.startswith("!"))):
            query = self.settings(selector).query
            found = source.streams([selector] if selector else [], query)
            streams += (replace(s, name=selector) if query and selector else s for s in found)
        never = source.left_out(self.options.streams)
        own = {s.qualified_name: s for s in streams if s.qualified_name not in never}
        wanted, unwanted = [name for name in names if name[:1] != "!"], source.left_out(names)
        chosen = setu.select(list(own.values()), wanted) if wanted else own.values()
        picked = {s.qualified_name: s for s in chosen if s.qualified_name not in unwanted}
        if not picked:
            raise setu.ConfigError("--stream leaves out every stream of the pipeline")
        settings = {name: self.settings_of(stream) for name, stream in picked.items()}
        if list(source.together(alone := list(picked.values()), ())) != alone:
            # Each must have the rows that it has in a run of them all.
            tables = (name for name, stream in own.items() if not stream.definition)
            others = sorted({*never, *tables} - picked.keys())
            settings |= {f"!{name}": setu.StreamOptions() for name in others}
        return replace(self.options, streams=settings)

    def recipe(self) -> dict[str, Any]:
        """What a run records in order to be made again, without secrets."""
        definition = self.definition
        return {
            "data": self.storable(),
            "params": dict(self.storable_params),
            "folder": str(definition.folder),
            "path": definition.path and str(definition.path),
            "saved_as": definition.saved_as,
            "limited": definition.limited,
            "traced": self.options.trace,
            "hidden": [list(where) for where in self.literal_secrets],
        }

    def storable(self) -> dict[str, Any]:
        """The definition's data with every secret that was written out replaced by a mask."""
        data = deepcopy(dict(self.definition.data))
        for where, hidden in self.literal_secrets.items():
            value_at(data, where[:-1])[where[-1]] = hidden
        return data


def build_pipeline(
    context: BuildContext, definition: Definition, params: dict[str, str]
) -> Pipeline:
    model = context.model
    blank = {key for key in model.model_fields if definition.data.get(key) is None}
    raw = {key: value for key, value in definition.data.items() if key not in {"$schema", *blank}}
    declared = raw["params"] if isinstance(raw.get("params"), Mapping) else {}
    defaults = {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in declared.items()
        if value is not None
    }
    resolver = Resolver(context, definition.folder, defaults | params, limited=definition.limited)
    resolver.problems += definition.flaws
    resolver.problems += (each for some in context.check(definition) for each in some)
    document = read_keys(model, raw, resolver)

    endpoints = {}
    resolver.new_files = document.new_files
    for key, side in ENDPOINTS.items():
        if raw.get(key) is not None and (
            found := resolver.checked_endpoint(side, raw[key], (key,))
        ):
            endpoints[key] = found
    if raw.get("source") is None:
        resolver.problems.append(((), "there is no source; add `source:` with a URL or a path"))

    shared = document.defaults or StreamSettings()
    inherited = written_steps(resolver, shared.steps, ("defaults",))
    last = last_steps(resolver, document)
    masks = table_masks(resolver, document, endpoints.get("source"))
    steps: dict[str | None, list[PlacedStep]] = {}
    streams, settings = {}, []
    every: Mapping[Any, StreamSettings] = document.streams or {None: StreamSettings()}
    if all(written and written.startswith("!") for written in every):
        every = {"*": StreamSettings(), **every}
    for written, own in every.items():
        where: Where = ("streams", written)
        selector = written and resolver.text(written, where)
        given = {key: getattr(own, key) for key in own.model_fields_set}
        merged = shared.model_copy(update=given | {"sensitive": shared.sensitive + own.sensitive})
        places = {key: (*where, key) for key in given}
        leading = leading_steps(resolver, merged, places, masks)
        steps[selector] = leading + inherited + written_steps(resolver, own.steps, where)
        if not any(each.nested for each in (shared, *every.values())):
            places = {key: ("defaults", key) for key in shared.model_fields_set} | places
        steps[selector] += nesting_steps(resolver, merged, places)
        steps[selector] = with_member_masks(steps[selector], masks)
        streams[selector] = _stream_options(merged, steps[selector] + last)
        settings.append(merged)
    if "source" in endpoints:
        endpoints["source"] = with_subset(resolver, document, endpoints["source"], settings)

    known = resolver.used | set(declared)
    for name in sorted(params.keys() - known):
        resolver.problems.append(
            ((), f"no parameter is named {name!r}; {setu.suggest(name, known)}")
        )
    for name, value in defaults.items():
        if (hidden := _storable(name, value, resolver)) != value:
            resolver.literal_secrets["params", name] = hidden

    for_all = streams.pop(None, {})
    options = setu.Options(
        **for_all,
        **{key: getattr(document, key) for key in _TUNING if getattr(document, key) is not None},
        streams={name: setu.StreamOptions(**each) for name, each in streams.items()} or (),
        prefix=document.prefix,
        name=definition.saved_as or document.name,
        max_rejects=document.max_rejects,
        cdc=document.replication == "cdc",
        trace=document.record_lineage,
    )
    problems, unset = resolver.report(definition)
    return Pipeline(
        definition=definition,
        document=document,
        endpoints=endpoints,
        options=options,
        steps=steps,
        problems=problems,
        unset=unset,
        literal_secrets=resolver.literal_secrets,
        connections={str(at[0]): name for at, name in resolver.connections.items() if not at[1:]},
        params=params,
        parameters=frozenset(known),
        masks=masks,
        storable_params={name: _storable(name, value, resolver) for name, value in params.items()},
    )


def _storable(name: str, value: str, resolver: Resolver) -> str:
    return setu.MASK if name in resolver.secret_names else setu.redact(value)


def _stream_options(settings: StreamSettings, steps: Sequence[PlacedStep]) -> dict[str, Any]:
    shared = {each.name for each in fields(setu.StreamOptions)} & set(StreamSettings.model_fields)
    return {name: getattr(settings, name) for name in shared} | {
        "key": tuple(settings.key),
        "steps": [placed.step for placed in steps if placed.step],
    }
