"""Test suites on SQLite, where generated rows are loaded into in-memory copies of the real schema.

`schema` makes those copies. `sandbox` runs predictions on them, and `executor` the generator's queries.
"""
