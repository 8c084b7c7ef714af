"""The work that waits for the last row: the swap, the deletes and the key, with the checkpoint."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import setu
from setu_sql.dialect import Session
from setu_sql.sink.checkpoints import CheckpointTables, tokens_of, updated
from setu_sql.sink.last_step.ending import Ending
from setu_sql.sink.last_step.group import Group
from setu_sql.sink.last_step.order import apply_in_order
from setu_sql.sink.layout import TargetLayout
from setu_sql.sink.loader import Loader
from setu_sql.sink.migration import drop, end_first_load, existing
from setu_sql.sink.samples import tracking
from setu_sql.sink.samples.finder import SampleFinder
from setu_sql.sink.samples.tracking import Entries, is_sampled


def finalize(
    session: Session,
    checkpoints: CheckpointTables,
    requests: Sequence[tuple[TargetLayout, setu.FinalizeRequest]],
    loader: Loader | None = None,
) -> Mapping[str, Sequence[setu.Rejected]]:
    """Ends the session's transaction, as `RelatedFinalizer.finalize_related` says.

    In that transaction, `loader` may have written the only rows of the only target.
    """
    own = loader.samples() if loader and loader.is_watching else {}
    sampled = [layout.target.scope for layout, _ in requests if is_sampled(layout)]
    stored = {scope: checkpoints.own_entries(session, scope) for scope in sampled}
    holders = (each for _, request in requests for each in (request.target, request.checkpoint))
    # A lock on the whole table of scopes would keep every other stream from committing.
    tokens, fences_first = tokens_of(*holders), session.dialect.locks_rows
    (checkpoints.fence if fences_first else checkpoints.check)(session, tokens)
    endings = [_ending(session, *pair, loader) for pair in requests]
    if refused := apply_in_order(Group(session, endings)):
        session.connection.rollback()
    else:
        entries: dict[str, Entries] = {}
        for ending in endings:
            scope, checkpoint = ending.target.scope, ending.request.checkpoint
            _check_rows(ending)
            if checkpoint:
                entries.setdefault(checkpoint.scope, {}).update(checkpoint.entries)
            if scope in stored:
                samples = _samples(ending, updated(stored[scope], own))
                entries.setdefault(scope, {}).update(own | samples)
        if not fences_first:
            checkpoints.fence(session, tokens)
        checkpoints.put(session, entries)
        for ending in endings:  # the drops come last, as in some databases they commit
            if ending.layout.needs_staging(ending.table):
                drop(session, ending.layout.staging)
    for ending in endings:
        ending.close()
    if loader:
        loader.close()
    if not refused:
        session.connection.commit()
        checkpoints.verified.update(ending.target.scope for ending in endings)
    return refused


def _ending(
    session: Session, layout: TargetLayout, request: setu.FinalizeRequest, loader: Loader | None
) -> Ending:
    # A table that has been written to is locked against changes, and one being replaced is not.
    written = loader.table if loader else None
    table = (not layout.stages_rows and written) or existing(session, layout.name)
    if table.first_load == layout.target.scope:
        table = end_first_load(session, layout, table)
    return Ending(session, layout, table, request, written if layout.stages_rows else None)


def _check_rows(ending: Ending) -> None:
    table, layout = ending.table, ending.layout
    keeps_rows = table.managed if table.keeps_rows is None else table.keeps_rows
    if keeps_rows and SampleFinder(ending.session, table).was_emptied(layout, ending.request):
        raise setu.LostRowsError(
            f"{layout.name} lost rows while they were being loaded; add --full-refresh to "
            "copy everything again, or --landing-table once if they are removed on purpose"
        )


def _samples(ending: Ending, stored: Mapping[str, bytes]) -> Entries:
    finder = SampleFinder(ending.session, ending.table)
    return tracking.finish(finder, ending.layout, stored, ending.request.discard, ending.changed)
