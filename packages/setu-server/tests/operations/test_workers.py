"""Real `setu serve` and `setu worker` processes, on a Valkey of their own."""

import json
import os
import re
import signal
import ssl
import subprocess
import sys
from base64 import b64decode
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
import redis
import trustme

from setu_pipelines.store.runs import find_run
from setu_server.background import background
from setu_server.store.audit import Actor
from setu_server.store.jobs import get_job, list_jobs
from setu_server.store.tables import OPEN
from setu_server.store.workers import list_attempts
from setu_server.worker import queue
from testbed import valkey
from testbed.server import PASSWORD

pytestmark = pytest.mark.slow

ROWS = 12_000


@pytest.fixture
def service(workspace):
    started = []

    def start(*arguments, **variables):
        with Path(f"{len(started)}.log").open("w") as log:
            command = [sys.executable, "-m", "setu_pipelines", *arguments]
            env = os.environ | variables
            started.append(subprocess.Popen(command, stderr=log, start_new_session=True, env=env))
        return started[-1]

    yield start
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def logged(message):
    lines = (line for log in Path().glob("*.log") for line in log.read_text().splitlines())
    entries = (json.loads(line) for line in lines if line.startswith("{") and line.endswith("}"))
    return [entry for entry in entries if entry["message"] == message]


@pytest.mark.timeout(300)
@pytest.mark.parametrize("workspace", ["postgres"], indirect=True)
def test_each_row_arrives_once_though_a_worker_the_broker_and_the_scheduler_die(
    workspace, save, sql, service, until, new_postgres, monkeypatch
):
    database, shop, out = workspace.database, new_postgres(), new_postgres()
    sql(
        shop,
        "CREATE TABLE t (id int PRIMARY KEY, n int)",
        f"INSERT INTO t SELECT n, n FROM generate_series(1, {ROWS}) n",
        "ANALYZE",
    )
    # The target has no key, so that a repeated row would show.
    sql(out, "CREATE TABLE t (id int, n int)")
    save(
        source={"url": "${SHOP}", "part_rows": ROWS // 6},
        destination="${OUT}",
        defaults={"mode": "append", "steps": [{"validate": {"checks": ["n % 1000 <> 0"]}}]},
        workload="bulk",
        batch_rows=100,
        commit_seconds=0,
        max_rows_per_second=2000,
    )
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    issued = authority.issue_cert("localhost")
    issued.cert_chain_pems[0].write_to_path("cert.pem")
    issued.private_key_pem.write_to_path("key.pem")
    with valkey.serve() as broker:
        variables = {"SHOP": shop, "OUT": out, "SETU_BROKER_URL": broker.url}
        for name, value in (variables | {"SETU_LEASE_SECONDS": "4"}).items():
            monkeypatch.setenv(name, value)
        job = queue.enqueue(workspace, "p", Actor("me"))
        scheduler = service("serve", "--port", "0")
        with redis.Redis.from_url(broker.url) as client:
            [message] = until(lambda: scheduler.poll() or client.lrange("setu.bulk", 0, -1))
        assert json.loads(b64decode(json.loads(message)["body"]))[:2] == [["bulk"], {}]
        assert PASSWORD.encode() not in message
        workers = [service("worker", "--slots", "1", "--workload", "bulk") for _ in range(2)]

        def parts():
            return list_jobs(database, kind="part", status="running").items

        [part] = until(lambda: sql(out, "SELECT count(*) FROM t")[0][0] and parts())
        leader = get_job(database, job.id).worker
        assert part.worker != leader
        [doomed] = [each for each in workers if leader.endswith(f":{each.pid}")]
        doomed.kill()
        broker.crash()
        scheduler.kill()
        assert sql(out, "SELECT count(*) FROM t")[0][0] < ROWS // 2
        tls = "--cert-file", "cert.pem", "--key-file", "key.pem"
        service("serve", "--host", "localhost", "--port", "0", *tls)
        broker.start()
        until(lambda: get_job(database, job.id).status not in OPEN, 200)
        [address] = until(lambda: re.findall(r"https://localhost:\d+", Path("3.log").read_text()))
        health = httpx.get(f"{address}/healthz", verify=trust, trust_env=False, timeout=30)
        assert health.json() == {"status": "ok"}
        [survivor] = [each for each in workers if each is not doomed]
        survivor.terminate()
        assert survivor.wait(30) == 0

    ended = get_job(database, job.id)
    assert (ended.status, ended.attempts > 1) == ("succeeded", True)
    good = ROWS - ROWS // 1000
    assert sql(out, "SELECT count(*), count(DISTINCT id) FROM t") == [(good, good)]
    assert find_run(database, job.id).rows_written == good
    kept = sql(workspace.state_url, "SELECT count(*) FROM setu_rejects_kept WHERE status = 'open'")
    assert kept == [(ROWS // 1000,)]
    assert job.id in [entry["job"] for entry in logged("succeeded")]
    assert not any(PASSWORD in log.read_text() for log in Path().glob("*.log"))


@pytest.mark.timeout(300)
@pytest.mark.parametrize("workspace", ["postgres"], indirect=True)
def test_a_worker_with_another_mask_key_or_source_leaves_its_parts(
    workspace, save, sql, service, until, new_postgres, monkeypatch, tmp_path
):
    database, shop, other, out = workspace.database, new_postgres(), new_postgres(), new_postgres()
    for url, text in (shop, "same"), (other, "other"):
        sql(
            url,
            "CREATE TABLE t (id int PRIMARY KEY, email text)",
            f"INSERT INTO t SELECT n, '{text}' FROM generate_series(1, 1200) n",
            "ANALYZE",
        )
    tuning = {"destination": "${OUT}", "batch_rows": 100, "max_rows_per_second": 1200}
    masked = {"to": "hashed", "steps": [{"mask": {"columns": {"email": "hash"}}}]}
    save("keys", source={"url": "${SHOP}", "part_rows": 300}, defaults=masked, **tuning)
    save("sources", source={"url": "${SRC}", "part_rows": 300}, **tuning)
    monkeypatch.delenv("SETU_MASK_KEY", raising=False)
    with valkey.serve() as broker:
        for name, value in {"SHOP": shop, "OUT": out, "SETU_BROKER_URL": broker.url}.items():
            monkeypatch.setenv(name, value)
        for home, source in ("a", shop), ("b", other):
            service("worker", "--slots", "1", SETU_HOME=str(tmp_path / home), SRC=source)
        with background(workspace, broker=broker.url):
            until(lambda: len(logged("ready")) == 2)
            for name in "keys", "sources":
                job = queue.enqueue(workspace, name, Actor("me")).id
                until(lambda job=job: get_job(database, job).status not in OPEN)
                assert get_job(database, job).error is None
                assert any(e["kind"] == "part" and e["pipeline"] == name for e in logged("started"))
                leader, *parts = list_attempts(database, job)
                assert leader.part is None
                assert parts[0].part.startswith("public.t, part ")
                assert parts[0].worker != leader.worker

    for table in "hashed", "t":
        assert sql(out, f"SELECT count(*), count(DISTINCT email) FROM {table}") == [(1200, 1)]
    assert any("leaves its part" in log.read_text() for log in Path().glob("*.log"))
