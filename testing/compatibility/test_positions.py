"""Sources read on from the positions that earlier releases saved."""

import json
from contextlib import closing
from dataclasses import replace
from itertools import takewhile
from secrets import token_hex

import pytest

import setu
from compatibility import scenes
from compatibility.folders import sql, thaw


@pytest.fixture
def saved(release, tmp_path):
    thaw(release / "positions", tmp_path)
    found = json.loads((tmp_path / "positions.json").read_text())
    return {kind: setu.Position(**position) for kind, position in found.items()}


def ids(batches):
    return [id for batch in batches for id in batch.data["id"].to_pylist()]


@pytest.mark.parametrize("kind", scenes.SOURCES)
def test_a_source_reads_on_from_a_position_and_refuses_a_newer_one(saved, tmp_path, request, kind):
    url = request.getfixturevalue(f"{kind}_url") if kind in scenes.LOGS else None
    with scenes.source_of(kind, tmp_path, url) as source:
        rest = setu.ReadRequest(stream=source.streams()[0], position=saved[kind])
        assert ids(source.plugin.read(rest)) == scenes.IDS[4:]
        with pytest.raises(setu.SetuError, match=r"newer Setu|another version of Setu"):
            ids(source.plugin.read(replace(rest, position=replace(saved[kind], version=99))))


@pytest.mark.parametrize("kind", scenes.LOGS)
def test_a_log_is_read_from_a_position_of_the_saved_form(saved, tmp_path, request, kind):
    """A position belongs to one server's log, so the fixture's fields get this server's values."""
    url, old = request.getfixturevalue(f"{kind}_url"), saved[f"{kind} log"]
    with scenes.source_of(kind, tmp_path, url) as source:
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


def test_a_staged_blob_loads_with_its_key(saved, tmp_path):
    scenes.copy(scenes.file_endpoint("blob", tmp_path), f"sqlite:///{tmp_path}/out.db")
    assert sql(tmp_path / "out.db", "SELECT id FROM items") == [(id,) for id in scenes.IDS]
    assert sql(tmp_path / "out.db", "SELECT name FROM pragma_table_info('items') WHERE pk") == [
        ("id",)
    ]
