"""Alerts: raising those that no run can, and delivering them all."""
