"""A run's metrics, as JSON Lines and, where it is installed, for TensorBoard."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from importlib.util import find_spec

from goldline.progress import Progress
from goldline.schemas.run import StepMetrics
from goldline.store.files import write_text
from goldline.store.runs import Run


@contextmanager
def logging_to(run: Run, done: int, progress: Progress) -> Iterator[Callable[[StepMetrics], None]]:
    """What an earlier sitting logged after step `done` is taken back."""
    write_text(run.metrics_path, "".join(line.to_json() for line in run.metrics() if line.step <= done))
    with ExitStack() as closing:
        lines, board = closing.enter_context(run.metrics_path.open("a", buffering=1)), None
        if find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            board = closing.enter_context(
                SummaryWriter(str(run.path / "tensorboard"), purge_step=done + 1, flush_secs=5)
            )
        else:
            progress.say("TensorBoard is not installed, so metrics go to metrics.jsonl alone.")

        def log(metrics: StepMetrics) -> None:
            lines.write(metrics.to_json())
            for name, value in (asdict(metrics) | metrics.objective).items():
                if board and isinstance(value, float):
                    board.add_scalar(name, value, metrics.step)

        yield log
