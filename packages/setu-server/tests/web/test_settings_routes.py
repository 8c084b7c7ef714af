"""Notifiers, watermarks, following and migrations, through the API."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from setu_server.governance.alerts import delivery

CURSOR = "source: people.csv\ndestination: out.db\ndefaults: {mode: append, cursor: id}\n"


def test_a_notifier_is_saved_and_tested_and_its_url_never_shown(
    admin, operator, workspace, monkeypatch
):
    url, posted, statuses = "https://hooks.test/T0/hunter2", [], [200, 500]

    def answer(request):
        posted.append(str(request.url))
        return httpx.Response(statuses.pop(0))

    monkeypatch.setattr(httpx, "stream", httpx.Client(transport=httpx.MockTransport(answer)).stream)
    replies = [admin.put("/api/notifiers/ops", json={"url": url})]
    replies.append(admin.put("/api/notifiers/ops", json={"default": True}))
    assert replies[1].json() == {"name": "ops", "default": True, "url": "https://hooks.test/***"}
    replies += (admin.post("/api/notifiers/ops/test") for _ in range(2))
    assert ([each.status_code for each in replies[2:]], posted) == ([204, 424], [url, url])
    assert operator.get("/api/notifiers").json()["items"][0]["url"] is None

    stored = b"".join(each.read_bytes() for each in workspace.home.glob("state.db*"))
    said = "".join(each.text for each in (*replies, admin.get("/api/audit")))
    assert ("hunter2" in said, b"hunter2" in stored) == (False, False)
    for wrong in "https://hooks.test/${HOME}", "ftp://hooks.test", "https://hooks.test/***", None:
        assert admin.put("/api/notifiers/new", json={"url": wrong}).status_code == 422
    assert admin.delete("/api/notifiers/ops").status_code == 204


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        (
            "mailtos://me:hunter2@mail.test:587?from=a@x.test&to=b@x.test",
            "mailtos://mail.test:587/***",
        ),
        ("mailtos://me:p@ss?w=1&x@mail.test?to=b@x.test", "mailtos://***"),
        ("mailtos://me:12?w=hunter2@mail.test", "mailtos://***"),
        ("https://hooks.test/a@hunter2", "https://***"),
        ("https://hooks.test?key=hunter2", "https://hooks.test/***"),
    ],
)
def test_only_a_certain_host_of_a_notifier_is_kept_in_clear(workspace, url, shown):
    assert delivery.sealed_notifier(workspace, "n", url, False).url == shown


def test_a_watermark_is_shown_set_and_reset(operator, admin, files, work, sql):
    def move(value):
        return operator.post(path, json={"stream": "people", "watermark": value})

    path = "/api/pipelines/p/watermarks"
    operator.put("/api/pipelines/p", json={"text": CURSOR}).raise_for_status()
    assert operator.get(path).json()["items"][0]["cursor"] == "id"
    assert "is not a value of id" in move("soon").json()["error"]["message"]
    assert move("3").json()["items"][0]["watermark"] == "3"
    operator.post("/api/pipelines/p/runs")
    work()
    assert sql(files / "out.db", "SELECT id FROM people") == [(3,)]
    move(None).raise_for_status()
    assert operator.get(path).json()["items"][0]["watermark"] is None
    done = [each["action"] for each in admin.get("/api/audit?search=state").json()["items"]]
    assert done == ["state.reset", "state.set"]


def test_a_follower_is_started_once_and_leaves_its_lag(operator, files, work, sql):
    path, cancel = "/api/pipelines/p", threading.Event()
    operator.put(path, json={"text": CURSOR + "poll_seconds: 0.01"}).raise_for_status()
    started = operator.post(f"{path}/runs", json={"follow": True}).json()
    assert operator.get(f"{path}/replica").json()["job"]["id"] == started["id"]
    assert operator.post(f"{path}/runs", json={"follow": True}).status_code == 409
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as pool:
        patch.setattr("setu_server.governance.run_monitor._CHECK_SECONDS", 0.02)
        job = pool.submit(work, cancel)
        while not (job.done() or operator.get(f"{path}/replica").json()["history"]):
            time.sleep(0.02)
        cancel.set()
    found = operator.get(f"{path}/replica").json()
    assert (job.result().status, found["job"]) == ("cancelled", None)
    assert found["history"][0]["seconds"] > 0


def test_a_migration_goes_from_its_plan_to_its_proof(operator, files, work, sql):
    tables = "CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT)", "CREATE INDEX by_v ON t (v)"
    sql(files / "old.db", *tables, "INSERT INTO t VALUES (1, 'a')")
    text, path = "source: old.db\ndestination: new.db\nmigrate: {}", "/api/pipelines/m/migration"
    assert operator.put("/api/pipelines/m", json={"text": text}).json()["is_migration"]
    plan = operator.post(f"{path}/plan").json()
    assert (plan["tables"], plan["stage"], "by_v" in plan["ddl"]) == (["t"], None, True)
    assert not (files / "new.db").exists()
    assert operator.post(f"{path}/finish").status_code == 422
    assert [operator.post(f"{path}/start").status_code for _ in range(2)] == [202, 409]
    summary = work().result["summary"]
    assert operator.get(f"/api/verifications/{summary['verification']}").json()["status"] == "equal"
    assert sql(files / "new.db", "SELECT * FROM t INDEXED BY by_v") == [(1, "a")]
    assert operator.post(f"{path}/plan").json()["stage"] == "finished"
