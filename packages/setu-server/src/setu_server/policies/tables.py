"""The tables of clearances, alerts, metrics and roll-outs. A change here needs a migration."""

from __future__ import annotations

from sqlalchemy import JSON, Boolean, Column, Double, Index, Integer, MetaData, Table, Text

from setu_server.tables import SERIAL

metadata = MetaData()

clearances = Table(
    "setu_clearances",
    metadata,
    Column("connection", Text, primary_key=True),
    Column("level", Text),
    Column("address", Text),
)

alerts = Table(
    "setu_alerts",
    metadata,
    Column("id", SERIAL, primary_key=True),
    Column("pipeline", Text),
    Column("rule", Text),
    Column("message", Text),
    Column("run_id", Text),
    Column("status", Text),
    Column("raised_at", Text),
    Column("acknowledged_at", Text),
    Column("acknowledged_by", Text),
    Column("resolved_at", Text),
    Column("unsent", JSON),
    Column("tries", Integer),
    Column("error", Text),
    Column("send_at", Text),
    Index("setu_alerts_by_pipeline", "pipeline", "status"),
    Index("setu_alerts_by_status", "status", "id"),
    Index("setu_alerts_to_send", "send_at"),
)

notifiers = Table(
    "setu_notifiers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("url", Text),
    Column("default", Boolean),
    Column("sealed", Text),
)

samples = Table(
    "setu_metrics",
    metadata,
    Column("name", Text, primary_key=True),
    Column("pipeline", Text, primary_key=True),
    Column("label", Text, primary_key=True),
    Column("value", Double),
)

trials = Table(
    "setu_trials",
    metadata,
    Column("pipeline", Text, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("status", Text),
    Column("summary", Text),
    Column("report", JSON),
    Column("decided_at", Text),
)
