"""OpenLineage run events, with column lineage, to a file or a URL."""

from __future__ import annotations

import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPException
from typing import Any
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

import setu
import setu.host
from setu_pipelines.lineage.datasets import input_of, output_of
from setu_pipelines.runs.request import Attempt, Observer
from setu_pipelines.store.journal import timestamp

_PRODUCER = "pkg:generic/setu"
_SPEC = "https://openlineage.io/spec"
_REDIRECTS = 5


@contextmanager
def reporting(
    attempt: Attempt, api_key: str | None, redact: Callable[[str], str]
) -> Iterator[Observer]:
    """Sends START, then COMPLETE, ABORT or FAIL. An event that cannot be sent only warns."""
    pipeline, source, destination = attempt.pipeline, attempt.source.identity, attempt.sink.identity
    place, run = pipeline.document.openlineage or "", str(uuid.uuid4())
    started: list[setu.Stats] = []

    def emit(kind: str) -> None:
        for stats in started:
            job = pipeline.name or f"{source} to {destination}"
            try:
                _send(place, api_key, _event(kind, run, job, stats, attempt))
            except (OSError, ValueError, HTTPException) as error:
                message = redact(f"no {kind} event reached {place}: {error}")
                attempt.request.observe(setu.Notice(message))

    def observe(event: setu.Event) -> None:
        if isinstance(event, setu.Started):
            started.append(event.stats)
            emit("START")

    try:
        yield observe
    except Exception:
        emit("FAIL")
        raise
    emit("ABORT" if any(stats.status == "cancelled" for stats in started) else "COMPLETE")


def _send(place: str, api_key: str | None, event: dict[str, Any]) -> None:
    line = json.dumps(event).encode() + b"\n"
    if not place.startswith(("http://", "https://")):
        with open(place, "ab") as file:
            file.write(line)
        return
    url = place if urlsplit(place).path.strip("/") else f"{place.rstrip('/')}/api/v1/lineage"
    request = Request(url, line, {"Content-Type": "application/json"})
    if api_key:
        request.add_unredirected_header("Authorization", f"Bearer {api_key}")
    build_opener(_PostAgain).open(request, timeout=5).close()


class _PostAgain(HTTPRedirectHandler):
    """urllib would follow with a GET, which succeeds without the event."""

    max_redirections = _REDIRECTS

    def redirect_request(
        self, request: Request, reply: Any, status: int, reason: str, headers: Any, url: str
    ) -> Request:
        old, new = urlsplit(request.full_url), urlsplit(url)
        if status == 303 or new.hostname != old.hostname or new.scheme not in (old.scheme, "https"):
            reply.close()
            shown = f"{new.scheme}://{new.netloc.rpartition('@')[2]}{new.path}"
            raise OSError(f"it redirects to {shown}; if the collector has moved, give that URL")
        again = Request(url, request.data, {"Content-Type": "application/json"})
        if new.port == old.port and (login := request.get_header("Authorization")):
            again.add_unredirected_header("Authorization", login)
        return again


def _event(kind: str, run: str, job: str, stats: setu.Stats, attempt: Attempt) -> dict[str, Any]:
    inputs, outputs = [], []
    for plan, counts in zip(stats.plans, stats.streams, strict=True):
        read = input_of(attempt.source, plan)._asdict()
        fields = {
            name: {"inputFields": [read | _input(column, of, plan) for column in of.sources]}
            for name, of in plan.lineage.items()
        }
        columns = _facet("1-2-0", "ColumnLineageDatasetFacet", fields=fields)
        rows = _facet("1-0-2", "OutputStatisticsOutputDatasetFacet", rowCount=counts.rows_written)
        inputs.append(read | {"facets": {"schema": _schema(plan.source)}})
        outputs.append(
            output_of(attempt.sink, plan)._asdict()
            | {"facets": {"schema": _schema(plan.target), "columnLineage": columns}}
            | {"outputFacets": {} if kind == "START" else {"outputStatistics": rows}}
        )
    return {
        "eventType": kind,
        "eventTime": timestamp(),
        "producer": _PRODUCER,
        "schemaURL": f"{_SPEC}/2-0-2/OpenLineage.json#/$defs/RunEvent",
        "run": {"runId": run},
        "job": {"namespace": "setu", "name": job},
        "inputs": inputs,
        "outputs": outputs,
    }


def _input(column: str, of: setu.host.ColumnLineage, plan: setu.host.StreamPlan) -> dict[str, Any]:
    how = {
        "type": "DIRECT",
        "subtype": "IDENTITY" if of.unchanged else "TRANSFORMATION",
        "description": ", ".join(of.stages),
        "masking": not plan.masks.isdisjoint(of.stages),
    }
    return {"field": column, "transformations": [how]}


def _schema(stream: setu.Stream) -> dict[str, Any]:
    fields = [{"name": each.name, "type": setu.type_name(each.type)} for each in stream.schema]
    return _facet("1-1-1", "SchemaDatasetFacet", fields=fields)


def _facet(version: str, name: str, **content: Any) -> dict[str, Any]:
    url = f"{_SPEC}/facets/{version}/{name}.json#/$defs/{name}"
    return {"_producer": _PRODUCER, "_schemaURL": url, **content}
