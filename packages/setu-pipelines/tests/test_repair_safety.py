"""Verify never calls a difference equal, and a repair destroys no right row."""

import secrets
import threading
from urllib.parse import urlsplit

import psycopg
import pytest

from setu_pipelines import VerifyRequest, Workspace, build, find_definition, verify_pipeline
from setu_pipelines.cli import verify as command
from setu_pipelines.verify import findings
from testbed import mongodb

pytestmark = pytest.mark.slow

ENDS = "in.db out.db"
ALL = "SELECT * FROM items ORDER BY id, version"
COUNT = "SELECT count(*) FROM items"


@pytest.fixture
def forget_history(monkeypatch, tmp_path):
    return lambda: monkeypatch.setenv("SETU_HOME", str(tmp_path / "another home"))


def test_an_empty_target_is_not_equal_because_it_refused_every_row(items, cli, verify, sql):
    sql("out.db", "CREATE TABLE items (id INTEGER PRIMARY KEY, amount INT, version CHECK (0))")
    cli(f"copy {ENDS} --max-rejects 100%")
    assert verify(code=1).found == (100, 0, 0)


def test_another_targets_rejects_excuse_nothing(items, cli, verify, sql):
    sql("out.db", "CREATE TABLE strict (id INTEGER PRIMARY KEY CHECK (id > 90), amount, version)")
    cli(f"copy {ENDS} --to strict --max-rejects 90")
    cli(f"copy {ENDS}")
    sql("out.db", "DELETE FROM items WHERE id <= 90")
    result = verify(code=1)
    assert (result.found, result.json["quarantined"], result.json["set_aside"]) == (
        (90, 0, 0),
        0,
        0,
    )


def test_a_row_that_cannot_be_converted_is_missing(cli, verify, write):
    steps = "[cast: {columns: {n: int64}}, validate: {ranges: {n: {min: 0}}}]"
    write("a.csv", "id,n\n1,1\n2,x\n3,-3\n")
    write("p.yaml", f"source: a.csv\ndestination: out.db\ndefaults: {{key: id, steps: {steps}}}")
    cli("run p.yaml --max-rejects 2")
    result = verify("p.yaml --repair", 1)
    [sample] = result.json["streams"][0]["samples"]
    assert (result.found, result.json["quarantined"], sample["key"]) == ((1, 0, 0), 1, {"id": "2"})
    assert "does not fit int64" in sample["reasons"][0]


def test_rows_that_keep_changing_give_status_3(items, cli, sql, monkeypatch):
    class Busy(threading.Event):
        def wait(self, timeout=None):
            if timeout:
                sql("out.db", "UPDATE items SET amount = amount - 1 WHERE id = 7")
            return False

    def busy(workspace, pipeline, request):
        return verify_pipeline(workspace, pipeline, VerifyRequest(cancel=Busy()))

    cli(f"copy {ENDS}")
    sql("out.db", "UPDATE items SET amount = 0 WHERE id = 7")
    monkeypatch.setattr(command, "verify_pipeline", busy)
    found = cli(f"verify {ENDS} --json", code=3).json
    assert (found["status"], found["changing"]) == ("changing", 1)


@pytest.mark.parametrize("mode", ["", "--mode upsert", "--mode merge"])
def test_a_key_that_is_not_unique_overwrites_and_hides_nothing(items, cli, verify, sql, mode):
    sql("in.db", "UPDATE items SET version = id % 10")
    cli(f"copy {ENDS} {mode}")
    sql("out.db", "UPDATE items SET amount = 0 WHERE id = 7")
    before = sql("out.db", ALL)
    assert "does not identify a row" in verify(f"{ENDS} --key version --repair", 1).stderr
    assert sql("out.db", ALL) == before
    sql("out.db", "DELETE FROM items WHERE id <= 90")
    assert verify(f"{ENDS} --key version", 1).found == (90, 0, 0)


