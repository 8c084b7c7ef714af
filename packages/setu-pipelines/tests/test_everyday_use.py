"""Copies and mistakes that cross several packages, as a user meets them."""

import json

import pytest

WRITTEN = [("1.1", "yes", "31.01.2024", "1,000", 5), ("1.10", "no", "01.02.2024", "2.5", 6)]
CSV = 'version,flag,day,amount,n\n1.1,yes,31.01.2024,"1,000",5\n1.10,no,01.02.2024,2.5,6\n'
TABLE = "CREATE TABLE t (version TEXT, flag VARCHAR(5), DAY TEXT, amount TEXT, n INTEGER)"


def test_csv_values_reach_text_columns_as_written_and_verify(cli, write, sql):
    write("t.csv", CSV)
    sql("out.db", TABLE)
    cli("copy t.csv out.db --mode upsert --key version --select version,flag,day,amount,n")
    assert sql("out.db", "SELECT * FROM t ORDER BY n") == WRITTEN
    assert cli("verify t.csv out.db --key version --json").json["different"] == 0


@pytest.mark.parametrize("flags", ["", "--mode upsert --key n", "--new-files"])
def test_replayed_values_reach_text_columns_as_written(cli, write, sql, flags):
    write("t.csv", CSV.replace("1.10", "1.25"))
    refuse = (
        "CREATE TRIGGER no BEFORE INSERT ON t WHEN new.n = 5 BEGIN SELECT RAISE(ABORT, 'no'); END"
    )
    sql("out.db", TABLE.replace("INTEGER", "INTEGER PRIMARY KEY"), refuse)
    settled = "--source-option settle_seconds=0" * (flags == "--new-files")
    cli(f"copy 't*.csv' out.db --to t {flags} {settled}", 3)
    sql("out.db", "DROP TRIGGER no")
    cli("rejects replay")
    assert sql("out.db", "SELECT * FROM t WHERE n = 5") == WRITTEN[:1]


def test_an_option_or_a_step_keeps_a_column_typed_on_its_way_to_text(cli, write, sql):
    write("t.csv", CSV)
    sql("out.db", TABLE)
    cli("copy t.csv out.db --source-option date_format=%d.%m.%Y --where 'amount > 10'")
    assert sql("out.db", "SELECT * FROM t") == [("1.1", "yes", "2024-01-31", "1000.0", 5)]


@pytest.mark.parametrize(
    ("file", "columns", "rows"),
    [
        ("t.csv", "a TEXT", [(None,), ("x",), ("",), (" ",), (None,)]),
        ("t.csv", "a TEXT, b TEXT", [(" ", "\t"), ("x", "y"), (None, " ")]),
        ("t.xlsx", "a TEXT", [(None,), ("x",), ("",), (None,)]),
        ("t.xlsx", '"2023" INT, "2024" INT', [(None, None), (1, 2), (None, None)]),
    ],
)
def test_rows_that_look_blank_come_back_from_a_file(cli, sql, file, columns, rows):
    values = ", ".join(f"({', '.join(map(_literal, row))})" for row in rows)
    sql("in.db", f"CREATE TABLE t ({columns})", f"INSERT INTO t VALUES {values}")
    cli(f"copy in.db {file}")
    cli(f"verify in.db {file}")
    cli(f"copy {file} out.db")
    assert sql("out.db", "SELECT * FROM t") == rows


def _literal(value):
    return "NULL" if value is None else f"'{value}'"


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("run postgresql://me:hunter2@db/shop", "is a URL"),
        ("verify postgresql://me:hunter2@db/shop", "is a URL"),
        ("copy postgresql:/me:hunter2@db/shop out.db", "check the URL"),
        ("copy t.csv postgresql:/me:hunter2@db/shop/", "must start with postgresql://"),
        ("copy t.csv postgresql//me:hunter2@db/shop.csv", "must start with postgresql://"),
        ("copy t.csv s3:/bucket/t --destination-option format=csv", "must start with s3://"),
        ("copy t.csv me:hunter2@db/shop", "check the URL"),
        ("copy t.csv out", "end a folder with /"),
        ("copy t.csv u.csv out.db", "Put quotes around a pattern"),
        ("copy t.csv out.db --stream t,u", "--stream once for each"),
        ("""copy t.csv out.db --where 'flag = "yes"'""", "single quotes"),
        ("run p.yaml", "did you mean 'destination'"),
        ("copy t.csv out.db --where 'flag = fla'", "single quotes"),
        ("copy t.csv out.db --table t", "--stream"),
        ("sync t.csv out.db", "did you mean 'copy'"),
        ("copy t.csv ''", "the destination is empty"),
        ("verify t.csv", "take a source and a destination"),
    ],
)
def test_a_mistake_gets_its_next_step_and_shows_no_password(cli, write, line, advice):
    write("t.csv", CSV)
    write("p.yaml", "source: t.csv\ntarget: out.db")
    output = cli(line, code=2).output
    assert advice in output
    assert "hunter2" not in output


