"""Nested values as columns and child tables: reading them, naming them, and writing them."""
