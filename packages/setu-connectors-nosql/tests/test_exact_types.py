"""Types and values that columns alone would merge or lose, on a real replica set."""

import datetime as dt
import uuid

import bson
import pytest
from bson import Binary, Code, Decimal128, Int64, MinKey, ObjectId, Regex, Timestamp
from bson.raw_bson import RawBSONDocument

import setu

OID = ObjectId("6b35ca59d655a2ea412d4112")
VALUES = [
    *(1, Int64(1), 1.0, -0.0, float("nan"), Int64(2**60 + 1), True, None, "word", "1", str(OID)),
    *map(Decimal128, ("1.5", "1.50", "1E+3", "NaN")),
    *(OID, dt.datetime(2020, 1, 1), b"\0", Binary(b"a", 128), Binary.from_uuid(uuid.uuid4())),
    *(Regex("a", "i"), Timestamp(1, 2), MinKey(), Code("f", {"x": 1}), {"$oid": "x"}),
    {"z": [Int64(1), 1, Regex("b"), {"y": Int64(2), "at": dt.datetime(2020, 1, 1)}], "a": 1.0},
]


def raw(collection):
    found = collection.with_options(bson.CodecOptions(RawBSONDocument)).find()
    return sorted(bytes(each.raw) for each in found)


def source(url, **options):
    return {"kind": "mongodb", "url": url, **options}


def assorted():
    """Every value in a field that becomes JSON, one that becomes text, and one of its own."""
    for n, value in enumerate(VALUES):
        fields = {
            "any": value,
            f"own{n}": value,
            "text": "w" if value in ("1", str(OID)) else value,
        }
        if n < 3:
            fields |= {"float": value, "decimal": Decimal128(f"1.{'0' * (n + 1)}")}
        yield {"_id": [n, str(n), float(n)][n % 3], **dict(list(fields.items())[:: n % 2 or -1])}


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_step_leaves_the_other_fields_as_they_were(
    copy, registry, db, mongodb_url, other, other_url, mode, rejects
):
    db.c.insert_many(each | {"email": "a@b.c"} for each in assorted())
    if mode == "upsert":
        other.c.insert_one({"_id": 0, "own5": "gone", "any": "old"})
    steps = [
        registry.step("mask", columns={"email": "redact"}),
        registry.step("select", rename={"own1": "long"}),
    ]
    copy(mongodb_url, other_url, steps=steps, mode=mode)
    expected = [
        {"long" if name == "own1" else name: value for name, value in each.items()}
        | {"email": "***"}
        for each in assorted()
    ]
    assert rejects.reasons == []
    assert raw(other.c) == sorted(map(bson.encode, expected))


def test_a_changed_column_does_not_get_its_old_type_back(
    copy, registry, db, mongodb_url, other, other_url
):
    db.c.insert_one({"_id": 1, "a": "5", "b": OID})
    step = registry.step("cast", columns={"a": "int32", "b": "string"})
    copy(mongodb_url, other_url, steps=[step])
    assert raw(other.c) == [bson.encode({"_id": 1, "a": 5, "b": str(OID)})]


@pytest.mark.parametrize("file_format", ["arrow", "parquet"])
def test_staging_keeps_types_for_mongodb_and_shows_them_to_no_other(
    copy, db, mongodb_url, other, other_url, pg, postgres_url, tmp_path, file_format
):
    db.c.insert_many(assorted())
    blob = {"kind": "blob", "path": str(tmp_path)}
    copy(mongodb_url, blob | {"file_format": file_format})
    copy(blob, other_url)
    assert raw(other.c) == raw(db.c)
    copy(blob, postgres_url)
    names = {column.name for column in pg.execute("SELECT * FROM c").description}
    assert names == {name for each in assorted() for name in each}


