"""The recipe's `train` and `evaluate` sections.

Plain dataclasses, so that a training machine reads them without pydantic. The recipe uses them as they
are, and `python -m goldline.training` makes its flags and their help from them.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

from goldline.errors import InputError, nearest

OBJECTIVES = ("sft",)
DEVICES = ("auto", "cpu", "cuda", "mps")
HELD_OUT = ("test", "validation")

PRETRAINED_LEARNING_RATE = 1e-4
SCRATCH_LEARNING_RATE = 1e-3


@dataclass(frozen=True)
class TrainSettings:
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    model: str | dict[str, Any]
    """A Hub id or a folder; or a mapping of architecture fields, for a model from scratch."""
    objective: str = "sft"
    """What the model learns."""
    revision: str | None = None
    """A Hub model's branch, tag or commit."""
    steps: int = 200
    """How many times the weights are updated."""
    batch_size: int = 8
    """Rows in one step."""
    context: int | None = None
    """The most tokens that a row may hold."""
    learning_rate: float | None = None
    """The rate after warm-up. By default 1e-4 for a pretrained model and 1e-3 from scratch."""
    weight_decay: float = 0.01
    """AdamW's decay, for matrices only."""
    seed: int = 1337
    """Fixes the order of the rows, dropout, and the first weights of a model from scratch."""
    checkpoint_every: int = 100
    """Steps between checkpoints."""
    micro_batch_tokens: int | None = None
    """The most tokens in one pass through the model. By default 2,048, or on CUDA 256 for each GiB of memory."""
    device: str = "auto"
    """auto, cpu, cuda or mps."""

    def __post_init__(self) -> None:
        _one_of("objective", self.objective, OBJECTIVES)
        _one_of("device", self.device, DEVICES)
        for key in ("steps", "batch_size", "context", "checkpoint_every", "micro_batch_tokens"):
            _at_least_one(key, getattr(self, key))
        if not self.model:
            raise InputError("model is empty. Give a Hub id, a folder, or a mapping of architecture fields.")
        if self.revision is not None and self.from_scratch:
            raise InputError("revision is for a Hub model, and this model is from scratch. Remove it.")
        if not 0 < self.peak_learning_rate < math.inf:
            raise InputError(f"learning_rate is {self.learning_rate}. Give a number above 0, such as 0.0001.")
        if not 0 <= self.weight_decay <= 1:
            raise InputError(f"weight_decay is {self.weight_decay}. Give a number from 0 to 1.")
        if not 0 <= self.seed < 1 << 63:
            raise InputError(f"seed is {self.seed}. Give a whole number from 0 to 2^63 - 1.")

    @property
    def from_scratch(self) -> bool:
        return not isinstance(self.model, str)

    @property
    def peak_learning_rate(self) -> float:
        if self.learning_rate is not None:
            return self.learning_rate
        return SCRATCH_LEARNING_RATE if self.from_scratch else PRETRAINED_LEARNING_RATE

    def shaping(self) -> dict[str, object]:
        """The settings that decide what a run learns from a given dataset version.

        `context` is not one: it shapes the dataset. `micro_batch_tokens` changes rounding only, and a
        run that ran out of memory must be able to go on with a lower one.
        """
        incidental = ("context", "checkpoint_every", "micro_batch_tokens", "device")
        return {key: value for key, value in asdict(self).items() if key not in incidental} | {
            "learning_rate": float(self.peak_learning_rate),
            "weight_decay": float(self.weight_decay),
        }


@dataclass(frozen=True)
class EvaluateSettings:
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    split: str | None = None
    """test or validation. By default test, or validation where there are no test rows."""
    limit: int | None = None
    """Score a sample of this many records of the held-out file, the same ones each time. By default all."""
    max_new_tokens: int = 192
    """Where an answer that hasn't ended is cut off."""
    batch_size: int = 16
    """Answers written at once."""

    def __post_init__(self) -> None:
        if self.split is not None:
            _one_of("split", self.split, HELD_OUT)
        for key in ("limit", "max_new_tokens", "batch_size"):
            _at_least_one(key, getattr(self, key))

    def split_among(self, rows: Mapping[str, int]) -> str | None:
        """The split to score, given a manifest's row counts; none if it has no rows."""
        return next((split for split in HELD_OUT if self.split in (None, split) and rows[split]), None)


def _one_of(key: str, value: str, known: Collection[str]) -> None:
    if value not in known:
        raise InputError(f'{key} can\'t be "{value}". {nearest(value, known)}')


def _at_least_one(key: str, value: int | None) -> None:
    if value is not None and value < 1:
        raise InputError(f"{key} is {value}. Give 1 or more.")
