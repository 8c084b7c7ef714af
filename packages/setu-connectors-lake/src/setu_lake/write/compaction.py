"""Which of Setu's own small files are worth joining."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from setu_lake.format import DataFile
from setu_lake.write.edits import is_own

FEWEST_FILES = 8


def small_files(files: Iterable[DataFile], target_size: int) -> list[DataFile]:
    """In each partition, several of like size, so that no row is written again and again."""
    partitions, chosen = defaultdict[Any, list[DataFile]](list), []
    for file in files:
        if is_own(file) and not file.deletes and file.size < target_size // 2:
            partitions[file.partition].append(file)
    for small in partitions.values():
        small.sort(key=lambda file: file.size)
        while small and small[-1].size > sum(file.size for file in small[:-1]):
            small.pop()
        if len(small) >= FEWEST_FILES:
            chosen += sorted(small, key=lambda file: file.path)
    return chosen
