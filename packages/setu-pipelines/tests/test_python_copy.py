"""`setu.copy` with URLs and Python data: modes, failures, rejects and what it shows."""

import asyncio
import itertools
import os
import pickle
import signal
import sqlite3
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from traceback import extract_tb

import pyarrow as pa
import pytest

import setu
from setu_pipelines.python.keywords import reworded

DB = "sqlite:///out.db"
pytestmark = pytest.mark.usefixtures("folder")


def numbered(*ids, **more):
    return ({"id": n, **more} for n in ids)


@pytest.fixture
def ids(sql):
    return lambda table="t": [n for (n,) in sql("out.db", f"SELECT id FROM {table} ORDER BY id")]


def test_urls_paths_and_keywords_do_what_the_command_does(items, sql, cli):
    stats = setu.copy(
        "sqlite:///in.db",
        Path("out.csv"),
        stream="items",
        where="id > 97",
        select=["id", "amount"],
        limit=2,
        destination_options={"delimiter": ";"},
    )
    assert Path("out.csv").read_text().split() == ["id;amount", "98;98", "99;99"]
    [run] = cli("runs list --json").json["runs"]
    assert (run["run_id"], run["status"]) == (stats.run_id, "succeeded")


@pytest.mark.slow
def test_either_side_may_be_a_registrys_own_and_stays_open(items, ids):
    registry = setu.Registry.discover()
    with registry.source("sqlite:///in.db") as source, registry.sink(DB) as sink:
        setu.copy(source, DB, to="t", limit=2)
        setu.copy(numbered(3), sink, to="t", mode="append")
        setu.copy(source, sink, to="t", where="id = 4", mode="append")
        with pytest.raises(setu.ConfigError, match="as keywords"):
            setu.copy(source, DB, setu.Options())
    assert ids() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("append", [1, 2, 2, 3]), ("overwrite", [2, 3]), ("upsert", [1, 2, 3]), ("merge", [2, 3])],
)
@pytest.mark.slow
def test_a_second_call_with_other_rows(mode, expected, ids):
    key = None if mode == "append" else "id"
    for rows in (1, 2), (2, 3):
        setu.copy(numbered(*rows), DB, to="t", mode=mode, key=key)
    assert ids() == expected


def test_a_target_with_rows_is_refused_before_a_long_iterator_has_ended(ids):
    setu.copy(numbered(1), DB, to="t")
    with pytest.raises(setu.ConfigError, match='give mode="append", "overwrite" or "upsert"'):
        setu.copy(({"id": n} for n in itertools.count()), DB, to="t")
    assert ids() == [1]


def test_a_destination_that_cannot_be_reached_takes_no_row(ids):
    rows = numbered(1, 2)
    Path("bad.db").write_text("no database" * 100)
    with pytest.raises(setu.SetuError):
        setu.copy(rows, "sqlite:///bad.db", to="t")
    setu.copy(rows, DB, to="t")
    assert ids() == [1, 2]


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: map(dict, rows)])
def test_an_iterator_that_was_read_before_is_refused(wrap, ids):
    whole, half = wrap(numbered(1, 2)), wrap(numbered(*range(50_000)))
    setu.copy(whole, DB, to="t")
    with pytest.raises(setu.ConfigError, match="already has rows"):
        setu.copy(half, DB, to="t")
    for rows in whole, half:
        with pytest.raises(setu.ConfigError, match="has been read before"):
            setu.copy(rows, DB, to="t", mode="overwrite")
    assert ids() == [1, 2]


def test_a_limit_ends_an_endless_iterator_and_the_next_call_goes_on(ids):
    rows = ({"id": n} for n in itertools.count())
    for _ in range(2):
        setu.copy(rows, DB, to="t", mode="append", limit=3)
    assert ids() == [*range(6)]


def test_a_generators_error_is_its_own_and_nothing_is_written(ids):
    def t():
        yield from numbered(*range(3000))
        raise KeyError("page 4")

    setu.copy(numbered(1), DB, to="t")
    with pytest.raises(KeyError, match="page 4") as caught:
        setu.copy(t, DB, mode="overwrite")
    assert ids() == [1]
    assert len(extract_tb(caught.value.__traceback__)) <= 4


def test_a_retry_writes_every_row_from_one_pass_over_the_iterator(ids, monkeypatch):
    from setu.execute.commit import Load

    commit, faults = Load.commit, [setu.TransientError("lost")]

    def flaky(self, *arguments):
        if faults:
            raise faults.pop()
        commit(self, *arguments)

    monkeypatch.setattr(Load, "commit", flaky)
    monkeypatch.setattr("setu.execute.part.FinalizingWriter", type("Never", (), {}))
    monkeypatch.setattr("setu.execute.session.pause", lambda seconds, stopped: None)
    monkeypatch.setattr("setu_pipelines.python.spool.IN_MEMORY_BYTES", 1000)
    setu.copy(numbered(*range(3000)), DB, to="t")
    assert (ids(), faults) == ([*range(3000)], [])


