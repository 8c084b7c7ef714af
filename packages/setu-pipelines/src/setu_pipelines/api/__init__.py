"""The functions that take a `Workspace`, and hand each lower layer the parts that it needs."""