@pytest.fixture(params=["csv", "db"])
def regional(request, cli, write, sql):
    """p.yaml reads a region's source, and last ran for one that is not its default."""
    for region, rows in ("eu", "1,1\n"), ("us", "2,2\n3,3\n"):
        write(f"{region}.csv", f"id,n\n{rows}")
        cli(f"copy {region}.csv {region}.db --to t")
    write(
        "p.yaml",
        f"""
        name: p
        params: {{REGION: eu}}
        source: ${{REGION}}.{request.param}
        destination: out.db
        defaults: {{to: t, mode: merge, key: id}}
        """,
    )
    cli("run p.yaml --param REGION=us")
    sql("out.db", "UPDATE t SET n = 0 WHERE id = 2")


def test_a_repair_takes_and_shows_the_last_runs_parameters(regional, verify, cli, sql):
    result = verify("p.yaml --repair")
    assert sql("out.db", "SELECT * FROM t") == [(2, 2), (3, 3)]
    assert result.json["params"] == {"REGION": "us"}
    assert "with REGION=us" in result.stderr
    assert "with REGION=us" in cli(f"verifications show {result.json['id']}").stdout
    assert verify("p.yaml --param REGION=eu", 1).found == (1, 2, 0)


def test_a_repair_from_python_takes_the_last_runs_parameters(regional, sql):
    with Workspace() as workspace:
        pipeline = build(workspace, find_definition(workspace, "p.yaml"))
        assert verify_pipeline(workspace, pipeline, VerifyRequest(repair=True)).ok
    assert sql("out.db", "SELECT * FROM t") == [(2, 2), (3, 3)]


def test_a_repair_from_another_source_than_the_copys_is_left_undone(
    regional, verify, sql, forget_history
):
    forget_history()
    assert "not repaired" in verify("p.yaml --repair", 1).stderr
    assert sql("out.db", "SELECT * FROM t") == [(2, 0), (3, 3)]


@pytest.mark.parametrize("recorded", [True, False])
def test_an_upsert_target_may_have_valid_from_and_valid_to(items, cli, verify, sql, recorded):
    columns = "id INTEGER PRIMARY KEY, amount INT, version INT, valid_from, valid_to DEFAULT '2999'"
    sql("out.db", f"CREATE TABLE items ({columns})")
    cli(f"copy {ENDS} --mode upsert" + ("" if recorded else " --name other"))
    assert verify().json["rows_target"] == 100
    assert verify(f"{ENDS} --mode upsert").json["status"] == "equal"


@pytest.mark.parametrize("mode", ["", "--mode merge"])
@pytest.mark.parametrize("how", ["--mode upsert", "--mode append", "--cursor version"])
def test_a_repair_keeps_rows_that_the_source_has_let_go(
    items, cli, verify, sql, forget_history, how, mode
):
    cli(f"copy {ENDS} {how}")
    sql("in.db", "DELETE FROM items WHERE id <= 20")
    sql("out.db", "DELETE FROM items WHERE id = 30")
    forget_history()
    assert verify(f"{ENDS} --repair {mode}", 1).found == (1, 20, 0)
    assert sql("out.db", COUNT) == [(100,)]


@pytest.mark.parametrize("verified", [ENDS, "more.db out.db", "third.db out.db"])
def test_a_repair_keeps_the_rows_of_another_copy(items, cli, verify, sql, verified):
    for name, id in ("more.db", 500), ("third.db", 1):
        sql(name, "CREATE TABLE items (id INTEGER PRIMARY KEY, amount INT, version INT)")
        sql(name, f"INSERT INTO items VALUES ({id}, 1, 1)")
    cli(f"copy {ENDS}")
    cli("copy more.db out.db --mode append")
    assert "not repaired" in verify(f"{verified} --repair", 1).stderr
    assert sql("out.db", COUNT) == [(101,)]


@pytest.mark.parametrize("target", ["out.db", "out.csv"])
def test_a_repair_keeps_what_earlier_runs_appended(cli, verify, write, sql, folder, target):
    for text in "id,n\n1,old\n2,old\n", "id,n\n1,new\n":
        write("t.csv", text)
        cli(f"copy t.csv {target} --mode append")
    verify(f"t.csv {target} --key id --repair", 1)
    cli(f"copy {target} kept.db --to t")
    assert sql("kept.db", "SELECT * FROM t") == [(1, "old"), (2, "old"), (1, "new")]


