import sqlite3
import threading
from contextlib import closing
from datetime import timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import setu
from setu_pipelines import VerifyRequest, Workspace, build, find_definition, verify_pipeline
from setu_pipelines.verify import findings

ENDS = "sqlite:///in.db sqlite:///out.db"
FAULTS = (
    "DELETE FROM items WHERE id = 3",
    "INSERT INTO items VALUES (500, 1, 1)",
    "UPDATE items SET amount = 0 WHERE id = 7",
)
WATCH = (
    "CREATE TABLE touched (id)",
    *(
        f"CREATE TRIGGER on_{event} AFTER {event} ON items "
        f"BEGIN INSERT INTO touched VALUES ({row}.id); END"
        for event, row in (("insert", "new"), ("update", "new"), ("delete", "old"))
    ),
)


@pytest.fixture
def faulty(cli, items, sql):
    cli(f"copy {ENDS}")
    sql("out.db", *FAULTS)


def test_differences_are_counted_shown_and_kept(faulty, verify, cli, either_store):
    result = verify(code=1)
    [stream] = result.json["streams"]
    assert result.found == (1, 1, 1)
    assert (stream["rows_source"], stream["rows_target"]) == (100, 100)
    assert stream["columns"] == {"amount": 1}
    assert {each["kind"]: each["key"]["id"] for each in stream["samples"]} == {
        "missing": "3",
        "extra": "500",
        "different": "7",
    }
    assert "id='7': amount is '0', not '7'" in result.stderr
    assert cli(f"verifications show {result.json['id']} --json").json == result.json
    later = verify(f"{ENDS} --where 'id = 1'").json["id"]
    page = cli("verifications list --limit 1 --json").json
    assert [each["id"] for each in page["verifications"]] == [later]
    assert result.json["id"] in cli(f"verifications list --after {page['next']}").stdout
    cli("runs purge --older-than 0s")
    assert cli("verifications list --json").json["verifications"] == []


def test_a_repair_touches_only_the_rows_that_differ(faulty, verify, sql):
    sql("out.db", *WATCH)
    result = verify(f"{ENDS} --repair")
    assert (result.json["status"], result.json["repaired"]) == ("repaired", 3)
    assert sql("out.db", "SELECT * FROM items") == sql("in.db", "SELECT * FROM items")
    assert sql("out.db", "SELECT id FROM touched ORDER BY id") == [(3,), (7,), (500,)]
    assert verify().json["status"] == "equal"


def test_more_differences_than_are_kept_are_repaired_too(faulty, verify, sql, monkeypatch):
    monkeypatch.setattr(findings, "MOST_FINDINGS", 2)
    sql("out.db", *WATCH)
    assert verify(f"{ENDS} --repair").found == (1, 1, 1)
    assert sql("out.db", "SELECT id FROM touched ORDER BY id") == [(3,), (7,), (500,)]


@pytest.mark.parametrize(
    ("flag", "code"),
    [("--where 'id <> 50'", 1), ("--where 'id < 9'", 0), ("--limit 9", 0), ("--cursor version", 1)],
)
def test_a_repair_deletes_nothing_after_a_partial_read(faulty, verify, sql, flag, code):
    result = verify(f"{ENDS} --repair {flag}", code)
    assert result.found == (1, code, 1)
    assert ("are not deleted" if code else "outside --where or --limit") in result.stderr
    assert sql("out.db", "SELECT count(*), sum(id = 500), sum(amount = 0) FROM items") == [
        (101, 1, 0)
    ]


def test_an_empty_source_deletes_only_with_a_flag(faulty, verify, sql):
    sql("in.db", "DELETE FROM items")
    assert "--allow-empty" in verify(f"{ENDS} --repair", 1).stderr
    assert sql("out.db", "SELECT count(*) FROM items") == [(100,)]
    verify(f"{ENDS} --repair --allow-empty")
    assert sql("out.db", "SELECT count(*) FROM items") == [(0,)]


def test_a_line_that_cannot_be_read_stops_deletes(cli, verify, write, sql):
    write("t.csv", "id,name\n1,a\n2,b\n3,c\n4,d\n")
    cli("copy t.csv out.db --key id")
    write("t.csv", "id,name\n1,a\n2,b,stray\n3,c\n4,d\n")
    result = verify("t.csv out.db --repair", 1)
    assert (result.found, result.json["set_aside"]) == ((1, 1, 0), 1)
    assert sql("out.db", "SELECT count(*) FROM t") == [(4,)]


