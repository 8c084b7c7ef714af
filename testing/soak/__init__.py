"""Real kills, dropped connections and server restarts against the `setu` command."""
