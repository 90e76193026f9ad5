"""The recipe's `train` and `evaluate` sections.

Plain dataclasses, so that a training machine reads them without pydantic. The recipe uses them as they
are, and `python -m goldline.training` has a flag for each field.
"""

import math
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Self

from goldline.errors import InputError, nearest
from goldline.schemas.manifest import EXAMPLES, STREAM, Manifest

OBJECTIVES = {"sft": EXAMPLES, "pretrain": STREAM}
"""The layout that each one trains on. A layout's first is its default."""
DECAYS = ("cosine", "linear", "none")
DEVICES = ("auto", "cpu", "cuda", "mps")
HELD_OUT = ("test", "validation")

PRETRAINED_LEARNING_RATE = 1e-4
SCRATCH_LEARNING_RATE = 1e-3


@dataclass(frozen=True)
class LoraSettings:
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    rank: int = 16
    alpha: int | None = None
    """An adapter's output is scaled by this over the rank. By default twice the rank."""
    dropout: float = 0.0
    targets: list[str] | None = None
    """The layers that get adapters, by the ends of their names. By default every linear one but the head."""
    nf4: bool = False
    """Hold the frozen linear layers in four bits: QLoRA."""

    def __post_init__(self) -> None:
        _at_least_one("rank", self.rank)
        _at_least_one("alpha", self.alpha)
        if not 0 <= self.dropout < 1:
            raise InputError(f"dropout is {self.dropout}. Give a number from 0 to below 1.")


@dataclass(frozen=True)
class TrainSettings:
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    model: str | dict[str, Any]
    """A Hub id, a folder or a file of weights; or a mapping of architecture fields, for a model from scratch."""
    objective: str | None = None
    """What the model learns. By default `sft` on examples, and `pretrain` on a stream."""
    revision: str | None = None
    """A Hub model's branch, tag or commit."""
    steps: int = 200
    """How many times the weights are updated."""
    batch_size: int = 8
    """Rows or blocks in one step, over all passes and processes."""
    context: int | None = None
    """The most tokens that a row may hold, or the tokens in a block."""
    learning_rate: float | None = None
    """The rate after warm-up. By default 1e-4 for a pretrained model, and 1e-3 from scratch or with LoRA."""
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
    base: str | None = None
    """The model that a delta file lies over."""
    overrides: dict[str, Any] | None = None
    """Fields of the model's configuration to replace or supply."""
    lora: LoraSettings | None = None
    warmup: float = 0.05
    """The share of the steps over which the rate rises."""
    decay: str = "cosine"
    """How it then falls to a tenth: cosine, linear or none."""
    gradient_clip: float = 1.0
    """The largest norm that a step's gradient keeps."""
    pack: bool = True
    """For sft: several rows share a line, and don't attend to each other."""
    activation_checkpointing: bool = False
    """Compute each layer again for its gradient, in place of keeping what it made."""
    compile: bool | None = None
    """Use torch.compile. By default for pretrain without LoRA, on CUDA."""
    keep_checkpoints: int = 2
    """The last ones to keep, besides that with the lowest validation loss."""

    def __post_init__(self) -> None:
        _one_of("objective", self.objective or "sft", OBJECTIVES)
        _one_of("decay", self.decay, DECAYS)
        _one_of("device", self.device, DEVICES)
        for key in ("steps", "batch_size", "context", "checkpoint_every", "micro_batch_tokens", "keep_checkpoints"):
            _at_least_one(key, getattr(self, key))
        if not self.model:
            raise InputError("model is empty. Give a Hub id, a folder, or a mapping of architecture fields.")
        for key in ("revision", "base", "lora"):
            if getattr(self, key) is not None and self.from_scratch:
                raise InputError(f"{key} is for a model with weights, and this one is from scratch. Remove it.")
        if not 0 <= self.warmup <= 1:
            raise InputError(f"warmup is {self.warmup}. Give a share of the steps, from 0 to 1.")
        if not self.gradient_clip > 0:
            raise InputError(f"gradient_clip is {self.gradient_clip}. Give a number above 0.")
        if not 0 < self.peak_learning_rate < math.inf:
            raise InputError(f"learning_rate is {self.learning_rate}. Give a number above 0, such as 0.0001.")
        if not 0 <= self.weight_decay <= 1:
            raise InputError(f"weight_decay is {self.weight_decay}. Give a number from 0 to 1.")
        if not 0 <= self.seed < 1 << 63:
            raise InputError(f"seed is {self.seed}. Give a whole number from 0 to 2^63 - 1.")

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> Self:
        lora = fields.get("lora")
        return cls(**{**fields, "lora": None if lora is None else LoraSettings(**lora)})

    def for_layout(self, layout: str) -> Self:
        """With its objective named."""
        fitting = [name for name, wanted in OBJECTIVES.items() if wanted == layout]
        if self.objective not in (None, *fitting):
            raise InputError(
                f"The objective {self.objective} is not for this kind of data. Use {' or '.join(fitting)}."
            )
        return replace(self, objective=self.objective or fitting[0])

    def context_on(self, manifest: Manifest) -> int:
        """A stream can be cut into blocks of any length. Examples were fitted to one."""
        built = manifest.tokenizer.context
        if manifest.layout == EXAMPLES and self.context not in (None, built):
            raise InputError(
                f"{manifest.name} was built for a context of {built:,}, and `train.context` is {self.context:,}. "
                "Build it again, or change the setting."
            )
        return self.context or built

    @property
    def architecture(self) -> dict[str, Any]:
        """The fields of a model from scratch."""
        return ({} if isinstance(self.model, str) else self.model) | (self.overrides or {})

    @property
    def from_scratch(self) -> bool:
        return not isinstance(self.model, str)

    @property
    def peak_learning_rate(self) -> float:
        if self.learning_rate is not None:
            return self.learning_rate
        return SCRATCH_LEARNING_RATE if self.from_scratch or self.lora else PRETRAINED_LEARNING_RATE

    def shaping(self) -> dict[str, object]:
        """The settings that decide what a run learns from a given dataset version.

        `context` is left to the caller, who knows the dataset's. The others left out change rounding only,
        and a run that ran out of memory must be able to go on with them changed.
        """
        incidental = {"context", "checkpoint_every", "keep_checkpoints", "micro_batch_tokens", "device"}
        incidental |= {"pack", "activation_checkpointing", "compile"}
        return {key: value for key, value in asdict(self).items() if key not in incidental} | {
            "learning_rate": float(self.peak_learning_rate),
            **{key: float(getattr(self, key)) for key in ("weight_decay", "warmup", "gradient_clip")},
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
    prompts: int = 300
    prompt_tokens: int = 64
    continuation_tokens: int = 48
    """For BLEU on text: how many passages the model continues, after how many tokens, and for how many."""

    def __post_init__(self) -> None:
        if self.split is not None:
            _one_of("split", self.split, HELD_OUT)
        for key in ("limit", "max_new_tokens", "batch_size", "prompts", "prompt_tokens", "continuation_tokens"):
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
