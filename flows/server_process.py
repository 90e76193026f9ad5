"""The process of a Prefect server that Goldline starts. Its one argument is the descriptor of a listening socket."""

import os
import runpy
import socket
import sys
import threading

from goldline.flows import internals
from goldline.imports import paused_garbage_collection


def serve(listener: socket.socket) -> None:
    """Serve Prefect's API on the socket, until the parent process ends."""
    threading.Thread(target=_exit_when_stdin_closes, daemon=True).start()
    with paused_garbage_collection():
        import uvicorn

        app = internals.create_server_app()
    if app is not None:
        uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)).run([listener])
        return
    host, port = listener.getsockname()
    listener.close()
    sys.argv = ["prefect", "server", "start", "--host", host, "--port", str(port)]
    runpy.run_module("prefect", run_name="__main__")


def _exit_when_stdin_closes() -> None:
    """The parent holds the other end of standard input, so it closes however the parent ends."""
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
