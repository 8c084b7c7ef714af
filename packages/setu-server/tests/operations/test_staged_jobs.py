"""A staged job gives what a direct run gives, and leaves nothing that could be read."""

import json
import os
import shutil
import stat
import threading
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pytest

import setu
from setu_pipelines import build
from setu_pipelines.host import saved_definition
from setu_pipelines.store import digest
from setu_server.store.audit import Actor
from setu_server.store.jobs import get_job
from setu_server.store.tables import OPEN, jobs
from setu_server.worker import execution, leases, queue
from setu_server.worker.agent import service
from setu_server.worker.agent.tasks import TaskRunner
from setu_server.worker.endpoints import open_endpoints
from setu_server.worker.outcomes import Outcome
from setu_server.worker.staging.staged_source import StagedSource

ME = Actor("me")
ROWS = "SELECT * FROM t ORDER BY id"
SMALL = {"source": "sqlite:///in.db", "batch_rows": 10, "commit_seconds": 0}


@pytest.fixture(autouse=True)
def _people(workspace, sql, stage):
    sql(
        "in.db",
        "CREATE TABLE t (id INTEGER PRIMARY KEY, email TEXT)",
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100) "
        "INSERT INTO t SELECT i, 'p' || i || '@example.org' FROM n",
        "ANALYZE",
    )
    stage(1)


@pytest.fixture
def stop_midway(workspace, monkeypatch):
    """Starts a job, which ends like this after its first rows. `postponed` is a server's stop."""

    def stopping(status):
        def observe(job, event):
            if isinstance(event, setu.Committed) and event.state.rows_written:
                cancel.set()

        cancel = threading.Event()
        queue.enqueue(workspace, "p", ME)
        job = leases.claim(workspace.database, "test")
        with monkeypatch.context() as patch:
            patch.setattr(execution, "_log_notice", observe)
            assert execution.execute(workspace, job, cancel).status == "cancelled"
        return leases.finish_attempt(workspace, job, Outcome(status))

    return stopping


def staged():
    return [each for each in Path("stage").rglob("*") if each.is_file()]


def readable(file):
    """Its bytes, and the values that they decompress to."""
    content = file.read_bytes()
    with suppress(pa.ArrowException, OSError):
        content += repr(pa.ipc.open_stream(content).read_all().to_pylist()).encode()
    return content


@pytest.mark.parametrize("mode", ["merge", "append"])
def test_a_new_job_reads_the_rest_of_a_stopped_load_afresh(save, run, sql, stop_midway, mode):
    save(defaults={"mode": mode}, **SMALL)
    stop_midway("cancelled")
    sql("in.db", "UPDATE t SET email = 'new' WHERE id > 40")
    assert run().status == "succeeded"
    assert sql("out.db", ROWS) == sql("in.db", ROWS)


def test_a_direct_run_finishes_a_half_loaded_job(save, cli, sql, stop_midway):
    save(**SMALL)
    stop_midway("cancelled")
    assert 0 < cli("run p --json")["rows_written"] < 100
    assert sql("out.db", ROWS) == sql("in.db", ROWS)


def test_a_retried_job_keeps_the_parts_that_it_has_extracted(
    save, work, sql, stop_midway, postgres_url, monkeypatch
):
    monkeypatch.setenv("SHOP", postgres_url)
    sql(
        postgres_url,
        "CREATE TABLE t (id int PRIMARY KEY, email text)",
        "INSERT INTO t SELECT n, 'first' FROM generate_series(1, 100) n",
        "ANALYZE t",
    )
    save(**SMALL | {"source": {"url": "${SHOP}", "part_rows": 30}})
    stop_midway("postponed")
    before = sql(postgres_url, ROWS)
    sql(postgres_url, "UPDATE t SET email = 'later' WHERE id > 90")
    assert work().status == "succeeded"
    assert sql("out.db", ROWS) == before


