"""What every stage of one build has access to."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from goldline.engine.executor import Executor
from goldline.progress import Progress, WarningRecorder
from goldline.store import locks
from goldline.tasks.plan import Plan

WORKER_MODULES = ("goldline.tasks.build", "pandera.backends.pyarrow.register", "awkward")
"""The modules that a build's workers import while they wait for their first shard."""


class BuildContext:
    """The plan, the executor that runs work units, and where progress is reported.

    It is not a dataclass, because Prefect would find the plan inside it and draw an edge from there to every stage.
    """

    def __init__(self, plan: Plan, executor: Executor, progress: Progress, renew_lock: Callable[[], None]) -> None:
        self.plan = plan
        self.executor = executor
        self.progress = WarningRecorder(progress)
        """The warnings that are sent here are stored with the dataset."""
        self.download_progress = WarningRecorder(self.progress)
        """The download stage reports here. A change in its warnings, as for a new skipped file, needs a new build."""
        self.renew_lock = renew_lock
        """Renews the build's write lock, and returns once no `goldline gc` can be removing the dataset's files."""


@contextmanager
def open_build(plan: Plan, executor: Executor, progress: Progress) -> Iterator[BuildContext]:
    """Hold a write lock during a build, so that `goldline gc` leaves its files alone. Builds can share the lock."""
    with locks.write_lock(plan.folder, progress) as renew_lock:
        try:
            yield BuildContext(plan, executor, progress, renew_lock)
        finally:
            plan.kind.release()
            plan.cache.remove_downloads()
