"""Setu's source for Singer taps."""

__all__: list[str] = []  # its interface is its entry point
