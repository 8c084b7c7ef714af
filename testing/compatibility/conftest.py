import pytest

from compatibility.breaks import RELEASE, unpack
from compatibility.folders import RELEASES, WORKSHOP, workshop


def _case(release, *values):
    """CI has time only for the first release."""
    marks = [pytest.mark.slow] * (release != RELEASES[0])
    return pytest.param(release, *values, id="-".join([release.name, *values]), marks=marks)


def cases(names, has=lambda release, name: (release / name).exists()):
    """Each name, with each release that has a fixture for it. The newest must have all."""
    assert all(has(RELEASES[-1], name) for name in names), f"{RELEASES[-1]} lacks one of {names}"
    return [_case(release, name) for release in RELEASES for name in names if has(release, name)]


def pytest_generate_tests(metafunc):
    """`release` is the folder of fixtures that one release wrote."""
    marks = metafunc.definition.iter_markers
    given = any("release" in each.args[0] for each in marks("parametrize"))
    if "release" in metafunc.fixturenames and not given:
        needed = [each.args[0] for each in marks("fixture_of")]
        found = [each for each in RELEASES if all((each / name).exists() for name in needed)]
        assert RELEASES[-1] in found, f"{RELEASES[-1]} lacks {needed}"
        metafunc.parametrize("release", [_case(each) for each in found])


@pytest.fixture
def folder(release, tmp_path):
    """An empty folder in which that release's fixtures open."""
    if release.name == "0.1.0":
        yield tmp_path
        return
    if WORKSHOP.resolve() != WORKSHOP:
        pytest.skip(f"{release.name} is NOT checked: {WORKSHOP.parent} is a link on this system")
    with workshop() as path:
        yield path


@pytest.fixture(scope="session")
def release_tree(tmp_path_factory):
    """The source and docs of the latest release."""
    try:
        unpack(RELEASE, folder := tmp_path_factory.mktemp("release"))
    except LookupError as error:
        pytest.skip(f"the release is NOT checked: {error}")
    return folder
