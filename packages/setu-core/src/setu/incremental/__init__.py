"""Cursors: the window to read, deduplication at its edge, and the next watermark."""
