"""One stream's messages as batches, each with the STATE that covers it."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Any

import setu
from setu_singer.catalog import Catalog, Entry, Json, as_key
from setu_singer.columns import Record, to_batch, to_schema
from setu_singer.process import TapProcess

MAX_STATE_BYTES = 900_000
_HOLD_SECONDS = 0.5
_DECODER = json.JSONDecoder(parse_float=Decimal, parse_constant=Decimal)


class StreamReader:
    """A position has the tap's `state`, as JSON text, and the `version` of the stream's rows."""

    def __init__(
        self, tap: TapProcess, catalog: Catalog, entry: Entry, request: setu.ReadRequest
    ) -> None:
        self._tap, self._entry, self._request = tap, entry, request
        self._others = {name for each in catalog.entries.values() for name in each.names}
        self._schema = request.stream.schema
        self._bookmark: Json = {"state": None, "version": None}
        self._bookmark |= request.position.value if request.position else {}
        self._has_rows = request.position is not None
        """Whether rows of the bookmark's version may have been delivered."""
        self._records: list[Record] = []
        self._bytes = self._line = self._messages = 0
        self._covered: tuple[int, Any] | None = None
        """How many of the records came before the latest STATE, and its value."""

    def batches(self) -> Iterator[setu.Batch]:
        request, sent_at = self._request, time.monotonic()
        for lines in self._tap.lines():
            for line in lines:
                self._line += 1
                if line.strip():
                    yield from self._take(line)
                if len(self._records) >= request.batch_rows or self._bytes >= request.batch_bytes:
                    yield from self._flush(everything=False)
                    sent_at = time.monotonic()
            # Some taps send a STATE after every record, which must not make a batch of each.
            if self._covered and time.monotonic() - sent_at >= _HOLD_SECONDS:
                yield from self._flush(everything=False)
                sent_at = time.monotonic()
        if not self._messages:
            raise self._tap.error(
                "printed nothing; if it is an old tap, add the option catalog_flag=--properties"
            )
        yield from self._flush(everything=True)
        yield replace(to_batch([], self._schema), position=setu.Position(self._bookmark))

    def _take(self, line: bytes) -> Iterator[setu.Batch]:
        message = self._parse(line)
        kind, self._messages = message["type"].upper(), self._messages + 1
        if kind == "STATE":
            self._covered = len(self._records), self._member(message, "value", dict)
        elif kind == "BATCH":
            raise self._tap.error("sends files of records; remove batch_config from its config")
        elif kind not in ("RECORD", "SCHEMA", "ACTIVATE_VERSION") or not self._is_ours(message):
            return
        elif kind == "RECORD":
            self._check_version(message.get("version"))
            self._records.append(self._member(message, "record", dict))
            self._bytes += len(line)
            self._has_rows |= message.get("version") is not None
        elif kind == "SCHEMA":
            self._check_key(as_key(message.get("key_properties")))
            sent = to_schema(self._member(message, "schema", dict))
            if not sent.equals(self._schema, check_metadata=True):
                yield from self._flush(everything=True)
                self._schema = sent
        else:
            self._check_version(self._member(message, "version", int))

    def _parse(self, line: bytes) -> Json:
        try:
            message = _DECODER.decode(line.decode())
        except (ValueError, RecursionError) as error:
            # A record may have values that a mask is to hide, so only other text is shown.
            shown = self._tap.hide(line[:4096].decode(errors="replace")).partition("{")[0][:200]
            cause = repr(shown) if shown.strip() else getattr(error, "msg", type(error).__name__)
            raise self._bad_line(f"is not JSON ({cause})") from None
        if not (isinstance(message, dict) and isinstance(message.get("type"), str)):
            raise self._bad_line("has no `type`")
        return message

    def _member(self, message: Json, name: str, kind: type) -> Any:
        if not isinstance(value := message.get(name), kind):
            raise self._bad_line(f"is a {message['type']} with no valid `{name}`")
        return value

    def _bad_line(self, fault: str) -> setu.FatalError:
        return self._tap.error(
            f"broke the Singer protocol: line {self._line:,} of its output {fault}"
        )

    def _is_ours(self, message: Json) -> bool:
        """Some taps send streams that are not selected."""
        name = self._member(message, "stream", str)
        if name not in self._others and message["type"].upper() == "RECORD":
            raise self._tap.error(
                f"sent a record of {name!r}, which its catalog does not list; "
                "add that stream to a file for the option catalog"
            )
        return name in self._entry.names

    def _check_key(self, key: tuple[str, ...]) -> None:
        if self._entry.key and not set(key) <= set(self._entry.key):
            raise self._tap.error(
                f"gives the key as {', '.join(key)}, and its catalog as "
                f"{', '.join(self._entry.key)}; put the right one in a file for the option catalog"
            )

    def _check_version(self, version: Any) -> None:
        if version is None or version == self._bookmark["version"]:
            return
        if self._request.position:
            raise setu.StartOverError("the tap has begun a new version of the stream")
        if self._has_rows:
            raise self._tap.error("changed the stream's version midway; give the command again")
        self._bookmark = self._bookmark | {"version": version}

    def _flush(self, everything: bool) -> Iterator[setu.Batch]:
        if self._covered:
            (count, state), self._covered = self._covered, None
            self._bookmark = self._bookmark | {"state": setu.dump_json(state)}
            if len(json.dumps(self._bookmark)) > MAX_STATE_BYTES:
                raise self._tap.error(f"sent a STATE of over {MAX_STATE_BYTES:,} bytes")
            yield replace(self._next(count), position=setu.Position(self._bookmark))
            if not everything:
                return
        if self._records:
            yield self._next(len(self._records))

    def _next(self, count: int) -> setu.Batch:
        taken, rest = self._records[:count], self._records[count:]
        self._bytes = self._bytes * len(rest) // max(len(self._records), 1)
        self._records = rest
        return to_batch(taken, self._schema)
