"""A source made of rows that the host already has."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import setu


@dataclass(frozen=True)
class InMemorySource:
    """It gives no positions, so a copy from it commits once: all of it lands, or none."""

    stream: setu.Stream
    batches: Callable[[], Iterable[setu.Batch]]

    def test(self) -> None:
        pass

    def discover(self) -> Sequence[setu.Stream]:
        return [self.stream]

    def read(self, request: setu.ReadRequest) -> Iterator[setu.Batch]:
        yield from self.batches()

    def close(self) -> None:
        pass
