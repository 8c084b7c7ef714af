"""The steps of a sequence. Those in the source are in `workload`."""

from __future__ import annotations

from dataclasses import replace

from setu_conformance.crash import Crash
from setu_conformance.model import oracle
from setu_conformance.model.checker import REFRESH, RESTART, Checker
from setu_conformance.model.oracle import versions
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


class StepDriver:
    """Each public method but `do` and `finish` is a step, and its argument picks among its forms.

    A step that makes no sense at the moment, such as a restore with no backup, does nothing.
    """

    def __init__(self, checker: Checker) -> None:
        self._checker, self._workload, self._target = checker, checker.workload, checker.rig.target

    def do(self, step: str) -> None:
        name, _, argument = step.partition(":")
        self._checker.checked = False
        if hasattr(self, name):
            getattr(self, name)(int(argument or 0))
        elif getattr(self._workload, name)(int(argument or 0)):
            self._checker.source_changed(name)

    def finish(self) -> None:
        if not self._checker.checked:
            self.run(0)

    # The pipeline

    def respell(self, n: int) -> None:
        self._checker.spelling = n + 1

    def filter(self, n: int) -> None:
        transforms = self._checker.transforms
        self._checker.set_transforms(replace(transforms, filtered=not transforms.filtered))

    def compute(self, n: int) -> None:
        transforms = self._checker.transforms
        self._checker.set_transforms(replace(transforms, computed=not transforms.computed))

    def mask(self, n: int) -> None:
        """Add a mask, or change its key."""
        transforms = self._checker.transforms
        self._checker.set_transforms(
            replace(transforms, mask_key=f"{transforms.mask_key or 'key-'}x")
        )

    # The target

    def empty(self, n: int) -> None:
        if self._checker.target():
            self._target.empty()
            self._checker.lost()

    def drop(self, n: int) -> None:
        self._checker.drop()

    def recreate(self, n: int) -> None:
        if self._checker.target():
            self._checker.allow()
            self._target.recreate(same_comment=False)
            self._checker.lost()

    def restore(self, n: int) -> None:
        """Put older rows back into the table."""
        if backup := self._checker.backup(n):
            backup.restore()
            self._checker.lost(backup.tampered)

    def reload(self, n: int) -> None:
        """Make the table again from an older dump."""
        if backup := self._checker.backup(n):
            self._target.recreate(same_comment=True)
            backup.restore()
            self._checker.lost(backup.tampered)

    def rewind(self, n: int) -> None:
        """Put back the whole destination, with its checkpoints."""
        if (backup := self._checker.backup(n)) and backup.restore_all:
            backup.restore_all()
            self._checker.lost(backup.tampered)

    def retain(self, n: int) -> None:
        """Delete the oldest rows, as a retention job does. That is no reason to stop."""
        rows = oracle.by_id(self._checker.target())
        old = [
            id for id in (1, 2) if versions(rows[id]).keys() == {id} and not _is_deleted(rows[id])
        ]
        newer = any(group for id, group in rows.items() if id and 2 < id < _STRAY_IDS)
        if old[:1] == [1] and newer and not self._checker.unfinished:
            self._target.delete(old)
            # Rows that a run has put back are the last that it wrote, however old they are.
            put_back = not self._checker.ever_tampered.isdisjoint(old)
            self._checker.tampered_with(*old, alarming=put_back)

    def erase(self, n: int) -> None:
        """Delete any one id."""
        if (id := self._target_id(n)) is not None:
            self._target.delete([id])
            self._checker.tampered_with(id)

    def edit(self, n: int) -> None:
        if (id := self._target_id(n)) is not None:
            self._target.edit(id)
            self._checker.tampered_with(id)

    def stray(self, n: int) -> None:
        """Add a row of somebody else's. That is no reason to stop."""
        id = _STRAY_IDS + n
        if self._checker.unfinished and any("valid_from" in row for row in self._checker.target()):
            return  # it would bear that run's own instant, and so be a version of no length
        if (like := self._target_id(n)) is not None and id not in oracle.by_id(
            self._checker.target()
        ):
            self._target.add_stray(like, id)
            self._checker.tampered_with(id, alarming=False)

    def refuse(self, n: int) -> None:
        """Give the target a check, and the source a row that breaks it."""
        if self._checker.refuse():
            self._workload.break_check(n)

    def _target_id(self, n: int) -> int | None:
        ids = sorted(oracle.by_id(self._checker.current()))
        return ids[n % len(ids)] if ids else None

    # Commands

    def run(self, n: int) -> None:
        self._checker.complete()

    def refresh(self, n: int) -> None:
        self._checker.complete(REFRESH)

    def restart(self, n: int) -> None:
        self._checker.complete(RESTART)

    def kill(self, n: int) -> None:
        self._checker.complete(interruption=_crash(n))

    def kill_refresh(self, n: int) -> None:
        self._checker.complete(REFRESH, interruption=_crash(n))

    def cancel(self, n: int) -> None:
        self._checker.complete(interruption=Interruption(cancel_at=1 + n % 2))

    def busy(self, n: int) -> None:
        """Run while the source is being written."""
        write = getattr(self._workload, _RACING[n % len(_RACING)])
        self._checker.complete(
            interruption=Interruption(meanwhile=lambda: write(n // len(_RACING)))
        )

    def late(self, n: int) -> None:
        """Run while a row with a lower cursor than the newest has yet to commit."""
        with self._workload.committing_late():
            self._checker.complete()
        self._checker.checked = False

    def repair(self, n: int) -> None:
        self._checker.repair()

    def replay(self, n: int) -> None:
        self._checker.replay()


def _is_deleted(rows: oracle.Rows) -> bool:
    """A change log's line for a delete is no old row."""
    return any(row.get("_setu_op") == "delete" for row in rows)
