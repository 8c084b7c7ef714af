from pathlib import Path

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from pyarrow.fs import FileSelector

import setu
from setu_pipelines.store.rejects import list_rejects
from setu_server.access import agent_tokens
from setu_server.api import agent_routes
from setu_server.store.audit import Actor
from setu_server.store.tables import jobs
from setu_server.worker import queue
from setu_server.worker.agent import service
from setu_server.worker.staging import areas, staged_source
from testbed.server import PASSWORD

ME = Actor("me")
SHOP = """
CREATE SCHEMA shop;
CREATE TABLE shop.orders (id int PRIMARY KEY, price numeric(10,2), big numeric, at timestamptz,
    doc jsonb, tags text[], day date NOT NULL);
INSERT INTO shop.orders SELECT n, n / 4.0, 1e45 + n,
    '2024-01-01Z'::timestamptz + n / 10 * interval '1h',
    '{"a": 1.10}', '{x,NULL}', '2024-01-01' FROM generate_series(1, 100) n;
UPDATE shop.orders SET price = 'NaN', day = 'infinity', at = NULL WHERE id = 7;
"""
MORE = """
INSERT INTO shop.orders
SELECT id + 1000, 1, 1, at + interval '1h', doc, tags, day FROM shop.orders WHERE id > 97
"""
CONTENTS = """
SELECT o::text FROM shop.orders o UNION ALL
SELECT attname || format_type(atttypid, atttypmod) || attnotnull FROM pg_attribute
WHERE attrelid = 'shop.orders'::regclass AND attnum > 0 ORDER BY 1
"""


@pytest.fixture
def cleared(monkeypatch):
    """For each clean-up, the number of manifests that it found."""
    found = []

    def clear(root):
        found.append(len(list(Path(root).glob("*/*/rows/*.json"))))
        return deleting(root)

    deleting = areas.try_remove
    monkeypatch.setattr(areas, "try_remove", clear)
    return found


def test_a_stream_is_staged_above_the_limit_and_keeps_its_watermark(
    save, run, sql, stage, cleared, new_postgres, monkeypatch
):
    monkeypatch.setenv("SHOP", shop := new_postgres())
    monkeypatch.setenv("OUT", out := new_postgres())
    sql(shop, SHOP, "ANALYZE")
    save(source="${SHOP}", destination="${OUT}", defaults={"cursor": "at", "mode": "append"})
    stage(50)
    assert run().error is None
    sql(shop, MORE)
    assert run().error is None
    assert cleared == [1]
    assert sql(out, CONTENTS) == sql(shop, CONTENTS)
    assert list(Path("stage").iterdir()) == []


def test_a_damaged_staged_file_is_caught(workspace, save, run, work, sql, stage, monkeypatch):
    def damaging(self, request):
        name = staged(self, request)
        for file in Path("stage").rglob("rows/*.arrow"):
            file.write_bytes(file.read_bytes()[:-1] + b"!")
        return name

    sql(
        "in.db",
        "CREATE TABLE t (id INTEGER PRIMARY KEY)",
        "INSERT INTO t VALUES (1), (2)",
        "ANALYZE",
    )
    save(source="sqlite:///in.db")
    stage(1)
    staged = staged_source.StagedReader._stage
    with monkeypatch.context() as patch:
        patch.setattr(staged_source.StagedReader, "_stage", damaging)
        assert "does not match its checksum" in run().error
    assert sql("out.db", "SELECT id FROM t") == []
    queue.enqueue(workspace, "p", ME, restart=True)
    assert work().error is None
    assert sql("out.db", "SELECT id FROM t") == [(1,), (2,)]
    assert list(Path("stage").iterdir()) == []


