"""Subsets of random schemas, against the same closure worked out row by row."""

import random
from collections import defaultdict
from contextlib import contextmanager

import pytest

import setu
from setu_sql.source.subset.graph import Graph
from testbed import mysql, postgres


@contextmanager
def reader(to):
    """The location, for a user who may only read."""
    if to.kind == "sqlite":
        yield to.location
        return
    with {"postgres": postgres, "mysql": mysql}[to.kind].owner(to.location) as url:
        user, database = url.split("//")[1].split(":")[0], url.rpartition("/")[2]
        if to.kind == "postgres":
            to.sql(
                f"REVOKE ALL ON DATABASE {database} FROM {user}, PUBLIC",
                f"REVOKE CREATE ON SCHEMA public FROM {user}",
                f"GRANT CONNECT ON DATABASE {database} TO {user}",
                f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {user}",
            )
        else:
            to.sql(
                f"REVOKE ALL ON {database}.* FROM {user}", f"GRANT SELECT ON {database}.* TO {user}"
            )
        yield url


def read(to, *subset, location=None):
    """The first column of each table's rows."""
    with to.registry.source(location or to.location, subset=subset) as source:
        return {
            stream.name: sorted(
                value
                for batch in source.plugin.read(setu.ReadRequest(stream=stream))
                for value in batch.data[0].to_pylist()
            )
            for stream in source.streams()
        }


KEYS = [{"id": "int"}, {"code": "varchar(9)"}, {"a": "varchar(5)", "b": "bigint"}]


def values(n):
    return {"id": str(n), "code": f"'c{n}'", "a": f"'a{n % 3}'", "b": str(n // 3)}


def make_random(to, seed, tables=5, rows=12):
    """Gives each foreign key, with the parent's row for each row that has one."""
    chance, names = random.Random(seed), [f"t{n}" for n in range(tables)]
    links, later = {}, []
    for child in names:
        columns = ["id int NOT NULL UNIQUE", "code varchar(9) UNIQUE", "a varchar(5)", "b bigint"]
        clauses, data = ["UNIQUE (a, b)"], [list(values(n).values()) for n in range(rows)]
        clauses += ["PRIMARY KEY (id)"] * (chance.random() < 0.7)
        for number in range(chance.randint(1, 3)):
            parent, key = chance.choice(names), chance.choice(KEYS)
            own = tuple(f"f{number}{name}" for name in key)
            columns += [f"f{number}{name} {type}" for name, type in key.items()]
            link = links[setu.Reference(child, own, parent, tuple(key))] = {}
            for n, row in enumerate(data):
                target = chance.randrange(rows)
                cells = [values(target)[name] for name in key]
                if chance.random() < 0.55:
                    cells[chance.randrange(len(cells))] = "NULL"
                else:
                    link[n] = target
                row += cells
            clause = f"FOREIGN KEY ({', '.join(own)}) REFERENCES {parent} ({', '.join(key)})"
            clauses += [clause] * (to.kind == "sqlite")
            later += [f"ALTER TABLE {child} ADD {clause}"] * (to.kind != "sqlite")
        to.sql(
            f"CREATE TABLE {child} ({', '.join(columns + clauses)})",
            f"INSERT INTO {child} VALUES " + ", ".join(f"({', '.join(row)})" for row in data),
        )
    to.sql(*later, "SELECT 1")
    return links


def closure(links, starts):
    graph, taken = Graph(links), defaultdict(set)
    for start, ids in starts.items():
        own = {start: ids}
        for table, keys in list(graph.descent(start).items())[1:]:
            own[table] = {n for k in keys for n, to in links[k].items() if to in own[k.parent]}
        for table, found in own.items():
            taken[table] |= found
    for _ in range(100):
        for key, link in links.items():
            taken[key.parent] |= {to for n, to in link.items() if n in taken[key.child]}
    related = graph.reach(starts, up=True, down=True)
    return {k.child: sorted(taken[k.child] if k.child in related else range(12)) for k in links}


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 9))]
)
def test_a_subset_is_the_chosen_rows_theirs_and_all_that_these_need(to, seed):
    links = make_random(to, seed)
    with reader(to) as location:
        assert read(to, "t0:t0.id < 2", location=location) == closure(links, {"t0": {0, 1}})
        both = read(to, "t1:code = 'c3' -- one", "t3:id = 7", location=location)
        assert both == closure(links, {"t1": {3}, "t3": {7}})


def test_a_self_reference_is_followed_up_to_its_end_and_never_down(to):
    chain = ", ".join(f"({n}, {n - 1 if n else 'NULL'})" for n in range(1500))
    to.sql(
        "CREATE TABLE t (id int PRIMARY KEY, boss int, FOREIGN KEY (boss) REFERENCES t (id))",
        f"INSERT INTO t VALUES {chain}",
    )
    assert read(to, "t:id = 1200") == {"t": list(range(1201))}


def test_a_share_is_of_any_key_and_keeps_its_rows_as_the_table_grows(to):
    rows = [f"({n}, 'n{n}')" for n in range(2000)]
    keys = {"by_number": ", PRIMARY KEY (n)", "by_text": ", PRIMARY KEY (s)", "by_row": ""}
    for name, key in keys.items():
        to.sql(f"CREATE TABLE {name} (n int, s varchar(9){key})")
        to.sql(f"INSERT INTO {name} VALUES {', '.join(rows[:1000])}")
    before = read(to, "by_*:10%")
    assert len(before["by_number"]) in (99, 100, 101)
    for name in keys:
        assert 70 < len(before[name]) < 130
        to.sql(f"INSERT INTO {name} VALUES {', '.join(rows[1000:])}")
    assert {k: [n for n in ids if n < 1000] for k, ids in read(to, "by_*:10%").items()} == before


def test_a_partitioned_table_is_one_table(to_postgres):
    to_postgres.sql(
        "CREATE TABLE u (id int PRIMARY KEY) PARTITION BY HASH (id)",
        "CREATE TABLE o (id int, a int REFERENCES u, b int REFERENCES u) PARTITION BY HASH (id)",
        *(
            f"CREATE TABLE {t}{n} PARTITION OF {t} FOR VALUES WITH (MODULUS 2, REMAINDER {n})"
            for t in "uo"
            for n in (0, 1)
        ),
        "INSERT INTO u SELECT generate_series(1, 9)",
        "INSERT INTO o SELECT n, n, n + 1 FROM generate_series(1, 8) n",
    )
    assert read(to_postgres, "u:id = 3") == {"u": [2, 3, 4], "o": [2, 3]}


def test_the_unique_columns_include_those_of_expressions(to):
    to.sql(
        "CREATE TABLE t (id int PRIMARY KEY, email varchar(9), x int, y int, z int, UNIQUE (x, y))",
        "CREATE UNIQUE INDEX by_email ON t ((lower(email)))",
        "CREATE INDEX by_z ON t (z)",
    )
    with reader(to) as location, to.registry.source(location) as source:
        found = {
            column for table, column in source.plugin.unique_columns() if table[-2:] in (".t", "t")
        }
    assert found == {"id", "email", "x", "y"}


def test_too_many_ways_between_two_tables_are_refused(to_sqlite):
    to_sqlite.sql("CREATE TABLE t0 (id int PRIMARY KEY)")
    for n in range(1, 40):
        keys = f"a int REFERENCES t{n - 1}, b int REFERENCES t{n - 1}"
        to_sqlite.sql(f"CREATE TABLE t{n} (id int PRIMARY KEY, {keys})")
    with pytest.raises(setu.ConfigError, match="in more than 5,000 ways"):
        read(to_sqlite, "t0:5%")
