"""Oracle's and SQL Server's types, and the values that each would change."""

import datetime as dt
from dataclasses import replace
from decimal import Decimal
from functools import partial

import oracledb
import pyarrow as pa
import pytest
import yaml

import setu
from setu_sql.oracle import catalog as oracle_catalog
from setu_sql.oracle import types as oracle
from setu_sql.oracle.sink import OracleSinkDialect
from setu_sql.oracle.source import OracleSourceDialect
from setu_sql.schema import Column, as_key
from setu_sql.sqlserver import types as sqlserver
from setu_sql.sqlserver.connection import literal, settings
from setu_sql.sqlserver.sink import SqlserverSinkDialect
from setu_sql.sqlserver.source import SqlserverSourceDialect

SQLSERVER_TYPES = """bigint binary bit char date datetime datetime2 datetimeoffset decimal float
geography geometry hierarchyid image int json money nchar ntext numeric nvarchar real smalldatetime
smallint smallmoney sql_variant text time timestamp tinyint uniqueidentifier varbinary varchar
vector xml"""
NOON = dt.datetime(2024, 1, 2, 12)
PREPARE = {"o": partial(oracle.prepare, "reject"), "s": sqlserver.prepare}


def refused(types, spellings):
    names = set()
    for name, spelling in spellings.items():
        try:
            types.selected(types.field("c", spelling), "c")
        except setu.ConfigError:
            names.add(name)
    return names


def test_every_oracle_type_is_mapped_or_refused():
    class Described:
        precision, scale, display_size = None, None, 10

        def __init__(self, type):
            self.type_code = type

    every = {t.name[8:]: t for name, t in vars(oracledb).items() if name.startswith("DB_TYPE_")}
    spellings = {name: oracle_catalog._result_type(Described(t)) for name, t in every.items()}
    in_no_table = {"BINARY_INTEGER", "CURSOR", "LONG_NVARCHAR", "UNKNOWN"}
    assert refused(oracle, spellings) == {"BFILE", "OBJECT", *in_no_table}


def test_every_sqlserver_type_is_mapped_or_refused():
    spellings = {
        name: sqlserver.type_sql(name, 20, 18, 7, None) for name in SQLSERVER_TYPES.split()
    }
    assert refused(sqlserver, spellings) == {"sql_variant"}


@pytest.mark.parametrize(
    ("types", "spelling", "sent", "expected", "spelled"),
    [
        (oracle, "NUMBER", ["-.5", "1E+70", "9" * 40], ["-0.5", "1" + "0" * 70, "9" * 40], False),
        (oracle, "NUMBER(*,0)", ["1", "1E+70"], ["1", "1" + "0" * 70], True),
        (oracle, "DATE", [" 2024-01-02 03:04:05"], ["2024-01-02 03:04:05"], False),
        (oracle, "DATE", ["-0044-03-15 00:00:00"], ["-0044-03-15 00:00:00"], True),
        (oracle, "DATE", [" 1500-02-29 00:00:00"], ["1500-02-29 00:00:00"], True),
        (oracle, "INTERVAL YEAR(2) TO MONTH", ["-01-02"], ["P-14M0DT0.000000000S"], False),
        (
            oracle,
            "INTERVAL DAY(2) TO SECOND(1)",
            ["+01 00:01:00.5"],
            ["P0M1DT60.500000000S"],
            False,
        ),
        (
            sqlserver,
            "datetime2(7)",
            ["9999-12-31 23:59:59.9999999"],
            ["9999-12-31 23:59:59.9999999"],
            True,
        ),
    ],
)
def test_what_is_read_as_text_keeps_its_value(types, spelling, sent, expected, spelled):
    field, values = types.decode(
        types.field("c", spelling), pa.array([*sent, None], "large_string")
    )
    assert setu.to_text(values).to_pylist() == [*expected, None]
    assert setu.is_text_fallback(field) == spelled


@pytest.mark.parametrize(("name", "empty"), [("CLOB", ""), ("BLOB", b"")])
def test_an_empty_lob_is_not_null(name, empty):
    field = oracle.field("c", name)
    sent = pa.nulls(2, oracle.requested(field)[0])
    assert oracle.decode(field, sent, pa.array(["y", None]))[1].to_pylist() == [empty, None]


