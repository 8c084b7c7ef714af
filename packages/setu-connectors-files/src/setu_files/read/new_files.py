"""Picking up only new and changed files, with `modified_column` as the cursor.

A file's time cannot tell whether it is new: a move keeps it, and an upload is dated from its
start. So each run leaves the next a list of the versions that it saw, and a file that turns up
with an old time is dated just after the last one that was delivered.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa

import setu
from setu_files.read.content import Content
from setu_files.read.source import MODIFIED, Dataset, FileSource, ReadOrder, Scan, stamp
from setu_files.sources import ReadConfig
from setu_files.storage import File, scheme_of


def file_source(
    config: ReadConfig,
    scan: Scan,
    sheets: Callable[[Content], Sequence[str]] | None = None,
    seeks: bool = False,
) -> FileSource:
    return (NewFilesSource if config.modified_column else FileSource)(config, scan, sheets, seeks)


class NewFilesSource(FileSource):
    """Its positions list the run's own files, so that others may arrive before it is resumed."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._pending: dict[str, dict[str, Any]] = {}

    def cursor_candidates(self, stream: setu.Stream) -> Sequence[tuple[str, str]]:
        return [(self._config.modified_column or "", "reads only new and changed files")]

    def horizon(self, stream: setu.Stream, window: setu.Window, memo: Any) -> setu.Horizon:
        if window.column != (column := self._config.modified_column):
            raise setu.ConfigError(
                f"with modified_column, the cursor must be {column!r}; change one of the two"
            )
        dataset = self._known(stream)
        files = {v: file for v, (file, _) in zip(_versions(dataset), dataset.members, strict=True)}
        low = earliest = None if window.low is None else window.low.value
        if memo and memo["version"] != 1:
            raise setu.FatalError("a newer Setu listed the files that were read; upgrade this one")
        if memo:
            seen, before = {*memo["old"], *memo["new"]}, memo["latest"]
            if memo["low"] == low:  # the watermark stood still: a limit cut the last run short
                seen, before = set(memo["old"]), memo["before"]
            seen = set(_as_now(seen, files))
            earliest = max(filter(None, [low, before and before + 1]), default=None)
        else:  # a first run, or a watermark that was set by hand
            seen = {v for v, file in files.items() if stamp(file, None) < stamp(file, low)}
            before = None
        old, new = [v for v in files if v in seen], [v for v in files if v not in seen]
        self._pending[stream.name] = {"files": new, "earliest": earliest}
        latest = max((stamp(files[version], earliest) for version in new), default=before)
        high = None if latest is None else pa.scalar(latest, MODIFIED)
        memo = {
            "version": 1,
            "old": old,
            "new": new,
            "low": low,
            "before": before,
            "latest": latest,
        }
        return setu.Horizon(high, high, None if new else 0, memo, exact=True)

    def plan_parts(self, request: setu.ReadRequest) -> Sequence[setu.Position]:
        saved = self._read_order(self._known(request.stream), request).saved
        return [setu.Position({**saved, "file": 0, "at": 0, "row": None})]

    def _read_order(self, dataset: Dataset, request: setu.ReadRequest) -> ReadOrder:
        present = {version: index for index, version in enumerate(_versions(dataset))}
        saved: dict[str, Any] = {"files": list(present), "earliest": None}
        if request.position:
            saved = {key: request.position.value[key] for key in saved}
        elif request.window:
            saved = self._pending.get(dataset.stream.name, saved)
        members = [present.get(version) for version in _as_now(saved["files"], present)]
        # With a cursor, the next run brings a file that has changed meanwhile.
        first = request.position.value["file"] if request.position else 0
        if None in members[first:] and not request.window:
            raise setu.FatalError("a file has changed or gone since this run began; use --restart")
        return ReadOrder(members, saved, saved["earliest"])

    def _identity(self, members: object) -> object:
        return None


def _versions(dataset: Dataset) -> list[str]:
    """For each file, a digest with its path, and another with its real path if that differs."""

    def version(file: File, sheet: str | None) -> str:
        paths = [file.path, file.path if scheme_of(file.path) else os.path.realpath(file.path)]
        texts = (repr((path, file.version, sheet)).encode() for path in dict.fromkeys(paths))
        return " ".join(hashlib.blake2b(text, digest_size=10).hexdigest() for text in texts)

    return [version(*member) for member in dataset.members]


def _as_now(earlier: Iterable[str], present: Iterable[str]) -> list[str]:
    """Versions from an earlier run, as this run's spelling of the path gives them."""
    now = {digest: version for version in present for digest in version.split()}
    return [next((now[d] for d in version.split() if d in now), version) for version in earlier]
