"""What the `mask` step puts in a value's place."""
