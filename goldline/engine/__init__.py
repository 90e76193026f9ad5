"""The machinery that every stage of a build uses. It knows nothing about any one stage or kind of data.

A stage holds its rows in shards (`shards`), describes the work on them as work units (`work`), and hands the units to
an executor (`executor`). The executor skips the units whose output is in the cache (`cache`, `s3_cache`), and runs
the others in worker processes (`pool`). Steps that compare all rows with each other use a shuffle (`shuffle`).
No stage removes a row: it marks the row as dropped (`marks`).
"""
