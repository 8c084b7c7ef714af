"""Logging in to Iceberg's catalogs, and what becomes of a commit when they fail."""

import json
import os
import shutil
import subprocess
import sys
import threading
import traceback
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pyarrow as pa
import pytest
import requests
from pydantic import ValidationError

import setu
from setu_conformance.memory import Feed
from setu_files.storage import Storage
from setu_lake.format import ORIGINAL, Change, ConflictError
from setu_lake.iceberg import rest
from setu_lake.iceberg.config import IcebergConfig, IcebergSinkConfig
from setu_lake.iceberg.format import Iceberg
from testbed import lakes, server

SCOPE, SECRET = "a" * 24, "hunter2-hunter2"
SCHEMA = pa.schema({"id": pa.int64()})


@pytest.fixture
def iceberg(tmp_path):
    def connect(**options):
        config = IcebergConfig(**{"path": str(tmp_path), **options})
        return stack.enter_context(closing(Iceberg(config, Storage(config))))

    with ExitStack() as stack:
        yield connect


@pytest.fixture
def http():
    """Serves `answer(request, body)`, a status and JSON; with None it hangs up."""

    def serve(answer):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                if found := answer(self, self.rfile.read(int(self.headers["Content-Length"] or 0))):
                    self.send_response(found[0])
                    self.end_headers()
                    self.wfile.write(json.dumps(found[1]).encode())

            do_POST = do_GET

            def log_message(self, *_):
                pass

        running = stack.enter_context(ThreadingHTTPServer((server.HOST, 0), Handler))
        threading.Thread(target=running.serve_forever, args=(0.01,)).start()
        stack.callback(running.shutdown)
        return f"http://{server.HOST}:{running.server_port}"

    with ExitStack() as stack:
        yield serve


def error(code, message="no"):
    return code, {"error": {"message": message, "type": "Error", "code": code}}


def mark(table, number):
    table.commit(Change(scope=SCOPE, mark=number, schema=table.schema))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"path": "s3://lake/shop"}, "on an object store need a catalog"),
        ({"catalog": "thrift://hive"}, "must begin with https://"),
        ({"token": SECRET}, "token applies only to a REST catalog"),
        ({"catalog": f"https://me:{SECRET}@host"}, "as the option token or credential"),
        ({"catalog": "https://host", "token": SECRET, "sigv4": "glue"}, "only one of"),
        ({"catalog": "https://host", "oauth_scope": "all"}, "need the option credential"),
        ({"catalog": "https://host", "catalog_name": "main"}, "for a SQL catalog"),
    ],
)
def test_options_that_cannot_work_are_refused(iceberg, options, message):
    with pytest.raises(ValidationError, match=message) as caught:
        iceberg(**options)
    assert SECRET not in str(caught.value)


SIGNED = {"path": "s3://lake", "region": "eu-west-1", "access_key": "key", "secret_key": SECRET}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "None"),
        ({"token": SECRET}, f"Bearer {SECRET}"),
        ({"credential": f"me:{SECRET}", "oauth_scope": "all"}, f"Bearer me {SECRET} all"),
        pytest.param({"sigv4": "glue", **SIGNED}, "/eu-west-1/glue/aws4", marks=pytest.mark.slow),
    ],
    ids=["none", "token", "credential", "sigv4"],
)
def test_a_rest_catalog_gets_the_login_and_the_warehouse(iceberg, http, options, expected):
    def answer(request, body):
        if request.path == "/v1/oauth/tokens":
            form = parse_qs(body.decode())
            token = " ".join(form[name][0] for name in ("client_id", "client_secret", "scope"))
            return 200, {"access_token": token, "token_type": "bearer"}
        if request.path == "/v1/config?warehouse=shop":
            return 200, {"defaults": {}, "overrides": {"prefix": "p"}}
        assert request.path == "/v1/p/namespaces/a%1Fb/tables"
        name = str(request.headers["Authorization"])
        return 200, {"identifiers": [{"namespace": ["a", "b"], "name": name}]}

    [seen] = iceberg(catalog=http(answer), warehouse="shop", namespace="a.b", **options).names()
    assert expected in seen
    assert ("Bearer" in seen) == ("Bearer" in expected)


@pytest.mark.parametrize("login", [{"token": SECRET}, {"credential": f"me:{SECRET}"}], ids=str)
@pytest.mark.parametrize(
    ("status", "kind"), [(401, setu.FatalError), (503, setu.TransientError), (200, setu.FatalError)]
)
def test_a_secret_that_the_catalog_repeats_is_in_no_error(iceberg, http, login, status, kind):
    url = http(lambda request, body: (status, f"{request.headers['Authorization']} {body}"))
    with pytest.raises(kind, match=url) as caught:
        iceberg(catalog=url, **login).test()
    shown = "".join(traceback.format_exception(caught.value))
    assert SECRET[:7] not in shown
    assert SECRET[-7:] not in shown


