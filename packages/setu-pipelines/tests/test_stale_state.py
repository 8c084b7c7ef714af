"""After an ordinary accident, a copy between real databases is right or stops."""

import secrets
import threading
from contextlib import closing

import psycopg
import pytest

import setu
from testbed import mysql

pytestmark = pytest.mark.slow

IDS = "SELECT count(*), count(DISTINCT id), min(id) FROM t"
MASKED = """
name: p
source: sqlite:///in.db
destination: sqlite:///out.db
streams:
  items:
    cursor: version
    steps: {steps}
"""
HASH = "[mask: {columns: {amount: hash}}]"


@pytest.fixture
def plain_user(postgres_server, sql):
    """Gives a database to a new user with no privilege, and returns that user's URL."""

    def hand_over(url):
        name, database = f"u{secrets.token_hex(6)}", url.rpartition("/")[2]
        sql(
            url,
            f"CREATE ROLE {name} LOGIN REPLICATION PASSWORD 'pass-word'",
            f"ALTER DATABASE {database} OWNER TO {name}",
        )
        return f"postgresql://{name}:pass-word@{url.rpartition('@')[2]}"

    return hand_over


@pytest.fixture
def pair(new_postgres, plain_user, sql):
    source, target = plain_user(new_postgres()), plain_user(new_postgres())
    sql(
        source,
        "CREATE TABLE t (id int PRIMARY KEY, v int)",
        "INSERT INTO t SELECT n, n FROM generate_series(1, 300) n",
    )
    return source, target


def spellings(url):
    return url, url.replace("127.0.0.1", "localhost"), f"{url}?connect_timeout=9"


def stop_midway(source, target, **options):
    cancel, registry = threading.Event(), setu.Registry.discover()

    def observe(event):
        if isinstance(event, setu.Committed):
            cancel.set()

    with registry.source(source) as reading, registry.sink(target) as writing:
        settings = setu.Options(commit_seconds=0, max_rows_per_second=100, **options)
        stats = setu.copy(reading, writing, settings, setu.Host(observe=observe, cancel=cancel))
    assert stats.status == "cancelled"
    assert 0 < stats.rows_written < 300


def test_a_stopped_copy_whose_target_was_truncated_starts_again(cli, pair, sql):
    source, target = pair
    stop_midway(source, target)
    sql(target, "TRUNCATE t")
    cli(f"copy {source} {target}")
    assert sql(target, IDS) == [(300, 300, 1)]


@pytest.mark.parametrize("flags", ["--cursor id", "--cdc"])
def test_a_truncated_target_is_refilled_and_retention_is_no_alarm(cli, pair, sql, flags):
    source, target = pair
    command = f"copy {source} {target} {flags} --json"
    cli(command)
    sql(target, "TRUNCATE t")
    cli(command)
    assert sql(target, IDS) == [(300, 300, 1)]
    sql(target, "DELETE FROM t WHERE id <= 200")
    assert cli(command).json["rows_written"] == 0
    assert sql(target, IDS) == [(100, 100, 201)]


@pytest.mark.parametrize("flags", ["--cursor id", "--cdc"])
@pytest.mark.parametrize("mode", ["append", "scd2"])
def test_a_truncated_history_stops_the_run(cli, pair, sql, flags, mode):
    source, target = pair
    command = f"copy {source} {target} {flags} --mode {mode}"
    cli(command)
    sql(target, "TRUNCATE t")
    assert "--full-refresh" in cli(command, code=2).stderr
    cli(f"{command} --full-refresh")
    assert sql(target, "SELECT count(id), count(DISTINCT id) FROM t") == [(300, 300)]
    cli(command)


@pytest.mark.parametrize(
    "change", ["UPDATE t SET v = 0 WHERE id = 5", "DELETE FROM t WHERE id = 5"]
)
def test_a_replica_restored_from_an_older_copy_is_refilled(cli, pair, sql, change):
    source, target = pair
    cli(f"copy {source} {target} --cdc")
    sql(target, "CREATE TABLE dump AS TABLE t")
    sql(source, change)
    cli(f"copy {source} {target} --cdc")
    sql(target, "DELETE FROM t", "INSERT INTO t TABLE dump")
    cli(f"copy {source} {target} --cdc")
    assert sql(target, "TABLE t ORDER BY id") == sql(source, "TABLE t ORDER BY id")


@pytest.mark.parametrize("kind", ["sqlite", "mysql"])
def test_a_table_of_your_own_that_was_made_again_is_refilled(cli, items, sql, request, kind):
    target = "sqlite:///out.db" if kind == "sqlite" else request.getfixturevalue("mysql_url")

    def run(statement):
        if kind == "sqlite":
            return sql("out.db", statement)
        with closing(mysql.connect(target)) as connection, connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())

    for _ in range(2):
        run("DROP TABLE IF EXISTS items")
        run("CREATE TABLE items (id bigint PRIMARY KEY, amount bigint, version bigint)")
        cli(f"copy sqlite:///in.db {target} --cursor version")
        assert run("SELECT count(*) FROM items") == [(100,)]


