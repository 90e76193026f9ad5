"""Telling which texts are the same, nearly the same, or share a passage. All of it works on whole buffers."""
