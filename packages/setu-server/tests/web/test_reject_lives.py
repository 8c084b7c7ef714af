"""A rejected row is one row, from its run through every replay to its end."""

import pytest

TEXT = """\
source: people.csv
destination: out.db
defaults: {mode: upsert, key: id, cursor: id, steps: [validate: {required: [name]}]}
"""


@pytest.fixture
def run(operator, files, work):
    def running(named, unnamed, text=TEXT):
        write(files, named, unnamed)
        operator.put("/api/pipelines/p", json={"text": text})
        started = operator.post("/api/pipelines/p/runs").json()["id"]
        work()
        return started

    return running


def write(files, named, unnamed):
    lines = sorted([(n, f"name{n}") for n in named] + [(n, "") for n in unnamed])
    (files / "people.csv").write_text("id,name\n" + "".join(f"{n},{name}\n" for n, name in lines))


def open_rows(client, **query):
    return {
        int(e["row"]["id"]): e["id"]
        for e in client.get("/api/rejects", params=query).json()["items"]
    }


def test_rows_rejected_again_stay_with_their_own_runs(run, operator, files):
    first, second = run([0], [1, 2, 3]), run([0, 4], [1, 2, 3, 5, 6])
    write(files, [0, 1, 4, 6], [2, 3, 5])
    for _ in range(2):
        operator.post("/api/rejects/replay", json={"pipeline": "p"}).raise_for_status()
        assert list(open_rows(operator, run_id=first)) == [2, 3]
        assert list(open_rows(operator, run_id=second)) == [5]
    chosen = {"run_id": first, "ids": [open_rows(operator)[3], open_rows(operator)[5]]}
    assert operator.post("/api/rejects/discard", json=chosen).json() == {"rows": 1}

    totals = operator.get(f"/api/runs/{first}").json()["rejects"]
    assert totals == {"rows": 3, "open": 1, "landed": 1, "discarded": 1, "superseded": 0}
    listed = {e["run_id"]: e["open_rejects"] for e in operator.get("/api/runs").json()["items"]}
    assert (listed[first], listed[second], sum(listed.values())) == (1, 1, 2)
    assert operator.get("/api/overview").json()["rejects"] == 2


def test_a_replay_takes_only_the_rows_chosen(run, operator, files, sql):
    run([0], [1, 2, 3])
    [seen] = operator.get("/api/rejects/counts").json()["items"]
    run([0, 4], [1, 2, 3, 5])
    write(files, range(6), [])
    for chosen, landed in (
        ({"ids": []}, [0, 4]),
        ({"ids": [open_rows(operator)[2]]}, [0, 2, 4]),
        ({"through": seen["through"]}, [0, 1, 2, 3, 4]),
    ):
        operator.post("/api/rejects/replay", json={"pipeline": "p"} | chosen).raise_for_status()
        assert [n for (n,) in sql(files / "out.db", "SELECT id FROM people ORDER BY id")] == landed


def test_a_row_that_a_backfill_rejects_too_is_in_quarantine_once(run, operator, files, work):
    first = run([0, 2, 3], [1])
    write(files, [0, 3], [1, 2])
    window = {"start": "0", "end": "4", "window": "4"}
    operator.post("/api/pipelines/p/backfills", json=window).raise_for_status()
    work()
    found = operator.get("/api/rejects").json()["items"]
    assert [(e["row"]["id"], e["run_id"] == first) for e in found] == [("1", True), ("2", False)]


def test_a_run_that_fails_on_its_limit_counts_its_rejects(run, operator):
    failed = run([0], range(1, 20), TEXT + "max_rejects: 3")
    found = operator.get(f"/api/runs/{failed}").json()
    assert (found["status"], found["run"]["rows_written"]) == ("failed", 0)
    assert found["run"]["rows_quarantined"] == found["rejects"]["open"] == 19
    assert operator.get("/api/rejects/counts").json()["items"][0]["unfinished"] == 19


def test_a_search_finds_only_what_the_caller_is_shown(operator, holder, files, work):
    (files / "people.csv").write_text("id,name,note\n1,,apple\n2,,pear\n3,c,fig\n")
    text = TEXT.replace("]}]}", ", note]}, select: {columns: [id, name]}]}")
    operator.put("/api/pipelines/p", json={"text": text}).raise_for_status()
    operator.post("/api/pipelines/p/runs")
    work()
    assert list(open_rows(operator, search="PEAR required")) == [2]
    assert list(open_rows(operator, sort="-id")) == [2, 1]
    assert open_rows(holder("viewer"), search="pear") == {}
