"""The training loop itself: take steps, log their metrics, and save checkpoints."""

import math
import signal
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.nn.parallel import DistributedDataParallel

from goldline.errors import InputError
from goldline.locations.protocol import RenewLock
from goldline.progress import Progress
from goldline.schemas.run import RunRecord, StepMetrics
from goldline.store.runs import Run
from goldline.training import steps
from goldline.training.checkpoints.tensors import get_trainable_parameters
from goldline.training.checkpoints.writer import CheckpointWriter
from goldline.training.distributed import Distributed
from goldline.training.fast_paths.out_of_memory import Accumulator
from goldline.training.logs import RunLogger, open_run_logger
from goldline.training.objectives.protocol import Batch, Objective
from goldline.training.parallel.sharding import to_local, to_whole
from goldline.training.parallel.strategy import wrap_loss
from goldline.training.signals import on_sigterm

GPU_STEPS_PER_SYNC = 10
"""Reading a metric makes the CPU wait for the GPU, so on CUDA metrics are read only once in this many steps."""


@dataclass(frozen=True)
class _PendingStep:
    """A step that has been taken, but whose metrics are still on the device."""

    step: int
    metrics: dict[str, torch.Tensor]
    batch: Batch
    """The step's batch without its arrays, for its token count and for what it adds to the logs."""
    loader_seconds: float


