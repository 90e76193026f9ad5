"""The steps of one sitting, from a run's start or last checkpoint to its end or to SIGTERM."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace

import torch

from goldline.errors import InputError
from goldline.locations.protocol import RenewLock
from goldline.progress import Progress
from goldline.schemas.run import RunRecord, StepMetrics
from goldline.store.runs import Run
from goldline.training import checkpoints, steps
from goldline.training.distributed import Distributed
from goldline.training.logs import logging_to, send_logs
from goldline.training.objectives.protocol import Batch, Objective

GPU_STEPS_AHEAD = 10
"""A GPU's metrics are read this seldom, since reading them waits for it."""


@dataclass(frozen=True)
class _Taken:
    step: int
    metrics: dict[str, torch.Tensor]
    batch: Batch
    waited: float


@dataclass
class Trainer:
    run: Run
    record: RunRecord
    model: torch.nn.Module
    objective: Objective
    optimizer: torch.optim.Optimizer
    distributed: Distributed
    progress: Progress
    renew: RenewLock
    on_step: Callable[[StepMetrics], None] | None = None

    def train(self) -> None:
        settings, done, distributed = self.record.settings, self.record.steps_done, self.distributed
        scorer = distributed.wrap_ddp(self.objective.scorer).train()
        batches = steps.prefetched(self.objective.batches(done), distributed.device, self.objective.on_policy)
        with (
            logging_to(self.run, done, self.progress) if distributed.is_main else nullcontext(lambda *_: None) as log,
            self.progress.bar("train", settings.steps - done) as advance,
            _noting_sigterm() as asked_to_stop,
        ):
            taken, began = list[_Taken](), time.perf_counter()
            for step in range(done + 1, settings.steps + 1):
                asked, given = time.perf_counter(), next(batches)
                waited = time.perf_counter() - asked
                metrics = steps.take_step(step, scorer, self.optimizer, given, settings, distributed)
                taken.append(_Taken(step, metrics, replace(given.batch, passes=[]), waited))
                saves = step % settings.checkpoint_every == 0 or step == settings.steps
                # A team must read at the same steps, so there one process can't hurry the others.
                hurried = saves or (distributed.size == 1 and asked_to_stop())
                if not hurried and distributed.device.type == "cuda" and len(taken) < GPU_STEPS_AHEAD:
                    continue
                lines, stops = self._read(taken, began, asked_to_stop())
                if saves:
                    lines[-1] = replace(lines[-1], validation_loss=self._validation_loss())
                for line, one in zip(lines, taken, strict=True):
                    log(line, one.batch.episodes)
                    if self.on_step and distributed.is_main:
                        self.on_step(line)
                if saves or stops:
                    self._save(lines[-1].validation_loss)
                if stops:
                    self.progress.log(f"Saved step {step:,} and stopped. Run again to go on.")
                    raise SystemExit(128 + signal.SIGTERM)
                advance(len(lines), _status(lines[-1]))
                taken, began = [], time.perf_counter()

    def _read(self, taken: list[_Taken], began: float, stop: bool) -> tuple[list[StepMetrics], bool]:
        """The steps' metrics over the whole distributed, and whether anyone in it was asked to stop."""
        values = [value.float() for one in taken for value in one.metrics.values()]
        *numbers, stops = self.distributed.all_reduce(torch.stack([*values, torch.full_like(values[0], stop)])).tolist()
        seconds, tokens = time.perf_counter() - began, sum(one.batch.tokens for one in taken)
        each, lines = iter(numbers), []
        for one in taken:
            named = {name: next(each) for name in one.metrics} | dict(one.batch.measured)
            loss, norm = named.pop("loss"), named.pop("gradient_norm")
            if not math.isfinite(loss + norm):
                raise self._not_finite(one.step)
            rate = steps.learning_rate(one.step, self.record.settings)
            lines.append(StepMetrics(one.step, loss, rate, tokens / seconds, norm, None, named, one.waited))
        was = self.record
        self.record = replace(was, steps_done=taken[-1].step, seconds=was.seconds + seconds, tokens=was.tokens + tokens)
        return lines, stops > 0

    @torch.no_grad()
    def _validation_loss(self) -> float | None:
        if not isinstance(batch := self.objective.validation(), Batch):
            return batch
        scorer = self.objective.scorer.eval()
        with torch.compiler.set_stance("force_eager"):  # Compiling for a few passes would cost more than it saves.
            loss = steps.mean_metrics(scorer, steps.to_device(batch, self.distributed.device), self.distributed)["loss"]
        scorer.train()
        if not math.isfinite(total := float(self.distributed.all_reduce(loss))):
            raise self._not_finite(self.record.steps_done)
        return total

    def _save(self, validation_loss: float | None) -> None:
        self.record = replace(self.record, validation_loss=validation_loss)
        if not all(weights.isfinite().all() for weights in self.model.parameters() if weights.requires_grad):
            raise self._not_finite(self.record.steps_done)
        if self.distributed.is_main:
            self.renew()
            send_logs(self.run)
            checkpoints.save(self.run, self.record, self.model, self.optimizer)
            self.run.save_record(self.record)

    def _not_finite(self, step: int) -> InputError:
        return InputError(
            f"At step {step:,} the loss, its gradient or a weight is not finite. The earlier checkpoints in "
            f"{self.run} are left as they were. Lower `train.learning_rate`."
        )


def _status(line: StepMetrics) -> str:
    figure = f"reward {line.objective['reward']:.2f}" if "reward" in line.objective else f"loss {line.loss:.3f}"
    return f"{figure}, {line.tokens_per_second:,.0f} tokens/s"


@contextmanager
def _noting_sigterm() -> Iterator[Callable[[], bool]]:
    asked = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield asked.is_set
        return
    before = signal.signal(signal.SIGTERM, lambda number, frame: asked.set())
    try:
        yield asked.is_set
    finally:
        signal.signal(signal.SIGTERM, before)
