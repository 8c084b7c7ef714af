"""`setu migrate` of the whole TPC-H schema, with its keys and indexes, beside `pg_dump | psql`."""

import json
import shlex
import sys
from collections.abc import Sequence
from functools import cache
from statistics import median

from benchmarks import lineitem, results, rounds, tools, tpch
from benchmarks.results import Result
from benchmarks.rounds import Job, Tool, Trial
from benchmarks.stores import database, query
from benchmarks.timing import program

_DUMP = "`pg_dump \\| psql`"
_NAMES = {
    "floor": _DUMP,
    "setu": "Setu, from Postgres",
    "setu-mysql": "Setu, from MySQL",
    "baseline": "The baseline, from Postgres",
}
_AFTERWARDS = "verify", "complete"
_OBJECTS = f"""
SELECT count(*) FILTER (WHERE contype = 'p'),
    count(*) FILTER (WHERE contype = 'f' AND convalidated),
    (SELECT count(*) FROM pg_indexes WHERE schemaname = 'public' AND tablename !~ '^_setu')
FROM pg_constraint WHERE conrelid::regclass::text IN {tuple(tpch.TABLES)}
"""


def _migrate(source: str, target: str) -> list[str]:
    return [
        "sh",
        "-c",
        f"{shlex.join([program(), 'migrate', source, target, '--json'])} > report.json",
    ]


def _from_mysql(trial: Trial) -> list[str]:
    return _migrate(trial.stores.loaded("mysql", tpch.load_mysql, trial.scale), trial.target)


def _verification(trial: Trial) -> float:
    stages = json.loads((trial.folder / "report.json").read_text())["seconds"]
    return float(sum(stages[each] for each in _AFTERWARDS))


@cache
def _contents(url: str) -> list[object]:
    """A hash of each table, and how many keys and indexes there are."""
    hashed = "SELECT count(*), sum(hashtextextended(t::text, 0)) FROM {} t"
    return [query(url, sql) for sql in [*map(hashed.format, tpch.TABLES), _OBJECTS]]


def _difference(trial: Trial) -> str:
    return "" if _contents(trial.target) == _contents(trial.source) else "values or keys differ"


def _rows(scale: float) -> int:
    return sum(lineitem.rows(scale, table) for table in tpch.TABLES)


def _table(saved: Sequence[Result], titles: dict[str, str]) -> str:
    sound = {each.tool: each for each in saved if not each.fault}
    rows = [[_NAMES[each.tool], each.fault, "", "", "", ""] for each in saved if each.fault]
    for tool, each in sorted(sound.items()):
        over = f"{each.median / sound['floor'].median:.2f}" if "floor" in sound else ""
        whole = median(map(sum, zip(each.seconds, each.excluded, strict=True)))
        figures = f"{each.median:.2f}", over, f"{whole:.2f}", f"{each.peak:.0f}"
        rows.append([_NAMES[tool], *figures, str(len(each.seconds))])
    heads = "Tool", "Before the verification", f"Over {_DUMP}", "In all", "Peak MB", "Rounds"
    return f"Seconds for {saved[0].rows:,} rows:\n\n{results.markdown(heads, rows)}" if rows else ""


TOOLS = (
    Tool("floor", tools.dump_and_restore),
    Tool("setu", lambda trial: _migrate(trial.source, trial.target), excluded=_verification),
    Tool("setu-mysql", _from_mysql, excluded=_verification),
)
_SOURCE = database("postgres", tpch.load_postgres)
JOB = Job("migration", "TPC-H", _SOURCE, "postgres", TOOLS, _difference, _rows)

if __name__ == "__main__":
    sys.exit(rounds.main("migration", __doc__, [JOB], _table))
