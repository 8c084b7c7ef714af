"""Between like databases, each engine's own account of the schema is the same."""

import re
import subprocess

import pytest
from pydantic import TypeAdapter

import setu
from setu_migrate import schema


def dump(database):
    if database.engine == "sqlite":
        return [
            sorted(database("SELECT name, sql FROM sqlite_master")),
            database("PRAGMA user_version"),
        ]
    if database.engine == "mysql":
        named = [(kind.split()[-1], name) for name, kind in database("SHOW FULL TABLES")]
        for kind in ("FUNCTION", "PROCEDURE"):
            named += [(kind, r[1]) for r in database(f"SHOW {kind} STATUS WHERE db = DATABASE()")]
        named += [("EVENT", row[1]) for row in database("SHOW EVENTS")]
        shown = [database(f"SHOW CREATE {k} `{name.replace('`', '``')}`") for k, name in named]
        shown.append([row[:5] + row[6:7] for row in database("SHOW TRIGGERS")])
        lines = re.sub(r"DEFINER=`\S+|;", "", repr(shown)).split("\\n")
        return sorted(line.rstrip(",") for line in lines)
    from testbed.postgres import bin_folder

    command = [bin_folder() / "pg_dump", "--schema-only", "--no-owner", "--no-acl"]
    text = subprocess.check_output([*command, database.admin_url], text=True)
    return [line for line in text.splitlines() if not line.startswith(("--", "\\"))]


def test_postgres_comes_out_as_pg_dump_shows_it(database):
    source, target = database("postgres").load("everything"), database("postgres")
    assert {kind for kind, _ in source.make(target)} == {"grant"}
    assert dump(target) == dump(source)
    assert target("SELECT nextval('invoices'), nextval('readings_id_seq')") == [(75, 4)]
    assert target("SELECT has_function_privilege('public', 'next_code(codes)', 'EXECUTE')") == [
        (False,)
    ]


def test_mysql_comes_out_as_it_shows_itself(database):
    source, target = database("mysql", admin=True), database("mysql", admin=True)
    assert source.load("everything").make(target) == {}
    assert dump(target) == dump(source)


def test_an_old_mysql_table_arrives(database):
    source, target = database("mysql"), database("mysql")
    source.script(
        "SET sql_mode = ''; CREATE TABLE Posts (site int, id int AUTO_INCREMENT,"
        " zero date NOT NULL, good date NOT NULL, PRIMARY KEY (site, id))"
        " ENGINE=MyISAM ROW_FORMAT=FIXED;"
        "INSERT INTO Posts VALUES (1, 1, '0000-00-00', '2020-01-01')"
    )
    report = source.migrate(target, "--source-option", "zero_dates=null")
    assert "ENGINE=MyISAM" in report["left_out"][0]["original"]
    assert target("SELECT id, zero FROM Posts") == [(1, None)]
    assert "cannot be null" in target.refuses("UPDATE Posts SET good = NULL")


def test_sqlite_values_keep_their_storage_class_unless_given_a_type(database):
    source, target, typed = database("sqlite"), database("sqlite"), database("sqlite")
    source.script("CREATE TABLE t (n INT, v); INSERT INTO t VALUES (1, 1), ('x', '1')")
    assert source.migrate(target)["rows_written"] == 2
    assert target("SELECT n, v FROM t") == [(1, 1), ("x", "1")]
    source.migrate(typed, "--type", "t.v=TEXT")
    assert typed("SELECT n, v FROM t") == [(1, "1"), ("x", "1")]


def test_sqlite_keeps_each_value_as_it_is_stored(database):
    source, target = database("sqlite"), database("sqlite")
    source.script(
        """
        CREATE TABLE times (id INTEGER PRIMARY KEY, js DATETIME, orm DATETIME, t TIME);
        INSERT INTO times VALUES
            (1, '2020-01-01T10:00:00.000Z', '2020-01-01 10:00:00.000000', '10:00'),
            (2, '2020-01-01T10:00:00+02:00', '2020-01-01', NULL);
        CREATE TABLE loose (k TEXT PRIMARY KEY, v, bound TEXT) WITHOUT ROWID;
        INSERT INTO loose VALUES ('a', 1, x'6162'), ('b', 'x', 'c'), ('c', 1.5, NULL);
        CREATE TABLE numbers (n);
        INSERT INTO numbers VALUES (1), (2.0);
        CREATE TABLE gaps (what TEXT, time INTEGER REFERENCES times ON DELETE CASCADE);
        INSERT INTO gaps (rowid, what, time) VALUES (7, 'seventh', 1);
        PRAGMA foreign_keys = off;
        CREATE TABLE orphans (id INTEGER PRIMARY KEY, time INTEGER REFERENCES times);
        CREATE TABLE theirs (orphan INTEGER REFERENCES orphans);
        INSERT INTO orphans VALUES (1, 99);
        INSERT INTO theirs VALUES (1);
        """
    )
    source.migrate(target)
    for query in (
        "SELECT * FROM times",
        "SELECT * FROM loose",
        "SELECT n, typeof(n) FROM numbers",
        "SELECT rowid, * FROM gaps",
        "SELECT * FROM orphans, theirs",
    ):
        assert target(query) == source(query)


