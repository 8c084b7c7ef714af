"""Each row and each reject once, wherever the process stops."""

import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import setu
from setu_pipelines.runs import recorder
from setu_pipelines.store import rejects
from setu_pipelines.store.home import Store

BAD = list(range(10, 101, 10))
DYING = """
import os, signal, sys
import setu
from setu_pipelines.cli import main
from setu_pipelines.store import rejects

def counting(owner, name, die_at, number):
    real, calls = getattr(owner, name), []
    def call(*args, **kwargs):
        real(*args, **kwargs)
        calls.append(1)
        if len(calls) == die_at:
            os.kill(os.getpid(), number)
    setattr(owner, name, call)

counting(rejects, "keep", 3, int(sys.argv.pop(1)))
main()
"""


class Crash(BaseException):
    """Nothing handles it, as nothing handles a power cut."""


@pytest.fixture
def each_once(cli, sql):
    def check():
        ids = [row[0] for row in sql("out.db", "SELECT id FROM items ORDER BY id")]
        assert ids == [n for n in range(1, 101) if n not in BAD]
        kept = cli("rejects list --json").json["rejects"]
        assert sorted(int(each["row"]["id"]) for each in kept) == BAD
        assert all(each["confirmed"] for each in kept)
        sent = map(json.loads, Path("rejects.jsonl").read_text().splitlines())
        assert sorted(int(each["row"]["id"]) for each in sent) == BAD

    return check


def signalled(number, *arguments):
    command = [sys.executable, "-c", DYING, str(int(number)), *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_pipeline_killed_between_a_reject_and_its_commit_resumes(
    cli, checked, each_once, either_store
):
    checked()
    assert signalled(signal.SIGKILL, "run", "p.yaml").returncode == -signal.SIGKILL
    [dead] = cli("runs list --status interrupted --json").json["runs"]
    assert "unfinished" in cli("rejects replay", code=1).stderr
    done = cli(f"runs resume {dead['run_id']} --json").json
    assert (done["resumed"], done["rows_read"]) == (True, 60)
    each_once()
    [run] = cli("runs list --json").json["runs"]
    assert (run["status"], run["attempts"], run["rows_written"]) == ("succeeded", 2, 90)
    assert "nothing to resume" in cli(f"runs resume {run['run_id']}", code=2).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_exits_130_and_the_same_command_resumes(cli, checked, each_once, number):
    checked()
    stopped = signalled(number, "run", "p.yaml", "--json", "--max-rows-per-second=100")
    assert stopped.returncode == 130, stopped.stderr
    first, second = json.loads(stopped.stdout), cli("run p.yaml --json").json
    assert (first["status"], first["run_id"]) == ("cancelled", second["run_id"])
    assert first["rows_read"] + second["rows_read"] == 100
    each_once()


@pytest.mark.parametrize("mode", ["append", "overwrite", "upsert", "merge", "scd2"])
@pytest.mark.parametrize("after", [False, True], ids=["before", "after"])
@pytest.mark.parametrize("status", ["unfinished", "finished"])
def test_a_crash_at_the_state_mirror(
    cli, checked, each_once, observed, monkeypatch, mode, after, status
):
    checked(f"mode: {mode}")
    real, dead = Store.save_run, []

    def mirror(store, run):
        if dead or (run.streams[0]["state"] or {}).get("status") == status:
            if after and not dead:
                real(store, run)
            dead.append(True)
            raise Crash
        real(store, run)

    with monkeypatch.context() as patch:
        patch.setattr(recorder, "_SAVE_EVERY", 0)
        patch.setattr(Store, "save_run", mirror)
        with pytest.raises(Crash):
            observed(lambda event: None)
    assert cli("run p.yaml --json").json["rows_read"] == (80 if status == "unfinished" else 0)
    each_once()


@pytest.mark.parametrize("run_id", [None, "same"])
def test_rejects_of_a_run_that_committed_nothing_are_not_doubled(
    cli, checked, each_once, observed, run_id
):
    def crash(event):
        if isinstance(event, setu.Progress) and event.stream.rows_quarantined:
            raise Crash

    checked()
    with pytest.raises(Crash):
        observed(crash, run_id=run_id)
    cli("run p.yaml" + (f" --run-id {run_id}" if run_id else ""))
    cli(f"runs resume {cli('runs list --json').json['runs'][-1]['run_id']}", code=2)
    each_once()


def test_rejects_sent_by_a_failed_run_are_not_sent_again(cli, checked, each_once):
    checked()
    failed = cli("run p.yaml --max-rejects 5 --json", code=1)
    assert (failed.json["status"], "--max-rejects" in failed.json["error"]) == ("failed", True)
    assert len(Path("rejects.jsonl").read_text().splitlines()) == 6
    cli("run p.yaml")
    each_once()


def test_a_crash_after_rejects_were_sent_does_not_send_them_again(
    cli, checked, each_once, observed, monkeypatch
):
    real = rejects.change

    def change(database, wanted, **values):
        if "outbox" in values:
            raise Crash
        return real(database, wanted, **values)

    checked("cursor: version")
    with monkeypatch.context() as patch:
        patch.setattr(rejects, "change", change)
        with pytest.raises(Crash):
            observed(lambda event: None)
    cli("run p.yaml")
    each_once()


def test_a_failing_mirror_warns_and_the_rows_arrive(cli, checked, each_once, monkeypatch):
    def full(store, run):
        raise OSError("No space left on device")

    checked()
    monkeypatch.setattr(Store, "save_run", full)
    assert "history could not be saved" in cli("run p.yaml").stderr
    each_once()


def test_follow_sends_rejects_as_it_goes_and_keeps_every_pass_s(checked, observed, sql, cli):
    cancel, passes = threading.Event(), []

    def observe(event):
        if isinstance(event, setu.Progress) and event.stream.status == "succeeded":
            passes.append(len(Path("rejects.jsonl").read_text().splitlines()))
            sql("in.db", "INSERT OR IGNORE INTO items VALUES (101, -1, 101)")
            if len(passes) == 3:
                cancel.set()

    checked("cursor: version", top="poll_seconds: 0.01")
    assert observed(observe, follow=True, cancel=cancel).status == "cancelled"
    assert passes[0] > 0
    assert len(cli("rejects list --json").json["rejects"]) == 11
    assert len(Path("rejects.jsonl").read_text().splitlines()) == 11
