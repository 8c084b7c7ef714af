from itertools import count
from types import SimpleNamespace

import pytest

import setu
import setu_migrate
from setu_migrate import stages
from setu_pipelines import Definition, RunRequest, Workspace, build

SHOP = """
CREATE TABLE users (id serial PRIMARY KEY, email text UNIQUE, edits int NOT NULL DEFAULT 0);
CREATE TABLE orders (id serial PRIMARY KEY, uid int REFERENCES users ON DELETE CASCADE);
CREATE TABLE log (uid int REFERENCES users ON DELETE CASCADE);
CREATE VIEW emails AS SELECT email FROM users;
CREATE FUNCTION edited() RETURNS trigger LANGUAGE plpgsql
    AS 'BEGIN NEW.edits = OLD.edits + 100; RETURN NEW; END';
CREATE TRIGGER edited BEFORE UPDATE ON users FOR EACH ROW EXECUTE FUNCTION edited();
INSERT INTO users (email) VALUES ('a'), ('b');
INSERT INTO orders (uid) VALUES (1), (2);
INSERT INTO log VALUES (1), (2), (2);
"""
SLOTS = "SELECT count(*) FROM pg_replication_slots WHERE database = current_database()"
TRIGGERS = "SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal"
FOREIGN_KEYS = "SELECT count(*) FROM pg_constraint WHERE contype = 'f' AND convalidated"


@pytest.fixture
def new_pair(new_postgres, as_owner, sql):
    def pair():
        source, target = as_owner(new_postgres(), "REPLICATION"), as_owner(new_postgres())
        sql(source, SHOP)
        return SimpleNamespace(source=source, target=target, command=f"migrate {source} {target}")

    return pair


@pytest.fixture
def pair(new_pair):
    return new_pair()


def assert_finished(sql, pair):
    for table in "users", "orders", "log", "emails":
        query = f"SELECT * FROM {table} ORDER BY 1"
        assert sql(pair.target, query) == sql(pair.source, query)
    for query in "INSERT INTO users DEFAULT VALUES RETURNING id", TRIGGERS, FOREIGN_KEYS:
        assert sql(pair.target, query) == sql(pair.source, query)
    assert sql(pair.source, SLOTS) == [(0,)]


def test_it_catches_up_and_then_finishes(cli, sql, pair):
    assert "begin one with --live" in cli(f"{pair.command} --finish", 2).stderr
    assert cli(f"{pair.command} --live --json").json["status"] == "live"
    assert [sql(pair.target, each) for each in (TRIGGERS, FOREIGN_KEYS)] == [[(0,)], [(1,)]]
    assert "this migration is live" in cli(pair.command, 2).stderr
    sql(
        pair.source,
        "UPDATE users SET email = 'c' WHERE id = 2; DELETE FROM users WHERE id = 1",
        "INSERT INTO users (email) VALUES ('d'); SELECT setval('users_id_seq', 500)",
    )
    result = cli(f"{pair.command} --finish --json")
    assert (result.json["status"], len(result.json["removed"])) == ("equal", 2)
    assert "keeps its log" not in result.stderr
    assert "has been finished" in cli(f"{pair.command} --live", 2).stderr
    assert_finished(sql, pair)


def test_a_difference_keeps_the_capture(cli, sql, pair):
    cli(f"{pair.command} --live")
    sql(pair.target, "INSERT INTO orders VALUES (77, 2)")
    assert "the capture is kept" in cli(f"{pair.command} --finish", 1).stderr
    assert (sql(pair.source, SLOTS), sql(pair.target, TRIGGERS)) == ([(1,)], [(0,)])
    cli(f"verify {pair.source} {pair.target} --repair --settle-seconds 0")
    sql(pair.source, "DELETE FROM users WHERE id = 1")
    cli(f"{pair.command} --finish")
    assert_finished(sql, pair)


@pytest.mark.slow
def test_a_write_after_the_comparison_is_no_proof(cli, sql, pair, monkeypatch):
    def verify_and_write(*arguments):
        found = verify(*arguments)
        sql(pair.source, "INSERT INTO orders (uid) VALUES (1)")
        return found

    verify = stages.verify_pipeline
    cli(f"{pair.command} --live")
    with monkeypatch.context() as patch:
        patch.setattr(stages, "verify_pipeline", verify_and_write)
        assert "still being written" in cli(f"{pair.command} --finish", 1).stderr
    assert sql(pair.source, SLOTS) == [(1,)]


