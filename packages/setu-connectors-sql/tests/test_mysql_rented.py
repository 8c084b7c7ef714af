"""MySQL with a managed service's settings and with TLS, and MariaDB."""

from contextlib import contextmanager

import pytest

import setu
from setu_conformance.memory import Rejects
from testbed import mysql
from testbed.server import PASSWORD, fresh_name, with_parameters, with_user

servers = pytest.mark.servers
UUID = "123e4567-e89b-12d3-a456-426614174000"


@pytest.fixture
def copy(sql_registry):
    """Gives the reasons of the rejects."""

    def run(source, destination, **options):
        rejects = Rejects()
        with sql_registry.source(source) as origin, sql_registry.sink(destination) as sink:
            settings = setu.Options(**{"retries": 0, **options})
            setu.copy(origin, sink, settings, setu.Host(quarantine=rejects))
        return [reason for each in rejects for reason in each.reasons]

    return run


def run(url, *statements):
    with mysql.connect(url) as native, native.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)
        return list(cursor.fetchall())


@contextmanager
def setting(url, name):
    """Turned on for the whole server."""
    run(url, f"SET GLOBAL {name} = ON")
    try:
        yield
    finally:
        run(url, f"SET GLOBAL {name} = OFF")


@pytest.mark.parametrize(
    ("server", "name"),
    [
        ("mysql", "sql_require_primary_key"),
        pytest.param("mysql", "sql_generate_invisible_primary_key", marks=servers),
        pytest.param("mariadb", "innodb_force_primary_key", marks=servers),
    ],
)
def test_every_mode_works_where_each_table_needs_a_key(
    new_database, as_owner, copy, sql, tmp_path, server, name
):
    admin, source = new_database(server), f"{tmp_path}/a.db"
    url = as_owner(admin)
    run(url, "CREATE TABLE older (id int, v int, UNIQUE (id))")
    sql(source, "CREATE TABLE t (id INT, v INT)", "INSERT INTO t VALUES (1, 1), (2, 2)")
    runs = {mode: {"mode": mode, "key": ["id"]} for mode in ("upsert", "merge", "scd2")}
    runs |= {"append": {"mode": "append"}, "overwrite": {"mode": "overwrite"}}
    runs["older"] = runs["overwrite"]
    with setting(admin, name):
        for change in "SELECT 1", "UPDATE t SET v = 3 WHERE id = 2":
            sql(source, change)
            for to, options in runs.items():
                assert copy(source, url, to=to, **options) == []
        copy(url, f"{tmp_path}/back.db", streams=["overwrite"])
    for table in "upsert", "merge", "overwrite", "older":
        assert run(url, f"SELECT * FROM `{table}` ORDER BY id") == [(1, 1), (2, 3)]
    assert run(url, "SELECT v FROM scd2 ORDER BY v") == [(1,), (2,), (3,)]
    assert run(url, "SELECT * FROM append ORDER BY v") == [(1, 1), (1, 1), (2, 2), (2, 3)]
    back = sql(f"{tmp_path}/back.db", "SELECT * FROM overwrite ORDER BY id")
    # The server's own key is a column like any other to a reader.
    assert [row[1:] if "generate" in name else row for row in back] == [(1, 1), (2, 3)]


@servers
def test_changes_of_a_table_with_setus_invisible_key_are_captured(
    new_database, copy, sql, tmp_path
):
    url, source, target = new_database("mysql-8.4-managed"), tmp_path / "a.db", tmp_path / "b.db"
    sql(source, "CREATE TABLE t (id INT, v INT)", "INSERT INTO t VALUES (1, 1)")
    copy(str(source), url)
    copy(url, str(target), cdc=True, key=["id"])
    run(url, "UPDATE t SET v = 2", "INSERT INTO t VALUES (2, 2)")
    copy(url, str(target), cdc=True, key=["id"])
    assert sql(target, "SELECT * FROM t ORDER BY id") == [(1, 2), (2, 2)]


