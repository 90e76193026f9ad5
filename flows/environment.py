"""What a command or a deployment provides to the flow that it calls, apart from the flow's parameters.

Parameters are stored by the Prefect server, so they can't be things that exist only in this process, such as the
terminal's progress bars. This module doesn't import Prefect.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from goldline.engine.pool import ProcessPool
from goldline.progress import SILENT, Progress
from goldline.store.dataset import Dataset


@dataclass(frozen=True)
class ChangeCheck:
    """The result of comparing a recipe and its sources with what the last build read."""

    unchanged: Dataset | None
    """The stored version that a build would give, or None if a build is needed."""


@dataclass(frozen=True)
class FlowEnvironment:
    """The defaults suit a flow that is called from a user's own code."""

    progress: Progress = SILENT
    """Where progress and messages go besides the flow run's log."""
    pool: ProcessPool | None = None
    """Workers that were started while Prefect was starting."""
    has_ui: bool = True
    """False for a temporary server. Nobody can look at its runs, so no artifacts or reports are made."""
    notify_on_failure: bool = True
    """Whether the flow notifies the recipe's `notify` block."""
    change_check: ChangeCheck | None = None
    """The check that the command has already made. The flow doesn't repeat it, since it may download the sources."""


_current: ContextVar[FlowEnvironment | None] = ContextVar("goldline_flow_environment", default=None)


def current_environment() -> FlowEnvironment:
    return _current.get() or FlowEnvironment()


@contextmanager
def use_environment(environment: FlowEnvironment) -> Iterator[None]:
    """Provide an environment to the flows that the block calls. Other threads are not affected."""
    token = _current.set(environment)
    try:
        yield
    finally:
        _current.reset(token)
