import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from multiprocessing import active_children
from pathlib import Path

import pytest

import setu
from setu_pipelines.store import timestamp
from setu_pipelines.store.runs import find_run, get_run
from setu_pipelines.store.tables import pipelines
from setu_server.background import background
from setu_server.store.audit import Actor
from setu_server.store.jobs import get_job, list_jobs
from setu_server.worker import leases, queue
from setu_server.worker.outcomes import Outcome
from testbed import postgres

ME = Actor("me")
either_store = pytest.mark.parametrize("workspace", ["sqlite", "postgres"], indirect=True)


def later(**time):
    return datetime.now(UTC) + timedelta(**time)


@either_store
def test_jobs_go_by_priority_within_their_workloads_limits(workspace, save, cli):
    for name, priority in ("low", 0), ("high", 5), ("heavy1", 9), ("heavy2", 8), ("heavy3", 7):
        save(name, workload="heavy" if "heavy" in name else None)
        cli(f"jobs start {name} --priority {priority}")
    cli("jobs limit heavy 2")
    assert leases.count_startable(workspace.database, later()) == {"default": 2, "heavy": 2}
    assert leases.claim(workspace.database, "w", ["default"]).pipeline == "high"
    with ThreadPoolExecutor(6) as pool:
        taken = [job for job in pool.map(leases.claim, [workspace.database] * 6, "abcdef") if job]
    assert sorted(job.pipeline for job in taken) == ["heavy1", "heavy2", "low"]
    cli("jobs limit heavy --none")
    assert leases.claim(workspace.database, "w").pipeline == "heavy3"


@either_store
def test_a_silent_workers_job_goes_to_another_and_it_can_change_nothing(workspace, save):
    database = workspace.database
    save()
    first, _ = queue.enqueue(workspace, "p", ME), queue.enqueue(workspace, "p", ME, priority=-1)
    stale = leases.claim(database, "stalled")
    leases.reclaim(workspace, later(seconds=20))
    assert leases.renew(database, stale) == "held"
    leases.reclaim(workspace, later(seconds=40))
    assert leases.claim(database, "w") is None  # the second run waits for the first's back-off
    again = leases.claim(database, "w", now=later(seconds=42))
    assert (again.id, again.attempts) == (first.id, 2)
    assert leases.renew(database, stale) == "lost"
    assert leases.finish_attempt(workspace, stale, Outcome("failed")) is None
    assert leases.finish_attempt(workspace, again, Outcome("succeeded")).status == "succeeded"
    assert [leases.purge(workspace.database, later(days=days)) for days in (29, 31)] == [0, 1]


def test_a_job_that_keeps_crashing_fails_and_can_be_resumed(workspace, save, work, cli):
    save()
    job = queue.enqueue(workspace, "p", ME)
    while taken := leases.claim(workspace.database, "w", now=later(days=1)):
        job = leases.finish_attempt(workspace, taken, Outcome("retry", "it died"))
    assert (job.status, job.error) == ("failed", "it died; gave up after 12 tries")
    cli(f"jobs resume {job.id}")
    assert work().status == "succeeded"
    assert "ended already" in cli(f"jobs cancel {job.id}", 2)
    assert "only a failed or cancelled" in cli(f"jobs resume {job.id}", 2)


def test_parameters_reach_the_run_and_secrets_are_refused(workspace, save, work, cli, sql):
    save(params={"least": 0}, defaults={"where": "id > ${least}"})
    assert "no parameter is named" in cli("jobs start p --param lest=1", 2)
    assert "holds a secret" in cli("jobs start p --param least=postgresql://u:pw@h/d", 2)
    job = cli("jobs start p --param least=1 --json")
    assert work().status == get_run(workspace.database, job["id"]).status == "succeeded"
    assert sql("out.db", 'SELECT id FROM "in"') == [(2,)]


def test_a_run_that_cannot_start_is_in_the_history(workspace, save, work):
    save(source="${NOWHERE_URL}")
    job = queue.enqueue(workspace, "p", ME)
    assert "NOWHERE_URL" in work().error
    assert get_run(workspace.database, job.id).status == "failed"


def test_a_schedule_runs_by_itself_through_a_kill_a_cancel_and_an_edit(
    workspace, save, sql, until, cli
):
    def written():
        return (run := find_run(database, job.id)) and run.rows_written

    database, rows = workspace.database, 3000
    Path("in.csv").write_text("id\n" + "".join(f"{n}\n" for n in range(rows)))
    slow = {"batch_rows": 50, "commit_seconds": 0, "max_rows_per_second": 600}
    save(schedule={"cron": "* * * * *"}, **slow)
    database.change(pipelines.update().values(saved_at=timestamp(later(minutes=-1))))
    with background(workspace, slots=1):
        job = until(lambda: list_jobs(database).items)[-1]
        cli("schedules pause p")
        for other in list_jobs(database).items[:-1]:
            cli(f"jobs cancel {other.id}")
        first = until(written)
        save(prefix="new_")
        [process] = [each for each in active_children() if each.name == job.id]
        os.kill(process.pid, signal.SIGKILL)
        until(lambda: find_run(database, job.id).attempts == 2 and written() > first)
        cli(f"jobs cancel {job.id}")
        until(lambda: get_job(database, job.id).status == "cancelled")
        assert written() < rows
        cli(f"jobs resume {job.id}")
        until(lambda: get_job(database, job.id).status == "succeeded")
    assert sql("out.db", 'SELECT count(*), count(DISTINCT id) FROM "in"') == [(rows, rows)]


def test_an_outage_of_the_state_store_delays_a_job(workspace, save, sql, until):
    Path("in.csv").write_text("id\n" + "".join(f"{n}\n" for n in range(500)))
    with postgres.serve() as server:
        workspace.store.state_url = server.url
        save(batch_rows=50, commit_seconds=0, max_rows_per_second=500)
        job = queue.enqueue(workspace, "p", ME)
        with background(workspace, slots=1):
            until(lambda: find_run(workspace.database, job.id))
            server.crash()
            with pytest.raises(setu.TransientError):
                get_job(workspace.database, job.id)
            threading.Event().wait(1.5)
            server.start()
            until(lambda: get_job(workspace.database, job.id).status == "succeeded")
        assert get_run(workspace.database, job.id).status == "succeeded"
    assert sql("out.db", 'SELECT count(*), count(DISTINCT id) FROM "in"') == [(500, 500)]


@pytest.mark.parametrize(
    ("line", "variables", "message"),
    [
        ("worker", {}, "needs a broker"),
        ("worker --broker redis://127.0.0.1/0", {}, "set SETU_STATE_URL"),
        ("serve --port 0", {"SETU_DIRECT_MAX_ROWS": "many"}, "give a whole number"),
        ("serve --port 0", {"SETU_STAGING_URL": "s3://key:pw@bucket"}, "with no login"),
        ("agent --server https://127.0.0.1 --connection A", {}, "set SETU_AGENT_TOKEN"),
    ],
)
def test_a_service_refuses_wrong_settings(cli, monkeypatch, line, variables, message):
    monkeypatch.setattr("setu_server.cli.services.start_logging", lambda workspace: None)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert message in cli(line, 2)
