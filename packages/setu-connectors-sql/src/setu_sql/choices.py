"""The rows that a subset starts from, as a user writes them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from decimal import Decimal

_SHARE = re.compile(r"(-?(?:\d+\.?\d*|\.\d+)) *(%?)")


@dataclass(frozen=True)
class Choice:
    table: str
    share: Decimal = Decimal(1)
    condition: str | None = None
    descends: bool = True
    """Whether the rows that belong to these come too."""

    @classmethod
    def parse(cls, text: str) -> Choice:
        table, _, rule = (part.strip() for part in text.partition(":"))
        if not (table and rule):
            raise ValueError("write it as TABLE:N%, TABLE:CONDITION or TABLE:all, such as users:5%")
        if rule.lower() == "all":
            return cls(table, descends=False)
        if not (share := _SHARE.fullmatch(rule)):
            return cls(table, condition=rule)
        if not (share[2] and 0 <= Decimal(share[1]) <= 100):
            raise ValueError(f"a share is from 0% to 100%, as in {table}:5%")
        return cls(table, Decimal(share[1]) / 100)
