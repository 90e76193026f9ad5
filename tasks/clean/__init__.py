"""The clean stage. It starts in `stage.py`."""
