"""Training and evaluation on a published dataset, with the training libraries alone."""
