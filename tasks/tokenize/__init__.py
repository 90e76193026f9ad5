"""The tokenize stage. It starts in `stage.py`."""
