"""Run a job in a fork of this process, where it can be killed and leaves no state behind."""

import json
import os
import traceback
from collections.abc import Callable
from dataclasses import dataclass

import goldline

Job = Callable[[], object]


@dataclass
class ForkedJob:
    """A job that runs in a fork of this process.

    The parent imports everything first and runs no job itself, so a kill never lands in the middle of an import.
    """

    pid: int
    read_fd: int

    @classmethod
    def start(cls, job: Job) -> "ForkedJob":
        """Fork, and run the job in the child, which sends its outcome back through a pipe."""
        read_fd, write_fd = os.pipe()
        if pid := os.fork():
            os.close(write_fd)
            return cls(pid, read_fd)
        try:
            outcome = {"result": job()}
        except (goldline.InputError, OSError) as error:
            outcome = {"refused": str(error)}
        except BaseException:
            outcome = {"crashed": traceback.format_exc()}
        os.write(write_fd, json.dumps(outcome).encode())
        os._exit(0)

    def wait(self) -> dict[str, object]:
        """Return the job's outcome, whose one key is `result`, `refused` or `crashed`. A killed job's is empty."""
        with os.fdopen(self.read_fd, "rb") as pipe:
            message = pipe.read()
        os.waitpid(self.pid, 0)
        return dict(json.loads(message or b"{}"))


def run_forked(job: Job) -> object:
    """Run a job in a fork and return its result. Raise `AssertionError` if it does not succeed."""
    outcome = ForkedJob.start(job).wait()
    if "result" not in outcome:
        raise AssertionError(outcome)
    return outcome["result"]
