"""The compiled COPY code gives what the Python code gives, on a real server."""

import random
import struct
import threading
import uuid
from contextlib import closing
from decimal import Decimal

import psycopg
import pyarrow as pa
import pytest

import setu
from setu_sql.postgres import copy_out, native
from testbed import postgres

REGISTRY = setu.Registry.discover()


@pytest.fixture(scope="module")
def url(postgres_server):
    with postgres.database(postgres_server) as url:
        yield url


@pytest.fixture
def db(url, monkeypatch):
    monkeypatch.delenv("SETU_NATIVE", raising=False)
    assert native.is_available(), "setu-native was not compiled; install a C compiler"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        yield connection


@pytest.fixture
def source(url):
    with REGISTRY.source(url) as source:
        yield source


@pytest.fixture(params=["1", "0"], ids=["compiled", "python"])
def either(request, db, monkeypatch):
    monkeypatch.setenv("SETU_NATIVE", request.param)


def read(source, stream=None, **hints):
    request = setu.ReadRequest(stream=stream or source.streams(["t"])[0], **hints)
    return [batch.data for batch in source.plugin.read(request) if len(batch)]


def digits(rng, most):
    return "".join(rng.choice("0009" + "0123456789") for _ in range(rng.randint(0, most)))


def number(whole, places):
    return lambda rng: f"{rng.choice('+-')}0{digits(rng, whole)}.{digits(rng, places)}"


def integer(bits):
    def make(rng):
        edge = 1 << rng.choice([bits - 1, rng.randrange(bits)])
        return rng.choice([-edge, edge - 1, rng.randrange(-edge, edge)])

    return make


def day(rng):
    return f"{rng.randint(1, 9999):04}-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"


def clock(rng):
    return f"{rng.randrange(24)}:{rng.randrange(60)}:{rng.randrange(60)}.{digits(rng, 5)}0"


def words(rng):
    return "".join(rng.choices('ab ,"\\\n\r\t\ufeffé字😀', k=rng.randrange(9)))


DAYS = ["0001-01-01", "9999-12-31", "2000-02-29", "1900-03-01", "1969-12-31", "2400-02-29"]
ODD_DAYS = ["infinity", "-infinity", "0001-12-31 BC", "10000-01-01", "4713-01-01 BC"]
ODD_DAYS += ["0005-02-29 BC", "294276-12-31"]
MOMENTS = [*DAYS, "9999-12-31 23:59:59.999999Z", "1999-12-31 23:59:59.999999Z"]
ODD_MOMENTS = [*ODD_DAYS, "0001-12-31 23:59:59.999999Z BC", "0044-03-15 11:00:00.12Z BC"]
FLOATS = ["NaN", "Infinity", "-Infinity", "-0", "1e-45"]
# A random value, values at the edges, and those that Arrow lacks.
TYPES = {
    "boolean": (lambda rng: rng.choice("tf"), [], []),
    "smallint": (integer(16), [], []),
    "integer": (integer(32), [], []),
    "bigint": (integer(64), [], []),
    "oid": (lambda rng: rng.getrandbits(32), [], []),
    "real": (lambda rng: struct.unpack("f", rng.randbytes(4))[0], FLOATS, []),
    "float8": (lambda rng: struct.unpack("d", rng.randbytes(8))[0], FLOATS, []),
    **{
        f"numeric({size},{scale})": (
            number(size - scale, scale),
            [f"-0{'9' * (size - scale)}.{'9' * scale}", f"1e-{scale}"],
            ["NaN"],
        )
        for size, scale in [(1, 0), (5, 1), (15, 2), (9, 3), (19, 4), (38, 0), (38, 9), (38, 38)]
    },
    "numeric(3,-2)": (number(4, 0), ["99900"], ["NaN"]),
    "numeric(2,7)": (lambda rng: f"{rng.randint(-99, 99)}e-7", [], ["NaN"]),
    "numeric(60,20)": (number(40, 20), ["NaN"], []),
    "numeric": (number(50, 50), ["NaN", "Infinity", "-Infinity", "1e900", "-1e-900", "0.00"], []),
    "money": (number(16, 2), ["-92233720368547758.08"], []),
    "date": (day, DAYS, [*ODD_DAYS, "5874897-12-31"]),
    "time": (clock, ["00:00", "23:59:59.999999"], ["24:00"]),
    "timestamp": (lambda rng: f"{day(rng)} {clock(rng)}", MOMENTS, ODD_MOMENTS),
    "timestamptz": (lambda rng: f"{day(rng)} {clock(rng)}Z", MOMENTS, ODD_MOMENTS),
    **dict.fromkeys(["text", "varchar(9)", "char(9)", "name"], (words, ["", "\\."], [])),
    "bytea": (lambda rng: "\\x" + rng.randbytes(rng.randrange(9)).hex(), [], []),
    "uuid": (lambda rng: uuid.UUID(int=rng.getrandbits(128)), [], []),
    **dict.fromkeys(["json", "jsonb"], (lambda rng: f' {{"a":{rng.random()}}}', ["null"], [])),
    # These have no compiled routine, and a cast to text would change several of them.
    "inet": (lambda rng: f"10.0.0.{rng.randrange(256)}", ["::1", "10.0.0.0/8"], []),
    '"char"': (lambda rng: rng.choice("ab"), [""], []),
    "xml": (lambda rng: f"<a>{rng.random()}</a>", ['<?xml version="1.0"?><b/>'], []),
    "interval": (lambda rng: f"{rng.randint(-99, 99)} days {clock(rng)}", ["1 mon"], []),
    "timetz": (lambda rng: f"{clock(rng)}+05:30", ["24:00Z"], []),
    "boolean[]": (lambda rng: "{t,NULL}", ["{}", "[2:2]={f}"], []),
    "numeric(4,1)[]": (lambda rng: f"{{{rng.randrange(99)}}}", [], []),
    "mood": (lambda rng: rng.choice(["", "ok"]), [], []),
    "pair": (lambda rng: f"({rng.randrange(9)},t)", ["(,)"], []),
    "price": (number(3, 2), [], ["NaN"]),
}
OWN_TYPES = """
CREATE TYPE mood AS ENUM ('', 'ok'); CREATE TYPE pair AS (a int, b boolean);
CREATE DOMAIN price AS numeric(5,2)
"""


