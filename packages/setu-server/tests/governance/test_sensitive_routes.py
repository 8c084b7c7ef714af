"""No route takes a sensitive value past a policy's mask."""

import json
from pathlib import Path

import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pymongo
import pytest

import setu
from testbed import mysql

EMAIL = {"email": "redact"}
MADE = "is made from email and would land unmasked"


@pytest.fixture
def refusal(write, setu_):
    """What both a run and a preview say, having shown and written nothing."""

    def refused(stream, settings, code=2, **keys):
        write(streams={stream: settings}, policy={"sensitive": EMAIL}, **keys)
        said = setu_("run p.yaml", code)
        assert "example" not in said + setu_("preview p.yaml", 2)
        assert not Path("out.db").exists() or b"example" not in Path("out.db").read_bytes()
        return said

    return refused


def test_a_second_name_in_a_query_is_refused_until_it_is_masked(refusal, write, setu_, sql):
    query = {"query": "select id, email, email as contact from people"}
    assert f"contact {MADE}" in refusal("q", query)
    write(streams={"q": query}, policy={"sensitive": EMAIL | {"contact": "redact"}})
    setu_("run p.yaml")
    assert sql("out.db", "SELECT DISTINCT email, contact FROM q") == [("***", "***")]


@pytest.fixture
def traced():
    """The columns of a query or a view that are found to be made from email."""
    from setu_server.governance.policies.query_lineage import UntraceableError, trace

    def columns(url, query=None, view=None):
        with setu.Registry.discover().source(url) as source:
            [stream] = source.streams([view] if view else [], query)
            try:
                return sorted(trace(source, stream, {"email"})[0].keys() - {"email"})
            except UntraceableError:
                return "any"

    return columns


def test_postgres_queries_and_views_are_followed(postgres_url, traced):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(
            """CREATE TABLE t (id int, name text, email text, doc jsonb);
            CREATE TABLE u (id int, email text, name text, doc jsonb);
            CREATE TABLE plain (id int, note text);
            CREATE VIEW inner_view (id, a) AS SELECT id, email FROM t;
            CREATE VIEW outer_view AS SELECT id, upper(a) AS b FROM inner_view;
            CREATE VIEW safe AS SELECT id, name, email FROM t WHERE email <> ''"""
        )
    expected = {
        "select id, email, name from t where email like 'a%' order by email": [],
        "select * from t join plain using (id)": [],
        "select name, count(email) as n, count(*) from t group by 1": [],
        "select id, 'email' as channel, lower(name) from t": [],
        "select id from plain where note in (select email as id from t)": [],
        "select id, to_jsonb(p) as j from plain p": [],
        "select * from t union all select * from t": [],
        "select * from safe": [],
        'select id, T.EMAIL as "Contact" from T': ["Contact"],
        "select id, upper(email), name from t": ["upper"],
        "select id, upper as x from (select id, upper(email) from t) s": ["x"],
        "select id, (select max(email) from t) as m from plain": ["m"],
        "select id, row_to_json(t) as j from t": ["j"],
        "select id, to_jsonb(x.*) as j from t x": ["j"],
        "select id, doc->>'email' as a, doc#>>'{x,email}' as b from t": ["a", "b"],
        "select id, note from plain union select id, email from t": ["note"],
        "select * from t union all select * from u": ["name"],
        "with c(a, b) as (select id, email from t) select * from c": ["b"],
        "with c as (select email as a from t), d as (select a as b from c) select * from d": ["b"],
        "select * from t as x(a, b, c)": ["c"],
        "select id, e from t, lateral (select email as e) l": ["e"],
        "select * from outer_view": ["b"],
        "select id, p from t, unnest(string_to_array(email, '@')) p": "any",
        "select id, v from t, lateral (values (email)) x(v)": "any",
    }
    assert {query: traced(postgres_url, query) for query in expected} == expected
    assert [traced(postgres_url, view=name) for name in ("outer_view", "safe")] == [["b"], []]


