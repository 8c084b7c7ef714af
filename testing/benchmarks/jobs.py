"""The table of the jobs that copy lineitem."""

from dataclasses import replace

from benchmarks import lineitem, tools, verifying
from benchmarks.fingerprints import Expected, difference_unquoted
from benchmarks.rounds import Job, Tool, writes_nothing
from benchmarks.stores import IN_MONGODB, IN_MYSQL, IN_POSTGRES, Source, Target, in_csv

_EVERY_ROW = Expected()
_KEPT = "l_quantity < 50"
_COMPUTED = {"l_net": "l_extendedprice * (1 - l_discount)"}
_STEPS: list[dict[str, object]] = [
    {"cast": {"columns": {"l_linenumber": "int64"}}},
    {"filter": {"where": _KEPT}},
    {"compute": {"columns": _COMPUTED}},
    {"validate": {"required": ["l_shipmode"], "checks": ["l_net >= 0"]}},
]

SETU = Tool("setu", tools.setu)
PURE = Tool("setu-pure", lambda trial: ["env", "SETU_NATIVE=0", *tools.setu(trial)])
ONE_COMMIT = Tool("setu-one-commit", lambda trial: tools.setu(trial, "--commit-seconds", "86400"))
# A step that changes nothing, so that the rows go through Arrow as they do with any other.
DECODED = Tool(
    "setu-decoded", lambda trial: tools.setu(trial, "--select", ",".join(lineitem.COLUMNS))
)
STEPS = Tool(
    "setu-steps", lambda trial: tools.setu_run(trial, _STEPS), Expected(_KEPT, _COMPUTED).difference
)
VERIFY = Tool("setu-verify", verifying.verify, prepare=verifying.copy)
FAULTS = Tool("setu-verify-faults", verifying.find, verifying.misjudged, verifying.plant)
FAULTS_STREAMED = replace(
    FAULTS,
    name="setu-verify-faults-streamed",
    command=lambda trial: verifying.find(trial, "--where", "l_orderkey > 0"),
)
FLOOR = Tool("floor", tools.floor)
READ_FLOOR = Tool("floor", tools.floor, writes_nothing)
DLT = Tool("dlt", tools.dlt)
DUCKDB = Tool("duckdb", tools.duckdb, prepare=tools.before_duckdb)
SLING = Tool("sling", tools.sling)
SLING_FROM_MONGODB = Tool("sling", tools.sling, difference_unquoted)
PEERS = DUCKDB, DLT, SLING
VARIANTS = PURE, ONE_COMMIT, DECODED, STEPS


def _job(name: str, title: str, source: Source, target: Target, *others: Tool) -> Job:
    return Job(name, title, source, target, (SETU, *others), _EVERY_ROW.difference, lineitem.rows)


def _ten_times(job: Job) -> Job:
    """Without the peers that would take minutes a turn."""
    quick = tuple(tool for tool in job.tools if tool.name in ("setu", "floor", "duckdb"))
    return replace(job, name=f"{job.name}-x10", tools=quick, size=10)


HEADLINE = (
    _job("pg-pg", "Postgres to Postgres", IN_POSTGRES, "postgres", FLOOR, *PEERS, *VARIANTS),
    _job("csv-pg", "CSV to Postgres", in_csv, "postgres", FLOOR, *PEERS),
    _job(
        "pg-parquet", "Postgres to Parquet", IN_POSTGRES, "parquet", READ_FLOOR, DUCKDB, DLT, PURE
    ),
)
ANALYTICS = (
    _job("pg-duckdb", "Postgres to DuckDB", IN_POSTGRES, "duckdb", DUCKDB, DLT),
    _job("pg-delta", "Postgres to Delta Lake", IN_POSTGRES, "delta", DUCKDB, DLT),
    _job("pg-iceberg", "Postgres to Iceberg", IN_POSTGRES, "iceberg", DUCKDB, DLT),
)
JOBS = (
    *HEADLINE,
    *ANALYTICS,
    _job("upsert", "Upsert over the same keys", IN_POSTGRES, "filled postgres", FLOOR, *PEERS),
    _job("verify", "Verify, in Postgres", IN_POSTGRES, "postgres", VERIFY, FAULTS, FAULTS_STREAMED),
    _job("verify-csv", "Verify, CSV to Postgres", in_csv, "postgres", VERIFY),
    _job("mysql-pg", "MySQL to Postgres", IN_MYSQL, "postgres", *PEERS),
    # Smaller, because the peers use INSERT and would take minutes a turn.
    replace(_job("pg-mysql", "Postgres to MySQL", IN_POSTGRES, "mysql", *PEERS), size=0.25),
    _job("mongodb-pg", "MongoDB to Postgres", IN_MONGODB, "postgres", DLT, SLING_FROM_MONGODB),
    *map(_ten_times, HEADLINE + ANALYTICS),
)
