"""Which rows a model has been trained on, across the versions of a dataset.

A build keeps held-out rows out of its own train split. But a model that continues from an earlier one has also seen
the train splits of earlier versions, and those may hold today's held-out rows. This package finds such rows by their
content. It needs none of the libraries that only a build uses, so it works on a training machine.

    rules          the keys of each kind's stored rows, under the rules by which a build finds leaks
    fingerprints   short hashes of those keys, and an index in which to look them up
    history        a run's lineage: the versions that its weights were trained on, and how it is stored and inherited
    seen           the held-out rows that a lineage has seen, and whether a stored score has left them out
    unseen         a dataset without those rows, for validation and scoring
    crossing       the rows that crossed between train and the held-out splits from one version to the next
"""
