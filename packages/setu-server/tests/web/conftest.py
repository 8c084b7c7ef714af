import os

import pytest
from fastapi.testclient import TestClient

import setu
from setu_pipelines import Workspace
from setu_server.access.tokens import add_token
from setu_server.api import create_api
from setu_server.store.audit import Actor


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
def files(workspace):
    folder = workspace.store.folder("files")
    (folder / "people.csv").write_text("id,name\n1,Ada\n2,\n3,Grace\n")
    return folder
