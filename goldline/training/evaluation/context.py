"""The inputs that every evaluator starts from."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import PreTrainedModel

from goldline.errors import InputError
from goldline.loaders.order import sample_by_id
from goldline.progress import Progress
from goldline.schemas.evaluations.rows import ROW_SCORES_FILE, RowScores, Tally
from goldline.schemas.train import EvaluateSettings, TrainSettings
from goldline.store.dataset import Dataset
from goldline.store.runs import Run
from goldline.training import devices
from goldline.training.models.loading import load_final_model, load_starting_model


def choose_inference_dtype(settings: TrainSettings, device: torch.device) -> torch.dtype:
    """Return the dtype to score or run a model in. An encoder stays float32, in which it was calibrated."""
    return torch.float32 if settings.uses_encoder else devices.get_compute_dtype(device)


def move_to_device(model: PreTrainedModel, device: torch.device) -> PreTrainedModel:
    """Move a model to the device, with advice if it doesn't fit."""
    try:
        return torch.nn.Module.to(model, device)
    except torch.OutOfMemoryError as error:
        raise InputError("The model doesn't fit on the device. Use a larger GPU, or `--device cpu`.") from error


@dataclass(frozen=True)
class RowSample:
    """The rows that an evaluation scores."""

    rows: list[int]
    """The row numbers, in the order of their ids' hashes."""
    total: int
    """The number of rows that the sample was drawn from."""

    @property
    def size_if_partial(self) -> int | None:
        """The sample's size, or None if it has every row. Evaluations store this as `sample`."""
        return len(self.rows) if len(self.rows) < self.total else None


@dataclass(frozen=True)
class EvaluationContext:
    """A finished run, the split to score it on, and where and how to do that."""

    run: Run
    dataset: Dataset
    """The run's dataset, without the split's rows that the model has seen in training."""
    split: str
    settings: EvaluateSettings
    device: torch.device
    folder: Path
    """The folder for the evaluator's own files, such as the model's answers."""
    progress: Progress

    def load_model(self, stage: str) -> PreTrainedModel:
        """Load the model as it was "before" or "after" training, and move it to the device.

        Where possible, release one model before loading the other, so that only one is in memory at a time.
        """
        record = self.run.record
        # bfloat16's rounding can be as large as the margin of a preference pair.
        dtype = torch.float32 if record.settings.dpo else choose_inference_dtype(record.settings, self.device)
        if stage == "after":
            return move_to_device(load_final_model(self.run, dtype), self.device)
        loaded = load_starting_model(
            record.settings, self.dataset, record.model_commit, dtype=dtype, parent=self.run.parent
        )
        return move_to_device(loaded.model, self.device)

    def sample_rows(self, row_ids: list[str]) -> RowSample:
        """Choose up to `settings.limit` rows by the hashes of their ids, which spreads the sample over the file."""
        return RowSample(sample_by_id(row_ids, self.settings.limit), len(row_ids))

    def sample_split(self) -> RowSample:
        """Choose up to `settings.limit` of the split's rows."""
        return self.sample_rows(self.dataset.rows(self.split, ["row_id"])["row_id"].to_pylist())

    def save_row_scores(self, scores_by_row: Mapping[int, dict[str, Tally]]) -> None:
        """Store the final model's scores on each row, given by the row's number in the split."""
        origins = self.dataset.rows(self.split, ["source", "row_id"]).to_pylist()
        with (self.folder / ROW_SCORES_FILE).open("w") as file:
            for row in sorted(scores_by_row):
                file.write(RowScores(**origins[row], scores=scores_by_row[row]).to_json())
