"""Extracting to blob storage, and loading from there."""
