"""Rejected rows: storing them during a run, sending them on, and replaying them."""