@pytest.mark.parametrize("lost", ["*", "*.arrow"])
def test_expired_files_are_extracted_again(save, work, sql, stop_midway, lost):
    save(**SMALL)
    stop_midway("postponed")
    for file in [each for each in staged() if each.match(lost)]:
        file.unlink()
    assert work().error is None
    assert sql("out.db", ROWS) == sql("in.db", ROWS)


def test_each_pass_of_a_following_job_extracts_anew(workspace, save, work, sql, monkeypatch):
    def observe(job, event):
        if isinstance(event, setu.Lag):
            sql("in.db", "UPDATE t SET email = 'new' WHERE id = 100")
            passes.append(event)
            if len(passes) == 2:
                cancel.set()

    cancel, passes = threading.Event(), []
    monkeypatch.setenv("SETU_DIRECT_MAX_ROWS", "0")
    monkeypatch.setattr(execution, "_log_notice", observe)
    save(source="sqlite:///in.db", defaults={"cursor": "id"}, poll_seconds=0.01)
    queue.enqueue(workspace, "p", ME, follow=True)
    assert work(cancel).status == "cancelled"
    assert sql("out.db", ROWS) == sql("in.db", ROWS)


def test_a_lost_target_is_filled_again_through_an_agent(save, run, sql, agent):
    save(agent="plant", source="${A}", defaults={"cursor": "id"})
    with agent(["A"], A="sqlite:///in.db"):
        run()
        sql("out.db", "DELETE FROM t")
        assert run().error is None
    assert sql("out.db", ROWS) == sql("in.db", ROWS)


@pytest.mark.parametrize("end", ["jobs cancel {job.id}", "pipelines remove p"])
def test_masked_values_are_never_staged_in_clear_and_go_with_the_job(
    workspace, save, cli, sql, agent, stop_midway, end
):
    policy = {"sensitive": {"email": "redact"}}
    save(agent="plant", source="${A}", policy=policy, batch_rows=10, commit_seconds=0)
    with agent(["A"], A="sqlite:///in.db"):
        job = stop_midway("postponed")
    assert any(file.suffix == ".arrow" for file in staged())
    assert not any(b"example.org" in readable(file) for file in staged())
    assert {stat.S_IMODE(each.stat().st_mode) for each in Path("stage").rglob("*")} == {
        0o700,
        0o600,
    }
    [(key,)] = sql(workspace.database.name, "SELECT key FROM setu_staging")
    assert key not in repr(workspace.database.rows(jobs.select()))

    cli(end.format(job=job))
    assert list(Path("stage").iterdir()) == []
    assert sql(workspace.database.name, "SELECT key FROM setu_staging") == [(None,)]
    assert get_job(workspace.database, job.id).status == "cancelled"


def test_a_masked_key_is_not_in_the_checkpoint_of_an_extract(save, sql, work, monkeypatch, run):
    def observe(job, event):
        if isinstance(event, setu.Progress):
            seen.extend(map(readable, staged()))

    seen = []
    monkeypatch.setattr(execution, "_log_notice", observe)
    sql(
        "in.db",
        "CREATE TABLE k (email TEXT PRIMARY KEY NOT NULL)",
        "INSERT INTO k SELECT email FROM t",
        "ANALYZE",
    )
    save(source="sqlite:///in.db", streams={"k": {}}, policy={"sensitive": {"email": "hash"}})
    assert run().error is None
    assert seen
    assert not any(b"example.org" in each for each in seen)


def test_what_an_agent_writes_after_its_job_has_ended_is_swept(workspace, save, sql, stop_midway):
    save(**SMALL)
    stop_midway("cancelled")
    [(folder,)] = sql(workspace.database.name, "SELECT folder FROM setu_staging")
    os.mkdir(folder)
    Path(folder, "late").touch()
    leases.sweep(workspace.database, datetime.now(UTC) + timedelta(hours=1))
    assert (staged(), sql(workspace.database.name, "SELECT * FROM setu_staging")) == ([], [])


