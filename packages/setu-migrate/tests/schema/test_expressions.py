"""A translated view gives the rows that the source's own gives, or it is listed."""

from datetime import date, datetime
from decimal import Decimal
from uuid import UUID

import pytest

ENGINES = ["postgres", "mysql", "sqlite"]
QUICK = [("mysql", "postgres"), ("postgres", "sqlite")]
PAIRS = [
    pytest.param(a, b, marks=() if (a, b) in QUICK else pytest.mark.slow)
    for a in ENGINES
    for b in ENGINES
    if a != b
]
TABLE = """CREATE TABLE t (id int PRIMARY KEY, a int, b smallint, p decimal(10,2), w decimal(20,4),
    s varchar(20), u varchar(20), f boolean, d date, m {moment}, j json)"""
ROWS = r"""INSERT INTO t VALUES
    (1, 7, 2, 0.10, 9.5, 'Abc', 'abc', true, '2024-02-29', '2024-02-29 13:05:09', '{"k": "v"}'),
    (2, -7, 30000, 19.99, 10.25, ' né_% ', '', false, '2023-12-31', '2023-12-31 00:00:00',
        '{"k": null}'),
    (3, 2000000000, 3, 2.50, -1, 'a*c', NULL, true, '2024-01-01', NULL, '{"k": 5}'),
    (4, NULL, NULL, NULL, NULL, NULL, 'x', NULL, NULL, '2024-01-01 00:00:01', NULL)"""

EVERYWHERE = [
    *("a / b", "a % b", "-a", "a - (b - 1)", "p * b", "p + w", "round(p / b, 3)", "abs(a)"),
    *("round(p, 1)", "w > 9.6", "w BETWEEN 9 AND 10", "a IN (7, -7)", "a NOT IN (7, 8)"),
    *("s = u", "s = 'abc'", "s <> 'Abc'", "s IN ('ABC', 'a*c')", "s LIKE 'a%'", "s NOT LIKE '%c'"),
    *("s LIKE 'a*_'", "length(s)", "upper(u)", "trim(s)", "substr(s, 2, 2)", "u <> ''"),
    *("replace(s, 'b', 'x')", "coalesce(u, s, 'none')", "nullif(a, 7)", "a IS NULL", "NOT f"),
    *("u IS NOT NULL", "f AND a > 0 OR b = 3", "f = true", "f IS TRUE", "d > '2024-01-01'"),
    *("m <= '2024-01-01 00:00:00'", "m < CURRENT_TIMESTAMP", "d < CURRENT_DATE", "date(m)"),
    *("CASE WHEN a > 0 THEN 'up' WHEN a < 0 THEN s END", "CASE b WHEN 2 THEN p ELSE 0 END"),
    *(
        "(SELECT max(x.a) FROM t x WHERE x.id < t.id)",
        "EXISTS (SELECT 1 FROM t x WHERE x.b = t.id)",
    ),
    *("id IN (SELECT b FROM t)", "row_number() OVER (ORDER BY a)", "sum(p) OVER (PARTITION BY f)"),
    "rank() OVER (ORDER BY b DESC)",
]
OWN = {
    "postgres": [
        *("s || u", "concat(s, a)", "s ILIKE 'a%'", r"s LIKE '%\_\%%'", "greatest(a, b)"),
        *("p::integer", "a::numeric / 4", "a::text", "extract(year FROM d)", "j ->> 'k'"),
        *(
            "a IS DISTINCT FROM 7",
            "to_char(m, 'YYYY-MM-DD HH24:MI')",
            "m > now() - interval '1 day'",
        ),
        *("concat_ws('-', s, u)", "left(s, 2)", "s::varchar(2)", "f::integer"),
    ],
    "mysql": [
        *("a * b", "a DIV b", "a / (b - 2)", "concat(s, a)", "char_length(s)", "if(f, a, 0)"),
        *("f + 1", "f = 1", "greatest(a, b)", "a <=> NULL", "year(d)", "month(m)", "j ->> '$.k'"),
        *(
            "datediff(d, m)",
            "date_format(m, '%Y/%m %i')",
            "cast(p AS signed)",
            "substr(s, 2, length(s))",
        ),
        *("m > now() - INTERVAL 1 DAY", "concat_ws('-', s, u)", "cast(a AS char)"),
    ],
    "sqlite": [
        *(
            "a * b",
            "a / (b - 2)",
            "s || a",
            "iif(f, a, 0)",
            "f + 1",
            "max(a, b)",
            "a IS 7",
            "u = 7",
        ),
        *("strftime('%Y-%m', d)", "CAST(p AS INTEGER)", "CAST(a AS REAL) / 4", r"s LIKE '%\%'"),
    ],
}
QUERIES = [
    "SELECT f, count(*) AS n, count(DISTINCT b) AS m, sum(p) AS s, min(w) AS l FROM t GROUP BY f",
    "SELECT round(avg(b), 2) AS mean FROM t HAVING count(*) > 1",
    "SELECT id FROM t ORDER BY a LIMIT 2",
    "SELECT id, w AS wide FROM t ORDER BY wide DESC LIMIT 2 OFFSET 1",
    "SELECT a FROM t UNION SELECT b FROM t UNION ALL SELECT 1",
    "SELECT x.id, y.id AS other FROM t x, t y WHERE x.b = y.id",
    "SELECT x.id, q.n FROM t x JOIN (SELECT b, count(*) AS n FROM t GROUP BY b) q ON q.b = x.id",
    "WITH up AS (SELECT id, a FROM t WHERE a > 0) SELECT DISTINCT up.a FROM up JOIN t USING (id)",
]
UNGROUPED = (
    "SELECT y.id, upper(x.u) AS u, count(*) AS n FROM t x JOIN t y ON x.id = y.b GROUP BY y.id"
    " ORDER BY x.a"
)
UNSURE = {
    "postgres": [
        "date_trunc('week', m)",
        "d + 1",
        "p::float::integer",
        r"s ~ '\mA'",
        "j::text",
        "m::text",
    ],
    "mysql": ["s + 1", "s = 0", "soundex(s)", "week(d)", "substr(s, -1)", "d + 1", "a & 1"],
    "sqlite": ["s + 1", "typeof(a)", "a = 'x'", "julianday(d)", "s GLOB 'a*'", "j ->> '$.k'"],
}


