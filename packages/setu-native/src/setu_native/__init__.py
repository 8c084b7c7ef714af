"""Compiled code for the Postgres connector, which gives the same results without it."""
