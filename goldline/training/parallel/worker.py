"""One rank of a training that `launch` started. Its argument is the file descriptor of its connection to `launch`."""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection

from goldline.errors import InputError
from goldline.progress import Advance
from goldline.store.dataset import Dataset
from goldline.training import loop
from goldline.training.distributed import get_rank, init_distributed
from goldline.training.parallel.launch import BarAdvanced, BarClosed, BarOpened, Event, Job, Message


class _ForwardedProgress:
    """Sends progress and other events to the launching process, from any thread."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()

    def send(self, event: Event) -> None:
        with self._lock:
            self._connection.send(event)

    @contextmanager
    def bar(self, title: str, total: int) -> Iterator[Advance]:
        self.send(BarOpened(title, total))
        yield lambda done=1, status="": self.send(BarAdvanced(done, status))
        self.send(BarClosed())

    def log(self, message: str) -> None:
        self.send(Message(message))

    def warn(self, message: str) -> None:
        self.send(Message(message, is_warning=True))


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job inherits it as ignored.
    connection = Connection(int(sys.argv[1]))
    job: Job = connection.recv()
    threading.Thread(target=_exit_when_closed, args=[connection], daemon=True).start()
    progress = _ForwardedProgress(connection)
    with ExitStack() as stack:
        try:
            stack.enter_context(init_distributed(job.settings.device, job.init_method))
            dataset = Dataset(job.dataset_folder, job.manifest)
            progress.send(loop.train(dataset, job.settings, progress, job.resume_from, on_step=progress.send))
        except BaseException as error:
            try:
                progress.send(_make_portable(error))
            finally:
                os._exit(1)  # Leaving the process group could wait for ranks that are stuck in a collective.


def _make_portable(error: BaseException) -> BaseException:
    """Return an error that the user can act on as it is, and any other as a `RuntimeError` with its traceback."""
    if isinstance(error, InputError | OSError | SystemExit):
        return error
    return RuntimeError(f"Rank {get_rank()} failed:\n{''.join(traceback.format_exception(error))}")


def _exit_when_closed(connection: Connection) -> None:
    """End this process if the launching one dies, so that it doesn't keep the GPU and the run's lock."""
    with suppress(OSError):
        connection.poll(None)
    os._exit(1)


if __name__ == "__main__":
    main()
