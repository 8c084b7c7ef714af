"""A pipeline has one health, which the API, the command line, alerts and metrics all give."""

import json
import re
import shlex
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

import setu
from setu_pipelines.cli import main
from setu_pipelines.host import Outage
from setu_server.access.tokens import Token
from setu_server.governance.alerts.monitor import MissedRunMonitor
from setu_server.governance.metrics.totals import add_samples
from setu_server.scheduler.ticks import fire, sync
from setu_server.store.gauges import BEHIND_SINCE
from setu_server.store.workers import list_workers
from setu_server.worker import execution, leases
from setu_server.worker.outcomes import Outcome
from setu_server.worker.presence import own_name, present

CHECKED = {"mode": "upsert", "cursor": "id", "steps": [{"validate": {"checks": ["n > 0"]}}]}


def later(**span):
    return datetime.now(UTC) + timedelta(**span)


class Site:
    """A server whose jobs run when a test says so. Its source has ids 1 to 4."""

    def __init__(self, workspace, api, files, sql, new_workspace):
        self.workspace, self.api, self._new = workspace, api, new_workspace
        self.source = lambda *statements: sql(files / "in.db", *statements)
        self.target = lambda *statements: sql(files / "out.db", *statements)
        self.source(
            "CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER, at TIMESTAMP)",
            "INSERT INTO t (id, n) VALUES (1, 1), (2, 2), (3, 3), (4, 4)",
        )

    def save(self, name="p", t=CHECKED, **keys):
        text = json.dumps({"source": "in.db", "destination": "out.db", "streams": {"t": t}} | keys)
        base = self.api.get(f"/api/pipelines/{name}").json().get("version", 0)
        self.api.put(f"/api/pipelines/{name}", json={"text": text, "base": base}).raise_for_status()

    def get(self, path):
        found = self.api.get(f"/api/{path}").raise_for_status().json()
        return found.get("items", found)

    def post(self, path, **body):
        return self.api.post(f"/api/{path}", json=body).raise_for_status().json()

    def work(self, outcome=None):
        job = leases.claim(self.workspace.database, own_name())
        outcome = outcome or execution.execute(self.workspace, job, threading.Event())
        # The wait after a try then outlasts any test.
        return leases.finish_attempt(self.workspace, job, outcome, later(hours=bool(outcome.error)))

    def run(self, name="p"):
        self.post(f"pipelines/{name}/runs")
        job = leases.claim(self.workspace.database, own_name())
        outcome = execution.execute(self.workspace, job, threading.Event())
        return leases.finish_attempt(self.workspace, job, outcome)

    def fail(self):
        self.source("ALTER TABLE t RENAME TO away")
        assert self.run().status == "failed"
        self.source("ALTER TABLE away RENAME TO t")

    def cli(self, line):
        result = CliRunner().invoke(
            main, shlex.split(line), obj=self._new(), catch_exceptions=False
        )
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in line else result.output

    def alerts(self):
        return sorted(each["rule"] for each in self.get("alerts?status=open"))

    def health(self):
        """The state of p and the codes of its reasons, once all that show it agree."""
        [health] = self.get("health?pipeline=p")
        state, needy = health["state"], health["needs_attention"]
        metrics, overview = self.api.get("/metrics").text, self.get("overview")
        assert {
            self.get("pipelines/p")["health"]["state"],
            self.cli("health p --json")["pipelines"][0]["state"],
            self.cli("pipelines list --json")["pipelines"][0]["health"],
            *re.findall(r'setu_health\{pipeline="p",state="(\w+)"\} 1', metrics),
            *(each["health"] for each in self.get("alerts?pipeline=p")),
        } == {state}
        assert f'setu_needs_attention{{pipeline="p"}} {needy:.1f}' in metrics
        assert [each["name"] for each in self.get("pipelines?attention=true")] == ["p"] * needy
        assert (overview["attention"], overview["states"][state] > 0) == (needy, True)
        assert overview["failing"] == ["p"] * (state in ("failing", "stopped"))
        return state, *(each["code"] for each in health["reasons"])


@pytest.fixture
def site(workspace, admin, files, sql, new_workspace):
    return Site(workspace, admin, files, sql, new_workspace)


