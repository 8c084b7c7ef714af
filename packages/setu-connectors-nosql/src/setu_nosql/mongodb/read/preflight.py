"""What must hold before changes can be captured without loss."""

from __future__ import annotations

import json
from collections.abc import Iterator

from pymongo import ReadPreference
from pymongo.errors import OperationFailure

import setu
from setu_nosql.mongodb.connection import UNAUTHORIZED, Server, collection_info
from setu_nosql.mongodb.read import oplog, timeline

_IMAGES = "changeStreamPreAndPostImages"
_WIRE_VERSION = 17  # MongoDB 6.0


def problems(server: Server, request: setu.ChangeRequest) -> Iterator[str]:
    database = server.database
    if not server.replicated:
        yield (
            "a standalone MongoDB has no change streams; restart it with --replSet rs0 and run "
            "rs.initiate(), or use --cursor"
        )
        return
    if server.hello()["maxWireVersion"] < _WIRE_VERSION:
        yield "change capture needs MongoDB 6.0 or later; upgrade, or use --cursor"
        return
    if database.read_preference != ReadPreference.PRIMARY:
        yield "a secondary may lag behind the log's start; remove readPreference from the URL"
    for stream in request.streams:
        entry = collection_info(database, stream.name) or {"type": "missing collection"}
        if entry["type"] != "collection":
            yield f"{stream.name} is a {entry['type']}, which has no changes; use --cursor for it"
        elif not entry["options"].get(_IMAGES, {}).get("enabled"):
            remedy = (
                f"run db.runCommand({{collMod: {json.dumps(stream.name)}, "
                f"{_IMAGES}: {{enabled: true}}}})"
            )
            if oplog.needs_old_rows(stream):
                yield f"{stream.name}: a key other than _id needs each document as it was; {remedy}"
            elif stream.qualified_name in request.histories:
                yield f"{stream.name}: a history needs each version of a document; {remedy}"
    yield from _log_problems(server, request)


def _log_problems(server: Server, request: setu.ChangeRequest) -> Iterator[str]:
    start = end = oplog.after(oplog.head(hello := server.hello(), "primary"))
    if request.position:
        start = oplog.time_of(request.position)
        if (start > end and not server.client.is_mongos) or _begins_later(server, request):
            yield oplog.LOST
            return
        anchor = timeline.Anchor.of(request.position)
        if anchor and anchor.exists(server, timeline.primary_term(hello)) is False:
            yield timeline.RESTORED
    try:
        with oplog.watch(server, request, start):
            pass
    except setu.FatalError as lost:
        yield lost.args[0]
    except OperationFailure as error:
        if error.code != UNAUTHORIZED:
            raise
        role = f'{{role: "read", db: {json.dumps(server.database.name)}}}'
        yield f"the user may not watch the database; run db.grantRolesToUser(USER, [{role}])"


def _begins_later(server: Server, request: setu.ChangeRequest) -> bool:
    """A rebuilt replica set accepts any position from before its birth, and starts from there."""
    if server.client.is_mongos:
        return False
    try:
        first = server.client.local["oplog.rs"].find_one({}, ["ts"], sort=[("$natural", 1)])
    except OperationFailure as error:
        if error.code != UNAUTHORIZED:
            raise
        return False
    return first is not None and bool(first["ts"] > oplog.time_of(request.position))
