"""A training run, from finding where it stands to its final model. It reads nothing but a published dataset."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from transformers import PreTrainedModel

from goldline.errors import InputError
from goldline.locations.checked import atomic_folder
from goldline.locations.protocol import LockHeldError, RenewLock
from goldline.progress import SILENT, Progress
from goldline.schemas.run import RunRecord, StepMetrics
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.store.layout import RUNS
from goldline.store.runs import LOCK_FILE, MODEL, Run, runs_in
from goldline.training import checkpoints
from goldline.training.checkpoints import Checkpoint
from goldline.training.devices import (
    describe_device,
    exclusive_use_of_torch,
    explain_out_of_memory,
    has_bfloat16,
    settle_cpu,
)
from goldline.training.distributed import Distributed, init_distributed
from goldline.training.logs import send_logs
from goldline.training.models import lora as adapters
from goldline.training.models.loading import save_model, starting_model
from goldline.training.objectives.calibration import calibrate
from goldline.training.objectives.decide import Decide
from goldline.training.objectives.grpo import Grpo
from goldline.training.objectives.pretrain import Pretrain
from goldline.training.objectives.protocol import Objective
from goldline.training.objectives.sdpo import Sdpo
from goldline.training.objectives.sft import Sft
from goldline.training.steps import make_optimizer
from goldline.training.trainer import Trainer

OBJECTIVES: dict[str | None, Callable[[PreTrainedModel, Dataset, TrainSettings, Distributed, Progress], Objective]] = {
    "sft": Sft,
    "pretrain": Pretrain,
    "grpo": Grpo,
    "sdpo": Sdpo,
    "decide": Decide,
}
FINISHES: dict[str | None, Callable[[PreTrainedModel, Dataset, TrainSettings, Progress], None]] = {"decide": calibrate}
"""What some do to the trained model before it is saved."""


def train(
    dataset: Dataset,
    settings: TrainSettings,
    progress: Progress = SILENT,
    resume_from: Run | None = None,
    *,
    on_step: Callable[[StepMetrics], None] | None = None,
) -> Run:
    """Train, or go on from the run's last checkpoint. `resume_from` is a run that may have seen other data."""
    settings = settings.for_data(dataset.manifest.kind, dataset.manifest.layout)
    if not dataset.manifest.rows["train"]:
        raise InputError(f"{dataset.address} has no train rows. Add a source that isn't pinned to a held-out split.")
    with exclusive_use_of_torch(progress), init_distributed(settings.device) as distributed:
        settle_cpu()
        progress = progress if distributed.is_main else SILENT
        if (leaders := distributed.broadcast(lambda: dataset.version)) != dataset.version:
            raise InputError(f"This machine has {dataset.address}, and the first has version {leaders}. Copy that one.")
        origin = distributed.broadcast(
            lambda: _origin(resume_from, dataset, settings, progress) if resume_from else None
        )
        return _run(dataset, settings, origin, distributed, progress, on_step)


def _run(
    dataset: Dataset,
    settings: TrainSettings,
    origin: Checkpoint | None,
    distributed: Distributed,
    progress: Progress,
    on_step: Callable[[StepMetrics], None] | None,
) -> Run:
    run = Run(
        dataset.home.location
        / RUNS
        / distributed.broadcast(lambda: Run.of(dataset, settings, origin.digest if origin else None).name)
    )
    if distributed.broadcast(lambda: run.finished):
        progress.log(f"{run} is trained already.")
        return run
    if settings.sft_first:
        first = _run(dataset, settings.first_stage(), None, distributed, progress, on_step)
        progress.log(f"Starting {settings.objective} from {distributed.broadcast(lambda: first.name)}.")
    lower = "train.micro_batch_tokens` or `train.context`, or set `train.activation_checkpointing"
    with (
        _alone_in(run, progress) if distributed.is_main else nullcontext(lambda: True) as renew,
        explain_out_of_memory(lower),
    ):
        _sit(run, origin, dataset, settings, distributed, progress, renew, on_step)
    return run