class Trainer:
    """Trains a model from step `record.steps_done + 1` to the last step, keeping `record` up to date."""

    def __init__(
        self,
        run: Run,
        record: RunRecord,
        model: torch.nn.Module,
        objective: Objective,
        optimizer: torch.optim.Optimizer,
        distributed: Distributed,
        progress: Progress,
        renew_lock: RenewLock,
        on_step: Callable[[StepMetrics], None] | None = None,
    ) -> None:
        self.run = run
        self.record = record
        self.settings = record.settings
        self.model = model
        self.objective = objective
        self.optimizer = optimizer
        self.distributed = distributed
        self.progress = progress
        self.on_step = on_step
        self.accumulator = Accumulator(distributed, progress)
        self.loss_module = wrap_loss(objective.loss_module, model, distributed).train()
        self.checkpoints = CheckpointWriter(run, distributed, progress, renew_lock)

    def train(self) -> None:
        """Take the remaining steps. On SIGTERM, save a checkpoint and exit with status 143."""
        steps_done, last_step = self.record.steps_done, self.settings.steps
        batches = steps.prefetch(self.objective.batches(steps_done), self.distributed.device, self.objective.on_policy)
        logging = open_run_logger(self.run, steps_done, self.progress) if self.distributed.is_main else nullcontext()
        sigterm = threading.Event()
        with (
            logging as logger,
            self.checkpoints,
            self.progress.bar("train", last_step - steps_done) as advance,
            on_sigterm(sigterm.set),
        ):
            self.distributed.barrier()  # The main process may have had logs to download.
            pending: list[_PendingStep] = []
            pending_since = time.perf_counter()
            for step in range(steps_done + 1, last_step + 1):
                load_started = time.perf_counter()
                batch = next(batches)
                loader_seconds = time.perf_counter() - load_started

                device_metrics = self.train_step(step, batch)
                pending.append(
                    _PendingStep(step, device_metrics, replace(batch.batch, micro_batches=[]), loader_seconds)
                )

                checkpoint_due = step % self.settings.checkpoint_every == 0 or step == last_step
                if not checkpoint_due and not self._should_sync(len(pending), sigterm.is_set()):
                    continue

                metrics, stopping = self._sync_metrics(pending, pending_since, sigterm.is_set())
                if checkpoint_due:
                    metrics[-1] = replace(metrics[-1], validation_loss=self._validate())
                if logger:
                    self._report(logger, metrics, pending)
                if checkpoint_due or stopping:
                    self._save_checkpoint(metrics[-1].validation_loss)
                if stopping:
                    outcome = "Saved" if self.checkpoints.wait() else "Could not save"
                    self.progress.log(f"{outcome} step {step:,} and stopped. Run again to resume.")
                    raise SystemExit(128 + signal.SIGTERM)
                advance(len(metrics), _format_status(metrics[-1]))
                pending = []
                pending_since = time.perf_counter()

    def train_step(self, step: int, batch: steps.TensorBatch) -> dict[str, torch.Tensor]:
        """Run the forward and backward passes on one batch, and update the weights.

        Returns this rank's share of each metric, so summing over the ranks gives the step's value. The metrics stay
        on the device, and nothing here waits for it. If the batch is used for several updates, they are the last's.
        """
        self._seed_dropout(step)
        for group in self.optimizer.param_groups:
            group["lr"] = steps.learning_rate(step, self.settings)
        parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        for _ in range(batch.batch.updates):
            metrics = self.accumulator.accumulate(self.loss_module, batch)
            gradient_norm = torch.nn.utils.clip_grad_norm_(parameters, self.settings.gradient_clip)
            self.optimizer.step()
            self.optimizer.zero_grad()
        return metrics | {"gradient_norm": to_whole(gradient_norm) / self.distributed.size}

    def _seed_dropout(self, step: int) -> None:
        """Seed torch from the step number, so that a checkpoint needs to store no random state."""
        seed = int(np.random.default_rng([self.settings.seed, step, 1 + self.distributed.rank]).integers(2**63))
        if self.distributed.device.type == "cpu":
            torch.default_generator.manual_seed(seed)
        else:
            torch.manual_seed(seed)

    def _should_sync(self, pending_count: int, got_sigterm: bool) -> bool:
        """Return whether to read the pending steps' metrics now."""
        if self.distributed.device.type != "cuda" or pending_count >= GPU_STEPS_PER_SYNC:
            return True
        # All ranks must sync at the same steps, so one that gets SIGTERM can sync early only if it is the only rank.
        return got_sigterm and self.distributed.size == 1

    def _sync_metrics(
        self, pending: list[_PendingStep], pending_since: float, got_sigterm: bool
    ) -> tuple[list[StepMetrics], bool]:
        """Sum the pending steps' metrics over all ranks, and add the steps to `record`.

        Returns the metrics of each step, and whether any rank got SIGTERM. One all-reduce carries both.
        """
        tensors = [tensor.float() for pending_step in pending for tensor in pending_step.metrics.values()]
        sigterm_flag = torch.full_like(tensors[0], got_sigterm)
        *totals, sigterm_count = self.distributed.all_reduce(torch.stack([*tensors, sigterm_flag])).tolist()
        seconds = time.perf_counter() - pending_since
        tokens = sum(pending_step.batch.token_count for pending_step in pending)

        remaining_totals = iter(totals)
        metrics = []
        for pending_step in pending:
            values = {name: next(remaining_totals) for name in pending_step.metrics} | dict(pending_step.batch.metrics)
            loss = values.pop("loss")
            gradient_norm = values.pop("gradient_norm")
            if not math.isfinite(loss + gradient_norm):
                raise self._not_finite_error(pending_step.step)
            metrics.append(
                StepMetrics(
                    step=pending_step.step,
                    loss=loss,
                    learning_rate=steps.learning_rate(pending_step.step, self.settings),
                    tokens_per_second=tokens / seconds,
                    gradient_norm=gradient_norm,
                    objective=values,
                    loader_seconds=pending_step.loader_seconds,
                )
            )
        self.record = replace(
            self.record,
            steps_done=pending[-1].step,
            seconds=self.record.seconds + seconds,
            tokens=self.record.tokens + tokens,
        )
        return metrics, sigterm_count > 0

    @torch.no_grad()
    def _validate(self) -> float | None:
        """Return the validation loss, or the figure that the objective gives instead, or None if it has neither."""
        validation = self.objective.validation()
        if not isinstance(validation, Batch):
            return validation
        batch = steps.to_tensors(validation, self.distributed.device)
        # DDP's wrapper exchanges only gradients, but FSDP's also gathers the weights.
        is_ddp = isinstance(self.loss_module, DistributedDataParallel)
        loss_module = (self.objective.loss_module if is_ddp else self.loss_module).eval()
        with torch.compiler.set_stance("force_eager"):  # Compiling for a few passes would cost more than it saves.
            local_loss = self.accumulator.accumulate(loss_module, batch)["loss"]
        loss_module.train()
        loss = float(self.distributed.all_reduce(local_loss))
        if not math.isfinite(loss):
            raise self._not_finite_error(self.record.steps_done)
        return loss

    def _report(self, logger: RunLogger, metrics: list[StepMetrics], pending: list[_PendingStep]) -> None:
        """Write each step to the run's logs, and pass it to the `on_step` callback."""
        for step_metrics, pending_step in zip(metrics, pending, strict=True):
            logger.log_step(step_metrics, pending_step.batch.rollouts)
            if self.on_step:
                self.on_step(step_metrics)

    def _save_checkpoint(self, validation_loss: float | None) -> None:
        self.record = replace(self.record, validation_loss=validation_loss)
        is_finite = all(to_local(weight).isfinite().all() for weight in get_trainable_parameters(self.model).values())
        if not all(self.distributed.all_gather([is_finite])):
            raise self._not_finite_error(self.record.steps_done)
        self.checkpoints.save(self.record, self.model, self.optimizer)

    def _not_finite_error(self, step: int) -> InputError:
        return InputError(
            f"At step {step:,} the loss, its gradient or a weight is not finite. The earlier checkpoints in "
            f"{self.run} are unchanged. Lower `train.learning_rate`."
        )


def _format_status(metrics: StepMetrics) -> str:
    """Return the text beside the progress bar: the reward, or else the loss and any margin, and the speed."""
    speed = f"{metrics.tokens_per_second:,.0f} tokens/s"
    if "reward" in metrics.objective:
        return f"reward {metrics.objective['reward']:.2f}, {speed}"
    if "margin" in metrics.objective:
        return f"loss {metrics.loss:.3f}, margin {metrics.objective['margin']:.3f}, {speed}"
    return f"loss {metrics.loss:.3f}, {speed}"
