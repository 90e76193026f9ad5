"""The training loop. It reads nothing but a published dataset."""

import fcntl
import math
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from transformers import PreTrainedModel

from goldline.errors import InputError
from goldline.progress import SILENT, Progress
from goldline.schemas.manifest import STREAM
from goldline.schemas.run import RunRecord, StepMetrics
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.store.files import write_text
from goldline.store.loader import Loader
from goldline.store.runs import Run, runs_in
from goldline.training import checkpoints, sft
from goldline.training.checkpoints import Checkpoint
from goldline.training.devices import choose_device, describe, usual_pass_tokens, within_memory
from goldline.training.models import save_model, starting_model

WARM_UP_SHARE = 0.05
LAST_RATE_SHARE = 0.1
GRADIENT_CLIP = 1.0
VALIDATION_ROWS = 64


def train(
    dataset: Dataset, settings: TrainSettings, progress: Progress = SILENT, resume_from: Run | None = None
) -> Run:
    """Train, or go on from the run's last checkpoint. `resume_from` is a run that may have seen other data."""
    if dataset.manifest.layout == STREAM:
        raise InputError(
            f"{dataset.address} is a stream of text, and `sft` needs examples. Use its loader, or export it."
        )
    if not dataset.manifest.rows["train"]:
        raise InputError(f"{dataset.address} has no train rows. Add a source that isn't pinned to a held-out split.")
    origin = _origin(resume_from, dataset, settings, progress) if resume_from else None
    run = Run.of(dataset, settings, origin.digest if origin else None)
    if run.finished:
        progress.say(f"{run.path} is trained already.")
        return run
    device = choose_device(settings.device)
    with _alone_in(run):
        own = checkpoints.latest(run, progress)
        if own and own.record.dataset_version != dataset.version:
            raise InputError(
                f"{own.path} was trained on version {own.record.dataset_version}, not {dataset.version}. "
                "Move it back to its own run, and name that run with --resume-from."
            )
        checkpoint = own or origin
        start = starting_model(settings, dataset, checkpoint.record.model_commit if checkpoint else None)
        parameters = sum(weights.numel() for weights in start.model.parameters())
        record = RunRecord(dataset.name, dataset.version, settings, start.commit, parameters, describe(device))
        with within_memory("train.micro_batch_tokens"):
            model = start.model.to(device)
            optimizer = _optimizer(model, settings)
            if checkpoint:
                checkpoint.restore(model, optimizer)
                was = checkpoint.record
                came_from = was.resumed_from if own else f"{was.dataset}@{was.dataset_version} step {was.steps_done}"
                record = replace(
                    record, steps_done=was.steps_done, seconds=was.seconds, tokens=was.tokens, resumed_from=came_from
                )
                progress.say(f"Resuming from step {was.steps_done:,} of {settings.steps:,}.")
            else:
                _mention_other_data(run, dataset, settings, progress)
            write_text(run.record_path, record.to_json())
            record = _take_steps(run, record, dataset, model, optimizer, progress)
        with checkpoints.whole_folder(run.model) as folder:
            save_model(model, dataset, folder)
        write_text(run.record_path, replace(record, finished=True).to_json())
    return run


def learning_rate(step: int, settings: TrainSettings) -> float:
    """A linear rise, then half a cosine down to a tenth. `step` counts from 1."""
    warm = max(1, round(WARM_UP_SHARE * settings.steps))
    if step <= warm:
        return settings.peak_learning_rate * step / warm
    fall = (1 + math.cos(math.pi * (step - warm) / (settings.steps - warm))) / 2
    return settings.peak_learning_rate * (LAST_RATE_SHARE + (1 - LAST_RATE_SHARE) * fall)


