"""The formats of a training run's `run.json` and `metrics.jsonl`.

These are plain dataclasses, so that the command line and the report can read a run without torch.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from goldline.errors import InputError
from goldline.schemas.train import TrainSettings
from goldline.schemas.type_checks import check_types

FORMAT = 1
"""The newest version of the run formats that this Goldline can read, and the one that it writes."""


@dataclass(frozen=True)
class RunRecord:
    """A run's settings and progress. It is saved as `run.json` at the start, at each checkpoint and at the end."""

    dataset: str
    dataset_version: str
    settings: TrainSettings
    model_commit: str | None
    """The starting model's Hub commit, or the hash of its files. It is None for a model from scratch."""
    parameters: int
    """The number of trainable parameters."""
    device: str
    """A description of the hardware, such as `cpu` or `cuda (NVIDIA H100)`."""
    steps_done: int = 0
    finished: bool = False
    """Whether the final model has been saved completely."""
    seconds: float = 0.0
    """The time spent in training steps, across resumes. It excludes loading, validation and checkpoints."""
    tokens: int = 0
    """The number of tokens processed so far, counting prompts but not padding."""
    resumed_from: str | None = None
    """The dataset version and step of the other run's checkpoint that this run continued from, if any."""
    validation_loss: float | None = None
    """The validation loss at `steps_done`, if it was measured."""
    lineage: list[str] | None = None
    """Every version that the weights were trained on, oldest first, as `NAME@VERSION`. Earlier releases stored none."""
    validation_seen: int = 0
    """The number of validation rows that were in train in an earlier version. The validation loss leaves them out."""
    format: int = FORMAT
    continued_from: str | None = None
    """The name of the run, of the same dataset, whose final model this run started from under `continue_from`."""
    original_commit: str | None = None
    """For such a run, the commit or hash of `settings.model`, since `model_commit` is that of the other run's model."""
    started_at: float | None = None
    """When the run was first started, in seconds since 1970. Earlier releases stored no time."""

    @property
    def tokens_per_second(self) -> float:
        return self.tokens / self.seconds if self.seconds else 0.0

    def to_json(self) -> str:
        return json.dumps(asdict(self) | {"tokens_per_second": self.tokens_per_second}, indent=1) + "\n"

    @classmethod
    def from_json(cls, text: str, where: str) -> Self:
        """Parse `run.json`. `where` names the file in error messages."""
        with parse_run_file(text, where) as data:
            del data["tokens_per_second"]
            data["settings"] = TrainSettings.from_fields(data["settings"])
            record = cls(**data)
            check_types(record, cls, "the record")
            if record.continued_from and not re.fullmatch(r"\w+-[0-9a-f]+", record.continued_from):
                raise ValueError(f"{record.continued_from!r} is not the name of a run")
            return record


@dataclass(frozen=True)
class StepMetrics:
    """The metrics of one training step, which are one line of `metrics.jsonl`."""

    step: int
    """The step's number, counting from 1."""
    loss: float
    learning_rate: float
    tokens_per_second: float
    gradient_norm: float
    """The norm of the gradient before clipping."""
    validation_loss: float | None = None
    """The validation loss after this step. It is measured only on steps that save a checkpoint."""
    objective: dict[str, float] = field(default_factory=dict)
    """The objective's other metrics, such as `reward`."""
    loader_seconds: float = 0.0
    """How long the step waited for its batch."""

    def to_scalars(self) -> dict[str, float]:
        """Return each metric that this step has, the objective's included, by name."""
        values = vars(self) | self.objective
        return {
            name: value for name, value in values.items() if name not in ("step", "objective") and value is not None
        }

    def to_json(self) -> str:
        return json.dumps(asdict(self)) + "\n"

    @classmethod
    def from_json(cls, text: str, where: str) -> Self:
        """Parse one line of `metrics.jsonl`. `where` names the line in error messages."""
        with parse_run_file(text, where) as data:
            return cls(**data)


@contextmanager
def parse_run_file(text: str, where: str) -> Iterator[dict[str, Any]]:
    """Parse a run's JSON file and yield its fields, refusing a format that is too new.

    If the text is not JSON, or the block finds a field missing or of the wrong type, the file is reported as damaged.
    """
    try:
        data = json.loads(text)
        if data.get("format", FORMAT) <= FORMAT:
            yield data
            return
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{where}: the file is damaged ({error}). Copy it again, or remove it and run again."
        ) from error
    raise InputError(
        f"{where}: the file has format {data['format']}, and this Goldline reads up to format {FORMAT}. "
        "Upgrade Goldline."
    )
