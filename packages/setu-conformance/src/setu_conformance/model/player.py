"""The state machine: it makes each step of a sequence happen, and judges every command."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import cast

import setu
from setu_conformance.crash import Crash
from setu_conformance.model import oracle
from setu_conformance.model.oracle import ModelError, Promise, Rows, versions
from setu_conformance.model.rig import Command, Interruption, Mode, Outcome, Rig, Shape, WholeRig
from setu_conformance.model.writes import Writer
from setu_conformance.values import Row

_CRASHES = (
    ("after commit", 1),
    ("after commit", 2),
    ("after write", 1),
    ("after write", 2),
    ("before commit", 2),
    ("at mirror", 1),
    ("before finalize", 1),
    ("after finalize", 1),
)
_REFRESH, _RESTART = "--full-refresh", "--restart"
_REMEDY = re.compile("--full-refresh|--restart|--allow-empty")
_RACING = ("update", "update_all", "rekey", "delete")
_DROP = "drop it or name another target"
_STRAY_IDS = 9000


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
    shape: Shape
    tampered: frozenset[int]
    restore: Callable[[], None]
    restore_all: Callable[[], None] | None


class Player:
    """Each public method but `do` and `finish` is a step, and its argument picks among its forms.

    A step that makes no sense at the moment, such as a restore with no backup, does nothing.
    """

    def __init__(self, mode: Mode, rig: Rig, *, backs_up: bool, statuses: Counter[str]) -> None:
        self._mode, self._statuses, self._backs_up = mode, statuses, backs_up
        # The steps that need more than a `Rig` are drawn only for one that has it all.
        self._rig, self._whole = cast(WholeRig, rig), hasattr(rig, "verify")
        self._writer = Writer(mode, self._rig.source, rig.columns, self._written)
        self._shape, self._spelling = Shape(), 0
        self._run: _Run | None = None
        self._backups: list[_Backup] = []
        self._finished = self._settled = False
        # Since the last finished run:
        self._may_stop = False
        self._exact_history = True
        self._unsent: set[int] = set()
        # Until they are mended:
        self._tampered: set[int] = set()
        self._refusing = False
        self._refused: set[int] = set()
        self._writer.start()

    def do(self, step: str) -> None:
        name, _, argument = step.partition(":")
        self._settled = False
        if hasattr(self, name):
            getattr(self, name)(int(argument or 0))
        elif getattr(self._writer, name)(int(argument or 0)):
            self._source_changed(name)

    def finish(self) -> None:
        if not self._settled:
            self.run(0)

    # What the source's own steps mean for the next run

    def _written(self, id: int, version: int | None) -> None:
        if self._mode.writes != "append" or self._mode.reads == "log":
            self._tampered.discard(id)
        if version is not None:
            self._unsent.add(version)

    def _source_changed(self, step: str) -> None:
        """A refill or a change of schema."""
        mode = self._mode
        self._exact_history = False
        if step == "refill":
            self._may_stop |= mode.reads == "cursor" or self._run is not None
        elif step == "add":
            self._may_stop |= self._run is not None
        elif (mode.reads, mode.writes) != ("log", "merge"):  # a mirror mends itself
            self._may_stop |= mode.incremental or self._run is not None

    # The pipeline

    def respell(self, n: int) -> None:
        self._spelling = n + 1

    def filter(self, n: int) -> None:
        self._reshape(replace(self._shape, filtered=not self._shape.filtered))

    def compute(self, n: int) -> None:
        self._reshape(replace(self._shape, computed=not self._shape.computed))

    def mask(self, n: int) -> None:
        """Add a mask, or change its key."""
        self._reshape(replace(self._shape, mask_key=f"{self._shape.mask_key or 'key-'}x"))

    def _reshape(self, shape: Shape) -> None:
        masked = shape.mask_key != self._shape.mask_key
        self._may_stop |= masked or self._mode.incremental or self._run is not None
        self._shape, self._exact_history = shape, False

    # The target

    def empty(self, n: int) -> None:
        if self._target():
            self._rig.target.empty()
            self._lost()

    def drop(self, n: int) -> None:
        if self._target():
            self._allow()
            self._rig.target.drop()
            self._backups.clear()
            self._lost()

    def recreate(self, n: int) -> None:
        if self._target():
            self._allow()
            self._rig.target.recreate(same_comment=False)
            self._lost()

    def restore(self, n: int) -> None:
        """Put older rows back into the table."""
        if backup := self._backup(n):
            backup.restore()
            self._lost(backup.tampered)

    def reload(self, n: int) -> None:
        """Make the table again from an older dump."""
        if backup := self._backup(n):
            self._rig.target.recreate(same_comment=True)
            backup.restore()
            self._lost(backup.tampered)

    def rewind(self, n: int) -> None:
        """Put back the whole destination, with its checkpoints."""
        if (backup := self._backup(n)) and backup.restore_all:
            backup.restore_all()
            self._lost(backup.tampered)

    def _backup(self, n: int) -> _Backup | None:
        now = self._target()
        older = [each for each in self._backups if not oracle.same(now, each.rows)]
        if not (now and older):
            return None
        self._allow()
        backup = older[-1 - n % len(older)]
        self._may_stop |= backup.shape.mask_key != self._shape.mask_key
        return backup

    def _lost(self, tampered: frozenset[int] = frozenset()) -> None:
        self._may_stop |= self._mode.incremental or self._run is not None
        self._tampered, self._exact_history = set(tampered), False
        if self._run:
            self._run.before = self._current()
            self._run.unseen |= tampered

    def retain(self, n: int) -> None:
        """Delete the oldest rows, as a retention job does. That is no reason to stop."""
        rows = oracle.by_id(self._target())
        old = [id for id in (1, 2) if versions(rows[id]).keys() == {id}]
        newer = any(group for id, group in rows.items() if id and 2 < id < _STRAY_IDS)
        if old[:1] == [1] and newer and not self._run:
            self._rig.target.delete(old)
            self._tamper(*old, alarming=False)

    def erase(self, n: int) -> None:
        """Delete any one id."""
        if (id := self._target_id(n)) is not None:
            self._rig.target.delete([id])
            self._tamper(id)

    def edit(self, n: int) -> None:
        if (id := self._target_id(n)) is not None:
            self._rig.target.edit(id)
            self._tamper(id)

    def stray(self, n: int) -> None:
        """Add a row of somebody else's. That is no reason to stop."""
        id = _STRAY_IDS + n
        if (like := self._target_id(n)) is not None and id not in oracle.by_id(self._target()):
            self._rig.target.add_stray(like, id)
            self._tamper(id, alarming=False)

    def _target_id(self, n: int) -> int | None:
        ids = sorted(oracle.by_id(self._current()))
        return ids[n % len(ids)] if ids else None

    def _tamper(self, *ids: int, alarming: bool = True) -> None:
        self._may_stop |= alarming and (self._mode.incremental or self._run is not None)
        self._tampered |= set(ids)
        self._exact_history = False
        if run := self._run:
            run.unseen |= set(ids)
            run.before = [row for row in run.before if row["id"] not in ids]
            run.before += [row for row in self._current() if row["id"] in ids]

    def refuse(self, n: int) -> None:
        """Give the target a check, and the source a row that breaks it."""
        rows = self._target()
        if not self._refusing and rows and not any(map(oracle.is_refused, rows)):
            self._rig.target.refuse(True)
            self._refusing = True
        if self._refusing:
            self._writer.break_check(n)

    def _allow(self) -> None:
        if self._refusing:
            self._rig.target.refuse(False)
            self._refusing = False

    # Commands

    def run(self, n: int) -> None:
        self._complete()

    def refresh(self, n: int) -> None:
        self._complete(_REFRESH)

    def restart(self, n: int) -> None:
        self._complete(_RESTART)

    def kill(self, n: int) -> None:
        self._complete(interruption=Interruption(Crash(*_CRASHES[n % len(_CRASHES)])))

    def kill_refresh(self, n: int) -> None:
        self._complete(_REFRESH, interruption=Interruption(Crash(*_CRASHES[n % len(_CRASHES)])))

    def cancel(self, n: int) -> None:
        self._complete(interruption=Interruption(cancel_at=1 + n % 2))

    def busy(self, n: int) -> None:
        """Run while the source is being written."""
        write = getattr(self._writer, _RACING[n % len(_RACING)])
        self._complete(interruption=Interruption(meanwhile=lambda: write(n // len(_RACING))))

    def late(self, n: int) -> None:
        """Run while a row with a lower cursor than the newest has yet to commit."""
        with self._writer.committing_late():
            self._complete()
        self._settled = False

    def repair(self, n: int) -> None:
        mode = self._mode
        # A plain append owes each run's rows whatever else the target has, so nothing tells
        # whether the rest of an unfinished one should still come.
        if self._run and mode.is_plain_append:
            return
        self._verify()
        before, source = self._target(), self._source()
        outcome = self._count("repair", self._rig.verify(self._command(), repair=True))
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

    def replay(self, n: int) -> None:
        """Drop the check, and replay the rows that it refused."""
        self._allow()
        if self._refused and not self._run:
            before = self._target()
            self._count("replay", self._rig.replay(self._command()))
            self._exact_history = False
            self._check_harm(before, "a replay destroyed a right row")

    def _complete(self, *flags: str, interruption: Interruption | None = None) -> None:
        """Give the command, and do what each stop says, until the run ends or is interrupted."""
        tried = set(flags)
        command = replace(self._command(*flags), interruption=interruption or Interruption())
        while (outcome := self._start(command)) and outcome.status in (1, 2):
            refused = self._refusing and self._refused
            if not (self._may_stop or refused or not self._source()):
                raise ModelError("it stopped for no reason", outcome.message)
            named = [flag for flag in _REMEDY.findall(outcome.message) if flag not in tried]
            if named:
                pass
            elif refused:
                self._allow()
            elif _DROP in outcome.message and self._target():
                self.drop(0)
            else:
                raise ModelError("a stop names no remedy that works", outcome.message)
            tried.update(named[:1])
            command = self._command(*tried)
        if outcome:
            self._judge(outcome)

    def _command(self, *flags: str) -> Command:
        return Command(self._shape, frozenset(flags), self._spelling)

    def _start(self, command: Command) -> Outcome | None:
        """Give the command once. None if it was interrupted."""
        mode, earlier, before = self._mode, self._run, self._target()
        run = earlier or _Run(oracle.current(before, mode))
        # To go on with an unfinished run is to give the same command again.
        command = replace(command, flags=command.flags | run.flags)
        if earlier and _RESTART in command.flags:
            # The rows that the dropped run appended stay, as the flag says.
            run = _Run(oracle.current(before, mode), repeats=mode.is_cursor_append)
        run.moments.append(self._writer.rows())
        run.left = oracle.current(before, mode)
        if self._refusing:
            self._refused |= {version for version in self._unsent if version < 0}
            self._refused |= {row["version"] for row in run.moments[-1] if oracle.is_refused(row)}
        tampered = set(self._tampered)
        outcome, crash = self._rig.run(command), command.interruption.crash
        if command.interruption.meanwhile:
            run.moments.append(self._writer.rows())
            run.raced, self._exact_history = True, False
            run.unseen |= tampered - self._tampered
        killed = crash is not None and crash.fired and outcome.status not in (0, 3)
        self._statuses["run killed" if killed else f"run {outcome.status}"] += 1
        interrupted = killed or outcome.status == 130
        if outcome.status != 2 or killed:
            self._run, run.flags = run, command.flags - {_RESTART}
        if _REFRESH in command.flags or (interrupted and not self._finished):
            self._exact_history = False
        if mode.writes == "append" and not self._rig.exactly_once:
            run.repeats |= interrupted or outcome.status == 1
        stopped = outcome.status in (1, 2) and not killed
        self._check_harm(before, "a stop harmed a right row" if stopped else None, run)
        return None if interrupted else outcome

    def _check_harm(self, before: Rows, rule: str | None, run: _Run | None = None) -> Rows:
        """What no command may do, however it ends. With a `rule`, right rows must stay too."""
        mode, after, source = self._mode, self._target(), self._source()
        if mode.writes == "scd2":
            oracle.check_history(before, after)
        if mode.is_change_log and not (run and _REFRESH in run.flags):
            oracle.check_kept("history was destroyed", after, before)
        if rule:
            right = list(source)
            for row in oracle.lacking(oracle.current(before, mode), source):
                right.remove(row)
            oracle.check_kept(rule, oracle.current(after, mode), right)
        if mode.is_cursor_append and not (run and run.repeats):
            most = versions(before) | self._writer.held
            for version in (versions(after) - most).keys() - self._writer.rewritten:
                raise ModelError("a row is repeated", f"version {version}")
        return after

    def _judge(self, outcome: Outcome) -> None:
        mode, run, rows = self._mode, self._run, self._target()
        assert run is not None
        if outcome.status not in (0, 3):
            raise ModelError("an unknown exit status", f"{outcome.status}: {outcome.message}")
        found, refreshed = oracle.current(rows, mode), _REFRESH in run.flags
        moments = run.moments[-1:] if mode.reads == "log" and not run.raced else run.moments
        promise = self._promise(run, moments, outcome.status == 3)
        promise.check(found)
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
            target, tampered = self._rig.target, frozenset(self._tampered)
            whole = target.back_up_all() if self._whole else None
            self._backups.append(_Backup(rows, self._shape, tampered, target.back_up(), whole))
        self._settled = True
        moved = any(not oracle.same(each, moments[-1]) for each in moments)
        if run.raced or (not mode.incremental and (moved or run.unseen)):
            self._exact_history = False
            self._complete()  # a resumed or raced run may be behind, and the next must be exact

    def _promise(self, run: _Run, moments: list[Rows], partial: bool) -> Promise:
        mode = self._mode
        replaces = mode.writes == "overwrite" or (_REFRESH in run.flags and mode.writes != "scd2")
        whole = not mode.incremental or _REFRESH in run.flags
        if whole and mode.writes == "scd2" and mode.reads != "log":
            # After a filtered read, it cannot tell that a key is gone.
            writes: setu.Mode = "upsert" if self._shape.filtered else "scd2"
            mode = Mode(writes, "whole")
        return Promise(
            mode=mode,
            before=[] if replaces else run.before if mode.is_plain_append else run.left,
            left=run.left,
            moments=[oracle.shaped(rows, self._shape) for rows in moments],
            unseen=run.unseen | (set() if whole else self._tampered),
            refused=self._refused if partial else (),
            rewritten=self._writer.rewritten,
            raced=run.raced,
            repeats=run.repeats,
            passed=self._unsent if self._mode.reads == "log" else (),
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
            passes = not self._shape.filtered or version % 3
            due = mode.reads == "log" and self._finished and passes and version not in self._refused
            if due and not found[version]:
                raise ModelError("history lacks a version", f"version {version}")
        if mode.writes == "scd2":
            # An unchanged row must keep its `valid_from`.
            source, now = self._source(), oracle.current(rows, mode)
            right = [row for row in run.left if any(oracle.same([row], [s]) for s in source)]
            oracle.check_kept("history repeats a version", now, right)

    def _verify(self) -> None:
        if not self._whole or self._mode.is_change_log:
            return
        equal = oracle.same(self._current(), self._source())
        outcome = self._count("verify", self._rig.verify(self._command(), repair=False))
        if not outcome.compared:
            raise ModelError("verify failed", outcome.message)
        if outcome.status != (0 if equal else 1):
            rule = "verify denies an equal copy" if equal else "verify misses a difference"
            raise ModelError(rule, outcome.message)

    def _count(self, command: str, outcome: Outcome) -> Outcome:
        self._statuses[f"{command} {outcome.status}"] += 1
        return outcome

    def _source(self) -> Rows:
        return oracle.shaped(self._writer.rows(), self._shape)

    def _target(self) -> Rows:
        return oracle.plain(self._rig.target.rows())

    def _current(self) -> list[Row]:
        return oracle.current(self._target(), self._mode)