@pytest.mark.slow
def test_an_agent_extracts_to_s3_with_the_result_of_a_direct_copy_and_no_secret(
    workspace, save, run, sql, agent, s3_bucket, new_postgres, monkeypatch
):
    def staged():
        files = s3_bucket.filesystem()
        found = files.get_file_info(FileSelector(s3_bucket.name, recursive=True))
        return [files.open_input_file(each.path).read() for each in found if each.is_file]

    shop, direct, out = new_postgres(), new_postgres(), new_postgres()
    for name, value in {"HERE": shop, "DIRECT": direct, "OUT": out}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SETU_STAGING_URL", f"{s3_bucket.url}/staging")
    sql(shop, SHOP)
    settings = {"cursor": "at", "mode": "append", "where": "id > 3"}
    save("direct", source="${HERE}", destination="${DIRECT}", defaults=settings)
    save(agent="plant", source="${ERP}", destination="${OUT}", defaults=settings)
    blobs, tasks = [], []
    clear = areas.try_remove
    monkeypatch.setattr(areas, "try_remove", lambda root: blobs.extend(staged()) or clear(root))
    settle = agent_routes.leases.finish_attempt

    def settling(*arguments):
        tasks.append(repr((arguments[1:], workspace.database.rows(jobs.select()))))
        return settle(*arguments)

    monkeypatch.setattr(agent_routes.leases, "finish_attempt", settling)
    with agent(["ERP"], ERP=shop):
        for change in "SELECT 1", MORE:
            sql(shop, change)
            assert (run().error, run("direct").error) == (None, None)
            assert sql(out, CONTENTS) == sql(direct, CONTENTS)
    assert sql(out, "SELECT count(*) FROM shop.orders") == [(100,)]
    assert staged() == []
    assert blobs
    assert any(s3_bucket.url in task for task in tasks)
    assert not any(PASSWORD.encode() in blob for blob in blobs)
    assert not any(PASSWORD in task for task in tasks)


def test_what_the_source_rejects_behind_an_agent_is_quarantined(
    workspace, save, run, sql, agent, stage
):
    Path("in.csv").write_text("id,name\n" + "".join(f"{n},a\n" for n in range(20)) + "1,2,3,4\n")
    save(agent="plant", source="${DROP}")
    with agent(["DROP"], DROP="in.csv"):
        assert run().status == "partial"
    assert sql("out.db", 'SELECT count(*) FROM "in"') == [(20,)]
    [reject] = list_rejects(workspace.database).items
    assert "1,2,3,4" in str(reject.row)


def test_an_agent_does_only_what_it_was_given(save, run, sql, agent, stage):
    sql("in.db", "CREATE TABLE t (id INTEGER)", "INSERT INTO t VALUES (1)")
    places = {"A": "sqlite:///in.db", "B": "sqlite:///in.db"}
    save("other", agent="plant", source="${B}")
    save(agent="plant", source="${A}", streams={"q": {"query": "SELECT id + 1 AS n FROM t"}})
    with agent(["A"], **places):
        assert "was not given B" in run("other").error
        assert "--allow-queries" in run().error
    with agent(["A"], queries=True, **places):
        assert run().error is None
    assert sql("out.db", "SELECT n FROM q") == [(2,)]


def test_a_run_waits_for_an_absent_agent(save, run, agent, stage, monkeypatch):
    monkeypatch.setattr("setu_server.worker.agent.remote.WAIT_SECONDS", 0)
    save(agent="plant", source="${A}")
    job = run()
    assert (job.status, "did not take its job" in job.error) == ("queued", True)
    with pytest.raises(setu.ConfigError, match="did you mean"):
        save(agent="plnt", source="${A}")
    with pytest.raises(setu.ConfigError, match="--connection NAME"):
        save(agent="plant")


def test_an_agent_stops_if_revoked_or_if_it_cannot_trust_the_server(agent, cli, until):
    with agent([], authority=None) as running:
        assert "not trusted" in str(running.exception(30))
    with agent([]) as running:
        until(lambda: cli("agents list --json")["agents"][0]["seen_at"])
        cli("agents revoke plant")
        assert "revoked" in str(running.exception(30))
    with pytest.raises(setu.ConfigError, match="https://"):
        service.client("http://setu.invalid", "token")


def test_the_agent_command_trusts_the_authority_that_it_is_given(server, cli, monkeypatch):
    monkeypatch.setattr("setu_server.cli.services.start_logging", lambda workspace: None)
    monkeypatch.setenv("SETU_AGENT_TOKEN", cli("agents add plant").split()[0])
    monkeypatch.setenv("A", "in.csv")
    assert "not trusted" in cli(f"agent --server {server} --connection A", 2)
    cli("agents revoke plant")
    assert "revoked" in cli(f"agent --server {server} --connection A --ca-file ca.pem", 2)


def test_an_agent_reaches_only_its_own_jobs(workspace, save):
    app = FastAPI()
    app.include_router(agent_routes.router(workspace))
    login = {"Authorization": f"Bearer {agent_tokens.add_agent(workspace.database, 'plant', ME)}"}
    save()
    job = queue.enqueue(workspace, "p", ME)
    client, body = TestClient(app), {"id": job.id, "status": "failed"}
    assert client.post("/agent/take", headers=login).json() == {"job": None}
    agent_routes.leases.claim(workspace.database, "worker")
    assert client.post("/agent/finish", headers=login, json=body).json() == {"taken": False}
    for route in "take", "renew", "finish":
        assert client.post(f"/agent/{route}", json=body).status_code == 401
