"""Estimate the GPU memory that a training needs.

- `sizes` counts the parts of a model, and `estimate` turns those counts into bytes.
- `dry_run` applies that to each phase of a recipe, and `remedies` looks for the changes that would make it fit.
- `gpus` and `lengths` describe the cards and the dataset's rows.
"""
