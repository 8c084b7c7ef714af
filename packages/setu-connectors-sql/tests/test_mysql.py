"""What is particular to MySQL: its types, its warnings, and copies to and from Postgres."""

import datetime as dt
import random
import secrets
import subprocess
from decimal import Decimal
from urllib.parse import urlsplit

import psycopg
import pyarrow as pa
import pymysql
import pytest

import setu
from setu_conformance.memory import Checkpoints, Collector, Rejects
from setu_sql.mysql import protocol, types
from testbed import mysql
from testbed.server import PASSWORD

POINT = "0000000001" + "01000000" + "000000000000f03f" + "0000000000000040"

# A type, a value of it as SQL, and that value as Postgres prints its copy.
NATIVE = [
    ("tinyint(1)", "-5", "-5"),
    ("tinyint unsigned", "255", "255"),
    ("smallint(5) zerofill", "12", "12"),
    ("mediumint", "-8388608", "-8388608"),
    ("int unsigned", "4294967295", "4294967295"),
    ("bigint unsigned", str(2**64 - 1), str(2**64 - 1)),
    ("decimal(38,10)", "123456789012345678.0123456789", "123456789012345678.0123456789"),
    ("decimal(65,30) zerofill", "1.5", "1.5" + "0" * 29),
    ("float", "16777215", "1.6777215e+07"),
    ("float(5,2)", "1.23", "1.23"),
    ("double", "0.30000000000000004e0", "0.30000000000000004"),
    ("bit(1)", "1", "true"),
    ("bit(9)", "257", "257"),
    ("bit(64)", str(2**64 - 1), str(2**64 - 1)),
    ("year", "0", "0"),
    ("date", "'0001-01-01'", "0001-01-01"),
    ("datetime(3)", "'9999-12-31 23:59:59.999'", "9999-12-31 23:59:59.999"),
    ("timestamp(6)", "'2024-06-01 02:00:00.000001+05:30'", "2024-05-31 20:30:00.000001+00"),
    ("time(6)", "'-838:59:58.999999'", "-838:59:58.999999"),
    ("time", "'100:00:00'", "100:00:00"),
    ("char(3)", "'é'", "é"),
    ("varchar(9) CHARACTER SET latin1", "'ü\t\\\\N '", "ü\t\\N "),
    ("tinytext", "'NULL'", "NULL"),
    ("text CHARACTER SET utf16", "'世界 🙂'", "世界 🙂"),
    ("mediumtext", "repeat('x', 300)", "x" * 300),
    ("longtext", "repeat('y', 70000)", "y" * 70000),
    ("enum('2','1','it''s, a \\\\ (b)')", "3", "it's, a \\ (b)"),
    ("set('b','a')", "'a,b'", "b,a"),
    ("json", """'{"a": [18446744073709551615, 0.1]}'""", '{"a": [18446744073709551615, 0.1]}'),
    ("binary(2)", "x'ff'", r"\xff00"),
    ("varbinary(3)", "x'5c0a00'", r"\x5c0a00"),
    *((f"{size}blob", "''", r"\x") for size in ("tiny", "", "medium", "long")),
    ("vector(1)", "STRING_TO_VECTOR('[1]')", r"\x0000803f"),
    *((name, "POINT(1, 2)", rf"\x{POINT}") for name in ("geometry", "point")),
    *((name, "NULL", None) for name in types.GEOMETRIES[2:]),
]


@pytest.fixture
def copy(sql_registry):
    """Copy between two places, and return the rejects' reasons."""

    def copy(source, sink, **options):
        rejects = Rejects()
        host = setu.Host(quarantine=rejects, checkpoints=copy.state)
        source = source if isinstance(source, dict) else {"url": source}
        source["kind"] = "mysql" if source["url"].startswith("mysql") else "postgres"
        made = sink.configured() if isinstance(sink, Collector) else sql_registry.sink(sink)
        with sql_registry.source(source) as reader, made:
            setu.copy(reader, made, setu.Options(retries=0, **options), host)
        return [reason for each in rejects for reason in each.reasons]

    copy.state = Checkpoints()
    return copy


