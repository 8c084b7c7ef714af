"""The API, alerts and metrics tell the same state as the command line."""

import threading

import pytest

from setu_server.worker import execution, leases

REGIONS = """\
source: sqlite:///in.db
destination: sqlite:///out.db
params: {REGION: eu}
streams:
  t: {mode: upsert, where: "region = ${REGION}"}
alerts: {failure: true}
"""


@pytest.fixture
def run(operator, workspace, files, sql):
    sql(
        files / "in.db",
        "CREATE TABLE t (id INTEGER PRIMARY KEY, region TEXT)",
        "INSERT INTO t VALUES (1, 'eu'), (2, 'us'), (3, 'us')",
    )

    def started(text=REGIONS, **params):
        if operator.get("/api/pipelines/p").status_code == 404:
            operator.put("/api/pipelines/p", json={"text": text}).raise_for_status()
        operator.post("/api/pipelines/p/runs", json={"params": params}).raise_for_status()
        job = leases.claim(workspace.database, "test")
        leases.finish_attempt(workspace, job, execution.execute(workspace, job, threading.Event()))
        return operator.get(f"/api/runs/{job.id}").json()

    return started


def test_a_partial_run_is_partial_everywhere_until_its_rows_land(run, operator, files, sql):
    def alerts():
        found = operator.get("/api/alerts", params={"status": "open"}).json()["items"]
        return [(each["rule"], "partial" in each["message"]) for each in found]

    sql(files / "out.db", "CREATE TABLE t (id INTEGER PRIMARY KEY CHECK (id <> 3), region TEXT)")
    found = run(REGION="us")
    assert [found["status"], found["job"]["status"], found["run"]["status"]] == ["partial"] * 3
    assert operator.get("/api/overview").json()["partial"] == ["p"]
    assert alerts() == [("failure", True)]
    metrics = operator.get("/metrics").text
    assert 'setu_runs_total{pipeline="p",status="partial"} 1.0' in metrics
    assert "setu_last_success_timestamp_seconds{" not in metrics
    checked = operator.post("/api/pipelines/p/verify").json()
    assert (checked["status"], checked["missing"], checked["set_aside"]) == ("different", 1, 1)

    sql(files / "out.db", "DROP TABLE t")
    assert run(REGION="us")["status"] == "succeeded"
    assert (alerts(), operator.get("/api/overview").json()["partial"]) == ([], [])


def test_repair_uses_and_shows_the_parameters_of_the_last_run(run, operator, files, sql):
    run(REGION="us")
    sql(files / "out.db", "DELETE FROM t WHERE id = 2")
    found = operator.post("/api/pipelines/p/verify", json={"repair": True}).json()
    assert sql(files / "out.db", "SELECT id FROM t ORDER BY id") == [(2,), (3,)]
    assert (found["status"], found["params"]) == ("repaired", {"REGION": "us"})
    assert operator.get(f"/api/verifications/{found['id']}").json()["params"] == {"REGION": "us"}


def test_a_landing_table_may_be_emptied_between_runs(run, files, sql):
    text = REGIONS.replace("mode: upsert", "mode: append, cursor: id, landing_table: true")
    run(text, REGION="us")
    sql(files / "out.db", "DELETE FROM t")
    sql(files / "in.db", "INSERT INTO t VALUES (4, 'us')")
    assert run(REGION="us")["status"] == "succeeded"
    assert sql(files / "out.db", "SELECT id FROM t") == [(4,)]
