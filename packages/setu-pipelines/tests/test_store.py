import sqlite3
from contextlib import closing, contextmanager
from datetime import UTC, datetime

import click
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from click.testing import CliRunner

import setu
from setu_pipelines import Workspace
from setu_pipelines.cli import main
from setu_pipelines.hooks import Migrations, hookimpl
from setu_pipelines.host import parse_definition, save_pipeline
from setu_pipelines.store.checkpoints import StoredCheckpoints
from setu_pipelines.store.pipelines import ConflictError
from setu_pipelines.store.tables import metadata

COPY = "sqlite:///in.db sqlite:///out.db --cursor version"


def test_the_migrations_make_the_declared_tables(either_store):
    with Workspace() as workspace, workspace.database.read() as connection:
        ours = {"include_name": lambda name, kind, _: kind != "table" or name in metadata.tables}
        assert compare_metadata(MigrationContext.configure(connection, opts=ours), metadata) == []


def test_a_store_from_a_newer_version_is_refused(cli, setu_home):
    cli("runs list")
    with closing(sqlite3.connect(setu_home / "state.db")) as connection, connection:
        connection.execute("UPDATE setu_version_pipelines SET version_num = '9999'")
    assert "newer Setu" in cli("runs list", code=2).stderr


def test_pipelines_have_versions_and_a_run_records_the_one_it_used(cli, checked, either_store):
    checked(top="tags: [shop]")
    assert [cli("pipelines add p.yaml --json").json["new"] for _ in range(2)] == [True, False]
    checked(least=-100, top="tags: [shop, daily]")
    cli("pipelines add p.yaml")
    assert cli("run p --json").json["rows_written"] == 100
    [saved] = cli("pipelines list --tag daily --json").json["pipelines"]
    assert (saved["version"], saved["last_run"]["version"]) == (2, 2)
    assert cli("pipelines list --tag other --json").json["pipelines"] == []
    assert "daily, shop" in cli("pipelines list --search P").stdout
    assert "min: 0" in cli("pipelines show p --version 1").stdout
    assert "succeeded" in cli("pipelines show p").stdout
    cli("pipelines remove p")
    assert "no file or saved pipeline" in cli("run p", code=2).stderr


def test_an_edit_of_an_outdated_version_is_a_conflict(folder):
    with Workspace() as workspace:
        save_pipeline(
            workspace, parse_definition("{source: a.csv, destination: b.csv}"), "p", base=0
        )
        with pytest.raises(ConflictError):
            save_pipeline(
                workspace, parse_definition("{source: a.csv, destination: c.csv}"), "p", base=0
            )


def test_connections_hold_references_and_no_secret_is_stored(
    cli, items, write, postgres_url, monkeypatch, setu_home
):
    login, _, place = postgres_url.rpartition("@")
    user, _, password = login.rpartition(":")
    write("p.yaml", f"source: sqlite:///in.db\ndestination: {postgres_url}\n")
    for line in f"connections add pg {postgres_url}", "pipelines add p.yaml":
        assert "${NAME}" in cli(line, code=2).stderr
    cli(f"connections add pg {user}:${{PASSWORD}}@{place}")
    assert "--replace" in cli("connections add pg a.csv", code=2).stderr
    assert "${PASSWORD} has no value" in cli("test pg", code=2).stderr
    monkeypatch.setenv("PASSWORD", password)
    cli("run p.yaml")
    assert cli("copy pg out.csv --json").json["rows_written"] == 100
    assert "${PASSWORD}" in cli("connections list").stdout
    cli("runs list")
    stored = b"".join(each.read_bytes() for each in setu_home.rglob("*") if each.is_file())
    assert place.encode() in stored
    assert password.encode() not in stored
    cli("connections remove pg")
    cli("test pg", code=2)


def test_state_is_shown_set_and_reset(cli, items, either_store):
    cli(f"copy {COPY}")
    for line in "state show", f"state show {COPY}":
        assert [each["watermark"] for each in cli(f"{line} --json").json["streams"]] == ["100"]
    assert "not a value" in cli(f"state set {COPY} --watermark soon", code=2).stderr
    cli(f"state set {COPY} --watermark 91")
    assert "91" in cli("state show").stdout
    assert cli(f"copy {COPY} --json").json["rows_read"] == 10
    cli(f"state reset {COPY}")
    assert cli(f"copy {COPY} --json").json["rows_read"] == 100


