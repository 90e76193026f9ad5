"""The filter stage. It starts in `stage.py`."""
