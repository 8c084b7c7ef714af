"""Alerts: their rules, their record and their delivery."""
