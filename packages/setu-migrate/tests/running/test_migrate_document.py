import threading
from pathlib import Path

import pytest

from setu_pipelines import Workspace
from setu_server.store.audit import Actor
from setu_server.worker import leases
from setu_server.worker.execution import execute
from setu_server.worker.queue import enqueue

pytestmark = pytest.mark.usefixtures("shop")


def write(destination="out.db", rest="migrate:"):
    Path("move.yaml").write_text(f"source: in.db\ndestination: {destination}\n{rest}\n")


@pytest.mark.parametrize("command", ["run", pytest.param("migrate", marks=pytest.mark.slow)])
def test_a_document_is_validated_run_and_verified_with_its_types_and_new_names(
    cli, query, postgres_url, command
):
    long = "x" * 70
    query("in.db", f"CREATE TABLE t{long} (c{long} INTEGER PRIMARY KEY)")
    query("in.db", f"INSERT INTO t{long} VALUES (1)")
    write(postgres_url, "migrate: {types: {users.email: varchar(40)}}")
    assert "4 streams" in cli("validate move.yaml").stderr
    assert query(postgres_url, "SELECT 1 FROM pg_tables WHERE schemaname = 'public'") == []
    assert "left out: trigger" in cli(f"{command} move.yaml").stderr
    length = "SELECT character_maximum_length FROM information_schema.columns"
    assert query(postgres_url, f"{length} WHERE column_name = 'email'") == [(40,)]
    assert cli("verify move.yaml --json").json["rows_target"] == 8
    query(postgres_url, "DELETE FROM orders WHERE id = 1")
    assert cli("verify move.yaml --json", 1).json["missing"] == 1
    cli(f"{command} move.yaml", 1)


@pytest.mark.parametrize("key", ["migrate:", "migrate: true", "migrate: {}"])
def test_the_bare_key_is_a_migration(cli, query, key):
    write(rest=key)
    cli("run move.yaml")
    assert query("out.db", "SELECT * FROM large") == [(2,), (3,)]


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("migrate: {tipes: {}}", "line 3: migrate.tipes: unknown key; did you mean 'types'?"),
        ("migrate: false", "line 3: migrate: give a mapping"),
        ("migrate: {}\nreplication: cdc", "line 4: replication: a migration has its own"),
        ("migrate: {}\nstreams: {users: {where: id > 1}}", "streams.users.where: a migration"),
        ("migrate: {}\ndefaults: {mode: upsert}", "defaults.mode: a migration copies whole"),
    ],
)
def test_keys_that_would_change_the_copy_are_refused_with_their_line(cli, rest, message):
    write(rest=rest)
    for command in "validate --offline", "run", "migrate":
        assert message in cli(f"{command} move.yaml", 2).stderr
    assert not Path("out.db").exists()


def test_validate_finds_a_table_in_the_way(cli, query):
    write()
    query("out.db", "CREATE TABLE users (id)")
    assert "already has table users" in cli("validate move.yaml", 2).stderr


def test_a_document_without_the_key_is_no_migration(cli):
    write(rest="")
    assert "add the key `migrate: {}`" in cli("migrate move.yaml", 2).stderr


@pytest.mark.slow
def test_a_mended_row_is_replayed_and_the_migration_goes_on(cli, query, postgres_url):
    write(postgres_url, "migrate: {types: {users.age: smallint}}")
    cli("run move.yaml", 3)
    query("in.db", "UPDATE users SET age = 70 WHERE id = 2")
    cli("rejects replay move.yaml")
    assert cli("migrate move.yaml --json").json["status"] == "equal"


def test_a_saved_migration_runs_as_a_queued_job(cli, query):
    write()
    cli("pipelines add move.yaml")
    with Workspace() as workspace:
        enqueue(workspace, "move", Actor.local())
        job = leases.claim(workspace.database, "worker")
        assert execute(workspace, job, threading.Event()).status == "succeeded"
    assert query("out.db", "SELECT * FROM large") == [(2,), (3,)]
