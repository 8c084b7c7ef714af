"""The model of tables with foreign keys: drawn schemas, writes, kills and runs."""

import itertools
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from random import Random

from setu_conformance.crash import Crash
from setu_conformance.model.rig import BATCH_ROWS, Interruption, Outcome
from soak.model.commands import CommandLine
from soak.model.sql import Database

KINDS = "postgres", "mysql", "sqlite"
MODES = "overwrite", "merge", "upsert", "cursor-upsert", "cursor-append", "mixed", "cdc-merge"
_MIRRORS = "overwrite", "merge", "cdc-merge"
_ACTIONS = "", "ON DELETE CASCADE", "ON DELETE RESTRICT", "ON DELETE SET NULL"
_KILLS = (
    *("after write", "after commit", "at mirror", "before closing save"),
    *("before finalize_related", "after finalize_related"),
)

Rows = dict[int, tuple[int | None, ...]]
"""By id: the cursor, and then the id that each key refers to."""


class RelatedError(AssertionError):
    pass


@dataclass(frozen=True)
class Key:
    parent: str
    required: bool
    clause: str


@dataclass(frozen=True)
class Table:
    mode: str
    composite: bool
    keys: tuple[Key, ...]


def draw_tables(random: Random, mode: str, sink: str) -> dict[str, Table]:
    """Any table may refer to any other, or to itself."""
    names, tables = [f"t{n}" for n in range(random.randint(2, 4))], {}
    deferrals = ["", "DEFERRABLE INITIALLY DEFERRED"] if sink != "mysql" else [""]
    for name in names:
        keys = []
        for parent in random.choices(names, k=random.choice([0, 1, 1, 1, 2])):
            action = random.choice(_ACTIONS)
            required = "NULL" not in action and random.random() < 0.5
            keys.append(Key(parent, required, f"{action} {random.choice(deferrals)}"))
        own = random.choice(MODES[:5]) if mode == "mixed" else mode
        tables[name] = Table(own, random.random() < 0.3, tuple(keys))
    return tables