def test_a_table_that_the_user_may_not_read_is_named_at_planning(mysql_url, copy, tmp_path):
    user = fresh_name()
    run(
        mysql_url,
        *(f"CREATE TABLE {name} (id int PRIMARY KEY)" for name in "ab"),
        f"CREATE USER {user} IDENTIFIED BY '{PASSWORD}'",
        f"GRANT SELECT ON a TO {user}",
        f"GRANT INSERT ON b TO {user}",
    )
    with pytest.raises(setu.ConfigError, match=r"\.b: this user may not read it.*--stream '!"):
        copy(with_user(mysql_url, user), f"{tmp_path}/a.db")
    assert copy(with_user(mysql_url, user), f"{tmp_path}/a.db", streams=["!b"]) == []


@servers
def test_tls_with_a_client_certificate(rented, new_database, as_owner, copy, sql, tmp_path):
    admin, folder = new_database("mysql-tls"), rented.certificates
    url = as_owner(admin)
    [(user,)] = run(url, "SELECT substring_index(current_user(), '@', 1)")
    run(admin, f"ALTER USER {user} REQUIRE X509")
    sql(tmp_path / "a.db", "CREATE TABLE t (id INTEGER PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    with pytest.raises(setu.FatalError, match="Access denied"):
        copy(f"{tmp_path}/a.db", url)
    url = with_parameters(url, ssl_cert=folder / "client.crt", ssl_key=folder / "client.key")
    copy(f"{tmp_path}/a.db", url, mode="upsert")
    copy(url, f"{tmp_path}/b.db")
    assert sql(tmp_path / "b.db", "SELECT * FROM t") == [(1,)]


@servers
@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"ssl-ca": "other.crt"}, "certificate verify failed.*check ssl-mode"),
        ({"ssl-cert": "other.crt", "ssl-key": "other.key"}, "hung up on the client's certificate"),
        ({"ssl-mode": "DISABLED"}, "insecure transport.*take ssl-mode=DISABLED out"),
        (None, "Hostname mismatch.*the host's name"),
    ],
    ids=["authority", "client", "plain", "name"],
)
def test_a_fault_of_tls_is_named_and_not_retried(rented, sql_registry, parameters, cause):
    url = rented.url("mysql-tls")
    with sql_registry.source(url) as source:
        source.plugin.test()
    if parameters:
        files = {k: rented.certificates / v for k, v in parameters.items() if "." in v}
        url = with_parameters(url, **parameters | files)
    else:
        url = url.replace("127.0.0.1", "localhost")
    with sql_registry.source(url) as source, pytest.raises(setu.FatalError, match=cause):
        source.plugin.test()


# A type of MariaDB, a value as SQL, and that value as Postgres prints its copy.
MARIADB = [
    ("int(5) unsigned", "4294967295", "4294967295"),
    ("decimal(65,30)", "1.5", "1.5" + "0" * 29),
    ("float", "16777215", "1.6777215e+07"),
    ("float(5,2)", "1.23", "1.23"),
    ("double", "0.30000000000000004e0", "0.30000000000000004"),
    ("double(10,2)", "1.1", "1.1"),
    ("bit(9)", "257", "257"),
    ("bit(64)", str(2**64 - 1), str(2**64 - 1)),
    ("year", "0", "0"),
    ("datetime(3)", "'9999-12-31 23:59:59.999'", "9999-12-31 23:59:59.999"),
    ("timestamp(6) NULL", "FROM_UNIXTIME(1.5)", "1970-01-01 00:00:01.5+00"),
    ("time(6)", "'-838:59:58.999999'", "-838:59:58.999999"),
    ("varchar(9)", "'ü '", "ü "),
    ("varchar(9) COLLATE utf8mb4_uca1400_ai_ci", "'世界 🙂'", "世界 🙂"),
    ("text COMPRESSED", "repeat('x', 300)", "x" * 300),
    ("enum('2','it''s')", "2", "it's"),
    ("json", """'{"a": [1, 0.1]}'""", '{"a": [1, 0.1]}'),
    ("uuid", f"'{UUID}'", UUID),
    ("inet4", "'192.0.2.1'", "192.0.2.1"),
    ("inet6", "'2001:db8::1'", "2001:db8::1"),
    ("varbinary(3)", "x'5c0a00'", r"\x5c0a00"),
    ("geometrycollection", "NULL", None),
]