@pytest.mark.slow
def test_the_schema_may_change_while_it_is_live(cli, sql, pair):
    cli(f"{pair.command} --live")
    sql(
        pair.source,
        "ALTER TABLE users ADD plan text NOT NULL DEFAULT 'free'",
        "CREATE TABLE late (id int PRIMARY KEY REFERENCES users); INSERT INTO late VALUES (1)",
        "CREATE INDEX late_index ON orders (uid)",
    )
    cli(f"{pair.command} --finish")
    assert_finished(sql, pair)
    for query in (
        "SELECT * FROM late",
        "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' AND tablename !~ '^_setu'",
        "SELECT is_nullable, column_default FROM information_schema.columns"
        " WHERE column_name = 'plan'",
    ):
        assert sorted(sql(pair.target, query)) == sorted(sql(pair.source, query))


@pytest.mark.slow
def test_a_restart_leaves_one_capture(cli, sql, pair):
    cli(f"{pair.command} --live")
    cli(f"{pair.command} --live --restart --type users.edits=bigint")
    assert sql(pair.source, SLOTS) == [(1,)]
    cli(f"{pair.command} --restart")
    assert_finished(sql, pair)


@pytest.mark.slow
def test_finish_resumes_after_dying_at_any_step(cli, killed, sql, pair):
    cli(f"{pair.command} --live")
    for nth in count(1):
        if not killed(f"{pair.command} --finish", nth):
            break
        if sql(pair.source, SLOTS) == [(1,)]:
            sql(pair.source, "UPDATE users SET edits = 0")
    assert nth > 8
    assert_finished(sql, pair)


@pytest.mark.slow
def test_follow_applies_changes_until_it_is_stopped(sql, pair):
    def tell(line):
        if "following" in line:
            sql(pair.source, "INSERT INTO users (email) VALUES ('followed')")

    def observe(event):
        if isinstance(event, setu.Lag) and sql(pair.target, "SELECT 1 FROM users WHERE id = 3"):
            run.cancel.set()

    run = RunRequest(follow=True, observe=observe)
    data = {"source": pair.source, "destination": pair.target, "migrate": {"live": True}}
    with Workspace() as workspace:
        request = setu_migrate.MigrateRequest(run=run, tell=tell)
        pipeline = build(workspace, Definition(data=data))
        assert setu_migrate.migrate_pipeline(workspace, pipeline, request).status == "cancelled"
    assert sql(pair.target, "SELECT email FROM users WHERE id = 3") == [("followed",)]


def test_a_source_that_cannot_be_captured_is_refused_before_anything_is_made(
    cli, sql, new_postgres, as_owner
):
    source, target = as_owner(new_postgres()), new_postgres()
    sql(source, SHOP)
    assert "may not replicate" in cli(f"migrate {source} {target} --live", 2).stderr
    assert sql(target, "SELECT 1 FROM pg_tables WHERE schemaname = 'public'") == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("origin", "engine"), [("mysql", "mysql"), ("mysql", "sqlite"), ("postgres", "mysql")]
)
def test_other_engines_finish_equal(cli, query, as_owner, request, tmp_path, origin, engine):
    reads = "REPLICATION SLAVE, REPLICATION CLIENT, REFERENCES"
    new_source = request.getfixturevalue(f"new_{origin}")
    source = as_owner(new_source(), reads if origin == "mysql" else "REPLICATION")
    target = tmp_path / "out.db"
    if engine == "mysql":
        target = as_owner(request.getfixturevalue("new_mysql")(), "REFERENCES")
    number = "int AUTO_INCREMENT" if origin == "mysql" else "serial"
    refers = "uid int, FOREIGN KEY (uid) REFERENCES users (id) ON DELETE CASCADE"
    query(
        source,
        f"CREATE TABLE users (id {number} PRIMARY KEY, email varchar(9) UNIQUE)",
        f"CREATE TABLE orders (id {number} PRIMARY KEY, {refers})",
        f"CREATE TABLE log ({refers})",
        "INSERT INTO users (email) VALUES ('a'), ('b'), ('c')",
        *(f"INSERT INTO {name} (uid) VALUES (1), (2), (3)" for name in ("orders", "log")),
    )
    cli(f"migrate {source} {target} --live")
    query(source, "DELETE FROM users WHERE id = 3", "UPDATE users SET email = 'c' WHERE id = 1")
    assert cli(f"migrate {source} {target} --finish --json").json["status"] == "equal"
    assert query(target, "SELECT * FROM orders ORDER BY 1") == [(1, 1), (2, 2)]
    assert query(target, "SELECT * FROM log ORDER BY 1") == [(1,), (2,)]
    insert = "INSERT INTO users (email) VALUES ('d')"
    assert query(target, insert, "SELECT max(id) FROM users") == [(4,)]
