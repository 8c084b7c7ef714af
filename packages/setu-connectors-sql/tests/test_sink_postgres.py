"""What is particular to Postgres as a sink."""

import datetime as dt
import json
import secrets
from decimal import Decimal

import psycopg
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import setu
from setu_sql.postgres.types import DEFINITIONS
from setu_sql.values import not_within
from testbed import postgres
from testbed.server import PASSWORD

NOON = dt.datetime(2024, 1, 2, 12)
UUID = "123e4567-e89b-12d3-a456-426614174000"

# A column's type; values for it; and each as Postgres prints it, or None where it is refused.
FITS = [
    ("smallint", [300, 70000], ["300", None]),
    ("integer", ["12", "007", "1.5"], ["12", None, None]),
    ("real", [0.5, 0.1 + 0.2], ["0.5", None]),
    ("double precision", [1, 2**53 + 1], ["1", None]),
    ("numeric(10,2)", ["NaN", "1.5", "1.239", "Infinity"], ["NaN", "1.50", None, None]),
    (
        "numeric(50,2)",
        ["1" * 48, "1" * 49, "1.239", "1e1"],
        ["1" * 48 + ".00", None, None, "10.00"],
    ),
    ("numeric(5,-2)", [1200, 1234], ["1200", None]),
    ("numeric", ["1.10", "-Infinity", "1_0"], ["1.10", "-Infinity", None]),
    ("money", ["1.25", "1.255"], ["$1.25", None]),
    ("oid", [5, -1], ["5", None]),
    ("varchar(3)", ["äöü", "abc ", "abcd"], ["äöü", None, None]),
    ("text", ["a", "a\0b"], ["a", None]),
    ("name", ["a", "a" * 64], ["a", None]),
    ("date", ["2024-01-02", "infinity", "2024-01-02 03:00:00"], ["2024-01-02", "infinity", None]),
    ("timestamp(0)", [NOON, NOON.replace(microsecond=1)], [str(NOON), None]),
    ("timestamp", pa.array([1000, 1100], "timestamp[ns]"), ["1970-01-01 00:00:00.000001", None]),
    ("timestamptz", [f"{NOON}+02:00", str(NOON)], ["2024-01-02 10:00:00+00", None]),
    ("interval", pa.array([2**62 + 1], "duration[us]"), ["1281023894:00:27.387905"]),
    ("interval(0)", ["1 day", "1.5 seconds"], ["1 day", None]),
    ("uuid", [UUID.upper(), UUID], [UUID, UUID]),
    ("uuid", [UUID, "nonsense"], [UUID, None]),
    ("jsonb", ['{"a": 1.10}', "{"], ['{"a": 1.10}', None]),
    ("jsonb", [{"a": [1]}], ['{"a": [1]}']),
    ("inet", ["10.0.0.1/8", "10.0.0.256"], ["10.0.0.1/8", None]),
    ("tsvector", ["a b", "'"], ["'a' 'b'", None]),
    ("varchar(3)[]", [['"', "\\", None], [], ["long"]], [r'{"\"","\\",NULL}', "{}", None]),
    ("numeric(4,2)[]", ["{{1.5},{2}}", "{1.239}"], ["{{1.50},{2.00}}", None]),
    ("integer[]", ["[1, 2]", "[1.5]"], ["{1,2}", None]),
    ("bytea[]", [[b"\0\xff"]], [r'{"\\x00ff"}']),
]


@pytest.mark.parametrize(("type", "values", "printed"), FITS, ids=[case[0] for case in FITS])
def test_values_fit_an_existing_column_or_are_refused(to_postgres, type, values, printed):
    to = to_postgres
    to.sql(f"CREATE TABLE t (id bigint, v {type})")
    values = pa.array(values)
    to.copy(
        {"id": range(len(values) + 1), "v": pa.concat_arrays([values, pa.nulls(1, values.type)])}
    )
    landed = [(n, text) for n, text in enumerate(printed) if text]
    assert to.rows(columns="id, v::text") == [*landed, (len(values), None)]
    assert sorted(to.reasons) == [n for n, text in enumerate(printed) if not text]
    assert all(reason.startswith("v: ") for reason in to.reasons.values())


