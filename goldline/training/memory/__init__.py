"""Estimate the GPU memory that a training needs. `sizes` counts a model's parts, and `estimate` turns them into bytes."""
