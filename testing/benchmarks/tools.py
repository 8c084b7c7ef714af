"""The command with which each tool does a job, in its fastest setting."""

import json
import shlex
from pathlib import Path
from urllib.parse import urlsplit

import deltalake

from benchmarks import lineitem
from benchmarks.rounds import Trial
from benchmarks.stores import LAKES, psql
from benchmarks.timing import HERE, install, program
from testbed import lakes, postgres
from testbed.environments import python_with

_MERGE = f"""
MERGE INTO lineitem t USING staged s ON {" AND ".join(f"t.{n} = s.{n}" for n in lineitem.KEY)}
WHEN MATCHED THEN UPDATE SET
    {", ".join(f"{n} = s.{n}" for n in lineitem.COLUMNS if n not in lineitem.KEY)}
WHEN NOT MATCHED THEN INSERT VALUES (s.*)
"""
_DUCKDB_EXTENSIONS = "avro", "delta", "iceberg", "mysql-scanner", "postgres-scanner"


def _from_file(trial: Trial) -> bool:
    return "://" not in trial.source


def _upserts(trial: Trial) -> bool:
    return trial.kind == "filled postgres"


def pipe(*commands: list[str]) -> list[str]:
    return ["bash", "-o", "pipefail", "-c", " | ".join(map(shlex.join, commands))]


def dump_and_restore(trial: Trial) -> list[str]:
    return pipe([str(postgres.bin_folder() / "pg_dump"), trial.source], psql(trial.target))


def setu(trial: Trial, *flags: str) -> list[str]:
    stream = [] if _from_file(trial) else ["--stream", "lineitem"]
    mode = ["--mode", "upsert"] if _upserts(trial) else []
    kind = [f"--destination-option=kind={trial.kind}"] if trial.kind in LAKES else []
    extra = "mongodb" if trial.source.startswith("mongodb") else None  # which brings numpy
    return [program(extra=extra), "copy", trial.source, trial.target, *kind, *stream, *mode, *flags]


def setu_run(trial: Trial, steps: list[dict[str, object]]) -> list[str]:
    document = trial.folder / "pipeline.json"
    ends = {"source": trial.source, "destination": trial.target}
    streams = {"public.lineitem": {"steps": steps}}
    document.write_text(json.dumps({"name": "benchmark", **ends, "streams": streams}))
    return [program(), "run", str(document)]


def floor(trial: Trial) -> list[str]:
    if _from_file(trial):
        return psql(
            trial.target, lineitem.CREATE, f"\\copy lineitem FROM '{trial.source}' CSV HEADER"
        )
    read = psql(trial.source, "COPY lineitem TO STDOUT (FORMAT binary)")
    if trial.kind == "parquet":
        return ["sh", "-c", f"{shlex.join(read)} > /dev/null"]
    load = "COPY {} FROM STDIN (FORMAT binary)"
    if _upserts(trial):
        steps = "CREATE TEMPORARY TABLE staged (LIKE lineitem)", load.format("staged"), _MERGE
    else:
        steps = lineitem.CREATE, load.format("lineitem"), lineitem.ADD_KEY
    return pipe(read, psql(trial.target, *steps))


def dlt(trial: Trial) -> list[str]:
    key = lineitem.KEY if _upserts(trial) else ()
    return peer_script("dlt_pipeline.py", trial.source, trial.target, *key)


def peer_script(name: str, *arguments: str) -> list[str]:
    return [str(_peers() / "bin/python"), "-P", str(HERE / name), *arguments]


def duckdb_running(trial: Trial, *statements: str) -> list[str]:
    """With the trial's databases attached as `s` and `t`, and only the extensions they need."""
    extensions = {"delta": ["delta"], "iceberg": ["avro", "iceberg"]}.get(trial.kind, [])
    attach = []
    for url, name, access in (trial.source, "s", ", READ_ONLY"), (trial.target, "t", ""):
        if system := {"postgresql": "postgres", "mysql": "mysql"}.get(urlsplit(url).scheme):
            extensions.append(f"{system}_scanner")
            attach.append(f"ATTACH '{url}' AS {name} (TYPE {system}{access})")
    wanted = (f"duckdb-extension-{name}=={lakes.VERSION}" for name in _DUCKDB_EXTENSIONS)
    python = python_with("duckdb-peer", f"duckdb=={lakes.VERSION}", *wanted)
    session = str(python), "-I", str(lakes.SCRIPT), ",".join(dict.fromkeys(extensions))
    return [*session, "SET preserve_insertion_order = false", *attach, *statements]


def on_target(sql: str, system: str = "postgres") -> str:
    """DuckDB's statement that has the target's server run `sql`."""
    return f"CALL {system}_execute('t', {lakes.literal(sql)})"


def duckdb(trial: Trial) -> list[str]:
    table, rows = f"{trial.target}/lineitem", "FROM s.lineitem"
    if _from_file(trial):
        decimals = {n: kind for n, kind in lineitem.COLUMNS.items() if kind.startswith("decimal")}
        rows = f"FROM read_csv('{trial.source}', types = {decimals})"
    create, insert = f"CREATE TABLE t.lineitem AS {rows}", f"INSERT INTO t.lineitem {rows}"
    statements = {
        "postgres": [create] if _from_file(trial) else [create, on_target(lineitem.ADD_KEY)],
        # Faster than its own MERGE, which reads the target and updates it by row address.
        "filled postgres": [
            on_target("CREATE UNLOGGED TABLE staged (LIKE lineitem)"),
            f"INSERT INTO t.staged {rows}",
            on_target(f"{_MERGE}; DROP TABLE staged"),
        ],
        "mysql": [*(on_target(s, "mysql") for s in (lineitem.CREATE, lineitem.ADD_KEY)), insert],
        "parquet": [f"COPY ({rows}) TO '{trial.target}'"],
        "duckdb": [f"ATTACH '{trial.target.removeprefix('duckdb:///')}' AS t", create],
        "delta": [f"ATTACH '{table}' AS t (TYPE delta)", f"INSERT INTO t {rows}"],
        "iceberg": [f"COPY ({rows}) TO '{table}' (FORMAT iceberg)"],
    }
    return duckdb_running(trial, *statements[trial.kind])


def before_duckdb(trial: Trial) -> None:
    """It can add to a Delta table, but not make one."""
    if trial.kind in LAKES:
        Path(trial.target).mkdir()
    if trial.kind == "delta":
        deltalake.DeltaTable.create(f"{trial.target}/lineitem", lineitem.schema())


def sling(trial: Trial) -> list[str]:
    [binary] = _peers().glob("lib/*/site-packages/sling_*/bin/sling-*")
    binary.chmod(0o755)
    if _from_file(trial):
        source = ["--src-stream", f"file://{trial.source}"]
    else:
        source = ["--src-conn", _sling_url(trial.source), "--src-stream", _table(trial.source)]
    if trial.source.startswith("mongodb"):
        source += ["--src-options", '{"flatten": true}']
    target = ["--tgt-conn", _sling_url(trial.target), "--tgt-object", _table(trial.target)]
    mode = (
        ["incremental", "--primary-key", ",".join(lineitem.KEY)]
        if _upserts(trial)
        else ["full-refresh"]
    )
    return [str(binary), "run", *source, *target, "--mode", *mode]


def _sling_url(url: str) -> str:
    return f"{url}?sslmode=disable" if url.startswith("postgresql") else url


def _table(url: str) -> str:
    database = url.partition("?")[0].rpartition("/")[2]
    return f"{'public' if url.startswith('postgresql') else database}.lineitem"


def _peers() -> Path:
    return install("peers", "-r", HERE / "peers.txt")
