"""Estimate the GPU memory that a training needs.

`sizes` counts the parts of a model, and `estimate` turns those counts into bytes.
"""
