"""Every way that a pipeline or a connection reaches a file, a variable or a secret."""

import json
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

import setu
from setu_pipelines import build, run_pipeline
from setu_pipelines.host import (
    parse_definition,
    resolve_connection,
    save_connection,
    save_pipeline,
    saved_definition,
)
from setu_server.cli import access

OUTSIDE = "outside what the server may use"
PG = "postgresql://u:hunter2@127.0.0.1:1/db"


@pytest.fixture
def private(tmp_path):
    (tmp_path / "private.csv").write_text("id,word\n1,classified\n")
    return tmp_path


def problems(client, **document):
    text = json.dumps({"source": "people.csv", "destination": "out.db"} | document)
    answer = client.post("/api/validate", json={"text": text, "offline": True})
    return answer.json().get("error", {}).get("message", "")


def test_no_spelling_of_a_path_leaves_the_allowed_folders(operator, files, private):
    file = f"{private}/private.csv"
    (files / "link.csv").symlink_to(file)
    (files / "linked").symlink_to(private)
    (files / "drop").mkdir()
    (files / "drop" / "a.csv").symlink_to(file)
    (files / "deep" / "er").mkdir(parents=True)
    (files / "deep" / "er" / "a.csv").symlink_to(file)
    places = [
        {"kind": "csv", "path": "deep"},
        *(file, f"file://{file}", f"FILE://{file}", f"{private}/*.csv", f"{private}/", "~/a.csv"),
        *("../state.db", "sqlite:///../state.db", f"sqlite:///{private}/a.db", "-"),
        *(f"file://{files}/%2e%2e/state.db", f"{files}-beside/a.csv", f"samplepack://{private}"),
        *("link.csv", "linked/private.csv", "linked/../a.csv", "l*.csv", "s3://bucket/a.csv"),
        {"kind": "csv", "path": "drop"},
        {"kind": "csv", "url": "people.csv", "path": file},
        {"kind": "sqlite", "path": "../state.db"},
    ]
    for place in places:
        assert OUTSIDE in problems(operator, source=place), place
    for key in "destination", "rejects", "openlineage":
        assert OUTSIDE in problems(operator, **{key: file}), key
    lookup = {"steps": [{"lookup": {"source": file, "key": ["id"]}}]}
    assert OUTSIDE in problems(operator, defaults=lookup)
    assert OUTSIDE in problems(operator, source="${F}", params={"F": file})
    for path in "/api/test", "/api/discover":
        assert OUTSIDE in operator.post(path, json={"connection": file}).text
    watching = f"source: people.csv\ndestination: out.db\nschedule: {{files: {file}}}"
    assert OUTSIDE in operator.put("/api/pipelines/p", json={"text": watching}).text
    assert problems(operator, source=f"file://{files}/people.csv") == ""


def test_a_url_cannot_name_the_servers_files_or_logins(operator, files, private, monkeypatch):
    (files / "api.yaml").write_text("url: http://127.0.0.1:1/${HOME}\nstreams: {a: {}}")
    monkeypatch.setenv("PGPASSWORD", "the server's own")
    for url, reason in {
        f"{PG}?passfile={private}/p": OUTSIDE,
        f"{PG}?sslkey={private}/k": OUTSIDE,
        f"{PG}?host={private}": OUTSIDE,
        f"{PG}?service=prod": "own login",
        "postgresql://u:p@%2Fsome%2Ffolder/db": OUTSIDE,
        "postgresql:///db": "no host",
        "postgresql://u@127.0.0.1:1/db": "PGPASSWORD",
        f"mysql://u:p@127.0.0.1:1/db?ssl-ca={private}/c": OUTSIDE,
        f"mysql://u:p@127.0.0.1:1/db?socket={private}/s": OUTSIDE,
        f"mongodb://127.0.0.1:1/db?tlsCertificateKeyFile={private}/k": OUTSIDE,
        "mongodb://127.0.0.1:1/db?authMechanism=MONGODB-AWS": "own login",
        "api.yaml": "settings from a file",
    }.items():
        assert reason in problems(operator, source=url), url
    assert problems(operator, source=f"{PG}?sslmode=verify-full&sslrootcert=system") == ""


