"""Deciding when saved pipelines run."""
