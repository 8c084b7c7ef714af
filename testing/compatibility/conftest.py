import pytest

from compatibility.breaks import RELEASE, unpack
from compatibility.folders import RELEASES


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    """The folder of fixtures that one release wrote."""
    return request.param


@pytest.fixture(scope="session")
def release_tree(tmp_path_factory):
    """The source and docs of the latest release."""
    try:
        unpack(RELEASE, folder := tmp_path_factory.mktemp("release"))
    except LookupError as error:
        pytest.skip(f"the release is NOT checked: {error}")
    return folder
