"""The small install in slim/, and `./demo`, which uses it."""

import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text("utf-8"))["project"]


def own(requirements):
    """The name, extra and path of each requirement that is one of Setu's distributions."""
    pattern = r"(setu-[\w-]+)(?:\[(\w+)\])?(?: @ \{root:parent:uri\}/(\S+))?"
    return [found.groups() for each in requirements if (found := re.match(pattern, each))]


def test_each_extra_gives_the_path_of_all_that_it_needs_so_no_name_is_sought_on_pypi():
    slim = project(ROOT / "slim")
    assert slim["version"] == project(ROOT)["version"]
    for extra, added in {"none": [], **slim["optional-dependencies"]}.items():
        given = own(slim["dependencies"] + added)
        for name, its_extra, path in given:
            assert path == f"packages/{name}", extra
            package = project(ROOT / path)
            needs = package.get("dependencies", [])
            needs += package["optional-dependencies"][its_extra] if its_extra else []
            assert {each[0] for each in own(needs)} <= {each[0] for each in given}, extra


@pytest.mark.slow
def test_the_demo_kills_resumes_and_verifies_with_the_small_install(tmp_path):
    for name in "packages", "slim", "examples":
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns(".*", "tests"))
    shutil.copy(ROOT / "demo", tmp_path)
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command):
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    done = run("./demo")
    assert done.returncode == 0, done.stdout + done.stderr
    killed, resumed = re.findall(r"has ([\d,]+) of 100,000 rows, and 0 duplicates", done.stdout)
    assert 40_000 <= int(killed.replace(",", "")) < 100_000
    assert resumed == "100,000"
    assert f"{killed} written earlier" in done.stdout
    assert "100,000 rows; no differences" in done.stdout
    assert "1 different, 1 repaired" in done.stdout

    for line, missing in {
        "migrate a.db b.db": "setu-migrate",
        "serve": "setu-server",
        "copy build/demo/shop.db b.db --mask postcode=hash": "setu-operators",
    }.items():
        refused = run("build/demo/venv/bin/setu", *line.split())
        assert refused.returncode == 2
        assert f'pip install "{tmp_path}/packages/{missing}"' in refused.stderr
