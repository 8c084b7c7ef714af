"""Rows that were read before and after an interruption need not fit together."""

import threading

import pytest

import setu

TABLES = [
    "CREATE TABLE parents (id INTEGER PRIMARY KEY, favourite INTEGER {})",
    "CREATE TABLE children (id INTEGER PRIMARY KEY, parent INTEGER REFERENCES parents (id))",
]
ENDS = "sqlite:///in.db", "sqlite:///out.db"


def interrupt(**keywords):
    cancel = threading.Event()

    def observe(event):
        if isinstance(event, setu.Committed) and event.state.parts_done:
            cancel.set()

    assert setu.copy(*ENDS, cancel=cancel, observe=observe, **keywords).status == "cancelled"


@pytest.mark.parametrize(
    ("cycle", "keywords"),
    [
        ("", {"mode": "upsert", "max_rejects": 0}),
        ("REFERENCES children (id)", {"mode": "append", "cursor": "id", "stream": ["p*", "c*"]}),
    ],
    ids=["chain", "cycle"],
)
def test_they_are_read_again_and_counted_once(folder, sql, cli, monkeypatch, cycle, keywords):
    monkeypatch.setattr("setu_sql.messages.no_parent", lambda key: "in other words")
    for name in "in.db", "out.db":
        sql(name, *(each.format(cycle) for each in TABLES))
    sql("in.db", "INSERT INTO parents VALUES (1, 2)", "INSERT INTO children VALUES (1, 1), (2, 1)")
    keywords = keywords | {"batch_rows": 1, "commit_seconds": 0, "parallel": 1}
    interrupt(**keywords)
    sql(
        "in.db",
        "REPLACE INTO parents VALUES (1, 3), (2, 3)",
        "UPDATE children SET id = 3, parent = 2 WHERE id = 2",
    )

    events = []
    stats = setu.copy(*ENDS, observe=events.append, **keywords)
    assert any("are read again" in getattr(each, "message", "") for each in events)
    assert sql("out.db", "SELECT * FROM children") == [(1, 1), (3, 2)]
    assert [each.rows_written for each in stats.streams] == [2, 2]
    assert cli("runs list --json").json["runs"][0]["rows_written"] == 4
