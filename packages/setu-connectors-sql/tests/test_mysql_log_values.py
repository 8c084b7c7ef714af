"""MySQL's binary log gives the very values that a query gives."""

import itertools
import json
import random
import secrets
from contextlib import closing
from dataclasses import replace

import pyarrow as pa
import pytest

import setu
from setu_sql.mysql import types
from setu_sql.mysql.changes.statements import Statement

LINE, RING = "(0 0, 1 1)", "((0 0, 1 0, 1 1, 0 0))"
SHAPES = {
    "geometry": "POINT(1 2)",
    "point": "POINT(1 2)",
    "linestring": f"LINESTRING{LINE}",
    "polygon": f"POLYGON{RING}",
    "multipoint": f"MULTIPOINT{LINE}",
    "multilinestring": f"MULTILINESTRING({LINE})",
    "multipolygon": f"MULTIPOLYGON({RING})",
    "geomcollection": "GEOMETRYCOLLECTION(POINT(1 2))",
}
MANY = [f"'m{n}'" for n in range(300)]
MOMENTS = "'1970-01-01 03:00:01'", "'2038-01-19 06:14:06.123456'", "'2024-02-29 00:00:00.000001'"
TIMES = ["'838:59:59'", "'-838:59:58.999999'", "'-00:00:00.01'", "'-1:2:3.0405'", "'100:00:00.5'"]
NATIVE = {
    "year": ["0", "1901", "2155"],
    **{name: ["-1e30", "1e30", "-1"] for name in types.INTEGERS},  # the server clamps them
    **{f"{name} unsigned": ["0", "1e30"] for name in types.INTEGERS},
    "smallint(5) zerofill": ["12"],
    "decimal(65,30) zerofill": ["1.5", "0"],
    "float": ["16777215", "0.1", "-1e-40", "-0e0"],
    "float(5,2)": ["1.23"],
    "double": ["0.30000000000000004e0", "5e-324", "-1.7976931348623157e308"],
    "bit(1)": ["1", "0"],
    "bit(9)": ["257"],
    "bit(64)": [str(2**64 - 1)],
    "date": ["'0001-01-01'", "'9999-12-31'"],
    **{f"datetime({n})": [*MOMENTS, "'9999-12-31 23:59:58.9'"] for n in range(7)},
    **{f"timestamp({n}) NULL": MOMENTS for n in range(7)},
    **{f"time({n})": TIMES for n in range(7)},
    **{name: [f"ST_GeomFromText('{text}')"] for name, text in SHAPES.items()},
    "vector(2)": ["STRING_TO_VECTOR('[1, -0.5]')"],
    "char(3)": ["'é '", "''"],
    "char(255)": ["repeat('🙂', 255)"],
    "char(70) CHARACTER SET utf16": ["'世 '"],
    "varchar(9) CHARACTER SET latin1": ["'€ü\t '"],
    "varchar(300)": ["repeat('é', 300)"],
    **{f"{size}text": ["repeat('y', 70000)", "''"] for size in ("tiny", "", "medium", "long")},
    **{f"{size}blob": ["x'00ff00'", "''"] for size in ("tiny", "", "medium", "long")},
    "binary(3)": ["x'ff'", "''", "x'202020'"],
    "varbinary(3)": ["x'5c0a00'"],
    "enum('2', '1', 'it''s é') CHARACTER SET latin1": ["3", "'1'", "'none of them'"],
    "enum('世', 'b') CHARACTER SET utf16": ["1"],
    f"enum({', '.join(MANY)})": ["300"],
    "set('b', 'é', '') CHARACTER SET cp850": ["3", "0", "7", "4"],
    "set('', 'a')": ["3"],
    f"set({', '.join(MANY[:64])})": [str(2**64 - 1), "'m63'"],
    "json": ["'null'", """'{"b": 1, "aa": [true, null]}'"""],
    "tinyint(1) COMMENT 'setu:boolean'": ["1", "0"],
    "datetime(6) COMMENT 'setu:utc'": MOMENTS,
    "time(6) COMMENT 'setu:time'": ["'23:59:59.000001'"],
    "bigint AS (id * 2) VIRTUAL": ["DEFAULT"] * 5,
    "int INVISIBLE": ["7"],
}


