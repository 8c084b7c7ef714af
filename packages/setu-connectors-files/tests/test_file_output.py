"""What is particular to each output format, and to publishing files."""

import bz2
import csv
import datetime as dt
import errno
import gzip
import io
import json
import lzma
import os
import random
import resource
import signal
import zipfile
from contextlib import contextmanager
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import setu
from setu_conformance.memory import Feed, Rejects
from setu_files.write import parquet

REGISTRY = setu.Registry.discover()


def feed(name="t", key=(), fails_at=None, **columns):
    return Feed(name, [pa.record_batch(columns)], key, fails_at=fails_at)


def write(source, path, sink=None, host=None, **options):
    with REGISTRY.sink(str(path), **(sink or {})) as made:
        settings = setu.Options(**{"mode": "append", **options})
        return setu.copy(source.configured(), made, settings, host or setu.Host())


def visible(folder):
    return sorted(each.name for each in folder.iterdir() if each.name != ".setu")


def sheets(path):
    return {sheet.title: list(sheet.values) for sheet in openpyxl.load_workbook(path)}


def test_csv_keeps_null_and_the_empty_string_apart(tmp_path):
    write(feed(a=[None, "", "NULL", 'x,"y"\n'], b=[1, 2, 3, None]), path := tmp_path / "o.csv")
    assert path.read_bytes() == b'a,b\n,1\n"",2\nNULL,3\n"x,""y""\n",\n'


def test_random_text_survives_csv(tmp_path):
    chance = random.Random(7)
    for delimiter in ",;\t|":
        texts = [
            "".join(chance.choices('a é,;\t|"\r\n\\', k=chance.randrange(6))) for _ in range(300)
        ]
        path = tmp_path / "o.csv"
        write(feed(a=texts, b=texts[::-1]), path, {"delimiter": delimiter}, mode="overwrite")
        with path.open(newline="") as file:
            rows = list(csv.reader(file, delimiter=delimiter))
        assert rows == [["a", "b"], *map(list, zip(texts, texts[::-1], strict=True))]


def test_formulas_are_escaped_only_on_request_and_only_in_text(tmp_path):
    source = feed(**{"=a": ["=1", "+1", "-1", "@a", "a=1"], "n": [-1] * 5})
    write(source, plain := tmp_path / "plain.csv")
    write(source, safe := tmp_path / "safe.csv", {"escape_formulas": True})
    assert plain.read_text() == "=a,n\n=1,-1\n+1,-1\n-1,-1\n@a,-1\na=1,-1\n"
    assert safe.read_text() == "'=a,n\n'=1,-1\n'+1,-1\n'-1,-1\n'@a,-1\na=1,-1\n"


def test_appending_to_someones_csv_follows_its_header_and_line_ends(tmp_path):
    (path := tmp_path / "o.csv").write_bytes(b"\xef\xbb\xbfName,ID\r\nann,1")
    write(feed(id=[2], NAME=["bob"], age=[7]), path)
    assert path.read_bytes() == b"\xef\xbb\xbfName,ID,age\r\nann,1,\r\nbob,2,7\r\n"


@pytest.mark.parametrize("name", ["o.csv", "o.json", "o.jsonl", "o.parquet", "o.xlsx"])
def test_a_file_of_another_kind_is_not_appended_to(tmp_path, name):
    (path := tmp_path / name).write_bytes(b"x;y\n1;2\n")
    with pytest.raises(setu.ConfigError, match="--mode overwrite"):
        write(feed(a=[1]), path)
    assert path.read_bytes() == b"x;y\n1;2\n"
    assert write(feed(a=[1]), path, mode="overwrite").rows_written == 1


@pytest.mark.parametrize(
    ("suffix", "unpack"),
    [
        ("gz", gzip.decompress),
        ("bz2", bz2.decompress),
        ("xz", lzma.decompress),
        ("zip", lambda content: zipfile.ZipFile(io.BytesIO(content)).read("o.tsv")),
        ("zst", lambda content: pa.input_stream(pa.py_buffer(content), "zstd").read()),
        ("lz4", lambda content: pa.input_stream(pa.py_buffer(content), "lz4").read()),
    ],
)
def test_the_suffix_compresses(tmp_path, suffix, unpack):
    for n in 1, 2:
        write(feed(a=[n], b=["x"]), path := tmp_path / f"o.tsv.{suffix}")
    assert unpack(path.read_bytes()) == b"a\tb\n1\tx\n2\tx\n"


