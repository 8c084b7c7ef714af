"""Every check, build and measurement. `nox` alone runs the checks; `nox -l` lists all."""

import re
import shutil
import sqlite3
import tempfile
import tomllib
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import nox

nox.options.default_venv_backend = "uv"
nox.options.sessions = ["lint", "types", "imports", "tests", "wheels"]

ROOT = Path(__file__).parent.resolve()
TESTING = ROOT / "testing"
# Files go in the order of `testpaths`, which has the longest first.
IN_PARALLEL = ["-n", "2", "--dist", "loadfile", "--no-loadscope-reorder"]
ORDERS = ROOT / "examples/data/orders.csv"


@dataclass(frozen=True)
class Package:
    folder: Path
    pyproject: dict[str, Any]

    @property
    def with_extras(self) -> str:
        """The suffix that asks for every extra, such as `[mysql,postgres]`."""
        extras = self.pyproject["project"].get("optional-dependencies", {})
        return f"[{','.join(extras)}]" if extras else ""

    @property
    def module(self) -> str:
        return next(self.folder.glob("src/*/py.typed")).parent.name

    @property
    def needs(self) -> set[str]:
        """Itself and the sibling distributions that it depends on, directly or not."""
        declared = self.pyproject["project"].get("dependencies", [])
        names = {re.split(r"[^\w-]", line)[0] for line in declared} & PACKAGES.keys()
        return {self.folder.name}.union(*(PACKAGES[name].needs for name in names))


PACKAGES = {
    path.parent.name: Package(path.parent, tomllib.loads(path.read_text()))
    for path in sorted(ROOT.glob("packages/*/pyproject.toml"))
}


def install_workspace(
    session: nox.Session, *groups: str, extras: bool = True, constraints: Path | None = None
) -> None:
    """Install all packages in one call, so that none of their names is looked up on an index.

    A group is taken from the root and from each package that has one of that name.
    """
    arguments = [f"--group={group}" for group in groups]
    arguments += [f"--constraints={constraints}"] if constraints else []
    for package in PACKAGES.values():
        arguments += ["-e", f"{package.folder}{package.with_extras if extras else ''}"]
        own = package.pyproject.get("dependency-groups", {})
        arguments += [f"--group={package.folder}/pyproject.toml:{g}" for g in groups if g in own]
    session.install(*arguments)


@nox.session
def lint(session: nox.Session) -> None:
    """Lint all code and check its format."""
    session.install("--group=lint")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def types(session: nox.Session) -> None:
    """Check the source with strict mypy."""
    install_workspace(session, "types", "tests", "bench")
    sources = [package.folder / "src" / package.module for package in PACKAGES.values()]
    tools = "benchmarks", "soak", "testbed", "import_circles.py", "reference_pages.py"
    sources += [TESTING / name for name in (*tools, "screenshots.py", "compatibility/breaks.py")]
    session.run("mypy", *sources, "noxfile.py")


