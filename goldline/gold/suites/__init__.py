"""Test suites: a few small generated databases on which near misses of a gold query give another answer.

A prediction is right if it matches the gold on the real database and on every database of the gold's suite.

Generating suites needs sqlglot. Make one generator for each database, because it remembers the tables that it has read:

    from goldline.gold.suites.generation import SuiteGenerator

    generator = SuiteGenerator(sandbox)     # or SuiteGenerator(sandbox, Profiler(sandbox))
    suite = generator.generate(gold_sql)    # raises QueryError only if the gold fails on the real database
    text = suite.to_json()                  # the same text in every process, to store beside the question
    suite.survivors                         # the mutants that neither the suite nor the real database rejects
    suite.can_judge                         # whether it can score a gold that is empty, NULL, zero or tied
    suite.problem                           # why the suite has no database, if it has none

Checking does not. Keep one checker for each database, and use it from one thread at a time:

    from goldline.gold.suites.checking import SuiteChecker
    from goldline.gold.suites.suite import Suite

    with SuiteChecker(sandbox) as checker:  # takes the schema and the limits from the real database's sandbox
        rejection = checker.check(Suite.from_json(text), predicted_sql)  # None if the prediction passes
        if rejection:
            proof = checker.prove(rejection)  # slower: .script, .gold_answer, .predicted_answer and .detail

`examine` is like `check`, but returns `Unchecked` for a prediction that the suite can't judge.

`check` does not look at the real rows, so compare the prediction with the gold's real answer first. A suite with no
database passes every prediction.

To follow generation, read these in order:

- `profile` records what the real data shows, from `tables`, `keys` and `values`. Without rows, `schema_only` guesses.
- `requirements` reads what a gold tests, and `plan`, with `boundaries` and `uniqueness`, turns that into rules.
- `rows` draws candidate databases, and `edits` makes more by changing one row at a time.
- `probes` writes the `guards`, which refuse a candidate on which the gold's answer is trivial or not unique.
  Such a candidate is called unfair, because a right prediction could fail on it or a wrong one pass.
- `mutants` makes the near misses, and `search` keeps the few candidates on which the gold and a mutant differ.
- `generation` calls all of these in turn, and `source` caches its results.

`interface` says what all this needs from an engine, `sqlite/` and `postgres/` provide it, and `engines` chooses.

A training machine uses only those, with `suite`, `guards` and `checking`, so this file imports nothing.
"""
