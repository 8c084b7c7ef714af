"""Editing a document: changing its text, merging two edits, and keeping one that is unsaved."""
