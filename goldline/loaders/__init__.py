"""Loaders, which turn a published dataset's tokens into numpy batches. `Dataset.loader` picks the right one.

Every loader's order depends only on its seed and its position, so training can resume at any step.

    tokens     a split's token ids, as one array (`TokenStream`) and as training sequences (`Examples`)
    examples   padded batches of whole rows, for `sql` and `traces`
    pairs      preference pairs, and padded batches of them, for `dpo`
    blocks     `(x, y)` batches of fixed-length blocks, for `text`
    decisions  batches of states, questions and labels, for `decisions`
    order      seeded shuffling, sampling and weighted interleaving
    mixing     the order of whole examples whose sources have weights
    prompts    a table of prompts for other reinforcement learning trainers
"""
