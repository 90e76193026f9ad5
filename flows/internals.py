"""Every use of Prefect's private code or undocumented settings. Each one only saves time, and has a fallback."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

QUICK_START_SETTINGS: Mapping[str, str] = {"PREFECT__SERVER_FINAL": "1"}
TEMPORARY_SERVER_SETTINGS: Mapping[str, str] = {"PREFECT__SERVER_EPHEMERAL": "1"}
"""These undocumented settings shorten a server's start. A Prefect that doesn't know them ignores them."""


def create_server_app() -> Any | None:
    """Return Prefect's web application, or None if this version of Prefect keeps it elsewhere.

    Serving it directly is quicker than `prefect server start`, which is the fallback.
    """
    try:
        from prefect.server.api.server import create_app
    except ImportError:
        return None
    return create_app()


def flush_events_and_logs() -> None:
    """Send the task states and log lines that Prefect is still holding, before a temporary server is stopped.

    Without this, Prefect sends them when the process exits, and spends a while retrying if the server has gone.
    """
    with suppress(ImportError, AttributeError):
        from prefect.events.worker import EventsWorker

        EventsWorker.drain_all()
    with suppress(ImportError, AttributeError):
        from prefect.logging.handlers import APILogWorker

        APILogWorker.drain_all()
