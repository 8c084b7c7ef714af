"""Setu beside its peers and the floor. docs/benchmarks.md gives the method."""
