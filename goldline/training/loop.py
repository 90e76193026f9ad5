"""Train a model on a published dataset, from finding the run's folder to saving its final model.

`train` is the entry point, and the functions below it are in the order in which they are called. With several processes
each runs all of this, but only the main one writes the run's folder, apart from the shards of a checkpoint.
"""

import gc
import pkgutil
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

from transformers import PreTrainedModel

from goldline.errors import InputError
from goldline.lineage.history import Lineage, start_lineage
from goldline.lineage.seen import SeenRows, find_seen_rows
from goldline.lineage.unseen import without_rows
from goldline.locations.checked import atomic_folder
from goldline.locations.disk import Disk
from goldline.locations.protocol import LockHeldError, RenewLock
from goldline.progress import SILENT, Progress
from goldline.schemas.run import RunRecord, StepMetrics
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.store.layout import RUNS_FOLDER
from goldline.store.parents import find_parent, get_original_commit
from goldline.store.runs import ADAPTER_FOLDER, LOCK_FILE, MODEL_FOLDER, Run
from goldline.training import devices, resume
from goldline.training.checkpoints.folders import Checkpoint
from goldline.training.checkpoints.tensors import restore
from goldline.training.distributed import Distributed, get_rank, init_distributed
from goldline.training.fast_paths.sizing import size_micro_batches
from goldline.training.logs import upload_logs
from goldline.training.models import lora
from goldline.training.models.loading import load_starting_model
from goldline.training.models.saving import save_model
from goldline.training.objectives.protocol import Objective
from goldline.training.optimizers import make_optimizer
from goldline.training.parallel import launch, sharding, strategy
from goldline.training.preparation import prepare_model
from goldline.training.reporting.card import write_card
from goldline.training.reporting.trackers import check_trackers
from goldline.training.trainer import Trainer


def train(
    dataset: Dataset,
    settings: TrainSettings,
    progress: Progress = SILENT,
    resume_from: Run | None = None,
    *,
    on_step: Callable[[StepMetrics], None] | None = None,
) -> Run:
    """Train a model and return its run. A run that was stopped resumes, and a finished one is returned as it is.

    `resume_from` is another run, possibly on other data, whose last checkpoint this run continues from.

    `on_step` is called on the main process with the metrics of each step that this call trains. With `sft_first`, it
    gets that stage's steps first, and the step number then starts again from 1.

    With `settings.processes`, the training runs in new processes, and `progress` and `on_step` are still called in
    this one. If another thread of this process is training, this waits for it to finish.
    """
    settings = settings.resolve_for_dataset(dataset.manifest.kind, dataset.manifest.layout)
    if not dataset.manifest.rows["train"]:
        raise InputError(f"{dataset.address} has no train rows. Add a source that isn't pinned to a held-out split.")
    if settings.objective_spec.check_dataset:
        pkgutil.resolve_name(settings.objective_spec.check_dataset)(dataset)
    strategy.check_settings(settings)
    if get_rank() == 0:
        check_trackers(settings)

    if launch.should_launch(settings, progress) and (resume_from or not Run.of(dataset, settings).finished):
        with devices.exclusive_use_of_torch(progress):
            return launch.launch(dataset, settings, progress, resume_from, on_step)

    with devices.exclusive_use_of_torch(progress), init_distributed(settings.device) as distributed:
        devices.make_cpu_deterministic()
        if not distributed.is_main:
            progress = SILENT
        _check_same_dataset_version(dataset, distributed)
        other_checkpoint = None
        if resume_from:
            other_checkpoint = resume.find_resume_from_checkpoint(resume_from, dataset, settings, distributed, progress)
        return _train_unless_finished(dataset, settings, other_checkpoint, distributed, progress, on_step)


def _check_same_dataset_version(dataset: Dataset, distributed: Distributed) -> None:
    main_version = distributed.broadcast(lambda: dataset.version)
    if main_version != dataset.version:
        raise InputError(
            f"This machine has {dataset.address}, but the machine with rank 0 has version {main_version}. "
            "Copy that version here."
        )


