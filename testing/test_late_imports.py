"""Start-up is a large share of a short copy, so a command imports only what it uses."""

import os
import re
import subprocess
import sys
from fnmatch import filter as matching
from pathlib import Path

REPORTING = """
import atexit, gc, sys
from setu_pipelines.__main__ import run
atexit.register(lambda: print(gc.isenabled(), *sys.modules))
run()
"""
UNUSED = """
sqlalchemy alembic cryptography rich yaml duckdb psycopg fsspec httpx importlib_metadata
pyarrow.dataset pyarrow.acero pyarrow.parquet setu.cdc.job setu_sql.sink.changes.*
setu_sql.postgres* setu_sql.mysql* setu_rest.config setu_lake.iceberg.config
setu_operators.steps.* setu_pipelines.verify* setu_server.* setu_migrate.*
"""


def imported_by(command, folder):
    done = subprocess.run(
        [sys.executable, "-c", REPORTING, *command.split()],
        cwd=folder,
        env=os.environ | {"SETU_HOME": str(folder / "home")},
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    collecting, *modules = done.stdout.split()
    assert collecting == "True"  # the collector rests only while the command is imported
    found = {name for pattern in UNUSED.split() for name in matching(modules, pattern)}
    return found - {"setu_server.plugin", "setu_migrate.plugin"}


def test_a_copy_imports_only_the_connectors_and_steps_that_it_names(tmp_path):
    (tmp_path / "a.csv").write_text("id,name\n1,one\n")
    assert imported_by("copy a.csv a.db", tmp_path) == set()
    (tmp_path / "home" / "state.db").touch()
    assert imported_by("copy a.csv b.db --limit 1", tmp_path) == {"setu_operators.steps.limit"}


def test_an_import_inside_a_function_gives_one_of_two_reasons():
    """ruff makes each carry a `noqa`, but cannot ask for its reason."""
    excused = [
        f"{file}: {line.strip()}"
        for file in Path(__file__).parents[1].glob("packages/*/src/**/*.py")
        for line in file.read_text("utf-8").splitlines()
        if "PLC0415" in line
    ]
    assert excused
    assert [
        each for each in excused if not re.search(r"\((start-up time|optional driver)", each)
    ] == []
