"""Comparing a source with its copy by value, and repairing the copy."""
