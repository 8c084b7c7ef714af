"""What a target may hold. It shares no code with Setu, and sees only rows that were read natively.

Every write gives its row a new `version`, which no step or change of schema alters.
"""

from __future__ import annotations

import datetime as dt
import hmac
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from setu_conformance.model.rig import Mode, Transforms
from setu_conformance.values import Row

Rows = Sequence[Row]
_TEXT = {"note", "valid_from", "valid_to", "_setu_op", "_setu_position"}
_TRANSFORMED = ("note", "doubled")


class ModelError(AssertionError):
    """A broken promise. `rule` is the same for every example of it."""

    def __init__(self, rule: str, detail: str = "") -> None:
        super().__init__(f"{rule}: {detail}" if detail else rule)
        self.rule = rule


def plain(rows: Iterable[Row]) -> list[Row]:
    """Rows in one form, whichever driver or file they came from."""
    return [
        {name: _plain(name, value) for name, value in _with_id(row).items() if name != "_id"}
        for row in rows
    ]


def _with_id(row: Row) -> Row:
    """A change log's delete has only the key, which for a document is not `id` but equals it."""
    if row.get("_setu_op") != "delete" or row.get("id") is not None:
        return row
    return {**row, "id": row.get("document") or row["_id"]}


def _plain(name: str, value: Any) -> Any:
    if value is None or value == "":
        return None
    if name in _TEXT:
        return str(value)
    if isinstance(value, dt.datetime) or ":" in str(value):
        moment = dt.datetime.fromisoformat(str(value))
        return str(moment.astimezone(dt.UTC).replace(tzinfo=None) if moment.tzinfo else moment)
    number = Decimal(str(value))
    return int(number) if number == int(number) else number


def transformed(rows: Rows, transforms: Transforms) -> Rows:
    """The rows after the pipeline's steps."""
    kept = [dict(row) for row in rows if not transforms.filtered or row["version"] % 3]
    for row in kept:
        if transforms.computed:
            row["doubled"] = row["version"] * 2
        if transforms.mask_key:
            row["note"] = hmac.digest(
                transforms.mask_key.encode(), row["note"].encode(), "sha256"
            ).hex()
    return kept


def current(rows: Rows, mode: Mode) -> list[Row]:
    """The table that a reader makes of a target: without closed versions, or with a log applied."""
    if not mode.is_change_log:
        return [row for row in rows if row.get("valid_to") is None]
    table: dict[int, Row] = {}
    for row in sorted(rows, key=lambda row: row.get("_setu_position") or ""):
        if row["_setu_op"] == "truncate":
            table.clear()
        elif row["_setu_op"] == "delete":
            table.pop(row["id"], None)
        else:
            table[row["id"]] = row
    return list(table.values())


def versions(rows: Rows) -> Counter[int]:
    """A change log's deletes are no versions."""
    return Counter(
        row["version"] for row in rows if row.get("_setu_op") not in ("delete", "truncate")
    )


def is_refused(row: Row) -> bool:
    return bool((row.get("version") or 0) < 0)


def lacking(found: Rows, wanted: Rows) -> list[Row]:
    """The wanted rows that match no found row. Only a wanted row's own columns count."""
    left, missing = list(found), []
    for row in sorted(wanted, key=len, reverse=True):
        like = (each for each in left if all(each.get(name) == row[name] for name in row))
        if (match := next(like, None)) is None:
            missing.append(row)
        else:
            left.remove(match)
    return missing


def same(found: Rows, wanted: Rows) -> bool:
    return len(found) == len(wanted) and not lacking(found, wanted)


def by_id(rows: Rows) -> defaultdict[int, list[Row]]:
    groups = defaultdict[int, list[Row]](list)
    for row in rows:
        groups[row["id"]].append(row)
    return groups


