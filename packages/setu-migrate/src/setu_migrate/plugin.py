"""The hooks of `setu migrate`. `setu --help` imports this, so it imports little."""