@nox.session
def imports(session: nox.Session) -> None:
    """Hold the layers between packages and inside them, and allow no import circle."""
    watched = nox.project.load_toml()["tool"]["importlinter"]["root_packages"]
    if unwatched := {package.module for package in PACKAGES.values()} - set(watched):
        session.error(f"add {', '.join(unwatched)} to [tool.importlinter] in pyproject.toml")
    install_workspace(session, "imports", extras=False)
    session.run("lint-imports")
    session.run("python", TESTING / "import_circles.py", *watched)


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests against real servers. Arguments after `--` go to pytest."""
    install_workspace(session, "tests")
    session.run("pytest", *(session.posargs or IN_PARALLEL))


@nox.session
def slow(session: nox.Session) -> None:
    """Run the tests marked `slow`, for which `tests` has no time."""
    install_workspace(session, "tests")
    arguments = "-m", "slow and not servers", "--timeout=1200"
    session.run("pytest", *arguments, *(session.posargs or IN_PARALLEL))


@nox.session
def servers(session: nox.Session) -> None:
    """Run the tests marked `servers`: old versions, a pooler, TLS, few privileges, emulators."""
    install_workspace(session, "tests")
    session.run("pytest", "-m", "servers", "--timeout=1200", *(session.posargs or IN_PARALLEL))


@nox.session
def kits(session: nox.Session) -> None:
    """Run the whole of each slow kit, of which `tests` has time for only a part."""
    install_workspace(session, "tests")
    arguments = "-m", "slow_kit and not servers", "--timeout=1200"
    session.env["SETU_TEST_WHOLE_KIT"] = "1"
    session.run("pytest", *arguments, *(session.posargs or IN_PARALLEL))


@nox.session
def lowest(session: nox.Session) -> None:
    """Run the tests on the lowest versions that the packages declare, without compiled code."""
    session.env["SETU_NATIVE"] = "0"
    # Pinned, since a resolver asked for the lowest would pass over a bound that cannot be had.
    pins = set()
    for package in PACKAGES.values():
        project = package.pyproject["project"]
        for line in chain(
            project["dependencies"], *project.get("optional-dependencies", {}).values()
        ):
            if re.split(r"[^\w-]", line)[0] in PACKAGES:
                continue
            if bound := re.match(r"([\w.-]+)(?:\[.*\])?>=([\w.]+)", line):
                pins.add(f"{bound[1]}=={bound[2]}")
            else:
                session.error(f"{package.folder.name}: give {line} a lower bound")
    # Not create_tmp(), which would put the tests' own projects inside this one.
    constraints = (session.cache_dir / "lowest.txt").resolve()
    constraints.write_text("\n".join(sorted(pins)))
    install_workspace(session, "tests", constraints=constraints)
    session.run("pytest", *(session.posargs or IN_PARALLEL))


@nox.session
def fuzz(session: nox.Session) -> None:
    """Fuzz the compiled code under GCC's address and undefined-behaviour sanitizers."""
    native = PACKAGES["setu-native"].folder
    with tempfile.TemporaryDirectory(prefix="setu-fuzz-") as folder:
        # A copy, so that no object file of an ordinary build is reused.
        source = shutil.copytree(native, f"{folder}/native", ignore=shutil.ignore_patterns("build"))
        checks = "-fsanitize=address,undefined -fno-sanitize-recover=all"
        flags = {"CC": "gcc", "CFLAGS": f"{checks} -Wall -Wextra -Werror", "LDFLAGS": checks}
        session.install(str(PACKAGES["setu-core"].folder), source, "--group=tests", env=flags)
    runtime = session.run("gcc", "-print-file-name=libasan.so", external=True, silent=True)
    session.env.update(LD_PRELOAD=str(runtime).strip(), ASAN_OPTIONS="detect_leaks=0")
    session.env.update(PYTHONMALLOC="malloc", SETU_TEST_FUZZ_ROUNDS="200000")
    session.run("pytest", "--capture=no", "--timeout=1200", native / "tests")


@nox.session
def breaks(session: nox.Session) -> None:
    """Find breaks in the public API since the release, or since a commit given after `--`."""
    if len(session.posargs) > 1:
        session.error("name one commit to compare with: nox -s breaks -- COMMIT")
    install_workspace(session, "tests")
    session.run("python", TESTING / "compatibility/breaks.py", *session.posargs)


@nox.session
def wheels(session: nox.Session) -> None:
    """Build every wheel into dist/, and use each as a user would, outside the checkout."""
    session.install("uv")
    shutil.rmtree(ROOT / "dist", ignore_errors=True)
    built = {}
    for name, package in PACKAGES.items():
        session.run("uv", "build", "--quiet", "--out-dir", ROOT / "dist", package.folder)
        [built[name]] = ROOT.glob(f"dist/{name.replace('-', '_')}-*.whl")
    with tempfile.TemporaryDirectory(prefix="setu-wheels-") as folder, session.chdir(folder):
        session.env["SETU_HOME"] = f"{folder}/home"
        for name in PACKAGES:
            try_alone(session, name, built)
        try_without_compiler(session, built)
        try_new_pack(session, built)
        try_bundle(session)


def environment(session: nox.Session, name: str, *requirements: str | Path) -> Path:
    """The `bin` folder of a virtual environment, made if new, with these installed."""
    session.run("uv", "venv", "--quiet", "--allow-existing", "-p", f"{session.bin}/python", name)
    session.run("uv", "pip", "install", "--quiet", "-p", f"{name}/bin/python", *requirements)
    return Path(name, "bin").resolve()


def try_alone(session: nox.Session, name: str, built: dict[str, Path]) -> None:
    package, script = PACKAGES[name], TESTING / "testbed/installed_wheel.py"
    needed = [built[each] for each in sorted(package.needs - {name})]
    python = environment(session, name, built[name], *needed) / "python"
    session.run(python, "-I", script, "use", name, external=True)
    environment(session, name, f"{built[name]}{package.with_extras}", *needed)
    session.run(python, "-I", script, "import", package.module, external=True)


