"""Captured changes that wait in temporary tables until they are whole transactions."""
