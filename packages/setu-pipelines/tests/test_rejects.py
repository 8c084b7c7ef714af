from datetime import timedelta
from types import SimpleNamespace

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import setu
from setu_pipelines.rejects import replay
from setu_pipelines.store import rejects

IDS = "SELECT count(*), count(DISTINCT id) FROM items"


def still_open(cli):
    return [each["row"]["id"] for each in cli("rejects list --json").json["rejects"]]


@pytest.mark.parametrize("mode", ["append", "overwrite", "upsert", "merge", "scd2"])
def test_a_mended_pipeline_lands_each_reject_once(cli, checked, sql, mode):
    checked(f"mode: {mode}")
    assert "setu rejects list" in cli("run p.yaml").stderr
    checked(f"mode: {mode}", least=-80)
    done = cli("rejects replay p.yaml --json").json
    assert (done["rows_written"], done["rows_quarantined"]) == (8, 2)
    assert still_open(cli) == ["90", "100"]
    assert cli("rejects replay p --json", code=1).json["rows_written"] == 0
    assert still_open(cli) == ["90", "100"]
    current = " WHERE valid_to IS NULL" if mode == "scd2" else ""
    assert sql("out.db", IDS + current) == [(98, 98)]


def test_rejects_are_replayed_a_lot_at_a_time_and_each_is_tried_once(
    cli, checked, sql, monkeypatch
):
    checked()
    cli("run p.yaml")
    checked(least=-50)
    held, recover = [], replay.find_rows

    def counting(source, stream, lot, **how):
        held.append(len(lot))
        return recover(source, stream, lot, **how)

    monkeypatch.setattr(replay, "find_rows", counting)
    monkeypatch.setattr(replay, "CHUNK", 4)
    done = cli("rejects replay --json").json
    assert (held, done["rows_written"], done["rows_quarantined"]) == ([4, 4, 2], 5, 5)
    assert still_open(cli) == ["60", "70", "80", "90", "100"]
    assert sql("out.db", IDS) == [(95, 95)]


def test_a_row_mended_in_the_source_is_read_again(cli, checked, sql, either_store):
    checked()
    run = cli("run p.yaml --json").json["run_id"]
    sql("in.db", "UPDATE items SET amount = 7 WHERE amount < 0")
    cli(f"rejects replay --run {run}")
    assert sql("out.db", "SELECT count(*) FROM items WHERE amount = 7") == [(11,)]
    assert still_open(cli) == []
    assert len(cli("rejects list --status replayed --json").json["rejects"]) == 10


def test_a_mended_row_is_found_by_a_key_that_a_step_renames(cli, write, sql):
    steps = "[select: {rename: {No: id}}, validate: {required: [name]}]"
    write("p.yaml", f"source: a.csv\ndestination: out.db\ndefaults: {{key: id, steps: {steps}}}")
    write("a.csv", "No,name\n1,a\n2,\n")
    cli("run p.yaml")
    write("a.csv", "No,name\n1,a\n2,b\n")
    assert "no key column 'Nr'" in cli("rejects replay p.yaml --key Nr", code=2).stderr
    cli("rejects replay p.yaml")
    assert sql("out.db", "SELECT * FROM a") == [(1, "a"), (2, "b")]


def test_a_row_that_its_source_still_rejects_stays_open_in_a_mirror(cli, write):
    write("a.csv", "id,day\n1,2025-02-28\n2,2025-02-31\n")
    cli("copy a.csv out.db --mode merge --key id --source-option types=day:date", code=3)
    assert "still cannot read" in cli("rejects replay", code=1).stderr
    assert still_open(cli) == ["2"]


def test_a_number_in_the_files_own_spelling_is_never_replayed_as_another(cli, write, sql):
    document = "source: {path: a.csv, decimal_mark: ',', types: 'n:%s'}\ndestination: out.db"
    write("a.csv", "id;amount;n\n1;2,50;1\n2;1.000;x\n")
    write("p.yaml", document % "integer")
    cli("run p.yaml", code=3)
    write("p.yaml", document % "text")
    assert "give --key" in cli("rejects replay p.yaml", code=1).stderr
    cli("rejects replay p.yaml --key id")
    assert sql("out.db", "SELECT amount FROM a ORDER BY id") == [("2.50",), ("1000.00",)]


def test_a_row_whose_cursor_moved_is_left_to_the_next_run(cli, checked, sql):
    checked("mode: append, cursor: version")
    cli("run p.yaml")
    sql("in.db", "UPDATE items SET amount = 1, version = iif(id = 10, 200, version)")
    assert cli("rejects replay --json").json["rows_superseded"] == 1
    cli("run p.yaml")
    assert sql("out.db", IDS) == [(100, 100)]


def test_a_replay_that_died_after_its_commit_does_not_land_twice(cli, write, sql, monkeypatch):
    document = "source: a.csv\ndestination: sqlite:///out.db\ndefaults: {to: items, steps: [%s]}"
    write("a.csv", "id,name\n1,a\n2,\n3,\n")
    monkeypatch.setattr(replay, "CHUNK", 1)
    write("p.yaml", document % "validate: {required: [name]}")
    cli("run p.yaml")
    write("p.yaml", document % "")
    real = rejects.mark

    def mark(database, ids, **values):
        if "status" in values:
            raise KeyboardInterrupt
        real(database, ids, **values)

    with monkeypatch.context() as patch:
        patch.setattr(rejects, "mark", mark)
        cli("rejects replay", code=130)
    assert (sql("out.db", IDS), still_open(cli)) == ([(2, 2)], ["2", "3"])
    cli("rejects replay")
    assert (sql("out.db", IDS), still_open(cli)) == ([(3, 3)], [])