def test_a_backfill_or_a_replay_hides_no_failure_and_fires_nothing(site):
    site.source("UPDATE t SET n = 0 WHERE id = 4")
    site.save()
    assert site.health() == ("new",)
    site.run()
    assert site.health() == ("warning", "rejects")
    site.save("q", schedule={"after": ["p"]})
    sync(site.workspace)
    site.fail()

    site.post("pipelines/p/backfills", start="1", end="3", window="1")
    assert site.work().status == "succeeded"
    site.source("UPDATE t SET n = 4 WHERE id = 4")
    assert site.post("rejects/replay", pipeline="p")["rows_written"] == 1
    kinds = [each["kind"] for each in site.get("runs")]
    assert kinds == ["replay", "backfill", "backfill", "run", "run"]
    assert (site.health(), site.alerts()) == (("failing", "failure"), ["failure"])
    assert site.get("pipelines/p")["last_run"]["status"] == "failed"
    assert fire(site.workspace, later(seconds=5), watching=True) == []

    site.run()
    assert (site.health(), site.alerts()) == (("healthy",), [])
    assert [job.pipeline for job in fire(site.workspace, later(seconds=9), watching=True)] == ["q"]


def test_a_failed_backfill_is_no_failure_of_its_pipeline(site):
    site.save()
    site.run()
    site.post("pipelines/p/backfills", start="1", end="3", window="1")
    site.source("DROP TABLE t")
    assert site.work().status == "failed"
    assert (site.health(), site.alerts()) == (("healthy",), [])


def test_a_tripped_breaker_is_announced_and_shown_until_it_is_reset(site):
    site.save(schedule={"every": "1h", "breaker": 1})
    sync(site.workspace)
    fire(site.workspace, later(hours=2))
    job = leases.claim(site.workspace.database, "w")
    leases.finish_attempt(site.workspace, job, Outcome("failed", "no such table"))
    assert site.health() == ("stopped", "breaker", "failure")
    assert site.alerts() == ["breaker", "failure"]
    assert site.run().status == "succeeded"
    assert (site.health(), site.alerts()) == (("stopped", "breaker"), ["breaker"])
    site.post("schedules/p/reset")
    assert (site.health(), site.alerts()) == (("healthy",), [])


def test_staleness_a_removed_connection_and_lag_need_attention(site):
    site.api.put("/api/connections/shop", json={"options": {"url": "in.db"}}).raise_for_status()
    site.save(source="shop", alerts={"staleness": "1h"})
    site.run()
    MissedRunMonitor()(site.workspace, later(hours=2))
    assert site.health() == ("warning", "staleness")
    add_samples(site.workspace.database, "p", {}, {BEHIND_SINCE: time.time() - 3600})
    assert [each["code"] for each in site.get("health")[0]["reasons"]] == ["staleness", "lag"]
    site.run()
    site.api.delete("/api/connections/shop").raise_for_status()
    assert site.health() == ("warning", "connection")
    site.api.put("/api/connections/shop", json={"options": {"url": "in.db"}}).raise_for_status()
    assert site.get("health")[0]["state"] == "healthy"


def test_a_disabled_pipeline_is_not_failing_nor_a_new_one_of_a_removed_name(site):
    site.save()
    site.fail()
    site.save(enabled=False)
    assert site.health() == ("disabled",)
    site.api.delete("/api/pipelines/p").raise_for_status()
    site.save()
    assert site.get("health")[0]["state"] == "new"


def test_a_run_that_waits_for_a_try_has_one_state_and_run_tries_it_now(site, monkeypatch):
    site.save(t={"select": ["id", "n"]})
    id = site.post("pipelines/p/runs")["id"]
    with monkeypatch.context() as patch:
        patch.setattr(execution, "open_endpoints", _unreachable)
        job = site.work()
    shown = [site.get(f"runs/{id}"), *site.get("runs")]
    assert [(each["status"], each["retrying"]) for each in shown] == [("queued", True)] * 2
    assert site.get("runs?status=failed") == []
    assert re.search(rf"{id} +retrying", site.cli("runs list"))
    assert f"{id} retrying" in site.cli(f"runs show {id}")
    assert site.cli("runs list --json")["runs"][0]["retrying"]
    assert id not in site.cli("runs list --status failed")
    assert shown[0]["retry_at"] == site.get("health")[0]["retry_at"] == job.not_before
    assert (site.health(), site.alerts()) == (("retrying", "retry"), [])

    other = site.post("pipelines/p/runs", full_refresh=True)
    assert other["waits_for"] == id
    site.post(f"runs/{other['id']}/cancel")
    assert site.post("pipelines/p/runs")["id"] == id
    assert site.work().status == "succeeded"
    assert leases.claim(site.workspace.database, "w", now=later(days=1)) is None
    tries = [(each["worker"], each["status"]) for each in site.get(f"runs/{id}/attempts")]
    assert tries == [(own_name(), "retry"), (own_name(), "succeeded")]
    assert site.api.post(f"/api/runs/{id}/retry").status_code == 409


