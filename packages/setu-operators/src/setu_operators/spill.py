"""Temporary files for rows that are held until the end of a stream."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

import pyarrow as pa
from pydantic import Field

import setu

MemoryMib = Annotated[
    int, Field(ge=32, description="How many MiB of memory to use before spilling to disk.")
]


@contextmanager
def spill_errors(failure: type[Exception] = OSError) -> Iterator[None]:
    try:
        yield
    except (OSError, failure) as error:
        raise setu.FatalError(
            f"cannot spill to {tempfile.gettempdir()}: {error}; "
            "free some space there, or set TMPDIR to another folder"
        ) from None


@contextmanager
def spill_folder(prefix: str) -> Iterator[str]:
    """A private folder. If this process is killed, another that waits on a pipe removes it."""
    sweep = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"
    with (
        tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True) as folder,
        subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", sweep, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ),
    ):
        yield folder


class SpillFile:
    """Batches in a file that has no name, so that not even a killed run leaves them behind."""

    def __init__(self, schema: pa.Schema) -> None:
        with spill_errors():
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
            self._writer = pa.ipc.new_stream(self._file, schema, options=options)

    def write(self, data: pa.RecordBatch) -> None:
        with spill_errors():
            self._writer.write_batch(data)

    def read(self) -> pa.RecordBatchReader:
        """Called once, after the last write."""
        with spill_errors():
            self._writer.close()
            self._file.seek(0)
            return pa.ipc.open_stream(self._file)

    def close(self) -> None:
        with suppress(OSError):  # what could not be flushed is no longer wanted
            self._file.close()
