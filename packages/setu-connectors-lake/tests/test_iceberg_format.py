"""The Iceberg format under the sink: commits, history, and tables that other engines touch."""

import json
import uuid
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import manifest, transforms, types
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.table import update
from pyiceberg.typedef import Record

import setu
from setu_files.storage import Storage
from setu_lake.format import ORIGINAL, Change, ConflictError, NewFile
from setu_lake.iceberg import manifests, partitions, schemas
from setu_lake.iceberg.config import IcebergConfig
from setu_lake.iceberg.format import Iceberg
from testbed import lakes

SCOPE = "a" * 24
ITEMS = pa.schema({"id": pa.int32(), "note": pa.string()})
LATER = datetime.now(UTC) + timedelta(days=1)


class Lake:
    """One table, `t`, written as the sink would."""

    def __init__(self, path, **options):
        self.path, config = path, IcebergConfig(path=str(path), **options)
        self.format = Iceberg(config, Storage(config))

    def create(self, schema=ITEMS, partition_by=(), sort_by=()):
        self.format.create("t", schema, partition_by, sort_by)
        return self

    def table(self):
        return self.format.load("t")

    def change(self, table, rows=(), schema=None, mark=1, **more):
        schema = table.evolved(schema, False) if schema else table.schema
        data = pa.RecordBatch.from_pylist(list(rows), schema)
        values, added = table.partition_values(data), []
        for piece in [slice(n, n + 1) for n in range(len(data))] if values else [slice(None)]:
            if len(data):
                partition = {name: each[piece][0] for name, each in values.items()}
                path = Path(table.file_path(partition, f"setu-{uuid.uuid4()}.parquet"))
                path.parent.mkdir(exist_ok=True)
                options = {"store_decimal_as_integer": True, "row_group_size": 2}
                pq.write_table(pa.table(data[piece]), path, **options)
                added.append(
                    NewFile(str(path), path.stat().st_size, partition, pq.read_metadata(path))
                )
        return Change(scope=SCOPE, mark=mark, schema=schema, added=added, **more)

    def write(self, *arguments, **more):
        table = self.table()
        table.commit(self.change(table, *arguments, **more))

    def rows(self, table=None):
        table = table or self.table()
        batches = (b for file in table.files() for b in table.read(file, table.schema.names))
        return sorted(
            (row for batch in batches for row in batch.to_pylist()), key=lambda r: r["id"]
        )

    def ids(self):
        return [row["id"] for row in self.rows()]

    def catalog(self):
        return SqlCatalog("default", uri=f"sqlite:///{self.path}/catalog.db")

    def theirs(self):
        """The table in pyiceberg, as another engine."""
        return self.catalog().load_table("default.t")

    def scan(self):
        return lakes.iceberg_scan(lakes.metadata_file(self.path / "catalog.db", "t"))


@pytest.fixture
def lake(tmp_path):
    made = Lake(tmp_path / "lake")
    with closing(made.format):
        yield made


def items(*ids):
    return [{"id": id, "note": f"n{id}"} for id in ids]


def test_looking_creates_nothing(lake):
    assert (lake.format.names(), lake.table()) == ([], None)
    assert not lake.path.exists()


def test_a_folder_may_have_any_name(tmp_path):
    lake = Lake(tmp_path / "a b?c#d%41").create()
    lake.write(items(1))
    assert lake.ids() == [1]
    assert [each.name for each in tmp_path.iterdir()] == ["a b?c#d%41"]
    assert (lake.path / "catalog.db").exists()


@pytest.mark.parametrize("rows", [[], items(2)], ids=["a bare mark", "rows"])
def test_a_commit_on_an_older_version_stores_nothing(lake, rows):
    stale = lake.create().table()
    lake.write(mark=5)
    before = set(lake.path.glob("t/metadata/*"))
    with pytest.raises(ConflictError):
        stale.commit(lake.change(stale, rows, mark=6))
    assert (lake.ids(), lake.table().mark(SCOPE)) == ([], 5)
    assert set(lake.path.glob("t/metadata/*")) == before


