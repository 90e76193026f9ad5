"""Files of weights, read as tensors under transformers' names, with the fields of their configuration."""