NEW_COLUMNS = {
    pa.int8(): ("smallint", -5, "-5"),
    pa.uint32(): ("bigint", 2**32 - 1, "4294967295"),
    pa.uint64(): ("numeric(20,0)", 2**64 - 1, "18446744073709551615"),
    pa.float32(): ("real", 0.1, "0.1"),
    pa.decimal64(9, 2): ("numeric(9,2)", Decimal("1.50"), "1.50"),
    pa.decimal256(60, 10): ("numeric(60,10)", Decimal("1" * 50), "1" * 50 + ".0000000000"),
    pa.large_string(): ("text", "", ""),
    pa.string_view(): ("text", '"\n', '"\n'),
    pa.binary(2): ("bytea", b"\0\1", r"\x0001"),
    pa.date64(): ("date", dt.date(1600, 3, 1), "1600-03-01"),
    pa.time32("s"): ("time without time zone", dt.time(1, 2), "01:02:00"),
    pa.timestamp("s"): ("timestamp without time zone", NOON, str(NOON)),
    pa.timestamp("ms", "+05:30"): ("timestamp with time zone", 1, "1970-01-01 00:00:00.001+00"),
    pa.duration("s"): ("interval", -360000, "-100:00:00"),
    pa.month_day_nano_interval(): ("interval", (1, 2, 3000), "1 mon 2 days 00:00:00.000003"),
    pa.uuid(): ("uuid", bytes.fromhex(UUID.replace("-", "")), UUID),
    pa.dictionary(pa.int8(), pa.string()): ("text", "a", "a"),
    pa.large_list(pa.date32()): ("date[]", [NOON.date()], "{2024-01-02}"),
    pa.list_(pa.list_(pa.int8())): ("jsonb", [[1], []], "[[1], []]"),
    pa.struct({"a": pa.decimal128(20, 1)}): ("jsonb", {"a": Decimal("0.1")}, '{"a": 0.1}'),
    pa.null(): ("text", None, None),
}


@pytest.mark.parametrize("path", ["binary", "text"])
def test_each_arrow_type_gets_a_column_that_holds_it(to_postgres, path):
    cases = [(k, *case) for k, case in NEW_COLUMNS.items()]
    if path == "binary":
        cases = [
            c for c in cases if not c[1].endswith(("[]", "(60,10)")) and "mon" not in str(c[3])
        ]
    data = {f"c{n}": pa.array([value, None], kind) for n, (kind, _, value, _) in enumerate(cases)}
    to_postgres.copy({"id": [1, 2], **data})
    types = to_postgres.sql(
        "SELECT format_type(atttypid, atttypmod) FROM pg_attribute"
        " WHERE attrelid = 't'::regclass AND attnum > 1 ORDER BY attnum"
    )
    assert [name for (name,) in types] == [case[1] for case in cases]
    assert to_postgres.rows(columns=", ".join(["id", *(f"{name}::text" for name in data)])) == [
        (1, *(case[3] for case in cases)),
        (2, *[None] * len(cases)),
    ]


@given(
    st.integers(-(10**45), 10**45), st.integers(-50, 10), st.integers(1, 60), st.integers(-5, 60)
)
def test_a_number_is_within_a_numeric_type_just_when_it_has_room(digits, power, precision, scale):
    text = f"{digits}e{power}"
    steps, rest = divmod(abs(digits) * 10 ** (power + scale + 100), 10**100)
    fits = rest == 0 and steps < 10**precision
    spellings = pa.array([text, f"{Decimal(text):f}"])
    assert not_within(spellings, precision, scale) == ([] if fits else [0, 1])


def native(type, *values, definitions=()):
    field = setu.column("v", pa.string(), native=("postgres", type))
    field = field.with_metadata({**field.metadata, DEFINITIONS: json.dumps(definitions)})
    schema = pa.schema([("id", pa.int64()), field])
    return [pa.record_batch([list(range(len(values))), list(values)], schema=schema)]


def test_an_enum_is_created_and_later_gains_labels_in_their_order(to_postgres):
    for labels in ["sad", "glad"], ["grim", "sad", "so-so", "glad"]:
        enum = {"schema": "public", "name": "mood", "kind": "enum", "labels": labels}
        to_postgres.copy(native("public.mood", *labels, definitions=[enum]), mode="upsert")
    assert to_postgres.sql("SELECT v FROM t ORDER BY v") == [(label,) for label in labels]