@pytest.mark.parametrize("other", ["column", "recreate", "rollback"])
def test_a_change_that_leaves_the_snapshot_as_it_was_is_a_conflict_too(lake, other):
    lake.create()
    if other != "recreate":
        lake.write(items(1))
    stale = lake.table()
    if other == "column":
        lake.theirs().update_schema().add_column("more", types.LongType()).commit()
    elif other == "recreate":
        lake.catalog().drop_table("default.t")
        lake.create()
    else:
        first = lake.theirs().current_snapshot().snapshot_id
        lake.write(items(2), mark=2)
        lake.theirs().manage_snapshots().rollback_to_snapshot(first).commit()
    with pytest.raises(ConflictError):
        stale.commit(lake.change(stale, items(3), mark=3))
    assert 3 not in lake.ids()


def test_the_mark_outlives_another_engines_rewrite_and_expiry(lake):
    lake.create().write(items(1, 2), mark=7)
    theirs = lake.theirs()
    theirs.overwrite(theirs.scan().to_arrow())
    theirs.maintenance.expire_snapshots().older_than(LATER).commit()
    assert len(lake.theirs().snapshots()) == 1
    assert (lake.ids(), lake.table().mark(SCOPE), lake.table().mark("b" * 24)) == ([1, 2], 7, None)


def test_the_mark_goes_back_with_a_rollback(lake):
    theirs = lake.create().theirs()
    theirs.append(pa.Table.from_pylist(items(0), ITEMS))
    for mark in 1, 2:
        lake.write(items(mark), mark=mark)
    for snapshot, mark in zip(lake.theirs().snapshots()[1::-1], (1, None), strict=True):
        lake.theirs().manage_snapshots().rollback_to_snapshot(snapshot.snapshot_id).commit()
        lake.theirs().append(pa.Table.from_pylist(items(9), ITEMS))
        assert lake.table().mark(SCOPE) == mark


def test_a_version_keeps_its_rows_and_columns_until_it_expires(lake):
    lake.create().write(items(1))
    version = lake.table().version
    lake.write([{"id": 2, "more": 1.5}], ITEMS.append(pa.field("more", pa.float64())))
    assert lake.rows(lake.format.load("t", version)) == items(1)
    lake.table().expire(LATER)
    assert lake.format.load("t", version) is None


def test_many_commits_leave_few_manifests_and_metadata_files(lake):
    lake.create()
    for id in range(25):
        lake.write(items(id), mark=id)
    theirs = lake.theirs()
    assert len(theirs.current_snapshot().manifests(theirs.io)) <= 10
    assert len(list(lake.path.glob("t/metadata/*.json"))) == 21
    assert sorted(theirs.scan().to_arrow()["id"].to_pylist()) == list(range(25))
    assert theirs.current_snapshot().summary["total-records"] == "25"


def test_expiry_deletes_just_the_files_that_no_kept_snapshot_has(lake):
    lake.create()
    for id in 1, 2, 3:
        lake.write(items(id), removed=[f for f in lake.table().files() if f.bounds["id"][0] < 3])
    tagged = lake.theirs().snapshots()[0].snapshot_id
    lake.theirs().manage_snapshots().create_tag(tagged, "first").commit()
    lake.write(items(4))
    lake.table().expire(datetime.now(UTC) - timedelta(hours=1))
    assert len(lake.theirs().snapshots()) == 4
    lake.table().expire(LATER)
    theirs = lake.theirs()
    needed = {each.manifest_list for each in theirs.snapshots()}
    needed |= {m.manifest_path for each in theirs.snapshots() for m in each.manifests(theirs.io)}
    assert set(map(str, lake.path.glob("t/metadata/*.avro"))) == needed
    stored = pq.read_table(lake.path / "t/data")["id"].to_pylist()
    assert (sorted(stored), lake.ids()) == ([1, 3, 4], [3, 4])
    assert theirs.scan(snapshot_id=tagged).to_arrow().to_pylist() == items(1)


def test_columns_are_read_by_id_after_another_engines_changes(lake):
    point = pa.struct({"x": pa.int32(), "y": pa.string()})
    nested = {"p": point, "ps": pa.list_(point), "m": pa.map_(pa.string(), point)}
    value = {"x": 1, "y": "a"}
    lake.create(pa.schema({"id": pa.int32(), "note": pa.string(), "a.b": pa.int32(), **nested}))
    full = {"note": "old", "a.b": 5, "p": value, "ps": [value, None], "m": [("k", value)]}
    lake.write([{"id": 1, **full}, {"id": 2}, {"id": 3, "ps": [], "m": []}])
    with lake.theirs().update_schema() as change:
        change.delete_column("note").update_column("id", types.LongType())
        change.rename_column("p.x", "z").update_column("ps.element.x", types.LongType())
        change.add_column(("m", "value", "w"), types.DateType())
    lake.theirs().update_schema().add_column("note", types.StringType()).commit()
    empty = dict.fromkeys(full)
    assert lake.rows() == [
        full | {"id": 1, "note": None, "p": {"z": 1, "y": "a"}, "m": [("k", value | {"w": None})]},
        empty | {"id": 2},
        empty | {"id": 3, "ps": [], "m": []},
    ]


