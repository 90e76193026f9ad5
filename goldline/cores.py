"""The number of CPU cores, which decides how many worker processes to start."""

import os


def available_cores() -> int:
    """Return the number of cores that this process may run on, which can be fewer than the machine has."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