def fill(db, seed, odd):
    rng, columns = random.Random(seed), []
    for make, edges, lacking in TYPES.values():
        values = [*edges, *(lacking if odd else ())]
        values += [None if rng.random() < 0.1 else str(make(rng)) for _ in range(300 - len(values))]
        columns.append(rng.sample(values, len(values)))
    declared = ", ".join(f"c{place} {name}" for place, name in enumerate(TYPES))
    db.execute(f"{OWN_TYPES}; SET TimeZone = UTC; CREATE TABLE t (id int PRIMARY KEY, {declared})")
    with db.cursor().copy("COPY t FROM STDIN") as copy:
        for row in zip(range(300), *columns, strict=True):
            copy.write_row(row)


def shown(array):
    """NaN is not equal to itself, and -0 is equal to 0."""
    return setu.to_text(array) if pa.types.is_floating(array.type) else array


@pytest.mark.parametrize("odd", [False, True], ids=["usual", "beyond arrow"])
@pytest.mark.parametrize("seed", range(3))
def test_every_type_is_decoded_as_its_text_is_parsed(db, source, monkeypatch, seed, odd):
    fill(db, seed, odd)
    with monkeypatch.context() as patch:
        patch.delattr(copy_out, "parse")
        [compiled] = read(source)
    monkeypatch.setenv("SETU_NATIVE", "0")
    [parsed] = read(source)
    compiled.validate(full=True)
    assert compiled.schema.equals(parsed.schema, check_metadata=True)
    fallbacks = sum(map(setu.is_text_fallback, compiled.schema))
    assert fallbacks == odd * sum(bool(lacking) for _, _, lacking in TYPES.values())
    for name, ours, theirs in zip(["id", *TYPES], compiled.columns, parsed.columns, strict=True):
        assert shown(ours).equals(shown(theirs)), name


def test_every_day_is_printed_as_the_server_prints_it(db, source):
    db.execute("""
        CREATE TABLE t AS SELECT d, d::text AS printed FROM (
            SELECT date '0400-01-01 BC' + n FROM generate_series(0, 300000, 7) n
            UNION ALL SELECT date '1896-01-01' + n FROM generate_series(0, 3000) n
            UNION ALL SELECT date '1999-01-01' + n FROM generate_series(0, 800) n
        ) days(d)
    """)
    [data] = read(source)
    assert data["d"].equals(data["printed"])


