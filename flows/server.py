"""The Prefect server that a command reports to: the user's own, the one that `up` started, or a temporary one.

Prefect's built-in temporary server starts only when it is first needed, and prints its shutdown to the
terminal. These start while the command imports its libraries, log to a file, and end with their parent.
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
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import httpx

from goldline.errors import InputError
from goldline.files import atomic_write, user_cache
from goldline.imports import paused_garbage_collection
from goldline.locations.disk import Disk

START_SECONDS, STOP_SECONDS = 180, 10
_CLAIM, _ADDRESS = "claim/up", "address"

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


_LASTING = {
    # By default they are kept in memory, and after a restart a killed run's slot would never be freed.
    "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT__SERVER_FINAL": "1",
}


@dataclass(frozen=True)
class Server:
    url: str
    own: bool = False
    """This process started it, and ends it."""
    wait: Callable[[], None] = lambda: None
    """Returns once it answers."""


@contextmanager
def prefect_server() -> Iterator[Server]:
    """Enter before Prefect is imported."""
    if running := _running():
        yield running
        return
    with tempfile.TemporaryDirectory(prefix="goldline-prefect-") as home:
        own = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        # Its database is about to be deleted, so it has nothing to save.
        with _started(Path(home), 0, own | QUIET | _TEMPORARY, grace=0) as server:
            yield server


@contextmanager
def lasting_server(port: int) -> Iterator[Server]:
    """One whose runs, schedules and blocks are there again after a restart. Enter before Prefect is imported."""
    if running := _running():
        yield running
        return
    home = _home()
    with (home / _CLAIM).lock():
        settings = _LASTING | {"PREFECT_UI_STATIC_DIRECTORY": str(home / "ui")} | dict(os.environ)
        with _started(home.local, port, settings, STOP_SECONDS) as server:
            (home / _ADDRESS).write(server.url)
            yield server


def _home() -> Disk:
    return Disk(Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "goldline")


def _running() -> Server | None:
    for name, value in QUIET.items():
        os.environ.setdefault(name, value)
    if url := os.environ.get("PREFECT_API_URL"):
        _check_reachable(url)
        return Server(url, wait=_check_access)
    if (_home() / _CLAIM).parent.held_locks() and (address := (_home() / _ADDRESS).read()):
        os.environ.update(_reaching(address.text, _home().local))
        _check_reachable(address.text)
        return Server(address.text)
    return None


def _reaching(url: str, home: Path) -> dict[str, str]:
    direct = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"]))
    return {"PREFECT_API_URL": url, "PREFECT_HOME": str(home), "no_proxy": direct}


@contextmanager
def _started(home: Path, port: int, environment: dict[str, str], grace: float) -> Iterator[Server]:
    try:
        door = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(
            f"Port {port} can't be opened ({os.strerror(error.errno or 0)}). Choose another with --port, or set "
            "PREFECT_API_URL if a Prefect server runs there."
        ) from None
    url, log = f"http://127.0.0.1:{door.getsockname()[1]}/api", home / "server.log"
    database, blank = home / "prefect.db", user_cache() / f"prefect-{version('prefect')}.db"
    _copy_database(blank, database)
    with door, log.open("wb") as output:
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(door.fileno())],
            env=environment | _reaching(url, home),
            cwd=home,
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=[door.fileno()],
            start_new_session=True,  # Ctrl-C is for the run, which still has its end to report.
        )
    before = dict(os.environ)
    os.environ.update(_reaching(url, home))

    def wait() -> None:
        _wait(server, url, log)
        if not grace:
            _copy_database(database, blank)

    try:
        yield Server(url, own=True, wait=wait)
    finally:
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(grace)
        server.kill()
        server.communicate()
        os.environ.clear()
        os.environ.update(before)


def _copy_database(source: Path, target: Path) -> None:
    """The first server's database is kept while it is still empty, which spares later ones a hundred migrations."""
    if source.is_file() and not target.exists():
        with (
            suppress(OSError, sqlite3.Error),
            atomic_write(target) as draft,
            closing(sqlite3.connect(source)) as original,
            closing(sqlite3.connect(draft)) as copy,
        ):
            original.backup(copy)


def _check_reachable(url: str) -> None:
    try:
        httpx.get(f"{url.rstrip('/')}/health", timeout=60)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        if "CERTIFICATE" not in str(error):  # Prefect has its own settings for whom to trust.
            raise InputError(
                f"PREFECT_API_URL is {url}, and no server answers there ({error}). "
                "Start it with `prefect server start`, or unset the variable to use a temporary one."
            ) from None


def _check_access() -> None:
    from prefect import get_client

    try:
        with get_client(sync_client=True) as client:
            client.read_flows(limit=1)
    except httpx.HTTPStatusError as error:
        raise InputError(
            f"PREFECT_API_URL is {os.environ['PREFECT_API_URL']}, which answers {error.response.status_code}. Check "
            "that it ends in /api, and set PREFECT_API_AUTH_STRING or PREFECT_API_KEY if the server wants one."
        ) from None


def _wait(server: "subprocess.Popen[bytes]", url: str, log: Path) -> None:
    """The socket is open from the start, so the request is answered as soon as the server is up."""
    try:
        httpx.get(f"{url}/health", timeout=START_SECONDS, trust_env=False).raise_for_status()
    except httpx.HTTPError as error:
        time.sleep(0.5 if server.poll() is None else 0)
        tail = log.read_text(errors="replace")[-2000:]
        raise OSError(f"The Prefect server did not start ({error}). Its log ends:\n{tail}") from None


def _serve(descriptor: int) -> None:
    def end_with_parent() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()
    with paused_garbage_collection():
        import uvicorn
        from prefect.server.api.server import create_app

        config = uvicorn.Config(create_app(), log_level="warning", timeout_graceful_shutdown=2)
    uvicorn.Server(config).run([socket.socket(fileno=descriptor)])


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
