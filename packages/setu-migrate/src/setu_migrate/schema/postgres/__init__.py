"""Postgres as a source and as a destination of a schema."""
