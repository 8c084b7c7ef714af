"""Positions in the oplog, and the change stream that starts at one.

A position is the cluster time to read on from. Every change of a transaction has the same time,
and a time, unlike a resume token, stays valid when other collections are captured. After it
comes the `Anchor`, once there is one.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

from bson import Timestamp
from pymongo import ReadPreference
from pymongo.change_stream import ChangeStream
from pymongo.errors import OperationFailure

import setu
from setu_nosql.mongodb.connection import RAW, Server

LOST = (
    "the saved position has left the oplog, so changes were missed; add --full-refresh to copy "
    "afresh, and keep more with db.adminCommand({replSetResizeOplog: 1, minRetentionHours: 48})"
)
HISTORY_LOST = 286
VERSION = 2
_WAIT_MS = 100


def position(time: Timestamp) -> setu.Position:
    return setu.Position([time.time, time.inc])


def time_of(saved: setu.Position | None) -> Timestamp:
    if saved is None or saved.version > VERSION:
        raise setu.FatalError("the position was saved by a newer Setu; upgrade to use it")
    return Timestamp(*saved.value[:2])


def after(time: Timestamp) -> Timestamp:
    return Timestamp(time.time, time.inc + 1)


def log_position(time: Timestamp, step: int = 0) -> str:
    """As text that sorts. The changes of one time are counted from 1."""
    return f"{time.time:010}.{time.inc:010}.{step:010}"


def head(hello: Mapping[str, Any], of: Literal["majority", "primary"]) -> Timestamp:
    """The time of the latest write that the primary, or a majority of the members, has."""
    if "lastWrite" not in hello:  # a router
        return Timestamp(hello["operationTime"].time, hello["operationTime"].inc)
    time: Timestamp = hello["lastWrite"]["majorityOpTime" if of == "majority" else "opTime"]["ts"]
    return time


def scanned_to(token: Mapping[str, Any]) -> Timestamp:
    """A resume token is hex: a byte that marks a timestamp, then its seconds and its counter."""
    data = token["_data"]
    if not data.startswith("82"):
        raise setu.FatalError("this MongoDB's resume tokens have a form that Setu does not know")
    return Timestamp(int(data[2:10], 16), int(data[10:18], 16))


def needs_old_rows(stream: setu.Stream) -> bool:
    """A delete names only the `_id`, so any other key must come from the document as it was."""
    return bool(set(stream.key) - {"_id"})


@contextmanager
def watch(
    server: Server, request: setu.ChangeRequest, start: Timestamp
) -> Iterator[ChangeStream[Any]]:
    names = {"$in": [stream.name for stream in request.streams]}
    ours = [{"ns.coll": names}, {"to.coll": names}, {"operationType": "invalidate"}]
    old_rows = any(map(needs_old_rows, request.streams))
    database = server.database.with_options(RAW, ReadPreference.PRIMARY)
    try:
        with database.watch(
            [{"$match": {"$or": ours}}, {"$unset": "updateDescription"}],
            full_document="whenAvailable",
            full_document_before_change="whenAvailable" if old_rows else None,
            start_at_operation_time=start,
            max_await_time_ms=_WAIT_MS,
            batch_size=5000,
        ) as events:
            yield events
    except OperationFailure as error:
        if error.code == HISTORY_LOST:
            raise setu.FatalError(LOST) from error
        raise