@pytest.fixture
def both(to_mysql, sql_registry):
    """Insert each type's values, given as SQL. What the log gives must be what a read gives."""

    def both(columns, **options):
        names = [f"c{n}" for n in range(len(columns))]
        lines = ", ".join(f"{name} {type}" for name, type in zip(names, columns, strict=True))
        to_mysql.sql(f"CREATE TABLE t (id int PRIMARY KEY, {lines}, KEY ((id + 1)))")
        rows = [*itertools.zip_longest(*columns.values(), fillvalue="DEFAULT")]
        rows.append(["DEFAULT"] * len(names))
        listed = ", ".join(f"({n}, {', '.join(row)})" for n, row in enumerate(rows))
        with sql_registry.source({"kind": "mysql", "url": to_mysql.location, **options}) as source:
            [stream] = source.streams(["t"])
            request = setu.ChangeRequest(name=secrets.token_hex(12), streams=(stream,))
            request = replace(request, position=source.plugin.start_changes(request))
            to_mysql.sql(
                "SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+03:00'",
                f"INSERT INTO t (id, {', '.join(names)}) VALUES {listed}",
            )
            read = list(source.plugin.read(setu.ReadRequest(stream=stream)))
            with closing(source.plugin.read_changes(request)) as items:
                logged = list(itertools.takewhile(lambda i: not getattr(i, "caught_up", 0), items))
        read, logged = (
            pa.Table.from_batches(each.data for each in items if isinstance(each, setu.Batch))
            for items in (read, logged)
        )
        assert logged.num_rows == len(rows)
        for name, type in zip(names, columns, strict=True):
            assert logged[name].to_pylist() == read[name].to_pylist(), type
            assert logged.field(name).equals(read.field(name), check_metadata=True), type
        return logged

    return both


def test_every_native_type(both):
    logged = both(NATIVE)
    assert len({types.of(field).name for field in logged.schema}) == 38
    assert logged.column(1 + list(NATIVE).index("bigint unsigned"))[1].as_py() == 2**64 - 1


@pytest.mark.parametrize("zero_dates", ["reject", "null"])
def test_dates_that_are_no_day(both, zero_dates):
    days = ["'0000-00-00'", "'2022-11-00'", "'2022-02-31'", "'2022-11-01'"]
    columns = dict.fromkeys(["date", "datetime", "datetime(3)", "timestamp(2) NULL"], days)
    first = both(columns, zero_dates=zero_dates)["c0"][0].as_py()
    assert first == {"reject": "0000-00-00", "null": None}[zero_dates]


def test_every_character_set(both, to_mysql):
    points = [*range(1, 0x600), *range(0xE00, 0xE60), *range(0x2010, 0x2300), 0x1F642]
    text = "".join(map(chr, [*points, *range(0x3041, 0x3100), *range(0x4E00, 0x4F00), 0xD55C]))
    values = [f"_utf8mb4 x'{text.encode().hex()}'", r"'plain \\ ~ [a]'", "''"]
    sets = to_mysql.sql("SHOW CHARACTER SET")
    both({f"mediumtext CHARACTER SET {name}": values for name, *_ in sets})


def test_decimals_of_any_size(both):
    draw, columns = random.Random(1), {}

    def digits(most):
        return "".join(draw.choices("0019", k=draw.randint(0, most)))

    for precision in range(1, 66):
        for scale in 0, min(precision, 30), draw.randint(0, min(precision, 30)):
            columns[f"decimal({precision},{scale})"] = [
                f"'{draw.choice('+-')}0{digits(precision - scale)}.{digits(scale)}'"
                for _ in range(10)
            ]
    both(columns)


