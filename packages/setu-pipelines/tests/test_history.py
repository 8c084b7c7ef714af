"""History, and the mirror of state, where copies share a run id, a source or a target."""

import threading

import pytest

import setu

LINES = "SELECT count(*) FROM lines"


def test_one_run_id_for_two_pipelines_gives_two_runs(checked, cli, folder, sql, either_store):
    checked(top="record_lineage: true")
    other = (
        (folder / "p.yaml").read_text().replace("name: p", "name: q").replace("min: 0", "min: -50")
    )
    (folder / "q.yaml").write_text(other.replace("out.db", "other.db"))
    for name in "pqp":
        cli(f"run {name}.yaml --run-id nightly")
    runs = cli("runs list --json").json["runs"]
    shown = [(run["run_id"], run["pipeline"], run["rows_written"]) for run in runs]
    assert shown == [("nightly", "q", 95), ("nightly", "p", 90)]
    assert "nightly~1 (p) or nightly~2 (q)" in cli("runs show nightly", code=2).stderr
    assert cli("runs show nightly~2 --json").json["pipeline"] == "q"
    assert cli("lineage --run nightly~1 --row id=10 --json").json["rows"] == []
    cli("rejects discard --run nightly", code=2)
    assert "discarded 10 rows" in cli("rejects discard --run nightly~1").stderr
    sql("in.db", "UPDATE items SET amount = 1")
    cli("rejects replay --run nightly")
    counts = [sql(name, "SELECT count(*) FROM items") for name in ("out.db", "other.db")]
    assert counts == [[(90,)], [(100,)]]


def test_one_run_id_for_two_unnamed_copies_gives_two_runs(items, cli):
    for target in "aba":
        cli(f"copy in.db out.db --to {target} --run-id nightly")
    assert [run["attempts"] for run in cli("runs list --json").json["runs"]] == [1, 2]


def test_one_stream_to_two_destinations_has_two_states(items, cli, sql, folder, either_store):
    cli("copy in.db a.db --cursor version")
    sql("in.db", "INSERT INTO items VALUES (101, 1, 101)")
    cli("copy in.db b.db --cursor version")
    cli(f"copy in.db sqlite:///{folder}/../work/b.db --cursor version")
    states = cli("state show --json").json["streams"]
    assert [each["watermark"] for each in states] == ["101", "100"]
    assert [each["destination"][-4:] for each in states] == ["b.db", "a.db"]
    cli("state reset in.db a.db --cursor version")
    assert [each["watermark"] for each in cli("state show --json").json["streams"]] == [None, "101"]


def test_a_state_store_needs_no_home(checked, cli, write, folder, monkeypatch, postgres_url):
    checked()
    write("a file", "")
    monkeypatch.setenv("SETU_HOME", str(folder / "a file" / "home"))
    assert "set SETU_HOME" in cli("run p.yaml", code=2).stderr
    monkeypatch.setenv("SETU_STATE_URL", postgres_url)
    assert cli("run p.yaml --json").json["rows_written"] == 90
    assert len(cli("rejects list --json").json["rejects"]) == 10
    cli("verify p.yaml")
    assert len(cli("verifications list --json").json["verifications"]) == 1


@pytest.fixture
def cancelled(items, sql, write, observed):
    """The run `first` appends a table without a key, and is cancelled before its one commit."""
    sql("in.db", "CREATE TABLE lines AS SELECT * FROM items")
    write(
        "p.yaml",
        """
        source: in.db
        destination: out.db
        batch_rows: 10
        streams: {lines: {mode: append}}
        """,
    )
    cancel = threading.Event()

    def observe(event):
        if isinstance(event, setu.Progress) and event.stream.rows_written:
            cancel.set()

    assert observed(observe, run_id="first", cancel=cancel).status == "cancelled"


@pytest.mark.parametrize("again", ["runs resume first", "run p.yaml --run-id first"])
def test_a_run_that_a_later_one_has_finished_cannot_be_resumed(cancelled, cli, sql, again):
    cli("copy in.db out.db --stream lines --mode append --run-id second")
    for _ in range(2):
        assert "nothing to resume" in cli(again, code=2).stderr
    assert sql("out.db", LINES) == [(100,)]
    assert cli("runs show first --json").json["status"] == "cancelled"


def test_a_run_that_another_machine_has_finished_cannot_be_resumed(
    cancelled, cli, sql, folder, monkeypatch
):
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("SETU_HOME", str(folder / "another home"))
        cli("run p.yaml")
    assert "nothing to resume" in cli("runs resume first", code=2).stderr
    assert sql("out.db", LINES) == [(100,)]


def test_a_later_run_to_another_target_leaves_a_run_to_resume(cancelled, cli, sql):
    cli("copy in.db out.db --stream lines --to others --mode append")
    cli("runs resume first")
    assert sql("out.db", LINES) == [(100,)]
