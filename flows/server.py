"""Choose the Prefect server that a command reports to: the user's, the one from `goldline up`, or a temporary one.

Prefect has a temporary server of its own, but it starts only when it is first needed, and it prints to the terminal.
The servers here start while the command is still importing its libraries, log to a file, and end with their parent.
Prefect reads its settings when it is imported, so these functions must be called before that.
"""

import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import ClassVar

import httpx

from goldline.errors import InputError
from goldline.files import user_cache
from goldline.flows import internals
from goldline.locations.cache_entries import hash_cached_file, is_intact
from goldline.locations.disk import Disk

START_TIMEOUT_SECONDS = 180
STOP_TIMEOUT_SECONDS = 10
_UP_LOCK = "claim/up"
_ADDRESS_FILE = "address"

QUIET_SETTINGS = {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
    # Logs still reach the server. The terminal gets only Goldline's own messages.
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_HANDLERS_DEBUG_LEVEL": "CRITICAL",
}
"""Settings that turn off telemetry and Prefect's console log. The user's environment overrides them."""

_TEMPORARY_SETTINGS = {
    **internals.QUICK_START_SETTINGS,
    **internals.TEMPORARY_SERVER_SETTINGS,
    "PREFECT_UI_ENABLED": "false",
    "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
    # These services record task runs and events for the UI, which costs a twentieth of a second for each task.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_ENABLED": "false",
    "PREFECT_SERVER_SERVICES_TRIGGERS_ENABLED": "false",
}

_LASTING_SETTINGS = {
    **internals.QUICK_START_SETTINGS,
    # Leases are kept in memory by default, so after a restart a killed run's concurrency slot would never be freed.
    "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}


@dataclass(frozen=True)
class PrefectServer:
    """A server that was already running."""

    url: str
    started_here: ClassVar[bool] = False

    def wait_until_ready(self) -> None:
        """Return once the server accepts this client's requests. This imports Prefect."""
        from prefect import get_client

        try:
            with get_client(sync_client=True) as client:
                client.read_flows(limit=1)
        except httpx.HTTPStatusError as error:
            raise InputError(
                f"PREFECT_API_URL is {self.url}, which answers {error.response.status_code}. Check that it ends in "
                "/api, and set PREFECT_API_AUTH_STRING or PREFECT_API_KEY if the server requires one."
            ) from None


@dataclass(frozen=True)
class _StartedServer(PrefectServer):
    """A server that this process started, and will stop."""

    process: "subprocess.Popen[bytes]"
    home: Path
    is_temporary: bool
    started_here: ClassVar[bool] = True

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while True:
            try:
                # The socket is listening from the start, so this usually waits until the server answers.
                httpx.get(f"{self.url}/health", timeout=START_TIMEOUT_SECONDS, trust_env=False).raise_for_status()
                break
            except httpx.HTTPError as error:
                time.sleep(0.5)
                if self.process.poll() is not None or time.monotonic() > deadline:
                    log_end = (self.home / "server.log").read_text(errors="replace")[-2000:]
                    raise OSError(f"The Prefect server did not start ({error}). Its log ends:\n{log_end}") from None
        if self.is_temporary:
            _save_empty_database(self.home / "prefect.db")


@contextmanager
def use_server() -> Iterator[PrefectServer]:
    """Yield the server that is already running, or else start a temporary one that has no UI."""
    with _use_running_server() as running:
        if running:
            yield running
            return
        with tempfile.TemporaryDirectory(prefix="goldline-prefect-") as home:
            inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
            settings = inherited | QUIET_SETTINGS | _TEMPORARY_SETTINGS
            with _start_server(Path(home), 0, settings, is_temporary=True) as server:
                yield server


@contextmanager
def use_lasting_server(port: int) -> Iterator[PrefectServer]:
    """Yield the server that is already running, or else start one whose runs and schedules survive a restart."""
    with _use_running_server() as running:
        if running:
            yield running
            return
        home = _lasting_home()
        settings = _LASTING_SETTINGS | {"PREFECT_UI_STATIC_DIRECTORY": str(home / "ui")} | dict(os.environ)
        with (home / _UP_LOCK).lock(), _start_server(home.local, port, settings, is_temporary=False) as server:
            (home / _ADDRESS_FILE).write(server.url)
            yield server


@contextmanager
def _use_running_server() -> Iterator[PrefectServer | None]:
    """Yield the server in PREFECT_API_URL, or else the one that `goldline up` is running, or else None."""
    home = _lasting_home()
    with _set_environment({name: value for name, value in QUIET_SETTINGS.items() if name not in os.environ}):
        if url := os.environ.get("PREFECT_API_URL"):
            _check_reachable(url)
            yield PrefectServer(url)
        elif (home / _UP_LOCK).parent.held_locks() and (address := (home / _ADDRESS_FILE).read()):
            with _set_environment(_client_settings(address.text, home.local)):
                _check_reachable(address.text)
                yield PrefectServer(address.text)
        else:
            yield None


@contextmanager
def _start_server(home: Path, port: int, environment: dict[str, str], is_temporary: bool) -> Iterator[PrefectServer]:
    """Start a server on loopback without waiting for it, point this process at it, and stop it afterwards."""
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise InputError(
            f"Port {port} can't be opened ({os.strerror(error.errno or 0)}). Choose another with --port, or set "
            "PREFECT_API_URL if a Prefect server runs there."
        ) from None
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
    if not (home / "prefect.db").exists() and (empty_database := _find_empty_database()):
        Disk(home / "prefect.db").upload(empty_database)
    with listener, (home / "server.log").open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "goldline.flows.server_process", str(listener.fileno())],
            env=environment | _client_settings(url, home),
            cwd=home,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            start_new_session=True,  # Ctrl-C must not stop the server before the run has reported its end.
        )
    try:
        with _set_environment(_client_settings(url, home)):
            yield _StartedServer(url, process, home, is_temporary)
    finally:
        if not is_temporary:  # A temporary server's database is about to be deleted, so it has nothing to save.
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOP_TIMEOUT_SECONDS)
        process.kill()
        process.communicate()


