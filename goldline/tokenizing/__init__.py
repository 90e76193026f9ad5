"""Tokenizers and chat templates, without transformers: importing it would bring in torch."""
