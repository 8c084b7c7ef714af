"""Copies that began while their table had no key, and that go on now that it has one."""

from __future__ import annotations

from dataclasses import replace

from setu.plan.model import CopyPlan, JobPlan
from setu.plan.planner import Planner
from setu.state.records import State


def without_gained_keys(job: JobPlan) -> JobPlan:
    """A key would void an unfinished run, and turn appending into overwriting earlier versions."""
    keyed = [plan.scope for plan in job.copies if plan.stream.key and plan.stream.fingerprint]
    states = job.store.load(keyed)
    planner = Planner(job.source, job.sink, job.options)
    copies = (
        planner.replan(plan, replace(plan.stream, key=(), fingerprint=None))
        if plan.scope in keyed and _goes_on_keyless(job, plan, states[plan.scope])
        else plan
        for plan in job.copies
    )
    return replace(job, copies=tuple(copies))


def _goes_on_keyless(job: JobPlan, plan: CopyPlan, state: State) -> bool:
    """A table's fingerprint names its key, so one that had none had no key."""
    run = state.run
    if not run or run.signature["source file"]:
        return False
    mode, key = run.signature["mode"], run.signature["key"]
    same = plan.options.mode in (None, mode) and list(plan.options.key) == key
    appends = mode == "append" and bool(state.watermark or job.options.cdc)
    return same and not plan.full_refresh and (appends or run.status != "closed")
