"""Report a flow run's progress to its log and to a progress bar in the Prefect UI, and its failure to a block."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import UUID

import httpx
from prefect import get_run_logger, runtime
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.context import FlowRunContext

from goldline.escaping import escape_control_characters, escape_markdown
from goldline.flows.artifacts import artifact_key
from goldline.flows.environment import current_environment
from goldline.flows.notifications import notify
from goldline.progress import Advance
from goldline.schemas.recipe import Recipe
from goldline.schemas.run import StepMetrics

BAR_UPDATE_SECONDS = 3
LOGGED_STEPS = 100
"""The loss is logged for about this many steps of a training run, and for every step with a validation loss."""


class RunMonitor:
    """A `Progress` that reports to the flow run, as well as to the terminal of the command that started it."""

    def __init__(self, recipe: Recipe) -> None:
        environment = current_environment()
        self.has_ui = environment.has_ui
        self._terminal = environment.progress
        self._recipe = recipe
        self._logger = get_run_logger()
        self._bar_id: UUID | None = None
        self._last_update = time.monotonic()

    def log(self, message: str) -> None:
        self._logger.info("%s", escape_control_characters(message))
        self._terminal.log(message)

    def warn(self, message: str) -> None:
        self._logger.warning("%s", escape_control_characters(message))
        self._terminal.warn(message)

    def log_step(self, metrics: StepMetrics) -> None:
        """Write a training step's loss to the run's log."""
        assert self._recipe.train
        interval = max(self._recipe.train.steps // LOGGED_STEPS, 1)
        is_validated = metrics.validation_loss is not None
        if metrics.step % interval and metrics.step != 1 and not is_validated:
            return
        figures = [f"loss {metrics.loss:.4f}"]
        if is_validated:
            figures.append(f"validation loss {metrics.validation_loss:.4f}")
        figures += [f"{name} {value:.4g}" for name, value in metrics.objective.items()]
        figures += [f"learning rate {metrics.learning_rate:.2e}", f"{metrics.tokens_per_second:,.0f} tokens/s"]
        self._logger.info("Step %d: %s", metrics.step, ", ".join(figures))

    @contextmanager
    def bar(self, title: str, total: int) -> Iterator[Advance]:
        count = 0
        with self._terminal.bar(title, total) as advance_terminal:

            def advance(done: int = 1, status: str = "") -> None:
                nonlocal count
                count += done
                advance_terminal(done, status)
                if total and time.monotonic() - self._last_update > BAR_UPDATE_SECONDS:
                    self.update_progress_bar(min(100 * count / total, 100), f"{title}: {count:,} of {total:,} {status}")

            yield advance

    def show_progress_bar(self) -> None:
        """Create the progress bar in the UI, unless it exists. A run that has nothing to do gets none."""
        if self.has_ui and self._bar_id is None:
            key = artifact_key(self._recipe.name, "progress")
            self._bar_id = create_progress_artifact(0, key=key, description="starting")  # type: ignore[assignment]

    def update_progress_bar(self, percent: float, description: str) -> None:
        self._last_update = time.monotonic()
        if self._bar_id:
            with suppress(httpx.HTTPError):  # The work continues while the server restarts.
                update_progress_artifact(self._bar_id, percent, escape_markdown(description))


@contextmanager
def monitor_run(recipe: Recipe) -> Iterator[RunMonitor]:
    """Yield the current flow run's monitor. If the run fails, send the notification that the recipe asks for."""
    monitor = RunMonitor(recipe)
    try:
        yield monitor
    except Exception as error:
        if recipe.notify and current_environment().notify_on_failure and not _will_be_retried():
            run = runtime.flow_run
            notify(recipe.notify, run.id, f"{run.name} failed", f"{type(error).__name__}: {error}", get_run_logger())
        raise
    monitor.update_progress_bar(100, "done")


def _will_be_retried() -> bool:
    """Return whether the flow has attempts left, which a caller can give it through `with_options(retries=...)`."""
    context = FlowRunContext.get()
    return bool(context and context.flow and runtime.flow_run.run_count <= (context.flow.retries or 0))