def _sit(
    run: Run,
    origin: Checkpoint | None,
    dataset: Dataset,
    settings: TrainSettings,
    distributed: Distributed,
    progress: Progress,
    renew: RenewLock,
    on_step: Callable[[StepMetrics], None] | None,
) -> None:
    checkpoint = distributed.broadcast(lambda: _own_checkpoint(run, dataset, progress) or origin)
    was = distributed.broadcast(lambda: checkpoint and checkpoint.record)
    frozen_in_half = settings.lora and has_bfloat16(distributed.device)
    dtype = torch.bfloat16 if frozen_in_half else torch.float32
    start = starting_model(settings, dataset, was.model_commit if was else None, progress, dtype)
    model, handle = start.model, _prepare(start.model, settings, distributed)
    trained = sum(weights.numel() for weights in model.parameters() if weights.requires_grad)
    devices = f"{distributed.size} × " * (distributed.size > 1) + describe_device(distributed.device)
    record = RunRecord(dataset.name, dataset.version, settings, start.commit, trained, devices)
    objective = OBJECTIVES[settings.objective](model, dataset, settings, distributed, progress)
    optimizer = make_optimizer(model.parameters(), settings)
    if checkpoint and was:
        checkpoints.restore(distributed.broadcast(checkpoint.read), checkpoint.location, model, optimizer)
        other = f"{was.dataset}@{was.dataset_version} step {was.steps_done}"
        came_from = other if checkpoint == origin else was.resumed_from
        counts = {name: getattr(was, name) for name in ("steps_done", "seconds", "tokens", "validation_loss")}
        record = replace(record, **counts, resumed_from=came_from)
        progress.log(f"Resuming from step {was.steps_done:,} of {settings.steps:,}.")
    elif distributed.is_main:
        _mention_other_data(run, dataset, settings, progress)
    if distributed.is_main:
        run.save_record(record)
    sitting = Trainer(run, record, model, objective, optimizer, distributed, progress, renew, on_step)
    sitting.train()
    if distributed.is_main:
        if finish := FINISHES.get(settings.objective):
            finish(model, dataset, settings, progress)
        renew()
        send_logs(run)
        _finish(run, sitting.record, dataset, model, handle)


def _own_checkpoint(run: Run, dataset: Dataset, progress: Progress) -> Checkpoint | None:
    own = checkpoints.latest(run, progress)
    if own and own.record.dataset_version != dataset.version:
        raise InputError(
            f"{own.location} was trained on version {own.record.dataset_version}, not {dataset.version}. "
            "Move it back to its own run, and name that run with --resume-from."
        )
    return own


def _prepare(model: PreTrainedModel, settings: TrainSettings, distributed: Distributed) -> Any:
    """Put the model on its device, as it is to be trained. Returns the handle on its adapters, if it has any."""
    adapters.check_installed(settings.lora)
    if settings.lora and settings.lora.nf4:
        adapters.to_nf4(model, distributed.device, model.dtype)
    handle = settings.lora and adapters.add_adapters(model, settings.lora, settings.seed)
    torch.nn.Module.to(model, distributed.device)
    if settings.activation_checkpointing:
        if not model.supports_gradient_checkpointing:
            raise InputError("This model has no activation checkpointing. Remove `train.activation_checkpointing`.")
        model.gradient_checkpointing_enable({"use_reentrant": False})
    return handle


def _finish(run: Run, record: RunRecord, dataset: Dataset, model: PreTrainedModel, handle: Any) -> None:
    if lora := record.settings.lora:
        with atomic_folder(run.location / "adapter") as folder:
            handle.save_pretrained(folder, save_embedding_layers=False)
        model = adapters.merged(starting_model(record.settings, dataset, record.model_commit).model, model, lora)
    with atomic_folder(run.location / MODEL) as folder:
        save_model(model, dataset, folder)
    run.save_record(replace(record, finished=True))


def _origin(other: Run, dataset: Dataset, settings: TrainSettings, progress: Progress) -> Checkpoint:
    checkpoint = checkpoints.latest(other, progress)
    if checkpoint is None:
        raise InputError(f"{other} has no whole checkpoint to go on from. Name another run.")
    if other.dataset().tokenizer_files() != dataset.tokenizer_files():
        raise InputError(f"{other} was trained with another tokenizer than {dataset.address} has. Train anew.")
    if settings.sft_first and checkpoint.record.dataset_version != dataset.version:
        raise InputError(
            f"{other} began from an sft run on other data. Name that run as `train.model`, and remove `sft_first`."
        )
    if (done := checkpoint.record.steps_done) >= settings.steps:
        raise InputError(f"{other} has done {done:,} steps already. Set `train.steps` above that.")
    return checkpoint


def _mention_other_data(run: Run, dataset: Dataset, settings: TrainSettings, progress: Progress) -> None:
    for other in runs_in(dataset.home):
        was = other.record
        if (
            other != run
            and was.steps_done
            and not was.finished
            and was.settings.result_settings() == settings.result_settings()
        ):
            progress.log(
                f"{other} stopped on version {was.dataset_version}, so this run on {dataset.version} starts "
                "anew. To go on from it with the new data, name it with --resume-from."
            )


@contextmanager
def _alone_in(run: Run, progress: Progress) -> Iterator[RenewLock]:
    if run.location.remote and run.in_training:
        progress.log(f"{run} was in training a moment ago. Waiting to see whether it still is.")
    with ExitStack() as holding:
        try:
            renew = holding.enter_context((run.location / LOCK_FILE).lock())
        except LockHeldError:
            raise InputError(f"{run}: another process is training this run. Wait for it, or stop it.") from None
        run.path.mkdir(parents=True, exist_ok=True)
        for left_by_a_kill in (*run.path.glob(".*.draft"), *run.checkpoints.glob(".*.draft")):
            shutil.rmtree(left_by_a_kill, ignore_errors=True)
        yield renew