def test_a_file_added_without_ids_is_read_by_the_name_mapping(lake):
    theirs = lake.create(partition_by=["note"]).theirs()
    pq.write_table(pa.Table.from_pylist(items(1), ITEMS), lake.path / "t/added.parquet")
    theirs.add_files([str(lake.path / "t/added.parquet")])
    theirs.update_schema().rename_column("id", "key").commit()
    table = lake.table()
    [batch] = table.read(table.files()[0], ["note", "key"])
    assert batch.to_pylist() == [{"note": "n1", "key": 1}]


def test_a_type_that_iceberg_cannot_promote_becomes_a_new_column_in_its_place(lake):
    lake.create(sort_by=["id"]).write(items(1))
    text = pa.schema([pa.field("id", pa.string(), metadata={ORIGINAL: "x"}), ITEMS.field("note")])
    lake.write(items("1"), text, removed=lake.table().files(), replaces=True)
    theirs = lake.theirs()
    assert [(each.field_id, each.name) for each in theirs.schema().fields] == [
        (3, "id"),
        (2, "note"),
    ]
    assert [each.source_id for each in theirs.sort_order().fields] == [3]
    assert theirs.scan().to_arrow().to_pylist() == lake.rows() == items("1")
    assert lake.table().schema.field("id").metadata[ORIGINAL] == b"x"


def test_a_partition_column_keeps_its_type(lake):
    table = lake.create(partition_by=["bucket(4, id)"]).table()
    with pytest.raises(setu.ConfigError, match="id partitions the table"):
        table.evolved(ITEMS.set(0, pa.field("id", pa.string())), True)


def test_files_whose_new_column_lost_its_id_to_another_engines_are_not_committed(lake):
    wider = ITEMS.append(pa.field("ours", pa.int64()))
    change = lake.change(lake.create().table(), [{"id": 1, "ours": 2}], wider)
    lake.theirs().update_schema().add_column("theirs", types.LongType()).commit()
    table = lake.table()
    schema = table.evolved(table.schema.append(wider.field("ours")), False)
    with pytest.raises(setu.PublishConflictError):
        table.commit(Change(scope=SCOPE, mark=1, schema=schema, added=change.added))


def add_deletes(lake, rows, content, **more):
    """Commit a delete file, as Spark or Flink would."""
    theirs, path = lake.theirs(), lake.path / f"t/data/{uuid.uuid4()}.parquet"
    pq.write_table(rows, path)
    file = manifest.DataFile.from_args(
        content=content,
        file_path=str(path),
        file_format=manifest.FileFormat.PARQUET,
        partition=Record(),
        record_count=len(rows),
        file_size_in_bytes=path.stat().st_size,
        **more,
    )
    listing = manifests.Listing(theirs.current_snapshot(), theirs.io, {})
    snapshot = manifests.NextSnapshot(theirs.metadata, theirs.schema(), listing)
    line = manifest.ManifestWriter.add, manifest.ManifestEntry.from_args(data_file=file)
    new = snapshot._manifest(manifest.ManifestContent.DELETES, PartitionSpec(), [line])
    made = snapshot._snapshot([new, *listing.manifests], theirs.current_snapshot().summary)
    main = update.SetSnapshotRefUpdate(ref_name="main", type="branch", snapshot_id=snapshot.id)
    theirs.catalog.commit_table(theirs, (), (update.AddSnapshotUpdate(snapshot=made), main))


def numbered(**ids):
    kinds = {"file_path": pa.string(), "pos": pa.int64(), "id": pa.int32()}
    return pa.schema(
        pa.field(n, kinds[n], False, {"PARQUET:field_id": str(i)}) for n, i in ids.items()
    )


