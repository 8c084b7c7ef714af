"""An S3 service and an Iceberg REST catalog, played by SeaweedFS."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.error import HTTPError
from urllib.parse import parse_qs, unquote, urlsplit
from urllib.request import Request, urlopen

from pyarrow.fs import FileSelector, S3FileSystem

from testbed import server
from testbed.programs import programs
from testbed.server import HOST, PASSWORD, Server


@dataclass(frozen=True)
class Bucket:
    name: str
    endpoint: str
    access_key: str
    secret_key: str
    region: str = "us-east-1"

    @property
    def url(self) -> str:
        return f"s3://{self.name}"

    @property
    def environment(self) -> dict[str, str]:
        """The standard variables that point an S3 client at this bucket's server."""
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_REGION": self.region,
            "AWS_DEFAULT_REGION": self.region,
        }

    @property
    def options(self) -> dict[str, str]:
        """Setu's options."""
        keys = {"access_key": self.access_key, "secret_key": self.secret_key}
        return {"endpoint": self.endpoint, "region": self.region, **keys}

    def names(self) -> list[str]:
        found = self.filesystem().get_file_info(FileSelector(self.name, recursive=True))
        return sorted(each.path.partition("/")[2] for each in found if each.is_file)

    def get(self, name: str) -> bytes:
        with self.filesystem().open_input_stream(f"{self.name}/{name}", None) as file:
            return bytes(file.read())

    def put(self, name: str, content: bytes) -> None:
        with self.filesystem().open_output_stream(f"{self.name}/{name}", None) as file:
            file.write(content)

    def filesystem(self) -> S3FileSystem:
        """A native client, whose paths start with the bucket's name."""
        return S3FileSystem(
            endpoint_override=self.endpoint,
            access_key=self.access_key,
            secret_key=self.secret_key,
            region=self.region,
            allow_bucket_creation=True,
            allow_bucket_deletion=True,
        )


@contextmanager
def serve() -> Iterator[Server]:
    with server.data_folder("s3") as folder:
        keys = [{"accessKey": "testbed", "secretKey": PASSWORD}]
        identity = {"name": "testbed", "credentials": keys, "actions": ["Admin"]}
        config = server.write_file(folder / "s3.json", json.dumps({"identities": [identity]}))
        services = ("s3", "master", "volume", "filer")
        flags = [f"-{service}.port{kind}" for service in services for kind in ("", ".grpc")]
        flags.append("-s3.port.iceberg")
        ports = server.free_ports(len(flags))
        command = [
            *(str(programs("seaweedfs") / "weed"), "server", "-s3", f"-dir={folder}"),
            *(f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false", "-master.peers=none"),
            *(f"{flag}={port}" for flag, port in zip(flags, ports, strict=True)),
            f"-s3.config={config}",
            *(f"-s3.localSocket={folder}/s3.sock", f"-filer.localSocket={folder}/filer.sock"),
            # Every bucket takes volumes of its own.
            *("-master.volumeSizeLimitMB=256", "-volume.max=2000", "-volume.minFreeSpace=100MiB"),
        ]
        url = f"http://testbed:{PASSWORD}@{HOST}:{ports[0]}?catalog_port={ports[-1]}"
        with Server(url, folder, command, _probe) as running:
            yield running


@contextmanager
def bucket(url: str) -> Iterator[Bucket]:
    """An empty bucket on the server at `http://ACCESS_KEY:SECRET_KEY@HOST:PORT`."""
    parts = urlsplit(url)
    made = Bucket(
        name=server.fresh_name(),
        endpoint=f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}",
        access_key=unquote(parts.username or ""),
        secret_key=unquote(parts.password or ""),
    )
    made.filesystem().create_dir(made.name)
    try:
        yield made
    finally:
        made.filesystem().delete_dir(made.name)


def catalog(url: str) -> str:
    """The address of the server's Iceberg REST catalog, which asks for no login.

    All its users share it, so take a bucket's name as the namespace. It can lose one of two
    commits to a table that arrive at the same moment, though it acknowledges both.
    """
    from botocore.auth import SigV4Auth  # slow to import
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    parts = urlsplit(url)
    [port] = parse_qs(parts.query)["catalog_port"]
    # It keeps its own records in a table bucket of this name.
    body = json.dumps({"name": "warehouse"}).encode()
    address = f"{parts.scheme}://{parts.hostname}:{parts.port}/buckets"
    request = AWSRequest("PUT", address, {"Content-Type": "application/json"}, body)
    keys = Credentials(unquote(parts.username or ""), unquote(parts.password or ""))
    SigV4Auth(keys, "s3tables", Bucket.region).add_auth(request)
    try:
        urlopen(Request(address, body, dict(request.headers), method="PUT")).close()
    except HTTPError as error:
        error.close()
        if error.code != 409:
            raise
    return f"{parts.scheme}://{parts.hostname}:{port}"


def _probe(url: str) -> None:
    with bucket(url) as made, made.filesystem().open_output_stream(f"{made.name}/probe") as file:
        file.write(b"ready")
