"""Delta tables that other engines made, and what other engines make of Setu's."""

import base64
import datetime as dt
import json
import math
import struct
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from deltalake import DeltaTable, Schema, convert_to_deltalake, write_deltalake

import setu
from setu_lake.config import LakeConfig
from setu_lake.delta.library import storage_options

ROWS = pa.table({"id": [1, 2, 3], "v": list("abc")})
MOMENT = dt.datetime(2024, 5, 6, 7, 8, 9, 999_999)
EDGES = {
    "big": [2**53 + 1, 2**53 + 3, None],
    "real": [1.0, math.nan, math.inf],
    "long": ["a" * 100 + "b", "z" * 100 + "\U0010ffff", "é"],
    "huge": ["a", "b" * 5000, None],
    "fine": pa.array(map(Decimal, ["0.1000000000000000001", "0.2999999999999999999", "0.2"])),
    "cents": pa.array(map(Decimal, ["-0.07", "1234567890123.57", "0.29"])),
    "naive": [MOMENT, MOMENT.replace(year=1600, microsecond=1), None],
    "instant": [MOMENT.replace(tzinfo=dt.UTC), None, None],
    "day": [dt.date.min, dt.date.max, None],
    "never": pa.array([None] * 3, pa.int64()),
    "a b": [1, 2, 3],
}


