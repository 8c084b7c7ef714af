"""Exercise an installed wheel. The `wheels` session runs this with the environment's Python."""

import pkgutil
import re
import sqlite3
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from importlib import import_module, metadata, resources
from pathlib import Path

import pyarrow as pa

import setu

CORE_NEEDS = {"pluggy", "pyarrow", "pydantic"}
NEVER_WITH_CORE = r"duckdb|fastapi|fsspec|httpx|mongo|mysql|oracle|psycopg|sqlalchemy|starlette"


def use_core(registry: setu.Registry) -> None:
    declared = {re.split(r"[^\w-]", line)[0] for line in metadata.requires("setu-core") or ()}
    assert declared == CORE_NEEDS, f"setu-core declares {declared}"
    installed = " ".join(each.name.lower() for each in metadata.distributions())
    assert not re.search(NEVER_WITH_CORE, installed), f"setu-core brings {installed}"
    assert registry.specs() == []


def use_files(registry: setu.Registry) -> None:
    Path("in.csv").write_text("id,price\n1,2.50\n")
    for source, sink in [("in.csv", "between.parquet"), ("between.parquet", "out.csv")]:
        copy(registry, source, sink)
    assert Path("out.csv").read_text().replace('"', "").split() == ["id,price", "1,2.50"]


def use_sql(registry: setu.Registry) -> None:
    with closing(sqlite3.connect("in.db")) as source:
        source.executescript("CREATE TABLE t (id integer PRIMARY KEY); INSERT INTO t VALUES (7)")
    copy(registry, "sqlite:///in.db", "sqlite:///out.db")
    with closing(sqlite3.connect("out.db")) as target:
        assert target.execute("SELECT * FROM t").fetchall() == [(7,)]


def use_lake(registry: setu.Registry) -> None:
    for kind in "delta", "iceberg":
        reason = ""
        try:
            registry.sink("lake/", kind=kind)
        except setu.ConfigError as error:
            reason = str(error)
        assert f"[{kind}]" in reason, "without its extra, a format must say how to install it"


def use_native(registry: setu.Registry) -> None:
    assert import_module("setu_native.postgres").encode(pa.record_batch({"a": [True]}))


def use_pipelines(registry: setu.Registry) -> None:
    for command in ("plugins list", "schema", "runs list"):
        program = Path(sys.executable).with_name("setu")
        subprocess.run([program, *command.split()], check=True, stdout=subprocess.DEVNULL)


def use_migrate(registry: setu.Registry) -> None:
    with closing(sqlite3.connect("old.db")) as source:
        source.executescript("CREATE TABLE t (id DEFAULT 7); INSERT INTO t VALUES (1)")
    program = Path(sys.executable).with_name("setu")
    subprocess.run([program, "migrate", "old.db", "new.db"], check=True)
    with closing(sqlite3.connect("new.db")) as target:
        target.execute("INSERT INTO t DEFAULT VALUES")
        assert target.execute("SELECT * FROM t").fetchall() == [(1,), (7,)]


def copy(registry: setu.Registry, origin: str, destination: str) -> None:
    with registry.source(origin) as source, registry.sink(destination) as sink:
        assert setu.copy(source, sink, setu.Options(mode="overwrite")).rows_written == 1


USES: dict[str, Callable[[setu.Registry], None]] = {
    "setu-core": use_core,
    "setu-connectors-files": use_files,
    "setu-connectors-lake": use_lake,
    "setu-connectors-sql": use_sql,
    "setu-migrate": use_migrate,
    "setu-native": use_native,
    "setu-pipelines": use_pipelines,
}


def use(distribution: str) -> None:
    """Without any extra, its plugins load and describe themselves, and the main path works."""
    registry = setu.Registry.discover()
    assert not registry.failures, registry.failures
    own = [spec for spec in registry.specs() if registry.origin(spec).distribution == distribution]
    declared = metadata.distribution(distribution).entry_points.select(group="setu")
    assert bool(own) == bool(declared)
    assert all(spec.json_schema()["type"] == "object" for spec in own)
    if distribution in USES:
        USES[distribution](registry)


def import_all(package: str) -> None:
    """With every extra, no module needs a library that the wheel does not declare."""
    assert resources.files(package).joinpath("py.typed").is_file()
    for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
        if not module.name.endswith(("__main__", "migrations.env")):  # these run when imported
            import_module(module.name)


if __name__ == "__main__":
    checks: dict[str, Callable[[str], object]] = {
        "use": use,
        "import": import_all,
        "present": metadata.distribution,
    }
    for name in sys.argv[2:]:
        checks[sys.argv[1]](name)