def test_purging_deletes_old_files_but_not_those_of_open_jobs_or_others(save, cli, stop_midway):
    old, other = Path("stage", "a" * 24, "b" * 24, "rows"), Path("stage", "c" * 24, "notes.txt")
    save(**SMALL)
    stop_midway("postponed")
    other.parent.mkdir()
    other.touch()
    kept = staged()
    old.mkdir(parents=True)
    (old / "0123456789abcdef.arrow").touch()
    assert cli("staging purge --json") == {"folders": 1}
    assert sorted(staged()) == sorted(kept)


@pytest.mark.parametrize("expired", [False, True])
def test_a_load_from_unencrypted_files_is_finished(workspace, save, run, cli, sql, expired):
    """As Setu 0.1.0 left it: ten rows are loaded, and the checkpoint points into the files."""
    save(source="sqlite:///in.db", batch_rows=10, commit_seconds=0)
    folder = Path("stage", digest("p", "sqlite:///out.db"), "b" * 24)
    query = "SELECT id, email, CAST(NULL AS TEXT) AS _setu_rejected FROM t"
    cli(
        f"copy sqlite:///in.db {folder}/ --destination-option kind=blob --query '{query}' --to rows"
    )
    cancel, registry = threading.Event(), workspace.registry
    with registry.source("sqlite:///in.db") as source, registry.sink("sqlite:///out.db") as sink:
        read, position = source.plugin.read, setu.Position(["b" * 24, [[0, 10, 1], 1]], 1001)

        def first_ten(request):
            batches = read(request)
            yield setu.Batch(next(batches).data, position)
            batches.close()
            cancel.wait(30)
            raise setu.TransientError("stopped")

        source.plugin.read = first_ten
        source.plugin.plan_parts = lambda request: []
        options = setu.Options(name="p", mode="append", batch_rows=10, commit_seconds=0)
        stop = lambda event: isinstance(event, setu.Committed) and cancel.set()  # noqa: E731
        setu.copy(source, sink, options, setu.Host(observe=stop, cancel=cancel))
    if expired:
        shutil.rmtree("stage")
        assert "have expired or were deleted" in run().error
    else:
        assert run().error is None
        assert (sql("out.db", ROWS), staged()) == (sql("in.db", ROWS), [])


def test_waiting_for_an_absent_agent_takes_no_slot(workspace, save, run, agent, until, monkeypatch):
    monkeypatch.setattr("setu_server.worker.agent.remote.WAIT_SECONDS", 0)
    save(agent="plant", source="${A}")
    job = run()
    later = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()
    workspace.database.change(jobs.update().values(not_before=later))
    assert leases.claim(workspace.database, "test") is None
    with agent(["A"], A="sqlite:///in.db"):
        claimed = until(lambda: leases.claim(workspace.database, "test"), 10)
        assert claimed.id == job.id
        assert execution.execute(workspace, claimed, threading.Event()).status == "succeeded"


def test_a_job_leaves_its_slot_when_its_agent_goes_midway(save, run, agent, monkeypatch):
    def observe(job, event):
        if isinstance(event, setu.Started):
            monkeypatch.setattr(service, "_post", lambda *_: {"job": None})
            monkeypatch.setattr("setu_server.access.agent_tokens._OFFLINE_AFTER", -1)
            monkeypatch.setattr("setu_server.worker.agent.remote.WAIT_SECONDS", 0)
        elif isinstance(event, setu.Notice):
            notices.append(event.message)

    notices = []
    monkeypatch.setattr(execution, "_log_notice", observe)
    save(agent="plant", source="${A}", retries=1)
    with agent(["A"], A="sqlite:///in.db"):
        job = run()
    assert (job.status, "did not take its job" in job.error) == ("queued", True)
    assert not any("trying again" in each for each in notices)


