"""Azure Blob Storage, emulated by Azurite."""

import fcntl
import os
import subprocess
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from testbed import server
from testbed.programs import cache_folder, programs
from testbed.server import HOST, PASSWORD, Server

_AZURITE = "azurite@3.37.0"
_KEY = b64encode(PASSWORD.encode()).decode()


@dataclass(frozen=True)
class Container:
    name: str
    endpoint: str
    account: str
    key: str

    @property
    def url(self) -> str:
        return f"az://{self.name}"

    @property
    def options(self) -> dict[str, Any]:
        """Setu's options. With a key, the driver looks for no other credentials."""
        return {"endpoint": self.endpoint, "access_key": self.account, "secret_key": self.key}

    def client(self) -> Any:
        from azure.storage.blob import ContainerClient

        login = {"account_name": self.account, "account_key": self.key}
        return ContainerClient(self.endpoint, self.name, login, retry_total=0)

    def names(self) -> list[str]:
        with self.client() as client:
            return sorted(client.list_blob_names())

    def get(self, name: str) -> bytes:
        with self.client() as client:
            if not client.get_blob_client(name).exists():
                raise FileNotFoundError(name)
            return bytes(client.download_blob(name).readall())

    def put(self, name: str, content: bytes) -> None:
        with self.client() as client:
            client.upload_blob(name, content, overwrite=True)


@contextmanager
def serve() -> Iterator[Server]:
    node = programs("nodejs=22")
    with server.data_folder("azure") as folder:
        [port] = server.free_ports(1)
        command: server.Command = [
            *("env", f"AZURITE_ACCOUNTS=testbed:{_KEY}", node / "node", _azurite(node)),
            *("--blobHost", HOST, "--blobPort", str(port), "--silent"),
            *("--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence"),
        ]
        url = f"http://testbed:{quote(_KEY, safe='')}@{HOST}:{port}/testbed"
        with Server(url, folder, command, _probe) as running:
            yield running


@contextmanager
def bucket(url: str) -> Iterator[Container]:
    """An empty container in the account at `http://ACCOUNT:KEY@HOST:PORT/PATH`."""
    parts = urlsplit(url)
    made = Container(
        name=server.fresh_name(),
        endpoint=f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}",
        account=parts.username or "",
        key=unquote(parts.password or ""),
    )
    with made.client() as client:
        client.create_container()
        try:
            yield made
        finally:
            client.delete_container()


def _azurite(node: Path) -> Path:
    """The program of the blob service, installed from npm on first use."""
    folder = cache_folder() / _AZURITE
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (finished := folder / ".installed").exists():
            quiet = "--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error"
            subprocess.run(
                [node / "npm", "install", *quiet, "--ignore-scripts", "--prefix", folder, _AZURITE],
                env={**os.environ, "PATH": f"{node}{os.pathsep}{os.defpath}"},
                umask=0o022,
                check=True,
            )
            finished.touch()
    return folder / "node_modules/.bin/azurite-blob"


def _probe(url: str) -> None:
    with bucket(url):
        pass
