"""The tutorial and the how-to pages run on examples/data, and print what they show.

On a page, a YAML block whose first line names a file is saved, and `console`, `pycon` and `python`
blocks are run. Commands in `sh` blocks need the reader's own systems, and are only parsed.
"""

import doctest
import os
import re
import shlex
import shutil
import subprocess
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from setu_pipelines.cli import main

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", ROOT / "docs/tutorial.md", *sorted(ROOT.glob("docs/how-to/*.md"))]
DIFFERS_BY_RUN = r"\d{8}-\d{6}-\w{6}|in [\d.]+ s|setu_[0-9a-f]{24}"


def blocks(text):
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.M | re.S)


def lines(output):
    output = output.replace(str(Path.cwd()), "/tmp/try-setu")
    return [re.sub(DIFFERS_BY_RUN, "?", line).rstrip() for line in output.splitlines()]


def run(command, shown, monkeypatch, sql):
    program, *arguments = shlex.split(os.path.expandvars(command))
    if program == "export":
        monkeypatch.setenv(*arguments[0].split("="))
        return ""
    if program == "setu":
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == (1 if "add --repair" in shown else 0), result.output
        return result.output
    if program in ("sqlite3", "psql"):  # Not every machine has these, so their drivers stand in.
        script = Path(arguments[-1]).read_text() if "<" in arguments else arguments[-1]
        rows = sql(arguments[0], *filter(str.strip, script.split(";")))
        return "\n".join("|".join(map(str, row)) for row in rows)
    subprocess.run(command, shell=True, check=True)
    for file in Path().glob("drop/*"):  # Or a run would wait for them to settle.
        os.utime(file, (1e9, 1e9))
    return ""


@pytest.fixture
def follow(folder, monkeypatch, sql):
    shutil.copytree(ROOT / "examples/data", folder, dirs_exist_ok=True)

    def follow(page, edit=lambda text: text, languages=("console", "pycon", "python")):
        names = {}
        for language, block in blocks(edit((ROOT / "docs" / page).read_text("utf-8"))):
            if language == "yaml":
                Path(block.partition("\n")[0].removeprefix("# ")).write_text(block)
            elif language not in languages:
                continue
            elif language == "console":
                for command, shown in re.findall(r"(?ms)^\$ (.*?)\n(.*?)(?=^\$ |\Z)", block):
                    output = run(command, shown, monkeypatch, sql)
                    expected = {line for line in lines(shown) if line.strip() != "..."}
                    assert expected <= set(lines(output)), f"$ {command}\n{output}"
            elif language == "pycon":
                test = doctest.DocTestParser().get_doctest(block, names, page, page, 0)
                assert doctest.DocTestRunner(verbose=False).run(test, clear_globs=False).failed == 0
                names = test.globs
            else:
                exec(block, names)

    return follow


@pytest.fixture
def shop(follow, new_postgres, monkeypatch):
    """$SHOP has the sample data, put there as the page on migrating says."""
    monkeypatch.setenv("NEW", url := new_postgres())
    monkeypatch.setenv("SHOP", url)
    follow("how-to/migrate-a-database.md")


def test_the_tutorial(follow, sql):
    follow("tutorial.md")
    counts = [sql(f"{name}.db", "SELECT count(*) FROM orders") for name in ("mirror", "warehouse")]
    assert counts == [[(12,)], [(10,)]]


def test_copying_tables(follow, sql):
    follow("how-to/copy-tables.md")
    assert sql("copy.db", "SELECT count(*), max(id) FROM orders") == [(3001, 3001)]


def test_verifying_a_copy(follow, sql):
    follow("how-to/verify-a-copy.md")
    assert sql("shop.db", "SELECT quantity FROM orders WHERE id IN (1002, 1003)") == [(2,), (6,)]


def test_loading_files(follow, sql):
    follow("how-to/load-files.md")
    for table in "sales", "store_sales":
        rows = sql("shop.db", f"SELECT order_id, amount FROM {table} ORDER BY 1")
        assert rows == [(1, "3.50"), (2, "1234.50")]


def test_pulling_an_api(follow, folder, sql):
    handler = partial(SimpleHTTPRequestHandler, directory=folder / "api")
    with (
        pytest.MonkeyPatch.context() as patch,
        HTTPServer(("127.0.0.1", 0), handler) as server,
    ):
        patch.setattr(SimpleHTTPRequestHandler, "log_message", lambda *_: None)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            follow("how-to/pull-an-api.md", lambda t: t.replace(":8000", f":{server.server_port}"))
        finally:
            server.shutdown()
    for database in "shop.db", "crm.db":
        assert sql(database, "SELECT id FROM customers ORDER BY 1") == [(1,), (2,), (3,)]


def test_refreshing_staging(follow, sql):
    follow("how-to/refresh-staging.md")
    emails = "SELECT count(*), sum(email LIKE '%@shop.test') FROM users"
    assert sql("staging.db", emails) == [(58, 0)]


def test_using_python(follow, sql):
    follow("how-to/use-from-python.md")
    assert sql("shop.db", "SELECT id FROM payments ORDER BY 1") == [(1,), (2,), (3,)]


def test_running_on_a_schedule(follow, sql):
    """test_unattended.py runs the examples for cron, Airflow and containers."""
    follow("how-to/run-on-a-schedule.md", languages=["console"])
    assert sql("shop.db", "SELECT count(*) FROM orders") == [(12,)]


@pytest.mark.slow
def test_migrating_and_keeping_a_replica(shop, follow, new_postgres, sql, monkeypatch):
    monkeypatch.setenv("REPLICA", replica := new_postgres())
    follow("how-to/keep-a-replica.md")
    assert sql(replica, "SELECT count(*), min(id) FROM orders") == [(2999, 2)]


@pytest.mark.slow
def test_feeding_a_lake(shop, follow, capsys):
    follow("how-to/feed-a-lake.md")
    assert "shape: (400, 2)" in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_commands_that_are_not_run_have_real_flags(page):
    text = "".join(block for language, block in blocks(page.read_text("utf-8")) if language == "sh")
    for line in re.findall(r"(?m)^setu (.*)", text.replace("\\\n", " ")):
        command, arguments = main, shlex.split(line, comments=True)
        while isinstance(command, click.Group):
            command = command.get_command(click.Context(command), arguments.pop(0))
        context = click.Context(command)
        _, left_over, _ = command.make_parser(context).parse_args(arguments)
        assert left_over == [], line