def plain(value):
    """As any of the drivers might give it."""
    if isinstance(value, datetime | date):
        return str(value)
    try:
        return round(Decimal(repr(value) if isinstance(value, float) else value), 9).normalize()
    except (TypeError, ArithmeticError):
        return value


def results(database, view):
    return sorted((tuple(map(plain, row)) for row in database(f"SELECT * FROM {view}")), key=str)


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_a_view_gives_the_same_rows_or_is_listed(database, first, second):
    source, target = database(first), database(second)
    sure = [f"SELECT id, {each} AS x FROM t" for each in EVERYWHERE + OWN[first]] + QUERIES
    sure += [UNGROUPED] * (first == "mysql")
    unsure = [f"SELECT id, {each} AS x FROM t" for each in UNSURE[first]]
    views = {f"v{n}": query for n, query in enumerate(sure + unsure)}
    table = TABLE.format(moment="timestamp" if first == "postgres" else "datetime")
    source.script(";".join([table, ROWS, *(f"CREATE VIEW {v} AS {q}" for v, q in views.items())]))
    left_out = source.make(target)
    target(ROWS)
    listed = {
        views[n.removeprefix("public.")]: e.reason for (k, n), e in left_out.items() if k == "view"
    }
    assert {query: why for query, why in listed.items() if query in sure} == {}
    assert [query for query in unsure if query not in listed] == []
    both = ((q, results(source, v), results(target, v)) for v, q in views.items() if q in sure)
    assert [each for each in both if each[1] != each[2]] == []


def test_a_view_that_would_lose_inherited_rows_is_listed(database):
    source, target = database("postgres"), database("sqlite")
    source.script(
        "CREATE TABLE parent (a int); CREATE TABLE child () INHERITS (parent);"
        "CREATE VIEW every AS SELECT a FROM parent; CREATE VIEW own AS SELECT a FROM ONLY parent"
    )
    assert "inherit from parent" in source.make(target)["view", "public.every"].reason
    target.script("INSERT INTO parent VALUES (1); INSERT INTO child VALUES (2)")
    assert target("SELECT a FROM own") == [(1,)]


def test_a_view_that_mysql_could_not_read_is_listed(database):
    source, target = database("sqlite"), database("mysql")
    source.script(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, a int, b int);"
        "CREATE VIEW loose AS SELECT id, max(b) AS m FROM t GROUP BY a;"
        "CREATE VIEW by_key AS SELECT a, max(b) AS m, 'it''s \\ ?' AS c FROM t GROUP BY id"
    )
    left_out = source.make(target)
    assert list(left_out) == [("view", "loose")]
    assert "GROUP BY" in left_out["view", "loose"].reason
    assert target("SHOW TABLES") == [("by_key",), ("t",)]
    assert target("SELECT * FROM by_key") == []


def test_mysql_gets_random_uuids_and_keys_on_long_expressions(database):
    source, target = database("postgres"), database("mysql")
    source.script(
        "CREATE TABLE t (token uuid DEFAULT gen_random_uuid(), a text UNIQUE, b varchar(600));"
        "CREATE UNIQUE INDEX ON t (lower(a)); CREATE UNIQUE INDEX ON t (b) WHERE a IS NULL"
    )
    assert [name for kind, name in source.make(target) if kind == "unique key"] == []
    target("INSERT INTO t (a, b) VALUES ('a', 'x'), ('b', 'x'), (NULL, 'x')")
    assert "Duplicate" in target.refuses("INSERT INTO t (a) VALUES ('A')")
    assert "Duplicate" in target.refuses("INSERT INTO t (b) VALUES ('x')")
    tokens = {UUID(token) for (token,) in target("SELECT token FROM t")}
    assert [token.version for token in tokens] == [4, 4, 4]
