import os
import threading
from itertools import count
from pathlib import Path

import pytest

import setu
import setu_migrate
from setu_migrate import ddl, stages
from setu_pipelines import Definition, RunRequest, Workspace, build

pytestmark = pytest.mark.usefixtures("shop")

OBJECTS = "SELECT type, name FROM sqlite_master WHERE tbl_name NOT GLOB '_setu_*' ORDER BY 2"
TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1"


@pytest.fixture
def new_destination(request, as_owner):
    def new(engine):
        grants = "REFERENCES, CREATE VIEW" if engine == "mysql" else ""
        return as_owner(request.getfixturevalue(f"new_{engine}")(), grants)

    return new


def assert_usable(query, place):
    assert query(place, "SELECT * FROM orders ORDER BY 1") == [(1, 1, 5), (2, 2, 50), (3, 2, 500)]
    assert query(place, "SELECT * FROM log") == [("opened",), ("opened",)]
    assert query(place, "SELECT * FROM large ORDER BY 1") == [(2,), (3,)]
    insert = "INSERT INTO users (email) VALUES ('new')"
    assert query(place, insert, "SELECT max(id) FROM users") == [(10,)]
    with pytest.raises(Exception, match="(?i)unique|duplicate"):
        query(place, insert)


def test_a_database_arrives_whole_and_its_trigger_has_not_fired(cli, query):
    report = cli("migrate in.db out.db --json").json
    assert (report["status"], report["rows_written"], report["left_out"]) == ("equal", 7, [])
    assert report["verification"]["rows_source"] == 7
    assert query("out.db", OBJECTS) == query("in.db", OBJECTS)
    assert_usable(query, "out.db")


@pytest.mark.parametrize("engine", ["postgres", pytest.param("mysql", marks=pytest.mark.slow)])
def test_what_is_left_out_is_told_before_the_start_and_at_the_end(
    cli, query, new_destination, engine
):
    url = new_destination(engine)
    result = cli(f"migrate in.db {url} --json")
    [left_out] = result.json["left_out"]
    assert left_out["kind"] == "trigger"
    before, _, after = result.stderr.partition("rows written")
    assert "INSERT INTO log VALUES ('order')" in before
    assert "INSERT INTO log VALUES ('order')" in after
    assert_usable(query, url)


def test_a_dry_run_prints_the_ddl_and_creates_nothing(cli, query, postgres_url):
    script = cli(f"migrate in.db {postgres_url} --dry-run").stdout
    assert query(postgres_url, TABLES) == []
    query(postgres_url, script)
    assert query(postgres_url, TABLES) == [("log",), ("orders",), ("users",)]
    cli("migrate in.db out.db --dry-run")
    assert os.listdir() == ["in.db"]


def test_a_table_of_the_same_name_is_refused_before_anything_is_made(cli, query):
    query("out.db", "CREATE TABLE orders (mine TEXT)")
    for flags in "", "--restart", "--dry-run":
        assert "already has table orders" in cli(f"migrate in.db out.db {flags}", 2).stderr
    assert query("out.db", "SELECT name FROM sqlite_master") == [("orders",)]


def test_a_table_that_another_has_filled_since_an_early_kill_is_not_taken_over(cli, killed, query):
    assert killed("migrate in.db out.db", 1)
    query("out.db", "CREATE TABLE orders (mine TEXT)", "INSERT INTO orders VALUES ('x')")
    assert "already has table orders" in cli("migrate in.db out.db --restart", 2).stderr


def test_tables_are_chosen_as_for_a_copy(cli, query):
    assert cli("migrate in.db out.db --stream 'us*' --json").json["tables"] == ["users"]
    assert cli("migrate in.db out.db --stream log --json").json["tables"] == ["log"]
    assert "did you mean 'orders'" in cli("migrate in.db out.db --stream ordrs", 2).stderr
    assert "already has" in cli("migrate in.db out.db", 2).stderr
    report = cli("migrate in.db rest.db --stream '!log' --json").json
    assert sorted(report["tables"]) == ["orders", "users"]
    assert query("rest.db", "SELECT count(*) FROM large") == [(2,)]


