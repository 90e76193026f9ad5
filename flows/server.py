"""The Prefect server that a command reports to: the user's own, or else a temporary one.

Prefect's built-in temporary server starts only when it is first needed, and prints its shutdown to the
terminal. This one starts while the command imports its libraries, logs to a file, and ends with its parent.
"""

import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import httpx

from goldline.errors import InputError
from goldline.lean import importing
from goldline.store.files import replacing, user_cache

START_SECONDS = 180

QUIET = {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    # Logs still reach the server. The terminal gets Goldline's own messages.
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_HANDLERS_DEBUG_LEVEL": "CRITICAL",
}
"""Defaults, which the user's environment overrides."""

_TEMPORARY = {
    "PREFECT_UI_ENABLED": "false",
    "PREFECT__SERVER_EPHEMERAL": "1",
    "PREFECT__SERVER_FINAL": "1",
    "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
    # These file task runs and events for a UI that this server lacks, at a twentieth of a second for each task.
    **{
        f"PREFECT_SERVER_SERVICES_{name}_ENABLED": "false"
        for name in ("TASK_RUN_RECORDER", "EVENT_PERSISTER", "TRIGGERS")
    },
}


@contextmanager
def prefect_server() -> Iterator[Callable[[], None]]:
    """Enter before Prefect is imported. Yields a function that returns once the server answers."""
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
    if url := os.environ.get("PREFECT_API_URL"):
        _check_reachable(url)
        yield lambda: None
        return
    with (
        tempfile.TemporaryDirectory(prefix="goldline-prefect-") as home,
        socket.create_server(("127.0.0.1", 0)) as door,
    ):
        url = f"http://127.0.0.1:{door.getsockname()[1]}/api"
        log = Path(home, "server.log")
        database, blank = Path(home, "prefect.db"), user_cache() / f"prefect-{version('prefect')}.db"
        _copy_database(blank, database)
        own = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        with log.open("wb") as output:
            server = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(door.fileno())],
                env=own | QUIET | _TEMPORARY | {"PREFECT_HOME": home},
                cwd=home,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[door.fileno()],
                start_new_session=True,  # Ctrl-C is for the run, which still has its end to report.
            )
        door.close()
        before = dict(os.environ)
        direct = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"]))
        os.environ.update(PREFECT_API_URL=url, PREFECT_HOME=home, no_proxy=direct)

        def wait() -> None:
            _wait(server, url, log)
            _copy_database(database, blank)

        try:
            yield wait
        finally:
            # Its database is about to be deleted, so it has nothing to save.
            server.kill()
            server.communicate()
            os.environ.clear()
            os.environ.update(before)


def _copy_database(source: Path, target: Path) -> None:
    """The first server's database is kept while it is still empty, which spares later ones a hundred migrations."""
    if source.is_file() and not target.exists():
        with (
            suppress(OSError, sqlite3.Error),
            replacing(target) as draft,
            closing(sqlite3.connect(source)) as original,
            closing(sqlite3.connect(draft)) as copy,
        ):
            original.backup(copy)


def _check_reachable(url: str) -> None:
    try:
        httpx.get(f"{url.rstrip('/')}/health", timeout=20)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        if "CERTIFICATE" not in str(error):  # Prefect has its own settings for whom to trust.
            raise InputError(
                f"PREFECT_API_URL is {url}, and no server answers there ({error}). "
                "Start it with `prefect server start`, or unset the variable to use a temporary one."
            ) from None


def _wait(server: "subprocess.Popen[bytes]", url: str, log: Path) -> None:
    """The socket is open from the start, so the request is answered as soon as the server is up."""
    try:
        httpx.get(f"{url}/health", timeout=START_SECONDS, trust_env=False).raise_for_status()
    except httpx.HTTPError as error:
        time.sleep(0.5 if server.poll() is None else 0)
        tail = log.read_text(errors="replace")[-2000:]
        raise OSError(f"The temporary Prefect server did not start ({error}). Its log ends:\n{tail}") from None


def _serve(descriptor: int) -> None:
    def end_with_parent() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()
    with importing():
        import uvicorn
        from prefect.server.api.server import create_app

        config = uvicorn.Config(create_app(), log_level="warning")
    uvicorn.Server(config).run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