@pytest.fixture
def every_type(to_mysql):
    columns = ", ".join(f"c{n} {type}" for n, (type, *_) in enumerate(NATIVE))
    to_mysql.sql(
        f"CREATE TABLE t (id int PRIMARY KEY, {columns})",
        f"INSERT INTO t VALUES (1, {', '.join(value for _, value, _ in NATIVE)})",
        "INSERT INTO t (id) VALUES (2)",
    )
    return to_mysql


def test_every_native_type_is_mapped_or_refused(every_type):
    [(names,)] = every_type.sql(
        "SELECT group_concat(DISTINCT data_type) FROM information_schema.columns"
        " WHERE table_schema IN (DATABASE(), 'mysql', 'performance_schema', 'sys')"
    )
    mapped = {types.parse(name).name for name in names.split(",")}
    assert len(mapped) == 38
    for unknown in "xmltype", "int); DROP TABLE t; --", "enum('a\\')":
        with pytest.raises(ValueError, match="does not know"):
            types.parse(unknown)


@pytest.mark.parametrize("options", [{}, {"query": "SELECT * FROM t -- all", "to": "t"}])
def test_every_native_type_reaches_postgres(every_type, to_postgres, copy, options):
    assert copy(every_type.location, to_postgres.location, **options) == []
    first, second = to_postgres.rows(
        columns=", ".join(["id", *(f"c{n}::text" for n in range(len(NATIVE)))])
    )
    assert first == (1, *(printed for *_, printed in NATIVE))
    assert second == (2, *[None] * len(NATIVE))


@pytest.mark.parametrize("path", ["LOAD DATA", "INSERT"])
def test_mysql_to_mysql_keeps_every_type_and_value(every_type, new_mysql, copy, path, monkeypatch):
    if path == "INSERT":  # as for a server whose local_infile is off
        monkeypatch.setattr(pymysql.constants.CLIENT, "LOCAL_FILES", 0)
    url = new_mysql()
    for mode in "append", "upsert":
        assert copy(every_type.location, url, mode=mode) == []
    other = urlsplit(url).path[1:]
    stored = ", ".join(f"CAST(c{n} AS BINARY)" for n in range(len(NATIVE)))
    for query in f"SELECT {stored}, c8 + 0e0 FROM {{}}t", "SHOW FULL COLUMNS FROM {}t":
        found, wanted = (every_type.sql(query.format(each)) for each in (f"{other}.", ""))
        assert found == wanted


def test_postgres_to_mysql_and_back_keeps_every_value(new_postgres, mysql_url, copy):
    first, last = new_postgres(), new_postgres()
    with psycopg.connect(first, autocommit=True) as native:
        native.execute(rf"""
            CREATE TABLE t AS SELECT 'Key ' AS id, true AS a, 32767::int2 AS b, 0.1::real AS c,
                5e-324::float8 AS d, 1.50::numeric(10,2) AS e, {"9" * 70}.10 AS f,
                'NaN'::numeric AS g,
                '0001-01-01'::date AS h, '23:59:59.999999'::time AS i, '1600-03-01'::timestamp AS j,
                '2100-01-01 00:00+05:30'::timestamptz AS k, gen_random_uuid() AS l,
                '{{"b": [1, 2.5], "a": "é"}}'::jsonb AS m, '\x005c0aff'::bytea AS n,
                E'a\t\\N\r\n🙂' AS o, ARRAY[1, NULL] AS p, '1 mon 2 days'::interval AS q;
            ALTER TABLE t ADD PRIMARY KEY (id); INSERT INTO t (id) VALUES ('key'), ('Key')""")
    assert copy(first, mysql_url) == copy(mysql_url, last) == []
    found = []
    for url in first, last:
        with psycopg.connect(url) as native:
            found.append(native.execute("SELECT t::text FROM t ORDER BY id").fetchall())
    assert len(found[0]) == 3
    assert found[1] == found[0]


