"""A model test: after any sequence of writes, accidents and runs, exit 0 means a right target.

`sequences` draws the steps, `player` makes each one happen through a `rig`, and `oracle` says what
the target may then hold. `sinks` is the short form that every sink suite gets.
"""
