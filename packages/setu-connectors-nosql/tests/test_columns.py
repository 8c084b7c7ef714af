"""BSON to Arrow and back, without a server."""

import datetime as dt
import json
import random
import struct
import uuid
from decimal import Decimal

import bson
import pyarrow as pa
import pytest
from bson import Binary, Code, Decimal128, Int64, MaxKey, MinKey, ObjectId, Regex, Timestamp

import setu
from setu_nosql.mongodb import mixed_types
from setu_nosql.mongodb.elements import MAX_FIELDS, Documents, Type, document
from setu_nosql.mongodb.read import columns
from setu_nosql.mongodb.write.encoding import Unwritable, encode

OID, UUID = "0123456789abcdef01234567", "123e4567-e89b-12d3-a456-426614174000"
TEXT, JSON = (pa.string(), None), (pa.string(), "json")
NULL = pa.null(), None


def decode(*documents, known=()):
    raw = b"".join(d if isinstance(d, bytes) else bson.encode(d) for d in documents)
    return columns.decode(Documents.of(raw), pa.schema(known))


def column(*values, known=None):
    data = decode(*({"v": value} for value in values), known=[known] if known else []).data
    return data.schema.field("v"), data["v"].to_pylist()


def string(text):
    return struct.pack("<i", len(text) + 1) + text + b"\0"


def value_of(value):
    return bson.encode({"v": value})[7:-1]


EVERY_TYPE = {
    Type.double: (value_of(0.1), (pa.float64(), None), 0.1),
    Type.string: (value_of("é\0"), TEXT, "é\0"),
    Type.object: (value_of({"b": 1.0, "a": Int64(2**60)}), JSON, f'{{"b":1.0,"a":{2**60}}}'),
    Type.array: (value_of([Decimal128("1.50"), None]), JSON, '[{"$numberDecimal":"1.50"},null]'),
    Type.binData: (value_of(b"\0\xff"), (pa.binary(), None), b"\0\xff"),
    Type.undefined: (b"", NULL, None),
    Type.objectId: (value_of(ObjectId(OID)), TEXT, OID),
    Type.bool: (value_of(True), (pa.bool_(), None), True),
    Type.date: (
        value_of(dt.datetime(1600, 3, 1, 0, 0, 0, 1000)),
        (pa.timestamp("ms", "UTC"), None),
        dt.datetime(1600, 3, 1, 0, 0, 0, 1000, dt.UTC),
    ),
    Type.null: (b"", NULL, None),
    Type.regex: (b"^a\0i\0", JSON, '{"$regularExpression":{"pattern":"^a","options":"i"}}'),
    Type.dbPointer: (string(b"c") + bytes(12), None, "DBPointer"),
    Type.javascript: (string(b"f()"), JSON, '{"$code":"f()"}'),
    Type.symbol: (string(b"s"), JSON, '"s"'),
    Type.javascriptWithScope: (
        value_of(Code("f()", {"x": 1})),
        JSON,
        '{"$code":"f()","$scope":{"x":1}}',
    ),
    Type.int: (value_of(-5), (pa.int64(), None), -5),
    Type.timestamp: (value_of(Timestamp(1, 2)), JSON, '{"$timestamp":{"t":1,"i":2}}'),
    Type.long: (value_of(2**53 + 1), (pa.int64(), None), 2**53 + 1),
    Type.decimal: (value_of(Decimal128("-1.25")), (pa.decimal128(22, 2), None), Decimal("-1.25")),
    Type.maxKey: (b"", JSON, '{"$maxKey":1}'),
    Type.minKey: (b"", JSON, '{"$minKey":1}'),
}


def test_the_table_has_every_type_that_the_driver_knows():
    assert set(EVERY_TYPE) == set(bson._ELEMENT_GETTER)


@pytest.mark.parametrize("kind", Type, ids=lambda kind: kind.name)
def test_every_type_is_mapped_or_refused(kind):
    raw, shape, expected = EVERY_TYPE[kind]
    body = document(b"v", kind, raw)[4:-1] + bson.encode({"next": 7})[4:]
    decoded = decode(struct.pack("<i", len(body) + 4) + body)
    if shape is None:
        assert expected in decoded.rejected[0].reasons[0]
        return
    field = decoded.data.schema.field("v")
    assert (field.type, setu.logical_type(field)) == shape
    assert decoded.data.to_pylist() == [{"v": expected, "next": 7}]


@pytest.mark.parametrize(
    ("values", "shape", "expected"),
    [
        ([1, 2.5, None], (pa.float64(), None), [1.0, 2.5, None]),
        ([2**53 + 1, 2.5], (pa.string(), "decimal"), ["9007199254740993", "2.5"]),
        ([1, Decimal128("0.5")], (pa.decimal128(21, 1), None), [1, Decimal("0.5")]),
        ([Decimal128("NaN"), Decimal128("1.0")], (pa.string(), "decimal"), ["NaN", "1.0"]),
        ([[1], {"a": None}, 2.5, None], JSON, ["[1]", '{"a":null}', "2.5", None]),
        ([True, float("nan")], JSON, ["true", '{"$numberDouble":"NaN"}']),
        ([1, "a", {"b": 2}], TEXT, ["1", "a", '{"b":2}']),
        ([Binary.from_uuid(uuid.UUID(UUID))], (pa.string(), "uuid"), [UUID]),
        ([Binary(b"a", 128)], JSON, ['{"$binary":{"base64":"YQ==","subType":"80"}}']),
        ([{"f": Code("f", {"x": 1})}], JSON, ['{"f":{"$code":"f","$scope":{"x":1}}}']),
    ],
)
def test_a_field_takes_a_type_that_holds_all_its_values(values, shape, expected):
    field, found = column(*values)
    assert ((field.type, setu.logical_type(field)), found) == (shape, expected)
    assert column(*reversed(values))[0] == field