def try_without_compiler(session: nox.Session, built: dict[str, Path]) -> None:
    [sources] = ROOT.glob("dist/setu_native-*.tar.gz")
    sql = f"{built['setu-connectors-sql']}[postgres]"
    python = environment(session, "uncompiled", built["setu-core"], sql) / "python"
    install = "uv", "pip", "install", "--quiet", "--no-deps", "-p", python, sources
    session.run(*install, env={"CC": "false"})
    check = "from setu_sql.postgres import native, sink, source; assert not native.is_available()"
    session.run(python, "-I", "-c", check, external=True)


def try_new_pack(session: nox.Session, built: dict[str, Path]) -> None:
    kit = [built[name] for name in ("setu-core", "setu-conformance", "setu-pipelines")]
    programs = environment(session, "author", *kit)
    session.run(programs / "setu", "plugins", "new", "acme", external=True)
    environment(session, "author", *kit, "./setu-acme")
    listing = session.run(
        programs / "setu", "plugins", "list", "--json", external=True, silent=True
    )
    if "setu-acme" not in str(listing):
        session.error(f"the new pack is not listed:\n{listing}")
    session.run(programs / "pytest", "-q", "setu-acme", external=True)
    with open("setu-acme/payments.yaml", "w") as document:
        command = "plugins", "templates", "acme-payments"
        session.run(programs / "setu", *command, external=True, stdout=document, stderr=None)
    session.run(programs / "setu", "run", document.name, external=True)
    sent = [file.read_bytes() for file in Path("setu-acme/outbox/payments").iterdir()]
    if len(b"".join(sent).splitlines()) != 4:
        session.error(f"the pack's pipeline should pass on four payments, and wrote {sent}")


def try_bundle(session: nox.Session) -> None:
    # A repository of its own, so that the work tree is tried and not the last commit.
    shutil.copytree(
        ROOT / "packages", "repository/packages", ignore=shutil.ignore_patterns(".*", "__pycache__")
    )
    for file in (ROOT / "pyproject.toml", *ROOT.glob("*.md"), *ROOT.glob("LICENSE*")):
        shutil.copy(file, "repository")
    git = ["git", "-C", "repository", "-c", "user.name=nox", "-c", "user.email=nox@localhost"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Snapshot", "--no-gpg-sign"]):
        session.run(*git, *command, external=True)
    programs = environment(session, "bundle", "pip")
    url = f"git+{Path('repository').resolve().as_uri()}"
    session.run(programs / "pip", "install", "--quiet", "--no-compile", url, external=True)
    script = TESTING / "testbed/installed_wheel.py"
    bundled = sorted(PACKAGES.keys() - {"setu-domainpack-template"})
    session.run(programs / "python", "-I", script, "present", *bundled, external=True)
    session.run(programs / "setu", "copy", ORDERS, "sqlite:///shop.db", external=True)
    with closing(sqlite3.connect("shop.db")) as shop:
        [(rows,)] = shop.execute("SELECT count(*) FROM orders")
    if rows != len(ORDERS.read_text().splitlines()) - 1:
        session.error(f"the bundle copied {rows} rows of {ORDERS.name}")


@nox.session
def docs(session: nox.Session) -> None:
    """Regenerate the reference pages from the installed plugins and commands."""
    install_workspace(session)
    session.run("python", TESTING / "reference_pages.py")


@nox.session
def bench(session: nox.Session) -> None:
    """Time Setu beside its peers and the floor. See `nox -s bench -- --help`."""
    session.env["PYTHONPATH"] = str(TESTING)
    install_workspace(session, "bench", "tests")
    others = [
        "shapes",
        "changes",
        "analytics",
        "migration",
        "scheduling",
        "console",
        "nested",
        "generator",
    ]
    if session.posargs and session.posargs[0] in [*others, "chart"]:
        session.run("python", "-m", f"benchmarks.{session.posargs[0]}", *session.posargs[1:])
        return
    session.run("python", "-m", "benchmarks", *session.posargs)
    for name in [] if session.posargs else others:
        session.run("python", "-m", f"benchmarks.{name}")


@nox.session
def soak(session: nox.Session) -> None:
    """Kill real copies at random moments. See `nox -s soak -- --help`."""
    install_workspace(session, "servers")
    session.run("python", "-m", "soak", *session.posargs, env={"PYTHONPATH": str(TESTING)})
