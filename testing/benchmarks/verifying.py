"""`setu verify` on a true copy, and on one with planted faults."""

import json
import shlex
import subprocess

from benchmarks import lineitem, tools
from benchmarks.rounds import Trial
from benchmarks.stores import psql
from benchmarks.timing import program, timed

# lineitem has no time of day and no NULL, so two columns are added for those faults.
_WIDENED = """
CREATE TABLE {0} AS SELECT *, l_shipdate + time '12:00' AS l_seen, '' AS l_note FROM lineitem;
ALTER TABLE {0} ADD PRIMARY KEY ({1})
"""
# Each row is the first line of the order that lies this far into the table.
_ROW = """
(l_orderkey, l_linenumber) = (SELECT percentile_disc({}) WITHIN GROUP (ORDER BY l_orderkey), 1
    FROM original)
"""
_CHANGES = {
    0.2: ("l_extendedprice", "l_extendedprice + 0.01"),
    0.4: ("l_seen", "l_seen + interval '1 microsecond'"),
    0.6: ("l_note", "NULL"),
    0.8: ("l_comment", f"(SELECT l_comment FROM original WHERE {_ROW.format(1)})"),
    1: ("l_comment", f"(SELECT l_comment FROM original WHERE {_ROW.format(0.8)})"),
}


def copy(trial: Trial) -> None:
    timed(tools.setu(trial), trial.folder)
    subprocess.run(psql(trial.target, "VACUUM ANALYZE", "CHECKPOINT"), check=True)


def verify(trial: Trial) -> list[str]:
    return [program(), "verify", *tools.setu(trial)[2:]]


def plant(trial: Trial) -> None:
    copy(trial)
    statements = [
        *(_WIDENED.format(name, ", ".join(lineitem.KEY)) for name in ("original", "planted")),
        f"UPDATE planted SET l_linenumber = 99 WHERE {_ROW.format(0)}",
        *(
            f"UPDATE planted SET {c} = {v} WHERE {_ROW.format(at)}"
            for at, (c, v) in _CHANGES.items()
        ),
        "VACUUM ANALYZE",
        "CHECKPOINT",
    ]
    subprocess.run(psql(trial.target, *statements), check=True)


def find(trial: Trial, *flags: str) -> list[str]:
    command = [program(), "verify", trial.target, trial.target, "--json", *flags]
    command += ["--stream", "original", "--to", "planted", "--settle-seconds", "0"]
    return ["sh", "-c", f"{shlex.join(command)} > found.json; test $? = 1"]


def misjudged(trial: Trial) -> str:
    def order(at: float) -> str:
        query = f"COPY (SELECT l_orderkey FROM original WHERE {_ROW.format(at)}) TO STDOUT"
        return subprocess.check_output(psql(trial.target, query), text=True).strip()

    planted = [("missing", order(0), "1"), ("extra", order(0), "99")]
    planted_changes = [("different", order(at), "1", name) for at, (name, _) in _CHANGES.items()]
    result = json.loads((trial.folder / "found.json").read_text())
    found = [(s["kind"], *s["key"].values(), *s["source"]) for s in result["streams"][0]["samples"]]
    exact = sorted(found) == sorted([*planted, *planted_changes])
    return "" if exact and result["remaining"] == len(found) else "not the planted faults"
