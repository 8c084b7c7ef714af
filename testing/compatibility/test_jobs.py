"""Taps, functions, drop folders, child tables and migrations go on from a release's state."""

import json
from functools import partial

import pyarrow as pa
import pytest

import setu
from compatibility import jobs
from compatibility.folders import sql, thaw
from setu_server.worker.staging.encryption import BatchCipher


@pytest.fixture
def opened(release, folder, request, monkeypatch):
    """Opens the test's fixture after an optional edit, and gives a way to query its target."""
    monkeypatch.setenv("SETU_HOME", str(folder / "home"))
    [name] = request.node.get_closest_marker("fixture_of").args

    def opening(*edit):
        thaw(release / name, folder, edit=edit)
        return partial(sql, folder / "out.db")

    return opening


@pytest.mark.fixture_of("singer")
def test_a_tap_is_given_its_state_and_its_rows_keep_their_version(opened, folder):
    rows = opened()
    assert jobs.copy_tap(folder, last=5).rows_read == 2
    assert rows("SELECT id FROM items") == [(1,), (2,), (3,), (4,), (5,)]


@pytest.mark.fixture_of("singer")
def test_a_newer_state_of_a_tap_is_refused(opened, folder):
    opened(r'("version":7},)1', r"\g<1>99")
    with pytest.raises(setu.FatalError, match="newer Setu"):
        jobs.copy_tap(folder, last=5)


@pytest.mark.fixture_of("function")
def test_a_function_is_given_its_watermark_and_keeps_its_columns(opened, folder):
    rows = opened()
    assert jobs.copy_function(folder, [{"id": 3}]) == [2]
    assert rows("SELECT id, note FROM items") == [(1, "a"), (2, "b"), (3, None)]


@pytest.mark.fixture_of("function")
def test_a_newer_list_of_a_function_s_columns_is_refused(opened, folder):
    opened(r'"memo":{"version":\d+', '"memo":{"version":99')
    with pytest.raises(setu.ConfigError, match="newer Setu"):
        jobs.copy_function(folder)


@pytest.mark.fixture_of("drop-folder")
def test_a_drop_folder_knows_a_loaded_file_under_another_name(opened, folder):
    rows = opened()
    (folder / "drop/a.csv").rename(folder / "drop/renamed.csv")
    assert jobs.copy_drop_folder(folder, [("b.csv", "id\n3\n")]).rows_written == 1
    assert rows("SELECT id, note FROM items") == [(1, "a"), (2, "b"), (3, None)]


@pytest.mark.fixture_of("drop-folder")
def test_a_newer_list_of_loaded_files_is_refused(opened, folder):
    opened(r'{"version":\d+,"files"', '{"version":99,"files"')
    with pytest.raises(setu.FatalError, match="newer Setu"):
        jobs.copy_drop_folder(folder)


@pytest.mark.fixture_of("nested")
def test_child_tables_are_found_and_a_changed_document_replaces_its_children(opened, folder):
    rows, tables = opened(), "SELECT name FROM sqlite_master WHERE type = 'table' ORDER BY 1"
    before = rows(tables)
    jobs.copy_nested(folder, [{"id": 1, "items": [{"sku": "c"}]}, jobs.ORDERS[1]])
    assert rows(tables) == before
    assert rows("SELECT id, address__city FROM keyed") == [(1, None), (2, "Oslo")]
    assert rows("SELECT _parent_id, sku FROM keyed__items ORDER BY 1") == [(1, "c"), (2, "b")]
    assert rows("SELECT _parent_id, value FROM keyed__items__taxes") == [(2, 25)]
    linked = "keyless JOIN keyless__items ON _setu_parent = _setu_id"
    assert rows(f"SELECT id, sku FROM {linked} ORDER BY 2") == [
        (1, "a"),
        (2, "b"),
        (2, "b"),
        (1, "c"),
    ]
    halves = "SELECT count(DISTINCT substr(_setu_id, 1, 16)) FROM keyless WHERE id = 2"
    assert rows(halves) == [(1,)]


@pytest.mark.fixture_of("masks")
def test_masks_give_the_same_values(opened, folder):
    rows = opened()
    jobs.copy_masked(folder, to="now")
    [earlier] = rows("SELECT * FROM earlier")
    assert rows("SELECT * FROM now") == [earlier]
    assert not set(map(str, earlier)) & set(map(str, jobs.PERSON.values()))


@pytest.mark.fixture_of("lake-types")
@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_a_lake_table_gives_its_original_types_back(opened, folder, kind):
    opened()
    found = pa.table(setu.read(jobs.lake(folder, kind), "unusual"))
    assert found.schema.types == jobs.UNUSUAL.schema.types
    assert found.to_pylist() == jobs.UNUSUAL.to_pylist()


@pytest.mark.fixture_of("migration")
def test_an_interrupted_migration_is_finished(opened, folder):
    rows = opened()
    result = jobs.migrate(folder)
    assert (result.stage, result.status) == ("copying", "equal")
    assert rows("SELECT * FROM orders") == [(1, 1), (2, 1), (3, 2)]
    assert rows("SELECT name FROM pragma_index_info('orders_user')") == [("user_id",)]


@pytest.mark.fixture_of("staged-batch")
def test_an_encrypted_batch_opens(release):
    stored = json.loads((release / "staged-batch/batch.json").read_text())
    cipher = BatchCipher(jobs.JOB_KEY)
    cells = {name: bytes.fromhex(value) for name, value in stored["cells"].items()}
    assert cipher.unpack(cells) == jobs.STAGED
    assert cipher.reveal(setu.Position(**stored["position"])) == jobs.STAGED.position
