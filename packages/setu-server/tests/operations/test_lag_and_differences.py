import pytest

from setu_pipelines.host import Sample
from setu_server.store import differences
from setu_server.store.lag import KEPT_SECONDS, lag_history, record_lag

pytestmark = pytest.mark.parametrize("workspace", ["sqlite", "postgres"], indirect=True)


def test_the_history_of_lag_has_the_worst_of_each_step_and_forgets_the_old(workspace):
    database, now = workspace.database, 1_800_000_000
    for ago, seconds in (KEPT_SECONDS + 60, 1), (39, 2), (30, 9), (21, 3), (10, 4):
        record_lag(database, "p", now - ago, seconds, seconds << 32)
    points = lag_history(database, "p", now, 3600)
    assert [(each.seconds, each.retained_bytes >> 32) for each in points] == [(9, 9), (4, 4)]
    assert [each.seconds for each in lag_history(database, "p", now, 2 * KEPT_SECONDS)] == [9]


def test_differences_are_kept_up_to_a_limit_and_go_with_their_job(workspace, monkeypatch):
    monkeypatch.setattr(differences, "MOST_KEPT", 5)
    monkeypatch.setattr(differences, "_CHUNK", 2)
    database, kept = workspace.database, 0
    for stream in "abc":
        samples = (Sample("missing", {"id": f"{n}\0"}) for n in range(3))
        kept = differences.keep_differences(database, "v", kept, stream, samples)
    found = [
        each["stream"] + sample["key"]["id"]
        for each in differences.read_differences(database, "v")
        for sample in each["samples"]
    ]
    assert (kept, found) == (5, ["a0\0", "a1\0", "a2\0", "b0\0", "b1\0"])
    differences.forget_differences(database)
    assert list(differences.read_differences(database, "v")) == []