def test_chinook_copies_to_postgres(shared_data, to_mysql, to_postgres, copy):
    [script] = (shared_data / "chinook").glob("*[Mm]y[Ss]ql*.sql")
    statements = script.read_text("utf-8-sig").partition("USE `Chinook`;")[2]
    url = urlsplit(to_mysql.location)
    client = [mysql.bin_folder() / "mysql", "--no-defaults", "--default-character-set=utf8mb4"]
    client += [f"-h{url.hostname}", f"-P{url.port}", f"-u{url.username}", f"-p{url.password}"]
    subprocess.run([*client, url.path[1:]], input=statements.encode(), check=True)
    assert copy(to_mysql.location, to_postgres.location) == []
    copied = {name: to_postgres.rows(f'"{name}"') for name in to_mysql.tables()}
    assert all(sorted(rows) == sorted(to_mysql.rows(name)) for name, rows in copied.items())
    assert (len(copied), sum(map(len, copied.values()))) == (11, 15_607)
    assert to_postgres.rows('"Invoice"', 'sum("Total")') == [(Decimal("2328.60"),)]


def test_tinyint_1_holds_numbers(to_mysql, copy):
    to_mysql.sql("CREATE TABLE t (v tinyint(1))", "INSERT INTO t VALUES (0), (1), (2), (-5)")
    copy(to_mysql.location, sink := Collector())
    assert [repr(row["v"]) for row in sink.rows] == ["0", "1", "2", "-5"]


@pytest.mark.parametrize("policy", ["reject", "null"])
def test_zero_dates_are_rejected_or_read_as_null(to_mysql, copy, policy):
    to_mysql.sql(
        "SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00'",
        "CREATE TABLE t (id int PRIMARY KEY, d date NOT NULL, s timestamp NULL)",
        "INSERT INTO t VALUES (1, '2022-11-01', '2022-11-01'), (2, '0000-00-00', NULL),"
        " (3, '2022-11-00', NULL), (4, '2022-02-30', NULL), (5, '2022-11-01', 0)",
    )
    reasons = copy({"url": to_mysql.location, "zero_dates": policy}, sink := Collector())
    day = dt.date(2022, 11, 1)
    good = [(1, day, dt.datetime(2022, 11, 1, tzinfo=dt.UTC))]
    nulled = [(2, None, None), (3, None, None), (4, None, None), (5, day, None)]
    assert [tuple(row.values()) for row in sink.rows] == good + nulled * (policy == "null")
    assert [reason[:2] for reason in reasons] == ["d:", "d:", "d:", "s:"] * (policy == "reject")
    assert all(reason.endswith("zero_dates=null") for reason in reasons)


# A column's type, a value that it holds, and some that MySQL would change or refuse.
MISFITS = [
    ("tinyint", 127, [300]),
    ("mediumint unsigned", 1, [2**24, -1]),
    ("int", "12", ["abc"]),
    ("decimal(50,2)", "1.23", ["1.239", "9" * 49]),
    ("double(5,2)", 1.25, [1.255, float("nan")]),
    ("bit(3)", 7, [8, -1]),
    ("year", 2024, [24, 2156]),
    ("date", "2024-02-29", ["2023-02-29"]),
    ("datetime", "2024-01-02 03:04:05", ["2024-01-02 03:04:05.5"]),
    ("timestamp", "2024-01-02 03:04:05Z", ["2100-01-01 00:00:00Z"]),
    ("time", dt.timedelta(hours=100), [dt.timedelta(hours=900), dt.timedelta(seconds=1.5)]),
    ("varchar(3)", "abc", ["abcd", "abc "]),
    ("char(3)", "ab", ["ab "]),
    ("tinytext", "a", ["a" * 256]),
    ("text CHARACTER SET latin1", "é", ["世"]),
    ("binary(2)", b"ab", [b"a", b"abc"]),
    ("enum('a','b')", "b", ["B", "1", ""]),
    ("set('a','b')", "a,b", ["a,c", "3"]),
    ("json", "[0.30000000000000004]", ["{", f"[{2**64}]", "[0.12345678901234567891]"]),
    ("point", bytes.fromhex(POINT), [b"nonsense"]),
]