@dataclass(frozen=True, kw_only=True)
class Expectation:
    """What a finished run must leave. All rows are current, the source's transformed."""

    mode: Mode
    before: Rows
    """The target's rows that the run builds on: none if it replaces them."""
    left: Rows
    """The target's rows before the run's last command."""
    moments: Sequence[Rows]
    """The source at each start of the run, which a kill may have split into several."""
    unseen: Collection[int] = ()
    """Ids that the run had no way to get right, so that they may stay as they were left."""
    refused: Collection[int] = ()
    """Versions that the target refused and that the run reported."""
    rewritten: Collection[int] = ()
    """Versions whose values a change of schema altered, so that an append may bring them again."""
    raced: bool = False
    """Whether the source was written during the run, so that even a cursor or a log is behind."""
    repeats: bool = False
    """Whether an append may have brought a row once more, as it was at any of the moments."""
    passed: Collection[int] = ()
    """Versions that a snapshot or a log has brought, one of which may precede a refusal."""

    def check(self, found: Rows) -> None:
        target, before, left = by_id(found), by_id(self.before), by_id(self.left)
        moments = [by_id(rows) for rows in self.moments]
        for id in sorted({*target, *before}.union(*moments)):
            options = list(self._all_options(id, before[id], [each[id] for each in moments]))
            options += [left[id]] * (id in self.unseen)
            if not any(self._fits(target[id], option) for option in options):
                detail = f"found {_shown(target[id])}, not {_shown(options[0])}"
                raise ModelError(_kind(target[id], options[0]), detail)

    def _all_options(self, id: int, old: Rows, moments: list[Rows]) -> Iterator[Rows]:
        *earlier, now = moments
        yield from self._options(id, old, now)
        if self.mode.reads == "whole" or self.raced:
            for then in earlier:
                yield from self._options(id, old, then)
        if self.mode.reads == "cursor":  # it reads on to the present, after what it had staged
            olds = [old]
            for then in earlier:
                olds += [next(self._options(id, each, then)) for each in olds]
            for each in olds:
                yield from self._options(id, each, now)
            if self.raced:  # then `now` came after its last start
                yield from olds[1:]
                if not same(earlier[-1], now):  # it may have moved past the window before its turn
                    yield old

    def _fits(self, found: Rows, wanted: Rows) -> bool:
        if not self.repeats:
            return same(found, wanted)
        known = versions([*wanted, *(row for rows in self.moments for row in rows)])
        return not lacking(found, wanted) and versions(found).keys() <= known.keys()

    def _options(self, id: int, old: Rows, new: Rows) -> Iterator[Rows]:
        """Each list of rows that this id may have. The first is the one that is simply right."""
        mode = self.mode
        excused = id in self.unseen or any(row["version"] in self.refused for row in new)
        if mode.writes == "append" and mode.reads != "log":
            kept, fresh = self._appended(old, new, excused) if mode.incremental else (old, new)
            yield [*kept, *fresh]
            if excused:
                yield from ([*kept, *fresh[:count]] for count in range(len(fresh)))
            if new and new[0]["version"] in self.rewritten:
                yield [*old, *new]
            return
        sees_deletes = mode.writes != "upsert" and mode.reads != "cursor"
        yield new if new or sees_deletes else old
        if excused:
            yield old
            yield from ([{"version": version}] for version in self.passed)
            if mode.is_change_log:  # a second snapshot voids the lines before it
                yield []

    def _appended(self, old: Rows, new: Rows, excused: bool) -> tuple[Rows, Rows]:
        """A cursor's earlier rows, after today's steps, and the rows still due."""
        if not new:
            return old, new
        version = new[0]["version"]
        due = {n: new[0][n] for n in _TRANSFORMED if n in new[0] and not excused}
        kept = [{**row, **due} if row["version"] == version else row for row in old]
        return kept, new[versions(old)[version] :]


def _shown(rows: Rows) -> str:
    cells = (" ".join(f"{name}={value}" for name, value in row.items()) for row in rows)
    return " and ".join(f"({each})" for each in cells) or "no row"


def _kind(found: Rows, wanted: Rows) -> str:
    have, want = versions(found), versions(wanted)
    if have == want:
        return "a row has wrong values"
    if not have - want:
        return "a row is missing"
    if want - have:
        return "a row is stale"
    return "a row is repeated" if have.keys() == want.keys() else "a row should be gone"


def check_kept(rule: str, found: Rows, kept: Rows) -> None:
    if lost := lacking(found, kept):
        raise ModelError(rule, f"{_shown(lost[:1])} is gone")


def check_history(before: Rows, after: Rows) -> None:
    """In `scd2`, a closed version stays as it is, and a current one can only be closed."""
    kept = [{name: value for name, value in row.items() if value is not None} for row in before]
    check_kept("history was destroyed", after, kept)
