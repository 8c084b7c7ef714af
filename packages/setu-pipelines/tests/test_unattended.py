"""The examples for cron, Airflow and a container with no disk run as the page has them."""

import itertools
import os
import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import setu

PAGE = (Path(__file__).parents[3] / "docs/how-to/run-on-a-schedule.md").read_text(encoding="utf-8")
TABLE = "CREATE TABLE orders (id INTEGER PRIMARY KEY, total INTEGER {}, updated_at INTEGER)"
KILLED_AFTER_A_COMMIT = """
import os, signal, setu
from setu_pipelines.__main__ import run
from setu_pipelines.cli.progress import Display

def observe(self, event):
    if isinstance(event, setu.Committed) and event.state.rows_quarantined:
        os.kill(os.getpid(), signal.SIGKILL)

Display.observe = observe
run()
"""


def block(heading, language):
    return re.search(rf"^## {heading}\n.*?^```{language}\n(.*?)^```", PAGE, re.M | re.S)[1]


@pytest.fixture
def shop(folder, sql, monkeypatch):
    """The warehouse refuses the second of four orders."""
    rows = "INSERT INTO orders VALUES (1, 1, 1), (2, -2, 2), (3, 3, 3), (4, 4, 4)"
    sql("shop.db", TABLE.format(""), rows)
    sql("warehouse.db", TABLE.format("CHECK (total > 0)"))
    monkeypatch.setenv("SHOP", "sqlite:///shop.db")
    monkeypatch.setenv("WAREHOUSE", "sqlite:///warehouse.db")
    return lambda: [n for (n,) in sql("warehouse.db", "SELECT id FROM orders ORDER BY id")]


@pytest.fixture
def new_container(folder, postgres_url, monkeypatch):
    """Gives the next run a home that is empty, and that not even root can write."""
    monkeypatch.setenv("SETU_STATE_URL", postgres_url)
    (folder / "file").touch()
    numbers = itertools.count()
    return lambda: monkeypatch.setenv("SETU_HOME", f"{folder}/file/{next(numbers)}")


def test_checkpoints_and_rejects_outlive_each_container(shop, new_container, cli, sql):
    line = block("Containers", "sh").rpartition("IMAGE \\\n    setu ")[2]
    line += " --batch-rows 1 --commit-seconds 0"

    def run(line, code=0):
        new_container()
        return cli(line, code)

    new_container()
    killed = subprocess.run([sys.executable, "-c", KILLED_AFTER_A_COMMIT, *shlex.split(line)])
    assert (killed.returncode, shop()) == (-signal.SIGKILL, [1])
    assert run(f"{line} --json", 3).json["resumed"]
    assert run(f"{line} --json", 3).json["rows_written"] == 0
    [reject] = run("rejects list orders --json").json["rejects"]
    assert (reject["row"]["id"], shop()) == ("2", [1, 3, 4])

    sql("shop.db", "UPDATE orders SET total = 2 WHERE id = 2")
    run("rejects replay orders")
    run(line)
    assert shop() == [1, 2, 3, 4]


@pytest.mark.slow
def test_so_do_those_of_a_function(new_container, cli):
    asked = []

    def rows(since):
        asked.append(since)
        return [] if since else [{"id": None, "at": 1}, {"id": 2, "at": 2}]

    for _ in range(2):
        new_container()
        with pytest.raises(setu.RejectedRowsError) as caught:
            setu.copy(rows, "sqlite:///out.db", cursor="at", key="id")
        assert [each.row["at"] for each in caught.value.stats.rejects] == ["1"]
    assert asked == [None, 2]


@pytest.mark.slow
def test_the_airflow_task_fails_on_a_reject_and_repeats_no_run(shop, sql, cli, monkeypatch):
    tasks = []
    sdk = SimpleNamespace(
        dag=lambda **settings: lambda function: function,
        task=lambda **settings: lambda function: lambda: tasks.append(function),
        get_current_context=lambda: {"run_id": "scheduled__2025-06-01T10:00:00+00:00"},
    )
    monkeypatch.setitem(sys.modules, "airflow.sdk", sdk)
    exec(block("Airflow", "python"), {})
    [task] = tasks
    for _ in range(2):
        with pytest.raises(setu.RejectedRowsError):
            task()
    cli("rejects discard orders")
    sql("shop.db", "INSERT INTO orders VALUES (5, 5, 5)")
    assert (task(), shop()) == (0, [1, 3, 4])


@pytest.mark.slow
def test_the_cron_script_prints_only_when_the_run_was_not_right(shop, cli):
    Path("env").write_text(f"export PATH={Path(sys.executable).parent}:{os.defpath}")
    script = ["sh", "-c", block("Cron", "sh").replace("/opt/etl/", "./")]
    done = subprocess.run(script, capture_output=True, text=True)
    assert (done.returncode, "1 row set aside" in done.stdout) == (3, True)
    cli("rejects discard orders")
    done = subprocess.run(script, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")