@pytest.fixture
def die_after_commit(monkeypatch):
    """Makes a call that dies when its rows are committed, before its run is closed."""

    def die(*arguments):
        raise setu.FatalError("killed")

    def call(*arguments, **keywords):
        with monkeypatch.context() as patch:
            patch.setattr("setu.execute.job.JobRun.close", die)
            with pytest.raises(setu.FatalError, match="killed"):
                setu.copy(*arguments, **keywords)

    return call


def test_an_unfinished_append_is_finished_by_the_same_rows_and_refuses_others(
    die_after_commit, ids
):
    die_after_commit(numbered(1, 2), DB, to="t", mode="append")
    with pytest.raises(setu.ConfigError, match="not those of the unfinished run.*restart=True"):
        setu.copy(numbered(3), DB, to="t", mode="append")
    assert setu.copy(numbered(1, 2), DB, to="t", mode="append").resumed
    setu.copy(numbered(3), DB, to="t", mode="append")
    assert ids() == [1, 2, 3]


@pytest.mark.parametrize(("mode", "expected"), [("overwrite", [3]), ("upsert", [1, 2, 3])])
@pytest.mark.slow
def test_other_rows_take_the_place_of_an_unfinished_run(mode, expected, die_after_commit, ids):
    die_after_commit(numbered(1, 2), DB, to="t", mode=mode, key="id")
    setu.copy(numbered(3), DB, to="t", mode=mode, key="id")
    assert ids() == expected


def test_a_run_id_that_has_finished_appends_nothing(ids):
    calls = [setu.copy(numbered(1), DB, to="t", mode="append", run_id="a") for _ in range(2)]
    assert ([each.status for each in calls], ids()) == (["succeeded", "skipped"], [1])


@pytest.mark.slow
def test_no_rows_change_nothing_unless_they_overwrite(ids):
    setu.copy(numbered(1), DB, to="t", key="id", mode="upsert")
    setu.copy([], DB, to="t", key="id", mode="upsert", where="id > 0")
    with pytest.raises(setu.SetuError, match="allow_empty=True"):
        setu.copy([], DB, to="t", key="id", mode="merge")
    assert ids() == [1]
    setu.copy([], DB, to="t", mode="overwrite")
    assert ids() == []


def test_rejected_rows_raise_once_the_others_have_landed(ids, cli):
    rows = [{"id": 1, "v": "a"}, {"id": None, "v": "b"}, {"id": 3, "v": 1j}]
    with pytest.raises(setu.RejectedRowsError, match="2 rows are set aside") as caught:
        setu.copy(rows, DB, to="t", key="id", mode="upsert")
    stats = pickle.loads(pickle.dumps(caught.value)).stats
    assert (stats.status, ids()) == ("partial", [1])
    assert sorted(each.row["v"] for each in stats.rejects) == ["1j", "b"]
    assert "only such a call" in cli(f"rejects replay --run {stats.run_id}", 2).output

    setu.copy([], DB, to="t", key="id", mode="upsert")
    setu.copy([{"id": 3, "v": "mended"}], DB, to="t", key="id", mode="upsert")
    assert [each["row"]["v"] for each in cli("rejects list --json").json["rejects"]] == ["b"]


@pytest.mark.slow
def test_a_merge_deletes_nothing_while_a_record_cannot_be_read(ids):
    setu.copy(numbered(1, 2, 3), DB, to="t", key="id", mode="merge")
    rows = [{"id": 1}, {"id": 2, "v": 1j}]
    with pytest.raises(setu.RejectedRowsError, match="copy them again$"):
        setu.copy(rows, DB, to="t", key="id", mode="merge", max_rejects=1)
    assert ids() == [1, 2, 3]


def test_rejects_within_the_limit_are_in_the_result_and_its_html_is_escaped():
    rows = [{"id": 1, "<i>": 1}, {"id": None, "<i>": "<script>"}]
    stats = setu.copy(rows, DB, to="<b>", key="id", max_rejects=1)
    assert "1 row written" in repr(stats)
    assert "<script>" in repr(stats)
    html = stats._repr_html_()
    assert "&lt;script&gt;" in html
    assert not {"<script>", "<i>"} & {each + ">" for each in html.replace("<", "><").split(">")}
    assert html.count("<b>") == 1


@pytest.mark.slow
def test_a_masked_column_is_hidden_in_rejects_too(sql):
    rows = [{"id": 1, "mail": "a@b.c", "v": 1}, {"id": 2, "mail": "d@e.f", "v": 1j}]
    with pytest.raises(setu.RejectedRowsError) as caught:
        setu.copy(rows, DB, to="t", mask={"mail": "hash"})
    assert "d@e.f" not in f"{caught.value} {caught.value.stats.rejects}"
    assert "a@b.c" not in sql("out.db", "SELECT mail FROM t")[0]