def test_json_numbers_keep_every_digit(tmp_path):
    numbers = pa.array([Decimal("123456789012345678.0123456789"), None])
    source = feed(a=[2**53 + 1, None], b=pa.array([2**64 - 1, 0], pa.uint64()), c=numbers)
    write(source, path := tmp_path / "o.json", {"lines": True})
    assert path.read_text().splitlines() == [
        '{"a":9007199254740993,"b":18446744073709551615,"c":123456789012345678.0123456789}',
        '{"a":null,"b":0,"c":null}',
    ]


@pytest.mark.parametrize("path", ["o.jsonl", "-"])
def test_json_null_is_not_written_like_null_unless_asked(tmp_path, monkeypatch, capfd, path):
    monkeypatch.chdir(tmp_path)
    schema = pa.schema([("n", pa.int8()), setu.column("j", pa.string(), logical="json")])
    source = Feed("t", [pa.record_batch([[1, 2, 3], [None, " null", "[null]"]], schema)], ())
    for merge, kept in (False, [1, 3]), (True, [1, 2, 3]):
        sink = {"kind": "json", "lines": True, "merge_json_nulls": merge}
        stats = write(source, path, sink, setu.Host(quarantine=Rejects()), mode="overwrite")
        text = capfd.readouterr().out if path == "-" else (tmp_path / path).read_text()
        assert [json.loads(line)["n"] for line in text.splitlines()] == kept
        assert stats.rows_quarantined == 3 - len(kept)


def test_standard_output_says_that_rows_may_repeat(capfd):
    stats = write(feed(a=[1, 2]), "-")
    write(feed(a=[1, 2]), "-", {"kind": "json", "lines": False})
    assert capfd.readouterr().out == 'a\n1\n2\n[\n{"a":1},\n{"a":2}\n]\n'
    assert stats.plans[0].guarantee == "at-least-once"


def test_a_folder_takes_parquet_with_the_key_and_native_types(tmp_path):
    field = setu.column("id", pa.int32(), nullable=False, native=("postgres", "integer"))
    source = Feed("../a/b", [pa.record_batch([[1, 2]], pa.schema([field]))])
    write(source, f"{tmp_path}/out/", {"codec": "zstd"})
    assert (visible(tmp_path), visible(tmp_path / "out")) == (["out"], ["%2E.%2Fa%2Fb.parquet"])
    file = pq.ParquetFile(path := tmp_path / "out/%2E.%2Fa%2Fb.parquet")
    assert file.schema_arrow.metadata[b"setu:key"] == b'["id"]'
    assert setu.native_type(file.schema_arrow.field("id"), "postgres") == "integer"
    assert file.metadata.row_group(0).column(0).compression == "ZSTD"
    write(source, f"{tmp_path}/out/")
    assert b"setu:key" not in (pq.read_schema(path).metadata or {}), "the rows repeat it now"


def test_parquet_that_was_committed_often_is_one_sound_file(tmp_path):
    path = tmp_path / "o.parquet"
    write(feed(n=range(30_000)), path, batch_rows=5000, commit_seconds=0)
    file = pq.ParquetFile(path, page_checksum_verification=True)
    assert (file.num_row_groups, file.read()["n"].to_pylist()) == (6, list(range(30_000)))


def test_numbered_files_are_added_to_and_replaced(tmp_path):
    path, cut = tmp_path / "o.csv", {"max_rows": 2}
    write(feed(a=[1, 2, 3]), path, cut)
    write(feed(a=[4]), path, cut)
    found = {name: (tmp_path / name).read_text() for name in visible(tmp_path)}
    assert found == {"o.00001.csv": "a\n1\n2\n", "o.00002.csv": "a\n3\n", "o.00003.csv": "a\n4\n"}
    write(feed(a=[5]), path, cut, mode="overwrite")
    assert [(tmp_path / name).read_text() for name in visible(tmp_path)] == ["a\n5\n"]


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_files_are_cut_by_size(tmp_path, suffix):
    noise = random.Random(0).randbytes
    source = feed(a=[noise(50).hex() for _ in range(5000)])
    write(source, tmp_path / f"o{suffix}", {"max_bytes": 100_000})
    *full, last = [(tmp_path / name).stat().st_size for name in visible(tmp_path)]
    assert len(full) >= 3
    assert all(80_000 < size < 150_000 for size in full)
    assert last < 150_000


