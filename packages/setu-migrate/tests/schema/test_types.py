"""Across engines, each column gets a type that holds its values and suits its application."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import setu
from setu_migrate import schema
from setu_migrate.schema.model import Type
from setu_migrate.schema.sql import Namer, Sql
from setu_migrate.schema.types import mysql, postgres
from setu_migrate.schema.words import words

COLUMNS = {
    "postgres": "SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute"
    " WHERE attrelid = '{}'::regclass AND attnum > 0",
    "mysql": "SELECT column_name, column_type FROM information_schema.columns"
    " WHERE table_schema = DATABASE() AND table_name = '{}'",
    "sqlite": "SELECT name, type FROM pragma_table_xinfo('{}')",
}
# A type and a value, then what each of the other two engines gets.
TYPES = {
    "mysql": [
        ("tinyint(1)", "1", "boolean", "BOOLEAN"),
        ("tinyint(1)", "2", "smallint", "BIGINT"),
        ("smallint unsigned", "65535", "integer", "BIGINT"),
        ("mediumint", "-8388608", "integer", "BIGINT"),
        ("int unsigned", "4294967295", "bigint", "BIGINT"),
        ("bigint unsigned", "18446744073709551615", "numeric(20,0)", "DECIMAL_TEXT(20,0)"),
        ("decimal(8,3)", "12345.678", "numeric(8,3)", "DECIMAL(8,3)"),
        ("decimal(60,20)", "1e39", "numeric(60,20)", "DECIMAL_TEXT"),
        ("float", "0.1", "real", "REAL"),
        ("double", "1e-300", "double precision", "REAL"),
        ("bit(1)", "1", "boolean", "BOOLEAN"),
        ("bit(9)", "300", "bigint", "BIGINT"),
        ("year", "2155", "smallint", "BIGINT"),
        ("char(4)", "'é'", "character varying(4)", "VARCHAR(4)"),
        ("mediumtext", "'😀'", "text", "TEXT"),
        ("binary(2)", "x'00ff'", "bytea", "BLOB"),
        ("time(3)", "'23:59:59.999'", "time(3) without time zone", "TIME"),
        ("time", "'-838:59:59'", "interval", "TEXT"),
        ("datetime", "'9999-12-31'", "timestamp(0) without time zone", "TIMESTAMP"),
        ("timestamp(6)", "'2030-01-01'", "timestamp with time zone", "TIMESTAMPTZ"),
        ("json", '\'{"bb": [1.5], "a": null}\'', "jsonb", "JSON_TEXT"),
        ("set('a','b')", "'a,b'", "text", "TEXT"),
        (f"enum('{'x' * 70}')", "1", "text", "TEXT"),
        ("point", "point(1, 2)", "bytea", "BLOB"),
    ],
    "postgres": [
        ("boolean", "true", "tinyint(1)", "BOOLEAN"),
        ("smallint", "-32768", "smallint", "BIGINT"),
        ("numeric", "1.50", "decimal(65,30)", "DECIMAL_TEXT"),
        ("numeric", "1e-40", "longtext", "DECIMAL_TEXT"),
        ("numeric", "'NaN'", "longtext", "DECIMAL_TEXT"),
        ("numeric(30,2)", "1e27 + 0.01", "decimal(30,2)", "DECIMAL_TEXT(30,2)"),
        ("money", "1.5", "decimal(19,2)", "DECIMAL_TEXT(19,2)"),
        ("real", "0.1", "float", "REAL"),
        ("char(4)", "'abcd'", "char(4)", "VARCHAR(4)"),
        ("char(4)", "'é'", "varchar(4)", "VARCHAR(4)"),
        ("varchar(9000)", "'a '", "varchar(9000)", "VARCHAR(9000)"),
        ("varchar(9001)", "'😀'", "longtext", "VARCHAR(9001)"),
        ("bytea", r"'\x00ff'", "longblob", "BLOB"),
        ("time", "'23:59:59.999999'", "time(6)", "TIME"),
        ("timetz", "'01:00+05'", "longtext", "TEXT"),
        ("timestamptz(3)", "'2100-01-01 00:00+05'", "datetime(3)", "TIMESTAMPTZ"),
        ("interval", "'1 month'", "longtext", "TEXT"),
        ("uuid", "gen_random_uuid()", "char(36)", "UUID_TEXT"),
        ("jsonb", '\'{"bb": [1.5], "a": null}\'', "json", "JSON_TEXT"),
        ("integer[]", "'{1,2}'", "longtext", "TEXT"),
        ("inet", "'10.0.0.1'", "longtext", "TEXT"),
    ],
    "sqlite": [
        ("INT", "9223372036854775807", "bigint", "bigint"),
        ("INT", "1.5", "double precision", "double"),
        ("", "x'00'", "bytea", "longblob"),
        ("", "NULL", "text", "longtext"),
        ("NVARCHAR(3)", "'abc'", "character varying(3)", "varchar(3)"),
        ("NVARCHAR(3)", "'abcd'", "text", "longtext"),
        ("NUMERIC(4,2)", "1.25", "numeric(4,2)", "decimal(4,2)"),
        ("NUMERIC(4,2)", "1.255", "numeric", "decimal(65,30)"),
        ("BOOLEAN", "0", "boolean", "tinyint(1)"),
        ("BOOLEAN", "'t'", "text", "longtext"),
        ("DATE", "'2024-01-01 10:00:00'", "timestamp without time zone", "datetime(6)"),
        ("DATETIME", "'2024-01-01T10:00:00Z'", "timestamp with time zone", "datetime(6)"),
        ("DATETIME", "1700000000", "bigint", "bigint"),
    ],
}
PAIRS = [(a, b) for a in TYPES for b in COLUMNS if a != b]


def columns(database, table):
    return dict(database(COLUMNS[database.engine].format(table)))


@pytest.mark.slow
@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_each_type_holds_its_values(database, first, second):
    cases, place = TYPES[first], 2 + [each for each in COLUMNS if each != first].index(second)
    declared = ", ".join(f"c{n} {case[0]}" for n, case in enumerate(cases))
    source, target = database(first), database(second)
    source(f"CREATE TABLE t (id int PRIMARY KEY, {declared})")
    source(f"INSERT INTO t VALUES (1, {', '.join(case[1] for case in cases)})")
    assert source.migrate(target)["status"] == "equal"
    made = columns(target, "t")
    assert [(*c[:2], made[f"c{n}"]) for n, c in enumerate(cases)] == [
        (*c[:2], c[place]) for c in cases
    ]


def test_an_unsigned_id_stays_an_integer_and_so_does_what_refers_to_it(database):
    source, target = database("mysql"), database("postgres")
    source.script(
        "CREATE TABLE a (id bigint unsigned AUTO_INCREMENT PRIMARY KEY, hits int unsigned);"
        "CREATE TABLE b (a bigint unsigned, UNIQUE KEY same (a),"
        " CONSTRAINT same FOREIGN KEY (a) REFERENCES a (id));"
        "SELECT auto_increment FROM information_schema.tables WHERE table_schema = DATABASE();"
        "INSERT INTO a (id) VALUES (41); DELETE FROM a"
    ).make(target)
    assert columns(target, "a")["id"] == columns(target, "b")["a"] == "bigint"
    assert target("INSERT INTO a DEFAULT VALUES RETURNING id") == [(42,)]
    assert "foreign key" in target.refuses("INSERT INTO b VALUES (1)")
    assert "check" in target.refuses("UPDATE a SET hits = -1")


def test_zero_dates_lose_not_null_only_where_one_occurs(database):
    source, target = database("mysql"), database("postgres")
    source.script(
        "SET sql_mode = ''; CREATE TABLE t (id int PRIMARY KEY, zero date NOT NULL,"
        " good date NOT NULL, unset datetime NOT NULL DEFAULT '0000-00-00 00:00:00');"
        "INSERT INTO t VALUES (1, '2020-00-00', '2020-01-01', '2020-01-01')"
    )
    assert source.plan(target).tables[0].zero_dates == ("zero",)
    assert ("default", "t.unset") in source.make(target)
    target("INSERT INTO t (id, good) VALUES (1, '2020-01-01')")
    assert "null" in target.refuses("INSERT INTO t (id) VALUES (2)")


@pytest.mark.parametrize("engine", ["mysql", "sqlite"])
def test_padded_text_is_still_found_without_its_spaces(database, engine):
    source, target = database("postgres"), database(engine)
    source.script("CREATE TABLE t (c char(4) CHECK (length(c) = 1)); INSERT INTO t VALUES ('a')")
    source.make(target)
    target("INSERT INTO t VALUES ('a   ')")
    assert target("SELECT c FROM t WHERE c = 'a'") == [("a   ",)]
    assert target.refuses("INSERT INTO t VALUES ('ab')")


def test_long_text_keys_stay_unique_in_mysql(database):
    source, target = database("postgres"), database("mysql")
    source.script(
        "CREATE TABLE a (x text, y text, url text UNIQUE, name text UNIQUE, PRIMARY KEY (x, y));"
        "CREATE TABLE b (x text, y text, z text, FOREIGN KEY (y, x) REFERENCES a (y, x));"
        "CREATE INDEX ON b (z); INSERT INTO a VALUES ('x', 'y', repeat('u', 900))"
    )
    assert {kind for kind, _ in source.make(target)} == {"grant"}
    assert columns(target, "a") == {
        "x": "varchar(384)",
        "y": "varchar(384)",
        "url": "longtext",
        "name": "varchar(768)",
    }
    insert = "INSERT INTO a (x, y, url) VALUES ('{}', 'y', concat(repeat('u', 900), '{}'))".format
    target(insert("x", 1)), target(insert("X", 2)), target(insert("x ", 3))
    assert "Duplicate" in target.refuses(insert("z", 1))
    assert "foreign key" in target.refuses("INSERT INTO b VALUES ('y', 'x', '')")
    source("UPDATE a SET x = repeat('x', 400)")
    with pytest.raises(setu.ConfigError, match="a.x is part of a key.* 384 characters"):
        source.plan(target)


def test_names_that_clash_or_are_too_long_are_changed_and_said(database):
    source, target, long = database("mysql"), database("postgres"), "c" * 63
    source.script(
        f"CREATE TABLE a (xmin int, {long}1 int, {long}2 int, KEY b (xmin), KEY {long}1 ({long}1),"
        f" KEY {long}2 ({long}2), CHECK (xmin < {long}2)); CREATE TABLE b (n int, KEY b (n))"
    )
    plan = source.plan(target)
    source.make(target)
    assert [*plan.tables[0].renamed.values()] == [*columns(target, "a")]
    assert "a.xmin is named xmin_2" in plan.notes
    names = {
        name for (name,) in target("SELECT indexname FROM pg_indexes WHERE schemaname = 'public'")
    }
    assert len(names) == 4
    assert {"a_b", "b_b"} < names
    assert "check" in target.refuses("INSERT INTO a VALUES (2, 0, 1)")


@pytest.mark.slow
def test_tables_of_one_name_in_two_schemas_stay_apart(database):
    source, target = database("postgres"), database("sqlite")
    source.script(
        "CREATE SCHEMA a; CREATE TABLE a.t (id int PRIMARY KEY); INSERT INTO a.t VALUES (1), (2);"
        'CREATE TABLE t ("N" int REFERENCES a.t, n int); INSERT INTO t VALUES (1, 5)'
    )
    assert source.migrate(target)["status"] == "equal"
    assert target("SELECT id, n_2 FROM a_t JOIN t ON id = N") == [(1, 5)]


@pytest.mark.parametrize("engine", ["postgres", pytest.param("mysql", marks=pytest.mark.slow)])
def test_what_would_change_its_meaning_is_listed_and_the_values_arrive(database, engine):
    source, target = database("sqlite"), database(engine)
    source.script(
        "CREATE TABLE p (id INTEGER PRIMARY KEY); PRAGMA foreign_keys = off;"
        "CREATE TABLE t (id INTEGER PRIMARY KEY, s TEXT CHECK (s GLOB 'a*'), p INT REFERENCES p,"
        " r INT DEFAULT (random()), h TEXT AS (hex(s)));"
        "CREATE INDEX by_sound ON t (unicode(s)); INSERT INTO t (s, p) VALUES ('a', 9)"
    )
    left_out = {each["kind"]: each["original"] for each in source.migrate(target)["left_out"]}
    assert left_out == {
        "check": "CHECK (s GLOB 'a*')",
        "default": "r INT DEFAULT (random())",
        "generated column": "h TEXT AS (hex(s))",
        "index": "CREATE INDEX by_sound ON t (unicode(s))",
        "foreign key's validation": "p INT REFERENCES p",
    }
    assert target("SELECT h, p FROM t") == [("61", 9)]
    assert "foreign key" in target.refuses("INSERT INTO t (p) VALUES (8)")


@pytest.mark.parametrize("engine", ["postgres", "mysql"])
def test_a_foreign_key_that_rows_break_is_an_error(database, engine):
    source, target = database("mysql"), database(engine)
    plan = source.script(
        "CREATE TABLE p (id int PRIMARY KEY);"
        "CREATE TABLE c (p int, CONSTRAINT up FOREIGN KEY (p) REFERENCES p (id))"
    ).plan(target)
    *steps, key = *plan.before, *plan.after
    for step in steps:
        schema.apply_step(plan, step, target.connection)
    target("INSERT INTO c VALUES (1)")
    with pytest.raises(setu.FatalError, match="rows break the foreign key .*c.up"):
        schema.apply_step(plan, key, target.connection)
    assert not schema.step_exists(key, target.connection)


@settings(max_examples=50)
@given(st.sampled_from([8, 16, 24, 32, 64]), st.booleans())
def test_an_integer_type_holds_the_whole_range(bits, unsigned):
    type = Type("integer", bits, unsigned=unsigned)
    assert mysql.parse_type(mysql.type_sql(type)) == type
    held = postgres.parse_type(postgres.type_sql(type))
    largest = 10**held.size - 1 if held.kind == "decimal" else 2 ** (held.size - 1) - 1
    assert largest >= 2 ** (bits - (not unsigned)) - 1


@settings(max_examples=50)
@given(st.sampled_from(list(COLUMNS)), st.lists(st.text(min_size=1), min_size=1, max_size=4))
def test_any_name_and_text_comes_back_from_a_statement(engine, texts):
    sql = Sql(engine)
    elements = [f"{sql.quote(each)} t DEFAULT {sql.literal(each)}" for each in texts]
    items = words(engine, sql.create_table(schema.Name(None, "t"), elements)).group().items()
    assert [item.text for item in items] == elements
    assert [item[0].name for item in items] == texts
    assert [item[3].mysql_string if engine == "mysql" else item[3].name for item in items] == texts


@settings(max_examples=50)
@given(st.lists(st.builds(str.__mul__, st.sampled_from("aAé"), st.integers(30, 70)), max_size=9))
def test_names_fit_and_differ(wanted):
    namer = Namer("postgres")
    names = [namer.take("", each) for each in wanted]
    assert len({name.encode()[:63] for name in names}) == len(wanted)
    assert all(len(name.encode()) <= 63 for name in names)


DEFAULTS = {
    "postgres": {
        "uuid DEFAULT gen_random_uuid()": "length(CAST(c AS char(99))) >= 36",
        "text[] DEFAULT ARRAY[]::text[]": "c = '{}'",
        r"bytea DEFAULT '\x0001'": "length(c) = 2",
        "integer DEFAULT -1": "c = -1",
        "date DEFAULT ('now'::text)::date": "c > '2025-01-01'",
        "timestamp DEFAULT timezone('utc', now()) - interval '7 days'": "c < CURRENT_DATE",
        "timestamptz DEFAULT '2020-01-01 05:00+05'": "c LIKE '2020-01-01 00:00:00%'",
    },
    "mysql": {
        "char(36) DEFAULT (uuid())": "length(c) = 36",
        "binary(16) DEFAULT (uuid_to_bin(uuid()))": "length(c) = 16",
        "enum('b', 'a') NOT NULL": "c = 'b'",
        "bit(1) DEFAULT b'1'": "c",
        "varchar(5) DEFAULT 'é😀'": "c = 'é😀'",
        "json DEFAULT (json_array())": "c = '[]'",
        "date DEFAULT (curdate())": "c > '2025-01-01'",
    },
    "sqlite": {
        "TEXT DEFAULT CURRENT_TIMESTAMP": "c LIKE '____-__-__ __:__:__'",
        "DATETIME DEFAULT (strftime('%Y-%m-%d %H:%M:%f', 'now'))": "c > '2025-01-01'",
        "INTEGER DEFAULT (strftime('%s', 'now'))": "c > 1700000000",
        "BOOLEAN DEFAULT FALSE": "NOT c",
        "REAL DEFAULT 1e3": "c = 1000",
        "TEXT DEFAULT word": "c = 'word'",
    },
}


@pytest.mark.slow
@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_a_default_gives_its_value(database, first, second):
    source, target, cases = database(first), database(second), [*DEFAULTS[first].items()]
    for n, (declared, _) in enumerate(cases):
        source(f"CREATE TABLE t{n} (n int, c {declared})")
    assert [each for (kind, _), each in source.make(target).items() if kind == "default"] == []
    for n, (declared, holds) in enumerate(cases):
        target(f"INSERT INTO t{n} (n) VALUES (1)")
        assert target(f"SELECT n FROM t{n} WHERE {holds}") == [(1,)], declared


def test_names_that_postgres_finds_only_in_quotes_are_noted(database):
    source, target = database("sqlite").script("CREATE TABLE t (a int)"), database("postgres")
    assert source.plan(target).notes == ()
    [note] = source.script("ALTER TABLE t ADD ID int").plan(target).notes
    assert note.startswith('"ID" keeps its capitals')
