"""S3, Azure and GCS on their emulators: the kit, and names that a driver would misread."""

import io
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from azure.core.exceptions import HttpResponseError

import setu
from setu_conformance import SinkTests, SourceTests
from setu_conformance.memory import Collector, Feed
from setu_files import remote
from setu_files.storage import Storage, StorageConfig, translate_errors

REGISTRY = setu.Registry.discover()
SERVERS = pytest.mark.servers
STORES = ["s3", pytest.param("azure", marks=SERVERS), pytest.param("gcs", marks=SERVERS)]


class InStore:
    kind, as_text = "parquet", frozenset({"json"})

    @pytest.fixture(autouse=True)
    def place(self, request):
        self.bucket = request.getfixturevalue(f"{self.store}_bucket")

    def faults(self):
        return [({**self.options(""), "path": f"{self.bucket.url}x/a.parquet"}, setu.SetuError)]


class Output(InStore):
    gaps = dict.fromkeys(
        ["test_a_second_run_is_told_already_running", "test_purging_drops_only_old_idle_scopes"],
        "a store has no lock that shows a run to be alive; it is fenced instead",
    )

    def options(self, name):
        return {"path": f"{self.bucket.url}/out/*.parquet", **self.bucket.options}

    def read(self, name):
        wanted = rf"out/{re.escape(name)}(\.\d{{5}})?\.parquet"
        files = [self.bucket.get(n) for n in self.bucket.names() if re.fullmatch(wanted, n)]
        return [row for file in files for row in pq.read_table(io.BytesIO(file)).to_pylist()]


class Input(InStore):
    def options(self, name):
        return {"path": f"{self.bucket.url}/in/", **self.bucket.options}

    def seed(self, table):
        pq.write_table(pa.table(table.to_arrow()), file := io.BytesIO(), write_batch_size=64)
        self.bucket.put(f"in/{table.name}.parquet", file.getvalue())


@SERVERS
class TestAzureSink(Output, SinkTests):
    store = "azure"


@SERVERS
class TestAzureSource(Input, SourceTests):
    store = "azure"


@SERVERS
class TestGcsSink(Output, SinkTests):
    store = "gcs"


@SERVERS
class TestGcsSource(Input, SourceTests):
    store = "gcs"


@pytest.fixture(params=STORES)
def bucket(request):
    return request.getfixturevalue(f"{request.param}_bucket")


def read(bucket, path):
    sink = Collector()
    with REGISTRY.source(f"{bucket.url}/{path}", kind="csv", **bucket.options) as source:
        setu.copy(source, sink.configured())
    return [row["id"] for row in sink.rows]


def write(bucket, path, *ids, **options):
    source = Feed("t", [pa.record_batch({"id": ids})]).configured()
    with REGISTRY.sink(f"{bucket.url}/{path}", kind="csv", **bucket.options, **options) as sink:
        setu.copy(source, sink, setu.Options(mode="overwrite"))


def test_a_folder_is_read_by_its_literal_name(bucket):
    for id, folder in enumerate(["in1", "in[1]", "in#1", "in?"]):
        bucket.put(f"{folder}/a.csv", b"id\n%d\n" % id)
    for path in "in[1]/", "in[1]/*.csv", "in[1]/a.csv":
        assert read(bucket, path) == [1]
    assert [read(bucket, path) for path in ("in#1/", "in?/", "in[0-9]/*.csv")] == [[2], [3], [0]]


@pytest.mark.parametrize("folder", ["in[1]", pytest.param("in#1", marks=SERVERS)])
def test_a_folder_is_written_by_its_literal_name(bucket, folder):
    bucket.put("in1/t.00002.csv", b"id\n0\n")
    write(bucket, f"{folder}/", 71, 72, max_rows=1)
    write(bucket, f"{folder}/", 73, max_rows=1)
    files = {name: bucket.get(name) for name in bucket.names() if not re.search(KEPT, name)}
    assert files == {"in1/t.00002.csv": b"id\n0\n", f"{folder}/t.00001.csv": b"id\n73\n"}


KEPT = r"/\.setu/[^/]+$"
"""Manifests and receipts. Staged rows are a folder further down."""


def filesystem(bucket):
    return Storage(StorageConfig(path=bucket.url, **bucket.options)).fs


@pytest.mark.parametrize(
    "bucket",
    [
        *STORES[:2],
        pytest.param("gcs", marks=[SERVERS, pytest.mark.xfail(reason="the emulator has no 412")]),
    ],
    indirect=True,
)
def test_a_write_over_another_version_is_refused(bucket):
    fs, path = filesystem(bucket), f"{bucket.url}/state"
    assert fs.write_if(path, b"first", None)
    _, first = fs.read_version(path)
    assert fs.write_if(path, b"second", first)
    assert not fs.write_if(path, b"stale", first)
    assert not fs.write_if(path, b"stale", None)
    assert bucket.get("state") == b"second"
    fs.rm_file(path)
    assert not fs.write_if(path, b"stale", first)


@SERVERS
def test_azure_blocks_grow_to_stay_within_their_limit(azure_bucket, monkeypatch, tmp_path):
    monkeypatch.setattr(remote, "_MOST_PARTS", 3)
    monkeypatch.setattr(remote, "_USUAL_PART", 10)
    (tmp_path / "file").write_bytes(content := bytes(range(100)))
    filesystem(azure_bucket).upload(str(tmp_path / "file"), f"{azure_bucket.url}/file")
    with azure_bucket.client() as client:
        blocks, _ = client.get_blob_client("file").get_block_list()
    assert ([block.size for block in blocks], azure_bucket.get("file")) == ([34, 34, 32], content)


def test_an_s3_copy_of_600_gib_has_parts_that_s3_takes(s3_bucket, monkeypatch):
    size, ranges = 600 << 30, []

    async def answer(self, method, *args, CopySourceRange=None, **options):
        if CopySourceRange:
            ranges.append([int(n) for n in re.findall(r"\d+", CopySourceRange)])
        return {"ContentLength": size, "UploadId": "u", "CopyPartResult": {"ETag": "e"}}

    monkeypatch.setattr("s3fs.S3FileSystem._call_s3", answer)
    filesystem(s3_bucket).copy(f"{s3_bucket.url}/staged", f"{s3_bucket.url}/out", "")
    assert len(ranges) <= 10_000
    assert [first for first, _ in ranges] + [size] == [0] + [last + 1 for _, last in ranges]


@SERVERS
@pytest.mark.parametrize("key", ["d3Jvbmc=", "not base64!"])
def test_a_wrong_azure_key_is_named_as_the_cause(azure_bucket, key):
    options = azure_bucket.options | {"secret_key": key}
    sink = REGISTRY.sink(f"{azure_bucket.url}/a.csv", **options)
    with sink, pytest.raises(setu.FatalError, match="check the keys"):
        sink.test()


def test_a_store_that_stays_busy_fails_for_now_only():
    busy = HttpResponseError("The server is busy.")
    busy.status_code = 503
    with pytest.raises(setu.TransientError), translate_errors("az://lake/a.csv"):
        raise busy