def test_an_error_has_a_short_traceback_and_no_password():
    with pytest.raises(setu.ConfigError, match="cannot tell what kind") as caught:
        setu.copy([{"id": 1}], "nothing://me:hunter2@here/db", to="t")
    assert type(caught.value) is setu.ConfigError
    assert len(extract_tb(caught.value.__traceback__)) == 2
    assert caught.value.__suppress_context__
    assert "hunter2" not in str(caught.value)


async def later():
    yield {"id": 1}


@pytest.mark.parametrize(
    ("source", "keywords", "message"),
    [
        ([{"id": 1}], {"to": None}, "name the table.*to="),
        ([{"id": 1}], {"mod": "append"}, "did you mean 'mode'"),
        ([{"id": 1}], {"mode": "add"}, "^mode: input should be"),
        ([{"id": 1}], {"mode": "upsert"}, "give key=$"),
        ([{"id": 1}], {"key": {"id"}}, "key takes no set"),
        ([{"id": 1}], {"cdc": True}, "cdc= is for a source"),
        ({"id": [1]}, {}, "put it in a list"),
        ([(1, 2)], {}, "names no columns"),
        (["id"], {}, "gave str"),
        ([{}], {}, "no columns"),
        ([dict.fromkeys(range(5000))], {}, "more than 4,096 different keys"),
        (5, {}, "cannot copy from int"),
        (pa.chunked_array([[1]]), {}, "is no table"),
        (pa.table([[1], [2]], ["a", "a"]), {}, "two columns are named 'a'"),
        (later, {}, "asynchronous"),
        (lambda since: [], {}, "cursor="),
        (lambda one, two: [], {"cursor": "id"}, "its one argument"),
    ],
    ids=itertools.count(),
)
def test_a_wrong_call_says_what_to_do(source, keywords, message):
    with pytest.raises(setu.ConfigError, match=message):
        setu.copy(source, DB, **{"to": "t"} | keywords)


@pytest.mark.parametrize(
    ("said", "meant"),
    [
        (
            "add --full-refresh, or a --name of its own",
            "add full_refresh=True, or a name= of its own",
        ),
        ("add --source-option kind=KIND (a, b)", 'add source_options={"kind": "KIND"} (a, b)'),
        ("give --mode append or upsert, or stop", 'give mode="append" or "upsert", or stop'),
        (
            "`setu state set --stream a`; a--to --other",
            "`setu state set --stream a`; a--to --other",
        ),
    ],
)
def test_messages_name_keywords(said, meant):
    assert reworded(said) == meant


def test_a_generator_runs_on_the_callers_thread_inside_a_loop_or_off_the_main_one(items, ids):
    def call(start):
        with closing(sqlite3.connect("in.db")) as connection:
            connection.row_factory = sqlite3.Row
            rows = connection.execute("SELECT id FROM items WHERE id = ?", [start])
            setu.copy(rows, DB, to="t", mode="append")
            setu.copy(lambda since: rows.execute("SELECT 1 AS id"), DB, to="u", cursor="id")

    async def cell():
        call(1)

    asyncio.run(cell())
    with ThreadPoolExecutor() as pool:
        pool.submit(call, 2).result()
    assert (ids(), ids("u")) == ([1, 2], [1])


@pytest.mark.slow
def test_an_interrupt_stops_the_run_and_the_same_call_finishes_it(items, ids, cli):
    cancel = threading.Event()

    def interrupt(event):
        if isinstance(event, setu.Committed) and not cancel.is_set():
            os.kill(os.getpid(), signal.SIGINT)
            cancel.wait()

    keywords = {"batch_rows": 10, "commit_seconds": 0, "to": "t"}
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            setu.copy("sqlite:///in.db", DB, observe=interrupt, cancel=cancel, **keywords)
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert cli("runs list --json").json["runs"][0]["status"] == "cancelled"
    assert setu.copy("sqlite:///in.db", DB, **keywords).resumed
    assert ids() == [*range(1, 101)]


def test_cancelling_while_rows_are_gathered_writes_nothing():
    cancel = threading.Event()
    rows = ({"id": n, "stop": n == 2000 and cancel.set()} for n in itertools.count())
    assert setu.copy(rows, "out.csv", cancel=cancel).status == "cancelled"
    assert not Path("out.csv").exists()


@pytest.mark.slow
def test_wide_rows_are_not_all_held_in_memory(monkeypatch):
    monkeypatch.setattr("setu_pipelines.python.spool.IN_MEMORY_BYTES", 1 << 18)
    monkeypatch.setattr("setu_pipelines.python.records._MOST_BYTES", 1 << 18)
    peaks, before = [], pa.total_allocated_bytes()

    def rows():
        tracemalloc.start()
        try:
            yield from ({"blob": os.urandom(20_000)} for _ in range(1000))
            peaks.append(tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes() - before)
        finally:
            tracemalloc.stop()

    assert setu.copy(rows, DB).rows_written == 1000
    assert peaks[0] < 5_000_000
