import socket
from urllib.parse import urlsplit

import psycopg
import pymysql
import pytest

from testbed import mongodb, mysql, postgres


def test_postgres_refuses_a_wrong_password(postgres_url):
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(postgres_url, password="wrong")


def test_a_postgres_database_is_dropped_with_its_slots_and_sessions(postgres_server):
    with postgres.database(postgres_server) as url:
        left_open = psycopg.connect(url, autocommit=True)
        name = left_open.info.dbname
        left_open.execute("SELECT pg_create_logical_replication_slot(%s, 'pgoutput')", [name])
    left_open.close()
    with psycopg.connect(postgres_server) as admin:
        query = "SELECT count(*) FROM pg_replication_slots WHERE slot_name = %s"
        assert admin.execute(query, [name]).fetchone() == (0,)


def test_mysql_databases_are_apart(mysql_url, new_mysql):
    with mysql.connect(mysql_url) as first, mysql.connect(new_mysql()) as second:
        first.cursor().execute("CREATE TABLE t (id int)")
        assert (first.cursor().execute("SHOW TABLES"), second.cursor().execute("SHOW TABLES")) == (
            1,
            0,
        )


def test_mongodb_has_transactions(mongodb_url):
    with mongodb.connect(mongodb_url) as client, client.start_session() as session:
        items = client.get_database().items
        items.insert_one({"_id": 1})
        session.start_transaction()
        items.insert_one({"_id": 2}, session=session)
        session.abort_transaction()
        assert list(items.find()) == [{"_id": 1}]


def test_a_bucket_keeps_an_object(s3_bucket):
    store, path = s3_bucket.filesystem(), f"{s3_bucket.name}/a/b.txt"
    with store.open_output_stream(path) as file:
        file.write(b"kept")
    assert store.open_input_stream(path).read() == b"kept"


def test_valkey_answers(valkey_url):
    parts = urlsplit(valkey_url)
    with socket.create_connection((parts.hostname, parts.port)) as connection:
        connection.sendall(b"PING\r\n")
        assert connection.recv(16) == b"+PONG\r\n"


@pytest.mark.servers
@pytest.mark.parametrize("name", ["mysql-8.0-managed", "mysql-8.4"])
def test_mysql_of_an_older_version_has_a_user_who_is_no_superuser(name, new_database, as_owner):
    with mysql.connect(as_owner(new_database(name))) as user, user.cursor() as cursor:
        cursor.execute("CREATE TABLE t (id int PRIMARY KEY) SELECT 1 AS id")
        cursor.execute("SELECT left(version(), 3), @@sql_require_primary_key")
        assert cursor.fetchone() == (name[6:9], "managed" in name)
        with pytest.raises(pymysql.OperationalError, match="denied"):
            cursor.execute("SELECT * FROM mysql.user")


@pytest.mark.servers
def test_postgres_13_has_a_user_who_is_no_superuser(new_database, as_owner):
    with psycopg.connect(as_owner(new_database("postgres-13"))) as user:
        user.execute("CREATE TABLE t (id int)")
        assert user.info.server_version // 10000 == 13
        assert user.info.parameter_status("is_superuser") == "off"
