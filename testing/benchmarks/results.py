"""Timings: keeping them between runs, and showing them as the tables in the docs."""

import json
import os
import platform
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median, quantiles

FOLDER = Path("build/benchmarks")
NAMES = {
    "setu": "Setu",
    "floor": "Floor",
    "duckdb": "DuckDB",
    "dlt": "dlt",
    "dlt-parquet": "dlt, Parquet",
    "dlt-csv": "dlt, CSV",
    "sling": "Sling",
}
"""The tools that have a column. Any other is Setu, run in another way."""
PEERS = [tool for tool in NAMES if tool not in ("setu", "floor")]


@dataclass
class Result:
    """One tool on one job. A tool with a `fault` takes no further turn and gets no ratio."""

    job: str
    tool: str
    rows: int
    seconds: list[float] = field(default_factory=list)
    megabytes: list[float] = field(default_factory=list)
    excluded: list[float] = field(default_factory=list)
    """Further seconds of each turn, for work that the other tools leave undone."""
    fault: str = ""

    @property
    def median(self) -> float:
        return median(self.seconds)

    @property
    def peak(self) -> float:
        return max(self.megabytes)


def load(benchmark: str, folder: Path = FOLDER) -> list[Result]:
    file = folder / f"{benchmark}.json"
    saved = json.loads(file.read_text())["results"] if file.exists() else []
    return [Result(**each) for each in saved]


def save(benchmark: str, results: Iterable[Result], folder: Path = FOLDER) -> list[Result]:
    """Each replaces the saved one of its job and tool, and all of its job at another size."""
    merged = {(each.job, each.tool): each for each in load(benchmark, folder)}
    for new in results:
        merged = {k: v for k, v in merged.items() if v.job != new.job or v.rows == new.rows}
        merged[new.job, new.tool] = new
    machine = {"cores": os.cpu_count(), "system": platform.platform()}
    document = {"version": 2, **machine, "python": platform.python_version()}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{benchmark}.json").write_text(
        json.dumps(document | {"results": [asdict(each) for each in merged.values()]}, indent=1)
    )
    return list(merged.values())


def markdown(heads: Sequence[str], rows: Sequence[Sequence[str]], labels: int = 1) -> str:
    """Without the columns that are empty. The first `labels` are text, and the others figures."""
    kept = [at for at in range(len(heads)) if any(row[at] for row in rows)]
    head, *body = (f"| {' | '.join(row[at] for at in kept)} |" for row in [heads, *rows])
    rule = f"|{'|'.join('---' if at < labels else '--:' for at in kept)}|"
    return "\n".join([head, rule, *body, ""]) if rows else ""


def tables(results: Sequence[Result], titles: dict[str, str]) -> str:
    """Median seconds: a row for each job, and then one for each other way of running Setu."""
    jobs, variants = [], []
    for job, title in titles.items():
        own = {each.tool: each for each in results if each.job == job}
        if not own:
            continue
        setu, rows = own.get("setu"), next(iter(own.values())).rows
        peers = (own[tool] for tool in PEERS if tool in own and not own[tool].fault)
        fastest = min(peers, key=lambda each: each.median, default=None)
        rounds = dict.fromkeys(str(len(own[tool].seconds)) for tool in NAMES if tool in own)
        cells = [title, f"{rows:,}", ", ".join(rounds), *(_seconds(own.get(t)) for t in NAMES)]
        jobs.append([*cells, _ratio(fastest, setu), _ratio(setu, own.get("floor")), _peak(setu)])
        variants += [
            [title, tool, str(len(each.seconds)), _seconds(each), _ratio(each, setu), _peak(each)]
            for tool, each in own.items()
            if tool not in NAMES
        ]
    ratios = "Lead over the fastest peer", "Over the floor", "Setu's peak MB"
    first = markdown(["Job", "Rows", "Rounds", *NAMES.values(), *ratios], jobs)
    heads = "Job", "Variant", "Rounds", "Seconds", "Over plain Setu", "Peak MB"
    return f"{first}\n{markdown(heads, variants, labels=2)}"


def lags(by_target: dict[str, Result]) -> str:
    """Here `rows` are transactions a second, and `seconds` the lag at each look."""
    rows = []
    for target, each in by_target.items():
        figures = each.median, quantiles(each.seconds, n=100, method="inclusive")[-1]
        rows.append(
            [target, f"{each.rows:,}", *(f"{s:.2f}" for s in (*figures, max(each.seconds)))]
        )
    return markdown(["To", "Transactions a second", "Median lag", "99th percentile", "Worst"], rows)


def _seconds(result: Result | None) -> str:
    return "" if result is None else result.fault or f"{result.median:.2f}"


def _ratio(above: Result | None, below: Result | None) -> str:
    if above is None or below is None or above.fault or below.fault:
        return ""
    return f"{above.median / below.median:.2f}"


def _peak(result: Result | None) -> str:
    return "" if result is None or result.fault else f"{result.peak:.0f}"