def test_a_repair_appends_no_row_that_the_cursor_will_bring(items, cli, verify, sql):
    line = f"{ENDS} --cursor version --mode append"
    cli(f"copy {line}")
    sql("out.db", "DELETE FROM items WHERE id IN (3, 100)")
    sql("in.db", "INSERT INTO items VALUES (101, 1, 101)")
    assert verify(f"{line} --repair", 1).json["repaired"] == 2
    cli(f"copy {line}")
    assert sql("out.db", ALL) == sql("in.db", ALL)


@pytest.mark.parametrize("wrong", ["--mode merge", "--mode upsert", "--select id,amount"])
def test_a_repair_keeps_a_history(items, cli, verify, sql, wrong):
    cli(f"copy {ENDS} --mode scd2")
    sql("in.db", "UPDATE items SET amount = 0 WHERE id = 1")
    cli(f"copy {ENDS} --mode scd2")
    sql("in.db", "UPDATE items SET amount = 5 WHERE id = 1")
    before = sql("out.db", ALL)
    assert "not repaired" in verify(f"{ENDS} --repair {wrong}", 1).stderr
    assert sql("out.db", ALL) == before


@pytest.mark.parametrize("bulk", [False, True])
def test_a_cursor_goes_on_after_a_repair(items, cli, verify, sql, monkeypatch, bulk):
    line = f"{ENDS} --mode {'upsert' if bulk else 'scd2'} --cursor version"
    cli(f"copy {line}")
    sql("in.db", "UPDATE items SET amount = 0")
    monkeypatch.setattr(findings, "MOST_FINDINGS", 2 if bulk else 1000)
    assert verify(f"{line} --repair").json["repaired"] == 100
    result = cli(f"copy {line} --json")
    assert (result.json["streams"][0]["watermark"], result.json["streams"][0]["notices"]) == (
        "100",
        [],
    )


def test_a_repair_writes_with_no_other_masks_than_the_copys(cli, verify, write, sql, monkeypatch):
    steps = "[mask: {columns: {email: hash}}]"
    write("a.csv", "id,email\n1,a@x.org\n2,\n")
    write("p.yaml", f"source: a.csv\ndestination: out.db\ndefaults: {{key: id, steps: {steps}}}")
    monkeypatch.setenv("SETU_MASK_KEY", "the key of the first run")
    cli("run p.yaml")
    before = sql("out.db", "SELECT * FROM a")
    monkeypatch.setenv("SETU_MASK_KEY", "the key of another machine")
    assert "another mask key" in verify("p.yaml --repair", 1).stderr
    assert "other masks" in verify("a.csv out.db --key id --repair", 1).stderr
    assert sql("out.db", "SELECT * FROM a") == before


def test_a_repair_closes_the_rejects_that_it_lands(cli, verify, write, sql):
    sql("out.db", "CREATE TABLE t (n INT)")
    refusal = "WHEN new.n = 2 BEGIN SELECT raise(ABORT, 'no twos'); END"
    sql("out.db", f"CREATE TRIGGER strict BEFORE INSERT ON t {refusal}")
    write("t.csv", "n\n1\n2\n")
    cli("copy t.csv out.db --mode append --max-rejects 1")
    sql("out.db", "DROP TRIGGER strict")
    verify("t.csv out.db --repair")
    cli("rejects replay")
    assert sql("out.db", "SELECT n FROM t") == [(1,), (2,)]


def test_a_field_that_has_left_the_source_is_compared(cli, verify, write, sql):
    write("t.jsonl", '{"id": 1, "banned": true}\n')
    line = "t.jsonl out.db --key id --mode upsert"
    cli(f"copy {line}")
    write("t.jsonl", '{"id": 1}\n')
    assert verify(f"{line} --repair").json["streams"][0]["columns"] == {"banned": 1}
    assert sql("out.db", "SELECT * FROM t") == [(1, None)]