def test_a_mysql_view_is_followed(mysql_url, traced):
    with mysql.connect(mysql_url) as connection, connection.cursor() as cursor:
        cursor.execute("CREATE TABLE t (id int, Email text)")
        cursor.execute("CREATE VIEW v (id, contact) AS SELECT id, Email FROM t")
    assert traced(mysql_url, view="v") == ["contact"]
    assert traced(mysql_url, "select id, concat(contact, '!') `a b` from v") == ["a b"]


def test_a_view_is_refused_only_if_it_renames(refusal, write, setu_, sql):
    sql(
        "in.db",
        "CREATE VIEW v (id, email, contact) AS SELECT id, email, email FROM people",
        "CREATE VIEW safe AS SELECT * FROM people",
    )
    assert f"contact {MADE}" in refusal("v", {})
    write(streams={"safe": {}}, policy={"sensitive": EMAIL})
    setu_("run p.yaml")
    assert sql("out.db", "SELECT DISTINCT email FROM safe") == [("***",)]


LOOKUP = {"source": "sqlite:///in.db", "key": ["id"]}


@pytest.mark.parametrize(
    "steps",
    [
        [{"lookup": LOOKUP | {"stream": "people", "columns": {"contact": "email"}}}],
        [{"lookup": LOOKUP | {"query": "select id, email as contact from people"}}],
        [
            {"select": {"columns": ["id"]}},
            {"lookup": LOOKUP | {"stream": "people", "columns": ["email"]}},
            {"compute": {"columns": {"contact": "upper(email)"}}},
        ],
        [{"jsonextract": {"column": "doc", "columns": {"contact": "$.Email"}}}],
    ],
    ids=["lookup", "its query", "computed from a lookup", "jsonextract"],
)
def test_a_step_that_brings_the_value_in_under_another_name_is_refused(refusal, sql, steps):
    sql("in.db", "ALTER TABLE people ADD doc TEXT", "UPDATE people SET doc = '{}'")
    assert f"contact {MADE}" in refusal("people", {"steps": steps})


def test_a_member_of_a_struct_is_refused_whole_or_flattened(refusal):
    row = {"email": "a@example.org", "who": {"city": "Pune", "Email": "a@example.org"}}
    pq.write_table(pa.Table.from_pylist([row]), "a.parquet")
    assert "who has Email inside it" in refusal("a", {}, source="a.parquet")
    said = refusal("a", {"steps": [{"flatten": {}}]}, source="a.parquet")
    assert f"who_Email {MADE}" in said
    assert "who_city" not in said


def test_a_member_of_a_json_value_stops_the_run(refusal, write, setu_, sql):
    sql("in.db", "ALTER TABLE people ADD doc TEXT")
    sql("in.db", "UPDATE people SET doc = json_object('email', NULL, 'kind', 'email')")
    write(policy={"sensitive": EMAIL}, destination="sqlite:///harmless.db")
    setu_("run p.yaml")
    sql("in.db", "UPDATE people SET doc = json_object('x', json_object('EMAIL', email))")
    assert "doc has email inside it" in refusal("people", {}, code=1)


def test_a_field_outside_the_sample_does_not_travel_in_a_whole_document(mongodb_url, write, setu_):
    with pymongo.MongoClient(mongodb_url) as client:
        database = client.get_default_database()
        database.first.insert_one({"email": "a@example.org"})
        database.late.insert_many(
            {"_id": n} | ({"email": "a@example.org"} if n == 5 else {}) for n in range(10)
        )
        keys = {"source": {"url": mongodb_url, "sample_documents": 1}, "prefix": "copy_"}
        keys |= {"streams": {"first": {}, "late": {}}, "policy": {"sensitive": EMAIL}}
        write(destination=mongodb_url, **keys)
        assert "sample_documents" in setu_("run p.yaml", 1)
        assert "example" not in json.dumps(list(database.copy_late.find()))
        write(destination="sqlite:///out.db", **keys)
        setu_("run p.yaml")
        assert b"example" not in Path("out.db").read_bytes()

    query = 'first.aggregate([{"$set": {"contact": "$email"}}])'
    write(source=mongodb_url, streams={"q": {"query": query}}, policy={"sensitive": EMAIL})
    assert "to each of _id, contact" in setu_("run p.yaml", 2)


