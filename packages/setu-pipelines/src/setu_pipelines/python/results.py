"""What a call returns and raises, as it reads at a prompt or in a notebook."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from html import escape
from itertools import islice

import setu
from setu_pipelines import store as stored
from setu_pipelines.python.keywords import reworded
from setu_pipelines.workspace import Workspace

MOST_REJECTS = 1000
_SHOWN = 5


def counted(number: int, noun: str = "row") -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def html_table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        inner = (f'<{tag} style="text-align:left">{escape(str(each))}</{tag}>' for each in cells)
        return f"<tr>{''.join(inner)}</tr>"

    return f"<table>{line('th', head)}{''.join(line('td', row) for row in rows)}</table>"


class Result(setu.Stats):
    def __repr__(self) -> str:
        lines = [self._headline()]
        for stream, target, mode, *counts in self._streams():
            told = "" if self.status == "planned" else ": {} read, {} written, {} rejected"
            lines.append(f"  {stream} -> {target} ({mode}){told.format(*counts)}")
        lines += (f"  note: {each}" for each in self._notes())
        return "\n".join([*lines, *map(_line, self.rejects[:_SHOWN])])

    def _repr_html_(self) -> str:
        head = "stream", "target", "mode", "read", "written", "rejected"
        parts = [f"<p><b>{escape(self._headline())}</b></p>", html_table(head, self._streams())]
        parts += (f"<p>{escape(each)}</p>" for each in self._notes())
        if shown := self.rejects[:_SHOWN]:
            rows = (("; ".join(each.reasons), _row(each)) for each in shown)
            parts.append(html_table(("rejected because", "row"), rows))
        return f"<div>{''.join(parts)}</div>"

    def _headline(self) -> str:
        if self.status == "planned":
            return "dry run: nothing was written"
        if self.status == "skipped":
            return f"run {self.run_id} had already finished; nothing was done"
        run = f"run {self.run_id}" if self.run_id else "the call was"
        return f"{run} {self.status} in {self.seconds:.1f} s: {counted(self.rows_written)} written"

    def _streams(self) -> list[list[str]]:
        return [
            [each.stream, each.target, each.mode]
            + [f"{n:,}" for n in (each.rows_read, each.rows_written, each.rows_quarantined)]
            for each in self.streams
        ]

    def _notes(self) -> list[str]:
        """A run has logged them as it went."""
        plans = self.plans if self.status == "planned" else []
        return [reworded(each) for plan in plans for each in plan.notices]


def _row(reject: setu.Rejected) -> str:
    text = setu.dump_json(reject.row)
    return text if len(text) <= 200 else f"{text[:200]}…"


def _line(reject: setu.Rejected) -> str:
    return f"  {'; '.join(reject.reasons)}  {_row(reject)}"


def result_of(workspace: Workspace, stats: setu.Stats) -> tuple[Result, list[str]]:
    """The stats with the first of their open rejects, and the ids of the runs that those are of."""
    found: list[stored.Reject] = []
    for stream, plan in zip(stats.streams, stats.plans, strict=True):
        if (stream.rows_quarantined or stream.rows_set_aside) and len(found) < MOST_REJECTS:
            earlier = stream.rows_set_aside > stream.rows_quarantined
            wanted = {"flow": plan.state_key, "run_id": None if earlier else stats.run_id}
            chunks = stored.rejects.in_chunks(workspace.database, status="open", **wanted)
            found += islice((each for chunk in chunks for each in chunk), MOST_REJECTS - len(found))
    rejects = [setu.Rejected(each.row, tuple(each.reasons), each.stage, each.raw) for each in found]
    runs = list(dict.fromkeys(each.run_id for each in found))
    return replace(Result(**vars(stats)), rejects=rejects), runs or [stats.run_id]


def rows_rejected(
    result: Result, runs: Sequence[str], replayable: bool, limited: bool
) -> setu.RejectedRowsError:
    """`limited` if `max_rejects` was given, and so is no remedy."""
    count = result.rows_set_aside
    lines = [
        f"{counted(count)} {'is' if count == 1 else 'are'} set aside, and not in the destination; "
        f"{counted(result.rows_written)} landed",
        *map(_line, result.rejects[:_SHOWN]),
    ]
    mend = f"give `setu rejects replay --run {runs[0]}`" if replayable else "copy them again"
    lines.append(
        f"see them in this error's stats.rejects, or with `setu rejects list --run {runs[0]}`; "
        f"mend them and {mend}"
    )
    if not limited:
        lines[-1] += ", or accept them with max_rejects="
    if any(plan.incremental for plan in result.plans):
        lines[-1] += f", or give up with `setu rejects discard --run {runs[0]}`"
    error = setu.RejectedRowsError("\n".join(lines))
    error.stats = result
    return error
