import os
import pty
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from datetime import datetime
from decimal import Decimal

import psycopg
import pytest

COPY = "copy sqlite:///in.db sqlite:///out.db"


def test_copy_reports_its_counts_and_asks_for_a_mode_the_second_time(cli, items, sql):
    done = cli(f"{COPY} --json")
    assert done.json["status"] == "succeeded"
    assert [done.json[f"rows_{n}"] for n in ("read", "written", "quarantined")] == [100, 100, 0]
    assert [each["stream"] for each in done.json["streams"]] == ["items"]
    assert "--mode" in cli(COPY, code=2).stderr
    cli(f"{COPY} --mode Overwrite")
    assert sql("out.db", "SELECT * FROM items") == sql("in.db", "SELECT * FROM items")


def test_where_limit_and_select_shape_the_rows_on_standard_output(cli, folder, write):
    write("a.csv", "id,name,n\n1,a,5\n2,b,50\n3,c,60\n4,d,70\n")
    cli("copy a.csv b.csv --where 'n > 10' --limit 2 --select name,id")
    assert (folder / "b.csv").read_text().split() == ["name,id", "b,2", "c,3"]
    assert "standard output" in cli("copy a.csv - --json", code=2).stderr


def test_names_keys_and_connector_options_reach_the_plan(cli, write, sql):
    write("a.txt", "id|zip\n1|10\n1|20\n")
    options = "--source-option delimiter=| --source-option types.zip=text"
    cli(f"copy a.txt sqlite:///out.db --to b --prefix raw_ --key id --mode upsert {options}")
    assert sql("out.db", "SELECT * FROM raw_b") == [(1, "20")]


def test_a_query_is_copied(cli, items, sql):
    cli(f"{COPY} --query 'SELECT id FROM items WHERE id < 3' --to few")
    assert sql("out.db", "SELECT * FROM few") == [(1,), (2,)]


def test_a_dry_run_shows_the_plan_and_leaves_no_trace(cli, items, folder):
    assert "key id" in cli(f"{COPY} --dry-run").stderr
    assert not (folder / "out.db").exists()
    assert cli("runs list --json").json["runs"] == []


def test_a_finished_run_id_does_nothing_and_keeps_its_record(cli, items, sql):
    for written in 100, 0:
        assert cli(f"{COPY} --mode append --run-id a --json").json["rows_written"] == written
    assert sql("out.db", "SELECT count(*) FROM items") == [(100,)]
    run = cli("runs show a --json").json
    assert (run["status"], run["rows_written"]) == ("succeeded", 100)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{COPY} --stream itms", "did you mean 'items'"),
        (f"{COPY} --where 'amont > 1'", "amount"),
        (f"{COPY} --max-rejects lots", "--max-rejects: give a count"),
        (f"{COPY} --parallel 0", "--parallel"),
        (f"{COPY} --cursor version --lookback soon", "--lookback: give a time"),
        (f"{COPY} --source-option nonsense", "KEY=VALUE"),
        (f"{COPY} --source-option nonsense=1", "no such option"),
        (f"{COPY} --query x --stream y", "not both"),
        (f"{COPY} --cdc", "no log of changes"),
        (f"{COPY} --follow", "--cursor"),
        (f"{COPY} --run-id 'a b'", "run id"),
        ("copy ${NOT_SET} sqlite:///out.db", "${NOT_SET} has no value"),
        ("copy nothing sqlite:///out.db", "no saved connection"),
        ("copy odd://me:hunter2@host/db sqlite:///out.db", "cannot tell what kind"),
        (f"{COPY} odd://me:hunter2@host/db", "extra argument"),
        ("cpy a b", "did you mean 'copy'"),
    ],
)
def test_a_wrong_command_names_the_cause_and_touches_nothing(cli, items, folder, line, cause):
    said = cli(line, code=2).stderr
    assert cause in said
    assert "hunter2" not in said
    assert "Traceback" not in said
    assert not (folder / "out.db").exists()


def test_a_refused_login_shows_no_password_even_with_debug(cli, postgres_url):
    wrong = f"postgresql://postgres:hunter2@{postgres_url.rpartition('@')[2]}"
    said = cli(f"test {wrong} --debug", code=1).stderr
    assert "Traceback" in said
    assert "password" in said
    assert "hunter2" not in said


def test_discover_shows_columns_keys_and_cursors(cli, sql):
    sql("a.db", "CREATE TABLE t (id INTEGER PRIMARY KEY, updated_at TIMESTAMP NOT NULL)")
    [stream] = cli("discover sqlite:///a.db --json").json["streams"]
    assert stream["key"] == ["id"]
    assert [each["name"] for each in stream["columns"]] == ["id", "updated_at"]
    assert "--cursor updated_at" in cli("discover sqlite:///a.db").stdout
    assert "works as a source" in cli("test sqlite:///a.db").stderr
    assert "works as a destination" in cli("test new.csv --destination").stderr


def test_plugins_are_listed_and_shown_with_their_options(cli):
    listed = cli("plugins list --json").json["plugins"]
    assert {("csv", "source"), ("mask", "operator")} <= {(p["kind"], p["role"]) for p in listed}
    assert "columns.NAME.keep" in cli("plugins show mask").stdout
    assert "did you mean 'postgres'" in cli("plugins show postgre", code=2).stderr


def test_help_and_a_clean_copy_import_nothing_heavy(write):
    write("a.csv", "id\n1\n")
    script = """
import sys
from setu_pipelines.cli import main
main(["--help"], standalone_mode=False)
assert not {"pyarrow", "pydantic", "sqlalchemy", "rich"} & sys.modules.keys()
main(["copy", "a.csv", "b.parquet"], standalone_mode=False)
assert not {"sqlalchemy", "alembic", "rich", "yaml"} & sys.modules.keys()
assert {name for name in sys.modules if name.startswith("setu_server.")} <= {"setu_server.plugin"}
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_terminal_gets_a_live_bar(items):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "setu_pipelines", *COPY.split(), "--max-rows-per-second=50"]
    seen = b""
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                seen += chunk
    assert process.returncode == 0
    assert b"a second" in seen
    assert b"100 written" in seen


def test_chinook_survives_three_hops(cli, shared_data, new_postgres):
    chinook = shared_data / "chinook" / "Chinook_Sqlite.sqlite"
    first, last = new_postgres(), new_postgres()
    for hop in f"sqlite:///{chinook} {first}", f"{first} lake/", f"lake/ {last}":
        assert cli(f"copy {hop} --json").json["rows_written"] == 15_607

    def plain(value):
        if isinstance(value, Decimal):
            return float(value)
        return str(value) if isinstance(value, datetime) else value

    original = sqlite3.connect(f"file:{chinook}?mode=ro", uri=True)
    with closing(original), psycopg.connect(last) as copied:
        tables = original.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
        for (name,) in tables:
            query = f'SELECT * FROM "{name}" ORDER BY 1, 2'
            rows = [tuple(map(plain, row)) for row in copied.execute(query)]
            assert rows == original.execute(query).fetchall()
        total = copied.execute('SELECT sum("Total") FROM "Invoice"').fetchone()
    assert total == (Decimal("2328.60"),)