def test_a_string_among_json_values_makes_the_runner_widen_the_column():
    known = column({"a": 1})[0]
    seen, found = column("word", [1], known=known)
    assert seen.type != known.type
    assert (setu.logical_type(setu.widen(known, seen)), found) == (None, ["word", "[1]"])


def test_decimals_keep_their_value_at_every_scale():
    chance = random.Random(1)
    for _ in range(300):
        digits, spread = chance.choice([3, 15, 19, 34]), chance.choice([0, 3, 12, 40, 6000])
        values = [
            Decimal(f"{chance.randrange(1 - 10**digits, 10**digits)}E{chance.randint(-spread, 2)}")
            for _ in range(4)
        ]
        field, found = column(*map(Decimal128, values))
        assert list(map(Decimal, found)) == values
        written = encode(field, pa.array(found, field.type).slice(1), False)
        assert [each.to_decimal() for each in written] == values[1:]


def test_fields_in_any_order_land_in_their_own_rows():
    chance = random.Random(2)
    makers = {
        "a": lambda: chance.randrange(2**40),
        "ab": lambda: "x" * chance.randrange(9),
        "": chance.random,
        "é" * 40: lambda: chance.randbytes(chance.randrange(4)),
        "pattern": lambda: Regex("a" * chance.randrange(50)),
    }
    documents = [
        {name: makers[name]() for name in chance.sample(list(makers), chance.randint(0, 5))}
        for _ in range(400)
    ]
    for row, given in zip(decode(*documents).data.to_pylist(), documents, strict=True):
        if row["pattern"]:
            row["pattern"] = Regex(json.loads(row["pattern"])["$regularExpression"]["pattern"])
        assert row == dict.fromkeys(makers) | given


def test_a_document_that_no_row_can_hold_is_refused_alone():
    twice = bson.encode({"a": 1, "b": 2}).replace(b"b\0", b"a\0")
    not_utf8 = bson.encode({"s": "xx"}).replace(b"xx", b"\xff\xfe")
    decoded = decode({"s": "ok"}, twice, not_utf8, document(b"o", Type.object, twice), {"s": "ok"})
    assert decoded.data["s"].to_pylist() == ["ok", "ok"]
    assert {row: reject.reasons[0][:30] for row, reject in decoded.rejected.items()} == {
        1: "the document has a field name ",
        2: "s: it holds text that is not U",
        3: "o: it repeats a name inside on",
    }


def test_too_many_fields_are_refused_with_the_remedy():
    with pytest.raises(setu.FatalError, match="--select"):
        decode(*({f"f{n}": 1} for n in range(MAX_FIELDS + 1)))


def test_mixed_ids_stay_apart_and_can_be_read_back():
    given = [1, 2.5, ObjectId(OID), None, True, b"\1", {"a": 1}, bson.DatetimeMS(5), MinKey()]
    given += [MaxKey(), Binary.from_uuid(uuid.UUID(UUID)), "plain", "1\n", "٣"]
    spelled = decode(*({"_id": each} for each in given)).data["_id"].to_pylist()
    given += [text for text in spelled if text not in given] + ['"1"']
    spelled = decode(*({"_id": each} for each in given)).data["_id"].to_pylist()
    assert len(set(spelled)) == len(given)
    assert [value_of(mixed_types.parse(text)) for text in spelled] == list(map(value_of, given))


@pytest.mark.parametrize(
    ("array", "logical", "expected"),
    [
        (pa.array([2**64 - 1], pa.uint64()), None, Decimal128(str(2**64 - 1))),
        (pa.array([1], pa.int64()), None, Int64(1)),
        (pa.array([1], pa.int16()), None, 1),
        (pa.array([0.1], pa.float32()), None, 0.1),
        (pa.array(["1" * 34]), "decimal", Decimal128("1" * 34)),
        (pa.array(["1" * 35]), "decimal", "34 significant digits"),
        (pa.array([1000], pa.timestamp("us")), None, bson.DatetimeMS(1)),
        (pa.array([-1], pa.timestamp("us")), None, "whole milliseconds"),
        (pa.array([[{"t": 1}]], pa.list_(pa.struct({"t": pa.timestamp("ns")}))), None, "whole mil"),
        (pa.array([[1], [2, 3]], pa.list_(pa.int8())).slice(1), None, [2, 3]),
        (pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())), None, [{"key": "k", "value": 1}]),
        (pa.array(["[0.1, 0.10000000000000000001]"]), "json", [0.1, Decimal128(f"0.1{1:019}")]),
        (pa.array([f'{{"$oid": "{OID}"}}']), "json", {"$oid": OID}),
        (pa.array(['{"a": 1, "a": 2}']), "json", "given twice"),
        (pa.array(["[" * 150 + "]" * 150]), "json", "100 levels"),
        (pa.array(["[" * 9000 + "]" * 9000]), "json", "100 levels"),
    ],
)
def test_a_value_is_written_exactly_or_refused(array, logical, expected):
    [found] = encode(setu.column("v", array.type, logical=logical), array, False)
    if isinstance(expected, str):
        assert isinstance(found, Unwritable)
        assert expected in found.reason
    else:
        assert bson.encode({"v": found}) == bson.encode({"v": expected})
