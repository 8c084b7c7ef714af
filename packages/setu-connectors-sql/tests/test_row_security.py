"""Rows that a policy hides from the reader are not taken for rows that are gone."""

import secrets

import pytest

import setu
import setu.host
from testbed.server import PASSWORD

HIDE = "ALTER TABLE s ENABLE ROW LEVEL SECURITY", "CREATE POLICY few ON s USING (id <= 10)"


@pytest.fixture
def reader(to_postgres):
    role = f"reader_{secrets.token_hex(4)}"
    to_postgres.sql(
        f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'",
        "CREATE TABLE s (id int PRIMARY KEY); INSERT INTO s SELECT generate_series(1, 100)",
        "CREATE VIEW v WITH (security_invoker) AS TABLE s",
        f"GRANT USAGE ON SCHEMA public TO {role}; GRANT SELECT ON s, v TO {role}",
    )
    yield {"kind": "postgres", "url": to_postgres.location.replace("//postgres:", f"//{role}:")}
    to_postgres.sql(f"DROP OWNED BY {role}; DROP ROLE {role}")


@pytest.mark.parametrize("what", [{"streams": ["s"]}, {"streams": ["v"]}, {"query": "TABLE s"}])
def test_hidden_rows_stop_a_merge_unless_the_visible_ones_are_wanted(
    to_postgres, to_sqlite, reader, what
):
    def merge(**config):
        with to_sqlite.registry.source(reader | config) as source, to_sqlite.sink() as sink:
            setu.copy(source, sink, setu.Options(to="t", mode="merge", key=["id"], **what))

    merge()
    to_postgres.sql(*HIDE)
    with pytest.raises(setu.ConfigError, match="row-level security.*row_security=visible"):
        merge()
    assert len(to_sqlite.rows()) == 100
    merge(row_security="visible")
    assert len(to_sqlite.rows()) == 10


def test_hidden_rows_stop_a_comparison(to_postgres, to_sqlite, reader):
    to_postgres.sql(*HIDE)
    with (
        to_sqlite.registry.source(reader) as source,
        to_sqlite.sink() as sink,
        pytest.raises(setu.ConfigError, match="public.s: row-level security"),
    ):
        setu.host.expected_rows(source, sink, setu.Options(streams=["s"]))
