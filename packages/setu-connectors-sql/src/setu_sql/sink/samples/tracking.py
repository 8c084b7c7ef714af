"""Keeping a scope's samples true through the transactions that write to its target."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from setu_sql.schema import match
from setu_sql.sink.layout import TargetLayout
from setu_sql.sink.plan import with_rows
from setu_sql.sink.samples.finder import SampleFinder, empty_samples
from setu_sql.sink.samples.model import Address, Commit, Found, Sample, SampleSet, decode
from setu_sql.sink.samples.sampler import Sampler, run_of

ENTRY, STAGED = "_setu/samples", "_setu/staged samples"
"""The sink's own entries in a scope, which the runner never sees."""

Entries = dict[str, bytes | None]
ReadEntries = Callable[[], Mapping[str, bytes]]
"""Gives the sink's own entries in the target's scope."""


def is_sampled(layout: TargetLayout) -> bool:
    """Without a token there is nowhere to keep samples."""
    return layout.target.token is not None


def begin(layout: TargetLayout, stored: Mapping[str, bytes], verified: bool) -> Entries:
    """A new run. Unless the table was found `verified`, the runner does not build on its rows."""
    entries: Entries = dict.fromkeys(stored.keys() & {STAGED})
    goes_on = verified and not layout.target.delete_missing
    sampled = decode(stored.get(ENTRY))
    if sampled and sampled.rows is not None:
        sampled = replace(sampled, rows=None)
        entries[ENTRY] = sampled.encode()
    if sampled and not (goes_on or layout.target.replace):
        findable = None if layout.target.recency else sampled.findable
        entries[ENTRY] = replace(sampled.retiring(), findable=findable).encode()
    return entries


def finish(
    finder: SampleFinder,
    layout: TargetLayout,
    stored: Mapping[str, bytes],
    discard: bool,
    changed: Sequence[Sample] = (),
    read: Callable[[SampleSet, Sequence[Address]], Found] | None = None,
) -> Entries:
    """Called when the run's rows are in the table, or else with a way to `read` them.

    `changed` are of the rows that its last step changed.
    """
    entries: Entries = dict.fromkeys(stored.keys() & {STAGED})
    replaced = layout.target.replace and not discard
    empty = empty_samples(finder.dialect, layout, finder.table)
    sampled, staged = (stored_samples(stored.get(name), empty) for name in (ENTRY, STAGED))
    if replaced:
        sampled = replace(staged, retired=sampled.retiring().retired)
        if STAGED not in stored and not with_rows(finder.session, [finder.table]):
            sampled = replace(sampled, rows=0)
    elif layout.target.staged and not (discard or sampled.keyed):
        sampled = _with_landed(finder, sampled, staged.closing(run_of(layout)))
    sampled = sampled.closing(run_of(layout))
    if not (sampled.keyed or layout.target.replace):
        sampled = _counting_repeats(finder, sampled, run_of(layout))
    if replaced and sampled.commits and _may_differ(finder, layout, sampled):
        found = (read or finder.read)(sampled, sampled.addresses)
        sampled = replace(sampled, findable=bool(found), commits=sampled.commits * bool(found))
    if sampled.retired or changed:
        sampled = sampled.renewing()
        if changed:
            last = Commit(secrets.token_hex(4), run_of(layout), tuple(changed))
            sampled = replace(sampled, commits=(last, *sampled.commits))
        found = (read or finder.read)(empty, sampled.addresses)
        whole = layout.target.delete_missing or replaced  # then what is gone was deleted here
        before = dict.fromkeys(sampled.addresses, "") if whole else found
        sampled = sampled.updated(sampled.addresses, before, found)
        sampled = replace(sampled, columns=empty.columns)
    if (content := sampled.encode()) != stored.get(ENTRY, empty.encode()):
        entries[ENTRY] = content
    return entries


def _with_landed(finder: SampleFinder, sampled: SampleSet, staged: SampleSet) -> SampleSet:
    """Add the samples of staged rows that were appended, and not refused or rewritten."""
    counts = finder.counts(staged, staged.addresses)
    for commit in reversed(staged.commits):
        landed = tuple(each for each in commit.samples if counts[each.at])
        sampled = sampled.adding(replace(commit, samples=landed))
    return sampled