def test_json_is_the_text_that_the_server_prints(both):
    draw = random.Random(1)

    def document(depth):
        scalars = [
            draw.choice([None, True, False, 0.0, -0.0, 2**64 - 1, -(2**63)]),
            draw.choice([1, -1]) * draw.getrandbits(draw.randint(1, 63)),
            round(draw.uniform(-9, 9), draw.randint(0, 17)) * 10.0 ** draw.randint(-20, 20),
            draw.uniform(-9, 9) * 10.0 ** draw.randint(-300, 300),
            "".join(draw.choices('a"\\/\b\f\n\r\t\0\x1f\x7fé\u2028🙂', k=draw.choice([0, 3, 200]))),
        ]
        if depth == 0:
            return draw.choice(scalars)
        items = [document(draw.randrange(depth)) for _ in range(draw.randint(0, 6))]
        return draw.choice([items, {f'é"{draw.randrange(999)}': item for item in items}])

    documents = [document(draw.randrange(4)) for _ in range(300)]
    documents += [[n * 10.0**power for power in range(-20, 21) for n in (1, -1.5, 1 / 7, 1 / 3)]]
    documents += [{"large": ["x" * 70_000, 1, 2**31 - 1, 2**32 - 1, -(2**31), None], "n": 70_000}]
    of_sql = [
        *("1.50", "-0.001", "DATE '2024-02-29'", "TIME '-100:00:00.5'", "NOW(3)", "x'00ff'"),
        *("CAST(repeat('z', 200) AS BINARY)", "b'101'", "CAST(4000000000 AS UNSIGNED)"),
    ]
    values = [f"_utf8mb4 x'{json.dumps(each).encode().hex()}'" for each in documents]
    both({"json": [*values, *(f"JSON_ARRAY({each})" for each in of_sql)]})


@pytest.mark.parametrize(
    ("text", "effects"),
    [
        ("/* app */ truncate\n`a``b`", [("emptied", "db", "a`b")]),
        ('TRUNCATE TABLE other . "é" -- t', [("emptied", "other", "é")]),
        ("DROP TABLE IF EXISTS `a`,x.`b` /* c */", [("dropped", "db", "a"), ("dropped", "x", "b")]),
        ("/*!40000 DROP DATABASE IF EXISTS `x`*/", [("dropped", "x", None)]),
        ("RENAME TABLE a TO x.b", [("renamed", "db", "a"), ("renamed", "x", "b")]),
        ("alter table a rename as b", [("renamed", "db", "a"), ("renamed", "db", "b")]),
        ("ALTER TABLE a TRUNCATE PARTITION p", [("changed in bulk", "db", "a")]),
        (
            "ALTER TABLE a EXCHANGE PARTITION p WITH TABLE b",
            [("changed in bulk", "db", "a"), ("changed in bulk", "db", "b")],
        ),
        ("ALTER TABLE a RENAME COLUMN b TO c, ADD `rename` int COMMENT 'drop partition'", []),
        ("DROP TEMPORARY TABLE a", []),
        ("CREATE TABLE b LIKE a", []),
        ("", []),
    ],
)
def test_what_a_statement_does_without_logging_rows(text, effects):
    assert list(Statement(text, "db").effects()) == effects


@pytest.mark.parametrize(
    ("clauses", "effect"),
    [
        ("ADD c decimal(9, 2) DEFAULT NULL COMMENT 'not, as', ADD KEY (a, b)", "touched"),
        ("DROP INDEX i, ALTER c SET DEFAULT 1, ENGINE = InnoDB, RENAME KEY a TO b", "touched"),
        ("ADD CONSTRAINT c CHECK (a IS NOT NULL), DROP FOREIGN KEY f", "touched"),
        ("REORGANIZE PARTITION p INTO (PARTITION q VALUES LESS THAN (9))", "touched"),
        ("REORGANIZE PARTITION p INTO (PARTITION q VALUES IN (1, 2))", "altered"),
        ("ADD c char(1) DEFAULT 'x' NULL", "altered"),
        ("ADD COLUMN (b int, c int NOT NULL)", "altered"),
        ("ADD c int AS (a + 1)", "altered"),
        ("ALGORITHM = COPY, DROP `index`", "altered"),
        ("CHANGE a b int", "altered"),
        ("CONVERT TO CHARACTER SET latin1", "altered"),
    ],
)
def test_which_alterations_change_values(clauses, effect):
    statement = Statement(f"ALTER TABLE x.`t` {clauses}", "db")
    assert list(statement.alteration()) == [(effect, "x", "t")]
