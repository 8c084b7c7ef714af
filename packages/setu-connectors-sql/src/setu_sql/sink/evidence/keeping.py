"""Keeping a scope's samples true through the transactions that write to its target."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from setu_sql.schema import match
from setu_sql.sink.evidence.lookups import Finder, blank
from setu_sql.sink.evidence.samples import Address, Commit, Evidence, Found, Sample, decode
from setu_sql.sink.evidence.sampling import Sampler, run_of
from setu_sql.sink.layout import Layout
from setu_sql.sink.planning import with_rows

ENTRY, STAGED = "_setu/samples", "_setu/staged samples"
"""The sink's own entries in a scope, which the runner never sees."""

Entries = dict[str, bytes | None]
Load = Callable[[], Mapping[str, bytes]]
"""Gives the sink's own entries in the target's scope."""


def is_sampled(layout: Layout) -> bool:
    """Without a token there is nowhere to keep samples."""
    return layout.target.token is not None


def begin(layout: Layout, stored: Mapping[str, bytes], sound: bool) -> Entries:
    """A new run. Unless the table was found `sound`, the runner does not build on its rows."""
    entries: Entries = dict.fromkeys(stored.keys() & {STAGED})
    goes_on = sound and not layout.target.delete_missing
    evidence = decode(stored.get(ENTRY))
    if evidence and evidence.rows is not None:
        evidence = replace(evidence, rows=None)
        entries[ENTRY] = evidence.encode()
    if evidence and not (goes_on or layout.target.replace):
        findable = None if layout.target.recency else evidence.findable
        entries[ENTRY] = replace(evidence.retiring(), findable=findable).encode()
    return entries


def finish(
    finder: Finder,
    layout: Layout,
    stored: Mapping[str, bytes],
    discard: bool,
    changed: Sequence[Sample] = (),
    read: Callable[[Evidence, Sequence[Address]], Found] | None = None,
) -> Entries:
    """Called when the run's rows are in the table, or else with a way to `read` them.

    `changed` are of the rows that its last step changed.
    """
    entries: Entries = dict.fromkeys(stored.keys() & {STAGED})
    replaced = layout.target.replace and not discard
    empty = blank(finder.dialect, layout, finder.table)
    evidence, staged = (alike(stored.get(name), empty) for name in (ENTRY, STAGED))
    if replaced:
        evidence = replace(staged, retired=evidence.retiring().retired)
        if STAGED not in stored and not with_rows(finder.session, [finder.table]):
            evidence = replace(evidence, rows=0)
    evidence = evidence.closing(run_of(layout))
    if not (evidence.keyed or layout.target.replace):
        evidence = _counting_repeats(finder, evidence, run_of(layout))
    if replaced and evidence.commits and _may_differ(finder, layout, evidence):
        found = (read or finder.read)(evidence, evidence.addresses)
        evidence = replace(evidence, findable=bool(found), commits=evidence.commits * bool(found))
    if evidence.retired or changed:
        evidence = evidence.renewing()
        if changed:
            last = Commit(secrets.token_hex(4), run_of(layout), tuple(changed))
            evidence = replace(evidence, commits=(last, *evidence.commits))
        found = (read or finder.read)(empty, evidence.addresses)
        whole = layout.target.delete_missing or replaced  # then what is gone was deleted here
        before = dict.fromkeys(evidence.addresses, "") if whole else found
        evidence = evidence.following(evidence.addresses, before, found)
        evidence = replace(evidence, columns=empty.columns)
    if (content := evidence.encode()) != stored.get(ENTRY, empty.encode()):
        entries[ENTRY] = content
    return entries


def _counting_repeats(finder: Finder, evidence: Evidence, run: str) -> Evidence:
    """An older copy of the table has one of two equal rows, so only their number tells."""
    if not evidence.commits or evidence.commits[0].run != run:
        return evidence
    last, *older = evidence.commits
    known = {*evidence.earlier, *(sample.at for commit in older for sample in commit.samples)}
    counts = finder.counts(evidence, [sample.at for sample in last.samples if sample.at in known])
    samples = tuple(replace(each, copies=counts.get(each.at) or 1) for each in last.samples)
    return replace(evidence, commits=(replace(last, samples=samples), *older), earlier=())


def _may_differ(finder: Finder, layout: Layout, evidence: Evidence) -> bool:
    """Whether it is worth a scan to see that appended rows are stored as they were sent."""
    plain = finder.table.ours and not layout.target.recency
    return not (plain or evidence.keyed or layout.target.mode == "overwrite")


def alike(content: bytes | None, empty: Evidence) -> Evidence:
    """The stored evidence, unless its rows were found in another way."""
    evidence = decode(content)
    return evidence if evidence and evidence.is_like(empty) else empty


class Keeper:
    """For one writer of one table. With `appends`, it changes no row that is there already."""

    def __init__(self, finder: Finder, layout: Layout, load: Load, *, appends: bool) -> None:
        self._finder, self._layout, self._load, self._appends = finder, layout, load, appends
        self._entry = STAGED if layout.target.replace else ENTRY
        self._blank = blank(finder.dialect, layout, finder.table)
        matched = match(layout.target.stream.schema.names, finder.table)[0]
        self.sampler = Sampler(layout, self._blank, matched)
        self.columns = [
            *dict.fromkeys([*(t.name for t in self._blank.locator), *self.sampler.ages])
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
        evidence, earlier = self._stored(), None
        while evidence and evidence != earlier:
            if not self._finder.is_comparable(evidence):
                evidence = replace(evidence, columns=())
            found = self._finder.read(evidence, evidence.addresses)
            if not evidence.loss(found, bool(evidence.columns)):
                self._before = evidence.addresses, found
                return
            # It may only be that another part has committed since the samples were loaded.
            earlier, evidence = evidence, self._stored()
            if evidence and evidence.commits == earlier.commits:
                return

    def entries(self) -> Entries:
        """Call it last in the transaction, with the scope fenced."""
        self.is_active = False
        sampler, evidence = self.sampler, self._stored()
        if evidence is None or not (self._appends or self._before):
            sampler.commit(self._blank, {})  # later rows must not hide that earlier ones are lost
            return {}
        if self._before is None:
            changed = self._appended(evidence)
        else:
            read, before = self._before
            after = self._finder.read(self._blank, [*dict.fromkeys([*read, *sampler.addresses])])
            changed = replace(evidence.following(read, before, after), columns=self._blank.columns)
            changed = sampler.commit(replace(changed, rows=None), after)
        return {} if changed == evidence else {self._entry: changed.encode()}

    def _appended(self, evidence: Evidence) -> Evidence:
        """The table may have no index, so its rows are read back only once."""
        finder, noted = self._finder, self.sampler.addresses
        if self._layout.target.replace:
            evidence = replace(evidence, rows=(evidence.rows or 0) + self.appended)
        elif evidence.findable is None and noted and _may_differ(finder, self._layout, evidence):
            found = finder.read(self._blank, noted, finder.dialect.no_lock_hint)
            evidence = replace(evidence, findable=bool(found))
        return self.sampler.commit(evidence, None) if evidence.findable is not False else evidence

    def _stored(self) -> Evidence | None:
        """None for a repair by another key than the copy's, which leaves its samples alone."""
        evidence, target = decode(self._load().get(self._entry)), self._layout.target
        if evidence is None or evidence.is_like(self._blank):
            return evidence or self._blank
        return None if target.changes and target.resume else self._blank
