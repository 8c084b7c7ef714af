"""The stored samples, and what they say about a table.

A table that is emptied or put back loses its latest commits, so those are the ones sampled.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import setu

FORMAT = 1
_MOST_COMMITS, _MOST_SAMPLES = 12, 64
_UNCHANGED = "unchanged"

Value = int | str | None
"""Text starts with "t", and bytes, in hex, with "x". None sets no condition."""
Address = tuple[Value, ...]
"""A value for each `Term` of the locator."""
Found = Mapping[Address, str]
"""The digest of the rows at each address that has any."""


class Term(NamedTuple):
    """How a column helps to find a row. Only a key or a cursor is kept by its value."""

    name: str
    type: str
    by: Literal["value", "remainder", "hash"]


@dataclass(frozen=True)
class Sample:
    at: Address
    digest: str | None
    """None for a deleted row. Empty if only its presence is known."""
    new: bool = False
    """The commit inserted it."""
    again: bool = False
    """An older copy of the table may hold the very same row, so finding it proves nothing."""
    newest: bool = False
    """It was its commit's latest by the cursor or a time column."""
    copies: int = 1
    """How many appended rows are at this address, where an earlier run wrote one there too."""


@dataclass(frozen=True)
class Commit:
    id: str
    run: str
    samples: tuple[Sample, ...]

    @property
    def inserts(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.new and sample.digest is not None]


