import sqlite3
import threading
from contextlib import closing

import pytest

from setu_server.store.alerts import apply_verdicts
from setu_server.worker import execution, leases

TEXT = """\
source: people.csv
destination: out.db
streams:
  people:
    mode: upsert
    key: id
    steps:
      - validate: {required: [name]}
      - compute: {columns: {loud: upper(name)}}
"""


@pytest.fixture
def saved(operator, files):
    operator.put("/api/pipelines/people", json={"text": TEXT}).raise_for_status()


def work(workspace):
    job = leases.claim(workspace.database, "test")
    leases.finish_attempt(workspace, job, execution.execute(workspace, job, threading.Event()))


def target(files, sql="select id, loud from people order by id"):
    with closing(sqlite3.connect(files / "out.db", isolation_level=None)) as database:
        return database.execute(sql).fetchall()


def test_a_run_is_started_cancelled_resumed_replayed_and_verified(
    saved, operator, admin, workspace, files
):
    run = "/api/runs/" + operator.post("/api/pipelines/people/runs").json()["id"]
    assert operator.post(f"{run}/cancel").json()["status"] == "cancelled"
    assert operator.post(f"{run}/cancel").status_code == 409
    assert operator.post(f"{run}/resume").json()["status"] == "queued"
    work(workspace)
    found = operator.get(run).json()
    assert (found["status"], found["run"]["rows_written"]) == ("succeeded", 2)
    lineage = operator.get(f"{run}/lineage").json()["streams"][0]["columns"]
    assert lineage["loud"]["sources"] == ["name"]
    assert operator.get("/api/overview").json()["rejects"] == 1

    (files / "people.csv").write_text("id,name\n1,Ada\n2,Alan\n3,Grace\n")
    replayed = operator.post("/api/rejects/replay", json={"pipeline": "people"}).json()
    assert replayed["rows_written"] == 1
    assert target(files) == [(1, "ADA"), (2, "ALAN"), (3, "GRACE")]
    checked = operator.post("/api/pipelines/people/verify").json()
    assert operator.get(f"/api/verifications/{checked['id']}").json()["status"] == "equal"
    done = [e["action"] for e in admin.get("/api/audit?actor=operator").json()["items"]]
    assert done == ["rejects.replay", "run.resume", "run.cancel", "run.start", "pipeline.save"]


def test_two_people_saving_one_pipeline_get_a_conflict(saved, operator):
    def save(note):
        return operator.put("/api/pipelines/people", json={"text": TEXT + note, "base": 1})

    assert save("# first").json()["version"] == 2
    assert save("# second").json()["error"]["code"] == "conflict"
    versions = operator.get("/api/pipelines/people/versions").json()["items"]
    assert [each["text"] for each in versions] == [TEXT + "# first", TEXT]


def test_a_preview_has_the_rows_after_each_step_and_a_mistake_its_line(operator, files):
    [stream] = operator.post("/api/preview", json={"text": TEXT}).json()["streams"]
    counts = [(len(each["rows"]), len(each["rejects"])) for each in stream["stages"]]
    assert counts == [(3, 0), (2, 1), (2, 0)]
    wrong = operator.post("/api/validate", json={"text": TEXT.replace("[name]", "[nmae]")})
    [problem] = wrong.json()["error"]["problems"]
    assert (problem["line"], problem["where"][:4]) == (8, ["streams", "people", "steps", 0])
    assert not (files / "out.db").exists()


def test_pages_cover_a_list_once(operator, registry):
    seen, after = [], ""
    while after is not None:
        page = operator.get("/api/plugins", params={"limit": 7, "after": after}).json()
        seen += [(each["kind"], each["role"]) for each in page["items"]]
        after = page["next"]
    assert seen == [(spec.kind, spec.role) for spec in registry.specs()]


def test_schedules_backfills_and_alerts_are_worked_through_the_api(operator, workspace, files):
    text = TEXT.replace("key: id", "key: id\n    cursor: id") + "schedule: {cron: '0 3 * * *'}"
    operator.put("/api/pipelines/people", json={"text": text}).raise_for_status()
    assert operator.post("/api/schedules/people/pause").json()["status"] == "paused"
    assert operator.get("/api/pipelines/people").json()["next_at"] is None
    next_at = operator.post("/api/schedules/people/resume").json()["next_at"]
    assert operator.get("/api/pipelines").json()["items"][0]["next_at"] == next_at is not None

    window = {"start": "3", "end": "4", "window": "1"}
    operator.post("/api/pipelines/people/backfills", json=window).raise_for_status()
    work(workspace)
    assert operator.get("/api/backfills").json()["items"][0]["status"] == "succeeded"
    assert target(files) == [(3, "GRACE")]

    [alert] = apply_verdicts(workspace.database, "people", {"failure": "it broke"}, (), None)
    assert operator.post(f"/api/alerts/{alert}/acknowledge").json()["acknowledged_by"] == "operator"
    assert operator.get("/api/alerts?status=open").json()["items"] == []
    assert "# TYPE setu_" in operator.get("/metrics").text


def test_a_backfill_appends_rows_again_only_with_allow_repeats(operator, workspace, files):
    text = "source: people.csv\ndestination: out.db\ndefaults: {mode: append, cursor: id}"
    operator.put("/api/pipelines/people", json={"text": text}).raise_for_status()
    operator.post("/api/pipelines/people/runs").raise_for_status()
    work(workspace)
    for allow_repeats, rows in (False, 3), (True, 4):
        window = {"start": "1", "end": "2", "window": "1", "allow_repeats": allow_repeats}
        reply = operator.post("/api/pipelines/people/backfills", json=window)
        assert reply.status_code == (202 if allow_repeats else 422)
        if allow_repeats:
            work(workspace)
        assert target(files, "select count(*) from people") == [(rows,)]
