"""The tables of Setu 0.1. A new store does not start here: it is made from `tables.py`."""

revision = "0001"
down_revision = None
