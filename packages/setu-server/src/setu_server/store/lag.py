"""How far each continuous run has been behind, over the last days."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime

import sqlalchemy as sa

from setu_pipelines.store import Database, timestamp
from setu_server.store.tables import lag

KEPT_SECONDS = 7 * 86400
_POINTS, _SHORTEST_STEP = 180, 5


@dataclass(frozen=True)
class LagPoint:
    """The worst that was seen in one step of time."""

    at: str
    seconds: float
    retained_bytes: int | None


def record_lag(
    database: Database, pipeline: str, now: float, seconds: float, retained_bytes: int | None
) -> None:
    row = {"pipeline": pipeline, "at": int(now), "seconds": seconds}
    old = lag.delete().where(lag.c.pipeline == pipeline, lag.c.at < int(now) - KEPT_SECONDS)
    with database.write() as connection:
        connection.execute(database.upsert(lag, row | {"retained_bytes": retained_bytes}))
        connection.execute(old)


def lag_step(span: int) -> int:
    """The seconds between the points of a history that long."""
    return max(span // _POINTS, _SHORTEST_STEP)


def lag_history(database: Database, pipeline: str, now: float, span: int) -> list[LagPoint]:
    """Oldest first. A step in which nothing ran has no point."""
    worst = (sa.func.max(each).label(each.name) for each in lag.c if each.name != "pipeline")
    query = sa.select(*worst).where(lag.c.pipeline == pipeline, lag.c.at >= int(now) - span)
    rows = database.rows(query.group_by(lag.c.at // lag_step(span)).order_by(sa.func.max(lag.c.at)))
    stamps = (timestamp(datetime.fromtimestamp(row["at"], UTC)) for row in rows)
    return [
        LagPoint(at, row["seconds"], row["retained_bytes"])
        for at, row in zip(stamps, rows, strict=True)
    ]
