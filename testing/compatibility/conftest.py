import pytest

from compatibility.folders import RELEASES


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    """The folder of fixtures that one release wrote."""
    return request.param