def test_sql_reaches_no_file(operator, files, private):
    with closing(sqlite3.connect(files / "a.db")) as database:
        database.execute("create table t as select 1 as id")
    for settings in (
        {"query": f"attach '{private}/made.db' as x"},
        {"query": f"vacuum into '{private}/made.db'"},
        {"where": f"id in (select id from read_csv('{private}/private.csv'))"},
    ):
        text = json.dumps({"source": "a.db", "streams": {"t": settings}})
        assert operator.post("/api/preview", json={"text": text}).status_code == 422
    assert not (private / "made.db").exists()


def test_what_the_admin_allows_works_until_it_is_taken_back(admin, workspace, private, monkeypatch):
    monkeypatch.setenv("SHOP_FILE", f"{private}/private.csv")
    text = "source: ${SHOP_FILE}\ndestination: out.db\ndefaults: {mode: overwrite}"
    admin.put("/api/pipelines/p", json={"text": text}).raise_for_status()

    def run():
        return run_pipeline(workspace, build(workspace, saved_definition(workspace, "p")))

    with pytest.raises(setu.ConfigError, match="have an admin allow it"):
        run()
    admin.post("/api/allowed", json={"kind": "variable", "value": "SHOP_*"}).raise_for_status()
    with pytest.raises(setu.ConfigError, match=OUTSIDE):
        run()
    CliRunner().invoke(access.allow, ["add", "path", str(private)], obj=workspace)
    assert run().rows_written == 1
    admin.delete("/api/allowed", params={"kind": "path", "value": str(private)})
    with pytest.raises(setu.ConfigError, match=OUTSIDE):
        run()


def test_an_allowed_bucket_is_only_that_prefix_at_its_own_endpoint(admin, files):
    admin.post("/api/allowed", json={"kind": "path", "value": "s3://lake/in/"}).raise_for_status()
    assert problems(admin, source="s3://lake/in/a.csv") == ""
    moved = {"url": "s3://lake/in/a.csv", "endpoint": "http://127.0.0.1:1"}
    for place in "s3://lake/inner/a.csv", "s3://lake/in/../a.csv", moved:
        assert OUTSIDE in problems(admin, source=place)


def test_setus_own_state_cannot_be_allowed(admin, workspace):
    paths = "/", str(workspace.home), str(workspace.home / "secret.key"), "relative"
    for kind, values in ("path", paths), ("variable", ("*", "SETU_SECRET_KEY")):
        for value in values:
            assert (
                admin.post("/api/allowed", json={"kind": kind, "value": value}).status_code == 422
            )


def test_a_pipeline_from_the_shell_is_trusted_but_not_its_edits_or_parameters(
    operator, workspace, files, private, monkeypatch
):
    monkeypatch.setenv("OUT", f"{private}/out.db")
    text = "params: {FILE: private.csv, N: 1}\nsource: ${FILE}\ndestination: ${OUT}\n"
    text += "defaults: {limit: '${N}'}\n"
    save_pipeline(workspace, parse_definition(text, folder=private), "p")

    def start(**params):
        return operator.post("/api/pipelines/p/runs", json={"params": params})

    assert [start().status_code, start(N="5").status_code] == [202, 202]
    assert OUTSIDE in start(FILE=f"{workspace.home}/state.db").text
    assert "declares no parameter" in start(OUT="x.db").text
    assert "classified" in operator.post("/api/preview", json={"text": text, "name": "p"}).text
    assert OUTSIDE in operator.post("/api/preview", json={"text": text + "#", "name": "p"}).text


