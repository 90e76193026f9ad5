"""The gold audit, and the tools for running SQL that scoring shares with it.

A question's "gold" is its reference SQL query. The audit runs each gold query, records its answer, and looks for
faults that would make it unfair to score a model against that answer. Each fault is a finding, most findings come
with SQL that proves them, and the worst finding sets the question's verdict.

To follow the audit, read these in order:

- `audit` sends a table of questions to worker processes, and `cache` stores their results.
- `examine` runs one gold query and all the checks on it.
- `checks/` holds the checks, which use `parsing/`. `schemas.findings` lists their names and meanings.
- `verdicts` turns the findings into one verdict for each question.
- `suites/` then generates a test suite for each gold.

Queries are run and compared by `sandbox`, `clock`, `answers`, `ties`, `floats` and `constants`. `engines/` implements
the sandbox for SQLite and PostgreSQL, `databases` finds SQLite files, and `catalog` describes a schema.
`sql_text` works on SQL text, and `canonical` tells when two queries are
the same. A model sees a database through `schema_text` and `exploring`, and `extraction` takes the SQL out of its
reply, with `query_end`.

Scoring must work on a machine that has only the training libraries. So the modules in the previous
paragraph need only the standard library (and psycopg for PostgreSQL), and this file imports nothing.
"""