def test_a_reader_of_the_target_alone_can_verify_it(items, cli, verify, postgres_url):
    cli(f"copy in.db {postgres_url} --mode merge")
    role, parts = f"reader_{secrets.token_hex(4)}", urlsplit(postgres_url)
    reader = parts._replace(netloc=f"{role}:x@{parts.netloc.rpartition('@')[2]}").geturl()
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(
            f"CREATE ROLE {role} LOGIN PASSWORD 'x'; GRANT SELECT ON items TO {role}"
        )
        connection.execute("DELETE FROM items WHERE id = 1")
        assert verify(f"in.db {reader}", 1).found == (1, 0, 0)


def linked(sql, place, action):
    sql(place, "CREATE TABLE users (id bigint PRIMARY KEY, up bigint)")
    for parent, child in ("users", "orders"), ("orders", "items"):
        key = f"up bigint REFERENCES {parent} {action}"
        sql(place, f"CREATE TABLE {child} (id bigint PRIMARY KEY, {key})")


@pytest.mark.parametrize(
    ("flag", "change"),
    [
        ("--mode merge", "UPDATE orders SET up = 2; DELETE FROM users WHERE id = 1"),
        ("--cdc", "UPDATE users SET id = 7 WHERE id = 2"),
    ],
)
def test_a_repair_leaves_tables_right_whose_deletes_cascade(
    cli, verify, sql, new_postgres, flag, change
):
    source, target, tables = new_postgres(), new_postgres(), ("users", "orders", "items")
    linked(sql, source, "ON UPDATE CASCADE")
    linked(sql, target, "ON DELETE CASCADE")
    sql(source, *(f"INSERT INTO {table} VALUES (1, 1), (2, 2)" for table in tables))
    cli(copy := f"copy {source} {target} {flag}")
    sql(source, change)
    assert verify(f"{source} {target} {flag} --repair").json["status"] == "repaired"
    for rows in (f"SELECT * FROM {table} ORDER BY id" for table in tables):
        assert sql(target, rows) == sql(source, rows)
    cli(copy)
    verify(f"{source} {target} {flag}")
    cli(f"cdc remove {source} {target}")


@pytest.mark.parametrize(
    ("kind", "action"),
    [("postgres", "ON DELETE CASCADE"), ("postgres", "ON DELETE SET NULL"), ("sqlite", "")],
)
def test_a_parent_is_repaired_only_together_with_the_rows_that_refer_to_it(
    cli, verify, sql, request, kind, action
):
    target = request.getfixturevalue("postgres_url") if kind == "postgres" else "out.db"
    tables = "users", "orders", "items"
    linked(sql, "in.db", "")
    linked(sql, target, action)
    sql("in.db", *(f"INSERT INTO {table} VALUES (1, 1), (2, 2)" for table in tables))
    cli(f"copy in.db {target} --mode merge")
    sql("in.db", *(f"DELETE FROM {table} WHERE id = 1" for table in tables))
    assert "other rows refer" in str(verify(f"in.db {target} --stream users --repair", 1).json)
    for table in tables:
        assert sql(target, f"SELECT * FROM {table} ORDER BY id") == [(1, 1), (2, 2)]
    assert verify(f"in.db {target} --repair").json["repaired"] == 3
    for table in tables:
        assert sql(target, f"SELECT * FROM {table}") == [(2, 2)]


def test_a_repair_that_deletes_a_row_still_tells_of_one_that_is_refused(cli, verify, sql):
    sql("in.db", "CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1), (2)")
    sql("out.db", "CREATE TABLE t (id int PRIMARY KEY CHECK (id < 3))")
    cli("copy in.db out.db --mode merge")
    sql("in.db", "UPDATE t SET id = 3 WHERE id = 2")
    assert "some rows still differ" in str(verify("in.db out.db --repair", 1).json)
    assert sql("out.db", "SELECT * FROM t") == [(1,)]