def test_types_survive_late_widening_and_change_capture(
    copy, registry, db, mongodb_url, other, other_url
):
    documents = [{"_id": n, "v": n} for n in range(20)]
    documents[9] |= {"v": 1.5, "late": Int64(1)}
    documents[12] |= {"v": "word", "late": OID}
    db.c.insert_many(each | {"email": "x"} for each in documents)
    settings = {"steps": [registry.step("select", drop=["email"])], "cdc": True, "batch_rows": 3}
    copy(source(mongodb_url, sample_documents=2), other_url, **settings)
    assert raw(other.c) == sorted(map(bson.encode, documents))
    db.c.replace_one({"_id": 9}, {"late": 2.0, "email": "x"})
    db.c.delete_one({"_id": 19})
    copy(source(mongodb_url, sample_documents=2), other_url, **settings)
    documents[9] = {"_id": 9, "late": 2.0}
    assert raw(other.c) == sorted(map(bson.encode, documents[:19]))


def test_a_deprecated_type_is_refused_and_not_changed(
    copy, registry, db, mongodb_url, other, other_url, rejects
):
    symbol = bson.encode({"_id": 1, "o": [Code("s")], "x": 1}).replace(b"\x0d0\0", b"\x0e0\0")
    db.c.insert_many([RawBSONDocument(symbol), {"_id": 2}])
    copy(mongodb_url, other_url, steps=[registry.step("select", drop=["x"])])
    assert list(other.c.find()) == [{"_id": 2}]
    assert rejects.reasons[0].startswith("o: the deprecated types symbol")


def test_a_number_and_its_string_stay_apart_in_postgres(copy, db, mongodb_url, pg, postgres_url):
    db.c.insert_many([{"_id": 1, "v": 1, "zip": 12}, {"_id": 2, "v": "1", "zip": "012"}])
    copy(mongodb_url, postgres_url)
    assert pg.execute("SELECT v, zip FROM c ORDER BY _id").fetchall() == [(1, "12"), ("1", "012")]


@pytest.mark.parametrize(("usual", "late"), [(1, "1"), ("1", 1), (OID, str(OID))])
def test_a_lookalike_that_the_sample_missed_stops_the_copy(
    copy, db, mongodb_url, pg, postgres_url, usual, late
):
    db.c.insert_many({"_id": n, "v": late if n == 5 else usual} for n in range(9))
    settings = {"mode": "overwrite", "batch_rows": 1}
    with pytest.raises(setu.FatalError, match="json_fields=v"):
        copy(source(mongodb_url, sample_documents=1), postgres_url, **settings)
    for option, distinct in ("json_fields", 2), ("text_fields", 1):
        options = source(mongodb_url, sample_documents=1, **{option: "v"})
        copy(options, postgres_url, to=option, **settings)
        assert pg.execute(f"SELECT count(DISTINCT v) FROM {option}").fetchone() == (distinct,)


@pytest.mark.parametrize("follow", [{"cursor": "_id"}, {"cdc": True}])
def test_a_column_never_holds_both_text_and_json(copy, db, mongodb_url, pg, postgres_url, follow):
    db.c.insert_many([{"_id": 1, "v": "1"}, {"_id": 2, "v": "a"}])
    copy(mongodb_url, postgres_url, **follow)
    db.c.insert_one({"_id": 3, "v": 1})
    if "cursor" in follow:
        with pytest.raises(setu.ConfigError, match="add --full-refresh"):
            copy(mongodb_url, postgres_url, **follow)
    copy(mongodb_url, postgres_url, full_refresh="cursor" in follow, **follow)
    found = pg.execute("SELECT v::text FROM c ORDER BY _id").fetchall()
    assert found == [('"1"',), ('"a"',), ("1",)]


def test_json_null_is_not_stored_like_null_unless_asked(
    copy, pg, postgres_url, db, mongodb_url, rejects
):
    pg.execute(
        """CREATE TABLE t (id int PRIMARY KEY, j jsonb, always jsonb NOT NULL);
        INSERT INTO t VALUES (1, NULL, 'null'), (2, 'null', '1')"""
    )
    copy(postgres_url, mongodb_url, mode="upsert")
    assert list(db.t.find({}, {"_id": 0})) == [{"id": 1, "j": None, "always": None}]
    assert "merge_json_nulls=true" in rejects.reasons[0]
    copy(postgres_url, source(mongodb_url, merge_json_nulls=True), mode="upsert")
    assert db.t.find_one({"id": 2})["j"] is None
