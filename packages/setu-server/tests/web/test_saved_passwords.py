"""A password is sealed and hidden, whatever it holds and whenever it was saved."""

import json
import re
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.command import upgrade
from alembic.config import Config
from alembic.migration import MigrationContext
from click.testing import CliRunner

import setu_pipelines
import setu_server
from setu_conformance.passwords import passwords, shown_words, with_password
from setu_pipelines import build
from setu_pipelines.cli import main
from setu_pipelines.host import pipeline_of_run, saved_definition
from setu_pipelines.store import digest, unseal
from setu_pipelines.store.connections import find_connection
from setu_pipelines.store.runs import get_run
from setu_server.governance.alerts import delivery
from setu_server.governance.policies.clearances import list_clearances
from setu_server.store import tables

SPACED = "postgresql://ann:Zqcorr Zqhors Zqbatt@db.invalid/shop"
CUT_SHORT = "postgresql://db.invalid/shop?password=*** Zqtail&port=1"
DOCUMENT = f"""# nightly
source: &shop {SPACED}  # the shop
destination:
  url: >-
    mysql://etl:${{ETL}}@db.invalid/dw
rejects: "mysql://etl:Zqfirs Zqseco@db.invalid/dw"
"""


def stored(workspace):
    """Every byte under the home, and every row of the store."""
    with workspace.database.read() as connection:
        names = sa.inspect(connection).get_table_names()
        rows = [connection.execute(sa.text(f"SELECT * FROM {name}")).all() for name in names]
    files = (each for each in workspace.home.rglob("*") if each.is_file())
    return str([list(map(tuple, each)) for each in rows]) + "".join(
        each.read_text("latin-1") for each in files
    )


def kept_words(text):
    """Ciphertext is random, so it may spell a short word by chance."""
    return shown_words(re.sub(r"[\w=-]{40,}", "", text))


@pytest.mark.parametrize("scheme", ["postgresql", "mysql", "https"])
def test_the_api_keeps_and_gives_no_part_of_any_password(scheme, admin, workspace):
    said, saved = "", 0
    for password in passwords(14):
        for url in with_password(f"{scheme}://ann:x@db.invalid/shop", password):
            answer = admin.put(
                "/api/connections/a", json={"options": {"url": url}, "replace": True}
            )
            if answer.is_success:
                saved += 1
                assert unseal(workspace.home, find_connection(workspace.database, "a").sealed) == {
                    "url": url
                }
            text = json.dumps({"source": url, "destination": "out.db"})
            refusal = admin.put("/api/pipelines/a", json={"text": text})
            assert refusal.status_code == 422
            said += answer.text + refusal.text
    assert saved > 14
    assert not shown_words(said)
    assert not kept_words(stored(workspace))


def first_schema(connection):
    for name, folder in (
        ("pipelines", Path(setu_pipelines.__file__).parent / "store/migrations/versions"),
        ("server", Path(setu_server.__file__).parent / "store/migrations"),
    ):
        config = Config(attributes={"connection": connection, "name": name})
        config.set_main_option("script_location", "setu_pipelines.store:migrations")
        config.set_main_option("path_separator", "newline")
        config.set_main_option("version_locations", str(folder))
        upgrade(config, "0001")
    metadata = sa.MetaData()
    metadata.reflect(connection)
    return lambda table, **row: connection.execute(metadata.tables[table].insert().values(row))


def run_of(run_id, home):
    recipe = {"data": {"source": SPACED, "destination": "out.db"}, "params": {}, "hidden": []}
    recipe |= {"folder": str(home), "path": None, "saved_as": "p", "limited": False}
    return {
        "run_id": run_id,
        "pipeline": "p",
        "version": 1,
        "status": "failed",
        "attempt": run_id,
        "source": f"postgres {CUT_SHORT}",
        "destination": "sqlite out.db",
        "recipe": recipe,
        "started_at": "2026-01-01T00:00:00+00:00",
        "updated_at": "2026-01-01T00:00:00+00:00",
        "attempts": 1,
        "seconds": 0,
        "rows_read": 0,
        "rows_written": 0,
        "rows_quarantined": 0,
        "error": 'the Postgres URL is not valid (no "=" in "Zqtail"); write it as this',
        "streams": [],
    }


