"""A source behind an agent, as a worker sees it. Each call is a job for that agent."""

from __future__ import annotations

import math
import re
import secrets
import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import setu
from setu_pipelines import Pipeline
from setu_pipelines.store import Database
from setu_server.access.agent_tokens import is_online, offline_message
from setu_server.store.jobs import Job
from setu_server.worker.agent import wire
from setu_server.worker.fingerprints import Fingerprint
from setu_server.worker.staging.extraction import Parts
from setu_server.worker.subjobs import run_subjob

WAIT_SECONDS = 2.0
"""How long a job's first attempt keeps its slot for an agent that has not been calling."""


class AgentOfflineError(setu.TransientError):
    """Its wait is longer than a run will sit out, so the job leaves its slot and is queued."""

    def __init__(self, agent: str) -> None:
        super().__init__(offline_message(agent), retry_after=math.inf)


def connection_of(pipeline: Pipeline) -> str:
    found = re.fullmatch(r"\$\{(\w+)\}", str(pipeline.definition.data.get("source")))
    if not found:
        raise setu.ConfigError(
            "with an agent, write `source: ${NAME}`, and start the agent with --connection NAME"
        )
    if pipeline.options.cdc:
        raise setu.ConfigError("an agent cannot capture changes; use a cursor, or no agent")
    if pipeline.document.new_files:
        raise setu.ConfigError("an agent cannot watch a drop folder; run it where the folder is")
    return found[1]


class AgentSource:
    def __init__(
        self, database: Database, job: Job, agent: str, connection: str, cancel: threading.Event
    ) -> None:
        self._database, self._job, self._cancel = database, job, cancel
        self._agent, self._connection = agent, connection
        self._queries: set[str | None] = set()
        self._verbatim: dict[str, list[str] | str] = {}
        self._horizons: dict[str, Mapping[str, Any]] = {}
        self._session = secrets.token_hex(8)
        self._fingerprint: Fingerprint = {}
        """Every call checks it again, since another process may answer it."""
        about = self._ask("identify")
        self._fingerprint, self._system = about["place"], about["system"]
        self.kind: str = about["kind"]
        if "bookmarks" in about["has"]:
            raise setu.ConfigError("an agent cannot keep a tap's state; run the tap on a worker")
        self.lacks = frozenset(
            each for n, each in wire.CAPABILITIES.items() if n not in about["has"]
        )

    def fingerprint(self) -> Fingerprint:
        return self._fingerprint

    def identify(self) -> setu.SystemId | None:
        system: setu.SystemId | None = self._system
        return system

    def resolve(self, selectors: Sequence[str]) -> Sequence[setu.Stream]:
        return list(self._ask("streams", selectors=list(selectors), query=None))

    def plan_selection(
        self, streams: Sequence[setu.Stream], left_out: Collection[str]
    ) -> Sequence[setu.Stream]:
        tables = [self._named(each) for each in streams if not each.definition]
        found = iter(self._ask("selection", streams=tables, left_out=sorted(left_out)))
        return [each if each.definition else next(found) for each in streams]

    def define(self, definition: str) -> setu.Stream:
        stream: setu.Stream = self._ask("streams", selectors=[], query=definition)[0]
        self._queries.add(stream.definition)
        return stream

    def extract(
        self, request: setu.ReadRequest, parts: Parts, key: str, cancel: threading.Event
    ) -> None:
        """The server gives the agent the key as it takes the job."""
        self._ask(
            "stage", cancel, stream=self._named(request.stream), parts=parts, hints=_hints(request)
        )

    def plan_parts(self, request: setu.ReadRequest) -> Any:
        return self._ask("parts", stream=self._named(request.stream), hints=_hints(request))

    def count_behind(self, request: setu.ReadRequest) -> Any:
        return self._ask("count", stream=self._named(request.stream), hints=_hints(request))

    def view_query(self, namespace: str | None, name: str) -> Any:
        return self._ask("view", namespace=namespace, name=name)

    def rate_limit(self) -> None:
        """The agent keeps to the limit."""

    def cursor_candidates(self, stream: setu.Stream) -> Sequence[tuple[str, str]]:
        return ()

    def horizon(self, stream: setu.Stream, window: setu.Window, memo: Any) -> Any:
        asked = {"window": window, "memo": memo}
        found = self._ask("horizon", stream=self._named(stream), **asked)
        self._horizons[stream.qualified_name] = asked
        return found

    def verbatim(self, stream: setu.Stream, columns: Collection[str] | None) -> Any:
        self._verbatim[stream.qualified_name] = "all" if columns is None else sorted(columns)
        return self._ask("stream", stream=self._named(stream))

    def _named(self, stream: setu.Stream) -> Mapping[str, Any]:
        """The agent looks each stream up itself, so that a job cannot point it elsewhere."""
        return {
            "name": stream.qualified_name,
            "query": stream.definition if stream.definition in self._queries else None,
            "defined": stream.definition is not None,
            "text": [
                f.name for f in stream.schema if f.name in stream.inferred and setu.is_text(f.type)
            ],
            "verbatim": self._verbatim.get(stream.qualified_name),
            "fingerprint": stream.fingerprint,
            "horizon": self._horizons.get(stream.qualified_name),
        }

    def _ask(self, call: str, cancel: threading.Event | None = None, /, **arguments: Any) -> Any:
        job, cancel = self._job, cancel or self._cancel
        task = {
            "format": wire.FORMAT,
            "job": job.parent or job.id,
            "session": self._session,
            "connection": self._connection,
            "place": self._fingerprint,
            "call": call,
            "arguments": wire.encode(arguments),
        }
        result = run_subjob(
            self._database,
            job,
            "extract",
            task,
            cancel,
            keep_waiting=self._keep_waiting,
            agent=self._agent,
        )
        if result is None:
            stopped = setu.TransientError("the job was stopped")
            raise stopped if cancel.is_set() else AgentOfflineError(self._agent)
        return wire.decode(result["answer"])

    def _keep_waiting(self, waited: float) -> bool:
        """An agent that is calling is only busy, and gets to every job in turn."""
        early = self._job.attempts == 1 and waited < WAIT_SECONDS
        return early or is_online(self._database, self._agent)


def _hints(request: setu.ReadRequest) -> dict[str, Any]:
    local = "stream", "position", "throttle", "wire_formats"
    return {name: value for name, value in vars(request).items() if name not in local}
