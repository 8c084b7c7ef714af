"""Globs, folders, archives, pipes and object stores, and runs that stop and go on."""

import gzip
import io
import json
import os
import threading
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import setu
from setu_conformance.memory import Rejects
from setu_files.read import source as file_source

TEXT = b"id,name\n1,Ann\n2,Bob\n"
ROWS = [(1, "Ann"), (2, "Bob")]


def zipped(content, names=("t.csv",)):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return out.getvalue()


PACKERS = {
    "t.CSV.GZ": gzip.compress,
    "t.csv.zst": lambda content: pa.compress(content, "zstd", asbytes=True),
    "t.csv.zip": zipped,
}


@pytest.fixture
def copy(registry, tmp_path_factory):
    """Copy to a JSON Lines file, or stop after some commits. Gives the stats and all its rows."""
    target = tmp_path_factory.mktemp("target") / "out.jsonl"

    def copy(path, source_options=None, stop_after=None, **options):
        commits, cancel = [], threading.Event()

        def observe(event):
            commits.extend([event] * isinstance(event, setu.Committed))
            if len(commits) == stop_after:
                cancel.set()

        host = setu.Host(observe=observe, cancel=cancel, quarantine=Rejects())
        with (
            registry.source(str(path), **source_options or {}) as source,
            registry.sink(str(target)) as sink,
        ):
            if stop_after:
                options |= {"batch_rows": 10, "commit_seconds": 0}
            stats = setu.copy(source, sink, setu.Options(mode="append", **options), host)
        lines = target.read_text().splitlines() if target.exists() else []
        return stats, [json.loads(line)["id"] for line in lines]

    return copy


def numbers(ids):
    return "id,name\n" + "".join(f"{n},x\n" for n in ids)


def test_a_glob_matches_columns_by_name_and_types_them_together(read_path, tmp_path):
    (tmp_path / "orders_1.csv").write_text("id,zip\n1,10115\n")
    (tmp_path / "orders_2.csv").write_text("Report\nZIP;note;id\n00501;hi;2\n")
    result = read_path(tmp_path / "orders_*.csv", file_column="file")
    assert (result.stream.name, result.names) == ("orders", ["id", "zip", "note", "file"])
    assert result.rows == [(1, "10115", None, "orders_1.csv"), (2, "00501", "hi", "orders_2.csv")]
    with pytest.raises(setu.ConfigError, match="give file_column another name"):
        read_path(tmp_path / "orders_*.csv", file_column="id")


def test_a_folder_has_a_stream_for_each_file_and_subfolder(registry, tmp_path):
    (tmp_path / "c").mkdir()
    for name in "a.csv", "b.00001.csv", "b.00002.csv", "c/1.csv", "c/2.CSV", ".x.csv", "notes.md":
        (tmp_path / name).write_bytes(TEXT)
    (tmp_path / "failed.csv").touch()
    with registry.source(str(tmp_path)) as source:
        streams = source.discover()
    assert [(each.name, each.estimated_rows) for each in streams] == [("a", 2), ("b", 4), ("c", 4)]
    assert streams[0].warnings == ("failed is an empty file, and is left out",)


@pytest.mark.parametrize("name", PACKERS)
def test_archives_are_read_and_resumed(read, read_path, tmp_path, small_blocks, name):
    result = read(PACKERS[name](numbers(range(900)).encode()), name)
    assert result.column("id") == list(range(900))
    rest = read_path(tmp_path / name, position=result.batches[-3].position)
    assert rest.rows == result.rows[-sum(map(len, result.batches[-2:])) :]


@pytest.mark.parametrize("name", PACKERS)
def test_a_cut_off_archive_is_refused_by_name(read, name):
    with pytest.raises(setu.FatalError, match=f"{name} is damaged, cut off"):
        read(PACKERS[name](numbers(range(900)).encode())[:-30], name)


@pytest.mark.parametrize("name", PACKERS)
def test_an_archive_that_unpacks_past_the_limit_is_refused(read, monkeypatch, name):
    monkeypatch.setattr(file_source, "FREE_BYTES", 1000)
    content = PACKERS[name](TEXT + b"3,Cy\n" * 20_000)
    with pytest.raises(setu.FatalError, match="option max_expansion"):
        read(content, name, max_expansion=10)
    assert len(read(content, name, max_expansion=10**5).rows) == 20_002


def test_a_bare_zip_goes_by_the_file_in_it(read):
    assert read(zipped(b'[{"a": 1}]', ["x.json"]), "t.zip").rows == [(1,)]
    with pytest.raises(setu.FatalError, match="must hold one file"):
        read(zipped(TEXT, ["a.csv", "b.csv"]), "t.zip")


def test_standard_input_is_read_and_has_no_positions(read_path, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(TEXT)))
    result = read_path("-")
    assert (result.stream.name, result.rows, result.batches[0].position) == ("stdin", ROWS, None)


