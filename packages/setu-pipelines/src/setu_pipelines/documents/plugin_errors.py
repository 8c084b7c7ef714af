"""The registry's errors as a document's problems: where each lies, and what to install."""

from __future__ import annotations

import re
from importlib.metadata import Distribution

import setu
import setu.host
from setu_pipelines.documents.definition import Where

# The first that is missing is named. The lake needs the files, which pip would seek on PyPI.
_DISTRIBUTIONS = {
    "setu-connectors-sql[postgres]": "postgres postgresql",
    "setu-connectors-sql[mysql]": "mysql mariadb",
    "setu-connectors-sql": "sqlite .db .sqlite duckdb .duckdb oracle sqlserver mssql clickhouse "
    "snowflake",
    "setu-connectors-files": "csv json parquet excel s3 - / .csv .tsv .psv .json .jsonl .ndjson "
    ".parquet .pq .xlsx .xlsm .xls .ods delta iceberg",
    "setu-connectors-files[gcs]": "gs",
    "setu-connectors-files[azure]": "az",
    "setu-connectors-lake[delta]": "delta",
    "setu-connectors-lake[iceberg]": "iceberg",
    "setu-connectors-nosql[mongodb]": "mongodb",
    "setu-connectors-rest": "rest http https .yaml .yml",
    "setu-connectors-singer": "singer",
    "setu-operators": "aggregate cast compute dedupe expression filter flatten jsonextract limit "
    "lookup mask regex select split unnest validate",
}
_SHOWN = {"/": "a folder", "-": "standard input or output"}
# With no connector for its scheme, an API's URL is judged by its suffix.
_TAKEN_FOR_A_FILE = re.compile(r"json option path: files cannot be at (\w+)://")


def with_install_hint(error: setu.ConfigError) -> list[str]:
    """The error's problems, with the command to install the plugin if it is one of Setu's own."""
    problems = [str(problem) for problem in error.args]
    if isinstance(error, setu.host.UnknownKindError):
        if error.wanted == "python":
            return ["its rows came from a call of setu.copy, so only such a call can bring them"]
        wanted = error.wanted or "/"  # a folder has no scheme, suffix or last name
    elif url := _TAKEN_FOR_A_FILE.match(str(error)):
        wanted = url[1].lower()
    else:
        return problems
    for requirement, names in _DISTRIBUTIONS.items():
        name, _, extra = requirement.rstrip("]").partition("[")
        if wanted in names.split() and not list(Distribution.discover(name=name)):
            command = setu.install_command(name, extra or None)
            problems[0] = f"{_SHOWN.get(wanted, wanted)} needs {name}; install it with: {command}"
            break
    return problems


def option_problems(error: setu.ConfigError, where: Where) -> list[tuple[Where, str]]:
    """The registry's problems, each at the option that it names."""
    found = []
    for problem in with_install_hint(error):
        option = re.match(r"\S+ option (\S+): ", problem)
        keys = option[1].split(".") if option else []
        found.append(((*where, *(int(k) if k.isdecimal() else k for k in keys)), problem))
    return found
