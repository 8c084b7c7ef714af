"""The mistakes in a step's options, collected so that they are reported together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import pyarrow as pa

import setu


class Problems(list[str]):
    def check_exist(self, names: Iterable[str], schema: pa.Schema) -> bool:
        """Add a problem for each name that `schema` lacks. Returns whether it has them all."""
        lacking = [name for name in dict.fromkeys(names) if name not in schema.names]
        self.extend(no_column(name, schema.names) for name in lacking)
        return not lacking

    def check_distinct(self, names: Iterable[str]) -> None:
        repeated = (name for name, count in Counter(names).items() if count > 1)
        self.extend(f"two columns would be named {name!r}; rename one" for name in repeated)

    @contextmanager
    def collect(self, prefix: str = "") -> Iterator[None]:
        try:
            yield
        except setu.ConfigError as error:
            self.extend(f"{prefix}: {each}" if prefix else each for each in error.args)

    def raise_if_any(self) -> None:
        if self:
            raise setu.ConfigError(*dict.fromkeys(self))


def no_column(name: str, names: Iterable[str]) -> str:
    return f"there is no column {name!r}; {setu.suggest(name, names)}"
