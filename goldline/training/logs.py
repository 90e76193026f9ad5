"""A run's metrics and episodes, as JSON Lines and, where it is installed, for TensorBoard."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path
from textwrap import indent
from typing import Any, TypeAlias

from goldline.files import write_text
from goldline.progress import Progress
from goldline.schemas.run import StepMetrics
from goldline.store.runs import EPISODES, METRICS, TENSORBOARD, Run

Episodes: TypeAlias = Sequence[Mapping[str, Any]]


@contextmanager
def logging_to(run: Run, done: int, progress: Progress) -> Iterator[Callable[[StepMetrics, Episodes], None]]:
    """What an earlier sitting logged after step `done` is taken back."""
    write_text(run.metrics_path, "".join(line.to_json() for line in run.metrics() if line.step <= done))
    if not (run.location / EPISODES).fetch(run.episodes_path):
        run.episodes_path.unlink(missing_ok=True)
    _keep_up_to(done, run.episodes_path)
    with ExitStack() as closing:
        lines, board = closing.enter_context(run.metrics_path.open("a", buffering=1)), None
        if find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            board = closing.enter_context(SummaryWriter(str(run.path / TENSORBOARD), purge_step=done + 1, flush_secs=5))
        else:
            progress.log("TensorBoard is not installed, so metrics go to metrics.jsonl alone.")

        def log(metrics: StepMetrics, episodes: Episodes) -> None:
            if episodes:
                with run.episodes_path.open("a", encoding="utf-8") as file:
                    file.writelines(json.dumps(one) + "\n" for one in episodes)
            if episodes and board:
                board.add_text("sample", _as_code(episodes[0]), metrics.step)
            lines.write(metrics.to_json())
            for name, value in (asdict(metrics) | metrics.objective).items():
                if board and isinstance(value, float):
                    board.add_scalar(name, value, metrics.step)

        yield log


def send_logs(run: Run) -> None:
    """To a bucket, as they stand. In a folder they are in their place already."""
    for name in (METRICS, EPISODES, *(f"{TENSORBOARD}/{file.name}" for file in (run.path / TENSORBOARD).glob("*"))):
        if run.location.remote and (run.path / name).is_file():
            with tempfile.TemporaryDirectory() as still:  # TensorBoard's thread may be adding to it.
                (run.location / name).upload(Path(shutil.copy(run.path / name, still)))


def _keep_up_to(step: int, path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            kept = takewhile(lambda line: line.endswith(b"\n") and json.loads(line)["step"] <= step, file)
            os.truncate(path, sum(map(len, kept)))


def _as_code(episode: Mapping[str, Any]) -> str:
    """TensorBoard reads Markdown."""
    turns = (f"{turn['role']}: {turn['content']}" for turn in episode["turns"])
    return indent("\n".join([*turns, f"reward: {episode['final_reward']:g}"]), "    ", lambda _: True)
