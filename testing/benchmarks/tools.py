"""The command with which each tool does a job, in its fastest setting."""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import deltalake

from benchmarks import lineitem
from benchmarks.stores import LAKES, psql
from testbed import lakes
from testbed.programs import cache_folder

HERE = Path(__file__).parent
SETU = str(Path(sys.executable).with_name("setu"))


@dataclass(frozen=True)
class Trial:
    source: str
    target: str
    folder: Path
    upsert: bool

    @property
    def from_file(self) -> bool:
        return "://" not in self.source

    @property
    def to_file(self) -> bool:
        return "://" not in self.target

    @property
    def lake(self) -> str | None:
        """The table format, if the target is a folder of such tables."""
        return name if (name := Path(self.target).name) in LAKES else None


def environment(trial: Trial, dead_proxy: str) -> dict[str, str]:
    """Empty homes, no telemetry, and nothing of the developer's own settings."""
    return {
        "PATH": os.defpath,
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        **dict.fromkeys(["HOME", "TMPDIR", "SETU_HOME", "DLT_DATA_DIR"], str(trial.folder)),
        "RUNTIME__DLTHUB_TELEMETRY": "false",
        "SLING_DISABLE_TELEMETRY": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        # Sling's check for a newer release has no switch.
        **dict.fromkeys(["HTTP_PROXY", "HTTPS_PROXY"], dead_proxy),
    }


def setu(trial: Trial, *flags: str) -> list[str]:
    stream = [] if trial.from_file else ["--stream", "lineitem"]
    mode = ["--mode", "upsert"] if trial.upsert else []
    kind = [f"--destination-option=kind={trial.lake}"] if trial.lake else []
    return [SETU, "copy", trial.source, trial.target, *kind, *stream, *mode, *flags]


def setu_run(trial: Trial, steps: list[dict[str, object]]) -> list[str]:
    document = trial.folder / "pipeline.json"
    ends = {"source": trial.source, "destination": trial.target}
    streams = {"public.lineitem": {"steps": steps}}
    document.write_text(json.dumps({"name": "benchmark", **ends, "streams": streams}))
    return [SETU, "run", str(document)]


def floor(trial: Trial) -> list[str]:
    if trial.from_file:
        return psql(
            trial.target, lineitem.CREATE, f"\\copy lineitem FROM '{trial.source}' CSV HEADER"
        )
    read = shlex.join(psql(trial.source, "COPY lineitem TO STDOUT (FORMAT binary)"))
    if trial.to_file:
        return ["sh", "-c", f"{read} > /dev/null"]
    load = "COPY lineitem FROM STDIN (FORMAT binary)"
    write = shlex.join(psql(trial.target, lineitem.CREATE, load, lineitem.ADD_KEY))
    return ["sh", "-c", f"{read} | {write}"]


def dlt(trial: Trial) -> list[str]:
    key = lineitem.KEY if trial.upsert else ()
    script = HERE / "dlt_pipeline.py"
    return [str(_peers() / "bin/python"), "-P", str(script), trial.source, trial.target, *key]


def duckdb(trial: Trial) -> list[str]:
    table, rows = f"{trial.target}/lineitem", "FROM source.lineitem"
    if trial.lake == "delta":
        extensions, write = ",delta", f"ATTACH '{table}' AS t (TYPE delta); INSERT INTO t {rows}"
    elif trial.lake:
        extensions, write = ",avro,iceberg", f"COPY ({rows}) TO '{table}' (FORMAT iceberg)"
    else:
        file = trial.target.removeprefix("duckdb:///")
        extensions, write = "", f"ATTACH '{file}' AS t; CREATE TABLE t.lineitem AS {rows}"
    attach = f"ATTACH '{trial.source}' AS source (TYPE postgres, READ_ONLY)"
    program = [str(lakes.duckdb_python()), "-P", str(lakes.SCRIPT), f"postgres_scanner{extensions}"]
    return [*program, "SET preserve_insertion_order = false", attach, write]


def before_duckdb(trial: Trial) -> None:
    """It can add to a Delta table, but not make one."""
    if trial.lake:
        Path(trial.target).mkdir()
    if trial.lake == "delta":
        deltalake.DeltaTable.create(f"{trial.target}/lineitem", lineitem.schema())


def sling(trial: Trial) -> list[str]:
    [program] = _peers().glob("lib/*/site-packages/sling_*/bin/sling-*")
    program.chmod(0o755)
    if trial.from_file:
        source = ["--src-stream", f"file://{trial.source}"]
    else:
        source = ["--src-conn", _sling_url(trial.source), "--src-stream", _table(trial.source)]
    if trial.source.startswith("mongodb"):
        source += ["--src-options", '{"flatten": true}']
    target = ["--tgt-conn", _sling_url(trial.target), "--tgt-object", _table(trial.target)]
    mode = (
        ["incremental", "--primary-key", ",".join(lineitem.KEY)]
        if trial.upsert
        else ["full-refresh"]
    )
    return [str(program), "run", *source, *target, "--mode", *mode]


def _sling_url(url: str) -> str:
    return f"{url}?sslmode=disable" if url.startswith("postgresql") else url


def _table(url: str) -> str:
    database = url.partition("?")[0].rpartition("/")[2]
    return f"{'public' if url.startswith('postgresql') else database}.lineitem"


@cache
def _peers() -> Path:
    """A virtual environment of the peers' own, kept between runs."""
    folder = cache_folder() / "peers"
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--allow-existing", "-p", sys.executable, folder], check=True)
    install = [*uv, "pip", "install", "--compile-bytecode"]
    subprocess.run([*install, "-p", folder, "-r", HERE / "peers.txt"], check=True)
    return folder
