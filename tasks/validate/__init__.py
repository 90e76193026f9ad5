"""The validate stage. It starts in `stage.py`."""
