"""Setu's sources and sinks for Delta Lake and Iceberg tables."""

__all__: list[str] = []  # its interface is its entry point