@pytest.mark.parametrize(
    "engine",
    ["sqlite", *(pytest.param(name, marks=pytest.mark.slow) for name in ("postgres", "mysql"))],
)
def test_it_resumes_from_an_empty_home_after_dying_at_any_step(
    cli, killed, query, new_destination, engine
):
    for nth in count(1):
        place = f"{nth}.db" if engine == "sqlite" else new_destination(engine)
        if not killed(f"migrate in.db {place}", nth):
            break
        assert cli(f"migrate in.db {place} --json").json["status"] == "equal"
        assert_usable(query, place)
    assert nth > 9


def test_a_finished_migration_is_only_verified_and_never_dropped(cli, query):
    cli("migrate in.db out.db")
    assert cli("migrate in.db out.db --json").json["rows_written"] == 0
    query("out.db", "INSERT INTO users (email) VALUES ('live')")
    assert "extra" in cli("migrate in.db out.db", 1).stderr
    assert "may be using its tables" in cli("migrate in.db out.db --restart", 2).stderr
    assert query("out.db", "SELECT count(*) FROM users") == [(3,)]


def test_it_begins_again_once_its_tables_have_been_dropped(cli, query):
    cli("migrate in.db out.db")
    query("out.db", *(f"DROP TABLE {name}" for name in ("orders", "users", "log")))
    assert cli("migrate in.db out.db --json").json["rows_written"] == 7
    assert_usable(query, "out.db")


def test_a_write_during_the_migration_is_a_difference_until_a_restart(cli, query, monkeypatch):
    def verify_after_a_write(*arguments):
        query("in.db", "UPDATE users SET age = 31 WHERE id = 1")
        return verify(*arguments)

    verify = stages.verify_pipeline
    monkeypatch.setattr(stages, "verify_pipeline", verify_after_a_write)
    for _ in range(2):
        result = cli("migrate in.db out.db --json", 1)
        assert (result.json["status"], result.json["verification"]["different"]) == ("different", 1)
        assert "age is '30', not '31'" in result.stderr
    cli("migrate in.db out.db --restart")
    assert query("out.db", "SELECT age FROM users WHERE id = 1") == [(31,)]


def test_a_row_that_does_not_fit_stops_it_and_a_wider_type_mends_that(cli, query, postgres_url):
    command = f"migrate in.db {postgres_url} --json"
    assert cli(f"{command} --type users.age=smallint", 3).json["rows_set_aside"] == 1
    assert "other types" in cli(f"{command} --type users.age=integer", 2).stderr
    assert cli(f"{command} --type users.age=integer --restart").json["status"] == "equal"
    assert_usable(query, postgres_url)


def test_a_table_of_which_no_row_fits_names_the_flags_that_help(cli, postgres_url):
    command = f"migrate in.db {postgres_url} --stream log --type log.what=integer"
    assert "give --type TABLE.COLUMN=TYPE and --restart" in cli(command, 1).stderr


def test_a_key_that_the_rows_break_is_named(cli, killed, query, postgres_url):
    assert killed(f"migrate in.db {postgres_url}", 1)
    query("in.db", "UPDATE orders SET uid = 77 WHERE id = 1")
    report = cli(f"migrate in.db {postgres_url} --json", 1).json
    assert "cannot make foreign key" in report["error"]
    assert (report["status"], len(report["left_out"])) == ("failed", 1)


def test_a_table_that_the_source_gains_before_a_resume_is_carried(cli, killed, query):
    assert killed("migrate in.db out.db", 9)
    query("in.db", "CREATE TABLE late (id INTEGER PRIMARY KEY)", "INSERT INTO late VALUES (4)")
    cli("migrate in.db out.db")
    assert query("out.db", "SELECT * FROM late") == [(4,)]


