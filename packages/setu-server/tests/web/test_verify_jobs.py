"""Verifying as a job: its progress, its export, and the count that a repair is held to."""

import csv
import io
import threading

import pytest

from setu_pipelines.verify.excerpts import excerpt

TEXT = "source: in.db\ndestination: out.db\n"
LONG = "x" * 20_000


@pytest.fixture
def copied(operator, files, sql, work):
    def copying(columns, rows, text=TEXT):
        sql(files / "in.db", f"CREATE TABLE t ({columns})", f"INSERT INTO t {rows}")
        operator.put("/api/pipelines/p", json={"text": text}).raise_for_status()
        operator.post("/api/pipelines/p/runs")
        work()

    return copying


@pytest.fixture
def verify(operator, work, monkeypatch):
    monkeypatch.setattr("setu_pipelines.VerifyRequest.pause", lambda self, seconds=0: None)

    def verifying(**options):
        started = operator.post("/api/pipelines/p/verifications", json=options).json()
        assert started["status"] == "queued"
        work()
        return operator.get(f"/api/verifications/{started['id']}").json()

    return verifying


def export(client, found):
    reply = client.get(f"/api/verifications/{found['id']}/differences.csv")
    return list(csv.DictReader(io.StringIO(reply.content.decode("utf-8-sig"), newline="")))


def test_the_export_has_every_difference_whole_and_as_text(copied, verify, operator, files, sql):
    many = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30) "
    copied('id INTEGER PRIMARY KEY, "=v" TEXT', f"{many} SELECT i, '007' FROM n")
    sql(files / "in.db", f"UPDATE t SET \"=v\" = '{LONG}a{LONG}' WHERE id = 2")
    sql(
        files / "out.db",
        "DELETE FROM t WHERE id > 3",
        "UPDATE t SET \"=v\" = '=1+1' WHERE id = 1",
        f"UPDATE t SET \"=v\" = '{LONG}b{LONG}' WHERE id = 2",
        "INSERT INTO t VALUES (99, NULL)",
    )
    found = verify()
    assert (found["status"], found["job"]["result"]["kept"]) == ("different", 30)
    assert found["job"]["result"]["progress"]["rows"] == 30
    [long] = (each for each in found["streams"][0]["samples"] if each["key"] == {"id": "2"})
    assert ("xax" in long["source"]["=v"], "xbx" in long["target"]["=v"]) == (True, True)

    searched = operator.get(f"/api/verifications/{found['id']}/samples?search=99 extra").json()
    assert [each["key"] for each in searched["items"]] == [{"id": "99"}]

    lines = {
        e["key"]: (e["column"], e["source"], e["destination"]) for e in export(operator, found)
    }
    assert len(lines) == 30
    assert lines["id = '1'"] == ("'=v", "'007'", "'=1+1'")
    assert lines["id = '2'"] == ("'=v", f"'{LONG}a{LONG}'", f"'{LONG}b{LONG}'")
    assert lines["id = '30'"] == ("", "id = '30', =v = '007'", "")
    assert lines["id = '99'"] == ("", "", "id = '99', =v = NULL")


def test_a_key_pairs_rows_and_a_repair_keeps_to_its_count(copied, verify, files, sql):
    copied("id INTEGER, v TEXT", "VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    sql(files / "out.db", "UPDATE t SET v = 'x' WHERE id = 1")
    assert (verify()["different"], verify(key=["id"])["different"]) == (0, 1)

    sql(files / "out.db", "INSERT INTO t VALUES (4, 'came since')")
    held = verify(key=["id"], repair=True, agreed={"t": 1})
    assert "2 rows would now be overwritten or deleted" in held["streams"][0]["notices"][0]
    assert sql(files / "out.db", "SELECT count(*) FROM t") == [(4,)]
    assert verify(key=["id"], repair=True, agreed={"t": 2})["status"] == "repaired"
    assert sql(files / "out.db", "SELECT v FROM t ORDER BY id") == [("a",), ("b",), ("c",)]


def test_an_export_honours_masks_and_permissions(copied, verify, operator, files, sql, admin):
    text = TEXT + "defaults: {sensitive: [secret]}\n"
    copied("id INTEGER PRIMARY KEY, secret TEXT", "VALUES (1, 'hunter2'), (2, 'b')", text)
    sql(files / "out.db", "DELETE FROM t WHERE id = 1")
    found = verify()
    assert [each["source"] for each in export(operator, found)] == ["id = '1', secret = '***'"]
    edit = {"text": text + "policy: {permissions: [pii]}", "base": 1}
    admin.put("/api/pipelines/p", json=edit).raise_for_status()
    assert [each["source"] for each in export(operator, found)] == ["id = '***', secret = '***'"]


def test_it_is_cancelled_queued_or_running_and_a_mistake_is_its_error(copied, operator, work):
    def start(**options):
        started = operator.post("/api/pipelines/p/verifications", json=options).json()
        return f"/api/verifications/{started['id']}"

    copied("id INTEGER PRIMARY KEY", "VALUES (1)")
    assert operator.post(f"{start()}/cancel").json()["status"] == "cancelled"
    running, cancel = start(), threading.Event()
    cancel.set()
    work(cancel)
    assert operator.get(running).json()["status"] == "cancelled"
    assert operator.get(f"{running}/differences.csv").status_code == 409
    wrong = start(ignore=["nope"])
    work()
    assert "no column 'nope'" in operator.get(wrong).json()["error"]
    assert operator.get("/api/alerts").json()["items"] == []


@pytest.mark.parametrize("at", [0, 100, 149, 150, 199, 200, 500, 999])
def test_an_excerpt_holds_the_first_difference(at):
    one, two = ("x" * at + letter + "x" * (999 - at) for letter in "ab")
    assert "a" in excerpt(one, two, 200)
    assert len(excerpt(one, two, 200)) <= 206
