"""Copying a past range of a cursor again, in windows, beside the live run."""
