"""What each write mode must leave after two copies, with the source changed between them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from soak.stores import Record, Row

# Each row of a target, with whether it is current (closed history rows are not), counted.
Content = Counter[tuple[Row, bool]]

ROWS = 3000
TIES = 50


@dataclass(frozen=True)
class Mode:
    """`result(old, new)` gives the current rows after copying first `old`, then `new`."""

    name: str
    result: Callable[[list[Row], list[Row]], list[Row]]
    cursor: bool = False

    @property
    def keyed(self) -> bool:
        return self.name in ("upsert", "merge", "scd2")

    def expected(self, old: list[Row], new: list[Row]) -> Content:
        closed = set(old) - set(new) if self.name == "scd2" else ()
        current = Counter((row, True) for row in self.result(old, new))
        return current + Counter((row, False) for row in closed)


def _latest(old: list[Row], new: list[Row]) -> list[Row]:
    return list({row.id: row for row in old + new}.values())


MODES = {
    "append": Mode("append", lambda old, new: old + new),
    "overwrite": Mode("overwrite", lambda old, new: new),
    "upsert": Mode("upsert", _latest),
    "merge": Mode("merge", lambda old, new: new),
    "scd2": Mode("scd2", lambda old, new: new),
    "cursor-append": Mode("append", lambda old, new: list({*old, *new}), cursor=True),
    "cursor-upsert": Mode("upsert", _latest, cursor=True),
}


def two_states(random: Random) -> tuple[list[Row], list[Row]]:
    """A table, and the same after updates, deletes and inserts, some tying with the watermark."""

    def note() -> str:
        return f'note "{random.getrandbits(64):x}", é'

    keys = random.sample(range(ROWS * 10), ROWS + ROWS // 3)
    watermark = ROWS // TIES
    old = [Row(key, random.randint(0, watermark), note()) for key in keys[:ROWS]]
    updated = [Row(row.id, watermark + random.randint(1, 20), note()) for row in old[0::3]]
    inserted = [Row(key, watermark + random.randint(0, 20), note()) for key in keys[ROWS:]]
    return old, old[1::3] + updated + inserted


def content(records: list[Record]) -> Content:
    return Counter(
        (Row(int(each["id"]), int(each["version"]), each["note"]), each.get("valid_to") is None)
        for each in records
    )
