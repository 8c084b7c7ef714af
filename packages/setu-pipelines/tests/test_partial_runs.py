"""Exit status 3: a run has finished, but rows are set aside."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from click.testing import CliRunner

import setu
from setu_pipelines import Workspace
from setu_pipelines.cli import main
from setu_pipelines.rejects import replay
from setu_pipelines.runs import recorder
from setu_pipelines.store.runs import list_runs

ENDS = "sqlite:///in.db sqlite:///out.db"
STRICT = "CREATE TABLE items (id INTEGER PRIMARY KEY, amount INT CHECK (amount > 0), version INT)"


@pytest.fixture
def strict(items, sql):
    """out.db refuses the ten negative amounts."""
    sql("out.db", STRICT)


def still_open(cli, which=""):
    return [each["row"]["id"] for each in cli(f"rejects list {which} --json").json["rejects"]]


def relax(sql):
    lenient = STRICT.replace(" CHECK (amount > 0)", "")
    patch = f"UPDATE sqlite_schema SET sql = '{lenient}' WHERE name = 'items'"
    sql("out.db", "PRAGMA writable_schema = ON", patch)


def test_a_refused_row_makes_a_copy_partial_and_is_absent_in_verify(cli, new_postgres):
    source, target = new_postgres(), new_postgres()
    with psycopg.connect(source, autocommit=True) as connection:
        connection.execute("CREATE TABLE t (id int PRIMARY KEY, v int)")
        connection.execute("INSERT INTO t SELECT n, n FROM generate_series(1, 100) n")
    with psycopg.connect(target, autocommit=True) as connection:
        connection.execute("CREATE TABLE t (id int PRIMARY KEY, v int CHECK (v <> 7))")
        result = cli(f"copy {source} {target} --json", code=3)
        assert connection.execute("SELECT count(*) FROM t").fetchone() == (99,)
    assert (result.json["status"], result.json["rows_set_aside"]) == ("partial", 1)
    assert "setu rejects replay" in result.stderr
    [run] = cli("runs list --status partial --json").json["runs"]
    assert "nothing to resume" in cli(f"runs resume {run['run_id']}", code=2).stderr
    found = cli(f"verify {source} {target} --settle-seconds 0 --json", code=1).json
    [sample] = found["streams"][0]["samples"]
    assert (found["status"], sample["kind"], sample["key"]) == ("different", "missing", {"id": "7"})
    assert "t_v_check" in sample["reasons"][0]


def test_rejects_within_a_given_limit_are_no_partial_run(strict, cli):
    assert cli(f"copy {ENDS} --max-rejects 10 --json").json["status"] == "succeeded"
    assert cli(f"verify {ENDS} --settle-seconds 0 --json", code=1).json["missing"] == 10


def test_a_repeated_run_id_stays_partial_until_its_rejects_land(strict, cli, sql, either_store):
    cli(f"copy {ENDS} --run-id a", code=3)
    assert "nothing was done" in cli(f"copy {ENDS} --run-id a", code=3).stderr
    run = cli("runs show a --json").json
    assert (run["status"], run["rows_written"], run["rows_quarantined"]) == ("partial", 90, 10)
    sql("in.db", "UPDATE items SET amount = 1 WHERE id = 10")
    assert cli("rejects replay --json", code=3).json["rows_set_aside"] == 9
    assert len(cli("runs list --status partial --json").json["runs"]) == 2
    relax(sql)
    cli("rejects replay")
    cli(f"copy {ENDS} --run-id a")
    assert sql("out.db", "SELECT count(*) FROM items") == [(100,)]


def test_a_cursor_stays_partial_until_its_rejects_are_met(strict, cli, sql, folder):
    cli(f"copy {ENDS} --cursor version", code=3)
    respelled = f"copy sqlite:///{folder}/../work/in.db out.db --cursor version --json"
    assert cli(respelled, code=3).json["rows_set_aside"] == 10
    sql("in.db", "UPDATE items SET amount = 1, version = 200 + id WHERE amount < -10")
    assert cli(respelled, code=3).json["rows_set_aside"] == 1
    assert still_open(cli) == ["10"]
    cli(f"rejects discard --run {cli('rejects list --json').json['rejects'][0]['run_id']}")
    cli(respelled)


def test_a_change_closes_the_reject_of_its_key(cli, sql, postgres_url):
    sql("out.db", "CREATE TABLE t (id INTEGER PRIMARY KEY, n INT CHECK (n > 0))")
    line = f"{postgres_url} out.db"
    with psycopg.connect(postgres_url, autocommit=True) as shop:
        shop.execute("CREATE TABLE t (id int PRIMARY KEY, n int)")
        shop.execute("INSERT INTO t VALUES (1, 1), (2, -2), (3, -3)")
        try:
            cli(f"copy {line} --cdc", code=3)
            shop.execute("UPDATE t SET n = 2 WHERE id = 2")
            assert cli(f"copy {line} --cdc --json", code=3).json["rows_set_aside"] == 1
            shop.execute("DELETE FROM t WHERE id = 3")
            cli(f"copy {line} --cdc")
        finally:
            cli(f"cdc remove {line}")
    assert (sql("out.db", "SELECT * FROM t"), still_open(cli)) == ([(1, 1), (2, 2)], [])


@pytest.mark.parametrize("undo", ["DROP TABLE items", "DELETE FROM items"])
def test_a_copy_made_anew_leaves_nothing_to_land_twice(strict, cli, sql, undo):
    cli(f"copy {ENDS}", code=3)
    relax(sql)
    sql("out.db", undo)
    cli(f"copy {ENDS}")
    assert still_open(cli) == []


def test_a_replay_beside_a_following_capture_leaves_the_newer_row(
    cli, write, sql, observed, postgres_url, monkeypatch
):
    document = "source: ${SHOP}\ndestination: out.db\nreplication: cdc\ndefaults: {steps: [%s]}"
    monkeypatch.setenv("SHOP", postgres_url)
    write("p.yaml", document % "validate: {ranges: {n: {min: 0}}}")
    following, landed, cancel = (threading.Event() for _ in range(3))

    def observe(event):
        if isinstance(event, setu.Lag):
            following.set()
        elif isinstance(event, setu.Committed) and following.is_set():
            landed.set()

    def update():
        shop.execute("UPDATE t SET n = 77 WHERE id = 2")
        assert landed.wait(60)

    def read_then_update(*arguments, recover=replay.find_rows, **how):
        found = recover(*arguments, **how)
        update()
        return found

    with psycopg.connect(postgres_url, autocommit=True) as shop, ThreadPoolExecutor() as pool:
        shop.execute("CREATE TABLE t (id int PRIMARY KEY, n int)")
        shop.execute("INSERT INTO t VALUES (1, 1), (2, -2)")
        follower = pool.submit(observed, observe, follow=True, cancel=cancel)
        try:
            assert following.wait(60)
            write("p.yaml", document % "")
            monkeypatch.setattr(replay, "find_rows", read_then_update)
            said = CliRunner().invoke(main, ["rejects", "replay"]).output
            if not landed.is_set():
                update()
        finally:
            cancel.set()
            follower.result()
            cli("cdc remove p.yaml")
    assert sql("out.db", "SELECT n FROM t WHERE id = 2") == [(77,)]
    assert "stop it, replay" in said
    assert still_open(cli) == []


def test_a_replay_of_an_older_file_leaves_the_rows_of_a_newer(cli, write, sql):
    sql("out.db", STRICT)
    write("monday.csv", "id,amount,version\n1,-1,1\n2,-2,1\n3,3,1\n")
    write("tuesday.csv", "id,amount,version\n1,10,2\n")
    for day in "monday", "tuesday":
        cli(f"copy {day}.csv out.db --to items --mode upsert --key id --max-rejects 2")
    relax(sql)
    assert "newer rows" in cli("rejects replay", code=3).stderr
    assert sql("out.db", "SELECT id, amount FROM items") == [(1, 10), (2, -2), (3, 3)]


def test_an_older_version_of_a_row_does_not_close_its_reject(cli, write, sql):
    sql("out.db", STRICT)
    line = "copy items.csv out.db --mode upsert --key id --cursor version --lookback 100"
    rows = ["id,amount,version", "1,-1,10", "2,2,10"]
    for more, code in (None, 3), ("1,1,9", 3), ("1,1,11", 0):
        rows += filter(None, [more])
        write("items.csv", "\n".join(rows) + "\n")
        cli(line, code)


@pytest.mark.parametrize("settings", ["cursor: version", ""])
def test_a_replay_brings_back_no_deleted_row(checked, cli, sql, settings):
    checked(settings)
    cli("run p.yaml")
    sql("in.db", "DELETE FROM items WHERE id = 10")
    checked(settings, least=-100)
    done = cli("rejects replay --json").json
    assert (done["rows_written"], done["rows_superseded"]) == (9, 1)
    assert sql("out.db", "SELECT count(*), sum(id = 10) FROM items") == [(99, 0)]


@pytest.mark.parametrize(("cursor", "kept"), [("null", "last"), ("v", "highest")])
def test_a_replay_lands_the_winner_among_rows_with_one_key(cli, write, sql, cursor, kept):
    document = "source: a.csv\ndestination: out.db\ndefaults: {mode: upsert, key: id, %s}"
    write("a.csv", "id,v,name\n1,1,\n1,10,highest\n1,9,last\n")
    write("p.yaml", document % f"cursor: {cursor}, steps: [validate: {{required: [name]}}]")
    cli("run p.yaml")
    write("p.yaml", document % f"cursor: {cursor}")
    cli("rejects replay")
    assert sql("out.db", "SELECT name FROM a") == [(kept,)]


def test_a_replay_refuses_another_mask_key(cli, write, sql, monkeypatch):
    steps = "[validate: {ranges: {n: {min: %d}}}, mask: {columns: {email: hash}}]"
    document = f"source: a.csv\ndestination: out.db\ndefaults: {{key: id, steps: {steps}}}"
    write("a.csv", "id,n,email\n1,1,a@x.org\n2,0,a@x.org\n")
    write("p.yaml", document % 1)
    monkeypatch.setenv("SETU_MASK_KEY", "the key of the first run")
    cli("run p.yaml")
    write("p.yaml", document % 0)
    monkeypatch.setenv("SETU_MASK_KEY", "the key of another machine")
    assert "another mask key" in cli("rejects replay", code=2).stderr
    monkeypatch.setenv("SETU_MASK_KEY", "the key of the first run")
    cli("rejects replay")
    assert sql("out.db", "SELECT count(*), count(DISTINCT email) FROM a") == [(2, 1)]


def test_a_landing_table_may_be_emptied(items, cli, sql):
    line = f"copy {ENDS} --cursor version --mode append"
    cli(line)
    sql("out.db", "DELETE FROM items")
    assert "--landing-table" in cli(line, code=2).stderr
    cli(f"{line} --landing-table")
    sql("in.db", "INSERT INTO items VALUES (101, 1, 101)")
    cli(line)
    assert sql("out.db", "SELECT id FROM items") == [(101,)]


def test_a_replay_leaves_to_the_cursor_what_a_restored_destination_has_yet_to_get(
    strict, cli, sql, folder
):
    line = f"copy {ENDS} --cursor version --mode append"
    cli(line, code=3)
    sql("out.db", "VACUUM INTO 'backup.db'")
    sql("in.db", "INSERT INTO items VALUES (101, -1, 101), (102, 1, 102)")
    cli(line, code=3)
    for each in folder.glob("out.db*"):
        each.unlink()
    (folder / "backup.db").rename("out.db")
    relax(sql)
    done = cli("rejects replay --json").json
    assert (done["rows_written"], done["rows_superseded"]) == (10, 1)
    assert cli(f"{line} --json").json["rows_written"] == 2
    assert sql("out.db", "SELECT * FROM items") == sql("in.db", "SELECT * FROM items")


@pytest.mark.parametrize("mode", ["upsert", "scd2"])
def test_a_line_that_did_not_parse_is_closed_once_its_row_arrives(cli, write, mode):
    for name, code, left in ("Bo, Jr", 3, 1), ("Another", 0, 1), ('"Bo, Jr"', 0, 0):
        write("a.csv", f"id,name\n1,Ann\n2,{name}\n3,Di\n")
        cli(f"copy a.csv out.db --mode {mode} --key id", code=code)
        assert len(cli("rejects list --json").json["rejects"]) == left


def test_a_running_run_shows_its_rejects_before_they_commit(checked, observed, write, monkeypatch):
    checked("mode: overwrite")
    write("p.yaml", Path("p.yaml").read_text().replace("commit_seconds: 0", "commit_seconds: 999"))
    monkeypatch.setattr(recorder, "_SAVE_EVERY", 0)
    seen = set()

    def observe(event):
        with Workspace() as workspace:
            seen.update((r.status, r.rows_quarantined) for r in list_runs(workspace.database).items)

    observed(observe)
    assert {("running", 2), ("running", 4), ("running", 6)} <= seen
