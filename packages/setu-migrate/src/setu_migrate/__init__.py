"""Move a whole database: its schema, its rows and its changes, with a proof at the end."""
