"""Change data capture: snapshots, and the log applied over them."""
