"""The tables of tokens, sessions, links and allow-lists. A change here needs a migration."""

from __future__ import annotations

from sqlalchemy import JSON, Column, MetaData, Table, Text

metadata = MetaData()

tokens = Table(
    "setu_tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text, unique=True),
    Column("role", Text),
    Column("permissions", JSON),
    Column("created_at", Text),
    Column("revoked_at", Text),
)

sessions = Table(
    "setu_sessions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("token", Text),
    Column("expires_at", Text),
)

links = Table(
    "setu_links",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("token", Text),
    Column("expires_at", Text),
)

allowed = Table(
    "setu_allowed",
    metadata,
    Column("kind", Text, primary_key=True),
    Column("value", Text, primary_key=True),
)