@pytest.fixture
def every_type(new_database, as_owner):
    """The URL is of a user who may only read."""
    url, user = new_database("mariadb"), fresh_name()
    columns = ", ".join(f"c{n} {type}" for n, (type, *_) in enumerate(MARIADB))
    run(
        url,
        f"CREATE TABLE t (id int PRIMARY KEY, {columns}) WITH SYSTEM VERSIONING",
        f"INSERT INTO t VALUES (1, {', '.join(value for _, value, _ in MARIADB)})",
        f"GRANT SELECT ON * TO {user} IDENTIFIED BY '{PASSWORD}'",
    )
    return with_user(url, user)


@servers
@pytest.mark.parametrize("by_way_of", [(), ("mariadb",), ("mysql", "mariadb")], ids=str)
def test_every_type_of_mariadb_arrives(
    every_type, new_database, postgres_url, copy, sql, by_way_of
):
    source = every_type.replace("mysql:", "mariadb:")
    for url in map(new_database, by_way_of):
        assert copy(source, url, streams=["t"]) == []
        for _ in range(2):
            assert copy(source, url, streams=["t"], mode="scd2", to="history") == []
        assert run(url, "SELECT count(*) FROM history") == [(1,)]
        source = url
    assert copy(source, postgres_url, streams=["t"]) == []
    values = ", ".join(f"c{n}::text" for n in range(len(MARIADB)))
    assert sql(postgres_url, f"SELECT {values} FROM t") == [tuple(each[2] for each in MARIADB)]
    types = "SELECT pg_typeof(c16)::text, pg_typeof(c17)::text FROM t"
    assert sql(postgres_url, types) == [("jsonb", "uuid")]


@servers
def test_mariadb_takes_what_only_mysql_has(mysql_url, new_database, copy):
    url = new_database("mariadb")
    run(
        mysql_url,
        "CREATE TABLE t (id varchar(9) COLLATE utf8mb4_0900_as_cs PRIMARY KEY, v vector(1))",
        "INSERT INTO t VALUES ('a', STRING_TO_VECTOR('[1]')), ('a ', NULL), ('A', NULL)",
    )
    assert copy(mysql_url, url, mode="upsert") == []
    stored = [("A", None), ("a", b"\0\0\x80\x3f"), ("a ", None)]
    assert run(url, "SELECT * FROM t ORDER BY id") == stored


@servers
def test_a_uuid_key_of_mariadb_resumes_at_every_row(new_database, sql_registry):
    url = new_database("mariadb")
    keys = [f"{a}0000000-0000-1000-8000-00000000000{b}" for a in "19" for b in "19"]
    run(url, "CREATE TABLE t (id uuid PRIMARY KEY)", *(f"INSERT t VALUES ('{k}')" for k in keys))
    with sql_registry.source(url) as source:
        [stream], position, found = source.streams(), None, []
        for _ in keys:
            request = setu.ReadRequest(stream=stream, position=position, batch_rows=1)
            first, *_ = source.plugin.read(request)
            found, position = [*found, *first.data["id"].to_pylist()], first.position
    assert sorted(found) == keys


@servers
def test_mariadb_rejects_the_rows_that_its_checks_refuse(new_database, copy, sql, tmp_path):
    url, source = new_database("mariadb"), tmp_path / "a.db"
    run(url, "CREATE TABLE t (id int PRIMARY KEY CHECK (id <> 2), j json, u uuid, n int NOT NULL)")
    sql(
        source,
        "CREATE TABLE t (id INTEGER PRIMARY KEY, j TEXT, u TEXT, n INT)",
        f"INSERT INTO t VALUES (1, '[]', '{UUID}', 1), (2, NULL, NULL, 1), (3, '[', NULL, 1),"
        " (4, NULL, 'x', 1), (5, NULL, NULL, NULL)",
    )
    for mode in "append", "upsert":
        reasons = copy(str(source), url, mode=mode)
        assert len(reasons) == 4
        assert "Check constraint 't.id' is violated." in reasons
        assert run(url, "SELECT * FROM t") == [(1, "[]", UUID, 1)]


@servers
def test_capture_and_subsets_from_mariadb_are_refused(every_type, copy, tmp_path):
    with pytest.raises(setu.ConfigError, match="the server is MariaDB.*use --cursor"):
        copy(every_type, f"{tmp_path}/a.db", cdc=True)
    with pytest.raises(setu.ConfigError, match="--subset is not for MariaDB"):
        copy({"kind": "mysql", "url": every_type, "subset": ["t:10%"]}, f"{tmp_path}/a.db")
