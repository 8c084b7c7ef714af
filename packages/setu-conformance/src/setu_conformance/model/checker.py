"""Runs each command, and checks its result against what has happened to both ends."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import cast

from setu_conformance.model import oracle
from setu_conformance.model.oracle import Expectation, ModelError, Rows, versions
from setu_conformance.model.rig import (
    EDITED,
    Command,
    FullRig,
    Interruption,
    Mode,
    Outcome,
    Rig,
    Transforms,
)
from setu_conformance.model.workload import Workload
from setu_conformance.values import Row

REFRESH, RESTART = "--full-refresh", "--restart"
_REMEDY = re.compile("--full-refresh|--restart|--allow-empty")
_NO_ORDER = "has no order"
_DROP = "drop it or name another target"


@dataclass
class _Run:
    """A run from its first start to its end, however many commands that takes."""

    before: Rows
    """The target's rows that are not this run's."""
    left: Rows = ()
    """The target's rows before its last command."""
    flags: frozenset[str] = frozenset()
    moments: list[Rows] = field(default_factory=list)
    unseen: set[int] = field(default_factory=set)
    """Ids that were tampered with behind it."""
    raced: bool = False
    repeats: bool = False


@dataclass(frozen=True)
class _Backup:
    rows: Rows
    transforms: Transforms
    tampered: frozenset[int]
    restore: Callable[[], None]
    restore_all: Callable[[], None] | None


