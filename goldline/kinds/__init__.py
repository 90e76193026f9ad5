"""The kinds of data. Each is a folder here, and one line in `registry.py`."""
