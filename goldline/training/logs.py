"""Write a run's metrics and sampled rollouts to JSON Lines files, and pass them on as `train.report_to` says."""

import json
import os
import shutil
import tempfile
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from goldline.files import write_text
from goldline.progress import Progress
from goldline.schemas.run import StepMetrics
from goldline.store.runs import METRICS_FILE, ROLLOUTS_FILE, TENSORBOARD_FOLDER, Run
from goldline.training.reporting.trackers import Sender, open_senders

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter


@dataclass(frozen=True)
class RunLogger:
    """Appends each step to a run's logs. Get one from `open_run_logger`."""

    metrics_file: TextIO
    rollouts_path: Path
    tensorboard: "SummaryWriter | None"
    senders: Sequence[Sender]

    def log_step(self, metrics: StepMetrics, rollouts: Sequence[Mapping[str, Any]]) -> None:
        """Log a step's metrics, and its rollouts if the objective sampled any."""
        if rollouts:
            with self.rollouts_path.open("a", encoding="utf-8") as file:
                file.writelines(json.dumps(rollout) + "\n" for rollout in rollouts)
        self.metrics_file.write(metrics.to_json())
        for sender in self.senders:
            sender.add(metrics)
        if self.tensorboard is None:
            return
        if rollouts:
            self.tensorboard.add_text("sample", _format_rollout(rollouts[0]), metrics.step)
        for name, value in metrics.to_scalars().items():
            self.tensorboard.add_scalar(name, value, metrics.step)


@contextmanager
def open_run_logger(run: Run, steps_done: int, progress: Progress) -> Iterator[RunLogger]:
    """Open the run's logs for appending. Entries after `steps_done` are dropped, since those steps will run again."""
    history = [metrics for metrics in run.metrics() if metrics.step <= steps_done]
    report_to = run.record.settings.report_to
    write_text(run.metrics_path, "".join(metrics.to_json() for metrics in history))
    if not (run.location / ROLLOUTS_FILE).download(run.rollouts_path):
        run.rollouts_path.unlink(missing_ok=True)
    _truncate_after_step(run.rollouts_path, steps_done)

    with ExitStack() as stack:
        metrics_file = stack.enter_context(run.metrics_path.open("a", buffering=1))
        tensorboard = None
        if (report_to is None or "tensorboard" in report_to) and find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            writer = SummaryWriter(str(run.path / TENSORBOARD_FOLDER), purge_step=steps_done + 1, flush_secs=5)
            tensorboard = stack.enter_context(writer)
        elif report_to is None:
            progress.log("TensorBoard is not installed, so metrics are written only to metrics.jsonl.")
        senders = stack.enter_context(open_senders(run, report_to or (), history, progress))
        yield RunLogger(metrics_file, run.rollouts_path, tensorboard, senders)


def upload_logs(run: Run) -> None:
    """Upload the logs written so far, if the run is in a bucket. A local run's logs are written in place."""
    if not run.location.remote:
        return
    event_files = [f"{TENSORBOARD_FOLDER}/{path.name}" for path in (run.path / TENSORBOARD_FOLDER).glob("*")]
    for name in (METRICS_FILE, ROLLOUTS_FILE, *event_files):
        if (run.path / name).is_file():
            # A copy is uploaded, because TensorBoard's thread may be appending to the file.
            with tempfile.TemporaryDirectory() as folder:
                (run.location / name).upload(Path(shutil.copy(run.path / name, folder)))


def _truncate_after_step(path: Path, step: int) -> None:
    """Cut a JSON Lines file at the first line that is from a later step, or was left incomplete by a kill."""
    if not path.is_file():
        return
    kept_bytes = 0
    with path.open("rb") as file:
        for line in file:
            if not line.endswith(b"\n") or json.loads(line)["step"] > step:
                break
            kept_bytes += len(line)
    os.truncate(path, kept_bytes)


def _format_rollout(rollout: Mapping[str, Any]) -> str:
    """Format a rollout as an indented code block, because TensorBoard renders text as Markdown."""
    lines = [f"{turn['role']}: {turn['content']}" for turn in rollout["turns"]]
    lines.append(f"reward: {rollout['final_reward']:g}")
    return textwrap.indent("\n".join(lines), "    ", predicate=lambda line: True)
