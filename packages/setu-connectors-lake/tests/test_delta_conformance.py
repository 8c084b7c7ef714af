"""Delta Lake in the kit. What the sink writes is read by DuckDB."""

import json
import shutil
from contextlib import suppress

import pyarrow as pa
import pytest
from deltalake import DeltaTable, WriterProperties, write_deltalake
from deltalake.exceptions import TableNotFoundError

import setu
import setu_conformance as kit
from setu_conformance.memory import Collector, Feed
from testbed import lakes


class TestDistribution(kit.DistributionTests):
    distribution = "setu-connectors-lake"


@pytest.mark.slow_kit
class Delta:
    kind = "delta"
    bucket = None

    def options(self, name):
        return {"path": self.root, **(self.bucket.options if self.bucket else {})}

    @property
    def login(self):
        return self.bucket and {**self.bucket.environment, "AWS_ALLOW_HTTP": "true"}

    def table(self, name):
        return DeltaTable(f"{self.root}/{name}", storage_options=self.login)


class OnDisk:
    @pytest.fixture(autouse=True)
    def _place(self, tmp_path):
        self.root = str(tmp_path / "lake")


class OnS3:
    @pytest.fixture(autouse=True)
    def _place(self, s3_bucket, monkeypatch):
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        self.bucket, self.root = s3_bucket, f"{s3_bucket.url}/lake"


class Source(Delta):
    kinds = kit.KINDS - {"uint64", "time", "json", "uuid"}

    def seed(self, table):
        data = pa.table(table.to_arrow())
        path = f"{self.root}/{table.name}"
        write_deltalake(
            path,
            data,
            mode="overwrite",
            schema_mode="overwrite",
            writer_properties=WriterProperties(max_row_group_size=512),
            storage_options=self.login,
        )


class Sink(Delta):
    as_text = {"time", "json", "uuid"}

    @pytest.fixture(autouse=True)
    def _reader(self, second_reader):
        self.reader = second_reader

    def read(self, name):
        try:
            return self.reader.delta(f"{self.root}/{name}", self.bucket).to_pylist()
        except lakes.QueryError:
            with suppress(TableNotFoundError):
                self.table(name)
                raise
        return []

    def empty_target(self, name):
        self.table(name).delete()

    def delete_from_target(self, name, ids):
        self.table(name).delete(f"id IN ({json.dumps(list(ids))[1:-1]})")

    def back_up_target(self, name):
        version = self.table(name).version()
        return lambda: self.table(name).restore(version)

    def drop_target(self, name):
        if self.bucket:
            self.bucket.filesystem().delete_dir(f"{self.bucket.name}/lake/{name}")
        else:
            shutil.rmtree(f"{self.root}/{name}")


class TestSource(OnDisk, Source, kit.SourceTests):
    quick = "."


class TestSink(OnDisk, Sink, kit.SinkTests):
    quick = "keyed_modes|in_order|stale|parent_keeps|mid_stream"


class TestSourceOnS3(OnS3, Source, kit.SourceTests):
    pass


class TestSinkOnS3(OnS3, Sink, kit.SinkTests):
    quick = r"keyed_modes.*\[merge"
    gaps = {
        "test_a_second_run_is_told_already_running": "the later run fences the earlier instead",
        "test_purging_drops_only_old_idle_scopes": "a store cannot tell a live run from a dead one",
    }


@pytest.mark.slow
@pytest.mark.parametrize("store", ["s3", "azure"])
def test_a_table_on_each_kind_of_store_is_merged_and_read(request, lake_registry, store):
    bucket = request.getfixturevalue(f"{store}_bucket")
    place = {"kind": "delta", "path": f"{bucket.url}/lake/", **bucket.options}
    for ids in [1, 2], [2, 3]:
        feed = Feed("t", [pa.record_batch({"id": ids, "part": ["a b"] * 2})])
        with lake_registry.sink(place, partition_by="part", retention="1d") as sink:
            setu.copy(feed.configured(), sink, setu.Options(mode="merge", retries=0))
    with lake_registry.source(place) as source:
        setu.copy(source, (found := Collector()).configured(), setu.Options(mode="append"))
    assert sorted(row["id"] for row in found.rows) == [2, 3]
