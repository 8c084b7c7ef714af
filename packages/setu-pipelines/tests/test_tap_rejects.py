"""The rejects of a Singer tap that shows only its recent rows."""

import json
from pathlib import Path

import pytest

CATALOG = {
    "stream": "t",
    "key_properties": ["id"],
    "schema": {"properties": {"id": {"type": "integer"}, "n": {"type": "integer"}}},
}
TAP = """#!/bin/sh
case "$1" in --discover) cat catalog.json ;; *) cat messages.jsonl ;; esac
"""
COPY = "copy singer:./tap sqlite:///out.db --batch-rows 1 --name p"


@pytest.fixture
def send(folder, sql):
    def put(*rows, version=1):
        records = ({"id": id, "n": n} for id, n in rows)
        sent = [{"type": "RECORD", "stream": "t", "record": r, "version": version} for r in records]
        sent.append({"type": "STATE", "value": {"at": 1}})
        Path("messages.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in sent))

    Path("catalog.json").write_text(json.dumps({"streams": [CATALOG]}))
    Path("tap").write_text(TAP)
    Path("tap").chmod(0o755)
    refuse = "BEFORE INSERT ON t WHEN NEW.n < 0 BEGIN SELECT RAISE(ABORT, 'negative'); END"
    sql("out.db", "CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER)")
    sql("out.db", f"CREATE TRIGGER positive {refuse}")
    return put


def test_a_row_that_the_tap_no_longer_sends_is_replayed_unless_a_later_one_came(cli, sql, send):
    send((1, 1), (2, -1), (3, -1), (3, 3))
    cli(COPY, 3)
    send((1, 1))
    sql("out.db", "DROP TRIGGER positive")
    cli("rejects replay p")
    assert sql("out.db", "SELECT * FROM t ORDER BY id") == [(1, 1), (2, -1), (3, 3)]


def test_a_new_version_closes_the_rejects_of_the_old(cli, sql, send):
    send((1, 1), (2, -1))
    cli(COPY, 3)
    send((7, 7), version=2)
    cli(COPY)
    assert cli("rejects list p --json").json["rejects"] == []
    assert sql("out.db", "SELECT * FROM t") == [(7, 7)]