@pytest.mark.parametrize("path", ["LOAD DATA", "INSERT"])
def test_values_that_mysql_would_change_are_refused(to_mysql, path, monkeypatch):
    if path == "INSERT":
        monkeypatch.setattr(pymysql.constants.CLIENT, "LOCAL_FILES", 0)
    columns = ", ".join(f"c{n} {type}" for n, (type, *_) in enumerate(MISFITS))
    to_mysql.sql(f"CREATE TABLE t (id int, {columns})")
    faults = [(n, value) for n, (*_, bad) in enumerate(MISFITS) for value in bad]
    data = {
        f"c{n}": [*(value if place == n else good for place, value in faults), good]
        for n, (_, good, _) in enumerate(MISFITS)
    }
    to_mysql.copy({"id": range(len(faults) + 1), **data})
    assert [faults[row] for (row,) in to_mysql.rows(columns="id")[:-1]] == []
    assert len(to_mysql.reasons) == len(faults)
    assert to_mysql.reasons[0].startswith("c0: 300 does not fit tinyint")
    assert "Data truncated for column 'c11'" in str(to_mysql.reasons) or path == "INSERT"


def test_values_of_every_length_come_off_the_wire_whole(to_mysql):
    chance = random.Random(6)
    edges = [None, 0, 1, 250, 251, 65535, 65536]
    lengths = [[chance.choice(edges) for _ in range(3)] for _ in range(40)]
    # Rows that fill one packet exactly, and that go on in a second.
    lengths += [[2**24 - 7, 0, 0], [2**24 + 5, None, 3], [1, 1, 1]]
    sql = " UNION ALL ".join(
        "SELECT " + ", ".join("NULL" if n is None else f"repeat(x'fe', {n})" for n in row)
        for row in lengths
    )
    count = len(protocol.start_query(to_mysql.native, sql))
    batches = [
        pa.record_batch(b, list("abc")) for b in protocol.columns(to_mysql.native, count, 7, 1)
    ]
    rows = [list(row.values()) for batch in batches for row in batch.to_pylist()]
    assert rows == [[None if n is None else b"\xfe" * n for n in row] for row in lengths]
    assert max(map(len, batches)) <= 7


def test_an_error_in_mid_stream_fails_the_run(to_mysql, copy):
    to_mysql.sql("CREATE TABLE t (id bigint PRIMARY KEY)", "INSERT INTO t VALUES (1), (2), (9)")
    with pytest.raises(setu.FatalError, match="out of range"):
        copy(to_mysql.location, Collector(), query=f"SELECT id * {2**61} AS v FROM t")


KEYS = {
    "enum('z','a','m')": ["'z'", "'a'", "'m'"],
    "varchar(9)": ["'a'", "'B'", "'c\\\\'", "'d''e'"],
    "varbinary(2)": ["x'00'", "x'5c'", "x'ff'"],
    "decimal(50,0)": [10**40, 10**40 + 1, 10**40 + 2],
    "float": [0.1, 0.2, 0.3],
    "time(6)": ["'-100:00:00.5'", "'00:00:00'", "'100:00:00'"],
    "timestamp(6)": ["'2024-01-01 00:00:00.000001'", "'2024-01-01 00:00:00.000002'"],
    "bit(8)": [1, 49, 200],
    "year": [0, 1999, 2000],
}


