"""The model on real stores: which pairs and steps there are, and the command for each."""

import itertools
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from setu_conformance.model.rig import (
    BATCH_ROWS,
    COMPUTED,
    KEPT_BY_FILTER,
    MODES,
    Command,
    Outcome,
    Transforms,
)
from setu_conformance.model.sequences import STEPS, Model, Setup
from soak.lakes import LAKES, empty_lake, flags, server_of
from soak.model import files, lakes, mongodb, related, sql
from soak.model.commands import CommandLine
from soak.stores import FILES, SERVED, Sql, empty_store
from testbed.lakes import SecondReader

SOURCES = (*SERVED, "sqlite", "duckdb")
# `time` makes the cursor a timestamp, `parallel` allows two parts, `document` uses `setu run`, and
# `named` gives that document a name.
_TRAITS = (("", "time"), ("", "parallel"), ("", "document", "document named"))


def setups(sources: Sequence[str], sinks: Sequence[str], modes: Sequence[str]) -> list[Setup]:
    """A setup's traits are its source, its sink, and any of `_TRAITS`."""
    possible = [
        Setup(name, (source, sink, *" ".join(traits).split()))
        for name, source, sink in itertools.product(modes, sources, sinks)
        if _is_possible(name, source, sink)
        for traits in itertools.product(*_TRAITS)
    ]
    return [_completed(setup) for setup in possible]


def _is_possible(name: str, source: str, sink: str) -> bool:
    mode = MODES[name]
    if mode.reads == "log" and (source not in SERVED or sink in FILES):
        return False
    return sink not in FILES or mode.writes in ("append", "overwrite")


def _completed(setup: Setup) -> Setup:
    source, sink, *traits = setup.traits
    traits += ["document"] * bool(_first_steps(setup))
    return Setup(setup.mode, (source, sink, *sorted(set(traits))))


def _first_steps(setup: Setup) -> list[dict[str, Any]]:
    """What a document from MongoDB needs, where its `_id` cannot stay the key."""
    mode, (source, sink, *_) = MODES[setup.mode], setup.traits
    if source == "mongodb" and not mode.keyed:
        return [{"select": {"drop": ["_id"]}}]
    if source == sink == "mongodb" and mode.writes in ("append", "scd2"):
        return [{"select": {"rename": {"_id": "document"}}}]
    return []


def offers(setup: Setup) -> set[str]:
    source, sink, *traits = setup.traits
    lacking = set()
    if source == "mongodb":  # an empty collection has no columns for a step or a cursor to name
        lacking |= {"add_default", "rename", "readd", "retype", "twin", "clear"}
    if source == "sqlite":
        lacking |= {"retype", "busy"}  # nobody can write during a read
    if source == "duckdb":
        lacking |= {"busy"}
    if sink == "duckdb":  # it cannot add a check to a table
        lacking |= {"refuse", "replay"}
    if sink in FILES:
        lacking |= {"recreate", "reload", "refuse", "replay"}
    if sink in LAKES:  # a constraint keeps Setu from writing at all
        lacking |= {"refuse", "replay"}
    if sink == "iceberg-rest":
        lacking |= {"rewind"}
    if "document" not in traits:
        lacking |= {"filter", "compute", "mask", "replay"}
    if "time" not in traits:  # a number has no look-back
        lacking |= {"back"}
    return set(STEPS) - lacking


class Stores(ExitStack):
    """Makes each sequence's two ends. A server's databases are made once, and emptied after use.

    `server` gives the administrator's URL of a kind of server.
    """

    def __init__(self, server: Callable[[str], str], echo: bool = False) -> None:
        super().__init__()
        self._server, self._databases = server, dict[tuple[str, str], Any]()
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="setu-model-")))
        self._setu = CommandLine(self._folder / "home", echo)
        # History and rejects outlive a sequence, so each has a name of its own.
        self._names = (f"items{number}" for number in itertools.count(1))

    def model(self) -> Model:
        return Model(self._rig, offers)

    def play_related(self, case: str) -> None:
        """`case` is MODE,SOURCE,SINK,SEED. Raises `RelatedError`."""
        (mode, source, sink, _), name = case.split(","), next(self._names)
        folder = self._folder / name
        folder.mkdir()
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, folder)
            ends = [
                self._database(k, folder / f"end{n}", stack) for n, k in enumerate([source, sink])
            ]
            play = related.Play(ends[0], ends[1], self._setu, folder / f"{name}.json", case)
            play.run(mode, sink)

    @contextmanager
    def _rig(self, setup: Setup) -> Iterator["Rig"]:
        name = next(self._names)
        folder = self._folder / name
        folder.mkdir()
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, folder)
            source, target = (
                self._table(kind, folder / role, name, stack)
                for kind, role in zip(setup.traits, ("source", "target"), strict=False)
            )
            yield Rig(setup, source, target, folder / f"{name}.json", self._setu)

    def _table(self, kind: str, folder: Path, name: str, stack: ExitStack) -> Any:
        if kind in FILES:
            folder.mkdir()
            return files.Table(folder / f"{name}.{kind}")
        if kind in LAKES:
            server = self._server("s3") if server_of(kind) == "s3" else None
            lake = stack.enter_context(empty_lake(kind, server, folder, self._reader))
            return lakes.TABLES[lake.format](lake, name)
        if kind not in SERVED:
            return self._database(kind, folder, stack).table(name)
        if (kind, folder.name) not in self._databases:
            self._databases[kind, folder.name] = self._database(kind, folder, self)
        stack.callback(self._databases[kind, folder.name].clear)
        return self._databases[kind, folder.name].table(name)

    @cached_property
    def _reader(self) -> SecondReader:
        return self.enter_context(closing(SecondReader()))

    def _database(self, kind: str, folder: Path, stack: ExitStack) -> Any:
        servers = {kind: self._server(kind)} if kind in SERVED else {}
        store = stack.enter_context(empty_store(kind, servers, folder))
        opened = (
            sql.DATABASES[kind](store) if isinstance(store, Sql) else mongodb.Database(store.url)
        )
        return stack.enter_context(closing(opened))


