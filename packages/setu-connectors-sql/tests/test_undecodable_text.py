"""Text that is not UTF-8, in the databases that will store it."""

from contextlib import ExitStack

import psycopg
import pytest

import setu
from setu_conformance.memory import Rejects
from testbed.server import fresh_name, with_database


@pytest.fixture
def copy(sql_registry, sql, tmp_path):
    """Gives the rows that arrive, and the rejects."""

    def run(source, **options):
        rejects, target = Rejects(), tmp_path / "target.db"
        with sql_registry.source(str(source)) as origin, sql_registry.sink(str(target)) as sink:
            setu.copy(origin, sink, setu.Options(**options), setu.Host(quarantine=rejects))
        return sql(target, "SELECT * FROM t ORDER BY 1"), list(rejects)

    return run


@pytest.fixture
def encoded(postgres_server):
    """Makes a Postgres database of an encoding, with these bytes in `t.note`."""
    with psycopg.connect(postgres_server, autocommit=True) as admin, ExitStack() as stack:

        def make(encoding, key, notes):
            name = fresh_name()
            admin.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}'")
            stack.callback(admin.execute, f"DROP DATABASE {name} WITH (FORCE)")
            with psycopg.connect(url := with_database(postgres_server, name)) as native:
                native.execute(f"CREATE TABLE t (id int, note text, PRIMARY KEY ({key}))")
                for row in enumerate(notes, 1):
                    native.execute(
                        f"INSERT INTO t VALUES (%s, convert_from(%s, '{encoding}'))", row
                    )
            return url

        yield make


def sqlite_file(sql, folder, columns, values):
    rows = ", ".join(f"({n}, {value})" for n, value in enumerate(values, 1))
    sql(folder / "source.db", f"CREATE TABLE t ({columns})", f"INSERT INTO t VALUES {rows}")
    return folder / "source.db"


@pytest.mark.parametrize("batch_rows", [1, 2, 100])
@pytest.mark.parametrize(
    "columns", ["id INTEGER PRIMARY KEY, note TEXT", "id INT, note TEXT PRIMARY KEY", "id, note"]
)
def test_sqlite_rejects_just_those_rows(copy, sql, tmp_path, columns, batch_rows):
    values = "'a'", "CAST(x'68e9' AS TEXT)", "'é'", "'z'", "CAST(x'ff' AS TEXT)"
    rows, rejects = copy(sqlite_file(sql, tmp_path, columns, values), batch_rows=batch_rows)
    assert rows == [(1, "a"), (3, "é"), (4, "z")]
    assert [dict(each.row) for each in rejects] == [
        {"id": "2", "note (escaped)": r"h\xe9"},
        {"id": "5", "note (escaped)": r"\xff"},
    ]
    assert rejects[0].reasons == ("note: the text is not valid UTF-8",)


@pytest.mark.parametrize(
    ("values", "arrived", "rejected"),
    [
        (["x'68c3a9'", "'plain'", "NULL"], ["hé", "plain", None], []),
        (["x'68c3a9'", "x''"], ["hé", ""], []),
        (["'plain'", "x'ff'"], ["plain"], ["2"]),
        (["x'68c3a9'", "x'ff'"], ["hé".encode(), b"\xff"], []),
    ],
    ids=["mixed", "only blobs", "not text", "only bytes"],
)
def test_blobs_in_a_sqlite_text_column(copy, sql, tmp_path, values, arrived, rejected):
    rows, rejects = copy(sqlite_file(sql, tmp_path, "id INTEGER PRIMARY KEY, note TEXT", values))
    assert ([note for _, note in rows], [each.row["id"] for each in rejects]) == (arrived, rejected)


@pytest.mark.parametrize(
    ("encoding", "codec", "key"),
    [("SQL_ASCII", "utf-8", "id"), ("SQL_ASCII", "utf-8", "note"), ("WIN1252", "cp1252", "id")],
)
def test_postgres_rejects_just_those_rows(copy, encoded, encoding, codec, key):
    url = encoded(encoding, key, [b"a", b"h\x81", "é€".encode(codec), b"z"])
    rows, [reject] = copy(url, batch_rows=2)
    assert rows == [(1, "a"), (3, "é€"), (4, "z")]
    assert dict(reject.row) == {"id": "2", "note (escaped)": r"h\x81"}


def test_such_a_row_does_not_stop_a_copy_between_postgres_servers(
    sql_registry, encoded, postgres_url, sql
):
    url, rejects = encoded("SQL_ASCII", "id", ["é".encode(), b"\xe9"]), Rejects()
    with sql_registry.source(url) as source, sql_registry.sink(postgres_url) as sink:
        setu.copy(source, sink, setu.Options(), setu.Host(quarantine=rejects))
    assert sql(postgres_url, "SELECT * FROM t") == [(1, "é")]
    assert [each.row["id"] for each in rejects] == ["2"]


def test_a_merge_keeps_the_row_whose_text_went_bad(copy, sql, tmp_path):
    source = sqlite_file(sql, tmp_path, "id INTEGER PRIMARY KEY, note TEXT", ["'a'", "'b'"])
    copy(source, mode="merge")
    sql(source, "UPDATE t SET note = CAST(x'ff' AS TEXT) WHERE id = 2")
    rows, rejects = copy(source, mode="merge")
    assert (rows, len(rejects)) == ([(1, "a"), (2, "b")], 1)
