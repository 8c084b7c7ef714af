"""Leaving streams out, tables that cannot be read, and tables that inherit from others."""

import pytest

NAMES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE '%setu%' ORDER BY 1"


@pytest.fixture
def tables(folder, sql):
    sql("in.db", *(f"CREATE TABLE {n} AS SELECT 1 AS id, 2 AS v" for n in ("a", "log_1", "log_2")))


@pytest.mark.parametrize(
    ("flags", "copied"),
    [
        ("--stream '!log_*'", ["a"]),
        ("--stream '!log_1' --stream 'log*'", ["log_2"]),
        ("--stream '!a' --stream '!none_*'", ["log_1", "log_2"]),
    ],
)
def test_a_stream_is_left_out_and_the_others_keep_their_settings(tables, cli, sql, flags, copied):
    cli(f"copy in.db out.db --select id {flags}")
    assert sql("out.db", NAMES) == [(name,) for name in copied]
    assert sql("out.db", f"SELECT * FROM {copied[0]}") == [(1,)]
    cli(f"verify in.db out.db --select id {flags}")


def test_a_misspelt_name_to_leave_out_stops_the_copy(tables, cli):
    assert "no stream matches 'log_l'" in cli("copy in.db out.db --stream '!log_l'", 2).output


def test_a_document_leaves_streams_out(tables, cli, write, sql):
    write("p.yaml", "source: in.db\ndestination: out.db\nstreams: ['*', '!log_1']")
    cli("run p.yaml")
    assert sql("out.db", NAMES) == [("a",), ("log_2",)]
    streams = cli("verify p.yaml --stream '!a' --json").json["streams"]
    assert [each["stream"] for each in streams] == ["log_2"]
    cli("verify p.yaml --stream log_1", 2)


def test_what_the_user_may_not_read_is_named_before_any_row_moves(
    cli, sql, folder, postgres_url, as_owner
):
    user = as_owner(postgres_url)
    sql(user, "CREATE TABLE own AS SELECT 1 AS id")
    sql(postgres_url, "CREATE SCHEMA hr; CREATE TABLE hr.pay (id int); CREATE TABLE other (id int)")
    said = " ".join(cli(f"copy {user} out.db", 2).output.split())
    assert "hr.pay: this user may not use its schema; run GRANT USAGE ON SCHEMA hr TO" in said
    assert "public.other: this user may not read it; run GRANT SELECT ON public.other TO" in said
    assert not (folder / "out.db").exists()
    flags = "--stream '!hr.*'", "--stream '!public.other'"
    assert all(flag in said for flag in flags)
    cli(f"copy {user} out.db {' '.join(flags)}")
    assert sql("out.db", NAMES) == [("own",)]


def test_capture_names_a_schema_that_the_user_may_not_use(cli, sql, postgres_url, as_owner):
    user = as_owner(postgres_url, "REPLICATION")
    [(name,)] = sql(user, "SELECT current_user")
    table = f"CREATE TABLE hr.pay (id int PRIMARY KEY); ALTER TABLE hr.pay OWNER TO {name}"
    sql(postgres_url, "CREATE SCHEMA hr", table)
    assert "GRANT USAGE ON SCHEMA hr" in " ".join(
        cli(f"copy {user} out.db --cdc", 2).output.split()
    )


@pytest.fixture
def family(postgres_url, sql):
    sql(
        postgres_url,
        "CREATE TABLE parent (id int PRIMARY KEY, born text); INSERT INTO parent VALUES (1, 'p')",
        "CREATE TABLE a (more int) INHERITS (parent); INSERT INTO a VALUES (1, 'a')",
        "CREATE TABLE aa () INHERITS (a); INSERT INTO aa VALUES (2, 'aa')",
        "CREATE TABLE b () INHERITS (parent); INSERT INTO b VALUES (3, 'b')",
    )
    return postgres_url


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--stream parent", {"parent": "a aa b p"}),
        ("", {"parent": "p", "a": "a", "aa": "aa", "b": "b"}),
        ("--stream parent --stream a", {"parent": "b p", "a": "a aa"}),
        ("--stream parent --stream '!b'", {"parent": "a aa p"}),
    ],
)
def test_a_parent_has_the_rows_of_the_children_that_are_not_copied(
    family, cli, sql, flags, expected
):
    cli(f"copy {family} out.db {flags}")
    born = "SELECT born FROM {} ORDER BY 1"
    assert expected == {
        name: " ".join(each for (each,) in sql("out.db", born.format(name)))
        for (name,) in sql("out.db", NAMES)
    }
    cli(f"verify {family} out.db {flags}")


def test_one_stream_of_a_pipeline_has_the_rows_that_it_has_among_the_others(family, cli, write):
    write("p.yaml", f"source: {family}\ndestination: out.db")
    cli("run p.yaml")
    assert cli("verify p.yaml --stream parent --json").json["streams"][0]["rows_source"] == 1


def test_capture_of_a_parent_alone_names_its_children(family, cli):
    said = " ".join(cli(f"copy {family} out.db --stream parent --cdc", 2).output.split())
    assert "tables that inherit from it, such as public.a" in said
