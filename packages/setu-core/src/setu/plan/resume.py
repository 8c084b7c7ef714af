"""What stored state means for a new start: resume, skip, begin afresh, or refuse."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal

from setu.options import Options
from setu.plan.model import CopyPlan, JobPlan
from setu.plan.planner import refreshed
from setu.plan.provenance import check_incremental, check_masks, check_unfinished, is_landing_table
from setu.plan.siblings import sibling_states
from setu.spi.errors import ConfigError, collecting
from setu.spi.sink import TargetPlan
from setu.state.records import WATERMARK, Entries, Run, State, timestamp

_SHORT_PAUSE, _PAUSE_PER_WORK = timedelta(minutes=10), 10


@dataclass
class Start:
    """How one stream starts. `forget` is saved before anything else is touched."""

    plan: CopyPlan
    state: State
    action: Literal["begin", "resume", "skip"] = "begin"
    forget: Entries = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    catch_up: bool = False
    """After that, pass over it once more, for what has changed since the run was interrupted."""


def decide_starts(
    job: JobPlan, plans: Sequence[CopyPlan], states: Mapping[str, State]
) -> list[Start]:
    """Raises every refusal at once."""
    # Closing begins only when every stream has finished, so one closed stream closes the run.
    closed = {run.group for each in states.values() if (run := each.run) and run.status == "closed"}
    known = refreshed(job.sink, [plan for plan in plans if states[plan.scope].entries])
    current = {plan.scope: plan for plan in (*plans, *known)}.values()
    siblings = sibling_states(job, [plan for plan in plans if not states[plan.scope].entries])
    starts = [Start(plan, states[plan.scope], notices=list(plan.notices)) for plan in current]
    problems: list[str] = []
    for start in starts:
        run = start.state.run
        unfinished = run and (run.status == "open" or run.group not in closed)
        with collecting(problems, start.plan.name):
            _decide(job, start, run if unfinished else None, siblings[start.plan.scope])
    if problems:
        raise ConfigError(*problems)
    return starts


def was_dropped(identity: str | None, found: TargetPlan) -> bool:
    """Whether nothing is left of the target that had `identity`, so that no row can come twice."""
    remade = identity not in ("", found.identity) and not found.has_rows
    return identity is not None and (found.identity is None or remade)


def _decide(job: JobPlan, start: Start, run: Run | None, siblings: Mapping[str, State]) -> None:
    """Fill in `start`, given the unfinished run if there is one, or raise."""
    plan, state, found, options = start.plan, start.state, start.plan.existing, job.options
    closed = [] if run or not state.run else [state.run.id]
    endless = options.continuous or plan.new_files
    if options.run_id in (*state.finished.run_ids, *closed) and not endless:
        start.action = "skip"
        return
    if not len(plan.stream.schema) and plan.new_files:
        start.action = "skip"
        return
    if not len(plan.stream.schema) and not (found.identity and plan.target.replace):
        if plan.target.delete_missing and found.has_rows:
            raise ConfigError(
                f"the source has no columns and no rows, and {plan.target.mode} would remove every "
                f"row of {found.name}; if that is right, give --key and --allow-empty, or empty it"
            )
        start.action = "skip"
        start.notices.append("it has no columns and no rows, so there is nothing to copy")
        return
    mark, cursor = state.watermark, plan.options.cursor
    everything = state.without_run() | state.without(WATERMARK, "ledger/")
    dropped = was_dropped(run.identity if run else mark.identity if mark else None, found)
    filled = next((table.name for table in plan.tables if table.has_rows), None)
    cleans = plan.target.delete_missing or plan.target.replace
    if filled and not found.has_rows and not cleans and (dropped or not run):
        raise ConfigError(f"{filled} has rows and {found.name} has none; add --full-refresh")
    if dropped and not is_landing_table(plan, state):
        start.forget = everything
        start.notices.append(f"{found.name} was dropped since the last run, so it starts afresh")
        return
    check_masks(job, plan, state)
    for scope, sibling in siblings.items():
        _check_sibling(job, plan, scope, sibling)
    if mark and plan.incremental and not options.full_refresh and not (run and _refreshes(run)):
        if mark.column != (cursor or ""):
            raise ConfigError(
                f"the cursor was {mark.column!r} and is now {cursor!r}; add --full-refresh"
            )
        if reason := check_incremental(job, plan, state, mark.identity):
            start.forget = everything
            start.notices.append(f"{reason}, so every row is read again")
            return
    if run:
        _decide_unfinished(job, start, run)
    if start.action != "begin":
        return
    if mark and options.full_refresh and not plan.target.replace:
        start.forget = everything  # its rows land at once, so there is no way back to the watermark
    asked = plan.options.mode or options.cdc or options.full_refresh
    continues = plan.incremental and (mark or run or plan.target.mode != "append")
    if filled and not (asked or continues or (run and not found.has_rows)):
        raise ConfigError(f"{filled} already has rows; give --mode append, overwrite or upsert")


def _check_sibling(job: JobPlan, plan: CopyPlan, scope: str, state: State) -> None:
    check_masks(job, plan, state)
    had_cursor = state.watermark or (state.run and state.run.signature["cursor"])
    appends = plan.target.mode == "append" and plan.options.cursor and had_cursor
    if (appends or job.options.cdc) and not plan.full_refresh:
        raise ConfigError(
            f"{plan.existing.name} has rows from this source under another filter or query; "
            "add --full-refresh to copy everything again, "
            "or give this copy a --name if its rows are others"
        )
    run, written = state.run, state.count("written")
    asked = job.options.restart or job.options.dry_run or plan.full_refresh
    if asked or not (run and written and run.signature["mode"] == plan.target.mode == "append"):
        return
    landed = run.status == "finished" or (run.status == "open" and not run.staged)
    if landed and not job.store.is_running(scope):
        raise ConfigError(
            f"run {run.id} is unfinished, and appended {written:,} rows to {plan.existing.name} "
            "under another filter or query; give its command to finish it, add --full-refresh to "
            "replace the target's rows, or give this copy a --name if its rows are others"
        )


def _refreshes(run: Run) -> bool:
    return run.status == "open" and bool(run.signature["--full-refresh"])


def _decide_unfinished(job: JobPlan, start: Start, run: Run) -> None:
    plan, state, now, options = start.plan, start.state, start.plan.signature(), job.options
    changed = [name for name, value in now.items() if run.signature.get(name, value) != value]
    if plan.options.cursor and run.status == "finished":
        changed = [name for name in changed if name != "source file"]
    keeps_track = run.signature["cursor"] or plan.new_files or plan.bookmarked
    repeatable = run.signature["mode"] != "append" or keeps_track
    if options.restart:
        landed = run.status == "finished" or not run.staged
        stay = state.count("written") if landed and run.signature["mode"] == "append" else 0
        start.notices.append(
            f"restarted: {stay:,} appended rows of run {run.id} stay in the target"
        )
    elif _leaves_half_documents(job, plan, state, run, changed):
        raise ConfigError(
            f"run {run.id} may have committed children without their parents, and the rows have "
            "changed since; give its rows again, or add --restart if these include them all, or "
            "--full-refresh to replace the target's rows"
        )
    elif run.status == "open" and not any(part.epochs for part in state.parts):
        pass
    elif run.status == "open" and run.staged and not plan.existing.has_staging:
        start.notices.append(f"the rows that run {run.id} staged are gone, so it starts afresh")
    elif (
        run.status == "finished"
        and repeatable
        and (changed or options.run_id not in (None, run.id))
    ):
        pass
    elif "--full-refresh" in changed and options.full_refresh:
        start.notices.append(f"the full refresh takes the place of the unfinished run {run.id}")
    elif changed:
        raise ConfigError(
            f"run {run.id} is unfinished, and its {' and '.join(changed)} changed since; "
            f"give the same command to finish it, or add {_way_to_begin(state, run)}"
        )
    elif run.status == "finished" and plan.incremental and not options.full_refresh:
        start.action = "skip"  # it has a watermark, which has been checked
        start.catch_up = plan.bookmarked or _reads_on(plan)
        return
    elif reason := check_unfinished(job, plan, state, run):
        start.notices.append(f"{reason}, so it starts afresh")
    elif not _is_outdated(options, plan, state, run):
        start.action = "resume" if run.status == "open" else "skip"
        start.catch_up = _reads_on(plan)
        return
    else:
        start.notices.append(f"what run {run.id} copied is out of date, so it is copied again")
        if run.status == "finished":
            start.action, start.catch_up = "skip", True
            return
    start.forget = state.without_run()


def _leaves_half_documents(
    job: JobPlan, plan: CopyPlan, state: State, run: Run, changed: Sequence[str]
) -> bool:
    """Where children commit first, only the same documents make an unfinished upsert whole."""
    apart = plan.existing.children and not job.sink.spec.commits_together
    upserts = run.signature["mode"] == plan.target.mode == "upsert" and not plan.target.replace
    begun = run.status == "open" and (not run.staged or all(part.done for part in state.parts))
    if not (apart and upserts and begun) or plan.incremental:
        return False
    generations = run.source.get("generation"), plan.stream.generation
    return "source file" in changed or (all(generations) and len(set(generations)) > 1)


def _way_to_begin(state: State, run: Run) -> str:
    written = sum(part.counts.get("written", 0) for part in state.parts)
    if run.signature["mode"] != "append" or run.staged or not written:
        return "--restart"
    return f"--full-refresh to replace the target's rows; --restart appends {written:,} rows again"


def _reads_on(plan: CopyPlan) -> bool:
    """Whether another pass would bring just the rows that came after the run fixed its window."""
    return bool(plan.options.cursor) and not (plan.target.mode == "overwrite" or plan.chain.limited)


def _is_outdated(options: Options, plan: CopyPlan, state: State, run: Run) -> bool:
    """Whether the run has lain so long that copying again costs little beside the wait."""
    # An append would repeat rows, a file is known to be the same, and a cursor or log reads on.
    whole = not (plan.incremental or options.cdc)
    if not whole or plan.target.mode == "append" or plan.stream.type == "file":
        return False
    saved = run.finished_at or max((part.saved_at for part in state.parts), default=timestamp())
    began, last, now = map(datetime.fromisoformat, (run.started_at, saved, timestamp()))
    return now - last > max(_SHORT_PAUSE, _PAUSE_PER_WORK * (last - began))