def test_sqlite_keeps_its_statements(database):
    source, target = database("sqlite").load("everything"), database("sqlite")
    assert source.make(target) == {}
    assert dump(target) == dump(source)


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["postgres", "mysql", "sqlite"])
def test_a_stored_plan_can_be_repeated_and_undone(database, engine):
    source, target = (
        database(engine, admin=engine == "mysql"),
        database(engine, admin=engine == "mysql"),
    )
    empty, plan = dump(target), source.load("everything").plan(target)
    stored = TypeAdapter(schema.Plan)
    assert stored.validate_json(stored.dump_json(plan)) == plan
    steps = [*plan.before, *plan.after, *plan.last]
    for at, step in enumerate(steps):
        assert {*step.needs} <= {each.name for each in steps[:at]}
        assert schema.apply_step(plan, step, target.connection) is None
        assert schema.step_exists(step, target.connection) == bool(step.exists), step.name
        assert schema.apply_step(plan, step, target.connection) is None
    assert len({step.name for step in steps}) == len(steps)
    for step in reversed(steps):
        schema.drop_step(plan, step, target.connection)
    kept = {step.kind for step in steps if schema.step_exists(step, target.connection)}
    assert kept == ({"schema", "extension"} if engine == "postgres" else set())
    assert engine != "mysql" or dump(target) == empty


@pytest.mark.parametrize("engine", ["postgres", "mysql", "sqlite"])
def test_a_type_is_overridden_with_the_columns_that_refer_to_it(database, engine):
    source, target = database(engine), database(engine)
    source.script(
        "CREATE TABLE a (code varchar(5) NOT NULL PRIMARY KEY, n smallint DEFAULT 3);"
        "CREATE TABLE b (a varchar(5), FOREIGN KEY (a) REFERENCES a (code));"
    )
    source.make(target, {"a.code": "varchar(9)", "smallint": "bigint"})
    made = schema.read_schema(engine, target.connection)
    declared = [
        c.declared.replace("character varying", "varchar") for t in made.tables for c in t.columns
    ]
    assert sorted(declared) == ["bigint", "varchar(9)", "varchar(9)"]
    target("INSERT INTO a (code) VALUES ('123456789')")
    assert target("SELECT n FROM a") == [(3,)]


@pytest.mark.parametrize(
    ("types", "message"),
    [
        ({"a.cod": "text"}, "no column or type 'a.cod'; did you mean 'a.code'"),
        ({"a.code": "text); DROP TABLE a; --"}, "is not the name of a type"),
        ({"a.code": "text, more int"}, "is not the name of a type"),
        ({"a.code": "numeric(3"}, "is not the name of a type"),
        ({"a.code": ""}, "is not the name of a type"),
    ],
)
def test_a_bad_override_is_refused(database, types, message):
    with pytest.raises(setu.ConfigError, match=message):
        database("sqlite").script("CREATE TABLE a (code TEXT)").plan(database("sqlite"), types)


@pytest.mark.parametrize("engine", ["postgres", "mysql", "sqlite"])
def test_what_needs_an_unchosen_table_is_listed(database, engine):
    source = database(engine).script(
        "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE _setu_own (id int PRIMARY KEY);"
        "CREATE TABLE b (a int, CONSTRAINT to_a FOREIGN KEY (a) REFERENCES a (id));"
        "CREATE VIEW v AS SELECT id FROM a; CREATE VIEW w AS SELECT * FROM v;"
        "CREATE VIEW x AS SELECT a FROM b"
    )
    target = database("postgres")
    left_out = source.make(target, wanted=lambda name: name.name != "a")
    lacking = {
        name.removeprefix("public.") for (_, name), e in left_out.items() if "needs" in e.reason
    }
    assert lacking == {"b.to_a", "v", "w"}
    made = (
        "SELECT table_name FROM information_schema.tables WHERE table_schema = 'public' ORDER BY 1"
    )
    assert target(made) == [("b",), ("x",)]


def test_what_a_mysql_user_cannot_see_or_make_is_said_first(database, as_owner):
    source, target = database("mysql").load("shop", admin=True), database("mysql")
    left_out = {(each.kind, each.name): each for each in source.plan(target).left_out}
    assert "log_bin_trust_function_creators" in left_out["trigger", "logged"].reason
    assert "CALL log_ticket(NEW.title)" in left_out["trigger", "logged"].original
    assert "SHOW_ROUTINE" in left_out["procedure", "log_ticket"].reason
    blind = source.as_user(as_owner(source.admin_url)).plan(target).left_out
    assert {each.kind for each in blind} == {"view", "trigger", "event", "routine", "grant"}
    with pytest.raises(setu.ConfigError, match="grant it REFERENCES"):
        source.plan(target.as_user(as_owner(target.admin_url)))


def test_what_a_postgres_user_cannot_make_is_listed(database):
    source, target = database("postgres"), database("postgres")
    source.script(
        "CREATE TABLE t (id serial); SELECT setval('t_id_seq', 50); GRANT SELECT ON t TO PUBLIC;"
        "CREATE EXTENSION pg_buffercache; CREATE PUBLICATION news FOR TABLE t",
        admin=True,
    )
    left_out = source.make(target)
    assert "permission denied" in left_out["extension", "pg_buffercache"].reason
    assert left_out["publication", "news"].original == "CREATE PUBLICATION news FOR TABLE public.t"
    assert (
        left_out["grant", "PUBLIC on public.t"].original
        == "GRANT SELECT ON TABLE public.t TO PUBLIC"
    )
    assert "grant SELECT" in left_out["next value", "public.t_id_seq"].reason
