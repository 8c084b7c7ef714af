"""A model test: after any sequence of writes, accidents and runs, exit 0 means a right target.

`sequences` draws the steps, and `player` and `writes` make them happen through a `rig`. `referee`
gives the commands, and has `oracle` say what the target may then hold. `sinks` is the short form
that every sink suite gets.
"""
