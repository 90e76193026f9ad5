"""Handle SIGTERM, with which a scheduler asks a training to save a checkpoint and stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def on_sigterm(handle: Callable[[], None]) -> Iterator[None]:
    """Call `handle` on SIGTERM during the block, instead of ending the process.

    Python lets only the main thread install a signal handler, so in any other thread this does nothing.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, lambda signal_number, frame: handle())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
