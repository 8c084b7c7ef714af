import json
import shlex
from pathlib import Path
from textwrap import dedent

import pytest
from click.testing import CliRunner

from setu_pipelines import RunRequest, Workspace, build, find_definition, run_pipeline
from setu_pipelines.cli import main


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return Path.cwd()


@pytest.fixture
def cli(folder):
    """Runs a command line in process, checks its exit status, and parses `--json` as `.json`."""

    def invoke(line, code=0, input=None):
        result = CliRunner().invoke(main, shlex.split(line), input=input, catch_exceptions=False)
        assert result.exit_code == code, result.output
        result.json = json.loads(result.stdout) if "--json" in line and result.stdout else None
        return result

    return invoke


@pytest.fixture
def write(folder):
    return lambda name, text: (folder / name).write_text(dedent(text).lstrip("\n"))


@pytest.fixture
def items(folder, sql):
    """in.db has the table items: ids 1 to 100, with a negative amount in every tenth."""
    sql(
        "in.db",
        "CREATE TABLE items (id INTEGER PRIMARY KEY, amount INTEGER, version INTEGER)",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100) "
        "INSERT INTO items SELECT i, iif(i % 10, i, -i), i FROM n",
    )


@pytest.fixture
def checked(items, write):
    """Writes p.yaml, which copies items to out.db and rejects amounts below `least`."""

    def document(settings="mode: append", least=0, top=""):
        write(
            "p.yaml",
            f"""
            name: p
            source: sqlite:///in.db
            destination: sqlite:///out.db
            rejects: rejects.jsonl
            batch_rows: 20
            commit_seconds: 0
            {top}
            defaults: {{{settings}}}
            streams:
              items:
                steps:
                  - validate: {{ranges: {{amount: {{min: {least}}}}}}}
            """,
        )

    return document


@pytest.fixture
def observed(folder):
    """Runs p.yaml through the library, with an observer."""

    def run(observe, **request):
        with Workspace() as workspace:
            pipeline = build(workspace, find_definition(workspace, "p.yaml"))
            return run_pipeline(workspace, pipeline, RunRequest(observe=observe, **request))

    return run


@pytest.fixture
def verify(cli):
    """Gives the JSON, with `found` as the counts of missing, extra and different rows."""

    def run(line="sqlite:///in.db sqlite:///out.db", code=0):
        result = cli(f"verify {line} --settle-seconds 0 --json", code)
        result.found = tuple(map(result.json.get, ("missing", "extra", "different")))
        return result

    return run


@pytest.fixture(params=["sqlite", "postgres"])
def either_store(request, monkeypatch):
    if request.param == "postgres":
        monkeypatch.setenv("SETU_STATE_URL", request.getfixturevalue("postgres_url"))
