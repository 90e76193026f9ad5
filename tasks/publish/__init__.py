"""The publish stage. It starts in `stage.py`."""
