"""Goldline: raw training data to a checked, versioned, tokenized dataset and a trained model."""
