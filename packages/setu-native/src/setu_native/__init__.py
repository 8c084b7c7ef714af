"""Compiled code for the Postgres connector, which gives the same results without it."""

__all__: list[str] = []  # it serves only setu_sql
