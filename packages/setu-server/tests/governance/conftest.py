import json
import shlex
import threading
from pathlib import Path

import pytest
from click.testing import CliRunner

from setu_pipelines.cli import main
from setu_server.store.audit import Actor
from setu_server.worker import leases
from setu_server.worker.execution import execute
from setu_server.worker.queue import enqueue


@pytest.fixture(autouse=True)
def _people(tmp_path, monkeypatch, sql):
    """in.db has the table people: ids 1 to 100, with a negative amount in every tenth."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.delenv("SETU_TOKEN", raising=False)
    sql(
        "in.db",
        "CREATE TABLE people (id INTEGER PRIMARY KEY, email TEXT, amount INTEGER)",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100) "
        "INSERT INTO people SELECT i, 'p' || i || '@example.org', iif(i % 10, i, -i) FROM n",
    )


@pytest.fixture
def setu_(new_workspace):
    """Runs a command line in process, and checks its exit status. Gives its JSON, or its text."""

    def invoke(line, code=0):
        result = CliRunner().invoke(
            main, shlex.split(line), obj=new_workspace(), catch_exceptions=False
        )
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in line else result.output

    return invoke


@pytest.fixture
def write():
    """Writes p.yaml, which upserts people into out.db unless `keys` say otherwise."""

    def document(*steps, **keys):
        data = {
            "name": "p",
            "source": "sqlite:///in.db",
            "destination": "sqlite:///out.db",
            "streams": {"people": {"mode": "upsert", "steps": steps}},
        }
        Path("p.yaml").write_text(json.dumps(data | keys, indent=1))

    return document


@pytest.fixture
def save(write, setu_):
    def saved(*steps, code=0, **keys):
        write(*steps, **keys)
        return setu_("pipelines add p.yaml", code)

    return saved


@pytest.fixture
def site(new_workspace):
    with new_workspace() as workspace:
        yield workspace


@pytest.fixture
def work(site):
    """Does the next job as a worker would, after queueing one of p if there is none."""

    def next_job():
        if not (job := leases.claim(site.database, "test")):
            enqueue(site, "p", Actor("ann", frozenset()))
            job = leases.claim(site.database, "test")
        return leases.finish_attempt(site, job, execute(site, job, threading.Event()))

    return next_job


@pytest.fixture(params=["sqlite", "postgres"])
def _either_store(request, monkeypatch):
    if request.param == "postgres":
        monkeypatch.setenv("SETU_STATE_URL", request.getfixturevalue("postgres_url"))
