"""Servers set up otherwise: a standalone one, and one with a tiny oplog."""

import os
import time
from dataclasses import replace

import pytest

import setu
from setu_conformance.memory import Checkpoints
from testbed import mongodb


def test_a_standalone_server_says_what_it_cannot_give(
    copy, db, mongodb_url, other_url, rejects, standalone
):
    db.c.insert_many({"_id": n} for n in range(6))
    with mongodb.connect(url := standalone.url) as client:
        there, host = client.get_database(), {"checkpoints": Checkpoints()}
        there.c.insert_many([{"_id": 0}, {"_id": 1, "differs": True}, {"_id": 9}])
        [plan] = copy(mongodb_url, url, host, mode="append").plans
        assert plan.guarantee == "at-least-once"
        assert "may be repeated" in plan.notices[0]
        assert [reject.row["_id"] for reject in rejects] == ["1"]
        for mode in "merge", "overwrite":
            there.c.insert_one({})
            copy(mongodb_url, url, host, mode=mode)
            assert list(there.c.find(sort=[("_id", 1)])) == list(db.c.find())
        with pytest.raises(setu.ConfigError, match=r"--replSet rs0 and run rs\.initiate"):
            copy(url, other_url, cdc=True)


def test_a_position_that_left_the_oplog_is_an_error_with_the_remedy(registry, mongod):
    flags = "--replSet=testbed", "--oplogSize=1", "--syncdelay=1"
    with (
        mongod(mongodb._become_primary, *flags) as running,
        mongodb.connect(url := running.url) as client,
        registry.source(url) as source,
    ):
        collection = client.get_database().c
        collection.insert_one({})
        request = setu.ChangeRequest(name="0" * 24, streams=tuple(source.streams()))
        request = replace(request, position=source.plugin.start_changes(request))
        while not (problems := source.plugin.check_changes(request)):
            collection.insert_one({"noise": os.urandom(1 << 19)})
            time.sleep(0.1)  # the server trims its oplog in the background
        assert "--full-refresh" in problems[0]
        with pytest.raises(setu.FatalError, match="left the oplog.*--full-refresh"):
            next(source.plugin.read_changes(request))
