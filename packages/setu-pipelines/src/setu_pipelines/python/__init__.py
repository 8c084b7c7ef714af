"""The one-line forms of `setu.copy` and `setu.read`, which the core finds by entry point."""
