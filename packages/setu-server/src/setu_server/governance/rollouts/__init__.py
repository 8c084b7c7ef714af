"""Trying a new version of a saved pipeline before it takes over."""