def test_a_named_pipe_is_read_once(read_path, tmp_path):
    os.mkfifo(pipe := tmp_path / "t.csv")
    threading.Thread(target=pipe.write_bytes, args=[TEXT], daemon=True).start()
    assert read_path(pipe).rows == ROWS


def test_a_file_that_changes_under_the_read_stops_it(registry, tmp_path):
    (path := tmp_path / "t.csv").write_bytes(TEXT)
    with registry.source(str(path)) as source:
        [stream] = source.streams()
        path.write_bytes(TEXT + b"x,y\n")
        with pytest.raises(setu.FatalError, match="changed while it was read"):
            list(source.plugin.read(setu.ReadRequest(stream=stream)))


def test_a_stopped_run_reads_only_what_was_left(copy, tmp_path):
    (tmp_path / "a.csv").write_text(numbers(range(15)) + "bad\n")
    (tmp_path / "b.csv").write_text(numbers(range(15, 400)))
    assert copy(tmp_path / "*.csv", stop_after=3)[0].status == "cancelled"
    stats, ids = copy(tmp_path / "*.csv")
    assert ids == list(range(400))
    assert (stats.rows_read < 385, stats.rows_quarantined) == (True, 0)


@pytest.mark.parametrize("change", ["content", "option"])
def test_a_resume_is_refused_after_a_change(copy, tmp_path, change):
    (path := tmp_path / "a.csv").write_text(numbers(range(400)))
    copy(path, stop_after=2)
    if change == "content":
        path.write_text(numbers(range(401)))
    with pytest.raises(setu.ConfigError, match="source file changed.*--restart"):
        copy(path, {"skip_footer": 1} if change == "option" else {})


PICKUP = {"source_options": {"modified_column": "at"}, "cursor": "at"}


def test_a_cursor_picks_up_only_new_and_changed_files(copy, tmp_path):
    def save(name, ids, time):
        (tmp_path / name).write_text(numbers(ids))
        os.utime(tmp_path / name, (time, time))

    def run():
        stats, ids = copy(tmp_path / "*.csv", **PICKUP)
        return stats.rows_read, ids

    save("a.csv", [1, 2], 1.7e9)
    assert run() == (2, [1, 2])
    assert run() == (0, [1, 2])
    save("same-rows-and-time.csv", [2], 1.7e9)
    assert run() == (1, [1, 2, 2])
    save("moved-in-with-an-old-time.csv", [3], 1e9)
    assert run() == (1, [1, 2, 2, 3])
    save("a.csv", [4], 1.75e9)
    assert run() == (1, [1, 2, 2, 3, 4])
    assert run() == (0, [1, 2, 2, 3, 4])


def test_a_limited_pickup_leaves_the_rest_for_the_next(copy, registry, tmp_path):
    (tmp_path / "a.csv").write_text(numbers(range(5)))
    limit = registry.step("limit", rows=2)
    assert copy(tmp_path / "*.csv", steps=[limit], name="n", **PICKUP)[1] == [0, 1]
    assert copy(tmp_path / "*.csv", name="n", **PICKUP)[1] == [0, 1, 2, 3, 4]


def test_a_file_may_arrive_before_a_pickup_is_resumed(copy, tmp_path):
    (tmp_path / "b.csv").write_text(numbers(range(400)))
    assert copy(tmp_path / "*.csv", stop_after=2, **PICKUP)[0].status == "cancelled"
    (tmp_path / "a.csv").write_text(numbers([400]))
    for _ in range(2):  # the resumed run is brought up to date before it closes
        assert copy(tmp_path / "*.csv", **PICKUP)[1] == list(range(401))


@pytest.mark.slow
def test_every_format_is_read_from_s3_and_new_objects_are_picked_up(s3_bucket, read_path, copy):
    def put(name, content):
        with s3_bucket.filesystem().open_output_stream(f"{s3_bucket.name}/{name}", None) as out:
            out.write(content)

    table, book = pa.table({"id": [1, 2], "name": ["Ann", "Bob"]}), openpyxl.Workbook()
    pq.write_table(table, columns := io.BytesIO())
    for row in [table.column_names, *ROWS]:
        book.active.append(row)
    book.save(sheet := io.BytesIO())
    files = {
        "in/a.csv": TEXT,
        "t.csv.gz": gzip.compress(TEXT),
        "t.json": json.dumps(table.to_pylist()).encode(),
        "t.parquet": columns.getvalue(),
        "t.xlsx": sheet.getvalue(),
    }
    for name, content in files.items():
        put(name, content)
        assert read_path(f"s3://{s3_bucket.name}/{name}").rows == ROWS, name
    pattern = f"s3://{s3_bucket.name}/in/*.csv"
    assert copy(pattern, **PICKUP)[1] == [1, 2]
    put("in/b.csv", numbers([3]).encode())
    stats, ids = copy(pattern, **PICKUP)
    assert (stats.rows_read, ids) == (1, [1, 2, 3])
