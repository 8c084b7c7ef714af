"""From the rows that did not cancel to missing, extra and different rows."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest

import pyarrow as pa

import setu
import setu.host
from setu_pipelines import store as stored
from setu_pipelines.compare.columns import Columns, key_of, origins
from setu_pipelines.compare.scalars import with_clocks
from setu_pipelines.verify.excerpts import excerpt
from setu_pipelines.verify.results import Sample, StreamResult, Values
from setu_pipelines.verify.unmatched import cancelled

Refused = Callable[[], Sequence["stored.Reject"]]
"""Gives the rows of this copy that the destination refused."""

MOST_FINDINGS, _MOST_BYTES, LONGEST_VALUE = 100_000, 48 << 20, 10_000


@dataclass(frozen=True, slots=True)
class Finding:
    """The rows of one key that only one side has, each with its count."""

    key: str
    ours: Mapping[str, int]
    theirs: Mapping[str, int]
    refused: Sequence[stored.Reject] = ()
    """Those of `ours` that the destination refused."""


class RowMatcher:
    """For one reading of both sides. With `one_per_key`, the last source row of a key counts."""

    def __init__(
        self,
        plan: setu.host.StreamPlan,
        columns: Columns,
        refused: Refused,
        one_per_key: bool,
        samples: int,
    ) -> None:
        self._columns, self._refused, self._one_per_key = columns, refused, one_per_key
        self._origins = origins(plan, columns)
        self._rejected_keys: set[str] = set()
        self._validations, self._samples = plan.validations, samples
        self.quarantined = self.superseded = self.set_aside = 0
        self.examples: list[Sample] = []
        """The first of the rows that are set aside before they reach the destination."""
        self.keys_unknown = False
        """A rejected row may be the one behind any extra row."""

    def add_rejects(self, rejects: Sequence[setu.Rejected]) -> None:
        """A quarantined key counts as present, so its older row in the target is not extra."""
        key = {name: self._origins.get(name, "") for name in self._columns.key}
        for each in rejects:
            if each.stage in self._validations:
                self.quarantined += 1
                continue
            self.set_aside += 1
            if len(self.examples) < self._samples:
                keyed = key and not each.raw and all(name in each.row for name in key.values())
                shown = {name: each.row[of] for name, of in key.items()} if keyed else each.row
                self.examples.append(Sample("missing", shown, reasons=list(each.reasons)))
        known = [each.row for each in rejects if not each.raw and key and all(key.values())]
        self.keys_unknown |= len(known) < len(rejects)
        self._rejected_keys.update(self._columns.from_text(known, key) if known else ())

    @cached_property
    def _waiting(self) -> dict[str, list[stored.Reject]]:
        found, waiting = (
            self._refused() if self._origins else (),
            dict[str, list["stored.Reject"]](),
        )
        rows = self._columns.from_text([each.row for each in found], self._origins) if found else ()
        for row, each in zip(rows, found, strict=True):
            waiting.setdefault(row, []).append(each)
        return waiting

    def findings(self, table: pa.Table) -> Iterator[Finding]:
        wanted = None
        if self._one_per_key:
            wanted = set(map(key_of, cancelled(table)["row"].to_pylist()))
            table = table.sort_by([("known", "ascending"), ("rank", "ascending")])
        keys: defaultdict[str, tuple[dict[str, int], dict[str, int]]]
        keys = defaultdict(lambda: ({}, {}))
        rows = zip(table["row"].to_pylist(), table["n"].to_pylist(), strict=True)
        for row, n in rows if wanted != set() else ():
            if wanted is None or key_of(row) in wanted:
                side = keys[key_of(row)][n < 0]
                side[row] = side.pop(row, 0) + abs(n)  # so the last to arrive stands last
        for key, (ours, theirs) in keys.items():
            if not ours and key in self._rejected_keys:
                continue
            if self._one_per_key and sum(ours.values()) > 1 >= sum(theirs.values()):
                self.superseded += sum(ours.values()) - 1
                ours = {next(reversed(ours)): 1}
            ours, theirs = _less(ours, theirs), _less(theirs, ours)
            if ours or theirs:
                yield Finding(key, ours, theirs, self._rejects_of(ours))

    def _rejects_of(self, ours: Mapping[str, int]) -> list[stored.Reject]:
        """The rejects that say why these rows are absent. Each answers for one row."""
        found = []
        for row, count in ours.items() if ours and self._waiting else ():
            waiting = self._waiting.get(self._columns.part(row, list(self._origins)), [])
            found += waiting[-count:]
            del waiting[-count:]
        return found


def _less(rows: Mapping[str, int], others: Mapping[str, int]) -> dict[str, int]:
    return {row: left for row, n in rows.items() if (left := n - others.get(row, 0)) > 0}


def _shortened(sample: Sample) -> Sample:
    def cut(values: Values, others: Values) -> Values:
        return {n: excerpt(value, others.get(n), LONGEST_VALUE) for n, value in values.items()}

    ours, theirs = sample.source, sample.target
    return replace(
        sample, key=cut(sample.key, {}), source=cut(ours, theirs), target=cut(theirs, ours)
    )


class Differences:
    """Counts findings into `result`, and keeps them as long as they are few."""

    def __init__(
        self, result: StreamResult, columns: Columns, hidden: Collection[str], samples: int
    ) -> None:
        self.result, self._columns, self._hidden = result, columns, hidden
        self._kept: dict[str, Finding] = {}
        self.findings: dict[str, Finding] | None = self._kept
        self._set_aside: Sequence[Sample] = ()
        self._room = dict.fromkeys(("missing", "extra", "different"), samples)
        self._bytes = 0

    def add(self, finding: Finding) -> None:
        result = self.result
        ours, theirs = sum(finding.ours.values()), sum(finding.theirs.values())
        both = min(ours, theirs)
        result.missing += ours - both
        result.extra += theirs - both
        result.different += both
        result.remaining += max(ours, theirs)
        result.set_aside += len(finding.refused)
        reasons = list(finding.refused[0].reasons) if finding.refused else []
        if both:
            one, two = next(iter(finding.ours)), next(iter(finding.theirs))
            for name in (names := self._differing(one, two)):
                result.columns[name] = result.columns.get(name, 0) + both
            if self._has_room("different"):
                sides = self._shown(one, names), self._shown(two, names)
                key = self._shown(finding.key)
                result.samples.append(_shortened(Sample("different", key, *sides, reasons)))
        if ours > both and self._has_room("missing"):
            sample = Sample("missing", self._shown(finding.key), reasons=reasons)
            result.samples.append(_shortened(sample))
        if theirs > both and self._has_room("extra"):
            result.samples.append(_shortened(Sample("extra", self._shown(finding.key))))
        if self.findings is not None:
            self.findings[finding.key] = finding
            self._bytes += sum(map(len, (*finding.ours, *finding.theirs)))
            if len(self.findings) > MOST_FINDINGS or self._bytes > _MOST_BYTES:
                self.findings = None

    def add_set_aside(self, count: int, examples: Sequence[Sample]) -> None:
        """Source rows that never take the target's shape are absent from it."""
        self.result.missing += count
        self.result.set_aside += count
        self.result.remaining += count
        self._set_aside = [replace(each, key=with_clocks(each.key)) for each in examples]
        self.result.samples += (_shortened(e) for e in self._set_aside if self._has_room("missing"))

    def whole(self) -> Iterator[Sample]:
        """Each difference that was kept. A missing or an extra row comes with all its values."""
        for each in self._kept.values():
            key, reasons = self._shown(each.key), each.refused[0].reasons if each.refused else ()
            sides = Counter(each.ours).elements(), Counter(each.theirs).elements()
            for one, two in zip_longest(*sides):
                if two is None:
                    yield Sample("missing", key, source=self._shown(one), reasons=reasons)
                elif one is None:
                    yield Sample("extra", key, target=self._shown(two))
                else:
                    names = self._differing(one, two)
                    values = self._shown(one, names), self._shown(two, names)
                    yield Sample("different", key, *values, reasons)
        yield from self._set_aside

    def _differing(self, one: str, two: str) -> list[str]:
        columns = self._columns
        cells = zip(columns.names, columns.cells(one), columns.cells(two), strict=False)
        return [name for name, left, right in cells if left != right]

    def _has_room(self, kind: str) -> bool:
        self._room[kind] -= 1
        return self._room[kind] >= 0

    def _shown(self, row: str, names: Collection[str] | None = None) -> dict[str, str | None]:
        return {
            name: setu.MASK if name in self._hidden else self._columns.shown(name, value)
            for name, value in self._columns.values(row).items()
            if names is None or name in names
        }
