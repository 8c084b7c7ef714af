import json
import shlex
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import trustme
import uvicorn
from click.testing import CliRunner
from fastapi import FastAPI

from setu_pipelines import Workspace
from setu_pipelines.cli import main
from setu_pipelines.host import parse_definition, save_pipeline
from setu_server.access import agent_tokens
from setu_server.api import agent_routes
from setu_server.store.audit import Actor
from setu_server.worker import leases, queue
from setu_server.worker.agent import service
from setu_server.worker.agent.tasks import TaskRunner
from setu_server.worker.execution import execute


@pytest.fixture
def workspace(tmp_path, monkeypatch, request, new_workspace):
    """With the parameter "postgres", its state is kept there."""
    monkeypatch.chdir(tmp_path)
    if getattr(request, "param", None) == "postgres":
        monkeypatch.setenv("SETU_STATE_URL", request.getfixturevalue("new_postgres")())
    (tmp_path / "in.csv").write_text("id,name\n1,a\n2,b\n")
    with new_workspace() as opened:
        yield opened


@pytest.fixture
def save(workspace):
    def saving(name="p", **keys):
        ends = {
            "source": "in.csv",
            "destination": "sqlite:///out.db",
            "defaults": {"mode": "append"},
        }
        return save_pipeline(workspace, parse_definition(json.dumps(ends | keys)), name)

    return saving


@pytest.fixture
def work(workspace):
    """Runs the next job in this process, whatever its back-off, and returns it as it ends."""

    def working(cancel=None):
        job = leases.claim(workspace.database, "test", now=datetime.now(UTC) + timedelta(hours=1))
        return leases.finish_attempt(
            workspace, job, execute(workspace, job, cancel or threading.Event())
        )

    return working


@pytest.fixture
def cli(workspace, new_workspace):
    def invoke(line, code=0):
        result = CliRunner().invoke(
            main, shlex.split(line), obj=new_workspace(), catch_exceptions=False
        )
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in line else result.output

    return invoke


@pytest.fixture
def until():
    def wait(condition, seconds=90):
        deadline = time.monotonic() + seconds
        while not (found := condition()):
            assert time.monotonic() < deadline, "waited in vain"
            time.sleep(0.05)
        return found

    return wait


@pytest.fixture
def run(workspace, work):
    return lambda name="p": queue.enqueue(workspace, name, Actor("me")) and work()


@pytest.fixture
def stage(workspace, monkeypatch):
    monkeypatch.setenv("SETU_STAGING_URL", "stage")
    return lambda most: monkeypatch.setenv("SETU_DIRECT_MAX_ROWS", str(most))


@pytest.fixture
def server(workspace, until):
    """The agents' routes over TLS, with the authority's certificate in ca.pem."""
    authority, app = trustme.CA(), FastAPI()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("server.pem")
    app.include_router(agent_routes.router(workspace))
    running = uvicorn.Server(uvicorn.Config(app, ssl_certfile="server.pem", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        pool.submit(running.run, [listener])
        until(lambda: running.started)
        yield f"https://127.0.0.1:{listener.getsockname()[1]}"
        running.should_exit = True


@pytest.fixture
def agent(workspace, server, tmp_path):
    """Runs the agent `plant`. It shares no state with the server, and has only these variables."""
    token = agent_tokens.add_agent(workspace.database, "plant", Actor("me"))

    @contextmanager
    def running(given, queries=False, authority=Path("ca.pem"), **variables):
        grant = TaskRunner(Workspace(tmp_path / "agent", environ=variables), given, queries)
        stopping = threading.Event()
        with service.client(server, token, authority) as client, ThreadPoolExecutor(1) as pool:
            try:
                yield pool.submit(service.run_agent, client, grant, stopping)
            finally:
                stopping.set()

    return running
