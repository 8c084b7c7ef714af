"""The checks for a source. `suite` gathers them in `SourceTests`."""
