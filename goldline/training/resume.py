"""Choose the checkpoint that a training continues from, and check that it suits the dataset and settings."""

from dataclasses import replace

from goldline.errors import InputError
from goldline.progress import Progress
from goldline.schemas.run import RunRecord
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.store.runs import Run, runs_in
from goldline.training.checkpoints.folders import Checkpoint, find_latest
from goldline.training.distributed import Distributed


def find_own_checkpoint(run: Run, dataset: Dataset, distributed: Distributed, progress: Progress) -> Checkpoint | None:
    """Return the run's last intact checkpoint, if it has one. A checkpoint from other data is an error."""
    checkpoint = find_latest(run, distributed, progress)
    if checkpoint is None:
        return None
    version = distributed.broadcast(lambda: checkpoint.record.dataset_version)
    if version != dataset.version:
        raise InputError(
            f"{checkpoint.location} was trained on version {version}, not {dataset.version}. "
            "Move it back to its own run, and name that run with --resume-from."
        )
    return checkpoint


def find_resume_from_checkpoint(
    other_run: Run, dataset: Dataset, settings: TrainSettings, distributed: Distributed, progress: Progress
) -> Checkpoint:
    """Return the last intact checkpoint of the run named by `--resume-from`, or raise if it can't be continued."""
    checkpoint = find_latest(other_run, distributed, progress)
    if checkpoint is None:
        raise InputError(f"{other_run} has no intact checkpoint to resume from. Name another run.")
    distributed.broadcast(lambda: _check_can_resume(checkpoint, dataset, settings, progress))
    return checkpoint


def _check_can_resume(checkpoint: Checkpoint, dataset: Dataset, settings: TrainSettings, progress: Progress) -> None:
    other_run = checkpoint.run
    if other_run.dataset().tokenizer_files() != dataset.tokenizer_files():
        raise InputError(
            f"{other_run} was trained with another tokenizer than {dataset.address} has. Train without --resume-from."
        )
    record = checkpoint.record
    if settings.sft_first and record.dataset_version != dataset.version:
        raise InputError(
            f"{other_run} began from an sft run on other data. Name that run as `train.model`, and remove `sft_first`."
        )
    if record.settings.optimizer != settings.optimizer:
        raise InputError(
            f"{other_run} holds the state of {record.settings.optimizer}, and `train.optimizer` is "
            f"{settings.optimizer}. Use the same optimizer, or name that run as `train.model` to start from its final "
            "weights alone."
        )
    if record.steps_done >= settings.steps:
        raise InputError(f"{other_run} has done {record.steps_done:,} steps already. Set `train.steps` above that.")
    if changed := _list_changed_model_settings(record.settings, settings):
        progress.warn(
            f"The weights of {other_run} were trained with other values of {', '.join(changed)}, so they may not work "
            "as they did. To continue that model unchanged, use its values."
        )


def _list_changed_model_settings(old: TrainSettings, new: TrainSettings) -> list[str]:
    """List the settings that differ and change what the same weights compute, such as the number of heads."""
    old_fields, new_fields = old.architecture, new.architecture
    changed = [key for key in old_fields | new_fields if old_fields.get(key) != new_fields.get(key)]
    if old.lora and new.lora:
        changed += [f"lora.{key}" for key in ("alpha", "nf4") if getattr(old.lora, key) != getattr(new.lora, key)]
    if old.label_similarity != new.label_similarity:
        changed.append("label_similarity")
    return [f"`{key}`" for key in changed]


def carry_over_progress(record: RunRecord, saved: RunRecord, from_other_run: bool) -> RunRecord:
    """Return `record` with the step count and totals of `saved`, the record in the checkpoint being resumed."""
    resumed_from = saved.resumed_from
    if from_other_run:
        resumed_from = f"{saved.dataset}@{saved.dataset_version} step {saved.steps_done}"
    return replace(
        record,
        steps_done=saved.steps_done,
        seconds=saved.seconds,
        tokens=saved.tokens,
        validation_loss=saved.validation_loss,
        resumed_from=resumed_from,
    )


def mention_runs_on_other_versions(run: Run, dataset: Dataset, settings: TrainSettings, progress: Progress) -> None:
    """Tell the user about unfinished runs with the same settings, which they may have expected to resume."""
    for other_run in runs_in(dataset.home):
        record = other_run.record
        was_stopped = record.steps_done > 0 and not record.finished
        if other_run != run and was_stopped and record.settings.identity_fields() == settings.identity_fields():
            progress.log(
                f"{other_run} stopped on version {record.dataset_version}, so this run on {dataset.version} starts "
                "from step 0. To continue that run with the new data, name it with --resume-from."
            )