@pytest.fixture(params=["sqlite", "postgres"])
def old_store(request, workspace, monkeypatch):
    """A store of the first schema, with passwords wherever one could be left in clear."""
    (workspace.home / "state.db").unlink()
    home, url = workspace.home, f"sqlite:///{workspace.home}/state.db"
    if request.param == "postgres":
        workspace.store.state_url = request.getfixturevalue("postgres_url")
        monkeypatch.setenv("SETU_STATE_URL", workspace.state_url)
        url = workspace.state_url.replace("postgresql://", "postgresql+psycopg://")
    now, options = "2026-01-01T00:00:00+00:00", {"url": SPACED}
    with sa.create_engine(url, poolclass=sa.NullPool).begin() as connection:
        add = first_schema(connection)
        add("setu_connections", name="shop", options=options, folder="/", saved_at=now)
        address = digest(json.dumps(options, sort_keys=True), "/")
        add("setu_clearances", connection="shop", level="restricted", address=address)
        about = {"description": "", "category": "", "enabled": True, "saved_at": now}
        add("setu_pipelines", name="p", version=2, **about)
        for version in 1, 2:
            kept = {"text": DOCUMENT, "folder": str(home), "limited": False, "saved_at": now}
            add("setu_pipeline_versions", name="p", version=version, **kept)
        add("setu_runs", **run_of("r1", home))
        add("setu_jobs", id="j", status="failed", params={"URL": SPACED}, error=f"at {CUT_SHORT}")
        add("setu_audit", reason=f"moved to {SPACED}", details={"params": {"URL": SPACED}})
        add("setu_alerts", status="resolved", message=f"the run failed: {SPACED}")
        add("setu_notifiers", name="hook", url="https://a:Zqhook Zqword@hook.invalid/")
    workspace.store.folder("locks")
    entry = {"format": 1, "run": run_of("r2", home)}
    (workspace.store.folder("journal") / "r2.json").write_text(json.dumps(entry))


def test_the_migrations_make_the_declared_tables(workspace):
    declared = tables.metadata
    ours = {"include_name": lambda name, kind, _: kind != "table" or name in declared.tables}
    with workspace.database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection, opts=ours), declared) == []


@pytest.mark.usefixtures("old_store")
def test_passwords_that_were_stored_in_clear_are_sealed(workspace, admin, monkeypatch):
    assert not kept_words(stored(workspace))
    paths = "connections", "pipelines/p", "pipelines/p/versions", "runs/r1", "runs/r2"
    answers = [admin.get(f"/api/{path}").raise_for_status().text for path in paths]
    commands = "connections list", "pipelines show p", "notifiers list"
    answers += (CliRunner().invoke(main, each.split()).output for each in commands)
    assert not shown_words("".join(answers))
    text = admin.get("/api/pipelines/p").json()["text"]
    assert text.splitlines()[:2] == [
        "# nightly",
        'source: &shop "postgresql://ann:***@db.invalid/shop"  # the shop',
    ]
    assert "etl:${ETL}@" in text

    monkeypatch.setenv("ETL", "x")
    assert build(workspace, saved_definition(workspace, "p")).endpoints["source"]["url"] == SPACED
    for run_id in "r1", "r2":
        again = pipeline_of_run(workspace, get_run(workspace.database, run_id))
        assert again.endpoints["source"]["url"] == SPACED
    shop = find_connection(workspace.database, "shop")
    assert (unseal(workspace.home, shop.sealed), shop.limited) == ({"url": SPACED}, False)
    assert list_clearances(workspace.database) == {"shop": "restricted"}
    sent = []
    monkeypatch.setattr(delivery, "_kind", lambda url: sent.append(url))
    delivery.send(workspace, "hook", None)
    assert sent == ["https://a:Zqhook Zqword@hook.invalid/"]

    moved = {"text": text.replace("db.invalid/shop", "other.invalid/shop"), "base": 2}
    assert admin.put("/api/pipelines/p", json=moved).status_code == 422