def _train_unless_finished(
    dataset: Dataset,
    settings: TrainSettings,
    other_checkpoint: Checkpoint | None,
    distributed: Distributed,
    progress: Progress,
    on_step: Callable[[StepMetrics], None] | None,
) -> Run:
    """Find the run for these settings and, unless it is finished, lock it and train it.

    `other_checkpoint` is the last checkpoint of the run that `resume_from` names, if it names one.
    """
    run_name = distributed.broadcast(
        lambda: Run.of(dataset, settings, other_checkpoint.digest if other_checkpoint else None).name
    )
    run = Run(dataset.home.location / RUNS_FOLDER / run_name)
    if distributed.broadcast(lambda: run.finished):
        progress.log(f"{run} is trained already.")
        return run

    if settings.sft_first:
        # The first stage is a run of its own. `starting_model` later finds its final model from the settings.
        sft_run = _train_unless_finished(dataset, settings.first_stage(), None, distributed, progress, on_step)
        progress.log(f"Starting {settings.objective} from {sft_run.name}.")
        gc.collect()  # A sharded model refers to itself, so it would keep its share of the GPU.

    other_remedies = " or `train.context`, or set `train.activation_checkpointing`"
    with (
        _lock_run(run, distributed, progress) as renew_lock,
        devices.explain_out_of_memory("train.micro_batch_tokens", other_remedies),
    ):
        _train_run(run, dataset, settings, other_checkpoint, distributed, progress, on_step, renew_lock)
    return run


@contextmanager
def _lock_run(run: Run, distributed: Distributed, progress: Progress) -> Iterator[RenewLock]:
    """Keep other trainings out of the run's folder, and yield the function that renews the lock."""
    if not distributed.is_main:
        yield lambda: True
        return
    if run.location.remote and run.in_training:
        progress.log(f"{run} is locked by another training. Waiting to see whether that one is still running.")
    with ExitStack() as stack:
        stack.callback(_remove_if_empty, run)
        try:
            renew_lock = stack.enter_context((run.location / LOCK_FILE).lock())
        except LockHeldError:
            raise InputError(f"{run}: another process is training this run. Wait for it, or stop it.") from None
        run.path.mkdir(parents=True, exist_ok=True)
        # A process that was killed while it was saving leaves half-written folders behind.
        for draft in (*run.path.glob(".*.draft"), *run.checkpoints.glob(".*.draft")):
            shutil.rmtree(draft, ignore_errors=True)
        yield renew_lock


def _remove_if_empty(run: Run) -> None:
    """Remove the run's folder if it has no file, as when the model failed to load. Call this after unlocking it."""
    if not Disk(run.path).list_files():
        for folder in ((run.path / LOCK_FILE).parent, run.path):
            with suppress(OSError):  # A bucket's lock has no local folder, and another training may have just begun.
                folder.rmdir()


