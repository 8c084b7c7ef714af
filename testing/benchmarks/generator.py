"""Time a generator of flat dicts into Postgres, with Setu and with dlt, and check every value."""

import sys

from benchmarks import rounds, tools
from benchmarks.generated_rows import EXPECTED, orders
from benchmarks.rounds import Job, Tool, Trial
from benchmarks.stores import query
from benchmarks.timing import HERE, program

_rows = rounds.scaled(1_000_000)


def _tool(name: str, check: rounds.Check | None = None) -> Tool:
    def command(trial: Trial) -> list[str]:
        script, arguments = "generated_rows.py", (name, trial.target, str(_rows(trial.scale)))
        if name.startswith("dlt"):
            return tools.peer_script(script, *arguments)
        return [program("python"), "-P", str(HERE / script), *arguments]

    return Tool(name, command, check)


def _difference(trial: Trial) -> str:
    copied = f"SELECT {', '.join(next(orders(1)))} FROM orders"
    expected = EXPECTED.format(rows=_rows(trial.scale))
    either = f"({copied} EXCEPT ALL {expected}) UNION ALL ({expected} EXCEPT ALL {copied})"
    [(count,)] = query(trial.target, f"SELECT count(*) FROM ({either}) AS differing")
    return f"{count:,} rows differ" if count else ""


# The floor only makes the rows.
TOOLS = *map(_tool, ["setu", "dlt-csv", "dlt-parquet"]), _tool("floor", rounds.writes_nothing)
JOB = Job(
    "generator", "A generator to Postgres", lambda *_: "", "postgres", TOOLS, _difference, _rows
)

if __name__ == "__main__":
    sys.exit(rounds.main("generator", __doc__, [JOB]))
