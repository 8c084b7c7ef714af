"""Runs go on from what earlier releases left in a destination."""

from datetime import timedelta

import pytest

import setu
from compatibility import scenes
from compatibility.conftest import cases
from compatibility.destinations import DESTINATIONS
from compatibility.folders import sql, thaw
from compatibility.scenes import IDS
from testbed import mongodb


@pytest.fixture
def opened(release, folder, request):
    """A destination with the fixture's interrupted runs, after an optional edit to its files."""

    def opening(name, old=None, new=None):
        kind, url = DESTINATIONS[name], None
        if kind.server:
            database = kind.server.database(request.getfixturevalue(f"{name}_server"))
            url = database.__enter__()
            request.addfinalizer(lambda: database.__exit__(None, None, None))
        destination = kind(folder, url)
        thaw(release / name, folder, scenes.destination_places(destination), old and (old, new))
        destination.restore()
        return destination

    return opening


@pytest.mark.parametrize(("release", "name"), cases(DESTINATIONS))
def test_interrupted_runs_resume_with_each_row_once(release, opened, folder, name, monkeypatch):
    # An overwrite that was interrupted long ago would start afresh, and use none of its state.
    monkeypatch.setattr("setu.plan.resume._SHORT_PAUSE", timedelta.max)
    destination = opened(name)
    short_ledger = release.name == "0.1.0"  # it has only the rows that tie with the watermark
    for to, left in ("begun", 6), ("swapped", 6), ("tail", 3 if short_ledger else 4):
        stats = scenes.copy_events(destination, to)
        assert (stats.resumed, stats.rows_read, destination.ids(to)) == (True, left, IDS)

    scenes.add_events(folder, {11: 4})  # a tie with the watermark
    assert scenes.copy_events(destination, "tail").rows_written == 1
    scenes.add_events(folder, {12: 1})  # and a late row
    if short_ledger:
        with pytest.raises(setu.ConfigError, match="appeared far below"):
            scenes.copy_events(destination, "tail")
        assert destination.ids("tail") == [*IDS, 11]
    else:
        scenes.copy_events(destination, "tail")
        assert destination.ids("tail") == [*IDS, 11, 12]


def test_a_first_load_gets_its_primary_key_when_it_is_resumed(opened):
    destination, keys = opened("postgres"), "SELECT 1 FROM pg_indexes WHERE tablename = 'begun'"
    assert destination.rows(keys) == []
    scenes.copy_events(destination, "begun")
    assert destination.rows(keys) == [(1,)]


def test_a_collection_keeps_the_columns_that_were_written(opened):
    url = opened("mongodb").url
    with scenes.REGISTRY.source(url) as source:
        assert setu.is_text(source.streams(["tail"])[0].schema.field("absent").type)
    with mongodb.connect(url) as client:
        columns = {"_id": {"$regex": "^columns/"}}
        client.get_database()["_setu_state"].update_many(columns, {"$set": {"version": 99}})
    with scenes.REGISTRY.source(url) as source, pytest.raises(setu.FatalError, match="newer Setu"):
        source.streams(["tail"])


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("sqlite", r'"format":\d+', '"format":99'),
        ("sqlite", r"(_setu_scopes\" VALUES\('\w+',)\d+", r"\g<1>99"),
        ("files", r'^{"version":\d+', '{"version":99'),
        ("mongodb", r'("version": {\s+"\$numberInt": )"\d+"(?=\s+},\s+"writes")', r'\1"99"'),
        ("clickhouse", r"checkpoints \(v\d+\)", "checkpoints (v99)"),
    ],
    ids=["entries", "tables", "files", "mongodb", "clickhouse"],
)
def test_a_newer_checkpoint_is_refused_and_no_row_is_touched(opened, name, old, new):
    destination = opened(name, old, new)
    before = destination.ids("tail")
    with pytest.raises(setu.FatalError, match="newer Setu"):
        scenes.copy_events(destination, "tail")
    assert destination.ids("tail") == before


@pytest.mark.parametrize(("release", "name"), cases(["delta", "iceberg"]))
def test_a_lake_with_a_newer_checkpoint_is_refused(opened, name):
    destination = opened(name, r'^{"version":\d+', '{"version":99')
    with pytest.raises(setu.FatalError, match="newer Setu"):
        scenes.copy_events(destination, "tail")
    assert destination.ids("tail") == [1, 2, 9, 10]


@pytest.mark.parametrize(("release", "name"), cases(["duckdb"]))
def test_a_key_in_a_table_s_comment_is_found(opened, name):
    with scenes.REGISTRY.source(opened(name).endpoint()) as source:
        assert source.streams(["swapped"])[0].key == ("id",)


def test_the_ledger_still_knows_rows_that_have_no_key(release, folder):
    thaw(release / "ledger", folder)
    scenes.add_events(folder, {4: 2, 5: 1})
    new = [(4,)] if release.name == "0.1.0" else [(4,), (5,)]  # whose ledger ends at the ties
    assert scenes.copy_keyless(folder).rows_written == len(new)
    assert sql(folder / "out.db", "SELECT id FROM events ORDER BY id") == [(1,), (2,), (3,), *new]


def test_a_copy_of_files_resumes_and_a_cursor_knows_the_files_it_read(release, folder):
    scenes.make_files(folder)
    thaw(release / "file-runs", folder, scenes.file_places(folder))
    assert scenes.copy_files(folder, "whole").rows_read == 6
    assert sql(folder / "out.db", "SELECT id FROM whole") == [(id,) for id in IDS]

    scenes.add_file(folder, "late.csv", [11], 1_600_000_000)
    assert scenes.copy_files(folder, "arrived").rows_read == 1
    assert sql(folder / "out.db", "SELECT id FROM arrived") == [(id,) for id in [*IDS, 11]]


def test_a_newer_list_of_files_is_refused(release, folder):
    scenes.make_files(folder)
    newer = r'"memo":{"version":\d+', '"memo":{"version":99'
    thaw(release / "file-runs", folder, scenes.file_places(folder), newer)
    with pytest.raises(setu.FatalError, match="newer Setu"):
        scenes.copy_files(folder, "arrived")


def test_a_change_capture_goes_on_from_its_place_in_the_log(release, folder):
    thaw(release / "capture", folder)
    assert scenes.capture(folder, [2, 3, 4]).rows_written == 1
    assert sql(folder / "out.db", "SELECT id FROM log") == [(1,), (2,), (3,), (4,)]


def test_a_database_s_part_in_a_scope_is_its_url_without_the_password():
    with scenes.REGISTRY.source("postgresql://app:secret@db.invalid/shop") as source:
        assert source.identity == "postgres postgresql://app:***@db.invalid/shop"
