"""The table of jobs."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from benchmarks import tools, verifying
from benchmarks.lineitem import COLUMNS, Expected
from benchmarks.stores import Source, Target

EVERY_ROW = Expected()


@dataclass(frozen=True)
class Tool:
    """`expected` is None for a command that writes nothing. Only `command` is timed.

    `judge` says what is wrong with its output, if anything.
    """

    name: str
    command: Callable[[tools.Trial], list[str]]
    expected: Expected | None = EVERY_ROW
    prepare: Callable[[tools.Trial], None] = lambda trial: None
    judge: Callable[[tools.Trial], str] = lambda trial: ""


@dataclass(frozen=True)
class Job:
    """`size` multiplies the scale."""

    name: str
    source: Source
    target: Target
    tools: tuple[Tool, ...]
    size: float = 1


_KEPT = "l_quantity < 50"
_COMPUTED = {"l_net": "l_extendedprice * (1 - l_discount)"}
_STEPS: list[dict[str, object]] = [
    {"cast": {"columns": {"l_linenumber": "int64"}}},
    {"filter": {"where": _KEPT}},
    {"compute": {"columns": _COMPUTED}},
    {"validate": {"required": ["l_shipmode"], "checks": ["l_net >= 0"]}},
]

SETU = Tool("setu", tools.setu)
ONE_COMMIT = Tool("setu-one-commit", lambda trial: tools.setu(trial, "--commit-seconds", "86400"))
# A step that changes nothing, so that the rows go through Arrow as they do with any other.
DECODED = Tool("setu-decoded", lambda trial: tools.setu(trial, "--select", ",".join(COLUMNS)))
STEPS = Tool("setu-steps", lambda trial: tools.setu_run(trial, _STEPS), Expected(_KEPT, _COMPUTED))
VERIFY = Tool("setu-verify", verifying.verify, prepare=verifying.copy)
FAULTS = Tool("setu-verify-faults", verifying.find, None, verifying.plant, verifying.misjudged)
FAULTS_STREAMED = replace(
    FAULTS,
    name="setu-verify-faults-streamed",
    command=lambda trial: verifying.find(trial, "--where", "l_orderkey > 0"),
)
FLOOR = Tool("floor", tools.floor)
READ_FLOOR = Tool("floor", tools.floor, expected=None)
DLT = Tool("dlt", tools.dlt)
DUCKDB = Tool("duckdb", tools.duckdb, prepare=tools.before_duckdb)
SLING = Tool("sling", tools.sling)

JOBS = (
    Job("pg-pg", "postgres", "postgres", (SETU, FLOOR, DLT, SLING, ONE_COMMIT, DECODED, STEPS)),
    Job("csv-pg", "csv", "postgres", (SETU, FLOOR, DLT, SLING)),
    Job("pg-parquet", "postgres", "parquet", (SETU, READ_FLOOR, DLT)),
    Job("pg-duckdb", "postgres", "duckdb", (SETU, DLT, DUCKDB)),
    Job("pg-delta", "postgres", "delta", (SETU, DLT, DUCKDB)),
    Job("pg-iceberg", "postgres", "iceberg", (SETU, DLT, DUCKDB)),
    Job("upsert", "postgres", "filled postgres", (SETU, DLT, SLING)),
    Job("verify", "postgres", "postgres", (SETU, VERIFY, FAULTS, FAULTS_STREAMED)),
    Job("verify-csv", "csv", "postgres", (SETU, VERIFY)),
    Job("mysql-pg", "mysql", "postgres", (SETU, DLT, SLING)),
    # Smaller, because the peers use INSERT and would take minutes a turn.
    Job("pg-mysql", "postgres", "mysql", (SETU, DLT, SLING), size=0.25),
    Job("mongodb-pg", "mongodb", "postgres", (SETU, DLT, SLING)),
    Job("pg-pg-x10", "postgres", "postgres", (SETU,), size=10),
    Job("csv-pg-x10", "csv", "postgres", (SETU,), size=10),
    Job("pg-parquet-x10", "postgres", "parquet", (SETU,), size=10),
    Job("pg-duckdb-x10", "postgres", "duckdb", (SETU,), size=10),
    Job("pg-delta-x10", "postgres", "delta", (SETU,), size=10),
    Job("pg-iceberg-x10", "postgres", "iceberg", (SETU,), size=10),
)