@contextmanager
def _set_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set these environment variables during the block, and leave all others alone."""
    previous = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in previous.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _client_settings(url: str, home: Path) -> dict[str, str]:
    """Return the environment variables with which Prefect reaches a server on loopback, bypassing any proxy."""
    no_proxy = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"]))
    return {"PREFECT_API_URL": url, "PREFECT_HOME": str(home), "no_proxy": no_proxy}


def _lasting_home() -> Disk:
    return Disk(Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "goldline")


def _find_empty_database() -> Path | None:
    """Return a cached empty database that is already migrated, which saves a new server a hundred migrations."""
    copies = user_cache().glob(f"prefect-{version('prefect')}-*.db")
    return next((path for path in copies if is_intact(path, path.stem.rpartition("-")[2])), None)


def _save_empty_database(database: Path) -> None:
    """Cache a new server's database, named by its digest. A failure only makes the next start slower."""
    if not database.is_file() or _find_empty_database():
        return
    snapshot = database.with_name("empty.db")
    with suppress(OSError, sqlite3.Error):
        with closing(sqlite3.connect(database)) as original, closing(sqlite3.connect(snapshot)) as copy:
            original.backup(copy)
        Disk(user_cache() / f"prefect-{version('prefect')}-{hash_cached_file(snapshot)}.db").upload(snapshot)


def _check_reachable(url: str) -> None:
    try:
        httpx.get(f"{url.rstrip('/')}/health", timeout=60)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        if "CERTIFICATE" not in str(error):  # Prefect has its own settings for which certificates to trust.
            raise InputError(
                f"PREFECT_API_URL is {url}, and no server answers there ({error}). "
                "Start it with `prefect server start`, or unset the variable to use a temporary one."
            ) from None