class Play:
    """The source has no constraints but its keys, and every state of it is valid for the target."""

    def __init__(
        self, source: Database, target: Database, setu: CommandLine, document: Path, seed: str
    ) -> None:
        self._source, self._target, self._setu, self._document = source, target, setu, document
        self._random, self._clock = Random(seed), itertools.count(1)
        self._tables: dict[str, Table] = {}
        self._rows: dict[str, Rows] = {}

    def run(self, mode: str, sink: str, rounds: int = 3) -> None:
        """Raises `RelatedError` at the first broken rule."""
        self._tables = draw_tables(self._random, mode, sink)
        self._create(mode, sink)
        for _ in range(rounds):
            self._write()
            if self._random.random() < 0.5:
                kill = Crash(self._random.choice(_KILLS), self._random.choice([1, 1, 2, 4]))
                self._copy(Interruption(kill))
                if kill.fired and self._random.random() < 0.5:
                    self._write()
                    self._settle()
            self._require(self._copy(), "a run over valid rows")
            if (found := self._read()) != self._rows:
                raise RelatedError(f"the target has {found}, and the source {self._rows}")
        self._require(
            self._setu(["verify", str(self._document), "--settle-seconds=0"], {}), "verify"
        )

    def _settle(self) -> None:
        """A resumed run has read two states of the source, and may set aside a row of the later."""
        for _ in self._tables:
            if self._copy().status == 0:
                return
            self._setu(["rejects", "replay", str(self._document)], {})

    def _copy(self, interruption: Interruption | None = None) -> Outcome:
        before, flags = self._read(), [f"--batch-rows={BATCH_ROWS}", "--commit-seconds=0"]
        outcome = self._setu(["run", str(self._document), *flags], {}, interruption)
        found = self._read()
        for name, table in self._tables.items():
            for place, key in enumerate(table.keys, 1):
                used = {row[place] for row in found[name].values()} - {None}
                if not used <= found[key.parent].keys():
                    raise RelatedError(f"{name} has orphans after exit {outcome.status}: {found}")
                ends = name, key.parent
                replaced = all(self._tables[each].mode == "overwrite" for each in ends)
                old = [
                    found[each] == before[each] for each in ends if self._rows[each] != before[each]
                ]
                if replaced and interruption and len(set(old)) > 1:
                    raise RelatedError(f"only one of {ends} was replaced")
        return outcome

    def _require(self, outcome: Outcome, what: str) -> None:
        if outcome.status:
            raise RelatedError(f"{what} exits with {outcome.status}: {outcome.message}")

    def _create(self, mode: str, sink: str) -> None:
        later = []
        for name, table in self._tables.items():
            key = f"PRIMARY KEY (id{', part' * table.composite})"
            columns, links = ["id bigint NOT NULL, part bigint NOT NULL, seq bigint"], []
            for n, each in enumerate(table.keys):
                columns.append(f"up{n} bigint {'NOT NULL' * each.required}, part{n} bigint")
                wide = self._tables[each.parent].composite
                links.append(
                    f"FOREIGN KEY (up{n}{f', part{n}' * wide}) REFERENCES {each.parent}"
                    f" (id{', part' * wide}) {each.clause}"
                )
            self._source.execute(f"CREATE TABLE {name} ({', '.join([*columns, key])})")
            inline = links if sink == "sqlite" else []
            self._target.execute(f"CREATE TABLE {name} ({', '.join([*columns, key, *inline])})")
            later += [f"ALTER TABLE {name} ADD {link}" for link in links if not inline]
            self._rows[name] = {}
        for statement in later:
            self._target.execute(statement)
        streams = {
            name: {"mode": table.mode.rpartition("-")[2]}
            | ({"cursor": "seq"} if table.mode.startswith("cursor") else {})
            for name, table in self._tables.items()
        }
        document = {"source": self._source.url, "destination": self._target.url, "streams": streams}
        logged = {"replication": "cdc"} if mode == "cdc-merge" else {}
        self._document.write_text(json.dumps(document | logged))

    def _write(self) -> None:
        """A table gets only the changes that its mode would carry; a log, in one transaction."""
        ids = {name: self._next_ids(name) for name in self._tables}
        logged = any(table.mode == "cdc-merge" for table in self._tables.values())
        if logged:
            self._source.execute("BEGIN")
        for name, table in self._tables.items():
            old = self._rows[name]
            new = self._rows[name] = {
                id: self._next_row(table, old.get(id), ids) for id in ids[name]
            }
            for id in (id for id in old if old[id] != new.get(id)):
                self._source.execute(f"DELETE FROM {name} WHERE id = {id}")
            for id, (seq, *ups) in new.items():
                if old.get(id) != new[id]:
                    values = [id, id % 2, seq, *(v for up in ups for v in (up, up and up % 2))]
                    marks = ", ".join("?" * len(values))
                    self._source.execute(f"INSERT INTO {name} VALUES ({marks})", values)
        if logged:
            self._source.execute("COMMIT")

    def _next_ids(self, name: str) -> list[int]:
        random, kept = self._random, set(self._rows[name])
        if self._tables[name].mode in _MIRRORS:
            kept = {id for id in sorted(kept) if random.random() < 0.6} | set(self._pinned(name))
        return sorted(kept | set(random.sample(range(1, 30), 3)))

    def _pinned(self, parent: str) -> Iterator[int]:
        """An appended row never changes, and so keeps its parents."""
        for name, table in self._tables.items():
            for place, key in enumerate(table.keys, 1):
                if key.parent == parent and table.mode == "cursor-append":
                    yield from filter(None, (row[place] for row in self._rows[name].values()))

    def _next_row(
        self, table: Table, old: tuple[int | None, ...] | None, ids: Mapping[str, list[int]]
    ) -> tuple[int | None, ...]:
        choices = [[*ids[key.parent], *[None] * (not key.required)] for key in table.keys]
        valid = old and all(up in among for up, among in zip(old[1:], choices, strict=True))
        if old and valid and (table.mode == "cursor-append" or self._random.random() < 0.6):
            return old
        return next(self._clock), *map(self._random.choice, choices)

    def _read(self) -> dict[str, Rows]:
        found: dict[str, Rows] = {}
        for name, table in self._tables.items():
            columns = ", ".join(["id, seq", *(f"up{n}" for n in range(len(table.keys)))])
            rows = (row.values() for row in self._target.execute(f"SELECT {columns} FROM {name}"))
            found[name] = {id: tuple(rest) for id, *rest in rows}
        return found


def draw_case(mode: str, seed: str) -> str:
    """As `Stores.play_related` takes it."""
    random = Random(seed)
    source = random.choice(KINDS[:2] if mode == "cdc-merge" else KINDS)
    return f"{mode},{source},{random.choice(KINDS)},{random.randrange(10**6)}"
