"""init: a first recipe, from a user's files, an entrenar manifest or a shipped example."""