def test_a_secret_goes_in_and_is_used_but_never_comes_out(admin, workspace, files):
    options = {
        "kind": "rest",
        "url": "http://127.0.0.1:1/v1",
        "auth": {"type": "bearer", "token": "hunter2-a"},
        "headers": {"X-Api-Key": "hunter2-b"},
        "streams": {"a": {}},
    }
    admin.put("/api/connections/api", json={"options": options}).raise_for_status()
    admin.put("/api/connections/pg", json={"options": {"url": PG}}).raise_for_status()
    shown = admin.get("/api/connections/api").json()["options"]
    assert admin.get("/api/connections/pg").json()["options"] == {
        "url": PG.replace("hunter2", "***")
    }
    failed = admin.post("/api/test", json={"connection": "pg"})
    assert failed.status_code == 424
    assert "hunter2" not in admin.get("/api/connections").text + failed.text
    assert not any(b"hunter2" in each.read_bytes() for each in workspace.home.glob("state.db*"))

    def save(**changed):
        return admin.put("/api/connections/api", json={"options": shown | changed, "replace": True})

    assert save(retries=1).status_code == 200
    assert resolve_connection(workspace, "source", "api") == options | {"retries": 1}
    assert "type the secret again" in save(url="http://127.0.0.1:2/").text
    for added in {"kind": "csv"}, {"streams": {"b": {"path": "http://127.0.0.1:2/"}}}:
        assert "only numbers" in problems(admin, source={"connection": "api"} | added)
    assert (
        "keep it in a connection"
        in admin.put("/api/pipelines/p", json={"text": f"source: {PG}\ndestination: out.db"}).text
    )
    (workspace.home / "secret.key").write_text("another")
    assert "another key" in problems(admin, source="pg")


def test_a_connection_from_the_shell_lends_neither_its_variables_nor_its_address(
    operator, workspace, files, monkeypatch
):
    monkeypatch.setenv("PW", "hunter2")
    monkeypatch.setenv("DB_HOST", "127.0.0.1:1")
    save_connection(workspace, "shop", "postgresql://u:${PW}@${DB_HOST}/db")
    text = "params: {DB_HOST: '127.0.0.1:2'}\nsource: shop\ndestination: out.db"
    operator.put("/api/pipelines/p", json={"text": text}).raise_for_status()
    assert build(workspace, saved_definition(workspace, "p")).endpoints["source"]["url"] == PG
    reading = {"steps": [{"compute": {"columns": {"x": "'${PW}'"}}}]}
    text = json.dumps({"source": "people.csv", "defaults": reading})
    assert "${PW} has no value" in operator.post("/api/preview", json={"text": text}).text


def test_only_a_tap_that_an_admin_has_allowed_is_run(admin, operator, files, private):
    tap, ran = private / "tap-test", private / "ran"
    tap.write_text(f"#!/bin/sh\ntouch {ran}\necho '{{\"streams\": []}}'\n")
    tap.chmod(0o755)
    for place in (
        f"singer:{tap}",
        "singer:sh",
        "singer:../../tap-test",
        {"kind": "singer", "url": str(tap)},
        {"kind": "singer", "tap": str(tap)},
    ):
        assert "may not run" in problems(operator, source=place), place
    assert "may not run" in operator.post("/api/test", json={"connection": f"singer:{tap}"}).text
    assert not ran.exists()
    allowance = {"kind": "program", "value": str(tap)}
    assert operator.post("/api/allowed", json=allowance).status_code == 403
    assert admin.post("/api/allowed", json=allowance | {"value": f"{files}/tap"}).is_client_error
    assert admin.post("/api/allowed", json=allowance).is_success
    operator.post("/api/test", json={"connection": f"singer:{tap}"})
    assert ran.exists()
    allowed = {"url": f"singer:{tap}"}
    assert OUTSIDE in problems(operator, source=allowed | {"config": f"{private}/private.csv"})
    assert "may not run" in problems(operator, source=allowed | {"tap": "sh"})
