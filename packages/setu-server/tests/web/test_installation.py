"""Two servers, a worker and an agent, each with a process and a home, on a Postgres store."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from email import message_from_bytes

import pytest
from aiosmtpd.controller import Controller
from playwright.sync_api import expect

from setu_pipelines import Workspace
from setu_pipelines.store import timestamp
from setu_server.governance.alerts.delivery import SavedNotifier, save_notifier
from setu_server.scheduler.ticks import fire, sync
from setu_server.store.audit import Actor
from setu_server.store.tables import schedules
from testbed import postgres, valkey
from testbed.browser import console, press, visit
from testbed.server import HOST, free_ports

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

TABLE = "CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t SELECT generate_series(1, 3)"


def until(condition):
    deadline = time.monotonic() + 200
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return found


@pytest.fixture(scope="module")
def shared(postgres_server, home):
    """The variables that the servers and the worker have in common."""
    with postgres.database(postgres_server) as store, valkey.serve() as broker:
        yield {
            "SETU_STATE_URL": store,
            "SETU_BROKER_URL": broker.url,
            "SETU_SECRET_KEY": "the same long text on every machine of this test",
            "SETU_STAGING_URL": str(home.with_name("staged")),
        }


@contextmanager
def service(home, variables, *arguments):
    """Gives the process, and what reads its log."""
    log = home.with_suffix(".log")
    outside = {k: v for k, v in os.environ.items() if not k.startswith(("SETU_", "PYTEST_"))}
    env = outside | variables | {"SETU_HOME": str(home)}
    command = [sys.executable, "-m", "setu_pipelines", *arguments]
    with log.open("w") as out, subprocess.Popen(command, env=env, stderr=out) as process:
        try:
            yield process, log.read_text
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def link(home, shared):
    with console(home, shared) as found:
        yield found


@pytest.fixture(scope="module")
def second(link, home, shared):
    """The other server's address."""
    with service(home.with_name("second"), shared, "serve", "--port", "0") as (_, log):
        yield until(lambda: re.findall(r"serving at (\S+)\n", log()))[0]


@pytest.fixture(scope="module")
def worker(link, home, shared):
    with service(home.with_name("worker"), shared, "worker") as (process, _):
        yield process


@pytest.fixture(scope="module")
def store(link, home, shared):
    with Workspace(home, shared["SETU_STATE_URL"]) as workspace:
        yield workspace


@pytest.fixture
def page(context):
    """It may visit either server."""
    yield (made := context.new_page())
    made.close()


@pytest.fixture
def save(page, new_postgres, sql):
    """Saves a pipeline between two new databases, and gives their URLs."""

    def saving(name, **keys):
        ends = {"source": new_postgres(), "destination": new_postgres()}
        sql(ends["source"], *TABLE)
        for end, url in ends.items():
            saved = {"options": {"url": url}}
            assert page.request.put(f"/api/connections/{name}-{end}", data=saved).ok
        document = {end: f"{name}-{end}" for end in ends} | {"streams": {"t": {"mode": "append"}}}
        reply = page.request.put(
            f"/api/pipelines/{name}", data={"text": json.dumps(document | keys)}
        )
        assert reply.ok, reply.text()
        return ends.values()

    return saving


def state(page):
    return page.locator("header .badge").first


def test_a_run_started_on_one_server_is_run_by_the_worker_and_seen_on_the_other(
    page, save, second, worker, sql
):
    _, out = save("shared")
    visit(page, f"{second}/pipelines/shared")
    press(page, "Run")
    page.wait_for_url("**/runs/*")
    visit(page, page.url.removeprefix(second))
    expect(state(page)).to_have_text("Succeeded", timeout=200_000)
    expect(page.get_by_role("row").filter(has_text="Try 1")).to_contain_text(f":{worker.pid}")
    assert sql(out, "SELECT id FROM t ORDER BY id") == [(1,), (2,), (3,)]
    visit(page, "/workers")
    expect(page.get_by_role("row").filter(has_text="ServerAlive")).to_have_count(2)
    expect(page.get_by_role("row").filter(has_text="WorkerAlive")).to_have_count(1)


def test_a_failure_and_its_breaker_are_each_mailed_once(page, save, second, worker, store):
    class Handler:
        async def handle_DATA(self, server, session, envelope):
            subjects.append(message_from_bytes(envelope.content)["Subject"])
            return "250 OK"

    subjects, [port] = [], free_ports(1)
    mail = Controller(Handler(), HOST, port, server_hostname="localhost", ready_timeout=60)
    mail.start()
    try:
        url = f"mailto://{HOST}:{port}?from=setu@example.org&to=ops@example.org"
        save_notifier(store, SavedNotifier("ops", url, default=True), Actor("test"))
        schedule = {"every": "1s", "breaker": 2, "overlap": "skip"}
        save("failing", streams={"missing": {}}, schedule=schedule)
        visit(page, f"{second}/pipelines/failing")
        expect(state(page)).to_have_text("Stopped", timeout=200_000)
        until(lambda: len(subjects) > 1)
    finally:
        mail.stop()
    assert sorted(subjects) == ["Setu alert: failing: breaker", "Setu alert: failing: failure"]
    ticks = [
        job["due_at"] for job in page.request.get("/api/jobs?pipeline=failing").json()["items"]
    ]
    assert len(ticks) == len(set(ticks)) == 2


def test_a_run_waits_for_its_agent_and_then_reads_through_it(page, save, second, worker, home, sql):
    token = page.request.post("/api/agents", data={"name": "plant"}).json()["token"]
    erp, out = save("private", agent="plant", source="${ERP}")
    visit(page, "/pipelines/private")
    press(page, "Run")
    expect(page.get_by_role("status")).to_contain_text("the agent plant", timeout=200_000)
    expect(state(page)).to_have_text("Retrying")
    given = {"SETU_AGENT_TOKEN": token, "ERP": erp}
    with service(
        home.with_name("agent"), given, "agent", "--server", second, "--connection", "ERP"
    ):
        expect(state(page)).to_have_text("Succeeded", timeout=200_000)
    assert sql(out, "SELECT id FROM t ORDER BY id") == [(1,), (2,), (3,)]


def test_a_nightly_run_comes_once_in_the_night_that_has_its_hour_twice(
    page, context, link, save, worker, store, sql
):
    def jobs():
        return page.request.get("/api/jobs?pipeline=nightly").json()["items"]

    _, out = save("nightly", schedule={"cron": "30 2 * * *", "timezone": "Europe/Berlin"})
    sync(store)
    now = datetime(2120, 10, 27, 0, 30, tzinfo=UTC)  # 02:30 in summer time, an hour before 02:30
    store.database.change(
        schedules.update().where(schedules.c.pipeline == "nightly").values(next_at=timestamp(now))
    )
    for half_hours in range(6):
        fire(store, now + timedelta(minutes=30 * half_hours))
        until(lambda: all(job["status"] == "succeeded" for job in jobs()))
    assert [job["due_at"] for job in jobs()] == [timestamp(now)]
    assert sql(out, "SELECT count(*) FROM t") == [(3,)]

    settings = {"timezone_id": "Europe/Berlin", "locale": "en-GB"}
    berlin = context.browser.new_context(storage_state=context.storage_state(), **settings)
    visit(local := berlin.new_page(), link.partition("/signin")[0] + "/schedules")
    following = local.get_by_role("row").filter(has_text="nightly").locator("[data-label=Next]")
    expect(following).to_have_text("28 Oct 2120, 2:30")
    berlin.close()
