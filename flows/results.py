"""What the public flows return. The results are small pydantic models, so Prefect can store them and pass them on."""

from dataclasses import asdict
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from goldline.schemas.evaluations import AnyEvaluation
from goldline.schemas.manifest import FATES
from goldline.store.dataset import Dataset
from goldline.store.runs import MODEL_FOLDER, Run


class _Result(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)


class BuildResult(_Result):
    """A published version of a dataset."""

    name: str
    version: str
    address: str
    """`STORE/NAME@VERSION`, which `train_model` and `goldline.open` take."""
    changed: bool
    """Whether this run made it the latest version. It is false if the version was the latest already."""
    is_latest: bool
    """False if the version is held back because an earlier one was promoted over it."""
    rows: dict[str, int]
    """How many records were `read`, and how many are in `train`, `validation`, `test` and `dropped`."""
    reasons: dict[str, int]
    """How many rows were dropped for each reason."""
    warnings: list[str]
    """What the build warned about, such as files that it skipped."""

    @classmethod
    def from_dataset(cls, dataset: Dataset, previous_latest: str | None) -> Self:
        is_latest = dataset.version == dataset.home.latest_if_any()
        return cls(
            name=dataset.name,
            version=dataset.version,
            address=dataset.address,
            changed=is_latest and dataset.version != previous_latest,
            is_latest=is_latest,
            rows={name: dataset.manifest.rows[name] for name in ("read", *FATES)},
            reasons=dataset.manifest.reasons,
            warnings=dataset.warnings,
        )


class TrainResult(_Result):
    """A finished training run."""

    address: str
    """`STORE/NAME/runs/RUN`, which `goldline.evaluate` and `goldline.predict` take."""
    dataset: str
    """The address of the version that the model was trained on."""
    model: str
    """The folder of the final model, in the format that transformers loads."""
    changed: bool
    """Whether this run trained or scored the model. It is false if both had been done already."""
    steps: int
    validation_loss: float | None
    """After the last step, or None if the dataset has no validation rows."""
    scores: dict[str, Any] | None
    """What `goldline evaluate --json` writes, or None if the model was not scored."""

    @classmethod
    def from_run(cls, run: Run, dataset: Dataset, evaluation: AnyEvaluation | None, changed: bool) -> Self:
        record = run.record
        return cls(
            address=str(run),
            dataset=dataset.address,
            model=str(run.location / MODEL_FOLDER),
            changed=changed,
            steps=record.steps_done,
            validation_loss=record.validation_loss,
            scores=asdict(evaluation) if evaluation else None,
        )


class RunResult(_Result):
    """A version of a dataset, and the model that was trained on it."""

    build: BuildResult
    train: TrainResult | None
    """None if no model was trained, as when the recipe has no `train` section."""