def test_a_keyless_table_is_a_multiset(cli, verify, write, sql):
    write("t.csv", "a,b\n1,x\n1,x\n1,x\n2,y\n")
    cli("copy t.csv out.db")
    sql("out.db", "DELETE FROM t WHERE rowid = 1")
    assert verify("t.csv out.db --repair").found == (1, 0, 0)
    assert sql("out.db", "SELECT a FROM t ORDER BY a") == [(1,), (1,), (1,), (2,)]
    sql("out.db", "UPDATE t SET a = 2, b = 'y' WHERE rowid = 2")
    result = verify("t.csv out.db --repair", 1)
    assert result.found == (1, 1, 0)
    assert "give --key" in result.stderr


def test_a_row_that_landed_twice_is_extra_and_one_is_kept(cli, verify, write, sql):
    write("t.csv", "id,b\n1,x\n2,y\n")
    cli("copy t.csv out.db")
    sql("out.db", "INSERT INTO t VALUES (2, 'y')")
    assert verify("t.csv out.db --key id --repair").found == (0, 1, 0)
    assert sql("out.db", "SELECT * FROM t ORDER BY id") == [(1, "x"), (2, "y")]


@pytest.mark.parametrize(
    ("flags", "kept"), [("--mode upsert", "c"), ("--mode upsert --cursor v", "a")]
)
def test_of_rows_with_one_key_only_the_winner_is_expected(cli, verify, write, sql, flags, kept):
    write("t.csv", "id,v,name\n1,9,a\n2,1,b\n1,2,c\n")
    line = f"t.csv out.db --key id {flags}"
    cli(f"copy {line}")
    assert verify(line).found == (0, 0, 0)
    sql("out.db", "UPDATE t SET name = 'z' WHERE id = 1")
    assert verify(f"{line} --repair").found == (0, 0, 1)
    assert sql("out.db", "SELECT name FROM t WHERE id = 1") == [(kept,)]


def test_rows_that_a_step_rejects_are_quarantined_and_keep_their_key(checked, cli, verify, sql):
    checked("mode: merge")
    cli("run p.yaml")
    sql("in.db", "UPDATE items SET amount = -1 WHERE id = 1", "DELETE FROM items WHERE id = 2")
    result = verify("p.yaml --repair")
    assert (result.found, result.json["quarantined"]) == ((0, 1, 0), 11)
    assert sql("out.db", "SELECT id FROM items WHERE id < 3") == [(1,)]


def test_rows_that_the_destination_refused_are_missing_with_their_reason(items, cli, verify, sql):
    sql("out.db", "CREATE TABLE items (ID INTEGER, Amount INT CHECK (amount > 0), Version, own)")
    cli(f"copy {ENDS}", code=3)
    sql("out.db", "UPDATE items SET own = 'mine'")
    result = verify(code=1)
    assert (result.found, result.json["set_aside"]) == ((10, 0, 0), 10)
    assert "missing   id='10': " in result.stderr
    assert all("CHECK" in each["reasons"][0] for each in result.json["streams"][0]["samples"])
    sql("in.db", "UPDATE items SET amount = 10 WHERE id = 10")
    result = verify(code=1)
    assert (result.found, result.json["set_aside"]) == ((10, 0, 0), 9)
    sql("in.db", "UPDATE items SET amount = -5 WHERE id = 10")
    assert "may refuse them" in verify(f"{ENDS} --repair", 1).stderr


def test_masked_values_are_compared_and_never_shown(cli, verify, write, sql, setu_home):
    write("t.csv", "id,email,n\n1,ann@example.com,1\n2,bob@example.com,2\n")
    write(
        "p.yaml",
        """
        source: t.csv
        destination: out.db
        defaults:
          key: [id]
          steps:
            - compute: {columns: {twice: n * 2, seen: now(), box: upper(email)}}
            - mask: {columns: {email: redact}}
        """,
    )
    cli("run p.yaml")
    assert verify("p.yaml", 1).json["streams"][0]["columns"] == {"seen": 2}
    sql("out.db", "UPDATE t SET email = 'ann@example.com', box = 'x', twice = 0 WHERE id = 1")
    result = verify("p.yaml --ignore seen", 1)
    [sample] = result.json["streams"][0]["samples"]
    assert sample["source"] == {"email": setu.MASK, "box": setu.MASK, "twice": "2"}
    kept = "".join(path.read_text() for path in setu_home.glob("verifications/*"))
    assert "twice" in kept
    assert "example.com" not in (result.output + kept).lower()