def _take_steps(
    run: Run,
    record: RunRecord,
    dataset: Dataset,
    model: PreTrainedModel,
    optimizer: torch.optim.Optimizer,
    progress: Progress,
) -> RunRecord:
    settings, done = record.settings, record.steps_done
    pad_id = dataset.manifest.tokenizer.pad_id
    loader = Loader(dataset.examples("train"), pad_id, settings.batch_size, settings.seed, True, settings.steps, done)
    most_tokens = settings.micro_batch_tokens or usual_pass_tokens(model.device)
    write_text(run.metrics_path, "".join(line.to_json() for line in run.metrics() if line.step <= done))
    model.train()
    with run.metrics_path.open("a", buffering=1) as log, progress.bar("train", settings.steps - done) as advance:
        for step, rows in zip(range(done + 1, settings.steps + 1), loader.row_numbers(), strict=False):
            began, rate = time.perf_counter(), learning_rate(step, settings)
            _seed(model.device, settings.seed, step)
            for group in optimizer.param_groups:
                group["lr"] = rate
            loss = sft.mean_loss(model, loader, rows, most_tokens)
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), GRADIENT_CLIP)
            optimizer.step()
            optimizer.zero_grad()
            mean, gradient = torch.stack([loss, norm]).tolist()
            if not math.isfinite(mean + gradient):
                raise InputError(
                    f"At step {step:,} the loss or its gradient is not finite. Lower `train.learning_rate`."
                )
            tokens, seconds = int(loader.examples.lengths[rows].sum()), time.perf_counter() - began
            record = replace(record, steps_done=step, seconds=record.seconds + seconds, tokens=record.tokens + tokens)
            saves = step % settings.checkpoint_every == 0 or step == settings.steps
            held_out = _validation_loss(model, dataset, most_tokens) if saves else None
            log.write(StepMetrics(step, mean, rate, tokens / seconds, gradient, held_out).to_json())
            if saves:
                checkpoints.save(run, record, model, optimizer)
                write_text(run.record_path, record.to_json())
            advance(status=f"loss {mean:.3f}, {record.tokens_per_second:,.0f} tokens/s")
    return record


def _seed(device: torch.device, seed: int, step: int) -> None:
    """Dropout depends on the step alone, so a checkpoint needs no random state."""
    number = int(np.random.default_rng([seed, step, 1]).integers(2**63))
    if device.type == "cpu":
        torch.default_generator.manual_seed(number)
    else:
        torch.manual_seed(number)


def _optimizer(model: PreTrainedModel, settings: TrainSettings) -> torch.optim.Optimizer:
    matrices = [weights for weights in model.parameters() if weights.ndim > 1]
    others = [weights for weights in model.parameters() if weights.ndim <= 1]
    groups = [{"params": matrices, "weight_decay": settings.weight_decay}, {"params": others, "weight_decay": 0.0}]
    return torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)


@torch.no_grad()
def _validation_loss(model: PreTrainedModel, dataset: Dataset, most_tokens: int) -> float | None:
    """On a fixed sample. A held-out row may be longer than the context, and is then left out of this figure."""
    loader = Loader(dataset.examples("validation"), dataset.manifest.tokenizer.pad_id)
    fitting = np.flatnonzero(loader.examples.lengths <= dataset.manifest.tokenizer.context)
    if not len(fitting):
        return None
    model.eval()
    loss = sft.mean_loss(model, loader, np.random.default_rng(0).permutation(fitting)[:VALIDATION_ROWS], most_tokens)
    model.train()
    return float(loss)


def _origin(other: Run, dataset: Dataset, settings: TrainSettings, progress: Progress) -> Checkpoint:
    checkpoint = checkpoints.latest(other, progress)
    if checkpoint is None:
        raise InputError(f"{other.path} has no whole checkpoint to go on from. Name another run.")
    if other.dataset().tokenizer_files() != dataset.tokenizer_files():
        raise InputError(f"{other.path} was trained with another tokenizer than {dataset.address} has. Train anew.")
    if (done := checkpoint.record.steps_done) >= settings.steps:
        raise InputError(f"{other.path} has done {done:,} steps already. Set `train.steps` above that.")
    return checkpoint


def _mention_other_data(run: Run, dataset: Dataset, settings: TrainSettings, progress: Progress) -> None:
    for other in runs_in(dataset.runs):
        was = other.record
        if other != run and was.steps_done and not was.finished and was.settings.shaping() == settings.shaping():
            progress.say(
                f"{other.path} stopped on version {was.dataset_version}, so this run on {dataset.version} starts "
                "anew. To go on from it with the new data, name it with --resume-from."
            )


@contextmanager
def _alone_in(run: Run) -> Iterator[None]:
    run.path.mkdir(parents=True, exist_ok=True)
    with (run.path / ".lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{run.path}: another process is training this run. Wait for it, or stop it.") from None
        for left_by_a_kill in (*run.path.glob(".*.draft"), *run.checkpoints.glob(".*.draft")):
            shutil.rmtree(left_by_a_kill, ignore_errors=True)
        yield
