"""Sources read on from the positions that earlier releases saved."""

import json
from contextlib import closing
from dataclasses import replace
from itertools import takewhile
from secrets import token_hex

import psycopg
import pytest

import setu
from compatibility import scenes
from compatibility.conftest import cases
from compatibility.folders import sql, thaw


@pytest.fixture
def saved(release, folder):
    thaw(release / "positions", folder)
    found = json.loads((folder / "positions.json").read_text())
    return {kind: setu.Position(**position) for kind, position in found.items()}


def has_position(release, kind):
    return kind in json.loads((release / "positions/positions.json").read_text())


def ids(batches):
    return [id for batch in batches for id in batch.data["id"].to_pylist()]


@pytest.mark.parametrize(("release", "kind"), cases(scenes.SOURCES, has_position))
def test_a_source_reads_on_from_a_position_and_refuses_a_newer_one(saved, folder, request, kind):
    url = request.getfixturevalue(f"{kind}_url") if kind in scenes.LOGS else None
    with scenes.source_of(kind, folder, url) as source:
        rest = setu.ReadRequest(stream=source.streams()[0], position=saved[kind])
        assert ids(source.plugin.read(rest)) == scenes.IDS[4:]
        with pytest.raises(setu.SetuError, match=r"newer Setu|another version of Setu"):
            ids(source.plugin.read(replace(rest, position=replace(saved[kind], version=99))))


@pytest.mark.parametrize("kind", scenes.LOGS)
def test_a_log_is_read_from_a_position_of_the_saved_form(saved, folder, request, kind):
    """A position belongs to one server's log, so the fixture's fields get this server's values."""
    url, old = request.getfixturevalue(f"{kind}_url"), saved[f"{kind} log"]
    with scenes.source_of(kind, folder, url) as source:
        changes = setu.ChangeRequest(name=token_hex(12), streams=tuple(source.streams()))
        now = source.plugin.start_changes(changes).value
        value = old.value.copy()
        for key in value if isinstance(value, dict) else range(len(value)):
            value[key] = type(value[key])(now[key])
        changes = replace(changes, position=replace(old, value=value))
        scenes.seed(kind, url, [11], create=False)
        with closing(source.plugin.read_changes(changes)) as log:
            read = list(takewhile(lambda each: not getattr(each, "caught_up", False), log))
        assert ids(each for each in read if isinstance(each, setu.Batch))[-1:] == [11]
        with pytest.raises(setu.SetuError, match=r"newer Setu|another version of Setu"):
            next(source.plugin.read_changes(replace(changes, position=replace(old, version=99))))


@pytest.mark.fixture_of("open-transaction")
def test_a_watermark_that_waited_for_a_transaction_moves_on(release, folder, postgres_url):
    """Another transaction is open now, so only the saved mark is safe."""
    memo = json.loads((release / "open-transaction/memo.json").read_text())
    memo["marks"] = [[mark, [f"ended {name}" for name in names]] for mark, names in memo["marks"]]
    with scenes.source_of("postgres", folder, postgres_url) as source:
        scenes.seed("postgres", postgres_url, [11], create=False)
        [stream] = source.streams()
        with psycopg.connect(postgres_url) as other:
            other.execute("INSERT INTO items VALUES (0)")
            assert source.plugin.horizon(stream, scenes.WHOLE, memo).settled.as_py() == 10
        with pytest.raises(setu.FatalError, match="newer Setu"):
            source.plugin.horizon(stream, scenes.WHOLE, memo | {"version": 99})


@pytest.mark.parametrize("kind", ["blob", "parquet"])
def test_a_staged_blob_and_a_parquet_file_load_with_their_key(saved, folder, kind):
    scenes.copy(scenes.file_endpoint(kind, folder), f"sqlite:///{folder}/out.db")
    assert sql(folder / "out.db", "SELECT id FROM items") == [(id,) for id in scenes.IDS]
    assert sql(folder / "out.db", "SELECT name FROM pragma_table_info('items') WHERE pk") == [
        ("id",)
    ]
