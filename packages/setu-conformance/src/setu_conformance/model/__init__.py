"""A model test: after any sequence of writes, accidents and runs, exit 0 means a right target.

`sequences` draws the steps. `steps` and `workload` carry them out on a `rig`: a source, a target
and a way to run Setu. `checker` gives the commands, and compares the target with what `oracle`
expects. Every sink suite gets a short form, in `setu_conformance.sink.model`.
"""
