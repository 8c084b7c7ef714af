"""A run over a drop folder: pass after pass, until no file is left."""

from __future__ import annotations

import time
from collections import Counter
from dataclasses import replace

from setu.execute.job import JobRun
from setu.plan.new_files import PENDING, ledger
from setu.plan.resume import Start
from setu.report import Lag, Notice
from setu.spi.source import DropSource
from setu.state.records import WATERMARK


def load_new_files(run: JobRun, drop: DropSource, start: Start) -> None:
    session, stats, counts = run.session, run.stats, Counter[str]()
    counters, told = run.counters[start.plan.scope], set[str]()
    while True:
        began, name = time.monotonic(), start.plan.name
        # Files are chosen under the claim, since another run may have loaded some meanwhile.
        [start] = session.retrying(lambda again: run.claim(run.replan(session.options)))
        for notice in dict.fromkeys([*start.plan.notices, *start.notices]):
            if notice not in told:
                told.add(notice)
                session.emit(Notice(notice, name))
        if any(each == WATERMARK or each.startswith(PENDING) for each in start.forget):
            session.store.save({start.plan.scope: start.forget}, name)  # so other files are due
            continue
        if not len(stats.plans[0].source.schema):
            stats.plans[0] = replace(start.plan.report(), notices=stats.plans[0].notices)
        start.notices, bare = [], not len(start.plan.stream.schema)
        run.copy_all([start])
        session.end_first_pass()
        if bare:  # with no table to load, nothing is read
            counts["file/rejected"] += len(start.plan.stream.unreadable)
        else:
            counts += Counter(start.state.run.totals if start.state.run else {})
        with session.source.calling("finalize", name):
            if drop.acknowledge(ledger(start.state)):
                continue
        if (seconds := session.options.follow) is None:
            break
        while True:
            session.emit(Lag(seconds + time.monotonic() - began))
            session.wait(seconds)
            began = time.monotonic()
            if session.retrying(lambda again: _has_arrivals(run, drop)):
                break
    counters.count_set_aside(start.plan.report(), counts)
    stats.status = "partial" if stats.rows_set_aside else "succeeded"


def _has_arrivals(run: JobRun, drop: DropSource) -> bool:
    with run.session.source.calling("read"):
        return drop.has_arrivals()
