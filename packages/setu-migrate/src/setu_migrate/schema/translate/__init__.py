"""Expressions and queries in another engine's SQL, with the same meaning or not at all."""