def test_an_agent_with_another_source_refuses_its_part(save, run, sql, agent, monkeypatch):
    def swapping(self, task, cancel):
        if task["call"] in ("stage", "extract"):
            self = TaskRunner(
                type(self.workspace)(Path("b"), environ={"A": "sqlite:///b.db"}), ["A"]
            )
        return perform(self, task, cancel)

    shutil.copy("in.db", "b.db")
    sql("b.db", "UPDATE t SET email = 'other'")
    perform = TaskRunner.perform
    monkeypatch.setattr(TaskRunner, "perform", swapping)
    save(agent="plant", source="${A}", retries=0)
    with agent(["A"], A="sqlite:///in.db"):
        assert "not the source that the run began with" in run().error
    assert sql("out.db", ROWS) == []


def test_an_agent_reads_each_arriving_file_once(save, run, sql, agent, cli, workspace):
    Path("drop").mkdir()
    Path("drop/a.csv").write_text("id,n\n1,1\n")
    options = "--option modified_column=at"
    save(agent="plant", source="${DROP}", defaults={"cursor": "at", "mode": "append", "to": "d"})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SETU_HOME", "agent")
        cli(f"connections add DROP 'drop/*.csv' {options}")
    with agent(["DROP"]):
        assert run().error is None
        Path("drop/b.csv").write_text("id,n\n2,2\n")
        os.utime("drop/b.csv", (0, 86_400))
        assert (run().error, run().error) == (None, None)
    assert sql("out.db", "SELECT id FROM d ORDER BY id") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("SRC", "sqlite:///b.db", "source is not the one"),
        ("OUT", "sqlite:///c.db", "destination is not the one"),
        ("SETU_MASK_KEY", "another", "mask key"),
    ],
)
def test_a_job_is_retried_only_where_it_makes_the_same_copy(
    workspace, save, work, sql, stop_midway, monkeypatch, variable, value, cause
):
    shutil.copy("in.db", "b.db")
    sql("b.db", "UPDATE t SET email = 'other'")
    for name, given in ("SRC", "sqlite:///in.db"), ("OUT", "sqlite:///out.db"):
        monkeypatch.setenv(name, given)
    monkeypatch.setenv("SETU_MASK_KEY", "one")
    monkeypatch.delenv("SETU_STAGING_URL")
    ends = {"source": "${SRC}", "destination": "${OUT}", "defaults": {"mode": "overwrite"}}
    save(**SMALL | ends, policy={"sensitive": {"email": "hash"}})
    stop_midway("postponed")
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv(variable, value)
        refused = work()
    assert (refused.status, cause in refused.error) == ("queued", True)
    assert work().status == "succeeded"
    assert sql("out.db", "SELECT count(DISTINCT email) FROM t") == [(100,)]


