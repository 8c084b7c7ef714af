"""CSV that the compiled code turns into binary COPY gives what the server's own parser gives."""

import random
from datetime import date

import psycopg
import pytest

from setu_native import postgres as compiled
from setu_sql.postgres import copy_out, native


def digits(rng, least, most):
    return "".join(rng.choices("00090123456789", k=rng.randint(least, most)))


def integer(rng):
    edge = 1 << rng.choice([63, rng.randrange(64)])
    return str(rng.choice([-edge, edge - 1, rng.randrange(-edge, edge), "-0"]))


def decimal(whole, places):
    def make(rng):
        fraction = digits(rng, 0, rng.choice([places, min(places, 5)]))
        return rng.choice(["", "-"]) + digits(rng, 1, whole) + "." * bool(fraction) + fraction

    return make


def day(rng):
    edges = ["0001-01-01", "9999-12-31", "2000-02-29", "1900-03-01", "2024-02-29", "2024-03-01"]
    any_day = date.fromordinal(rng.randint(1, date.max.toordinal())).isoformat()
    return rng.choice(edges) if rng.random() < 0.2 else any_day


def moment(rng):
    seconds = f":{rng.randrange(60):02}" + rng.choice(["", f".{digits(rng, 1, 6)}"])
    clock = f"{rng.randrange(24):02}:{rng.randrange(60):02}{rng.choice(['', seconds])}"
    return day(rng) + rng.choice("T ") + clock


def zoned(rng):
    minutes = rng.choice(["", f"{rng.randrange(60):02}", f":{rng.randrange(60):02}"])
    return moment(rng) + rng.choice(["Z", f"{rng.choice('+-')}{rng.randrange(16):02}{minutes}"])


VALUES = {
    "boolean": lambda rng: rng.choice(["true", "True", "TRUE", "false", "False", "FALSE"]),
    "bigint": integer,
    "numeric(38,0)": decimal(38, 0),
    "numeric(38,2)": decimal(7, 2),
    "numeric(38,21)": decimal(17, 21),
    "numeric(38,37)": decimal(1, 37),
    "date": day,
    "timestamp without time zone": lambda rng: rng.choice([day, moment, moment])(rng),
    "timestamp with time zone": zoned,
    "text": lambda rng: "".join(rng.choices('aN. ,"\\\t\ufeffé😀', k=rng.randrange(5))),
}


def cell(rng, make):
    if rng.random() < 0.1:
        return ""
    value = make(rng)
    quoted = rng.random() < 0.2 or "," in value or '"' in value
    return '"' + value.replace('"', '""') + '"' if quoted else value


@pytest.fixture
def db(postgres_url, monkeypatch):
    monkeypatch.delenv("SETU_NATIVE", raising=False)
    monkeypatch.setattr(native, "CSV_BYTES", range(1 << 30))
    with psycopg.connect(postgres_url) as connection:
        yield connection


def test_values_are_those_that_the_server_parses(db):
    def loaded(format, *pieces):
        db.execute(f"CREATE TABLE t ({', '.join(f'c{n} {t}' for n, t in enumerate(VALUES))})")
        with db.cursor().copy(f"COPY t FROM STDIN (FORMAT {format})") as copy:
            for piece in pieces:
                copy.write(piece)
        with db.cursor().copy("COPY t TO STDOUT (FORMAT binary)") as copy:
            rows = list(map(bytes, copy))
        db.rollback()
        return rows

    for end in "\n", "\r\n":
        rng = random.Random(end)
        lines = (",".join(cell(rng, make) for make in VALUES.values()) for _ in range(1500))
        content = (end.join(lines) + end).encode()
        binary = native.from_csv(db, content, list(VALUES))
        parsed = loaded("csv", content)
        assert len(parsed) > 1500
        assert loaded("binary", copy_out.HEADER, binary, copy_out.TRAILER) == parsed


DOUBTFUL = {
    "bool": ["t", "1", "truer", '""'],
    "int8": ["9223372036854775808", "-9223372036854775809", "1" + "0" * 20, "-", "1.0", " 1"],
    "numeric": ["1e3", "NaN", "-", ".5", "1.2.3", "1" * 39, '""'],
    "date": ["2023-02-29", "1900-02-29", "2024-04-31", "2024-13-01", "0000-01-01", "2024-1-01"],
    "timestamp": ["2024-01-01 24:00", "2024-01-01 00:00Z", "2024-01-01 00:00:00.1234567"],
    "timestamptz": ["2024-01-01", "2024-01-01 00:00", "2024-01-01 00:00+01:60"],
    "text": ['a"b', '"a"b', '"a\nb"', "a\rb", "a,b", '"a'],
    "uuid": [""],
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_any_other_spelling_is_left_to_the_server(name):
    for value in DOUBTFUL[name]:
        assert compiled.from_csv(f"1,\n1,{value}\n".encode(), ["int8", name]) is None, value


def test_csv_stays_as_it_is_where_the_server_sees_another_client(db, monkeypatch):
    [(port,)] = db.execute("SELECT inet_client_port()")
    monkeypatch.setattr(native, "rows", lambda *_: [((port or 0) + 1,)])
    assert native.from_csv(db, b"1,a\n", ["bigint", "text"]) is None
