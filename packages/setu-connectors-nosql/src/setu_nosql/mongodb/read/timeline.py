"""Whether a replica set still has the history that a capture has read.

Cluster time follows the clock, so a server that was put back from an older copy, or rolled back,
soon passes any saved position. Only the oplog entry that was last relied on can tell.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bson import Timestamp
from pymongo import ReadPreference
from pymongo.errors import OperationFailure

import setu
from setu_nosql.mongodb.connection import RAW, UNAUTHORIZED, Server
from setu_nosql.mongodb.read import oplog

RESTORED = (
    "the server lacks writes that were already copied, so it was restored or rolled back; "
    "add --full-refresh to copy it as it is now"
)


def primary_term(hello: Mapping[str, Any]) -> str:
    """Stays the same while one process stays primary, when no write can be lost."""
    if "setName" not in hello:  # a router, which does not show its shards' elections
        return ""
    return f"{hello.get('topologyVersion', {}).get('processId')}/{hello.get('electionId')}"


@dataclass(frozen=True)
class Anchor:
    """An oplog entry that is no older than anything copied, and the primary's term then."""

    time: Timestamp
    term: str
    is_event: bool = False
    """Whether a change stream shows it."""

    @classmethod
    def of(cls, position: setu.Position | None) -> Anchor | None:
        if position is None or len(position.value) == 2:
            return None
        time, inc, term, is_event = position.value[2:]
        return cls(Timestamp(time, inc), term, is_event)

    def position(self, start: Timestamp) -> setu.Position:
        own = self.time.time, self.time.inc, self.term, self.is_event
        return setu.Position([start.time, start.inc, *own], oplog.VERSION)

    def exists(self, server: Server, now: str) -> bool | None:
        """Whether the server still has the entry. None if the user may not look."""
        if now == self.term:
            return True
        local = server.client.get_database("local", read_preference=ReadPreference.PRIMARY)
        log = local["oplog.rs"]
        try:
            if log.find_one({"ts": self.time}, ["ts"]):
                return True
            # An oplog that still reaches the position, and begins later, went on from this entry.
            first = log.find_one({}, ["ts"], sort=[("$natural", 1)])
            return first is not None and bool(first["ts"] > self.time)
        except OperationFailure as error:
            if error.code != UNAUTHORIZED:
                raise
        return self._is_in_change_stream(server)

    def _is_in_change_stream(self, server: Server) -> bool | None:
        database = server.database.with_options(RAW, ReadPreference.PRIMARY)
        only_times = [{"$project": {"clusterTime": 1}}]
        try:
            with database.watch(
                only_times, start_at_operation_time=self.time, batch_size=1, max_await_time_ms=100
            ) as events:
                while (event := events.try_next()) is None and self.is_event:
                    if oplog.scanned_to(events.resume_token or {}) > self.time:
                        return False
        except OperationFailure as error:
            if error.code != oplog.HISTORY_LOST:
                raise
            return True
        if event is not None and event["clusterTime"] == self.time:
            return True
        return False if self.is_event else None