@dataclass(frozen=True)
class SampleSet:
    locator: tuple[Term, ...]
    keyed: bool
    """Whether later commits may change the rows."""
    valid_to: str | None
    """In scd2, the column that tells the current versions."""
    columns: tuple[tuple[str, str], ...] = ()
    """The names and types that the digests cover."""
    commits: tuple[Commit, ...] = ()
    """The latest first."""
    retired: tuple[Commit, ...] = ()
    """Those from before the rows were copied again. They count once they are read afresh."""
    findable: bool | None = None
    """Whether appended rows are stored as they were sent, which a trigger may prevent."""
    rows: int | None = None
    """How many a load that replaced all others has written, until the next run begins."""
    earlier: tuple[Address, ...] = ()
    """Of the appended rows that were sampled before this run began afresh."""

    @property
    def addresses(self) -> list[Address]:
        return list(dict.fromkeys(s.at for commit in self.commits for s in commit.samples))

    def is_like(self, other: SampleSet) -> bool:
        mine, theirs = ((e.locator, e.keyed, e.valid_to) for e in (self, other))
        return mine == theirs

    def loss(self, found: Found, comparable: bool) -> str | None:
        """Unless `comparable`, the table's types have changed since the digests were made."""
        for sample in (s for commit in self.commits for s in commit.samples if s.at in found):
            if sample.digest is None:
                return "has rows again that were deleted from it"
            if comparable and sample.digest not in ("", found[sample.at]):
                return "no longer has the values that were last written to it"
        for commit in self.commits:
            there = [sample for sample in commit.samples if sample.at in found]
            if any(not each.again and (each.new or comparable) for each in there):
                return None
            # While any is left, the others may have gone as old rows do.
            if commit.inserts and not any(each.new for each in there):
                return "lacks the rows that were last written to it"
        return None

    def lacks_highest(self, found: Found, is_cursor: bool) -> bool:
        """Whether the last inserts are gone from the top down, unlike in retention."""
        inserts = next((commit.inserts for commit in self.commits if commit.inserts), [])
        newest = [each for each in inserts if each.newest]
        has_newest = any(each.at in found for each in newest)
        numbers = [(n, each.at in found) for each in inserts if isinstance(n := each.at[0], int)]
        gone, left = ([n for n, there in numbers if there == each] for each in (False, True))
        if left and self.locator[0].by == "value":
            # A cursor is known to grow. Another key may have its highest value in an old row.
            return bool(gone) and min(gone) > max(left) and (is_cursor or not has_newest)
        if not (newest and any(each.at in found for each in inserts)):
            return False
        if is_cursor:  # times and decimals are spelled so that this is their order
            top = max(newest, key=lambda each: (len(text := str(each.at[0] or "")), text))
            return top.at not in found
        return not has_newest

    def updated(self, read: Sequence[Address], before: Found, after: Found) -> SampleSet:
        """After a transaction that took the rows at the addresses `read` from one to the other."""
        known = set(read)

        def follow(sample: Sample) -> Sample | None:
            if sample.at not in known:
                return sample
            was, now = before.get(sample.at), after.get(sample.at)
            if sample.digest is not None and was is None and now is None:
                return None  # somebody else deleted it
            return replace(sample, digest=now, again=sample.again or (was is None) != (now is None))

        commits = (
            replace(c, samples=tuple(filter(None, map(follow, c.samples)))) for c in self.commits
        )
        return replace(self, commits=tuple(commit for commit in commits if commit.samples))

    def adding(self, commit: Commit) -> SampleSet:
        known = set(self.addresses)
        samples = tuple(
            replace(each, again=each.again or bool(self.retired) or each.at in known)
            for each in commit.samples
        )
        if not samples:
            return self
        return replace(self, commits=_latest([replace(commit, samples=samples), *self.commits]))

    def with_unchanged(self, unchanged: Sequence[Address], found: Found) -> SampleSet:
        """A copy made again may insert nothing. Its last rows must be there all the same."""
        samples = tuple(Sample(at, found[at], True, True) for at in unchanged if at in found)
        if not (samples and self.retired):
            return self
        others = (commit for commit in self.commits if commit.id != _UNCHANGED)
        return replace(self, commits=(*others, Commit(_UNCHANGED, "", samples)))

    def renewing(self) -> SampleSet:
        """Take the retired commits back, to be read afresh.

        The old copy may hold every row that this run wrote, so that those prove nothing.
        """
        own = [
            replace(commit, samples=tuple(replace(each, again=True) for each in commit.samples))
            for commit in self.commits
        ]
        commits = [*own, *(commit for commit in self.retired if commit.id != _UNCHANGED)]
        commits.sort(key=lambda commit: commit.id == _UNCHANGED)
        return replace(self, commits=tuple(commits), retired=())

    def retiring(self) -> SampleSet:
        """Where a table was wrong once, the same old copy would show again: so those are kept."""
        retired = _latest([*self.commits, *self.retired]) if self.keyed else ()
        earlier = () if self.keyed else tuple(self.addresses) or self.earlier
        return replace(self, commits=(), retired=retired, earlier=earlier)

    def closing(self, run: str) -> SampleSet:
        """Make one commit of a run's, since its last part need not have had the newest rows."""
        own = [commit for commit in self.commits if commit.run == run]
        if len(own) < 2:
            return self
        each = max(2, _MOST_SAMPLES // 2 // len(own))
        merged = replace(own[0], samples=tuple(s for c in own for s in c.samples[:each]))
        return replace(self, commits=(merged, *(c for c in self.commits if c.run != run)))

    def encode(self) -> bytes:
        return json.dumps([FORMAT, *_values(self)], separators=(",", ":"), default=_values).encode()


def _values(record: object) -> list[object]:
    return list(vars(record).values())


def decode(content: bytes | None) -> SampleSet | None:
    if not content:
        return None
    version, *fields = json.loads(content)
    if version > FORMAT:
        raise setu.FatalError("the checkpoint was written by a newer Setu; upgrade to use it")
    locator, keyed, valid_to, columns, *lists, findable, rows, earlier = fields
    commits, retired = (
        tuple(
            Commit(id, run, tuple(Sample(tuple(at), *rest) for at, *rest in samples))
            for id, run, samples in each
        )
        for each in lists
    )
    terms = tuple(Term(*term) for term in locator)
    covered = tuple(map(tuple, columns))
    before = tuple(map(tuple, earlier))
    return SampleSet(terms, keyed, valid_to, covered, commits, retired, findable, rows, before)


def _latest(commits: Sequence[Commit]) -> tuple[Commit, ...]:
    """As many as are worth reading, and always the latest that inserted rows."""
    inserting = next((commit for commit in commits if commit.inserts), None)
    kept, room = list[Commit](), _MOST_SAMPLES
    for commit in commits:
        if commit is inserting or (room > 0 and len(kept) < _MOST_COMMITS):
            kept.append(commit)
            room -= len(commit.samples)
    return tuple(kept)
