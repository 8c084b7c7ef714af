"""Iceberg in the kit. pyiceberg makes the sources, and DuckDB reads what the sink writes."""

from contextlib import suppress

import pyarrow as pa
import pytest
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.exceptions import NoSuchTableError
from pyiceberg.expressions import In

import setu_conformance as kit
from testbed import lakes


@pytest.mark.slow_kit
class Iceberg:
    kind = "iceberg"
    bucket, namespace = None, "default"

    def options(self, name):
        if not self.bucket:
            return {"path": self.root}
        catalog = {"catalog": self.catalog_url, "namespace": self.namespace}
        return {"path": self.root, **catalog, **self.bucket.options}

    @property
    def catalog_url(self):
        return self.catalog if isinstance(self.catalog, str) else f"sqlite:///{self.catalog}"

    def client(self):
        login = {}
        if bucket := self.bucket:
            login = {"s3.endpoint": bucket.endpoint, "s3.region": bucket.region}
            login["s3.access-key-id"] = bucket.access_key
            login["s3.secret-access-key"] = bucket.secret_key
        kind = RestCatalog if isinstance(self.catalog, str) else SqlCatalog
        return kind("default", uri=self.catalog_url, **login)

    def table(self, name):
        return self.client().load_table((self.namespace, name))


class OnDisk:
    @pytest.fixture(autouse=True)
    def _place(self, tmp_path):
        (tmp_path / "lake").mkdir()
        self.root, self.catalog = str(tmp_path / "lake"), tmp_path / "lake/catalog.db"


class OnS3:
    @pytest.fixture(autouse=True)
    def _place(self, s3_bucket, catalog, monkeypatch):
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        self.bucket, self.root = s3_bucket, f"{s3_bucket.url}/lake"
        self.catalog, self.namespace = catalog, s3_bucket.name

    @pytest.fixture
    def catalog(self, tmp_path):
        return tmp_path / "catalog.db"


class InRestCatalog(OnS3):
    lacks = {"stream"}  # SeaweedFS takes only lower-case letters, digits and _ in a name

    @pytest.fixture
    def catalog(self, rest_catalog):
        return rest_catalog


class Source(Iceberg):
    kinds = kit.KINDS - {"uint64", "json"}

    def seed(self, table):
        client, name = self.client(), (self.namespace, table.name)
        client.create_namespace_if_not_exists(self.namespace)
        data = pa.table(table.to_arrow())
        with suppress(NoSuchTableError):
            old = client.load_table(name)
            if old.schema().column_names == data.column_names:
                return old.overwrite(data)
            client.drop_table(name)
        # A page is read whole, and from a store so is a row group. By default both take any width.
        pages = {"write.parquet.page-row-limit": "128", "write.parquet.row-group-limit": "512"}
        place = f"{self.root}/{table.name}"
        return client.create_table(name, data.schema, place, properties=pages).append(data)


class Sink(Iceberg):
    as_text = {"json", "uuid"}  # DuckDB gives Arrow a UUID as text

    @pytest.fixture(autouse=True)
    def _reader(self, second_reader):
        self.reader = second_reader

    def read(self, name):
        file = lakes.metadata_file(self.catalog, name, self.namespace)
        return self.reader.iceberg(file, self.bucket).to_pylist() if file else []

    def empty_target(self, name):
        self.table(name).delete()

    def delete_from_target(self, name, ids):
        self.table(name).delete(In("id", ids))

    def back_up_target(self, name):
        snapshot = self.table(name).metadata.current_snapshot_id
        return lambda: self.table(name).manage_snapshots().set_current_snapshot(snapshot).commit()

    def drop_target(self, name):
        self.client().drop_table((self.namespace, name))


UNLOCKED = {
    "test_a_second_run_is_told_already_running": "the later run fences the earlier instead",
    "test_purging_drops_only_old_idle_scopes": "a store cannot tell a live run from a dead one",
}


class TestSource(OnDisk, Source, kit.SourceTests):
    quick = "resum|discover"


class TestSink(OnDisk, Sink, kit.SinkTests):
    quick = r"keyed_modes.*\[merge|in_order|stale|mid_stream"


class TestSourceOnS3(OnS3, Source, kit.SourceTests):
    pass


class TestSinkOnS3(OnS3, Sink, kit.SinkTests):
    gaps = UNLOCKED


class TestSourceInRestCatalog(InRestCatalog, Source, kit.SourceTests):
    pass


class TestSinkInRestCatalog(InRestCatalog, Sink, kit.SinkTests):
    quick = r"keyed_modes.*\[merge"
    gaps = UNLOCKED
