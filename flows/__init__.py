"""Prefect flows: the order of the stages, their retries, fan-out and artifacts."""
