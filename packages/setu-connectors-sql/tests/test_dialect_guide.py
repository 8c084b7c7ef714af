"""The guide's dialect passes the kit, and Setu's own dialects have the layout that it describes."""

import re
import tomllib
from pathlib import Path

import pytest

import setu_sql
from setu_sql.plugin import setu_plugins

GUIDE = Path(__file__).parents[3] / "docs/reference/sql-dialects.md"
BLOCKS = re.findall(r"^```(?:python|toml)\n# (.*?)\n(.*?)^```", GUIDE.read_text(), re.M | re.S)


@pytest.mark.slow_kit
@pytest.mark.timeout(400)
def test_the_guide_passes_the_kit(pytester):
    project = tomllib.loads(dict(BLOCKS)["pyproject.toml"])["project"]
    metadata = ["Metadata-Version: 2.1", "Name: {name}", "Version: {version}"]
    metadata += [f"Requires-Dist: {each}" for each in project["dependencies"]]
    entries = [f"{name} = {module}" for name, module in project["entry-points"]["setu"].items()]
    installed = {
        "setu_duck.dist-info/METADATA": "\n".join(metadata).format(**project),
        "setu_duck.dist-info/entry_points.txt": "\n".join(["[setu]", *entries]),
    }
    for name, text in (dict(BLOCKS) | installed).items():
        (pytester.path / name).parent.mkdir(exist_ok=True)
        (pytester.path / name).write_text(text)
    result = pytester.runpytest_subprocess("-q", "--tb=short")
    assert result.ret == 0
    assert result.parseoutcomes()["passed"] > 170


def test_the_guide_names_only_what_a_dialect_has():
    rows = GUIDE.read_text().partition("| For | Override |")[2].partition("\n\n")[0]
    known = {*dir(setu_sql.Dialect), *setu_sql.Dialect.__annotations__, *setu_sql.__all__}
    assert set(re.findall(r"`(\w+)`", rows)) - known == set()


@pytest.mark.parametrize("kind", sorted({spec.kind for spec in setu_plugins()}))
def test_each_database_has_the_same_files(kind):
    found = {path.stem for path in (Path(setu_sql.__file__).parent / kind).glob("*.py")}
    assert found >= {"connection", "types", "catalog", "source", "sink"}
