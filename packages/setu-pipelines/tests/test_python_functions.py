"""A function that takes the watermark."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial

import pytest

import setu
from setu_pipelines.python.labels import function_label

DB = "sqlite:///out.db"
pytestmark = pytest.mark.usefixtures("folder")


class Api:
    def __init__(self, cursor="at"):
        self.rows, self.asked, self.cursor = [], [], cursor

    def t(self, since):
        self.asked.append(since)
        return (dict(row) for row in self.rows if since is None or row[self.cursor] >= since)

    def copy(self, *rows, place=DB, **keywords):
        self.rows += rows
        return setu.copy(self.t, place, cursor=self.cursor, **keywords)


@pytest.fixture
def api():
    return Api()


@pytest.fixture
def ids(sql):
    return lambda: [n for (n,) in sql("out.db", "SELECT id FROM t ORDER BY id")]


def test_it_is_called_once_a_run_and_a_row_that_ties_arrives_once(api, ids):
    api.copy(where="id > 0")
    api.copy({"id": 1, "at": 10}, {"id": 2, "at": 20}, where="id > 0")
    api.copy({"id": 3, "at": 20}, {"id": 4, "at": 30}, where="id > 0")
    assert api.copy(where="id > 0").rows_written == 0
    assert (api.asked, ids()) == ([None, None, 20, 30], [1, 2, 3, 4])


@pytest.mark.slow
def test_a_function_that_gives_nothing_new_keeps_the_watermark(ids):
    asked = []

    def t(since):
        asked.append(since)
        return [row for row in rows if since is None or row["id"] > since]

    for count in 1, 1, 1, 2:
        rows = [{"id": n} for n in range(count)]
        setu.copy(t, DB, cursor="id")
    assert (asked, ids()) == ([None, 0, 0, 0], [0, 1])


AT = datetime(2024, 5, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("value", "lookback", "given"),
    [
        (AT, None, AT - timedelta(minutes=5)),
        (AT, timedelta(hours=30), AT - timedelta(hours=30)),
        (AT.replace(tzinfo=None), 0, AT.replace(tzinfo=None)),
        (Decimal("1.50"), None, Decimal("1.50")),
        ("007", None, "007"),
    ],
    ids=str,
)
@pytest.mark.slow
def test_the_watermark_comes_in_the_cursors_own_type(api, value, lookback, given):
    api.copy({"id": 1, "at": value}, lookback=lookback)
    api.copy(lookback=lookback)
    assert (api.asked, type(api.asked[1])) == ([None, given], type(given))


@pytest.mark.slow
def test_a_time_in_the_future_hides_no_later_row(api, ids):
    api.copy({"id": 1, "at": datetime.now(UTC) + timedelta(days=1)})
    api.copy({"id": 2, "at": datetime.now(UTC)})
    assert ids() == [1, 2]


def test_later_runs_upsert_add_columns_and_widen(api, sql):
    api.copy({"id": 1, "at": 1, "v": 1, "gone": "x"}, {"id": 2, "at": 2, "v": 2}, key="id")
    api.rows.clear()
    api.copy({"id": 1, "at": 3, "v": 2**70, "new": "y"}, key="id")
    found = sql("out.db", "SELECT id, cast(v AS text), gone, new FROM t ORDER BY id")
    assert found == [(1, str(2**70), None, "y"), (2, "2", None, None)]


@pytest.mark.parametrize("loss", ["DROP TABLE t", "DELETE FROM t"])
def test_it_is_asked_for_everything_when_the_target_has_lost_its_rows(api, sql, ids, loss):
    api.copy({"id": 1, "at": 1}, {"id": 2, "at": 2}, key="id")
    sql("out.db", loss)
    api.copy(key="id")
    assert (api.asked, ids()) == ([None, None], [1, 2])


@pytest.mark.slow
def test_a_full_refresh_forgets_the_watermark_even_with_no_rows(api, ids):
    api.copy({"id": 1, "at": 5})
    api.rows.clear()
    api.copy(full_refresh=True)
    assert ids() == []
    api.copy({"id": 2, "at": 1})
    assert (api.asked, ids()) == ([None, None, None], [2])


@pytest.mark.slow
def test_its_error_moves_no_watermark(api, ids, cli):
    api.copy({"id": 1, "at": 1})
    with pytest.raises(KeyError, match="at"):
        api.copy({"id": 2, "at": 2}, {"id": 3})
    assert cli("runs list --json").json["runs"][0]["status"] == "failed"
    api.rows.pop()
    api.copy()
    assert (api.asked, ids()) == ([None, 1, 1], [1, 2])


@pytest.mark.slow
def test_a_cursor_of_another_kind_stops_the_run(ids):
    def t(since):
        return [{"id": 1 if since is None else "x"}]

    setu.copy(t, DB, cursor="id")
    with pytest.raises(setu.ConfigError, match="the cursor id was bigint"):
        setu.copy(t, DB, cursor="id")
    assert ids() == [1]


def test_another_function_does_not_get_the_watermark(ids):
    def t(first, since):
        return [{"id": first}]

    setu.copy(partial(t, 9), DB, cursor="id", key="id")
    for other in partial(t, 1), lambda since: t(1, since):
        with pytest.raises(setu.ConfigError, match="is not the function.* name= .*again$"):
            setu.copy(other, DB, to="t", cursor="id", key="id")
    setu.copy(partial(t, 1), DB, cursor="id", key="id", name="low")
    assert ids() == [1, 9]


class Client:
    def __init__(self, region, token):
        self.region, self.token, self.calls, self.rows = region, token, 0, []

    def fetch(self, since):
        self.calls += 1
        self.rows.append(since)
        return [{"id": len(self.region)}]

    __call__ = fetch


def closure(region, token):
    calls = 0

    def fetch(since):
        nonlocal calls
        calls += 1
        return Client(region, token).fetch(since)

    return fetch


def lambda_of(text, **known):
    return eval(f"lambda since: {text}", known | {"Client": Client})


@pytest.mark.parametrize(
    "make",
    [
        closure,
        Client,
        lambda region, token: Client(region, token).fetch,
        lambda region, token: partial(Client.fetch, Client(region, token)),
        lambda region, token: lambda since, r=region: Client(r, token)(since),
        lambda region, token: lambda_of(f"Client({region!r}, token)(since)", token=token),
        lambda region, token: lambda_of("Client(r, token)(since)", r=region, token=token),
        lambda region, token: lambda_of("c.fetch(since)", c=Client(region, token)),
        lambda region, token: lambda_of(f"{region}(since)", **{region: print}),
    ],
)
def test_a_function_is_known_by_what_it_is_bound_to_but_for_tokens_and_counts(make):
    first = make("eu", "old")
    label = function_label(first)
    first(None)
    assert function_label(first) == label == function_label(make("eu", "new"))
    assert function_label(make("us", "old")) != label


def test_a_second_closure_stops_before_it_skips_its_rows(ids):
    setu.copy(closure("europe", ""), DB, to="t", cursor="id", key="id")
    with pytest.raises(setu.ConfigError, match="is not the function"):
        setu.copy(closure("us", ""), DB, to="t", cursor="id", key="id")
    setu.copy(closure("us", ""), DB, to="t", cursor="id", key="id", name="us")
    assert ids() == [2, 6]


@pytest.mark.slow
def test_a_file_keeps_the_watermark_too(api):
    api.copy({"id": 1, "at": 1}, place="out.parquet", mode="append")
    api.copy({"id": 2, "at": 2}, place="out.parquet", mode="append")
    assert api.asked == [None, 1]
    assert setu.read("out*.parquet").read_all()["id"].sort().to_pylist() == [1, 2]


@pytest.mark.slow
def test_a_rejected_row_is_owed_until_it_is_discarded(api, cli):
    with pytest.raises(setu.RejectedRowsError) as first:
        api.copy({"id": None, "at": 1}, {"id": 2, "at": 2}, key="id")
    discard = f"rejects discard --run {first.value.stats.run_id}"
    with pytest.raises(setu.RejectedRowsError, match=discard):
        api.copy(key="id")
    cli(discard)
    assert api.copy(key="id").status == "succeeded"
