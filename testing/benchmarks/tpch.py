"""The eight tables of TPC-H, with their keys and an index for each foreign key."""

import subprocess

from benchmarks import lineitem
from benchmarks.stores import psql
from testbed import mysql

_MONEY = "decimal(15,2)"
TABLES = {
    "region": "r_regionkey bigint, r_name varchar(25), r_comment varchar(152)",
    "nation": "n_nationkey bigint, n_name varchar(25), n_regionkey bigint, n_comment varchar(152)",
    "part": "p_partkey bigint, p_name varchar(55), p_mfgr varchar(25), p_brand varchar(10), "
    "p_type varchar(25), p_size integer, p_container varchar(10), "
    f"p_retailprice {_MONEY}, p_comment varchar(23)",
    "supplier": "s_suppkey bigint, s_name varchar(25), s_address varchar(40), s_nationkey bigint, "
    f"s_phone varchar(15), s_acctbal {_MONEY}, s_comment varchar(101)",
    "partsupp": "ps_partkey bigint, ps_suppkey bigint, ps_availqty integer, "
    f"ps_supplycost {_MONEY}, ps_comment varchar(199)",
    "customer": "c_custkey bigint, c_name varchar(25), c_address varchar(40), c_nationkey bigint, "
    f"c_phone varchar(15), c_acctbal {_MONEY}, c_mktsegment varchar(10), c_comment varchar(117)",
    "orders": "o_orderkey bigint, o_custkey bigint, o_orderstatus varchar(1), "
    f"o_totalprice {_MONEY}, o_orderdate date, o_orderpriority varchar(15), o_clerk varchar(15), "
    "o_shippriority integer, o_comment varchar(79)",
    "lineitem": ", ".join(f"{name} {kind}" for name, kind in lineitem.COLUMNS.items()),
}
_KEYS = {name: columns.split()[0] for name, columns in TABLES.items()} | {
    "partsupp": "ps_partkey, ps_suppkey",
    "lineitem": ", ".join(lineitem.KEY),
}
_REFERENCES = (
    ("nation", "n_regionkey", "region"),
    ("supplier", "s_nationkey", "nation"),
    ("customer", "c_nationkey", "nation"),
    ("partsupp", "ps_partkey", "part"),
    ("partsupp", "ps_suppkey", "supplier"),
    ("orders", "o_custkey", "customer"),
    ("lineitem", "l_orderkey", "orders"),
    ("lineitem", "l_partkey, l_suppkey", "partsupp"),
)
_CREATE = [
    f"CREATE TABLE {name} ({columns.replace(', ', ' NOT NULL, ')} NOT NULL)"
    for name, columns in TABLES.items()
]
_PRIMARY = [f"ALTER TABLE {name} ADD PRIMARY KEY ({key})" for name, key in _KEYS.items()]
_INDEXES = [
    f"CREATE INDEX {table}_{number} ON {table} ({columns})"
    for number, (table, columns, *_) in enumerate(
        [*_REFERENCES, ("lineitem", "l_shipdate"), ("orders", "o_orderdate")]
    )
    if not _KEYS[table].startswith(columns)
]
_FOREIGN = [
    f"ALTER TABLE {table} ADD FOREIGN KEY ({columns}) REFERENCES {parent} ({_KEYS[parent]})"
    for table, columns, parent in _REFERENCES
]


def load_postgres(url: str, scale: float) -> None:
    loads = (f"\\copy {name} FROM '{lineitem.csv_file(scale, name)}' CSV HEADER" for name in TABLES)
    steps = *_CREATE, *loads, *_PRIMARY, *_INDEXES, *_FOREIGN, "VACUUM ANALYZE", "CHECKPOINT"
    subprocess.run(psql(url, *steps), check=True)


def load_mysql(url: str, scale: float) -> None:
    with mysql.connect(url) as connection, connection.cursor() as cursor:
        for statement in "SET sql_log_bin = 0, foreign_key_checks = 0", *_CREATE, *_PRIMARY:
            cursor.execute(statement)
        for name in TABLES:
            cursor.execute(
                f"LOAD DATA LOCAL INFILE %s INTO TABLE {name}"
                " FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '\"' IGNORE 1 LINES",
                [str(lineitem.csv_file(scale, name))],
            )
        for statement in *_INDEXES, *_FOREIGN, f"ANALYZE TABLE {', '.join(TABLES)}":
            cursor.execute(statement)