def test_a_wider_schema_does_not_extract_again(save, run, sql, agent, monkeypatch):
    def counting(self, task, cancel):
        calls.append(task["call"])
        return perform(self, task, cancel)

    rows = [{"id": n} for n in range(60)] + [{"id": 60, "late": "x"}, {"id": 61}]
    Path("in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    calls, perform, discovered = [], TaskRunner.perform, setu.ConfiguredSource.streams

    def narrow(self, *given):
        found = discovered(self, *given)
        if not isinstance(self, StagedSource):
            return found
        return [replace(each, schema=pa.schema([each.schema.field("id")])) for each in found]

    monkeypatch.setattr(TaskRunner, "perform", counting)
    monkeypatch.setattr(setu.ConfiguredSource, "streams", narrow)
    save(agent="plant", source="${A}", batch_rows=10)
    with agent(["A"], A="in.jsonl"):
        assert run().error is None
    assert sql("out.db", 'SELECT count(*), max(late) FROM "in"') == [(62, "x")]
    assert calls.count("stage") == 1


@pytest.mark.parametrize("status", ["cancelled", "postponed"])
def test_a_job_whose_append_a_later_run_has_made_does_nothing(
    save, cli, work, sql, stop_midway, status
):
    sql("out.db", "CREATE TABLE t (id INTEGER, email TEXT)")
    save(**SMALL)
    job = stop_midway(status)
    cli("run p")
    if status == "cancelled":
        assert "nothing to resume" in cli(f"jobs resume {job.id}", 2)
    else:
        assert work().status not in OPEN
    assert sql("out.db", ROWS) == sql("in.db", ROWS)


def test_an_agents_files_are_private_from_their_first_byte(workspace, monkeypatch):
    def take(server, route):
        Path("made").touch()
        raise setu.ConfigError("revoked")

    monkeypatch.setattr(service, "_post", take)
    with pytest.raises(setu.ConfigError, match="revoked"):
        service.run_agent(None, TaskRunner(workspace, []), threading.Event())
    assert stat.S_IMODE(Path("made").stat().st_mode) == 0o600


def test_an_agent_has_the_capabilities_of_its_source(workspace, save, agent, postgres_url):
    """But for capture, verify, `mask` and one snapshot, and those that it uses on its own side."""
    elsewhere = {"Source", "ChangeSource", "SnapshotMarker", "Interruptible", "RangeHasher"}
    elsewhere |= {"ConstraintDescriber", "SnapshotSource"}
    protocols = (getattr(setu, name) for name in set(setu.__all__) - elsewhere)
    protocols = [each for each in protocols if getattr(each, "_is_runtime_protocol", False)]
    save(agent="plant", source="${A}")
    queue.enqueue(workspace, "p", ME)
    job, pipeline = leases.claim(workspace.database, "test"), saved_definition(workspace, "p")
    with (
        agent(["A"], A=postgres_url),
        workspace.registry.source(postgres_url) as direct,
        open_endpoints(workspace, build(workspace, pipeline), job, threading.Event()) as (
            remote,
            _,
        ),
    ):
        has = [{p for p in protocols if s.capability(p)} for s in (direct, remote)]
    assert has[0] - has[1] == set()


def test_a_row_far_below_the_watermark_arrives_through_an_agent(save, run, sql, agent):
    sql("in.db", "INSERT INTO t SELECT id + 100 * n, email FROM t, (SELECT id AS n FROM t)")
    sql("in.db", "DELETE FROM t WHERE id = 5")
    save(agent="plant", source="${A}", defaults={"cursor": "id"})
    with agent(["A"], A="sqlite:///in.db"):
        run()
        sql("in.db", "INSERT INTO t VALUES (5, 'late')")
        assert run().error is None
    assert sql("out.db", ROWS) == sql("in.db", ROWS)


def test_a_policy_follows_a_view_through_an_agent(save, run, sql, agent):
    sql("in.db", "CREATE VIEW v AS SELECT id, email, email AS contact FROM t")
    save(agent="plant", source="${A}", streams={"v": {}}, policy={"sensitive": {"email": "hash"}})
    with agent(["A"], A="sqlite:///in.db"):
        assert "contact is made from email" in run().error


def test_an_agent_reads_a_parent_with_its_children(save, run, sql, agent, postgres_url):
    sql(
        postgres_url,
        "CREATE TABLE t (id int); CREATE TABLE u () INHERITS (t); CREATE TABLE v () INHERITS (t)",
        "INSERT INTO t VALUES (1); INSERT INTO u VALUES (2); INSERT INTO v VALUES (3)",
    )
    save(agent="plant", source="${A}", streams=["t", "!v"])
    with agent(["A"], A=postgres_url):
        assert run().error is None
    assert sql("out.db", "SELECT id FROM t ORDER BY id") == [(1,), (2,)]


def test_a_drop_folder_is_read_directly_and_never_through_an_agent(workspace, save, run, sql):
    Path("drop").mkdir()
    source = {"path": "drop/", "settle_seconds": 0}
    save(source=source, new_files=True, defaults={"to": "t"})
    for name, text in ("a.csv", "id\n1\n2\n"), ("b.csv", "id\n3\n4\n"):
        Path("drop", name).write_text(text)
        assert run().error is None
    assert sql("out.db", ROWS) == [(1,), (2,), (3,), (4,)]

    with pytest.raises(setu.ConfigError, match="cannot watch a drop folder"):
        save(agent="plant", source="${A}", new_files=True)