def test_metadata_from_a_file_cannot_run_sql(to_postgres):
    with pytest.raises(setu.ConfigError, match="not the name of a Postgres type"):
        to_postgres.copy(native("text); CREATE TABLE planted (a int", "a"))
    checks = [
        "CHECK ((length(VALUE) > 1))",
        "CHECK (pg_backend_pid() > 0)",
        "CHECK (true); CREATE TABLE planted (a int)",
        r"CHECK (E'\'' <> pg_backend_pid()::text || E'\'')",
    ]
    domain = {"schema": "public", "name": "word", "kind": "domain", "base": "text"}
    domain |= {"not_null": False, "checks": checks}
    to_postgres.copy(native("public.word", "ab", definitions=[domain]))
    kept = "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE contypid = 'word'::regtype"
    assert to_postgres.sql(kept) == [(checks[0],)]
    assert "planted" not in to_postgres.tables()


def test_long_names_are_refused_with_the_rename_that_fixes_it(to_postgres):
    with pytest.raises(setu.ConfigError, match=r"longer than the 63 bytes.*select: \{rename"):
        to_postgres.copy({"id": [1], "c" * 69 + "1": [1], "c" * 69 + "2": [2]})


def test_the_key_is_built_after_a_first_load(to_postgres):
    keys = "SELECT conname FROM pg_constraint WHERE conrelid = 't'::regclass AND contype = 'p'"
    options = {"batch_rows": 2, "commit_seconds": 0}
    with pytest.raises(setu.FatalError):
        to_postgres.copy({"id": range(6)}, fails_at=4, **options)
    assert (len(to_postgres.rows()), to_postgres.sql(keys)) == (4, [])
    to_postgres.copy({"id": range(6)}, **options)
    assert (len(to_postgres.rows()), to_postgres.sql(keys)) == (6, [("t_pkey",)])


@pytest.mark.parametrize(
    ("hanging", "swaps"),
    [
        ("SELECT 1", True),
        ("GRANT SELECT ON t TO PUBLIC", False),
        ("GRANT SELECT (id) ON t TO PUBLIC", False),
        ("COMMENT ON COLUMN t.id IS 'The number'", False),
        ("CREATE POLICY p ON t USING (true)", False),
        ("CREATE FUNCTION f(t) RETURNS int RETURN 1", False),
    ],
)
def test_overwrite_swaps_only_when_nothing_hangs_on_the_table(to_postgres, hanging, swaps):
    to_postgres.copy({"id": [1]})
    before = to_postgres.sql(hanging, "SELECT 't'::regclass::oid")
    to_postgres.copy({"id": [2]}, mode="overwrite", sink={"checkpoint_schema": "aside"})
    assert (to_postgres.sql("SELECT 't'::regclass::oid") != before) == swaps
    assert to_postgres.rows() == [(2,)]
    assert to_postgres.rows("pg_indexes WHERE tablename = 't'", "indexname") == [("t_pkey",)]


def test_overwrite_of_a_referenced_table_is_refused(to_postgres):
    to_postgres.copy({"id": [1]})
    to_postgres.sql("CREATE TABLE child (id bigint REFERENCES t ON DELETE CASCADE)")
    to_postgres.sql("INSERT INTO child VALUES (1)")
    with pytest.raises(setu.ConfigError, match=r"foreign keys of public\.child"):
        to_postgres.copy({"id": [2]}, mode="overwrite")


@pytest.mark.parametrize("mode", ["append", "overwrite", "upsert"])
def test_identity_and_generated_columns(to_postgres, mode):
    to_postgres.sql(
        "CREATE TABLE t (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,"
        " twice bigint GENERATED ALWAYS AS (id * 2) STORED)"
    )
    to_postgres.copy({"id": [7], "twice": [14]}, mode=mode)
    to_postgres.sql("INSERT INTO t DEFAULT VALUES")
    assert to_postgres.rows() == [(7, 14), (8, 16)]