def test_only_the_current_rows_of_a_history_count(items, cli, verify, sql):
    cli(f"copy {ENDS} --mode scd2")
    sql("in.db", "UPDATE items SET amount = 0 WHERE id = 1", "DELETE FROM items WHERE id = 2")
    assert verify(f"{ENDS} --repair").found == (0, 1, 1)
    versions = "SELECT id, amount, valid_to IS NULL FROM items WHERE id < 3 ORDER BY 1, 3"
    assert sql("out.db", versions) == [(1, 1, 0), (1, 0, 1), (2, 2, 0)]


def test_a_file_is_repaired_and_may_be_saved_another_way(items, cli, verify, folder):
    cli("copy in.db out.csv")
    path = folder / "out.csv"
    text = path.read_text()
    head, *rows = text.splitlines()
    path.write_text("\r\n".join(["Items", head.upper(), "", *rows[::-1], ",,"]).replace(",", ";"))
    assert verify("in.db out.csv").found == (0, 0, 0)
    path.write_text(text.replace("\n7,7,", "\n7,8,"))
    assert verify("in.db out.csv --repair").found == (0, 0, 1)
    assert path.read_text() == text


@pytest.mark.parametrize(
    "to", ["out/", "out/*.csv.gz", "book.xlsx", "out/*.jsonl --destination-option max_rows=30"]
)
def test_each_stream_is_found_in_its_files(items, cli, verify, sql, to):
    sql("in.db", "CREATE TABLE few AS SELECT 1 AS a", "CREATE TABLE none (a INT)")
    cli(f"copy in.db {to}")
    assert verify(f"in.db {to}").json["rows_target"] == 101


def test_a_target_that_does_not_exist_lacks_every_row(items, verify, sql, folder):
    result = verify(code=1)
    assert (result.found, (folder / "out.db").exists()) == ((100, 0, 0), False)
    assert "does not exist" in result.stderr
    verify(f"{ENDS} --repair")
    assert sql("out.db", "SELECT count(*) FROM items") == [(100,)]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("in.db -", "cannot be read back"),
        (f"{ENDS} --key di", "no key column 'di'"),
        (f"{ENDS} --ignore amuont", "did you mean 'amount'"),
        (f"{ENDS} --ignore id", "part of the key"),
        (f"{ENDS} --stream item", "did you mean 'items'"),
    ],
)
def test_a_wrong_command_is_refused(items, verify, line, said):
    assert said in verify(line, 2).json["error"]


class Pauses(threading.Event):
    """Runs `between` in place of each wait before a second look."""

    def __init__(self, between):
        super().__init__()
        self.between = between

    def wait(self, timeout=None):
        if timeout:
            self.between()
        return self.is_set()


@pytest.fixture
def looked(write):
    def run(cancel):
        write("p.yaml", "{source: in.db, destination: out.db}")
        with Workspace() as workspace:
            pipeline = build(workspace, find_definition(workspace, "p.yaml"))
            return verify_pipeline(workspace, pipeline, VerifyRequest(cancel=cancel))

    return run


def test_a_difference_is_checked_again_before_it_is_reported(faulty, looked, sql):
    def write_on():
        sql(
            "out.db",
            "INSERT OR IGNORE INTO items VALUES (3, 3, 3)",
            "UPDATE items SET amount = amount - 1 WHERE id = 7",
        )
        sql("in.db", "UPDATE items SET amount = amount + 1 WHERE id = 9")

    sql("in.db", "UPDATE items SET amount = 90 WHERE id = 9")
    [stream] = looked(Pauses(write_on)).streams
    assert (stream.missing, stream.extra, stream.different, stream.changing) == (0, 1, 1, 1)
    assert [each.key["id"] for each in stream.samples if each.kind == "different"] == ["9"]


def test_a_cancelled_verification_proves_nothing(faulty, looked):
    cancel = Pauses(lambda: cancel.set())
    found = looked(cancel)
    assert (found.status, found.ok) == ("cancelled", False)


def test_a_repair_is_refused_while_its_pipeline_runs(faulty, verify, sql):
    with closing(sqlite3.connect("out.db")) as connection:
        [[scope]] = connection.execute("SELECT scope FROM _setu_scopes").fetchall()
    with Workspace() as workspace, workspace.registry.sink("out.db") as sink:
        sink.plugin.claim([scope])
        assert "already running" in verify(f"{ENDS} --repair", 1).json["error"]
    assert sql("out.db", "SELECT id FROM items WHERE id IN (3, 500)") == [(500,)]


def test_a_duration_that_differs_is_shown_as_a_clock_would(verify, folder):
    for name, hours in ("a", 9.5), ("b", 1):
        pq.write_table(pa.table({"id": [1], "wait": [timedelta(hours=hours)]}), f"{name}.parquet")
    assert "wait is '01:00:00', not '09:30:00'" in verify("a.parquet b.parquet --key id", 1).stderr