class Checker:
    """The model's state: which differences are allowed, and which rows must still arrive."""

    def __init__(self, mode: Mode, rig: Rig, *, backs_up: bool, statuses: Counter[str]) -> None:
        self._mode, self._statuses, self._backs_up = mode, statuses, backs_up
        # The steps that need more than a `Rig` are drawn only for one that has it all.
        self.rig, self._full = cast(FullRig, rig), hasattr(rig, "verify")
        self.workload = Workload(mode, self.rig.source, rig.columns, self._written)
        self.transforms, self.spelling = Transforms(), 0
        self._run: _Run | None = None
        self._backups: list[_Backup] = []
        self._finished = self.checked = False
        self.ever_tampered: set[int] = set()
        # Since the last finished run:
        self._may_stop = False
        self._exact_history = True
        self._unsent: set[int] = set()
        # Until they are mended:
        self._tampered: set[int] = set()
        self._refusing = False
        self._refused: set[int] = set()
        self.workload.start()

    @property
    def unfinished(self) -> bool:
        return self._run is not None

    def target(self) -> Rows:
        return oracle.plain(self.rig.target.rows())

    def current(self) -> list[Row]:
        return oracle.current(self.target(), self._mode)

    def _source(self) -> Rows:
        return oracle.transformed(self.workload.rows(), self.transforms)

    # What has happened

    def _written(self, id: int, version: int | None) -> None:
        if self._mode.writes != "append" or self._mode.reads == "log":
            self._tampered.discard(id)
        if version is not None:
            self._unsent.add(version)

    def source_changed(self, step: str) -> None:
        """A refill or a change of schema."""
        mode = self._mode
        self._exact_history = False
        if step == "refill":
            self._may_stop |= mode.reads == "cursor" or self._run is not None
        elif step == "add":
            self._may_stop |= self._run is not None
        elif (mode.reads, mode.writes) != ("log", "merge"):  # a mirror mends itself
            self._may_stop |= mode.incremental or self._run is not None

    def set_transforms(self, transforms: Transforms) -> None:
        masked = transforms.mask_key != self.transforms.mask_key
        self._may_stop |= masked or self._mode.incremental or self._run is not None
        self.transforms, self._exact_history = transforms, False

    def lost(self, tampered: frozenset[int] = frozenset()) -> None:
        """The target was emptied, or put back to when these ids had been tampered with."""
        self._may_stop |= self._mode.incremental or self._run is not None
        self._tampered, self._exact_history = set(tampered), False
        if self._run:
            self._run.before = self.current()
            self._run.unseen |= tampered
            if self._mode.reads == "cursor":  # a deleted row that is back is like anyone's row
                gone = oracle.by_id(self._run.before).keys() - oracle.by_id(self._source()).keys()
                self._run.unseen |= gone

    def tampered_with(self, *ids: int, alarming: bool = True) -> None:
        self._may_stop |= alarming and (self._mode.incremental or self._run is not None)
        self._tampered |= set(ids)
        self.ever_tampered |= set(ids)
        self._exact_history = False
        if run := self._run:
            run.unseen |= set(ids)
            run.before = [row for row in run.before if row["id"] not in ids]
            run.before += [row for row in self.current() if row["id"] in ids]

    def drop(self) -> None:
        if self.target():
            self.allow()
            self.rig.target.drop()
            self._backups.clear()
            self.lost()

    def backup(self, n: int) -> _Backup | None:
        """One that differs from the target, which is made ready for it."""
        now = self.target()
        older = [each for each in self._backups if not oracle.same(now, each.rows)]
        if not (now and older):
            return None
        self.allow()
        backup = older[-1 - n % len(older)]
        self._may_stop |= backup.transforms.mask_key != self.transforms.mask_key
        return backup

    def refuse(self) -> bool:
        """Give the target its check, if its rows allow. Returns whether it has it."""
        rows = self.target()
        if not self._refusing and rows and not any(map(oracle.is_refused, rows)):
            self.rig.target.refuse(True)
            self._refusing = True
        return self._refusing

    def allow(self) -> None:
        if self._refusing:
            self.rig.target.refuse(False)
            self._refusing = False

    # Commands

    def complete(self, *flags: str, interruption: Interruption | None = None) -> None:
        """Give the command, and do what each stop says, until the run ends or is interrupted."""
        tried = set(flags)
        command = replace(self._command(*flags), interruption=interruption or Interruption())
        while (outcome := self._start(command)) and outcome.status in (1, 2):
            refused = self._refusing and self._refused
            if _NO_ORDER in outcome.message and all(r.get("seq") is None for r in self._source()):
                self.workload.insert(0)  # without a schema, only a value gives the cursor its type
                continue
            if not (self._may_stop or refused or not self._source()):
                raise ModelError("it stopped for no reason", outcome.message)
            named = [flag for flag in _REMEDY.findall(outcome.message) if flag not in tried]
            if named:
                tried.add(named[0])
            elif refused:
                self.allow()
            elif _DROP in outcome.message and self.target():
                self.drop()
            else:
                raise ModelError("a stop names no remedy that works", outcome.message)
            command = self._command(*tried)
        if outcome:
            self._judge(outcome)

    def repair(self) -> None:
        mode = self._mode
        # A plain append owes each run's rows whatever else the target has, so nothing tells
        # whether the rest of an unfinished one should still come.
        if self._run and mode.is_plain_append:
            return
        self._verify()
        before, source = self.target(), self._source()
        outcome = self._count("repair", self.rig.verify(self._command(), repair=True))
        self._exact_history = False
        after = self._check_harm(before, "--repair destroyed a right row")
        if mode.reads == "cursor":  # then it may not delete, and an append's rows are a history
            ids = oracle.by_id(source)
            kept = [
                row
                for row in oracle.current(before, mode)
                if row["id"] not in self._tampered
                and (mode.writes == "append" or row["id"] not in ids)
            ]
            kept = [{"id": row["id"], "version": row["version"]} for row in kept]
            oracle.check_kept("--repair destroyed a cursor's older row", after, kept)
        if outcome.status == 0 and not oracle.same(oracle.current(after, mode), source):
            raise ModelError("--repair ended well, and rows still differ", outcome.message)

    def replay(self) -> None:
        """Drop the check, and replay the rows that it refused."""
        self.allow()
        if self._refused and not self._run:
            before = self.target()
            self._count("replay", self.rig.replay(self._command()))
            self._exact_history = False
            self._check_harm(before, "a replay destroyed a right row")

    def _command(self, *flags: str) -> Command:
        return Command(self.transforms, frozenset(flags), self.spelling)

    def _start(self, command: Command) -> Outcome | None:
        """Give the command once. None if it was interrupted."""
        mode, earlier, before = self._mode, self._run, self.target()
        run = earlier or _Run(oracle.current(before, mode))
        # To go on with an unfinished run is to give the same command again.
        command = replace(command, flags=command.flags | run.flags)
        if earlier and RESTART in command.flags:
            # The rows that the dropped run appended stay, as the flag says.
            run = _Run(oracle.current(before, mode), repeats=mode.is_cursor_append)
        run.moments.append(self.workload.rows())
        run.left = oracle.current(before, mode)
        if self._refusing:
            self._refused |= {version for version in self._unsent if version < 0}
            self._refused |= {row["version"] for row in run.moments[-1] if oracle.is_refused(row)}
        tampered = set(self._tampered)
        outcome, crash = self.rig.run(command), command.interruption.crash
        if command.interruption.meanwhile:
            run.moments.append(self.workload.rows())
            run.raced, self._exact_history = True, False
            run.unseen |= tampered - self._tampered
        killed = crash is not None and crash.fired and outcome.status not in (0, 3)
        self._statuses["run killed" if killed else f"run {outcome.status}"] += 1
        interrupted = killed or outcome.status == 130
        if outcome.status != 2 or killed:
            self._run, run.flags = run, command.flags - {RESTART}
        if REFRESH in command.flags or (interrupted and not self._finished):
            self._exact_history = False
        if mode.writes == "append" and not self.rig.exactly_once:
            run.repeats |= interrupted or outcome.status == 1
        stopped = outcome.status in (1, 2) and not killed
        self._check_harm(before, "a stop harmed a right row" if stopped else None, run)
        return None if interrupted else outcome

    def _count(self, command: str, outcome: Outcome) -> Outcome:
        self._statuses[f"{command} {outcome.status}"] += 1
        return outcome

    # Judging them

    def _check_harm(self, before: Rows, rule: str | None, run: _Run | None = None) -> Rows:
        """What no command may do, however it ends. With a `rule`, right rows must stay too."""
        mode, after, source = self._mode, self.target(), self._source()
        if mode.writes == "scd2":
            oracle.check_history(before, after)
        if mode.is_change_log and not (run and REFRESH in run.flags):
            oracle.check_kept("history was destroyed", after, before)
        if rule:
            right = list(source)
            for row in oracle.lacking(oracle.current(before, mode), source):
                right.remove(row)
            oracle.check_kept(rule, oracle.current(after, mode), right)
        if mode.is_cursor_append and not (run and run.repeats):
            most = versions(before) | self.workload.held
            intact = [row for row in after if row.get("note") != EDITED]
            for version in (versions(intact) - most).keys() - self.workload.rewritten:
                raise ModelError("a row is repeated", f"version {version}")
        return after

    def _judge(self, outcome: Outcome) -> None:
        mode, run, rows = self._mode, self._run, self.target()
        assert run is not None
        if outcome.status not in (0, 3):
            raise ModelError("an unknown exit status", f"{outcome.status}: {outcome.message}")
        found, refreshed = oracle.current(rows, mode), REFRESH in run.flags
        moments = run.moments[-1:] if mode.reads == "log" and not run.raced else run.moments
        expectation = self._expectation(run, moments, outcome.status == 3)
        expectation.check(found)
        if outcome.status == 3:
            self._check_set_aside(rows, moments)
        if self._exact_history and len(run.moments) == 1:
            self._check_versions(rows, run)
        self._run, self._finished, self._may_stop = None, True, False
        self._exact_history, self._unsent = not run.unseen, set()
        if refreshed or not mode.incremental:
            self._tampered &= run.unseen
        self._verify()
        if self._backs_up and rows:
            target, tampered = self.rig.target, frozenset(self._tampered)
            whole = target.back_up_all() if self._full else None
            self._backups.append(_Backup(rows, self.transforms, tampered, target.back_up(), whole))
        self.checked = True
        moved = any(not oracle.same(each, moments[-1]) for each in moments)
        if run.raced or (not mode.incremental and (moved or run.unseen)):
            self._exact_history = False
            self.complete()  # a resumed or raced run may be behind, and the next must be exact

    def _expectation(self, run: _Run, moments: list[Rows], partial: bool) -> Expectation:
        mode = self._mode
        replaces = mode.writes == "overwrite" or (REFRESH in run.flags and mode.writes != "scd2")
        whole = not mode.incremental or REFRESH in run.flags
        if whole and mode.writes == "scd2" and mode.reads != "log":
            # After a filtered read it cannot tell that a key is gone, but a refresh closes it.
            closes = REFRESH in run.flags or not self.transforms.filtered
            mode = Mode("scd2" if closes else "upsert", "whole")
        passed = self._unsent.union(*map(versions, run.moments))
        return Expectation(
            mode=mode,
            before=[] if replaces else run.before if mode.is_plain_append else run.left,
            left=run.left,
            moments=[oracle.transformed(rows, self.transforms) for rows in moments],
            unseen=run.unseen | (set() if whole else self._tampered),
            refused=self._refused if partial else (),
            rewritten=self.workload.rewritten,
            raced=run.raced,
            repeats=run.repeats,
            passed=passed if self._mode.reads == "log" else (),
        )

    def _check_set_aside(self, rows: Rows, moments: list[Rows]) -> None:
        mode, owed = self._mode, self._refused
        if mode.writes != "append":
            owed = owed - versions(rows).keys()
            if not mode.incremental:
                owed &= {row["version"] for each in moments for row in each}
        if not owed:
            raise ModelError("exit status 3, and no row is set aside")

    def _check_versions(self, rows: Rows, run: _Run) -> None:
        """With no accident since the last run, a history has each version once."""
        mode, found = self._mode, versions(rows)
        if mode.writes != "scd2" and not mode.is_change_log:
            return
        for version in self._unsent:
            if found[version] > 1:
                raise ModelError("history repeats a version", f"version {version}")
            passes = not self.transforms.filtered or version % 3
            due = mode.reads == "log" and self._finished and passes and version not in self._refused
            if due and not found[version]:
                raise ModelError("history lacks a version", f"version {version}")
        if mode.writes == "scd2":
            # An unchanged row must keep its `valid_from`.
            source, now = self._source(), oracle.current(rows, mode)
            right = [row for row in run.left if any(oracle.same([row], [s]) for s in source)]
            oracle.check_kept("history repeats a version", now, right)

    def _verify(self) -> None:
        if not self._full or self._mode.is_change_log:
            return
        equal = oracle.same(self.current(), self._source())
        outcome = self._count("verify", self.rig.verify(self._command(), repair=False))
        if not outcome.compared:
            raise ModelError("verify failed", outcome.message)
        if outcome.status != (0 if equal else 1):
            rule = "verify denies an equal copy" if equal else "verify misses a difference"
            raise ModelError(rule, outcome.message)
