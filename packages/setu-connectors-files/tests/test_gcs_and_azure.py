"""The real drivers against small mocks of the two services, which enforce their preconditions.

Azure's leaves every copy pending, as the service may.
"""

import itertools
import json
import threading
from contextlib import contextmanager
from email import message_from_bytes
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlsplit

import fsspec
import pyarrow as pa
import pytest

import setu
from setu_conformance.memory import Feed
from setu_files.remote import FileSystem

pytestmark = pytest.mark.slow

REGISTRY = setu.Registry.discover()
VERSIONS = itertools.count(1)


class Mock(BaseHTTPRequestHandler):
    """One bucket, `lake`. `objects` maps a name to its content and version."""

    def answer(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.objects, self.query = self.server.objects, dict(parse_qsl(url.query))
        with self.server.lock:
            status, content, headers = self.serve(url.path, body)
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def log_message(self, *args):
        pass

    def version(self, name):
        return str(self.objects.get(name, (b"", 0))[1])

    def listing(self):
        prefix, mark = self.query.get("prefix", ""), self.query.get("delimiter", "\0")
        rests = [name[len(prefix) :] for name in sorted(self.objects) if name.startswith(prefix)]
        folders = {prefix + rest.partition(mark)[0] + mark for rest in rests if mark in rest}
        return [prefix + rest for rest in rests if mark not in rest], sorted(folders)

    def download(self, name, header):
        content = self.objects[name][0]
        start, end = self.headers.get(header, "bytes=0-").removeprefix("bytes=").split("-")
        part = content[int(start) : int(end) + 1 if end else None]
        span = f"bytes {start}-{int(start) + len(part) - 1}/{len(content)}"
        return 206, part, {"Content-Range": span}


class Gcs(Mock):
    def about(self, name):
        size, version = len(self.objects[name][0]), self.version(name)
        return {
            "bucket": "lake",
            "name": name,
            "size": size,
            "generation": version,
            "etag": version,
        }

    def serve(self, path, body):
        def ok(value):
            return 200, json.dumps(value).encode(), {}

        name, _, copy = map(unquote, path.partition("/o/")[2].partition("/rewriteTo/b/lake/o/"))
        if path.startswith("/upload/"):
            if not (name := self.query.get("name")):
                head = f"Content-Type: {self.headers['Content-Type']}\n\n".encode()
                about, data = message_from_bytes(head + body).get_payload()
                name, body = json.loads(about.get_payload())["name"], data.get_payload(decode=True)
            if self.query.get("ifGenerationMatch") not in (None, self.version(name)):
                return 412, b'{"error": {"code": 412, "message": "conditionNotMet"}}', {}
            self.objects[name] = body, next(VERSIONS)
            return ok(self.about(name))
        if not name:
            files, folders = self.listing()
            items = list(map(self.about, files))
            return ok({"kind": "storage#objects", "items": items, "prefixes": folders})
        if name not in self.objects:
            return 404, b"", {}
        if copy:
            self.objects[copy] = self.objects[name][0], next(VERSIONS)
            return ok({"done": True})
        if self.command == "DELETE":
            del self.objects[name]
            return 204, b"", {}
        return self.download(name, "Range") if "alt" in self.query else ok(self.about(name))


class Azure(Mock):
    def serve(self, path, body):
        name, time = unquote(path.partition("/lake/")[2]), formatdate(0, usegmt=True)
        if not name:
            files, folders = self.listing()
            blobs = [f"<BlobPrefix><Name>{each}</Name></BlobPrefix>" for each in folders] + [
                f"<Blob><Name>{each}</Name><Properties><Etag>{self.version(each)}</Etag>"
                f"<Content-Length>{len(self.objects[each][0])}</Content-Length>"
                "<BlobType>BlockBlob</BlobType></Properties><Metadata/></Blob>"
                for each in files
            ]
            xml = f'<EnumerationResults ContainerName="lake"><Blobs>{"".join(blobs)}</Blobs>'
            return 200, f"{xml}</EnumerationResults>".encode(), {"Content-Type": "application/xml"}
        if self.headers.get("If-None-Match") == "*" and name in self.objects:
            return 409, b"", {"x-ms-error-code": "BlobAlreadyExists"}
        if self.headers.get("If-Match") not in (None, f'"{self.version(name)}"'):
            return 412, b"", {"x-ms-error-code": "ConditionNotMet"}
        if "x-ms-copy-source" in self.headers:
            self.objects[name] = b"", next(VERSIONS)
            return 202, b"", {"x-ms-copy-status": "pending"}
        if self.command == "PUT":
            self.objects[name] = body, next(VERSIONS)
            return 201, b"", {}
        if name not in self.objects:
            return 404, b"", {"x-ms-error-code": "BlobNotFound"}
        if self.command == "DELETE":
            del self.objects[name]
            return 202, b"", {}
        about = {"ETag": f'"{self.version(name)}"', "Last-Modified": time}
        about["x-ms-blob-type"] = "BlockBlob"
        if self.command == "HEAD":
            return 200, self.objects[name][0], about
        status, part, headers = self.download(name, "x-ms-range")
        return status, part, about | headers


@contextmanager
def serving(mock):
    with ThreadingHTTPServer(("127.0.0.1", 0), mock) as server:
        server.objects, server.lock = {}, threading.Lock()
        server.endpoint = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture(params=["gs", "az"])
def store(request, monkeypatch):
    with serving(Gcs if request.param == "gs" else Azure) as server:
        endpoint, options = server.endpoint, {}
        if request.param == "gs":
            # Otherwise the driver asks Google what kind of bucket this is.
            monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
            assert fsspec.get_filesystem_class("gs").__module__ == "gcsfs.core"
            options = {"endpoint": endpoint, "anonymous": True}
        else:
            login = f"AccountName=ann;AccountKey=a2V5;BlobEndpoint={endpoint}/ann"
            monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", login)
        yield SimpleNamespace(
            sink=lambda: REGISTRY.sink(f"{request.param}://lake/out/o.csv", **options),
            content=lambda: server.objects["out/o.csv"][0],
        )


def append(store, *ids, fails_at=None, **options):
    source = Feed("t", [pa.record_batch({"id": [id]}) for id in ids], fails_at=fails_at)
    with store.sink() as sink:
        settings = setu.Options(mode="append", commit_seconds=0, retries=0, **options)
        return setu.copy(source.configured(), sink, settings)


def before_write(monkeypatch, suffix, action):
    """Once, between the read of such a file and the write that replaces it."""
    write_if = FileSystem.write_if

    def late(self, path, *args):
        if path.endswith(suffix):
            monkeypatch.setattr(FileSystem, "write_if", write_if)
            action()
        return write_if(self, path, *args)

    monkeypatch.setattr(FileSystem, "write_if", late)


def test_an_append_resumes(store):
    append(store, 1)
    with pytest.raises(setu.FatalError):
        append(store, 2, 3, fails_at=1)
    assert store.content() == b"id\n1\n"
    assert append(store, 2, 3).rows_read == 1
    assert store.content() == b"id\n1\n2\n3\n"


def test_a_claim_fences_a_save_that_is_under_way(store, monkeypatch):
    with store.sink() as first, store.sink() as second:
        token = first.plugin.claim(["s"])["s"]
        before_write(monkeypatch, ".json", lambda: second.plugin.claim(["s"]))
        with pytest.raises(setu.FencedError):
            first.plugin.save([setu.Checkpoint("s", token, {"at": b"1"})])
        assert second.plugin.load(["s"]) == {}


@pytest.mark.parametrize("earlier", [(), (1,)])
def test_of_two_copies_that_publish_at_once_neither_loses_rows(store, monkeypatch, earlier):
    if earlier:
        append(store, *earlier)
    before_write(monkeypatch, ".receipt", lambda: append(store, 3, name="other"))
    with pytest.raises(setu.SetuError, match="changed by another program"):
        append(store, 2)
    append(store, 2)
    assert store.content().split()[1:] == [b"%d" % id for id in (*earlier, 3, 2)]


@pytest.mark.parametrize(
    "login",
    [
        {"access_key": "bob", "secret_key": "a2V5"},
        {"access_key": "bob", "session_token": "sv=2024-08-04&sig=c2ln"},
        {"anonymous": True},
        {},
    ],
    ids=["key", "sas", "anonymous", "connection string"],
)
def test_an_azure_endpoint_is_used_as_given_whatever_the_environment_has(login, monkeypatch):
    with serving(Azure) as given, serving(Azure) as other:
        text = f"AccountName=ann;AccountKey=a2V5;BlobEndpoint={other.endpoint}/ann"
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", text)
        options = {"endpoint": f"{given.endpoint}/bob", **login}
        append(SimpleNamespace(sink=lambda: REGISTRY.sink("az://lake/o.csv", **options)), 1)
        assert (given.objects["o.csv"][0], other.objects) == (b"id\n1\n", {})