def test_a_read_resumes_after_any_kind_of_key(to_mysql, sql_registry):
    for n, (type, values) in enumerate(KEYS.items()):
        rows = ", ".join(f"({value}, {second})" for value in values for second in (1, 2))
        to_mysql.sql(f"CREATE TABLE t{n} (a {type}, b int, PRIMARY KEY (a, b))")
        to_mysql.sql(f"INSERT INTO t{n} VALUES {rows}")
    with sql_registry.source(to_mysql.location) as source:
        for stream in source.plugin.discover():
            batches = list(source.plugin.read(setu.ReadRequest(stream=stream, batch_rows=1)))
            for place, batch in enumerate(batches):
                rest = source.plugin.read(setu.ReadRequest(stream=stream, position=batch.position))
                assert sum(map(len, rest)) == len(batches) - place - 1, stream.schema


def test_the_watermark_waits_for_an_open_transaction(to_mysql, copy):
    to_mysql.sql("CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY)", "INSERT INTO t VALUES ()")
    sink = Collector()
    with to_mysql.connect() as slow:
        slow.begin()
        slow.query("INSERT INTO t VALUES ()")
        to_mysql.sql("INSERT INTO t VALUES ()")
        copy(to_mysql.location, sink, cursor="id")
        slow.commit()
    copy(to_mysql.location, sink, cursor="id")
    assert [row["id"] for row in sink.rows] == [1, 3, 2]


def test_native_types_widen_between_runs(to_mysql, new_mysql, copy):
    url = new_mysql()
    to_mysql.sql(
        "CREATE TABLE t (id varchar(2) PRIMARY KEY, e enum('a'), n mediumint, s tinytext,"
        " d datetime)",
        "INSERT INTO t VALUES ('a', 'a', 1, 'a', '2024-01-01')",
    )
    copy(to_mysql.location, url)
    to_mysql.sql(
        "ALTER TABLE t MODIFY id varchar(9), MODIFY e enum('b','a'), MODIFY n int, MODIFY s text,"
        " MODIFY d datetime(3)",
        "INSERT INTO t VALUES ('longer', 'b', 2e9, repeat('x', 300), '2024-01-01 00:00:00.123')",
    )
    assert copy(to_mysql.location, url, mode="upsert") == []
    assert to_mysql.rows(f"{urlsplit(url).path[1:]}.t") == to_mysql.rows()


def test_a_table_that_cannot_roll_back_is_refused(to_mysql):
    to_mysql.sql("CREATE TABLE t (id bigint) ENGINE = MyISAM")
    with pytest.raises(setu.ConfigError, match="ENGINE = InnoDB"):
        to_mysql.copy({"id": [1]})


def test_the_documented_privileges_are_enough(to_mysql, copy):
    user, name = f"u{secrets.token_hex(4)}", urlsplit(to_mysql.location).path[1:]
    url = to_mysql.location.replace("//root:", f"//{user}:")
    to_mysql.sql(
        f"CREATE USER {user} IDENTIFIED BY '{PASSWORD}'",
        f"GRANT SELECT, INSERT ON {name}.* TO {user}",
        "CREATE TABLE t (id bigint PRIMARY KEY)",
    )
    try:
        with pytest.raises(setu.FatalError, match="checkpoints=local"):
            to_mysql.copy({"id": [1]}, sink={"url": url})
        more = "UPDATE, DELETE, CREATE, DROP, ALTER, INDEX, CREATE TEMPORARY TABLES"
        to_mysql.sql(f"GRANT {more} ON {name}.* TO {user}")
        for mode in "overwrite", "merge":
            to_mysql.copy({"id": [1], mode: [2]}, sink={"url": url}, mode=mode)
        copy(f"{url}?ssl-mode=DISABLED", sink := Collector(), cursor="id")
        assert sink.rows == [{"id": 1, "overwrite": None, "merge": 2}]  # the source dropped one
    finally:
        to_mysql.sql(f"DROP USER {user}")
