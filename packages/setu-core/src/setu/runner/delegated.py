"""One part of a run that another process leads."""

from __future__ import annotations

from contextlib import closing, suppress

from setu.registry.configured import ConfiguredSink, ConfiguredSource
from setu.runner.checkpoints import State
from setu.runner.choosing import chosen
from setu.runner.departed import recall
from setu.runner.drift import Drift
from setu.runner.options import Host, Options, PartJob
from setu.runner.plan import Plan, plan_stream
from setu.runner.report import Notice, StreamStats
from setu.runner.resume import Start
from setu.runner.session import Halted, Session
from setu.runner.stream import StreamRun
from setu.runner.tally import Tally
from setu.runner.watchdog import watchdog

_REFUSAL = (
    "this worker's source, destination, steps or mask key are not those of the run, so it leaves "
    "its part to the run; give all workers the same connections and SETU_MASK_KEY"
)


def copy_part(
    source: ConfiguredSource, sink: ConfiguredSink, options: Options, host: Host, job: PartJob
) -> None:
    """Do what `Host.delegate` was given, with the leading run's source, sink and options.

    Call it at most once for a job, since two calls share a token. If it is cancelled, or its
    source, target, steps or keys are not the leader's, it returns early; the leader does the rest.
    """
    with watchdog(source, sink, host.observe, host.cancel.is_set):
        plans = [
            plan_stream(source, sink, options, stream, settings)
            for stream, settings in chosen(source, options)
            if stream.qualified_name == job.stream
        ]
        with closing(Session(source, sink, options, host, plans)) as session:
            plans = session.locate(plans)
            if [session.proof(plan) for plan in plans] == [job.proof]:
                [plan] = recall(session, [plans[0].with_scope(job.scope)])
                _copy(session, plan, job)
            else:
                session.emit(Notice(_REFUSAL, job.stream))


def _copy(session: Session, plan: Plan, job: PartJob) -> None:
    session.run_id, session.tokens[job.scope] = job.run_id, job.token
    try:
        session.save({job.scope: {}})  # fails if the job has been given up
        state = State(session.load([job.scope]).get(job.scope, {}))
        unready = plan.target.evolve and (plan.found.missing_columns or plan.found.widenings)
        if state.run and not unready:
            stats = StreamStats(plan.name, plan.found.name, plan.target.mode, plan.guarantee)
            start, tally = Start(plan, state, "resume"), Tally(session, plan, stats)
            with suppress(Drift, Halted):
                StreamRun(session, start, tally, state.run).execute_part(job.index)
    finally:
        session.tokens.clear()  # the claim is the leader's to release
