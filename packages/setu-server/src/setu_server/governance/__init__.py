"""Policies, alerts, metrics and roll-outs: the rules that hold wherever a pipeline runs."""