def test_a_catalog_that_never_answers_is_given_up(iceberg, http, monkeypatch):
    monkeypatch.setattr(rest, "_TIMEOUT_SECONDS", 0.05)
    over = threading.Event()
    with pytest.raises(setu.TransientError, match="timed out"):
        iceberg(catalog=http(lambda *_: over.wait() and None)).test()
    over.set()


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["hangs up", "504", "repeats", "never sends"])
def test_a_commit_whose_answer_is_lost_counts_once_or_not_at_all(
    iceberg, http, s3_bucket, rest_catalog, fault
):
    def proxy(request, body):
        is_commit = request.command == "POST" and request.path.endswith("/tables/t")
        if is_commit and fault == "never sends":
            held.append(lambda: requests.post(rest_catalog + request.path, body))
            return error(504)
        for _ in range(1 + (is_commit and fault == "repeats")):
            answer = requests.request(request.command, rest_catalog + request.path, data=body)
        if is_commit and fault != "repeats":
            return error(504) if fault == "504" else None
        return answer.status_code, answer.json()

    held, options = [], {"path": s3_bucket.url, "namespace": s3_bucket.name, **s3_bucket.options}
    lake, direct = iceberg(catalog=http(proxy), **options), iceberg(catalog=rest_catalog, **options)
    lake.create("t", SCHEMA, (), ())
    if fault == "never sends":
        with pytest.raises(setu.TransientError):
            mark(lake.load("t"), 2)
        mark(direct.load("t"), 3)
        assert held[0]().status_code == 409
    else:
        mark(lake.load("t"), 2)
    assert (direct.load("t").mark(SCOPE), direct.load("t").files()) == (2 + len(held), [])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["rest", "postgres"])
def test_a_catalog_on_a_server_fences_and_evolves(iceberg, request, s3_bucket, kind):
    if kind == "rest":
        catalog = request.getfixturevalue("rest_catalog")
    else:
        catalog = request.getfixturevalue("as_owner")(request.getfixturevalue("postgres_url"))
    lake = iceberg(
        path=s3_bucket.url, catalog=catalog, namespace=s3_bucket.name, **s3_bucket.options
    )
    assert (lake.names(), lake.load("t")) == ([], None)
    noted = pa.field("n", pa.int32(), metadata={ORIGINAL: "int16"})
    lake.create("t", pa.schema([("p", pa.struct({"x": pa.int32()})), noted]), (), ["n"])
    stale = lake.load("t")
    assert stale.schema.field("n").metadata[ORIGINAL] == b"int16"
    schema = stale.evolved(stale.schema.set(1, noted.with_type(pa.string())), True)
    stale.commit(Change(scope=SCOPE, mark=1, schema=schema, replaces=True))
    with pytest.raises(ConflictError):
        mark(stale, 2)
    for number in range(3, 26):
        mark(lake.load("t"), number)
    assert lake.load("t").schema.equals(schema, check_metadata=True)
    assert (lake.names(), lake.load("t").mark(SCOPE)) == (["t"], 25)
    assert sum(name.endswith(".json") for name in s3_bucket.names()) == 21


def test_a_wrong_password_of_a_sql_catalog_is_fatal_and_hidden(iceberg, postgres_url):
    with pytest.raises(setu.FatalError, match="authentication failed") as caught:
        iceberg(catalog=postgres_url.replace(server.PASSWORD, SECRET)).test()
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_catalog_file_that_is_replaced_is_opened_again(iceberg, tmp_path):
    lake = iceberg()
    lake.create("t", SCHEMA, (), ())
    backup = (tmp_path / "catalog.db").read_bytes()
    mark(lake.load("t"), 1)
    (tmp_path / "restored").write_bytes(backup)
    (tmp_path / "restored").replace(tmp_path / "catalog.db")
    assert lake.load("t").mark(SCOPE) is None


def test_a_table_goes_with_its_folder_only_beside_its_own_catalog(iceberg, tmp_path):
    lake = iceberg()
    lake.create("t", SCHEMA, (), ())
    old = lake.load("t").id
    shutil.rmtree(tmp_path / "t")
    with pytest.raises(setu.FatalError, match="drop it from the catalog"):
        iceberg(catalog=f"sqlite:///{tmp_path}/catalog.db").load("t")
    assert lake.load("t") is None
    lake.create("t", SCHEMA, (), ())
    assert lake.load("t").id != old


