"""The differences that a verification job found, kept for as long as the job is."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import sqlalchemy as sa

from setu_pipelines.host import Sample
from setu_pipelines.store import Database
from setu_server.store.tables import differences, jobs

MOST_KEPT = 100_000
_CHUNK = 1000


def keep_differences(
    database: Database, verification: str, kept: int, stream: str, samples: Iterable[Sample]
) -> int:
    """Add them to the `kept` that it has, while there is room. Returns how many it then has."""
    numbered = enumerate(islice(samples, MOST_KEPT - kept), kept)
    shared = {"verification": verification, "stream": stream}
    while chunk := list(islice(numbered, _CHUNK)):
        with database.write() as connection:
            rows = [shared | {"number": number, "sample": vars(each)} for number, each in chunk]
            connection.execute(differences.insert(), rows)
        kept += len(chunk)
    return kept


def read_differences(database: Database, verification: str) -> Iterator[dict[str, Any]]:
    """In chunks, each shaped as a stream's result is: its `stream` and `samples`."""
    own = differences.select().where(differences.c.verification == verification)
    start = 0
    while rows := database.rows(
        own.where(differences.c.number >= start).order_by(differences.c.number).limit(_CHUNK)
    ):
        start = rows[-1]["number"] + 1
        for stream in dict.fromkeys(row["stream"] for row in rows):
            yield {
                "stream": stream,
                "samples": [r["sample"] for r in rows if r["stream"] == stream],
            }


def forget_differences(database: Database, verification: str | None = None) -> None:
    """That verification's, or else those of every job that is gone."""
    of = differences.c.verification
    which = of == verification if verification else of.not_in(sa.select(jobs.c.id))
    database.change(differences.delete().where(which))