def add_entry(path, *actions):
    version = DeltaTable(path).version() + 1
    (path / f"_delta_log/{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def logged(path, kind):
    lines = (
        line
        for file in sorted(path.glob("_delta_log/*.json"))
        for line in file.read_text().splitlines()
    )
    return [action[kind] for action in map(json.loads, lines) if kind in action]


@pytest.mark.slow
@pytest.mark.parametrize("checkpointed", [False, True])
def test_no_engine_skips_a_file_that_has_the_value(delta, checkpointed):
    given, path = pa.table({"id": [0, 1, 2], **EDGES}), delta.root / "t"
    delta.copy(given)
    if checkpointed:
        DeltaTable(path).create_checkpoint()
    dataset, frame = DeltaTable(path).to_pyarrow_dataset(), pl.scan_delta(str(path))
    asked = []
    for name in EDGES:
        for id, text in enumerate(setu.to_text(given[name].chunk(0)).to_pylist()):
            value = given[name][id]
            test = f"= '{text}'" if text else "IS NULL"
            asked.append(
                f"""SELECT {id} IN (SELECT id FROM {delta.scan()} WHERE "{name}" {test})"""
            )
            if text != "NaN":
                where = ds.field(name) == value if text else ds.field(name).is_null()
                assert id in dataset.to_table(["id"], where)["id"].to_pylist(), (name, id)
            where = (
                pl.col(name) == pl.Series(given[name][id : id + 1])[0]
                if text
                else pl.col(name).is_null()
            )
            assert id in frame.filter(where).select("id").collect()["id"], (name, id)
    assert all(delta.reader.query(" UNION ALL ".join(asked))[0].to_pylist())
    [statistics] = (json.loads(each["stats"]) for each in logged(path, "add"))
    assert statistics["maxValues"]["naive"] == "2024-05-06T07:08:10.000"
    assert not statistics["maxValues"].keys() & {"real", "fine", "huge"}


def test_partition_values_read_back_in_every_engine_or_are_rejected(delta):
    given = {
        "id": [1, 2, 3, 4],
        "name": [" a:b/%", None, "", "__HIVE_DEFAULT_PARTITION__"],
        "flag": [True, None, True, True],
        "naive": [MOMENT, None, MOMENT, MOMENT],
        "instant": pa.array([MOMENT, None, MOMENT, MOMENT], pa.timestamp("us", "UTC")),
    }
    by = {"partition_by": "name,flag,naive,instant"}
    assert delta.copy(given, sink=by, max_rejects=2).rows_quarantined == 2
    expected = pa.table(given)[:2].to_pylist()
    assert delta.rows() == delta.read_back().to_pylist() == expected
    assert pl.read_delta(str(delta.root / "t")).sort("id").to_dicts() == expected


@pytest.mark.parametrize(
    ("by", "message"),
    [("v", "v is double"), ("day(at)", "by columns only"), ("id,v", "name fewer")],
)
def test_a_partitioning_that_delta_cannot_keep_is_refused(delta, by, message):
    with pytest.raises(setu.ConfigError, match=message):
        delta.copy({"id": [1], "v": [0.1]}, sink={"partition_by": by})


def test_another_engines_table_keeps_its_rules_and_comments(delta):
    path = delta.root / "t"
    fields = [
        pa.field("id", pa.int32()),
        pa.field("v", pa.string(), False, {"comment": "mine"}),
        ("p", pa.string()),
    ]
    old = pa.table([[1, 2], ["a", "b"], ["x y%"] * 2], pa.schema(fields))
    write_deltalake(
        path, old, partition_by="p", configuration={"delta.enableDeletionVectors": "true"}
    )
    new = {"id": [2, 3, 2**40], "v": ["B", None, "c"], "p": ["z", "z", "z"]}
    assert delta.copy(new, ["id"], mode="upsert", max_rejects=1).rows_quarantined == 1
    assert [tuple(row.values()) for row in delta.rows()] == [
        (1, "a", "x y%"),
        (2, "B", "z"),
        (2**40, "c", "z"),
    ]
    kept = DeltaTable(path).schema().fields[1]
    assert (kept.nullable, kept.metadata) == (False, {"comment": "mine"})
    with pytest.raises(setu.ConfigError, match="needs a value for v"):
        delta.copy({"id": [5]}, mode="append")


def test_a_value_that_the_original_type_lacks_is_read_as_stored(delta):
    delta.copy({"id": pa.array([1], pa.uint8())})
    write_deltalake(delta.root / "t", pa.table({"id": pa.array([-300], pa.int16())}), mode="append")
    with delta.registry.source(str(delta.root / "t"), kind="delta") as source:
        [stream] = source.discover()
        batches = source.plugin.read(setu.ReadRequest(stream=stream))
        assert sorted(batch.data["id"][0].as_py() for batch in batches) == [-300, 1]


def with_metadata(path, configuration=(), column=(), features=()):
    write_deltalake(path, ROWS)
    [metadata] = logged(path, "metaData")
    schema = json.loads(metadata["schemaString"])
    schema["fields"][0]["metadata"] = dict(column)
    changed = {"configuration": dict(configuration), "schemaString": json.dumps(schema)}
    protocol = {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": list(features)}
    add_entry(path, {"metaData": metadata | changed}, {"protocol": protocol})


@pytest.mark.parametrize(
    ("table", "appends", "message"),
    [
        (({"delta.constraints.low": "id < 9"}, {}, ["checkConstraints"]), False, "constraint low"),
        (({}, {"delta.generationExpression": "1"}, ["generatedColumns"]), False, "generation"),
        (({}, {"delta.identity.start": 1}, ["identityColumns"]), False, "an identity on id"),
        (({}, {}, ["domainMetadata", "rowTracking"]), False, "the feature rowTracking"),
        (({"delta.setTransactionRetentionDuration": "interval 1 days"},), False, "forgets"),
        (({"delta.appendOnly": "true"}, {}, ["appendOnly"]), True, "is append-only"),
        (({"delta.enableChangeDataFeed": "true"}, {}, ["changeDataFeed"]), True, "data feed"),
    ],
)
def test_a_feature_that_cannot_be_honoured_is_refused_before_harm(delta, table, appends, message):
    with_metadata(delta.root / "t", *table)
    for mode in ["merge", "overwrite", *["append"] * (not appends)]:
        with pytest.raises(setu.ConfigError, match=message):
            delta.copy(ROWS, ["id"], mode=mode)
    assert DeltaTable(delta.root / "t").version() == 1
    assert delta.read_back() == ROWS
    if appends:
        delta.copy(ROWS[:1], mode="append")
        assert delta.ids() == [1, 1, 2, 3]


def with_deleted_row(path, add, row):
    # A portable Roaring bitmap of the one row, in Z85.
    bitmap = struct.pack("<IQIIIHHIH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, row)
    z85 = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    text = base64.b85encode(bitmap, pad=True).translate(bytes.maketrans(base64._b85alphabet, z85))
    vector = {
        "storageType": "i",
        "pathOrInlineDv": text.decode(),
        "sizeInBytes": len(bitmap),
        "cardinality": 1,
    }
    remove = {"path": add["path"], "dataChange": True, "deletionTimestamp": 1}
    add_entry(path, {"remove": remove}, {"add": add | {"deletionVector": vector}})


def test_files_of_one_name_each_have_their_own_deletion_vector(delta):
    """A table that was converted from Parquet has such names."""
    path, rows = delta.root / "t", pa.table({"id": [1, 2, 3, 4], "p": ["a", "a", "b", "b"]})
    ds.write_dataset(rows, path, format="parquet", partitioning=["p"], partitioning_flavor="hive")
    convert_to_deltalake(
        path,
        partition_by=Schema.from_arrow(pa.schema({"p": pa.string()})),
        partition_strategy="hive",
    )
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    add_entry(path, {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features})
    for row, add in enumerate(sorted(logged(path, "add"), key=lambda add: add["path"])):
        with_deleted_row(path, add, row)
    assert delta.read_back()["id"].to_pylist() == delta.ids() == [2, 3]


def test_deletion_vectors_are_read_and_appended_to_but_not_rewritten(delta):
    path = delta.root / "t"
    write_deltalake(path, ROWS, configuration={"delta.enableDeletionVectors": "true"})
    with_deleted_row(path, *logged(path, "add"), 1)
    with pytest.raises(setu.ConfigError, match="has deletion vectors"):
        delta.copy(ROWS, ["id"], mode="merge")
    delta.copy({"id": [4], "v": ["d"]}, mode="append")
    assert delta.read_back()["id"].to_pylist() == delta.ids() == [1, 3, 4]


def test_column_mapping_is_read_but_not_written(delta):
    write_deltalake(delta.root / "t", ROWS, configuration={"delta.columnMapping.mode": "name"})
    assert "col-" in logged(delta.root / "t", "add")[0]["stats"]
    assert delta.read_back() == ROWS
    with pytest.raises(setu.ConfigError, match="uses column mapping"):
        delta.copy(ROWS, mode="append")


def test_rows_that_come_in_no_fixed_order_have_no_position_to_resume_from(delta):
    write_deltalake(delta.root / "t", ROWS, configuration={"delta.columnMapping.mode": "name"})
    with delta.registry.source(str(delta.root / "t"), kind="delta") as source:
        [stream] = source.discover()
        batches = source.plugin.read(setu.ReadRequest(stream=stream, batch_rows=1))
        assert [batch.position for batch in batches] == [None] * 3


@pytest.mark.parametrize("folder", ["t", "t/year=2024/month=5"])
def test_a_table_is_not_made_among_other_files_or_inside_a_table(delta, folder):
    (delta.root / folder).mkdir(parents=True)
    (delta.root / folder / "mine.parquet").write_text("")
    with pytest.raises(setu.ConfigError, match="has files and is not a Delta table"):
        delta.copy(ROWS)
    write_deltalake(root := delta.root / "u", ROWS)
    delta.root = root
    with pytest.raises(setu.ConfigError, match="is a table, .* and --to u"):
        delta.copy(ROWS)


def test_a_damaged_log_is_an_error_that_names_the_table(delta):
    delta.copy(ROWS)
    (delta.root / f"t/_delta_log/{2:020}.json").write_text("{nonsense")
    with pytest.raises(setu.SetuError, match="lake/t: "):
        delta.copy(ROWS, mode="overwrite")


def test_the_log_is_reached_with_azures_connection_string(monkeypatch):
    shared = "AccountName=me;AccountKey=a2V5==;BlobEndpoint=http://127.0.0.1:1/me"
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", shared)
    found = storage_options(LakeConfig(path="az://lake/"))
    assert {"me", "a2V5==", "http://127.0.0.1:1/me"} < set(found.values())
    assert "a2V5==" not in storage_options(LakeConfig(path="az://lake/", access_key="you")).values()