def test_a_pipeline_s_state_is_set_for_one_stream(cli, items, sql, write):
    sql("in.db", "CREATE TABLE more AS SELECT * FROM items")
    write("p.yaml", "source: sqlite:///in.db\ndestination: out/\ndefaults: {cursor: version}")
    cli("run p.yaml")
    cli("state set p.yaml --stream more --watermark 5")
    marks = {s["stream"]: s["watermark"] for s in cli("state show p.yaml --json").json["streams"]}
    assert marks == {"items": "100", "more": "5"}


def test_purging_goes_by_age_and_spares_open_rejects_and_watermarks(cli, checked):
    checked()
    cli("run p.yaml")
    cli(f"copy {COPY} --prefix new_")
    assert "0 runs" in cli("runs purge --older-than 1h").stderr
    assert "1 run" in cli("runs purge --older-than 0s").stderr
    assert [run["pipeline"] for run in cli("runs list --json").json["runs"]] == ["p"]
    assert "0 streams" in cli("state purge sqlite:///out.db --older-than 1h").stderr
    assert "1 stream" in cli("state purge sqlite:///out.db --older-than 0s").stderr
    assert cli(f"copy {COPY} --prefix new_ --json").json["rows_written"] == 0


def test_a_run_that_cannot_start_is_in_the_history(cli, write):
    write("p.yaml", "source: gone.csv\ndestination: b.csv\n")
    cli("run p.yaml --run-id tick", code=2)
    assert "gone.csv" in cli("runs show tick").stdout


def test_the_host_s_checkpoints_are_claimed_fenced_and_purged(either_store):
    with Workspace() as workspace:
        first, second = (StoredCheckpoints(workspace.database) for _ in range(2))
        old = first.claim(["s"])["s"]
        with pytest.raises(setu.AlreadyRunningError):
            second.claim(["s"])
        first.release(["s"])
        second.save([setu.Checkpoint("s", second.claim(["s"])["s"], {"run": b"new"})])
        with pytest.raises(setu.FencedError):
            first.save([setu.Checkpoint("s", old, {"run": b"old"})])
        assert first.load(["s"]) == {"s": {"run": b"new"}}
        assert first.purge(datetime.now(UTC), "watermark") == 0
        second.release(["s"])
        assert first.purge(datetime.now(UTC), "watermark") == 1


def test_an_extension_adds_a_command_a_key_a_table_and_a_guard(checked, folder, write):
    write(
        "0001.py",
        """
        from alembic import op
        revision, down_revision = "0001", None
        def upgrade(): op.execute("CREATE TABLE tolls (rows INTEGER)")
        """,
    )

    @click.command()
    @click.pass_obj
    def tolls(workspace):
        click.echo(workspace.database.rows(sa.text("SELECT * FROM tolls")))

    class Extension:
        setu_commands = hookimpl(lambda self: [tolls])
        setu_document_keys = hookimpl(lambda self: {"toll": int})
        setu_migrations = hookimpl(lambda self: Migrations("tolls", folder, "0001"))
        setu_check_pipeline = hookimpl(lambda self, pipeline: [f"{pipeline.document.toll} is dear"])

        @hookimpl
        def setu_wrap_run(self, workspace, pipeline):
            return charging(workspace, pipeline.document.toll)

    @contextmanager
    def charging(workspace, toll):
        events = []
        yield events.append
        due = events[0].stats.rows_written * toll
        workspace.database.change(sa.text(f"INSERT INTO tolls VALUES ({due})"))

    def extended(*arguments):
        workspace = Workspace()
        workspace.extensions[0].register(Extension())
        return CliRunner().invoke(main, arguments, obj=workspace).output

    checked(top="toll: 2")
    extended("run", "p.yaml")
    assert extended("tolls") == "[{'rows': 180}]\n"
    assert "2 is dear" in extended("pipelines", "add", "p.yaml")