def test_rows_that_the_server_refused_land_once_the_target_is_mended(cli, items, postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(
            "CREATE TABLE items (id int, amount int CONSTRAINT c CHECK (amount > 0))"
        )
        cli(f"copy sqlite:///in.db {postgres_url} --rejects sqlite:///bad.db", code=3)
        assert "check constraint" in cli("rejects list --stream items").stdout
        connection.execute("ALTER TABLE items DROP CONSTRAINT c")
        assert "--destination URL" in cli("rejects replay", code=2).stderr
        cli(f"rejects replay --destination {postgres_url}")
        assert connection.execute(IDS).fetchone() == (100, 100)


@pytest.mark.parametrize(
    ("settings", "left"),
    [("mode: upsert", 9), ("cursor: version", 9), ("cursor: version, mode: append", 10)],
)
def test_a_later_run_supersedes_only_the_rejects_it_read_again(cli, checked, sql, settings, left):
    checked(settings)
    cli("run p.yaml")
    sql("in.db", "UPDATE items SET amount = 1 WHERE id = 10")
    cli("run p.yaml")
    assert len(still_open(cli)) == left
    assert sql("out.db", IDS) == [(100 - left, 100 - left)]


def test_rejects_are_paged_and_discarded(cli, checked):
    checked()
    cli("run p.yaml")
    first = cli("rejects list p --limit 7 --json").json
    assert len(cli(f"rejects list p --after {first['next']} --json").json["rejects"]) == 3
    assert "'q'" in cli("rejects list q", code=2).stderr
    assert "discarded 10 rows" in cli("rejects discard p.yaml").stderr
    assert still_open(cli) == []


def test_a_masked_value_is_found_nowhere(cli, write, folder, setu_home, sql):
    write(
        "a.csv", "id,n,email\n1,1,planted1@x.org\n2,x,planted2@x.org\n3,1,planted3\n4,1,planted,5\n"
    )
    document = """
        source: a.csv
        destination: sqlite:///out.db
        rejects: rejects.csv
        record_lineage: true
        openlineage: events.jsonl
        defaults:
          steps:
            - cast: {columns: {n: %s}}
            - validate: {patterns: {email: '.+@.+'}}
            - mask: {columns: {email: hash}}
        """
    write("p.yaml", document % "int64")
    lines = {"preview p.yaml": 0, "run p.yaml --debug": 3, "rejects list": 0, "verify p.yaml": 1}
    said = [cli(line, code).output for line, code in lines.items()]
    assert len(cli("rejects list --json").json["rejects"]) == 3
    write("p.yaml", document % "string")
    said += [cli("lineage p.yaml --row id=1").output, cli("rejects replay", code=3).output]
    emails = [row[0] for row in sql("out.db", "SELECT email FROM a")]
    assert [len(each) for each in set(emails)] == [64, 64]
    files = [p for root in (folder, setu_home) for p in root.rglob("*") if p.is_file()]
    assert {"state.db", "rejects.csv", "events.jsonl"} <= {each.name for each in files}
    assert [each.name for each in files if b"planted" in each.read_bytes()] == ["a.csv"]
    assert "planted" not in "".join(said)


def test_a_masked_row_that_cannot_be_found_again_stays_open(cli, write, sql):
    write("a.csv", "id,n,email\n1,1,a@x.org\n2,x,b@x.org\n")
    steps = "[cast: {columns: {n: int64}}, mask: {columns: {email: hash}}]"
    write("p.yaml", f"source: a.csv\ndestination: sqlite:///out.db\ndefaults: {{steps: {steps}}}")
    cli("run p.yaml", code=3)
    write("a.csv", "id,n,email\n1,1,a@x.org\n2,2,b@x.org\n")
    assert "give --key" in cli("rejects replay", code=1).stderr
    cli("rejects replay --key id")
    assert sql("out.db", "SELECT id, n FROM a") == [(1, 1), (2, 2)]


@pytest.mark.parametrize(("sensitive", "shown"), [([], "09:30:00"), (["at"], "***")])
def test_a_reason_shows_a_duration_as_a_clock_does(folder, sql, postgres_url, sensitive, shown):
    pq.write_table(pa.table({"at": [timedelta(seconds=34200), None]}), folder / "t.parquet")
    sql(postgres_url, "CREATE TABLE t (at date)")
    registry, logs = setu.Registry.discover(), []
    host = setu.Host(quarantine=SimpleNamespace(keep=logs.append))
    with registry.source(str(folder / "t.parquet")) as source, registry.sink(postgres_url) as sink:
        setu.copy(source, sink, setu.Options(sensitive=sensitive), host)
    [reject] = logs[0].rejects
    assert reject.reasons[0].startswith(f"at: {shown} does not fit date")
