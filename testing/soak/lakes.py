"""A folder of Delta or Iceberg tables, as a destination. DuckDB reads it."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from testbed import lakes, s3

LAKES = ("delta", "iceberg", "delta-s3", "iceberg-s3", "iceberg-rest")
"""Those with a dash are on S3. `iceberg-s3` has a SQLite catalog."""


@dataclass(frozen=True)
class Lake:
    format: str
    url: str
    reader: lakes.SecondReader
    bucket: s3.Bucket | None
    catalog: Path | str
    """A SQLite file or a REST catalog's address."""

    @property
    def namespace(self) -> str:
        return self.bucket.name if self.bucket else "default"

    @property
    def options(self) -> Mapping[str, str]:
        options = {"kind": self.format, **(self.bucket.options if self.bucket else {})}
        if self.bucket and self.format == "iceberg":
            options |= {"catalog": self.catalog_url, "namespace": self.namespace}
        return options

    @property
    def catalog_url(self) -> str:
        return self.catalog if isinstance(self.catalog, str) else f"sqlite:///{self.catalog}"

    def scan(self, table: str) -> str | None:
        """What to read it `FROM` in `query`; None if it does not exist."""
        if self.format == "iceberg":
            file = lakes.metadata_file(self.catalog, table, self.namespace)
            return file and lakes.iceberg_scan(file)
        logged = any(name.endswith(".json") for name in self.names(f"{table}/_delta_log/"))
        return lakes.delta_scan(f"{self.url}/{table}") if logged else None

    def names(self, prefix: str = "") -> list[str]:
        """Those of the files under a folder of the lake, from the lake's own."""
        if self.bucket:
            found = (name.removeprefix("lake/") for name in self.bucket.names())
            return [name for name in found if name.startswith(prefix)]
        files = (each for each in Path(self.url, prefix).rglob("*") if each.is_file())
        return [str(each.relative_to(self.url)) for each in files]

    def query(self, sql: str) -> list[dict[str, Any]]:
        return list(self.reader.query(sql, self.bucket).to_pylist())

    def read(self, table: str = "items") -> list[dict[str, Any]]:
        return self.query(f"FROM {scan}") if (scan := self.scan(table)) else []


def server_of(kind: str) -> str:
    """The kind of server that a kind of store is on."""
    return "s3" if kind in LAKES and "-" in kind else kind


@contextmanager
def empty_lake(
    kind: str, s3_server: str | None, folder: Path, reader: lakes.SecondReader | None = None
) -> Iterator[Lake]:
    format, _, place = kind.partition("-")
    with ExitStack() as stack:
        reader = reader or stack.enter_context(closing(lakes.SecondReader()))
        if not place:
            yield Lake(format, str(folder), reader, None, folder / "catalog.db")
            return
        assert s3_server
        bucket = stack.enter_context(s3.bucket(s3_server))
        catalog = s3.catalog(s3_server) if place == "rest" else folder / "catalog.db"
        yield Lake(format, f"{bucket.url}/lake", reader, bucket, catalog)


def flags(destination: object) -> list[str]:
    options = destination.options if isinstance(destination, Lake) else {}
    return [f"--destination-option={name}={value}" for name, value in options.items()]
