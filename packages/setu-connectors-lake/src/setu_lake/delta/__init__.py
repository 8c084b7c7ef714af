"""Delta Lake, through the `deltalake` library."""