@pytest.mark.slow
@pytest.mark.parametrize("parses", [True, False])
def test_pyicebergs_own_settings_choose_no_catalog_and_show_no_secret(tmp_path, parses):
    other = f"sqlite:///{tmp_path}/other.db"
    settings = f"catalog:\n  default:\n    uri: {other}\n" if parses else f"token: [{SECRET}\n"
    (tmp_path / ".pyiceberg.yaml").write_text(settings)
    (tmp_path / "t.csv").write_text("id\n1\n")
    command = [os.path.join(os.path.dirname(sys.executable), "setu"), "copy", "t.csv", "lake/"]
    done = subprocess.run(
        [*command, "--destination-option=kind=iceberg"],
        cwd=tmp_path,
        env=os.environ | {"HOME": str(tmp_path), "PYICEBERG_CATALOG__DEFAULT__URI": other},
        capture_output=True,
        text=True,
    )
    assert (done.returncode == 0, (tmp_path / "lake/catalog.db").exists()) == (parses, parses)
    assert not (tmp_path / "other.db").exists()
    assert SECRET not in done.stderr
    assert parses or "cannot parse .pyiceberg.yaml" in done.stderr


@pytest.mark.slow
def test_rows_that_duckdb_has_deleted_stay_deleted(s3_bucket, rest_catalog, second_reader):
    """It writes position deletes in format version 2, and deletion vectors in 3."""
    name, registry = s3_bucket.name, setu.Registry.discover()
    options = {"kind": "iceberg", "catalog": rest_catalog, "namespace": name, **s3_bucket.options}
    attach = f"TYPE iceberg, ENDPOINT '{rest_catalog}', AUTHORIZATION_TYPE 'none'"
    attach += ", ACCESS_DELEGATION_MODE 'none', DISABLE_MULTI_TABLE_COMMIT true"
    second_reader.query(f"ATTACH '' AS {name} ({attach}); CREATE SCHEMA {name}.{name}", s3_bucket)
    for version in 2, 3:
        table = f"{name}.{name}.v{version}"
        where = f"'format-version' = '{version}', 'location' = '{s3_bucket.url}/v{version}'"
        second_reader.query(
            f"CREATE TABLE {table} WITH ({where}) AS SELECT range AS id, 'old' AS v FROM range(6);"
            f"DELETE FROM {table} WHERE id % 2 = 0; UPDATE {table} SET v = 'theirs' WHERE id = 1"
        )
    second_reader.query(f"DETACH {name}")
    rows = [{"id": 1, "v": "theirs"}, {"id": 3, "v": "old"}, {"id": 5, "v": "old"}]
    with registry.source(s3_bucket.url, **options) as source:
        for stream in source.streams(["v2", "v3"]):
            batches = source.plugin.read(setu.ReadRequest(stream=stream))
            found = [row for batch in batches for row in batch.data.to_pylist()]
            assert sorted(found, key=lambda row: row["id"]) == rows

    def upsert(table):
        feed = Feed(table, [pa.record_batch({"id": [5], "v": ["ours"]})], ("id",))
        with registry.sink(s3_bucket.url, **options) as sink:
            setu.copy(feed.configured(), sink, setu.Options(mode="upsert"))

    upsert("v2")
    scan = lakes.iceberg_scan(lakes.metadata_file(rest_catalog, "v2", name))
    found = second_reader.query(f"FROM {scan} ORDER BY id").to_pylist()
    assert found == [*rows[:2], {"id": 5, "v": "ours"}]
    with pytest.raises(setu.ConfigError, match="has format version 3"):
        upsert("v3")


@pytest.mark.slow
def test_a_folder_on_a_store_is_refused_only_while_another_table_has_it(s3_bucket, rest_catalog):
    def sink_format(namespace):
        place = {"path": s3_bucket.url, "catalog": rest_catalog, **s3_bucket.options}
        config = IcebergSinkConfig(namespace=namespace, **place)
        return closing(Iceberg(config, Storage(config)))

    with sink_format(s3_bucket.name) as first, sink_format(f"{s3_bucket.name}x") as second:
        first.create("t", SCHEMA, (), ())
        mark(first.load("t"), 1)
        with pytest.raises(setu.ConfigError, match=f"holds the table {s3_bucket.name}.t"):
            second.load("t")
        s3_bucket.put("dropped/data/left.parquet", b"x")
        assert second.load("dropped") is None