def test_a_url_spelled_another_way_is_the_same_copy(cli, pair, sql):
    source, target = pair
    sql(source, "ALTER TABLE t DROP CONSTRAINT t_pkey")
    for here, there in zip(spellings(source), spellings(target), strict=True):
        cli(f"copy {here} {there} --cursor id --mode append")
    assert sql(target, IDS) == [(300, 300, 1)]


def test_a_url_spelled_another_way_keeps_its_one_slot(cli, pair, sql):
    source, target = pair
    slots = "SELECT count(*) FROM pg_replication_slots WHERE database = current_database()"
    for here, there in zip(spellings(source), spellings(target), strict=True):
        cli(f"copy {here} {there} --cdc --mode append")
    assert (sql(target, IDS), sql(source, slots)) == ([(300, 300, 1)], [(1,)])
    cli(f"cdc remove {spellings(source)[1]} {target}")
    assert sql(source, slots) == [(0,)]


def test_a_table_is_not_copied_onto_itself_under_any_spelling(cli, pair, items, mysql_url, folder):
    cli(f"copy sqlite:///in.db {mysql_url}")
    (folder / "link.db").symlink_to("in.db")
    for here, there in [
        spellings(pair[0])[1:],
        spellings(mysql_url)[:2],
        ("sqlite:///in.db", "sqlite:///link.db"),
    ]:
        assert "its own source" in cli(f"copy {here} {there} --mode append", code=2).stderr


def test_a_second_home_does_not_hash_with_another_key(cli, items, write, sql, monkeypatch, folder):
    monkeypatch.delenv("SETU_MASK_KEY", raising=False)
    write("p.yaml", MASKED.format(steps=HASH))
    cli("run p.yaml")
    sql("in.db", "INSERT INTO items VALUES (101, 1, 101)")
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("SETU_HOME", str(folder / "another"))
        assert "SETU_MASK_KEY" in cli("run p.yaml", code=2).stderr
    cli("run p.yaml")
    assert sql("out.db", "SELECT count(*), count(DISTINCT amount) FROM items") == [(101, 100)]


def test_a_mask_added_to_a_pipeline_that_has_run_asks_for_a_refresh(cli, items, write, sql):
    sql("in.db", "ALTER TABLE items ADD COLUMN email TEXT DEFAULT 'a@example.com'")
    write("p.yaml", MASKED.format(steps="[]"))
    cli("run p.yaml")
    write("p.yaml", MASKED.format(steps="[mask: {columns: {email: redact}}]"))
    assert "--full-refresh" in cli("run p.yaml", code=2).stderr
    cli("run p.yaml --full-refresh")
    assert sql("out.db", "SELECT DISTINCT email FROM items") == [("***",)]


@pytest.mark.parametrize("flags", ["", "--cursor id", "--cdc"])
def test_a_full_refresh_keeps_the_history_of_scd2(cli, pair, sql, flags):
    source, target = pair
    command = f"copy {source} {target} --mode scd2 {flags}"
    cli(command)
    sql(source, "UPDATE t SET v = 0 WHERE id = 1", "DELETE FROM t WHERE id = 2")
    cli(f"{command} --full-refresh")
    versions = "SELECT id, v, valid_to IS NULL FROM t WHERE id <= 3 ORDER BY id, valid_from"
    assert sql(target, versions) == [(1, 1, False), (1, 0, True), (2, 2, False), (3, 3, True)]


def test_a_user_who_may_not_ask_what_the_server_is_can_still_copy(
    cli, new_postgres, plain_user, sql
):
    source = new_postgres()
    sql(source, "REVOKE EXECUTE ON FUNCTION pg_control_system() FROM PUBLIC")
    source = plain_user(source)
    sql(source, "CREATE TABLE t AS SELECT 1 AS id")
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        sql(source, "SELECT pg_control_system()")
    for _ in range(2):
        cli(f"copy {source} sqlite:///out.db --cursor id")
    assert sql("out.db", IDS) == [(1, 1, 1)]


@pytest.mark.parametrize(
    ("mode", "query", "expected"),
    [
        ("scd2", "SELECT count(*), count(valid_to) FROM t", (300, 290)),
        (
            "append",
            "SELECT count(id), count(*) FILTER (WHERE _setu_op = 'truncate') FROM t",
            (310, 1),
        ),
    ],
)
def test_a_history_under_an_edited_filter_stops_until_a_refresh(
    cli, pair, sql, mode, query, expected
):
    source, target = pair
    command = f"copy {source} {target} --cdc --mode {mode}"
    cli(command)
    assert "another filter" in cli(f"{command} --where 'id <= 10'", code=2).stderr
    cli(f"{command} --where 'id <= 10' --full-refresh")
    assert sql(target, query) == [expected]
    slots = "SELECT count(*) FROM pg_replication_slots WHERE database = current_database()"
    assert sql(source, slots) == [(1,)]


