"""The stored forms of an incremental read: what a run fixes, and what it leaves for the next."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from setu.record.columns import is_number, is_text, logical_type
from setu.record.fit import fit
from setu.record.text import to_text
from setu.spi.sink import Target
from setu.state.records import Watermark


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """What a watermark remembers of its source, for the next run to compare with."""

    reach: str | None = None
    """Where the ledger begins, at or below the watermark's `low`. None is before the first row."""
    behind: int | None = None
    """The source had no more than this many rows below `reach`."""
    counted_at: str | None = None
    generation: str | None = None
    revisions: dict[str, str] | None = None
    """`Horizon.revisions`, of the columns that are read."""
    compared: list[str] = field(default_factory=list)
    """What the entries' `content` covers, where their digests cover only the key and cursor."""
    by_cursor: bool = False
    """The digests are of columns that have since been altered."""
    accepted: bool = False
    """The user has said to go on from the watermark, whatever the source holds."""


def accepting(mark: Watermark) -> Watermark:
    baseline = {**(mark.baseline or {}), "reach": mark.low, "behind": None, "accepted": True}
    return replace(mark, baseline=baseline)


@dataclass(frozen=True, kw_only=True)
class WindowPlan:
    """A run's window, fixed before anything is read. Cursors are text."""

    low: str | None
    high: str | None
    settled: str | None
    hold: bool
    limited: bool
    watermark: str | None
    afresh: bool
    """The stored ledger is set aside."""
    columns: list[str]
    """What this run's digests cover."""
    memo: Any
    before: Baseline
    after: Baseline
    """Its `behind` is the source's own count below `before.reach`, if one was taken."""
    matching: list[str] | None = None
    """What the stored digests cover, if not `columns`."""
    widened: bool = False
    """The source is asked for the rows from `before.reach` on, and not only from `low`."""
    exact: bool = False
    contested: bool = False
    """Several source rows may have one key in the target."""
    altered: list[str] = field(default_factory=list)
    """The columns for whose sake every row is to be read again."""
    first_part: int = 0
    """The parts before it were superseded by a pass that reads everything."""
    late_part: int | None = None
    """The part that delivers the rows which turned up below `low`."""
    winners_part: int | None = None
    """The part that settles contested keys, reading from `winners_low`."""
    winners_low: str | None = None
    picks: bool = False
    """The runner picks each key's winner, so the sink must not compare cursors."""

    def adapt(self, target: Target) -> Target:
        """The target as this pass writes it."""
        again = self.first_part or self.late_part is not None or self.winners_part is not None
        if self.picks or (again and not self.contested):
            target = replace(target, cursor=None)
        return replace(target, unique=False) if again else target

    @classmethod
    def load(cls, stored: dict[str, Any]) -> WindowPlan:
        bare = {"reach": stored["low"]}
        baselines: dict[str, Any] = {
            name: Baseline(**stored.get(name, bare)) for name in ("before", "after")
        }
        # A run of format 1 has listed no rows below its window, so none can be checked.
        fields: dict[str, Any] = {"exact": "before" not in stored, **stored, **baselines}
        return cls(**fields)


def ordered_type(field: pa.Field) -> pa.DataType | None:
    """The type in which a cursor column is compared, or None if it has no order."""
    kind = field.type
    if logical_type(field) == "decimal":
        return pa.decimal256(76, 28)
    plain_text = is_text(kind) and logical_type(field) is None
    return kind if plain_text or is_number(kind) or is_time(kind) else None


def is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def cursor_text(value: pa.Scalar | None) -> str | None:
    return None if value is None else to_text(pa.repeat(value, 1))[0].as_py()


def parse_cursor(text: str | None, kind: pa.DataType) -> pa.Scalar | None:
    value = fit(pa.array([text], pa.string()), kind)[0][0]
    return value if value.is_valid else None
