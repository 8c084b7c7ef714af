"""The steps of a sequence. Those in the source are in `writes`."""

from __future__ import annotations

from dataclasses import replace

from setu_conformance.crash import Crash
from setu_conformance.model import oracle
from setu_conformance.model.oracle import versions
from setu_conformance.model.referee import REFRESH, RESTART, Referee
from setu_conformance.model.rig import Interruption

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
_RACING = ("update", "update_all", "rekey", "delete")
_STRAY_IDS = 9000


def _crash(n: int) -> Interruption:
    return Interruption(Crash(*_CRASHES[n % len(_CRASHES)]))


class Player:
    """Each public method but `do` and `finish` is a step, and its argument picks among its forms.

    A step that makes no sense at the moment, such as a restore with no backup, does nothing.
    """

    def __init__(self, referee: Referee) -> None:
        self._referee, self._writer, self._target = referee, referee.writer, referee.rig.target

    def do(self, step: str) -> None:
        name, _, argument = step.partition(":")
        self._referee.settled = False
        if hasattr(self, name):
            getattr(self, name)(int(argument or 0))
        elif getattr(self._writer, name)(int(argument or 0)):
            self._referee.source_changed(name)

    def finish(self) -> None:
        if not self._referee.settled:
            self.run(0)

    # The pipeline

    def respell(self, n: int) -> None:
        self._referee.spelling = n + 1

    def filter(self, n: int) -> None:
        shape = self._referee.shape
        self._referee.reshape(replace(shape, filtered=not shape.filtered))

    def compute(self, n: int) -> None:
        shape = self._referee.shape
        self._referee.reshape(replace(shape, computed=not shape.computed))

    def mask(self, n: int) -> None:
        """Add a mask, or change its key."""
        shape = self._referee.shape
        self._referee.reshape(replace(shape, mask_key=f"{shape.mask_key or 'key-'}x"))

    # The target

    def empty(self, n: int) -> None:
        if self._referee.target():
            self._target.empty()
            self._referee.lost()

    def drop(self, n: int) -> None:
        self._referee.drop()

    def recreate(self, n: int) -> None:
        if self._referee.target():
            self._referee.allow()
            self._target.recreate(same_comment=False)
            self._referee.lost()

    def restore(self, n: int) -> None:
        """Put older rows back into the table."""
        if backup := self._referee.backup(n):
            backup.restore()
            self._referee.lost(backup.tampered)

    def reload(self, n: int) -> None:
        """Make the table again from an older dump."""
        if backup := self._referee.backup(n):
            self._target.recreate(same_comment=True)
            backup.restore()
            self._referee.lost(backup.tampered)

    def rewind(self, n: int) -> None:
        """Put back the whole destination, with its checkpoints."""
        if (backup := self._referee.backup(n)) and backup.restore_all:
            backup.restore_all()
            self._referee.lost(backup.tampered)

    def retain(self, n: int) -> None:
        """Delete the oldest rows, as a retention job does. That is no reason to stop."""
        rows = oracle.by_id(self._referee.target())
        old = [
            id for id in (1, 2) if versions(rows[id]).keys() == {id} and not _is_deleted(rows[id])
        ]
        newer = any(group for id, group in rows.items() if id and 2 < id < _STRAY_IDS)
        if old[:1] == [1] and newer and not self._referee.unfinished:
            self._target.delete(old)
            self._referee.tampered_with(*old, alarming=False)

    def erase(self, n: int) -> None:
        """Delete any one id."""
        if (id := self._target_id(n)) is not None:
            self._target.delete([id])
            self._referee.tampered_with(id)

    def edit(self, n: int) -> None:
        if (id := self._target_id(n)) is not None:
            self._target.edit(id)
            self._referee.tampered_with(id)

    def stray(self, n: int) -> None:
        """Add a row of somebody else's. That is no reason to stop."""
        id = _STRAY_IDS + n
        if self._referee.unfinished and any("valid_from" in row for row in self._referee.target()):
            return  # it would bear that run's own instant, and so be a version of no length
        if (like := self._target_id(n)) is not None and id not in oracle.by_id(
            self._referee.target()
        ):
            self._target.add_stray(like, id)
            self._referee.tampered_with(id, alarming=False)

    def refuse(self, n: int) -> None:
        """Give the target a check, and the source a row that breaks it."""
        if self._referee.refuse():
            self._writer.break_check(n)

    def _target_id(self, n: int) -> int | None:
        ids = sorted(oracle.by_id(self._referee.current()))
        return ids[n % len(ids)] if ids else None

    # Commands

    def run(self, n: int) -> None:
        self._referee.complete()

    def refresh(self, n: int) -> None:
        self._referee.complete(REFRESH)

    def restart(self, n: int) -> None:
        self._referee.complete(RESTART)

    def kill(self, n: int) -> None:
        self._referee.complete(interruption=_crash(n))

    def kill_refresh(self, n: int) -> None:
        self._referee.complete(REFRESH, interruption=_crash(n))

    def cancel(self, n: int) -> None:
        self._referee.complete(interruption=Interruption(cancel_at=1 + n % 2))

    def busy(self, n: int) -> None:
        """Run while the source is being written."""
        write = getattr(self._writer, _RACING[n % len(_RACING)])
        self._referee.complete(
            interruption=Interruption(meanwhile=lambda: write(n // len(_RACING)))
        )

    def late(self, n: int) -> None:
        """Run while a row with a lower cursor than the newest has yet to commit."""
        with self._writer.committing_late():
            self._referee.complete()
        self._referee.settled = False

    def repair(self, n: int) -> None:
        self._referee.repair()

    def replay(self, n: int) -> None:
        self._referee.replay()


def _is_deleted(rows: oracle.Rows) -> bool:
    """A change log's line for a delete is no old row."""
    return any(row.get("_setu_op") == "delete" for row in rows)
