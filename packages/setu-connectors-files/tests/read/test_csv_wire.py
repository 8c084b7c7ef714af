"""A plain CSV file goes to Postgres undecoded, with the result that decoding it would give."""

import random

import psycopg
import pytest

import setu
from setu_conformance.memory import Rejects
from setu_sql.postgres import native

PLAIN = [
    ["0", "-0", "17", '"5"', "-9223372036854775808", ""],
    ["1.5", "-0.00", "0.1250", "123456789012345678901234.5", "7", ""],
    ["2024-02-29", "0001-01-01", "9999-12-31", ""],
    ["2024-02-29T23:59:59.999999", "1600-01-02 03:04", "2024-01-01 00:00:00", ""],
    ["2024-02-29T23:59:59Z", "2024-01-01 00:00:00.5+0530", "0001-01-01 00:00:00+05", ""],
    ["true", "FALSE", "True", ""],
    ["a", '""', " b ", '"c,""d"""', "\\N", "\\.", "NULL", "é\ufeff", "\\", ""],
]
ODD = ['5" by 7"', '"two\nlines"', '"a\rb"', "nul\0", "too,many", '"x"y']


@pytest.fixture
def as_binary(monkeypatch):
    """Have even small blocks converted on their way to the server."""
    monkeypatch.setattr(native, "CSV_BYTES", range(1 << 20))


@pytest.fixture
def copy(registry, tmp_path, postgres_url, small_blocks):
    def copy(content, **options):
        """The rows and the rejects, and whether any batch came undecoded."""
        (path := tmp_path / "t.csv").write_bytes(content.encode())
        rejects, wired = Rejects(), []
        with registry.source(str(path)) as source, registry.sink(postgres_url) as sink:
            read = source.plugin.read
            source.plugin.read = lambda r: (wired.append(b.wire) or b for b in read(r))
            stats = setu.copy(source, sink, setu.Options(**options), setu.Host(quarantine=rejects))
        with psycopg.connect(postgres_url) as db:
            rows = db.execute("SELECT t::text FROM t ORDER BY 1").fetchall()
            db.execute("DROP TABLE t")
        assert stats.rows_written == len(rows)
        return rows, [each.row for each in rejects], any(wired)

    return copy


def lines(chance, count=150):
    return [",".join([str(n), *map(chance.choice, PLAIN)]) for n in range(count)]


def text(rows, end="\n"):
    return end.join(["id,i,d,day,naive,zoned,flag,note", *rows, ""])


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_plain_values_arrive_as_decoding_gives_them(copy, end):
    content = text(lines(random.Random(end)), end)
    rows, _, wired = copy(content)
    assert wired
    assert len(rows) == 150
    assert copy(content, trace=True) == (rows, [], False)


@pytest.mark.parametrize("odd", ODD)
def test_a_late_value_that_parsers_disagree_on_changes_nothing(copy, odd):
    rows = lines(random.Random(odd))
    rows[140] = f"140,,,,,,,{odd}"
    assert copy(text(rows))[:2] == copy(text(rows), trace=True)[:2]


def test_the_last_row_has_its_say_in_the_types(copy, as_binary):
    content = text([*lines(random.Random(0)), last := "150,1.25,007,2023-02-29,,,,"])
    rows, _, wired = copy(content)
    assert wired
    assert (f"({last})",) in rows
    assert copy(content, trace=True) == (rows, [], False)


def test_a_converted_row_that_the_server_refuses_is_rejected_alone(copy, as_binary):
    rows, rejects, wired = copy(text([*lines(random.Random(0)), "150,,,,,,,nul\0"]))
    assert (len(rows), [row["id"] for row in rejects], wired) == (150, ["150"], True)
