import shutil

import pytest

from setu_pipelines import Workspace


@pytest.fixture(scope="session")
def _loaded(tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("empty")) as workspace:
        workspace.store.state_url = None
        workspace.database.engine.dispose()
        return workspace


@pytest.fixture
def new_workspace(_loaded, setu_home):
    """Spares each command the loading of plugins, and each test the migrations."""
    shutil.copy(_loaded.home / "state.db", setu_home)

    def new():
        workspace = Workspace(registry=_loaded.registry)
        workspace.extensions = _loaded.extensions
        return workspace

    return new