def test_a_table_that_the_source_alters_before_a_resume_needs_a_restart(cli, killed, query):
    assert killed("migrate in.db out.db", 9)
    query("in.db", "ALTER TABLE users ADD note TEXT DEFAULT 'x'")
    assert "users has been altered" in cli("migrate in.db out.db", 2).stderr
    assert killed("migrate in.db out.db --restart", 7)
    cli("migrate in.db out.db")
    assert query("out.db", "SELECT note FROM users") == [("x",), ("x",)]


def test_a_second_migration_is_refused_while_one_runs(cli, monkeypatch):
    def verify_beside_another(*arguments):
        with pytest.raises(setu.AlreadyRunningError, match="migration .* already running"):
            setu_migrate.migrate("in.db", "out.db")
        return verify(*arguments)

    verify = stages.verify_pipeline
    monkeypatch.setattr(stages, "verify_pipeline", verify_beside_another)
    assert setu_migrate.migrate("in.db", "out.db").status == "equal"


def test_indexes_are_built_at_once_and_again_after_a_lost_connection(
    cli, query, postgres_url, monkeypatch
):
    both, met = threading.Barrier(2, timeout=60), set()

    def apply_step(plan, step, connection):
        if step.kind == "primary key" and step.name not in met:
            met.add(step.name)
            both.wait()
            connection.execute("SELECT pg_terminate_backend(pg_backend_pid())")
        return apply(plan, step, connection)

    apply = ddl.apply_step
    monkeypatch.setattr(ddl, "apply_step", apply_step)
    assert cli(f"migrate in.db {postgres_url}").stderr.count("trying again") == 2
    assert_usable(query, postgres_url)


def test_a_cancel_ends_an_index_that_is_being_built(cli, postgres_url, monkeypatch):
    request = setu_migrate.MigrateRequest(run=RunRequest())

    def apply_step(plan, step, connection):
        if step.kind == "index":
            connection.add_notice_handler(lambda notice: request.run.cancel.set())
            connection.execute("DO $$ BEGIN RAISE NOTICE 'begun'; PERFORM pg_sleep(600); END $$")
        return apply(plan, step, connection)

    apply = ddl.apply_step
    definition = Definition(data={"source": "in.db", "destination": postgres_url, "migrate": {}})
    with monkeypatch.context() as patch, Workspace() as workspace:
        patch.setattr(ddl, "apply_step", apply_step)
        result = setu_migrate.migrate_pipeline(workspace, build(workspace, definition), request)
    assert result.status == "cancelled"
    cli(f"migrate in.db {postgres_url}")


def test_zero_dates_become_null_only_when_asked(cli, query, mysql_url, postgres_url):
    query(
        mysql_url,
        "SET sql_mode = ''",
        "CREATE TABLE t (id int PRIMARY KEY, born date NOT NULL)",
        "INSERT INTO t VALUES (1, '0000-00-00')",
    )
    command = f"migrate {mysql_url} {postgres_url}"
    assert "no day, such as 0000-00-00, in born" in cli(command, 2).stderr
    assert query(postgres_url, TABLES) == []
    cli(f"{command} --source-option zero_dates=null")
    assert query(postgres_url, "SELECT * FROM t") == [(1, None)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("in.db out.csv", "`setu copy` moves the rows alone"),
        ("in.db in.db", "already has"),
        ("in.db out.db --live", "SQLite has no log of changes"),
        ("in.db out.db --follow", "--follow needs a live migration"),
        ("in.db out.db --destination-option checkpoints=local", "keeps its progress"),
        ("in.db out.db --type users.nope=text", "users.nope"),
        ("a b c", "give a source and a destination, or a pipeline"),
    ],
)
def test_a_wrong_command_changes_nothing(cli, arguments, message):
    before = Path("in.db").read_bytes()
    assert message in cli(f"migrate {arguments}", 2).stderr
    assert (os.listdir(), Path("in.db").read_bytes()) == (["in.db"], before)


def test_rows_that_break_a_key_which_sqlite_never_enforced_arrive(cli, query):
    query("in.db", "UPDATE orders SET uid = 77 WHERE id = 1")
    cli("migrate in.db out.db")
    assert query("out.db", "SELECT uid FROM orders WHERE id = 1") == [(77,)]
