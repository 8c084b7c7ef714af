"""Metrics for Prometheus. Runs happen in other processes, so all of them pass through the store."""