@pytest.mark.parametrize("seed", range(3))
def test_encoded_rows_are_those_that_the_server_sends(db, source, seed):
    fill(db, seed, odd=False)
    [data] = read(source)
    own = {"oid", "money"}  # read as other types
    names = [
        f"c{place}"
        for place, name in enumerate(TYPES)
        if name in ("text", "json") or not (name in own or data[place + 1].type == pa.string())
    ]
    sql = f"SELECT {', '.join(names)} FROM t WHERE id >= 13 ORDER BY id"
    with db.cursor().copy(f"COPY ({sql}) TO STDOUT (FORMAT binary)") as copy:
        sent = b"".join(map(bytes, copy))
    assert copy_out.HEADER + native.encode(data.select(names)[13:]) + copy_out.TRAILER == sent


@pytest.mark.parametrize(
    "array",
    [
        pa.array([-(2**31) + 10957], pa.date32()),
        pa.array([-(2**63) + 10957 * 86_400_000_000], pa.timestamp("us")),
        pa.array([1], pa.duration("us")),
    ],
    ids=["day", "moment", "no routine"],
)
def test_what_would_become_infinity_or_has_no_routine_is_not_encoded(db, array):
    assert native.encode(pa.record_batch({"a": array})) is None


@pytest.mark.parametrize(
    ("old", "new", "value", "expected"),
    [
        ("bigint", "float8", "7", 7),
        ("integer", "bigint", "7", 7),
        ("numeric(5,2)", "numeric(9,3)", "1.250", Decimal("1.25")),
        ("numeric(5,2)", "numeric(9,3)", "1.255", "1.255"),
        ("numeric(5,2)", "numeric(9,3)", "1000", "1000.000"),
    ],
)
def test_a_type_that_changed_since_planning_is_not_misread(
    either, db, source, old, new, value, expected
):
    db.execute(f"CREATE TABLE t (v {old})")
    [stream] = source.streams(["t"])
    db.execute(f"ALTER TABLE t ALTER v TYPE {new}; INSERT INTO t VALUES ({value})")
    assert read(source, stream)[0]["v"].to_pylist() == [expected]


def test_batches_are_bounded_where_a_few_bytes_print_as_many(either, db, source):
    db.execute("CREATE TABLE t AS SELECT n * 1e9000 AS v FROM generate_series(1, 300) n")
    batches = read(source, batch_bytes=100_000)
    assert max(data.nbytes for data in batches) < 300_000
    assert [v for data in batches for v in data["v"].to_pylist()] == [
        f"{n}{'0' * 9000}" for n in range(1, 301)
    ]


@pytest.mark.parametrize("rows", [0, 1, 9, 10, 11])
def test_rows_larger_than_a_batch_and_at_its_edge_all_arrive(either, db, source, rows):
    value = "repeat('x', n % 2 * 200000) AS v"
    db.execute(f"CREATE TABLE t AS SELECT {value} FROM generate_series(1, {rows}) n")
    for hints in {"batch_rows": 5}, {"batch_bytes": 1000}:
        sizes = [len(v) for data in read(source, **hints) for v in data["v"].to_pylist()]
        assert sizes == [n % 2 * 200_000 for n in range(1, rows + 1)]


def test_notices_are_passed_over_and_a_late_error_is_raised(either, db, source):
    db.execute("""
        CREATE FUNCTION noisy(n int) RETURNS int LANGUAGE plpgsql
        AS 'BEGIN RAISE WARNING ''row %'', n; RETURN 1000 / (900 - n); END';
        CREATE VIEW t AS SELECT noisy(n) FROM generate_series(1, 800) n;
        CREATE VIEW failing AS SELECT noisy(n) FROM generate_series(1, 1000) n
    """)
    assert sum(map(len, read(source))) == 800
    with pytest.raises(setu.FatalError, match="division by zero"):
        read(source, source.streams(["failing"])[0])


def test_a_connection_that_is_cut_midway_can_be_retried(either, db, source):
    db.execute("CREATE VIEW t AS SELECT generate_series(1, 1000000000) AS n")
    request = setu.ReadRequest(stream=source.streams(["t"])[0], batch_rows=10)
    with closing(source.plugin.read(request)) as batches:
        next(batch for batch in batches if len(batch))
        cut = threading.Thread(target=postgres.end_sessions, args=[db])
        cut.start()
        with pytest.raises(setu.TransientError):
            sum(map(len, batches))
        cut.join()
