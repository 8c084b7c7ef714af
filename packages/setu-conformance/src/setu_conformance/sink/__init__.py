"""The checks for a sink. `suite` gathers them in `SinkTests`."""
