"""Send a run's metrics to experiment trackers from background threads, so that an outage never stops training."""

import pkgutil
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec

from goldline.errors import InputError, redact_secrets
from goldline.progress import Progress
from goldline.schemas.evaluations import AnyEvaluation
from goldline.schemas.evaluations.metrics import list_final_scores
from goldline.schemas.run import StepMetrics
from goldline.schemas.train import TrainSettings
from goldline.store.runs import METRICS_FILE, Run
from goldline.training.reporting.protocol import Ending, TrackedRun, Tracker

SEND_EVERY_SECONDS = 5.0
FINISH_SECONDS = 30.0
"""How long the end of a training waits for the trackers."""

_STEPS_PER_REQUEST = 50
_TRACKER_CLASSES = {
    "mlflow": "goldline.training.reporting.to_mlflow:MlflowTracker",
    "wandb": "goldline.training.reporting.to_wandb:WandbTracker",
}
"""Each name is also that of the library, and of Goldline's extra for it."""


def check_trackers(settings: TrainSettings) -> None:
    """Raise if a tracker in `train.report_to` is not installed or not set up. A server's outage is no such error."""
    for name in settings.report_to or ():
        if not find_spec(name):
            extra = f", or Goldline with its `{name}` extra" if name in _TRACKER_CLASSES else ""
            raise InputError(f"`train.report_to` lists {name}, which is not installed. Install it{extra}.")
        if name in _TRACKER_CLASSES:
            _load_class(name).check_setup()


@contextmanager
def open_senders(
    run: Run, names: Sequence[str], history: Sequence[StepMetrics], progress: Progress
) -> Iterator[list["Sender"]]:
    """Yield a sender for each named tracker. `history` has the run's earlier steps, for a tracker that lacks them."""
    senders = [Sender(name, TrackedRun.of(run), history, progress) for name in names if name in _TRACKER_CLASSES]
    ending: Ending = "failed"
    try:
        yield senders
        ending = "finished"
    except (SystemExit, KeyboardInterrupt):
        ending = "killed"
        raise
    finally:
        for sender in senders:
            sender.end(ending)
        deadline = time.monotonic() + FINISH_SECONDS
        for sender in senders:
            sender.wait(deadline)


def report_scores(run: Run, evaluation: AnyEvaluation, names: Sequence[str], progress: Progress) -> None:
    """Add the final model's scores to the tracked run, under names such as `test/loss`."""
    if not _TRACKER_CLASSES.keys() & names:
        return
    scores = {f"{evaluation.split}/{name}": value for name, value in list_final_scores(evaluation).items()}
    with open_senders(run, names, run.metrics(), progress) as senders:
        for sender in senders:
            sender.scores = scores


def _load_class(name: str) -> type[Tracker]:
    tracker_class: type[Tracker] = pkgutil.resolve_name(_TRACKER_CLASSES[name])
    return tracker_class


class Sender:
    """Keeps one tracker up to date. Whatever fails is tried again, from the last step that the tracker has."""

    def __init__(self, name: str, run: TrackedRun, history: Sequence[StepMetrics], progress: Progress) -> None:
        self.scores: Mapping[str, float] = {}
        self._name = name
        self._progress = progress
        self._tracker = _load_class(name)(run)
        self._unsent = list(history)
        self._steps_done = history[-1].step if history else 0
        self._last_sent_step: int | None = None
        self._ending: Ending | None = None
        self._wake = threading.Event()
        self._error: Exception | None = None
        self._has_warned = False
        self._thread = threading.Thread(target=self._run, name=f"goldline-{name}", daemon=True)
        self._thread.start()

    def add(self, metrics: StepMetrics) -> None:
        """Queue a step. Warnings are given here, because `Progress` belongs to the training thread."""
        self._unsent.append(metrics)
        if (error := self._error) and not self._has_warned:
            self._has_warned = True
            self._progress.warn(
                f"Sending to {self._name} failed, and is tried again as training goes on. {_describe_error(error)}"
            )

    def end(self, ending: Ending) -> None:
        self._ending = ending
        self._wake.set()

    def wait(self, deadline: float) -> None:
        """Wait for the last attempt, and warn if it fails or is still going at the deadline."""
        self._thread.join(max(deadline - time.monotonic(), 0))
        if self._thread.is_alive():
            cause = f"It did not answer within {FINISH_SECONDS:g} s."
        elif self._error:
            cause = _describe_error(self._error)
        else:
            return
        self._progress.warn(f"{self._name} may lack some of this run's metrics. {METRICS_FILE} has every step. {cause}")

    def _run(self) -> None:
        while True:
            ending = self._ending
            try:
                self._send(ending)
                self._error = None
            except Exception as error:  # The libraries pass on the errors of their many HTTP and database clients.
                self._error = error
            if ending:
                return
            self._wake.wait(SEND_EVERY_SECONDS)

    def _send(self, ending: Ending | None) -> None:
        if self._last_sent_step is None:
            self._last_sent_step = self._tracker.connect(self._steps_done)
        while steps := self._unsent[:_STEPS_PER_REQUEST]:
            # A resumed run repeats the steps after its checkpoint, which the tracker may have already.
            if new_steps := [metrics for metrics in steps if metrics.step > self._last_sent_step]:
                self._tracker.log_steps(new_steps)
                self._last_sent_step = new_steps[-1].step
            del self._unsent[: len(steps)]
        if ending:
            self._tracker.finish(ending, self.scores)


def _describe_error(error: Exception) -> str:
    return " ".join(redact_secrets(f"{type(error).__name__}: {error}").split())[:300]