def test_a_folder_that_looks_like_a_mistyped_url_is_reached_as_advised(cli, write, folder):
    write("t.csv", "n\n1\n")
    assert "file:///PATH" in cli("copy t.csv old:/t.csv", code=2).output
    cli(f"copy t.csv file://{folder}/old:/t.csv")
    assert (folder / "old:/t.csv").read_text() == "n\n1\n"


@pytest.mark.parametrize("to", ["", "--to ITEMS"])
def test_a_table_is_not_copied_onto_itself(cli, items, sql, to):
    line = "copy in.db sqlite:///in.db --stream items --mode overwrite --where 'id < 5'"
    assert "is its own source" in cli(f"{line} {to}", code=2).output
    cli(f"{line} --to few")
    assert sql("in.db", "SELECT (SELECT count(*) FROM items), count(*) FROM few") == [(100, 4)]


def test_the_advice_for_a_time_without_a_zone_works(cli, write, sql):
    write("t.csv", "seen\n2024-01-01 10:00\n")
    sql("out.db", "CREATE TABLE t (seen TIMESTAMPTZ)")
    assert "timezone('UTC', seen)" in cli("copy t.csv out.db", code=1).output
    step = """compute: {columns: {seen: "timezone('UTC', seen)"}}"""
    write("p.yaml", f"source: t.csv\ndestination: out.db\ndefaults: {{steps: [{step}]}}")
    cli("run p.yaml")
    [(seen,)] = sql("out.db", "SELECT datetime(seen) FROM t")
    assert seen == "2024-01-01 10:00:00"


def test_sqlite_text_that_is_not_utf8_is_named_and_can_be_read_as_bytes(cli, sql):
    sql("in.db", "CREATE TABLE t (a TEXT)", "INSERT INTO t VALUES (CAST(x'ff' AS TEXT))")
    assert "a: the text is not valid UTF-8" in cli("copy in.db out.db", code=1).output
    cli("copy in.db out.db --query 'SELECT CAST(a AS BLOB) AS a FROM t'")
    assert sql("out.db", "SELECT a FROM query") == [(b"\xff",)]


def test_a_drop_folder_gets_advice_that_applies_to_it(cli, write, sql):
    flags = "'*.csv' out.db --to t --new-files --source-option settle_seconds=0"
    write("a.csv", "")
    said = cli(f"copy {flags}", 3).output
    assert "1 file set aside" in said
    assert "already finished" not in said
    write("a.csv", "id\n1\n")
    cli(f"copy {flags}")
    sql("out.db", "INSERT INTO t VALUES (2)")
    assert "with --full-refresh" in cli(f"verify {flags}", 1).output


def test_records_with_few_of_many_keys_keep_each_value_in_its_place(cli, write, sql, folder):
    kinds = (lambda n: n, lambda n: f'é"{n}', lambda n: n % 8 == 2, lambda n: [n])
    records = [{f"ké{n % 60}": kinds[n % 4](n), f"z{n % 7}": n} for n in range(200)] + [{}] * 130
    write("t.jsonl", "".join(json.dumps(each) + "\n" for each in records))
    cli("copy t.jsonl out.jsonl")
    cli("copy t.jsonl out.db")
    nulls = {key: None for each in records for key in each}
    lines = (folder / "out.jsonl").read_text("utf-8").splitlines()
    assert list(map(json.loads, lines)) == [nulls | each for each in records]
    stored = [
        [f"[{v[0]}]" if isinstance(v, list) else v for v in (nulls | each).values()]
        for each in records
    ]
    assert list(map(list, sql("out.db", "SELECT * FROM t"))) == stored
