"""Scoring a model's SQL by running it and comparing the result with the gold's answer. Nothing here imports torch.

- `reward` gives the 0-or-1 reward for reinforcement learning.
- `execution` computes execution accuracy, and writes the files that Spider's and BIRD's own scorers read.
- `sandboxes` finds a dataset's databases and keeps them open, for both.
"""
