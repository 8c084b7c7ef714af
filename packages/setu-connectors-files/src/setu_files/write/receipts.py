"""Whether a target still holds what was published to it.

An append rewrites the file, so a copy cannot look for its own bytes. Instead each publication
checks the receipt of the one before, and keeps the target's generation if nothing was lost.
"""

from __future__ import annotations

import hashlib
import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO

import setu
from setu_files.compression import decompressed
from setu_files.storage import File
from setu_files.write import samples
from setu_files.write.format import Format, Opener, Record
from setu_files.write.paths import OutputPaths
from setu_files.write.state import Intent, Output, Published, Receipt, RowSamples
from setu_files.write.store import FileStore

_SAMPLE_BYTES, _VERSIONS = 1 << 16, 50
_MOVING_SECONDS = 300
"""How long another copy's publication in an object store is taken to be under way."""


@dataclass(frozen=True)
class Receipts:
    """`label` tells the target from others in the same file."""

    store: FileStore
    paths: OutputPaths
    format: Format
    target: setu.Target
    label: str

    @property
    def _name(self) -> str:
        path = self.paths.path(self.target.stream)[len(self.paths.root) :]
        return f"{hashlib.sha256(path.encode()).hexdigest()[:24]}.receipt"

    def loss(self, own: Published) -> str | None:
        """What shows that the rows which a copy published are gone, or None."""
        last = self.store.receipt(self._name)[0]
        if last and not self._present(last):
            return "is not as it was last written: a file was cut, deleted or replaced"
        if (
            last
            and last.generations.get(self.label) != own.generation
            and not self._has(own.samples)
        ):
            return "was replaced, or lost rows, after this copy last wrote to it"
        return None

    def add_to(self, assemble: Callable[[], Intent], written: RowSamples | None) -> Intent:
        """The intent that `assemble` gives, with its receipt."""
        stream, last = self.target.stream, self.store.receipt(self._name)[0]
        there = self._present(last) if last else None
        moving = last and last.moving_since and time.time() < last.moving_since + _MOVING_SECONDS
        # A store has no lock, so the receipt stands for one.
        if self.store.storage.scheme and last and moving and there != last.output:
            raise setu.TransientError(f"another copy is publishing {self.paths.path(stream)}")
        intent = assemble()
        if not intent.moves:
            return intent
        generations = dict(last.generations if last and there else {})
        if self.target.replace or self.label not in generations:
            generations[self.label] = secrets.token_hex(8)
        if written and not self.paths.numbered:  # numbered files expire whole
            records = self._records(partial(self._open_as_published, intent))
            written = written.replace(first=samples.first(records))
        else:
            written = None
        completed = last.completed + (last.id,) * (there == last.output) if last else ()
        receipt = Receipt(
            name=self._name,
            id=secrets.token_hex(8),
            serial=last.serial + 1 if last else 0,
            output=self._output(intent, written, None if self.target.replace else there),
            generations=generations,
            replacing=there,
            completed=completed[-_VERSIONS:],
        )
        own = Published(generation=generations[self.label], samples=written)
        return intent.replace(receipt=receipt, published=own)

    @contextmanager
    def _open_as_published(self, intent: Intent, path: str) -> Iterator[BinaryIO]:
        """The content that `path` will have after the intent."""
        staged = {f"{self.store.root}/{move.path}": move.name for move in intent.moves}
        if path not in staged:
            with self.store.storage.open(path) as file:
                yield file
            return
        with (
            self.store.staging.local(staged[path]).open("rb") as raw,
            decompressed(raw, path) as file,
        ):
            yield file

    def _records(self, open: Opener) -> Iterator[Record]:
        stream = self.target.stream
        return self.format.published_records(open, self.paths.path(stream), stream)

    def _output(self, intent: Intent, written: RowSamples | None, before: Output | None) -> Output:
        paths, newest = self.paths, intent.moves[-1]
        numbers = [paths.number(self.target.stream, f"{paths.root}/{m.path}") for m in intent.moves]
        first = number = numbers[-1]
        held = {
            *numbers,
            *(self._files(numbered=True) if number and not self.target.replace else ()),
        }
        while first - 1 in held:
            first -= 1
        with self.store.staging.local(newest.name).open("rb") as file:
            digest = _digest(file, newest.size)
        output = Output(number=number, unbroken_from=first, size=newest.size, digest=digest)
        if number or self.format.shared:  # one sheet's rows say nothing about the other sheets
            return output
        earlier = (*before.earlier, before.digest)[-_VERSIONS:] if before else ()
        return output.replace(samples=written or (before and before.samples), earlier=earlier)

    def _files(self, numbered: bool) -> dict[int, File]:
        stream = self.target.stream
        files = replace(self.paths, numbered=numbered).existing(self.store.storage, stream)
        return {self.paths.number(stream, file.path): file for file in files}

    def _present(self, receipt: Receipt) -> Output | None:
        return next(filter(self._holds, filter(None, [receipt.output, receipt.replacing])), None)

    def _holds(self, output: Output) -> bool:
        """The oldest files or rows may have gone, and another program may have added some."""
        files = self._files(numbered=output.number > 0)
        newest = files.get(output.number)
        if newest is None:
            return False
        oldest = min(number for number in files if number >= output.unbroken_from)
        if any(number not in files for number in range(oldest, output.number)):
            return False
        with self.store.storage.open_raw(newest.path, read_ahead=False) as file:
            if newest.size >= output.size and _digest(file, output.size) == output.digest:
                return True
            if output.samples is None or _digest(file, newest.size) in output.earlier:
                return False
        return self._has(output.samples)

    def _has(self, rows: RowSamples | None) -> bool:
        with suppress(setu.FatalError):
            return rows is not None and samples.are_in(rows, self._records(self.store.storage.open))
        return False


def _digest(file: BinaryIO, size: int) -> str:
    """Of both ends of the first `size` bytes."""
    found = hashlib.sha256()
    for start in 0, max(size - _SAMPLE_BYTES, 0):
        file.seek(start)
        found.update(file.read(min(size, _SAMPLE_BYTES)))
    return found.hexdigest()[:32]
