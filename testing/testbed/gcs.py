"""Google Cloud Storage, emulated by gcp-storage-emulator, which ignores a write's conditions."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Any
from urllib.parse import quote, urlsplit

from testbed import server
from testbed.environments import PythonServer, python_with
from testbed.server import HOST, Server


@dataclass(frozen=True)
class Bucket:
    name: str
    endpoint: str

    @property
    def url(self) -> str:
        return f"gs://{self.name}"

    @property
    def options(self) -> dict[str, Any]:
        """Setu's options. Unless anonymous, the driver would ask a metadata address for a login."""
        return {"endpoint": self.endpoint, "anonymous": True}

    def names(self) -> list[str]:
        listing = json.loads(self.call("GET", f"/storage/v1/b/{self.name}/o"))
        return sorted(each["name"] for each in listing.get("items", ()))

    def get(self, name: str) -> bytes:
        return self.call("GET", f"/storage/v1/b/{self.name}/o/{quote(name, safe='')}?alt=media")

    def put(self, name: str, content: bytes) -> None:
        query = f"uploadType=media&name={quote(name, safe='')}"
        self.call("POST", f"/upload/storage/v1/b/{self.name}/o?{query}", content, "text/plain")

    def call(
        self, method: str, path: str, body: bytes | None = None, kind: str = "application/json"
    ) -> bytes:
        with closing(HTTPConnection(urlsplit(self.endpoint).netloc)) as connection:
            connection.request(method, path, body, {"Content-Type": kind})
            reply = connection.getresponse()
            if reply.status >= 300:
                raise (FileNotFoundError if reply.status == 404 else OSError)(path, reply.status)
            return reply.read()


@contextmanager
def serve() -> Iterator[Server]:
    with server.data_folder("gcs") as folder:
        [port] = server.free_ports(1)
        python = python_with("gcs", "gcp-storage-emulator==2026.7.19")
        command = [
            *(str(python), "-P", "-m", "gcp_storage_emulator", "start"),
            *(f"--host={HOST}", f"--port={port}", "--in-memory", "--quiet"),
        ]
        with PythonServer(f"http://{HOST}:{port}", folder, command, _probe) as running:
            yield running


@contextmanager
def bucket(url: str) -> Iterator[Bucket]:
    """An empty bucket, which the emulator forgets when it stops."""
    made = Bucket(server.fresh_name(), url)
    made.call("POST", "/storage/v1/b", json.dumps({"name": made.name}).encode())
    yield made


def _probe(url: str) -> None:
    with bucket(url):
        pass
