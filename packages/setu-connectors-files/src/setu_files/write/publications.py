"""Whether a target still holds what was published to it.

An append rewrites the file, so a copy cannot look for its own bytes. Instead each publication
checks the receipt of the one before, and keeps the target's generation if nothing was lost.
"""

from __future__ import annotations

import hashlib
import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import BinaryIO

import setu
from setu_files.storage import File, Storage, split_name
from setu_files.unpacking import decompressed
from setu_files.write import witnesses
from setu_files.write.format import Format
from setu_files.write.layout import Layout
from setu_files.write.ledger import Intent, Output, Receipt, Witnesses, load_receipt
from setu_files.write.shelf import Shelf

_SAMPLE_BYTES, _VERSIONS = 1 << 16, 50
_MOVING_SECONDS = 300
"""How long another copy's publication in an object store is taken to be under way."""


@dataclass(frozen=True)
class Publications:
    """`label` tells the target from others in the same file."""

    storage: Storage
    shelf: Shelf
    layout: Layout
    format: Format
    target: setu.Target
    label: str

    @property
    def _name(self) -> str:
        path = self.layout.path(self.target.stream)[len(self.layout.root) :]
        return f"{hashlib.sha256(path.encode()).hexdigest()[:24]}.receipt"

    def loss(self, generation: str, own: Witnesses | None) -> str | None:
        """What shows that rows published under `generation`, such as `own`, are gone."""
        last = load_receipt(self.shelf, self._name)
        if last and not self._present(last):
            return "is not as it was last written: a file was cut, deleted or replaced"
        if last and last.generations.get(self.label) != generation and not self._has(own):
            return "was replaced, or lost rows, after this copy last wrote to it"
        return None

    def next(self, assemble: Callable[[], Intent], written: Witnesses | None) -> Intent:
        """What `assemble` gives, with its receipt."""
        stream, last = self.target.stream, load_receipt(self.shelf, self._name)
        there = self._present(last) if last else None
        moving = last and last.moving_since and time.time() < last.moving_since + _MOVING_SECONDS
        # A store has no lock, so the receipt stands for one.
        if self.storage.scheme and last and moving and there != last.output:
            raise setu.TransientError(f"another copy is publishing {self.layout.path(stream)}")
        intent = assemble()
        if not intent.moves:
            return intent
        generations = dict(last.generations if last and there else {})
        if self.target.replace or self.label not in generations:
            generations[self.label] = secrets.token_hex(8)
        receipt = Receipt(
            name=self._name,
            id=secrets.token_hex(8),
            serial=last.serial + 1 if last else 0,
            output=self._output(intent, written, None if self.target.replace else there),
            generations=generations,
            replacing=there,
        )
        own = written and receipt.output.witnesses
        return intent.but(receipt=receipt, generation=generations[self.label], witnesses=own)

    def _output(self, intent: Intent, written: Witnesses | None, before: Output | None) -> Output:
        layout, newest = self.layout, intent.moves[-1]
        numbers = [
            layout.number(self.target.stream, f"{layout.root}/{m.path}") for m in intent.moves
        ]
        first = number = numbers[-1]
        held = {*numbers, *(self._files(cut=True) if number and not self.target.replace else ())}
        while first - 1 in held:
            first -= 1
        with self.shelf.local(newest.name).open("rb") as file:
            digest = _digest(file, newest.size)
        output = Output(number=number, unbroken_from=first, size=newest.size, digest=digest)
        if number:  # numbered files expire whole
            return output
        if written:
            with ExitStack() as stack:
                content: BinaryIO = stack.enter_context(self.shelf.local(newest.name).open("rb"))
                if compression := split_name(newest.path)[2]:
                    content = stack.enter_context(decompressed(content, compression, newest.path))
                written = written.but(first=witnesses.first(self.format, content))
        earlier = (*before.earlier, before.digest)[-_VERSIONS:] if before else ()
        return output.but(witnesses=written or (before and before.witnesses), earlier=earlier)

    def _files(self, cut: bool) -> dict[int, File]:
        stream = self.target.stream
        files = replace(self.layout, cut=cut).existing(self.storage, stream)
        return {self.layout.number(stream, file.path): file for file in files}

    def _present(self, receipt: Receipt) -> Output | None:
        return next(filter(self._holds, filter(None, [receipt.output, receipt.replacing])), None)

    def _holds(self, output: Output) -> bool:
        """The oldest files or rows may have gone, and another program may have added some."""
        files = self._files(cut=output.number > 0)
        newest = files.get(output.number)
        if newest is None:
            return False
        oldest = min(number for number in files if number >= output.unbroken_from)
        if any(number not in files for number in range(oldest, output.number)):
            return False
        with self.storage.open_raw(newest.path, read_ahead=False) as file:
            if newest.size >= output.size and _digest(file, output.size) == output.digest:
                return True
            if output.witnesses is None or _digest(file, newest.size) in output.earlier:
                return False
        return self._has(output.witnesses)

    def _has(self, rows: Witnesses | None) -> bool:
        path = self.layout.path(self.target.stream)
        with suppress(setu.FatalError), self.storage.open(path) as file:
            return rows is not None and witnesses.are_in(rows, self.format, file)
        return False


def _digest(file: BinaryIO, size: int) -> str:
    """Of both ends of the first `size` bytes."""
    found = hashlib.sha256()
    for start in 0, max(size - _SAMPLE_BYTES, 0):
        file.seek(start)
        found.update(file.read(min(size, _SAMPLE_BYTES)))
    return found.hexdigest()[:32]