def _train_run(
    run: Run,
    dataset: Dataset,
    settings: TrainSettings,
    other_checkpoint: Checkpoint | None,
    distributed: Distributed,
    progress: Progress,
    on_step: Callable[[StepMetrics], None] | None,
    renew_lock: RenewLock,
) -> None:
    """Load the model, restore the last checkpoint if there is one, train the remaining steps, and save the model."""
    checkpoint = resume.find_own_checkpoint(run, dataset, distributed, progress) or other_checkpoint
    saved_record = distributed.broadcast(lambda: checkpoint.record if checkpoint else None)
    resumed_run = other_checkpoint.run if other_checkpoint else None
    parent_name = distributed.broadcast(
        lambda: found.name if (found := find_parent(run, dataset, settings, resumed_run, progress)) else None
    )
    parent = Run(run.location.parent / parent_name) if parent_name else None

    prepared = prepare_model(run, dataset, settings, checkpoint, parent, distributed, progress)
    model = prepared.model

    lineage = start_lineage(run, dataset, settings, resumed_run, parent) if distributed.is_main else Lineage()
    seen = distributed.broadcast(lambda: _find_seen_validation_rows(lineage, dataset, progress))

    optimizer = make_optimizer(model, settings)
    record = RunRecord(
        dataset=dataset.name,
        dataset_version=dataset.version,
        settings=settings,
        model_commit=prepared.commit,
        parameters=sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad),
        device=distributed.describe(),
        lineage=lineage.names,
        validation_seen=seen.count,
        continued_from=parent_name,
        original_commit=get_original_commit(parent.record) if parent else None,
        started_at=distributed.broadcast(lambda: run.record.started_at if run.started else time.time()),
    )

    with without_rows(dataset, seen.flags) as unseen:
        # The objective is made before the checkpoint is restored, because it may keep a copy of the starting weights.
        sized_settings = size_micro_batches(model, dataset, settings, distributed, progress)
        objective = make_objective(model, unseen, sized_settings, distributed, progress)
        if checkpoint and saved_record:
            restore(checkpoint, model, optimizer, distributed)
            record = resume.carry_over_progress(record, saved_record, from_other_run=checkpoint == other_checkpoint)
            progress.log(f"Resuming from step {record.steps_done:,} of {settings.steps:,}.")
        elif distributed.is_main:
            resume.mention_runs_on_other_versions(run, dataset, settings, progress)
        if distributed.is_main:
            run.remove_evaluations()  # If there are any, they are of a final model that has since been removed.
            run.save_record(record)
        distributed.barrier()

        trainer = Trainer(run, record, model, objective, optimizer, distributed, progress, renew_lock, on_step)
        trainer.train()
        if distributed.is_main and settings.objective_spec.before_save:
            before_save = pkgutil.resolve_name(settings.objective_spec.before_save)
            before_save(model, unseen, settings, progress)

    model = sharding.gather_on_main(model)
    if distributed.is_main:
        renew_lock()
        upload_logs(run)
        _save_final_model(run, trainer.record, lineage, dataset, model, prepared.peft_model)


def _find_seen_validation_rows(lineage: Lineage, dataset: Dataset, progress: Progress) -> SeenRows:
    """Find the validation rows that the starting weights were trained on, and warn of them."""
    seen = find_seen_rows(lineage.without(dataset.version), dataset, "validation", ["validation"])
    row_count = dataset.manifest.rows["validation"]
    if seen.count:
        outcome = "so there is no validation loss" if seen.count == row_count else "so validation leaves them out"
        progress.warn(f"The model has seen {seen.count:,} of the {row_count:,} validation rows in training, {outcome}.")
    for gap in seen.gaps:
        progress.warn(f"The validation loss and the scores may include rows that the model has seen. {gap}")
    return seen


def make_objective(
    model: PreTrainedModel, dataset: Dataset, settings: TrainSettings, distributed: Distributed, progress: Progress
) -> Objective:
    """Construct the class that is registered for `settings.objective` in `schemas.objectives.OBJECTIVES`."""
    objective_class = pkgutil.resolve_name(settings.objective_spec.implementation)
    objective: Objective = objective_class(model, dataset, settings, distributed, progress)
    return objective


def _save_final_model(
    run: Run, record: RunRecord, lineage: Lineage, dataset: Dataset, model: PreTrainedModel, peft_model: Any
) -> None:
    """Save the model and mark the run finished. LoRA adapters are saved alone, and also merged into the model."""
    if record.settings.lora:
        with atomic_folder(run.location / ADAPTER_FOLDER) as folder:
            # With FSDP, peft's wrapper holds the shards, and `model` the gathered weights.
            weights = model.state_dict(prefix="base_model.model.")
            peft_model.save_pretrained(folder, save_embedding_layers=False, state_dict=weights)
        base_model = load_starting_model(record.settings, dataset, record.model_commit, parent=run.parent).model
        model = lora.merge_adapters(base_model, model, record.settings.lora)
    with atomic_folder(run.location / MODEL_FOLDER) as folder:
        save_model(model, dataset, folder)
        lineage.save(Disk(folder))
    write_card(run, record, lineage)
    run.save_record(replace(record, finished=True))