def test_a_user_who_may_not_create_tables_is_offered_the_ways_out(to_postgres):
    to, user = to_postgres, f"loader_{secrets.token_hex(4)}"
    to.sql(
        f"CREATE ROLE {user} LOGIN PASSWORD '{PASSWORD}'",
        f"CREATE SCHEMA {user} AUTHORIZATION {user}",
        f"ALTER ROLE {user} SET search_path = public",
        "CREATE TABLE t (id bigint)",
        f"GRANT USAGE ON SCHEMA public TO {user}; GRANT SELECT, INSERT ON t TO {user}",
    )
    url = to.location.replace("//postgres:", f"//{user}:")
    try:
        with pytest.raises(setu.ConfigError) as caught:
            to.copy({"id": [1]}, mode="upsert", sink={"url": url})
        assert all(
            hint in str(caught.value)
            for hint in ("GRANT UPDATE ON", "checkpoint_schema=NAME", "checkpoints=local")
        )
        to.copy({"id": [1]}, sink={"url": url, "checkpoint_schema": user})
        to.copy({"id": [2]}, sink={"url": url, "checkpoints": "local"})
        assert (to.tables(), to.rows()) == ({"t"}, [(1,), (2,)])
    finally:
        to.sql(f"DROP OWNED BY {user}", f"DROP ROLE {user}")


def test_a_full_disk_stops_the_run_and_refuses_no_row(to_postgres):
    to_postgres.sql(
        "CREATE TABLE t (id bigint)",
        "CREATE FUNCTION room() RETURNS trigger LANGUAGE plpgsql AS"
        " $$ BEGIN RAISE disk_full USING MESSAGE = 'No space left on device'; END $$",
        "CREATE TRIGGER room AFTER INSERT ON t FOR EACH ROW"
        " WHEN (NEW.id = 6) EXECUTE FUNCTION room()",
    )
    options = {"batch_rows": 4, "commit_seconds": 0}
    with pytest.raises(setu.FatalError, match="free some space"):
        to_postgres.copy({"id": range(10)}, **options)
    assert (len(to_postgres.rows()), to_postgres.reasons) == (4, {})
    to_postgres.sql("DROP TRIGGER room ON t")
    to_postgres.copy({"id": range(10)}, **options)
    assert to_postgres.rows() == [(n,) for n in range(10)]


def test_a_view_that_blocks_a_widening_is_named(to_postgres):
    to_postgres.copy({"id": [1], "v": [1]})
    to_postgres.sql("CREATE VIEW report AS SELECT v FROM t")
    with pytest.raises(setu.FatalError, match="needs the columns v text.*view report"):
        to_postgres.copy({"id": [2], "v": ["word"]})


def test_scd2_compares_types_that_have_no_equality(to_postgres):
    to_postgres.sql(
        "CREATE DOMAIN word AS text",
        "CREATE TABLE t (id int, j json, n numeric, w word,"
        " valid_from timestamp, valid_to timestamp)",
    )
    for j, n in (["[]", "[]", None], ["1.0"] * 3), (["[]", "[1]", None], ["1.0", "1.0", "1.00"]):
        to_postgres.copy({"id": [1, 2, 3], "j": j, "n": n, "w": ["a"] * 3}, mode="scd2")
    assert to_postgres.rows(columns="id") == [(1,), (2,), (2,), (3,), (3,)]


def test_an_enum_inside_another_type_gains_its_new_labels(
    to_postgres, postgres_server, sql_registry
):
    with postgres.database(postgres_server) as url, psycopg.connect(url, autocommit=True) as native:
        native.execute(
            "CREATE TYPE mood AS ENUM ('ok'); CREATE TYPE side AS ENUM ('left');"
            "CREATE TYPE pair AS (n int, s side);"
            "CREATE TABLE t (id int PRIMARY KEY, moods mood[], p pair)"
        )
        for number, (mood, side) in enumerate([("ok", "left"), ("sad", "right")]):
            native.execute(f"ALTER TYPE mood ADD VALUE IF NOT EXISTS '{mood}'")
            native.execute(f"ALTER TYPE side ADD VALUE IF NOT EXISTS '{side}'")
            native.execute(f"INSERT INTO t VALUES ({number}, '{{{mood}}}', '(1,{side})')")
            source = sql_registry.source({"kind": "postgres", "url": url})
            with source, to_postgres.sink() as sink:
                setu.copy(source, sink, setu.Options(mode="merge"))
    assert to_postgres.rows("t", "id, moods::text, p::text")[1] == (1, "{sad}", "(1,right)")