def test_position_deletes_are_applied_and_go_with_the_last_file_that_needs_them(
    lake, second_reader
):
    lake.create().write(items(1, 2, 3, 4, 5))
    lake.write(items(6, 7))
    second, first = lake.table().files()
    for places in [(first.path, 0), (second.path, 1)], [(first.path, 3)]:
        rows = [{"file_path": path, "pos": pos} for path, pos in sorted(places)]
        data = pa.Table.from_pylist(rows, numbered(file_path=2147483546, pos=2147483545))
        add_deletes(lake, data, manifest.DataFileContent.POSITION_DELETES)

    def check(ids, delete_files):
        assert lake.ids() == ids
        assert second_reader.query(f"FROM {lake.scan()} ORDER BY id")["id"].to_pylist() == ids
        assert len(lake.theirs().inspect.delete_files()) == delete_files

    check([2, 3, 5, 6], 2)
    lake.write(items(2, 3, 5), removed=[first])
    check([2, 3, 5, 6], 2)
    lake.write(removed=[second])
    check([2, 3, 5], 0)


def test_equality_deletes_are_refused_while_they_apply(lake):
    lake.create().write(items(1, 2))
    rows = pa.table({"id": [1]}, numbered(id=1))
    add_deletes(lake, rows, manifest.DataFileContent.EQUALITY_DELETES, equality_ids=[1])
    assert "has equality deletes" in lake.table().problems(False)[0]
    with pytest.raises(setu.FatalError, match="compact it with the engine"):
        lake.rows()


def test_a_table_of_version_1_is_read_but_not_written(lake):
    lake.create()
    lake.catalog().drop_table("default.t")
    theirs = lake.catalog().create_table(
        "default.t", ITEMS, f"file://{lake.path}/t", properties={"format-version": "1"}
    )
    theirs.append(pa.Table.from_pylist(items(1), ITEMS))
    assert lake.rows() == items(1)
    assert "set its property format-version to 2" in lake.table().problems(False)[0]


def test_a_copied_folder_does_not_reach_into_the_original(lake, tmp_path):
    import shutil

    lake.create().write(items(1))
    shutil.copytree(lake.path, tmp_path / "lake2")
    with pytest.raises(setu.ConfigError, match="cannot be moved or copied as files"):
        Lake(tmp_path / "lake2").table()


VALUES = {
    "int": (pa.int32(), [-7, 0, 2**31 - 1]),
    "long": (pa.int64(), [-(2**62), 5, 2**63 - 1]),
    "cents": (pa.decimal128(9, 2), [Decimal("-1.28"), Decimal("0.00"), Decimal("1.28")]),
    "wide": (
        pa.decimal128(38, 1),
        [Decimal(f"-{'8' * 37}.1"), Decimal("0.0"), Decimal("9" * 37 + ".0")],
    ),
    "text": (pa.string(), ["", "a/b=c%20", "é" * 63 + "\ud7ff" * 3]),
    "bytes": (pa.binary(), [b"", b"\x00a", b"\xff" * 70]),
    "fixed": (pa.binary(2), [b"\x00\x01", b"ab", b"\xff\x00"]),
    "day": (pa.date32(), [date(1, 1, 1), date(1969, 12, 31), date(9999, 12, 31)]),
    "clock": (pa.time64("us"), [time(0), time(1), time(23, 59, 59, 999999)]),
    "wall": (
        pa.timestamp("us"),
        [datetime(1969, 12, 30, 23, 59, 59, 1), datetime(1970, 1, 1), datetime(2030, 5, 1, 1)],
    ),
    "instant": (
        pa.timestamp("us", "UTC"),
        [datetime(y, 1, 1, tzinfo=UTC) for y in (9, 1970, 2000)],
    ),
    "flag": (pa.bool_(), [False, True, True]),
    "uuid": (pa.uuid(), [uuid.UUID(int=n) for n in (0, 2**127, 2**128 - 1)]),
}

# It hashes UUIDs otherwise, and rounds negative decimals and times towards zero.
MISREAD_BY_DUCKDB = {"bucket(5, uuid)", "truncate(3, cents)", "truncate(3, wide)", "day(wall)"}


