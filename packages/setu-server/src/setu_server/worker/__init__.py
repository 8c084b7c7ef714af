"""The durable queue, and the processes that work through it."""
