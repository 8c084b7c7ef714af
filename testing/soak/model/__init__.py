"""Draw sequences of writes, accidents and runs; after exit 0, the target must be right."""
