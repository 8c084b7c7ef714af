import os
import threading

import pytest
from fastapi.testclient import TestClient
from playwright.sync_api import expect

import setu
from setu_pipelines import Workspace
from setu_server.access.tokens import add_token
from setu_server.api import create_api
from setu_server.store.audit import Actor
from setu_server.worker import execution, leases
from testbed.browser import browser, console


@pytest.fixture(scope="session")
def registry():
    return setu.Registry.discover()


@pytest.fixture(scope="session")
def shared_app(tmp_path_factory):
    """Making the routes is slow, so tests share them, and swap what is behind them."""
    workspace = Workspace(tmp_path_factory.mktemp("first"))
    return create_api(workspace), workspace


@pytest.fixture
def workspace(shared_app, setu_home, registry, new_workspace):
    app, shared = shared_app
    extensions = shared.extensions
    shared.__init__(setu_home, environ=os.environ, registry=registry)
    shared.extensions = extensions
    app.state.attempts.__init__()
    with shared:
        yield shared


@pytest.fixture
def anonymous(shared_app, workspace):
    return TestClient(shared_app[0], follow_redirects=False)


@pytest.fixture
def holder(shared_app, workspace):
    def client(role, *permissions, name=None):
        token = add_token(workspace.database, name or role, role, Actor("test"), permissions)
        return TestClient(shared_app[0], headers={"Authorization": f"Bearer {token}"})

    return client


@pytest.fixture
def admin(holder):
    return holder("admin")


@pytest.fixture
def operator(holder):
    return holder("operator")


@pytest.fixture
def work(workspace):
    """Runs the next job in this process, and returns it as it ends."""

    def working(cancel=None):
        job = leases.claim(workspace.database, "test")
        outcome = execution.execute(workspace, job, cancel or threading.Event())
        return leases.finish_attempt(workspace, job, outcome)

    return working


@pytest.fixture
def files(workspace):
    folder = workspace.store.folder("files")
    (folder / "people.csv").write_text("id,name\n1,Ada\n2,\n3,Grace\n")
    return folder


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """That of the `setu serve` which a module's browser tests share."""
    made = tmp_path_factory.mktemp("console")
    (made / "files").mkdir()
    return made


@pytest.fixture(scope="module")
def link(home):
    with console(home) as found:
        yield found


@pytest.fixture(scope="module")
def context(link):
    expect.set_options(timeout=45_000)
    with browser() as chromium:
        made = chromium.new_context(base_url=link.partition("/signin")[0])
        made.set_default_timeout(45_000)
        page = made.new_page()
        page.goto(link)
        expect(page.get_by_text("No pipelines yet")).to_be_visible()
        page.close()
        yield made


@pytest.fixture
def page(context, link):
    """Its test fails if a script does, if markup runs, or if anything asks another host."""
    page, wrong, own = context.new_page(), [], (link.partition("/signin")[0], "data:")
    page.on("pageerror", lambda error: wrong.append(error))
    page.on("dialog", lambda d: (d.type == "beforeunload" or wrong.append(d), d.accept()))
    page.on("request", lambda request: request.url.startswith(own) or wrong.append(request.url))
    yield page
    page.close()
    assert wrong == []
