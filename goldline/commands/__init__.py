"""The work behind the `goldline` commands, as functions that return their results and print nothing.

`goldline.cli` parses the arguments, calls these functions and prints what they return. Most modules are named after
their command, and `query` also serves `goldline why`. The `run`, `build` and `train` commands are Prefect flows, so
they are in `goldline.flows` instead.
"""