def _counting_repeats(finder: SampleFinder, sampled: SampleSet, run: str) -> SampleSet:
    """An older copy of the table has one of two equal rows, so only their number tells."""
    if not sampled.commits or sampled.commits[0].run != run:
        return sampled
    last, *older = sampled.commits
    known = {*sampled.earlier, *(sample.at for commit in older for sample in commit.samples)}
    counts = finder.counts(sampled, [sample.at for sample in last.samples if sample.at in known])
    samples = tuple(replace(each, copies=counts.get(each.at) or 1) for each in last.samples)
    return replace(sampled, commits=(replace(last, samples=samples), *older), earlier=())


def _may_differ(finder: SampleFinder, layout: TargetLayout, sampled: SampleSet) -> bool:
    """Whether it is worth a scan to see that appended rows are stored as they were sent."""
    plain = finder.table.managed and not layout.target.recency
    return not (plain or sampled.keyed or layout.target.mode == "overwrite")


def stored_samples(content: bytes | None, empty: SampleSet) -> SampleSet:
    """The stored samples, unless their rows were found in another way."""
    sampled = decode(content)
    return sampled if sampled and sampled.is_like(empty) else empty


class SampleTracker:
    """For one writer of one table. With `appends`, it changes no row that is there already."""

    def __init__(
        self, finder: SampleFinder, layout: TargetLayout, load: ReadEntries, *, appends: bool
    ) -> None:
        self._finder, self._layout, self._load, self._appends = finder, layout, load, appends
        self._entry = STAGED if layout.stages_rows else ENTRY
        self._empty = empty_samples(finder.dialect, layout, finder.table)
        matched = match(layout.target.stream.schema.names, finder.table)[0]
        self.sampler = Sampler(layout, self._empty, matched)
        self.columns = [
            *dict.fromkeys([*(t.name for t in self._empty.locator), *self.sampler.ages])
        ]
        """Those that the sampler needs."""
        self.is_active = False
        self.appended = 0
        """The rows of this transaction, which the writer counts."""
        self._before: tuple[list[Address], Found] | None = None

    def watch(self) -> None:
        """Call it in each transaction, before anything changes the table."""
        if self.is_active:
            return
        self.is_active, self._before, self.appended = True, None, 0
        if self._appends:
            return
        sampled, earlier = self._stored(), None
        while sampled and sampled != earlier:
            if not self._finder.is_comparable(sampled):
                sampled = replace(sampled, columns=())
            found = self._finder.read(sampled, sampled.addresses)
            if not sampled.loss(found, bool(sampled.columns)):
                self._before = sampled.addresses, found
                return
            # It may only be that another part has committed since the samples were loaded.
            earlier, sampled = sampled, self._stored()
            if sampled and sampled.commits == earlier.commits:
                return

    def entries(self) -> Entries:
        """Call it last in the transaction, with the scope fenced."""
        self.is_active = False
        sampler, sampled = self.sampler, self._stored()
        if sampled is None or not (self._appends or self._before):
            sampler.commit(self._empty, {})  # later rows must not hide that earlier ones are lost
            return {}
        if self._before is None:
            changed = self._appended(sampled)
        else:
            read, before = self._before
            after = self._finder.read(self._empty, [*dict.fromkeys([*read, *sampler.addresses])])
            changed = replace(sampled.updated(read, before, after), columns=self._empty.columns)
            changed = sampler.commit(replace(changed, rows=None), after)
        return {} if changed == sampled else {self._entry: changed.encode()}

    def _appended(self, sampled: SampleSet) -> SampleSet:
        """The table may have no index, so its rows are read back only once."""
        finder, noted = self._finder, self.sampler.addresses
        if self._layout.target.replace:
            sampled = replace(sampled, rows=(sampled.rows or 0) + self.appended)
        elif sampled.findable is None and noted and _may_differ(finder, self._layout, sampled):
            found = finder.read(self._empty, noted, finder.dialect.no_lock_hint)
            sampled = replace(sampled, findable=bool(found))
        return self.sampler.commit(sampled, None) if sampled.findable is not False else sampled

    def _stored(self) -> SampleSet | None:
        """None for a repair by another key than the copy's, which leaves its samples alone."""
        sampled, target = decode(self._load().get(self._entry)), self._layout.target
        if sampled is None or sampled.is_like(self._empty):
            return sampled or self._empty
        return None if target.changes and target.resume else self._empty