class Rig:
    exactly_once = True

    def __init__(
        self, setup: Setup, source: Any, target: Any, document: Path, setu: CommandLine
    ) -> None:
        self._setup, self._mode, self._document, self._setu = (
            setup,
            MODES[setup.mode],
            document,
            setu,
        )
        self.source, self.target = source, target
        self.columns = {
            "id": "int",
            "seq": "timestamp" if "time" in setup.traits else "int",
            "version": "int",
            "note": "text",
            "price": "decimal",
        }

    def run(self, command: Command) -> Outcome:
        if self.source.schemaless and self._setup.mode in ("cdc-scd2", "cdc-append"):
            self.source.keep_images()
        parallel = 2 if "parallel" in self._setup.traits else 1
        arguments = ["run" if "document" in self._setup.traits else "copy", *self._subject(command)]
        arguments += [f"--batch-rows={BATCH_ROWS}", "--commit-seconds=0", f"--parallel={parallel}"]
        arguments += sorted(command.flags)
        return self._setu(arguments, _environment(command), command.interruption)

    def verify(self, command: Command, repair: bool) -> Outcome:
        arguments = ["verify", *self._subject(command), "--settle-seconds=0"]
        return self._setu(arguments + ["--repair"] * repair, _environment(command))

    def replay(self, command: Command) -> Outcome:
        return self._setu(["rejects", "replay", *self._subject(command)], _environment(command))

    def _subject(self, command: Command) -> list[str]:
        """The pipeline, as a document or as the arguments of a copy."""
        mode, name = self._mode, self._document.stem
        source = _respelled(self.source.url, command.spelling % 3)
        target = _respelled(self.target.url, command.spelling // 3)
        lake = getattr(self.target, "lake", None)
        if "document" not in self._setup.traits:
            reads = {"cursor": ["--cursor=seq"], "log": ["--cdc"]}.get(mode.reads, [])
            return [
                source,
                target,
                *flags(lake),
                f"--stream={name}",
                f"--mode={mode.writes}",
                *reads,
            ]
        steps = _first_steps(self._setup) + _steps(command.transforms)
        stream: dict[str, Any] = {"mode": mode.writes, "steps": steps}
        stream |= {"cursor": "seq"} if mode.reads == "cursor" else {}
        document: dict[str, Any] = {
            "source": source,
            "destination": target,
            "streams": {name: stream},
        }
        document |= {"destination": {"path": target, **lake.options}} if lake else {}
        document |= {"replication": "cdc"} if mode.reads == "log" else {}
        document |= {"name": name} if "named" in self._setup.traits else {}
        self._document.write_text(json.dumps(document))
        return [str(self._document)]


def _steps(transforms: Transforms) -> list[dict[str, Any]]:
    steps: list[dict[str, Any]] = [{"filter": {"where": KEPT_BY_FILTER}}] * transforms.filtered
    steps += [{"compute": {"columns": COMPUTED}}] * transforms.computed
    return steps + [{"mask": {"columns": {"note": "hash"}}}] * bool(transforms.mask_key)


def _environment(command: Command) -> dict[str, str]:
    return {"SETU_MASK_KEY": command.transforms.mask_key or "", "AWS_EC2_METADATA_DISABLED": "true"}


def _respelled(url: str, form: int) -> str:
    """Another address of the same place."""
    scheme = url.partition("://")[0]
    if not form:
        return url
    if scheme == "s3":
        return f"{url}/" if form == 1 else url.replace("s3:", "s3a:")
    if scheme in ("sqlite", "duckdb", url):
        folder, _, name = url.rpartition("/")
        return f"{folder}/./{name}" if form == 1 else f"{folder}/../{Path(folder).name}/{name}"
    if form == 1:
        return url.replace("127.0.0.1", "localhost")
    parameter = {"mongodb": "appName=model", "mysql": "charset=utf8mb4"}.get(
        scheme, "connect_timeout=9"
    )
    return f"{url}{'&' if '?' in url else '?'}{parameter}"