def test_a_quarantined_row_of_a_tree_is_replayed_once_its_parent_is_there(cli, sql):
    tree = "CREATE TABLE t (id int PRIMARY KEY, up int REFERENCES t, doc json, at datetime)"
    rows = """(1, 9, '{"a": 1.10}', '2024-01-02 03:04:05'), (2, NULL, NULL, NULL)"""
    sql("in.db", tree, f"INSERT INTO t VALUES {rows}")
    sql("out.db", tree)
    cli("copy in.db out.db", code=3)
    sql("out.db", "INSERT INTO t (id) VALUES (9)")
    cli("rejects replay")
    assert sql("out.db", "SELECT * FROM t WHERE id < 9 ORDER BY id") == sql(
        "in.db", "SELECT * FROM t"
    )


def test_a_collection_is_repaired_by_the_key_of_its_copy(items, cli, verify, sql, mongodb_url):
    cli(f"copy in.db {mongodb_url} --mode upsert")
    sql("in.db", "UPDATE items SET amount = 0 WHERE id = 7")
    assert verify(f"in.db {mongodb_url} --repair").json["repaired"] == 1
    with mongodb.connect(mongodb_url) as client:
        assert [each["id"] for each in client.get_database().items.find({"amount": 0})] == [7]


def test_a_captured_history_loses_no_version_to_a_repair_or_a_replay(
    cli, verify, write, sql, postgres_url, monkeypatch
):
    monkeypatch.setenv("SHOP", postgres_url)
    steps = "[validate: {ranges: {n: {min: 0}}}]"
    ends = "source: ${SHOP}\ndestination: out.db\nreplication: cdc"
    write("p.yaml", f"{ends}\ndefaults: {{mode: scd2, steps: {steps}}}")
    with psycopg.connect(postgres_url, autocommit=True) as shop:
        shop.execute("CREATE TABLE t (id int PRIMARY KEY, n int)")
        shop.execute("INSERT INTO t VALUES (1, 1), (2, -1)")
        try:
            cli("run p.yaml")
            for n in 2, 3:
                shop.execute(f"UPDATE t SET n = {n}")
            assert "not repaired" in verify("p.yaml --repair", 1).stderr
            assert "from the log" in cli("rejects replay", code=1).stderr
            cli("run p.yaml")
        finally:
            cli("cdc remove p.yaml")
    versions = sql("out.db", "SELECT id, n FROM t ORDER BY id, valid_from")
    assert versions == [(1, 1), (1, 2), (1, 3), (2, 2), (2, 3)]
    assert cli("rejects list --json").json["rejects"] == []


def test_rows_that_only_lack_a_column_are_not_appended_again(cli, items, sql, folder):
    copy = "sqlite:///in.db out.csv --cursor version --mode append"
    cli(f"copy {copy}")
    sql("in.db", "ALTER TABLE items RENAME COLUMN amount TO total")
    assert (
        "would be added twice" in cli(f"verify {copy} --settle-seconds 0 --repair", code=1).output
    )
    assert len((folder / "out.csv").read_text().splitlines()) == 101


def test_rows_from_before_a_column_was_added_are_not_appended_again(cli, sql):
    copy = "sqlite:///in.db sqlite:///out.db --cursor id --mode append"
    sql("in.db", "CREATE TABLE t (id int, old text)", "INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    cli(f"copy {copy}")
    sql("in.db", "ALTER TABLE t RENAME COLUMN old TO new")
    cli(f"copy {copy}")
    assert "added twice" in cli(f"verify {copy} --settle-seconds 0 --repair", code=1).output
    assert sql("out.db", "SELECT id, old, new FROM t") == [(1, "a", None), (2, "b", None)]


@pytest.mark.parametrize("target", ["sqlite:///out.db", "out.csv"])
def test_a_column_that_has_left_the_source_since_an_overwrite_is_a_difference(cli, sql, target):
    copy = f"sqlite:///in.db {target} --mode overwrite"
    sql("in.db", "CREATE TABLE t (id int PRIMARY KEY, old text)", "INSERT INTO t VALUES (1, 'a')")
    cli(f"copy {copy}")
    sql("in.db", "ALTER TABLE t DROP COLUMN old")
    assert "old is 'a', not NULL" in cli(f"verify {copy} --settle-seconds 0", code=1).output
    cli(f"verify {copy} --settle-seconds 0 --repair")
    cli(f"copy {copy}")
    cli(f"verify {copy}")
