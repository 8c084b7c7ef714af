"""A real run with an awkward password leaves no part of it behind."""

from urllib.parse import unquote, urlsplit

import psycopg
from click.testing import CliRunner
from psycopg import sql

from setu_conformance.passwords import shown_words
from setu_pipelines.cli import main

PASSWORD = "Zqaaaa Zqbbbb@Zqcccc/Zqdddd#Zqeeee&'Zqffff\"%"


def test_history_and_lineage_hold_no_part_of_a_password(postgres_url, setu_home, tmp_path):
    parts = urlsplit(postgres_url)
    user = f"reader_{unquote(parts.path[1:])}"
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(
            sql.SQL(
                "CREATE ROLE {0} LOGIN PASSWORD {1}; CREATE TABLE t AS SELECT 1 AS id; "
                "GRANT SELECT ON t TO {0}"
            ).format(sql.Identifier(user), PASSWORD)
        )
    url = f"postgresql://{user}:{PASSWORD}@{parts.hostname}:{parts.port}{parts.path}"
    events = setu_home / "events.jsonl"
    said = ""
    for command in (
        ["copy", url, f"{tmp_path}/out.db", "--run-id", "r", "--openlineage", str(events)],
        ["verify", url, f"{tmp_path}/out.db"],
        ["runs", "show", "r", "--json"],
        ["verifications", "list", "--json"],
    ):
        result = CliRunner().invoke(main, command)
        assert result.exit_code == 0, result.output
        said += result.output
    assert '"rows_written": 1' in said
    assert parts.hostname in events.read_text()
    kept = (each.read_text("latin-1") for each in setu_home.rglob("*") if each.is_file())
    assert not shown_words(said + "".join(kept))