@pytest.mark.parametrize("mode", ["append", "upsert"])
def test_a_target_truncated_during_its_load_does_not_end_well(cli, pair, sql, mode):
    (source, target), registry, pending = pair, setu.Registry.discover(), ["TRUNCATE t"]

    def observe(event):
        if isinstance(event, setu.Committed) and pending:
            sql(target, pending.pop())

    options = setu.Options(mode=mode, commit_seconds=0, batch_rows=100)
    with (
        registry.source(source) as reading,
        registry.sink(target) as writing,
        pytest.raises(setu.FatalError, match="lost rows while they were being loaded"),
    ):
        setu.copy(reading, writing, options, setu.Host(observe=observe))
    command = f"copy {source} {target} --mode {mode}"
    if mode == "append":
        assert "--full-refresh" in cli(command, code=2).stderr
        command += " --full-refresh"
    cli(command)
    assert sql(target, IDS) == [(300, 300, 1)]


def load_in_commits(source, target, observe=lambda event: None, **sink):
    registry = setu.Registry.discover()
    options = setu.Options(mode="append", commit_seconds=0, batch_rows=100)
    with registry.source(source) as reading, registry.sink(target, **sink) as writing:
        setu.copy(reading, writing, options, setu.Host(observe=observe))


@pytest.mark.parametrize("kind", ["postgres", "sqlite"])
def test_a_users_table_emptied_during_its_load_does_not_end_well(pair, sql, tmp_path, kind):
    (source, target), pending = pair, ["DELETE FROM t"]
    place = target if kind == "postgres" else tmp_path / "own.db"
    sql(place, "CREATE TABLE t (id integer PRIMARY KEY, v integer)")

    def observe(event):
        if isinstance(event, setu.Committed) and pending:
            sql(place, pending.pop())

    with pytest.raises(setu.FatalError, match="lost rows while they were being loaded"):
        load_in_commits(source, target if kind == "postgres" else f"sqlite:///{place}", observe)


def test_rows_that_a_trigger_sends_elsewhere_are_not_lost(pair, sql):
    source, target = pair
    sql(
        target,
        "CREATE TABLE t (id int, v int)",
        "CREATE TABLE elsewhere (LIKE t)",
        "CREATE FUNCTION divert() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN INSERT INTO elsewhere SELECT NEW.*; RETURN NULL; END'",
        "CREATE TRIGGER divert BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION divert()",
    )
    load_in_commits(source, target, triggers="trust")
    assert sql(target, "SELECT count(*) FROM elsewhere") == [(300,)]


@pytest.mark.parametrize("reads", ["", "query: SELECT * FROM t, "], ids=["table", "query"])
def test_the_remedy_for_one_stream_leaves_the_others_alone(cli, pair, sql, tmp_path, reads):
    (source, target), document = pair, tmp_path / "two.yaml"
    sql(source, "CREATE TABLE u (id int PRIMARY KEY)", "INSERT INTO u VALUES (1)")
    head = f"name: two\nsource: {source}\ndestination: {target}\n"
    head += "defaults: {cursor: id, mode: append}\nstreams:\n  u: {}\n"
    document.write_text(f"{head}  t: {{{reads}steps: []}}")
    cli(f"run {document}")
    sql(source, "INSERT INTO u VALUES (2)")
    document.write_text(f"{head}  t: {{{reads}steps: [compute: {{columns: {{w: v + 1}}}}]}}")
    remedy = cli(f"run {document}", code=2).stderr.split("`")[1]
    cli(f"{remedy.removeprefix('setu ')} {document}")
    cli(f"run {document}")
    assert sql(target, "SELECT id FROM u ORDER BY id") == [(1,), (2,)]


@pytest.mark.parametrize("flags", ["--cursor id", "--cdc"])
def test_a_target_that_lost_its_newest_half_is_refilled(cli, pair, sql, flags):
    source, target = pair
    cli(f"copy {source} {target} {flags}")
    sql(target, "DELETE FROM t WHERE id > 150")
    cli(f"copy {source} {target} {flags}")
    assert sql(target, IDS) == [(300, 300, 1)]


def test_setting_the_watermark_accepts_a_target_that_lost_rows(cli, pair, sql):
    source, target = pair
    copy = f"{source} {target} --cursor id --mode append"
    cli(f"copy {copy}")
    sql(target, "DELETE FROM t WHERE id > 290")
    cli(f"copy {copy}", code=2)
    cli(f"state set {source} {target} --stream t --watermark 300")
    cli(f"copy {copy}")
    sql(source, "INSERT INTO t VALUES (301, 0)")
    cli(f"copy {copy}")
    assert sql(target, IDS) == [(291, 291, 1)]


def test_a_dump_of_an_older_snapshot_is_not_taken_for_a_refreshed_log(cli, pair, sql):
    source, target = pair
    command = f"copy {source} {target} --cdc --mode append"
    sql(source, "ALTER TABLE t ADD price numeric DEFAULT 1.5")
    cli(command)
    sql(target, "CREATE TABLE dump AS TABLE t", "TRUNCATE t")
    sql(source, "UPDATE t SET price = 2.5")
    cli(f"{command} --full-refresh")
    sql(target, "TRUNCATE t", "INSERT INTO t TABLE dump")
    assert "--full-refresh" in cli(command, code=2).stderr