@pytest.mark.parametrize(
    ("system", "type", "good", "sent", "bad"),
    [
        ("o", "NUMBER(10,2)", Decimal("1.230"), "1.23", [Decimal("1.239"), Decimal(10**8)]),
        ("o", "NUMBER(3,0)", 999, 999, [1000]),
        ("o", "NUMBER", "0." + "3" * 40, "0." + "3" * 40, ["3." + "3" * 39, "1e126", "NaN"]),
        ("o", "FLOAT(5)", "12", "12", ["123"]),
        ("o", "VARCHAR2(2 BYTE)", "é", "é", ["", "éa"]),
        ("o", "VARCHAR2(4000 CHAR)", "é" * 2000, "é" * 2000, ["é" * 2001]),
        ("o", "CHAR(2 CHAR)", "é ", "é ", ["é"]),
        ("o", "BLOB", b"a", b"a", [b""]),
        (
            "o",
            "DATE",
            NOON,
            "2024-01-02 12:00:00",
            [NOON.replace(microsecond=1), dt.datetime(1582, 10, 9)],
        ),
        (
            "o",
            "TIMESTAMP(3) WITH TIME ZONE",
            "2024-01-02 12:00:00+01",
            "2024-01-02 11:00:00.000000 +00:00",
            ["2024-01-02 12:00:00"],
        ),
        (
            "o",
            "INTERVAL DAY(2) TO SECOND(0)",
            dt.timedelta(hours=-25),
            "-1 01:00:00.000000000",
            [dt.timedelta(100), dt.timedelta(0, 0.5)],
        ),
        ("s", "tinyint", 255, 255, [300, -1]),
        ("s", "decimal(10,2)", 3, "3.00", [10**8]),
        ("s", "smallmoney", "-214748.3648", "-214748.3648", ["214748.3648", "0.00001"]),
        ("s", "float", 0.0, 0.0, [float("nan"), float("inf"), 5e-324]),
        ("s", "nvarchar(2)", "🙂", "🙂", ["🙂a"]),
        ("s", "varchar(2)", "é€", "é€", ["Ж", "abc"]),
        ("s", "binary(2)", b"ab", b"ab", [b"a"]),
        ("s", "uniqueidentifier", "A" * 32, "-".join("a" * n for n in (8, 4, 4, 4, 12)), ["x"]),
        ("s", "time(3)", dt.time(1, 2, 3, 4000), "01:02:03.004000", [dt.time(1, 2, 3, 4)]),
        (
            "s",
            "datetime",
            NOON.replace(microsecond=3000),
            "2024-01-02 12:00:00.003",
            [NOON.replace(microsecond=1000), dt.datetime(1600, 1, 1)],
        ),
        ("s", "smalldatetime", NOON, "2024-01-02 12:00:00", [NOON.replace(second=1)]),
        (
            "s",
            "datetime2(7)",
            "9999-12-31 23:59:59.9999999",
            "9999-12-31 23:59:59.9999999",
            ["2024-01-02 12:00:00.00000001"],
        ),
        (
            "s",
            "datetimeoffset(7)",
            "0001-01-01 00:00:00.0000001Z",
            "0001-01-01 00:00:00.0000001 +00:00",
            ["x"],
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and value.isascii() else "",
)
def test_a_value_is_sent_exactly_or_refused(system, type, good, sent, bad):
    array = pa.array([good, None, *bad])
    column = Column("c", type, encoding="cp1252" if system == "s" else "utf-8")
    values, misfits = PREPARE[system](pa.field("c", array.type), array, column)
    assert values[:2].to_pylist() == [sent, None]
    assert misfits == list(range(2, len(array)))
    nothing, misfits = PREPARE[system](pa.field("c", pa.null()), pa.nulls(1), column)
    assert (nothing.to_pylist(), misfits) == ([None], [])


def test_oracle_keeps_a_size_in_bytes_where_characters_would_not_do():
    padded, text = oracle.field("c", "CHAR(4 BYTE)"), oracle.field("c", "VARCHAR2(3000 BYTE)")
    made = [oracle.column_type("varchar2", each) for each in (padded, as_key(text, 1), text)]
    assert made == ["CHAR(4 BYTE)", "VARCHAR2(3000 BYTE)", "VARCHAR2(3000 CHAR)"]
    values = pa.array(["é  ", "abcd"])
    assert PREPARE["o"](padded, values, Column("c", made[0], encoding="utf-8")) == (values, [])


def test_empty_text_becomes_null_only_when_asked():
    field, column = pa.field("c", pa.string()), Column("c", "CLOB")
    values, misfits = oracle.prepare("null", field, pa.array(["", "a"]), column)
    assert (values.to_pylist(), misfits) == ([None, "a"], [])


def test_a_key_that_sqlserver_would_take_for_another_is_refused():
    field, column = pa.field("c", pa.string()), Column("c", "nvarchar(9)", in_key=True)
    assert sqlserver.prepare(field, pa.array(["a", "a "]), column)[1] == [1]


@pytest.mark.parametrize(
    ("widened", "old", "seen", "new"),
    [
        (
            partial(oracle.wider_type, "varchar2"),
            "NUMBER(10,2)",
            pa.decimal128(9, 3),
            "NUMBER(11,3)",
        ),
        (partial(oracle.wider_type, "varchar2"), "NUMBER(19,0)", pa.int8(), None),
        (sqlserver.wider_type, "decimal(10,2)", pa.decimal128(9, 3), "decimal(11,3)"),
        (sqlserver.wider_type, "float", pa.string(), None),
    ],
)
def test_a_column_grows_only_where_its_values_survive(widened, old, seen, new):
    assert widened(Column("c", old), pa.field("c", seen)) == new


def test_a_backslash_before_a_line_break_survives_in_a_literal():
    assert literal("\\\n") == "CONVERT(nvarchar(max), 0x5c000a00)"


def test_an_unknown_url_parameter_is_named():
    assert (
        settings("sqlserver://h/d?trust_server_certificate=true")["TrustServerCertificate"] == "yes"
    )
    with pytest.raises(setu.ConfigError, match="did you mean 'Encrypt'"):
        settings("sqlserver://h/d?encript=no")


def test_oracle_is_told_what_to_make_of_empty_and_long_text(sql_registry):
    def made(**options):
        _, config = sql_registry.configure("sink", "oracle://me@db.invalid/shop", options)
        types, field = OracleSinkDialect(config), pa.field("v", pa.string())
        column = Column("v", types.column_type(field))
        values, misfits = types.prepare(field, pa.array([""]), column)
        return column.type, values.to_pylist(), misfits

    assert made() == ("VARCHAR2(4000 CHAR)", [""], [0])
    assert made(empty_values="null", text_type="clob") == ("CLOB", [None], [])


@pytest.mark.parametrize("kind", ["oracle", "sqlserver"])
@pytest.mark.parametrize(("choice", "unit", "key"), [("keep", "ns", ("t",)), ("cut", "us", ())])
def test_nanoseconds_are_kept_or_cut(sql_registry, kind, choice, unit, key):
    url = f"{kind}://me@db.invalid/shop"
    _, config = sql_registry.configure("source", url, {"nanoseconds": choice})
    stream = setu.Stream("s", pa.schema({"t": pa.timestamp("ns")}), key=("t",))
    dialect = OracleSourceDialect if kind == "oracle" else SqlserverSourceDialect
    refined = dialect(config).refine(None, stream)
    assert (refined.schema[0].type.unit, refined.key) == (unit, key)


@pytest.mark.parametrize(("kind", "name"), [("oracle", "ROWID"), ("sqlserver", "n" * 129)])
def test_the_step_advised_for_an_unusable_name_renames_it(sql_registry, kind, name):
    _, config = sql_registry.configure("sink", f"{kind}://me@db.invalid/shop", {})
    dialect = (OracleSinkDialect if kind == "oracle" else SqlserverSinkDialect)(config)
    stream = setu.Stream("t", pa.schema({name: pa.int64()}))
    target = setu.Target(stream=stream, mode="append", scope="", started_at=NOON)
    [problem] = dialect.target_problems(None, target, None)
    [(step, options)] = yaml.safe_load(problem.split("`")[1]).items()
    renamed = sql_registry.step(step, **options).make().prepare(stream).stream
    assert list(dialect.target_problems(None, replace(target, stream=renamed), None)) == []
