"""A watermark belongs to the login and the request that it was read with."""

import sqlite3
from contextlib import closing

import pytest

import setu

ITEMS = {"key": "id", "cursor": {"column": "id", "param": "since"}}
WAYS = {
    "bearer": lambda who: {"auth": {"type": "bearer", "token": who}},
    "basic": lambda who: {"auth": {"type": "basic", "username": "api", "password": who}},
    "header": lambda who: {"headers": {"X-Tenant": who}},
    "parameter": lambda who: {"params": {"shop": who}},
    "stream's parameter": lambda who: {"stream": ITEMS | {"params": {"shop": who}}},
}


@pytest.fixture
def copy(api, tmp_path):
    """Has the API hold these ids, copies them, and gives those in the target."""

    def run(ids, mode=None, stream=ITEMS, **options):
        api.routes["/items"] = lambda request: [
            {"id": n} for n in ids if n >= int(request.query.get("since", 0))
        ]
        sink = api.registry.sink(f"sqlite:///{tmp_path}/out.db")
        with api.source(stream, **options) as source, sink:
            setu.copy(source, sink, setu.Options(cursor="id", mode=mode), setu.Host())
        with closing(sqlite3.connect(tmp_path / "out.db")) as database:
            return [n for (n,) in database.execute("SELECT id FROM items ORDER BY id")]

    return run


@pytest.mark.parametrize("way", WAYS)
def test_a_second_account_has_all_its_rows_upserted(copy, way, tmp_path):
    copy([8, 9], **WAYS[way]("first-account"))
    assert copy([1, 2], **WAYS[way]("second-account")) == [1, 2, 8, 9]
    assert not any(b"-account" in each.read_bytes() for each in tmp_path.glob("out.db*"))


def test_an_append_stops_at_another_token(copy):
    copy([9], "append", **WAYS["bearer"]("old"))
    with pytest.raises(setu.ConfigError, match="login or settings changed.*set --watermark 9"):
        copy([1], "append", **WAYS["bearer"]("new"))
    assert copy([9, 10], "append", **WAYS["bearer"]("old")) == [9, 10]


def test_a_named_account_may_have_a_new_token(copy):
    copy([9], "append", account="ours", **WAYS["bearer"]("old"))
    assert copy([9, 10], "append", account="ours", **WAYS["bearer"]("new")) == [9, 10]


def test_the_start_of_the_first_run_may_be_dropped(copy):
    copy([1, 9], "append", ITEMS | {"params": {"since": 5}})
    assert copy([1, 9, 10], "append") == [9, 10]