@pytest.mark.parametrize(
    "partition_by",
    [
        [],
        pytest.param(list(VALUES), marks=pytest.mark.slow),
        pytest.param(
            [f"bucket(5, {name})" for name in VALUES if name != "flag"], marks=pytest.mark.slow
        ),
        pytest.param(
            [f"truncate(3, {name})" for name in ("int", "long", "cents", "wide", "text", "bytes")],
            marks=pytest.mark.slow,
        ),
        ["day(wall)", "hour(instant)", "month(day)"],
    ],
    ids=["none", "identity", "bucket", "truncate", "time"],
)
def test_other_engines_find_every_value_through_bounds_and_partitions(
    lake, second_reader, partition_by
):
    from pyiceberg.expressions import EqualTo

    schema = pa.schema({"id": pa.int32()} | {name: type for name, (type, _) in VALUES.items()})
    rows = [{"id": n} | {name: each[n] for name, (_, each) in VALUES.items()} for n in range(3)]
    lake.create(schema, partition_by).write([*rows, {"id": 3}])
    assert lake.rows()[:3] == rows
    theirs = lake.theirs()
    for name, (_, values) in VALUES.items():
        texts = second_reader.query(
            f'SELECT "{name}"::varchar, typeof("{name}") FROM {lake.scan()} ORDER BY id'
        )
        for id in 0, 2:
            text, type = (column[id].as_py() for column in texts.columns)
            where = f'id = {id} AND "{name}" = {lakes.literal(text)}::{type}'
            if not any(name in each for each in MISREAD_BY_DUCKDB & set(partition_by)):
                assert len(second_reader.query(f"FROM {lake.scan()} WHERE {where}")) == 1, where
            if not (name == "uuid" and name in partition_by):  # pyiceberg compares it with bytes
                tasks = theirs.scan(EqualTo(name, values[id]) & EqualTo("id", id)).plan_files()
                assert len(tasks) == 1, where


@pytest.mark.parametrize("unit", ["year", "month", "day", "hour"])
def test_time_transforms_agree_with_the_scalar_ones(unit):
    random, transform = Random(unit), transforms.parse_transform(unit)
    edges = [random.randrange(-700_000, 2_000_000) * 86_400_000_000 for _ in range(200)]
    micros = [edge + offset for edge in edges for offset in (-999_999, -1, 0, 1)]
    found = partitions._apply(transform, pa.array(micros, pa.timestamp("us")))
    assert found.to_pylist() == list(map(transform.transform(types.TimestampType()), micros))


def test_a_row_whose_partition_value_would_overflow_is_refused(lake):
    schema = pa.schema({"id": pa.int32(), "at": pa.timestamp("us"), "d": pa.decimal128(3, 2)})
    table = lake.create(schema, ["truncate(10, id)", "hour(at)", "truncate(10, d)"]).table()
    rows = [{"id": -(2**31)}, {"at": 2**63 - 1}, {"d": Decimal("-9.99")}, {"id": -1, "at": 0}]
    refused = table.refusals(pa.RecordBatch.from_pylist(rows, table.schema))
    assert [(each.index, each.reasons[0].partition(":")[0]) for each in refused] == [
        (0, "id"),
        (1, "at"),
        (2, "d"),
    ]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["day(id)"], "id is stored as"),
        (["bucket(0, id)"], "write COLUMN, year"),
        (["day(nte)"], "did you mean 'note'"),
        (["id", "id"], "twice"),
    ],
)
def test_a_bad_partitioning_is_explained(lake, given, message):
    with pytest.raises(setu.ConfigError, match=message):
        lake.format.partitioning(given, ITEMS)


def test_a_partitioning_has_one_spelling(lake):
    spelled = lake.format.partitioning(["BUCKET( 4,id )", "note"], ITEMS)
    assert spelled == lake.create(ITEMS, spelled).table().partitioning == ["bucket(4, id)", "note"]


@pytest.mark.parametrize(
    "type",
    [
        pa.int8(),
        pa.uint32(),
        pa.uint64(),
        pa.timestamp("ns"),
        pa.time64("ns"),
        pa.json_(),
        pa.decimal256(40, 2),
        pa.decimal128(5, -1),
    ],
    ids=str,
)
def test_no_type_is_narrowed_or_widened_silently(type):
    assert schemas.primitive(type) is None


def test_what_a_column_was_follows_it_through_a_rename(lake):
    lake.create(pa.schema([pa.field("id", pa.int64(), metadata={ORIGINAL: json.dumps("uint32")})]))
    lake.theirs().update_schema().rename_column("id", "key").commit()
    assert lake.table().schema.field("key").metadata[ORIGINAL] == b'"uint32"'
