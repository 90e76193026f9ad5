"""`goldline init`, which writes a first recipe.

`command` is the entry point. For a user's own files, `survey` works out what they hold, and `recipe` turns that into a
recipe. `entrenar` converts a manifest of the entrenar trainer instead. Both return a `draft.Draft`, which formats
itself as commented YAML. `examples` copies one of the examples that are installed with Goldline.
"""