@pytest.mark.parametrize("kind", ["TEXT", "JSON"])
@pytest.mark.parametrize("columns", ["id, doc", "id, email, doc"])
def test_a_member_of_a_dropped_json_value_is_hidden_wherever_rows_show(
    write, setu_, sql, kind, columns
):
    sql(
        "in.db",
        f"ALTER TABLE people ADD doc {kind}",
        "UPDATE people SET doc = json_object('Email', email)",
        f"CREATE TABLE notes (id INTEGER, email TEXT, doc {kind})",
        "INSERT INTO notes VALUES (1, 'x', '{\"Email\": \"a@example.org\"}')",
        "INSERT INTO notes VALUES (2, 'x', '{\"Email\": \"b@example.org\"}')",
        *([] if "email" in columns else ["ALTER TABLE notes DROP email"]),
    )
    steps = [
        {"validate": {"required": ["doc"], "checks": ["id > 1"]}},
        {"select": {"drop": ["doc"]}},
    ]
    streams = {name: {"steps": steps} for name in ("people", "notes")}
    write(streams=streams, policy={"sensitive": EMAIL}, record_lineage=True)
    shown = setu_("preview p.yaml") + setu_("run p.yaml")
    rejects = json.dumps(setu_("rejects list p.yaml --json"))
    traces = json.dumps(setu_("lineage p.yaml --row id=2 --json"))
    assert '"doc": "***"' in rejects
    assert '"doc": "***"' in traces
    assert "example" not in shown + rejects + traces


@pytest.mark.parametrize("reloaded", [False, True])
def test_a_reject_with_a_hidden_json_value_lands_whole_and_once(write, setu_, sql, reloaded):
    sql(
        "in.db",
        "CREATE TABLE notes (id INTEGER, doc TEXT)",
        "INSERT INTO notes VALUES (1, '{\"email\": \"a@example.org\"}'), (2, '{}')",
    )

    def pipeline(check):
        sized = {"compute": {"columns": {"size": "length(doc)"}}}
        steps = [{"validate": {"checks": [check]}}, sized, {"select": {"drop": ["doc"]}}]
        write(streams={"people": {}, "notes": {"steps": steps}}, policy={"sensitive": EMAIL})

    pipeline("id > 1")
    setu_("run p.yaml")
    assert "example" not in json.dumps(setu_("rejects list p.yaml --json"))
    pipeline("id > 0")
    if reloaded:
        sql("out.db", "DELETE FROM notes", "DELETE FROM people")
        setu_("run p.yaml")
    setu_("rejects replay p.yaml")
    assert sql("out.db", "SELECT id, size FROM notes ORDER BY id") == [(1, 26), (2, 2)]


def test_a_policy_masks_members_of_nested_tables(write, setu_, sql):
    first = {"id": 0, "buyer": {"email": "a@example.org"}, "bank": {"iban": {"n": "example"}}}
    late = {"id": -1, "to": [{"Email": "b@example.org", "n": 1}]}
    lines = [*({**first, "id": n} for n in range(1001)), late]
    Path("o.jsonl").write_text("\n".join(map(json.dumps, lines)))
    keys = {"source": "o.jsonl", "policy": {"sensitive": EMAIL | {"bank": "redact"}}}
    write(streams={"o": {"nested": "tables", "key": "id", "mode": "overwrite"}}, **keys)
    setu_("run p.yaml")
    assert sql("out.db", "SELECT * FROM o WHERE id = 1") == [(1, "***", "***")]
    assert sql("out.db", "SELECT Email, n FROM o__to") == [("***", 1)]
    kept = {"nested": "tables", "key": "id", "keep_json": "to", "mode": "overwrite"}
    write(streams={"o": kept}, **keys)
    assert "to has email inside it" in setu_("run p.yaml", 1)
    assert b"example" not in Path("out.db").read_bytes()
