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

The other modules are shared with scoring:

- `sandbox` is the interface for running a query, which `engines/` implements for SQLite and PostgreSQL. `clock` fixes
  the time, and `failures` tells a failure of the machine from a fault of the query.
- `databases` finds SQLite files, and `catalog` describes a schema.
- `answers`, `ties` and `floats` compare results, and `constants` recognizes a query that only writes out its answer.
- `sql_text` and `postgres_text/` work on SQL text, `canonical` tells when two queries are the same, and `alternatives`
  reads a gold that stands for several queries.
- `schema_text`, `prompting/` and `exploring` show a database to a model. `extraction` and `query_end` take the SQL out
  of its reply.

Scoring must work on a machine that has only the training libraries. So the shared modules need only the standard
library (and psycopg for PostgreSQL), and this file imports nothing.
"""
