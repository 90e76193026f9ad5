"""Scoring a model's SQL by running it and comparing the result with the gold's answer. Nothing here imports torch.

- `judging` decides whether a prediction is right, on the real database and on its test suite.
- `reward` gives the 0-or-1 reward for reinforcement learning. It uses `gold_sql` for a gold given as SQL.
- `execution` computes execution accuracy, and writes the files that Spider's and BIRD's own scorers read.
- `sandboxes` finds a dataset's databases and keeps them open, for both.
- `current` brings a gold's answer up to date, when its data is on a server and has changed.
- `voting` chooses among several sampled queries by their results.
- `survivors` counts the mutants that a dataset's suites let through.
- `official` gives the marks of Spider's and BIRD's own scorers.

The rest serves `goldline score` and `audit --predictions`, and needs the libraries of a build:

- `batches` takes each question, with its `predictions`, to a worker process that has its test suite.
- `marking` gives each prediction a verdict, and `disagreement` finds golds that the systems agree against.
"""
