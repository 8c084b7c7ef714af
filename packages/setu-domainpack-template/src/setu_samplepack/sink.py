"""Writing to a drop folder, exactly once: each commit renames one staged batch file into it."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

import setu
from setu_samplepack.folder import Folder


class FolderSink(setu.FencedStore):
    """`.setu/SCOPE.json` is a copy's manifest, and `.setu/SCOPE/` has its staged files."""

    def __init__(self, config: Folder) -> None:
        self.folder, self.state = config, config.root / ".setu"
        super().__init__(str(self.state))

    def test(self) -> None:
        if not self.folder.root.parent.is_dir():
            raise setu.ConfigError(f"there is no folder {self.folder.root.parent}; check the path")

    def create_or_migrate_schema(self, target: setu.Target) -> None:
        self.folder.of(target.stream).mkdir(parents=True, exist_ok=True)
        (self.state / target.scope).mkdir(parents=True, exist_ok=True)

    def open(self, request: setu.WriteRequest) -> setu.Writer:
        return BatchWriter(self, request.target)

    # The rest is what `setu.FencedStore` asks for.

    def read_manifest(self, scope: str) -> tuple[bytes, bytes] | None:
        with suppress(FileNotFoundError):
            content = (self.state / f"{scope}.json").read_bytes()
            return content, content  # it serves as its own version
        return None

    def write_manifest(self, scope: str, content: bytes, version: bytes | None) -> bool:
        with FileLock(self.state / "lock"):
            if (self.read_manifest(scope) or (None, None))[1] != version:
                return False
            (new := self.state / "new").write_bytes(content)
            _sync(new)
            new.replace(self.state / f"{scope}.json")
            _sync(self.state)
        return True

    def delete_manifest(self, scope: str) -> None:
        (self.state / f"{scope}.json").unlink(missing_ok=True)

    def list_manifests(self) -> list[str]:
        return [path.stem for path in self.state.glob("*.json")]

    def publish(self, scope: str, intent: dict[str, Any]) -> None:
        (folder := self.folder.root / intent["stream"]).mkdir(exist_ok=True)
        for name in intent["files"]:
            with suppress(FileNotFoundError):  # an earlier try has moved it
                (self.state / scope / name).rename(folder / name)
        _sync(folder)

    def discard(self, scope: str) -> None:
        shutil.rmtree(self.state / scope, ignore_errors=True)

    @contextmanager
    def lock(self, scope: str) -> Iterator[None]:
        try:
            held = FileLock(self.state / f"{scope}.lock", thread_local=False).acquire(timeout=0)
        except Timeout:
            raise setu.AlreadyRunningError from None
        with held:
            yield


class BatchWriter:
    def __init__(self, sink: FolderSink, target: setu.Target) -> None:
        self.sink, self.target = sink, target
        self.staged: Path | None = None

    def write(self, batch: setu.Batch) -> setu.Written:
        self.sink.manifest(self.target.scope, self.target.token)  # raises if a later run took over
        if self.staged is None:
            name = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{secrets.token_hex(3)}.jsonl"
            self.staged = self.sink.state / self.target.scope / name
        with self.staged.open("ab") as file:
            file.writelines(f"{setu.dump_json(row)}\n".encode() for row in batch.data.to_pylist())
        return setu.Written(len(batch))

    def commit(self, checkpoint: setu.Checkpoint | None) -> None:
        # From here the manifest may name the file even if the commit fails, so it has to stay.
        staged, self.staged, files = self.staged, None, []
        if staged and staged.stat().st_size:
            _sync(staged)
            _sync(staged.parent)
            files = [staged.name]
        intent = {"stream": self.target.stream.name, "files": files}
        self.sink.commit(self.target, checkpoint, intent)

    def close(self) -> None:
        if self.staged:
            self.staged.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
