"""What an agent does for a job. It only ever reads, and only the connections it was given."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

import setu
from setu_pipelines import Definition, Workspace, build
from setu_server.worker.agent import wire
from setu_server.worker.agent.sessions import Session, Sessions
from setu_server.worker.fingerprints import fingerprint_of, is_same_system
from setu_server.worker.staging.extraction import extract

_CALLS = (
    "describe",
    "identify",
    "streams",
    "stream",
    "horizon",
    "parts",
    "count",
    "view",
    "stage",
    "selection",
)


@dataclass(frozen=True)
class TaskRunner:
    """`connections` names environment variables that hold a URL or path, or saved connections."""

    workspace: Workspace
    connections: Collection[str]
    queries: bool = False
    sessions: Sessions = field(default_factory=Sessions)

    def source(self, name: str) -> setu.ConfiguredSource:
        if name not in self.connections:
            raise setu.ConfigError(
                f"the agent was not given {name}; start it with --connection {name}"
            )
        written = f"${{{name}}}" if name in self.workspace.environ else {"connection": name}
        pipeline = build(self.workspace, Definition(data={"source": written}))
        if problems := [*pipeline.problems, *pipeline.unset]:
            raise setu.ConfigError(*(f"{name}: {problem}" for problem in problems))
        return self.workspace.registry.source(pipeline.endpoints["source"])

    def perform(self, task: Mapping[str, Any], cancel: threading.Event) -> Any:
        if task["format"] > wire.FORMAT or task["call"] not in _CALLS:
            raise setu.ConfigError("the agent and the server differ in version; upgrade the older")
        name = task.get("session") and (task["session"], task["connection"])
        with self.sessions.using(name, lambda: self.source(task["connection"])) as session:
            if task.get("place") and not is_same_system(
                task["place"], fingerprint_of(session.source)
            ):
                raise setu.TransientError(
                    f"this agent's {task['connection']} is not the source that the run began with; "
                    "give every agent of one name the same connections"
                )
            with session.source.calling():
                answer = wire.encode(self._answer(session, task, cancel))
        return wire.in_format_1(answer) if task["format"] == 1 else answer

    def _answer(self, session: Session, task: Mapping[str, Any], cancel: threading.Event) -> Any:
        source, call, given = session.source, task["call"], wire.decode(task["arguments"])
        plugin: Any = source.plugin
        kind, has = (
            source.spec.kind,
            [n for n, c in wire.CAPABILITIES.items() if source.capability(c)],
        )
        if call == "describe":  # from a server of format 1
            return {"kind": kind, "incremental": "cursor" in has, "verbatim": "verbatim" in has}
        if call == "identify":
            place = fingerprint_of(source)
            return {"kind": kind, "has": has, "system": source.identify(), "place": place}
        if call == "view":
            return plugin.view_query(given["namespace"], given["name"])
        if call == "streams":
            return self._streams(session, given["selectors"], given["query"])
        if call == "selection":
            alone = [self._stream(session, named) for named in given["streams"]]
            planned = list(source.together(alone, given["left_out"]))
            changed = (new for new, old in zip(planned, alone, strict=True) if new != old)
            session.streams |= {(each.qualified_name, None): each for each in changed}
            return planned
        named = given["stream"]
        stream = self._stream(session, named)
        if named.get("defined") and not stream.definition:  # by a selection before a restart
            raise setu.FatalError(
                f"the agent was restarted while it read {named['name']}; run again"
            )
        if call == "stream":
            return stream
        # After a restart, the source must first be asked what the lost one had been.
        horizon = given if call == "horizon" else named["horizon"]
        if call == "horizon" or (horizon and named["name"] not in session.horizons):
            found = plugin.horizon(stream, horizon["window"], horizon["memo"])
            session.horizons.add(named["name"])
            if call == "horizon":
                return found
        request = setu.ReadRequest(stream=stream, **given["hints"])
        if call == "parts":
            return list(plugin.plan_parts(request))
        if call == "count":
            return plugin.count_behind(request)
        if stream.fingerprint != named["fingerprint"] and any(given["parts"].values()):
            raise setu.TransientError(f"{named['name']} changed while the agent was away")
        if not task.get("key"):
            raise setu.TransientError("the job has ended, so it stages nothing more")
        return extract(
            self.workspace.registry, source, request, given["parts"], task["key"], cancel
        )

    def _stream(self, session: Session, named: Mapping[str, Any]) -> setu.Stream:
        stream = session.streams.get((named["name"], named["query"]))
        if stream is None:
            [stream] = self._streams(session, [named["name"]], named["query"])
            session.streams[named["name"], named["query"]] = stream
        if text := stream.inferred.intersection(named["text"]):
            fields = (
                f if f.name not in text or setu.is_text(f.type) else pa.field(f.name, pa.string())
                for f in stream.schema
            )
            stream = replace(stream, schema=pa.schema(fields, stream.schema.metadata))
        if (columns := named["verbatim"]) is not None:
            plugin: Any = session.source.plugin
            stream = plugin.verbatim(stream, None if columns == "all" else columns)
        return stream

    def _streams(
        self, session: Session, selectors: list[str], query: str | None
    ) -> list[setu.Stream]:
        if query is not None and not self.queries:
            raise setu.ConfigError("the agent runs no queries; start it with --allow-queries")
        found = list(session.source.streams(selectors, query))
        if query is None:
            session.streams |= {(each.qualified_name, None): each for each in found}
        else:
            session.streams = {k: each for k, each in session.streams.items() if k[1] != query}
        return found
