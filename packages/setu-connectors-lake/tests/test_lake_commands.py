"""The commands, from a database to a lake."""

import shlex

import pytest
from click.testing import CliRunner
from deltalake import DeltaTable

from setu_pipelines.cli import main


def command(line, code=0):
    result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def test_verify_finds_and_repairs_differences(lake, tmp_path, sql):
    source = tmp_path / "in.db"
    sql(source, "CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT)")
    sql(source, "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    ends = f"{source} {lake.root}/ --destination-option kind={lake.kind} --mode merge"
    command(f"copy {ends}")
    command(f"verify {ends}")
    lake.copy({"id": [1, 2, 9], "v": ["a", "edited", "stray"]}, mode="overwrite")
    assert "1 missing, 1 extra, 1 different" in command(f"verify {ends} --settle-seconds 0", 1)
    command(f"verify {ends} --settle-seconds 0 --repair")
    assert [tuple(row.values()) for row in lake.rows()] == [(1, "a"), (2, "b"), (3, "c")]


@pytest.mark.slow
def test_a_capture_goes_on_with_no_state_but_the_lakes(delta, postgres_url, sql, monkeypatch):
    sql(postgres_url, "CREATE TABLE t (id int PRIMARY KEY, n numeric)")
    sql(postgres_url, "INSERT INTO t VALUES (1, 1.10), (2, 2)")
    ends = f"{postgres_url} {delta.root}/ --destination-option kind=delta"
    command(f"copy {ends} --cdc")
    sql(postgres_url, "DELETE FROM t WHERE id = 2", "INSERT INTO t VALUES (3, 'NaN')")
    DeltaTable(delta.root / "t").optimize.z_order(["id"])
    monkeypatch.setenv("SETU_HOME", str(delta.root.parent / "another home"))
    assert "2 rows read" in command(f"copy {ends} --cdc")
    assert delta.rows() == [{"id": 1, "n": "1.10"}, {"id": 3, "n": "NaN"}]
    command(f"verify {ends}")
    command(f"cdc remove {ends}")


@pytest.mark.parametrize("flags", ["--mode merge", "--cdc"])
def test_parquet_points_to_the_lake_formats(tmp_path, sql, flags):
    sql(tmp_path / "in.db", "CREATE TABLE t (id INTEGER PRIMARY KEY)")
    output = command(f"copy {tmp_path}/in.db {tmp_path}/out/ {flags}", 2)
    assert "--destination-option kind=delta or kind=iceberg" in output


def test_a_lake_is_never_taken_for_a_folder_of_parquet_files(lake, tmp_path):
    for id in 1, 2:
        lake.copy({"id": [id]}, mode="overwrite")
    if lake.kind == "iceberg":
        assert "iceberg" in command(f"copy {lake.root}/ {tmp_path}/out.csv", 2)
        return
    command(f"copy {lake.root}/ {tmp_path}/out.csv")
    assert (tmp_path / "out.csv").read_text().split()[1:] == ["2"]


def test_a_forgotten_kind_writes_no_parquet_beside_the_table(lake, tmp_path, sql):
    sql(source := tmp_path / "in.db", "CREATE TABLE t (id INTEGER PRIMARY KEY)")
    lake.copy({"id": [1]})
    assert f"kind={lake.kind}" in command(f"copy {source} {lake.root}/", 2)
    assert not (lake.root / "t.parquet").exists()
    command(f"copy {source} {lake.root}/*.parquet")