def test_a_failed_run_shows_nothing_and_resumes(tmp_path):
    path, options = tmp_path / "o.json", {"batch_rows": 10, "commit_seconds": 0}
    with pytest.raises(setu.FatalError):
        write(feed(n=range(50), fails_at=30), path, **options)
    assert visible(tmp_path) == []
    assert write(feed(n=range(50)), path, **options).rows_read == 20
    assert json.loads(path.read_text()) == [{"n": n} for n in range(50)]


def test_two_copies_into_one_new_file_both_keep_their_progress(tmp_path):
    path, options = tmp_path / "o.csv", {"batch_rows": 1, "commit_seconds": 0}
    with pytest.raises(setu.FatalError):
        write(feed("a", n=[1, 2], fails_at=1), path, **options)
    write(feed("b", n=[3]), path)
    assert write(feed("a", n=[1, 2]), path, **options).rows_read == 1
    assert path.read_text() == "n\n3\n1\n2\n"


@contextmanager
def room_for(size):
    """The kernel refuses to let any file grow past `size`, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("name", ["o.csv", "o.json", "o.jsonl.gz", "o.parquet", "o.xlsx"])
@pytest.mark.parametrize("when", ["staging", "publishing"])
def test_a_full_disk_leaves_the_old_file_and_the_same_copy_finishes(tmp_path, name, when):
    noise, path = random.Random(0).randbytes, tmp_path / name
    texts = [noise(200).hex() for _ in range(1600)]
    split = 1500 if when == "publishing" else 1
    write(feed(a=texts[:split]), path)
    old, new = path.read_bytes(), feed(a=texts[split:])
    with pytest.raises(setu.FatalError, match="free some space"), room_for(200_000):
        write(new, path, batch_rows=100, commit_seconds=0)
    assert (visible(tmp_path), path.read_bytes()) == ([name], old)
    write(new, path)
    with REGISTRY.source(str(path)) as source:
        batches = source.plugin.read(setu.ReadRequest(stream=source.discover()[0]))
        assert [text for batch in batches for text in batch.data["a"].to_pylist()] == texts
    assert sum(each.stat().st_size for each in (tmp_path / ".setu").rglob("*")) < 10_000


def test_publishing_that_stops_between_two_files_is_completed(tmp_path, monkeypatch):
    replace = os.replace

    def failing(source, target):
        if str(target).endswith("00002.csv"):
            raise OSError(errno.EIO, "the disk went away")
        replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(setu.FatalError):  # noqa: PT012
        patch.setattr(os, "replace", failing)
        patch.setattr(type(tmp_path), "replace", failing)
        write(feed(a=[1, 2, 3]), tmp_path / "o.csv", {"max_rows": 1})
    write(feed(a=[1, 2, 3]), tmp_path / "o.csv", {"max_rows": 1})
    assert [(tmp_path / n).read_text() for n in visible(tmp_path)] == ["a\n1\n", "a\n2\n", "a\n3\n"]


@pytest.mark.parametrize(
    ("path", "sink", "message"),
    [
        ("o.parquet.gz", {}, "compressed already"),
        ("taken/o.csv", {}, "is a file, not a folder"),
        ("o.csv", {"delimiter": ";;"}, "one character"),
        ("o.csv", {"region": "x"}, "does not apply"),
    ],
)
def test_a_wrong_destination_is_refused_before_anything_is_made(tmp_path, path, sink, message):
    (tmp_path / "taken").touch()
    with pytest.raises(setu.ConfigError, match=message):
        write(feed(a=[1]), tmp_path / path, sink)
    assert os.listdir(tmp_path) == ["taken"]


def test_excel_text_is_always_text(tmp_path):
    texts = ["=1+1", "007", "#N/A", "<r><t>x</t></r>", "1e5", "TRUE"]
    write(feed(**{"=h": texts}), path := tmp_path / "o.xlsx")
    cells = [(cell.value, cell.data_type) for (cell,) in openpyxl.load_workbook(path)["t"]]
    assert cells == [(text, "s") for text in ("=h", *texts)]


def test_text_that_looks_like_an_excel_escape_comes_back(tmp_path):
    texts = ["_x0041_x000D_", "a\0b\uffff", "c\r\nd"]
    write(feed(a=texts), path := tmp_path / "o.xlsx")
    with REGISTRY.source(str(path)) as source:
        [batch] = source.plugin.read(setu.ReadRequest(stream=source.discover()[0]))
    assert batch.data["a"].to_pylist() == texts


def test_excel_has_numbers_and_dates_only_where_it_keeps_them_exact(tmp_path):
    moment = dt.datetime(2024, 1, 2, 3, 4, 5, 678000)
    source = feed(
        n=[10**15 - 1, 2**53 + 1],
        f=[0.30000000000000004, float("nan")],
        d=[Decimal("1.50"), Decimal("12345678901234.56")],
        day=[dt.date(2024, 2, 29), dt.date(1600, 3, 1)],
        at=[moment, moment.replace(microsecond=1)],
    )
    write(source, path := tmp_path / "o.xlsx")
    assert sheets(path)["t"][1:] == [
        (10**15 - 1, 0.30000000000000004, 1.5, dt.datetime(2024, 2, 29), moment),
        (
            "9007199254740993",
            "NaN",
            "12345678901234.56",
            "1600-03-01",
            "2024-01-02 03:04:05.000001",
        ),
    ]
    assert openpyxl.load_workbook(path)["t"]["C2"].number_format == "0.00"


def test_excel_refuses_a_row_whose_text_is_too_long(tmp_path):
    host = setu.Host(quarantine=(rejects := Rejects()))
    write(feed(a=["é" * 32_767, "🙂" * 16_384, None]), path := tmp_path / "o.xlsx", host=host)
    assert sheets(path)["t"][1] == ("é" * 32_767,)
    assert [each.reasons for each in rejects] == [
        ("a: an Excel cell holds at most 32,767 characters",)
    ]


def test_streams_share_a_workbook_and_leave_each_other_alone(tmp_path):
    path, long = tmp_path / "o.xlsx", "a/" + "x" * 40
    for source in feed("a", n=[1]), feed(long, n=[2]), feed(long + "y", n=[3]), feed("a", m=[4]):
        write(source, path)
    write(feed(long, n=[5]), path, mode="overwrite")
    found = sheets(path)
    assert [len(name) for name in found] == [1, 31, 31]
    assert list(found.values()) == [
        [("n", "m"), (1, None), (None, 4)],
        [("n",), (5,)],
        [("n",), (3,)],
    ]
    with pytest.raises(setu.ConfigError, match="which Excel takes for A"):
        write(feed("A", n=[1]), path)


def test_a_workbook_that_someone_has_saved_is_not_rewritten(tmp_path):
    write(feed(n=[1]), path := tmp_path / "o.xlsx")
    book = openpyxl.load_workbook(path)
    book.create_sheet("notes")["A1"] = "=SUM(t!A:A)"
    book.save(path)
    before = path.read_bytes()
    for mode in "append", "overwrite":
        with pytest.raises(setu.ConfigError, match="another program"):
            write(feed(n=[2]), path, mode=mode)
    assert path.read_bytes() == before


def test_more_rows_than_a_sheet_holds_need_max_rows(tmp_path):
    source = feed(n=pa.nulls(1_048_576, pa.bool_()))
    with pytest.raises(setu.FatalError, match="at most 1,048,575 rows.*max_rows"):
        write(source, tmp_path / "o.xlsx")
    write(feed(n=[1, 2, 3]), tmp_path / "o.xlsx", {"max_rows": 2})
    assert [sheets(tmp_path / name)["t"][1:] for name in visible(tmp_path)] == [
        [(1,), (2,)],
        [(3,)],
    ]


@pytest.mark.parametrize("name", ["o.csv.gz", "o.parquet", "o.xlsx"])
@pytest.mark.slow
def test_s3_output_resumes_appends_and_leaves_no_staging(s3_bucket, name):
    url, options = f"{s3_bucket.url}/a b/{name}", {"batch_rows": 2, "commit_seconds": 0}
    write(feed(n=[0]), url)
    with pytest.raises(setu.FatalError):
        write(feed(n=[1, 2, 3], fails_at=2), url, **options)
    assert write(feed(n=[1, 2, 3]), url).rows_read == 1
    fs = s3_bucket.filesystem()
    content = io.BytesIO(fs.open_input_stream(url[5:]).read())
    parse = {
        "o.csv.gz": lambda file: list(map(int, file.read().split()[1:])),
        "o.parquet": lambda file: pq.ParquetFile(file).read()["n"].to_pylist(),
        "o.xlsx": lambda file: [n for (n,) in sheets(file)["t"][1:]],
    }
    assert parse[name](content) == [0, 1, 2, 3]
    left = fs.get_file_info(pa.fs.FileSelector(f"{s3_bucket.name}/a b/.setu", recursive=True))
    assert sorted(each.extension for each in left if each.is_file) == ["id", "json", "receipt"]


def test_a_file_that_s3_copied_just_before_a_crash_is_not_appended_twice(s3_bucket, monkeypatch):
    async def crash(*args, **kwargs):
        raise setu.FatalError("the process dies here")

    url = f"{s3_bucket.url}/o.json"
    with monkeypatch.context() as patch, pytest.raises(setu.FatalError, match="dies"):  # noqa: PT012
        patch.setattr("s3fs.S3FileSystem._rm_file", crash)
        write(feed(n=[1]), url)
    write(feed(n=[1]), url)
    assert json.load(s3_bucket.filesystem().open_input_stream(url[5:])) == [{"n": 1}]


def test_s3_refusals_name_the_cause_and_no_key(s3_bucket):
    keys = {"access_key": "nobody", "secret_key": "wrong-secret", "endpoint": s3_bucket.endpoint}
    with pytest.raises(setu.SetuError, match="check the keys") as caught:
        write(feed(n=[1]), f"{s3_bucket.url}/o.csv", keys | {"region": s3_bucket.region})
    assert "wrong-secret" not in str(caught.value)
    with (
        pytest.raises(setu.SetuError, match="bucket"),
        REGISTRY.sink(f"{s3_bucket.url}-no/") as sink,
    ):
        sink.test()


@pytest.mark.parametrize(
    ("name", "options"), [("o.csv", {"escape_formulas": True}), ("o.xlsx", {})]
)
def test_formulas_and_empty_text_read_back_as_they_were(tmp_path, name, options):
    columns = {"id": [-1, 2, 3, 4, 5, 6], "=a": ["=1", "'=1", "'a", "-5", "", None]}
    write(feed(**columns), tmp_path / name, options)
    with REGISTRY.source(str(tmp_path / name), **options) as source:
        [batch] = source.plugin.read(setu.ReadRequest(stream=source.streams()[0]))
    assert batch.data.to_pydict() == columns


@pytest.mark.parametrize("on_disk", [True, False])
@pytest.mark.parametrize("sizes", [[500], [500, 1], [1, 500], [1, 500, 500, 1]], ids=str)
def test_only_a_huge_value_goes_without_statistics(tmp_path, monkeypatch, on_disk, sizes):
    monkeypatch.setattr(parquet, "_HUGE_VALUE", 100)
    batches = [pa.record_batch({"n": [n], "v": ["x" * size]}) for n, size in enumerate(sizes)]
    schema, format, ends = (
        batches[0].schema.with_metadata({"a": "b"}),
        parquet.Parquet("zstd", 1),
        [],
    )
    with (tmp_path / "o").open("w+b") if on_disk else io.BytesIO() as file:
        encoder = format.encoder(file, schema)
        for _ in range(2):
            for batch in batches:
                encoder.write(batch)
            encoder.flush()
            ends.append(file.tell())
        format.seal(file, ends, len(batches) * 2)
        file.seek(0)
        found = pq.ParquetFile(io.BytesIO(file.read()), page_checksum_verification=True)
    assert found.read().equals(pa.Table.from_batches(batches * 2, schema), check_metadata=False)
    assert found.schema_arrow.metadata == {b"a": b"b"}
    groups = map(found.metadata.row_group, range(found.num_row_groups))
    stats = [[group.column(n).is_stats_set for n in (0, 1)] for group in groups]
    assert stats == [[True, size == 1] for size in sizes * 2]