def _unreachable(*given):
    raise setu.TransientError("cannot connect")


def test_a_mended_version_does_not_wait_for_the_tries_of_the_one_before(site, monkeypatch):
    site.save()
    old = site.post("pipelines/p/runs")["id"]
    with monkeypatch.context() as patch:
        patch.setattr(execution, "open_endpoints", _unreachable)
        site.work()
    site.save(description="mended")
    assert (site.run().version, site.get(f"runs/{old}")["status"]) == (2, "cancelled")
    assert site.get("health")[0]["state"] == "healthy"


def test_an_outage_lasts_until_the_log_is_read_again(monkeypatch):
    outage, now = Outage(reads_a_log=True), 100.0
    monkeypatch.setattr(time, "monotonic", lambda: now)
    assert outage.observe(setu.Notice("cannot connect; trying again", None, "cannot connect"))
    now += 10
    assert not outage.observe(setu.Lag(11))
    assert outage.cause == "cannot connect"
    assert outage.observe(setu.Lag(0.5))
    assert outage.cause is None


def test_a_backfill_is_checked_as_it_is_asked_for_and_lists_its_windows(site):
    def refusal(**span):
        reply = site.api.post("/api/pipelines/p/backfills", json=span)
        assert reply.status_code == 422
        return reply.json()["error"]["message"]

    site.save(t={"mode": "append", "cursor": "id"})
    site.run()
    assert "give the range and the window in numbers" in refusal(
        start="2024-01-01", end="2024-01-09", window="1d"
    )
    assert "already has rows in this range" in refusal(start="1", end="3", window="1")
    assert (site.get("backfills"), site.alerts()) == ([], [])

    site.target("DELETE FROM t WHERE id < 3")
    id = site.post("pipelines/p/backfills", start="-1", end="3", window="2")["id"]
    site.work()
    assert site.target("SELECT id FROM t ORDER BY id") == [(1,), (2,), (3,), (4,)]
    windows = site.get(f"backfills/{id}/windows")
    found = [(each["start"], each["end"], each["rows_written"], each["run_id"]) for each in windows]
    assert found == [(-1, 1, 0, f"{id}-1"), (1, 3, 2, f"{id}-2")]


def test_the_counts_of_a_run_move_before_its_only_commit(site, monkeypatch):
    def look(job, event):
        if isinstance(event, setu.Progress) and (run := site.get(f"runs/{job.id}")["run"]):
            seen.append((run["rows_read"], run["rows_written"]))

    seen = []
    monkeypatch.setattr("setu_pipelines.runs.recorder._SAVE_EVERY", 0)
    monkeypatch.setattr(execution, "_log_notice", look)
    site.source("CREATE VIEW keyless AS SELECT n FROM t")
    site.save(streams={"keyless": {}}, batch_rows=1)
    assert site.run().status == "succeeded"
    assert {(1, 0), (2, 0), (3, 0)} <= set(seen)


def test_lineage_names_the_reference_of_a_lookup(site):
    site.source("CREATE TABLE names (n INTEGER, word TEXT)")
    lookup = {"source": "in.db", "stream": "names", "key": ["n"], "columns": {"said": "word"}}
    steps = [{"lookup": lookup}, {"compute": {"columns": {"loud": "upper(said)"}}}]
    site.save(t={"steps": steps})
    columns = site.get("pipelines/p/lineage")["streams"][0]["columns"]
    assert [columns[name]["references"] for name in ("id", "said", "loud")] == [
        [],
        ["names.word"],
        ["names.word"],
    ]
    assert "n, names.word" in site.cli("lineage p")


def test_a_worker_is_alive_then_silent_or_ended(site):
    database = site.workspace.database
    site.save()
    id = site.post("pipelines/p/runs")["id"]
    with present(database, "worker", 2, ["default"]):
        leases.claim(database, own_name())
        [worker] = site.get("workers")
        assert (worker["name"], worker["status"], worker["jobs"]) == (own_name(), "alive", [id])
        assert [each.status for each in list_workers(database, later(hours=1))] == ["silent"]
    assert site.cli("workers --json")["workers"][0]["status"] == "ended"


def test_no_token_passes_for_the_scheduler(admin):
    for name in "scheduler", "Scheduler":
        assert admin.post("/api/tokens", json={"name": name}).status_code == 422
    assert Token("scheduler", "admin", (), "").actor.name == "scheduler (token)"
