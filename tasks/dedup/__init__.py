"""The deduplicate stage, which finds leaks and duplicates. It starts in `stage.py`."""
