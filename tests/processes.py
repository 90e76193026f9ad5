"""Find, wait for and kill the processes that tests start, and choose ports for them."""

import os
import socket
import subprocess
import time
from contextlib import suppress
from itertools import count, islice

import psutil

MARK_VARIABLE = "GOLDLINE_TEST_PROCESS"

# Each pytest worker has a separate range of ports. The ranges are below the ephemeral ports, because an outgoing
# connection could take member of those before the test's server binds it.
_PORTS = count(20_000 + 500 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")))


def find_marked_processes(mark):
    """Return the live processes that inherited `mark` as the value of the `MARK` environment variable."""
    matches = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(MARK_VARIABLE) == mark:
                matches.append(process)
    return matches


def kill_tree(process):
    """Kill a process that the test started, and all its descendants."""
    with suppress(psutil.Error):
        root = psutil.Process(process.pid)
        for member in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                member.kill()
    if isinstance(process, subprocess.Popen):
        process.wait()


def wait_until(condition, seconds=120):
    """Poll `condition` until it returns a true value or the time runs out, and return its last value."""
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.2)
    return result


def free_ports(port_count):
    """Return unused loopback ports. No port is returned twice."""

    def is_free(port):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return True

    return list(islice(filter(is_free, _PORTS), port_count))
