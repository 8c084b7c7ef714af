"""A `SETU_HOME` of an earlier release is still of use, with the document that ran in it."""

import hmac
import json
import threading
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

import setu
from compatibility import scenes
from compatibility.folders import RELEASES, sql, thaw
from setu_pipelines import Workspace
from setu_pipelines.cli import main
from setu_pipelines.store import unseal
from setu_pipelines.store.connections import find_connection
from setu_server.access.agent_tokens import identify_agent
from setu_server.access.tokens import identify
from setu_server.scheduler.ticks import fire
from setu_server.worker import leases
from setu_server.worker.agent import wire
from setu_server.worker.agent.tasks import TaskRunner
from setu_server.worker.execution import execute


@pytest.fixture
def opened(release, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("SETU_HOME", str(folder / "home"))
    for name in "SETU_MASK_KEY", "SETU_SECRET_KEY":
        monkeypatch.delenv(name, raising=False)
    return lambda *edit: thaw(release / "home", folder, scenes.home_places(folder), edit)


def run(line, code=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) if "--json" in line else result.output


def test_history_and_rejects_are_listed_and_a_reject_is_replayed(opened):
    opened()
    [first] = run("runs list --json")["runs"]
    assert (first["status"], first["rows_written"]) == ("succeeded", 2)
    [verified] = run("verifications list --json")["verifications"]
    assert verified["pipeline"] == "orders"
    [reject] = run("rejects list --json")["rejects"]
    assert (reject["row"]["id"], reject["row"]["amount"]) == ("2", "-5")

    sql("in.db", "UPDATE orders SET amount = 20 WHERE id = 2")
    assert run("rejects replay --json")["rows_written"] == 1
    assert sql("out.db", "SELECT id, doubled FROM orders") == [(1, 20), (2, 40), (3, 60)]
    assert run("rejects list --json")["rejects"] == []


@pytest.mark.parametrize("release", RELEASES[:1], ids=["0.1.0"])
def test_its_replays_and_backfills_are_told_from_its_ordinary_runs(opened):
    """Later releases store each run's kind."""
    opened()
    recipes = {"replay-1": "key", "backfill-a-1": None, "queued-1": None, "queued": None}
    columns = "run_id, status, source, destination, started_at, streams, recipe"
    for run_id, of in recipes.items():
        values = f"'{run_id}', 'succeeded', '', '', '2020', '[]', '{json.dumps({'replay_of': of})}'"
        sql("home/state.db", f"INSERT INTO setu_runs ({columns}) VALUES ({values})")
    sql("home/state.db", "UPDATE setu_jobs SET id = 'queued', kind = 'backfill'")
    kinds = {each["run_id"]: each["kind"] for each in run("runs list --json")["runs"]}
    assert [kinds[each] for each in recipes] == ["replay", "backfill", "backfill", "run"]


def test_the_document_runs_on_from_its_watermark_with_the_same_masks(opened, folder):
    opened()
    sql("in.db", "INSERT INTO orders VALUES (4, 40, 'a@example.com'), (5, -1, NULL)")
    assert run("run orders.yaml --json")["rows_read"] == 2
    hashed = hmac.digest(b"an example mask key", b"a@example.com", "sha256").hex()
    assert sql("out.db", "SELECT id, email FROM orders") == [(1, hashed), (3, None), (4, hashed)]
    old, new = map(json.loads, (folder / "rejects.jsonl").read_text().splitlines())
    assert (old["row"]["id"], new["row"]["id"], list(new)) == ("2", "5", list(old))


def test_a_full_refresh_supersedes_the_old_rejects(opened):
    opened()
    sql("in.db", "DELETE FROM orders WHERE id = 2")
    run("run orders --full-refresh")
    assert run("rejects list --json")["rejects"] == []


def test_a_queued_job_runs_and_the_schedule_fires(opened):
    opened()
    sql("in.db", "INSERT INTO orders VALUES (4, 0, NULL), (5, 1, NULL)")
    with Workspace() as workspace:
        [(tick,)] = sql("home/state.db", "SELECT next_at FROM setu_schedules")
        later = datetime.fromisoformat(tick) + timedelta(seconds=1)
        job = leases.claim(workspace.database, "worker", now=max(later, datetime.now(UTC)))
        done = leases.finish_attempt(workspace, job, execute(workspace, job, threading.Event()))
        assert done.status == "succeeded"
        assert sql("out.db", "SELECT id FROM orders") == [(1,), (3,), (5,)]
        assert [each.pipeline for each in fire(workspace, later)] == ["orders"]


def test_tokens_and_sealed_secrets_still_open(opened):
    opened()
    with Workspace() as workspace:
        assert identify(workspace.database, "setu_example").role == "viewer"
        assert identify_agent(workspace.database, "setu_agent_example") == "branch"
        options = unseal(workspace.home, find_connection(workspace.database, "shop").sealed)
        assert options == {"url": "postgresql://app:example@db.invalid/shop"}


@pytest.mark.fixture_of("home/sealed.yaml")
def test_a_step_s_sealed_secret_still_opens(opened):
    opened()
    run("run sealed.yaml")
    hashed = hmac.digest(b"a sealed key", b"a@example.com", "sha256").hex()
    assert sql("sealed.db", "SELECT email FROM orders WHERE id = 1") == [(hashed,)]


def test_an_agent_gives_the_same_answers_and_refuses_a_newer_task(opened, folder):
    opened()
    with Workspace(environ={"SHOP": f"sqlite:///{folder}/in.db"}) as workspace:
        grant, cancel = TaskRunner(workspace, ["SHOP"]), threading.Event()
        for each in json.loads((folder / "agent.json").read_text()):
            assert wire.decode(grant.perform(each["task"], cancel)) == wire.decode(each["answer"])
        with pytest.raises(setu.ConfigError, match="upgrade the older"):
            grant.perform(each["task"] | {"format": 99}, cancel)


@pytest.mark.parametrize(
    ("old", "new", "command"),
    [
        (r"^version: \d+", "version: 99", "run orders.yaml"),
        (r"(setu_version_pipelines\" VALUES\(')\d+", r"\g<1>9999", "runs list"),
        (r"(setu_version_server\" VALUES\(')\d+", r"\g<1>9999", "jobs list"),
        (r'^{"format": \d+, "run"', '{"format": 99, "run"', "runs list"),
        (r'^{"format": \d+, "result"', '{"format": 99, "result"', "verifications list"),
    ],
    ids=["document", "store", "server", "journal", "verification"],
)
def test_a_newer_format_is_refused_and_kept(opened, old, new, command):
    opened(old, new)
    for _ in range(2):
        assert "newer Setu" in run(command, code=2)
