"""The registry of training objectives, and the parts of a recipe's `train` section that belong to one objective.

The docstring under each setting is shown to users, in the recipe's JSON Schema.
"""

from dataclasses import dataclass, field
from typing import ClassVar

from goldline.errors import InputError
from goldline.schemas import bounds
from goldline.schemas.manifest import EXAMPLES, LABELS, STREAM


@dataclass(frozen=True)
class ObjectiveSpec:
    """Which datasets an objective can train on, and where its code is.

    Code is named as `module:name` and imported only when training starts, so checking a recipe never loads torch.
    """

    layout: str
    """The token layout that the dataset must have."""
    implementation: str
    """A class that follows the `Objective` protocol.

    It is constructed with `(model, dataset, settings, distributed, progress)`.
    """
    required_kind: str | None = None
    """The kind that the dataset must be, for an objective that reads more than tokens."""
    uses_encoder: bool = False
    """Whether the model is an encoder that scores labels, rather than a causal language model."""
    check_dataset: str | None = None
    """A function that raises if the dataset has nothing for the objective. It is called before any model is loaded."""
    before_save: str | None = None
    """A function that changes the trained model before it is saved.

    It is called on the main process with `(model, dataset, settings, progress)`.
    """
    can_shard: bool = False
    """Whether it works with FSDP. Its loss module must then run the model equally often for every micro-batch."""

    def accepts(self, kind: str, layout: str) -> bool:
        """Return whether the objective can train on a dataset of this kind and layout."""
        return layout == self.layout and self.required_kind in (None, kind)


OBJECTIVES = {
    "sft": ObjectiveSpec(EXAMPLES, "goldline.training.objectives.sft:Sft", can_shard=True),
    "pretrain": ObjectiveSpec(STREAM, "goldline.training.objectives.pretrain:Pretrain", can_shard=True),
    "grpo": ObjectiveSpec(EXAMPLES, "goldline.training.objectives.grpo:Grpo", required_kind="sql", can_shard=True),
    "sdpo": ObjectiveSpec(EXAMPLES, "goldline.training.objectives.sdpo:Sdpo", required_kind="traces"),
    "dpo": ObjectiveSpec(
        EXAMPLES,
        "goldline.training.objectives.dpo:Dpo",
        required_kind="traces",
        check_dataset="goldline.training.objectives.dpo:check_has_pairs",
        can_shard=True,
    ),
    "decide": ObjectiveSpec(
        LABELS,
        "goldline.training.objectives.decide:Decide",
        uses_encoder=True,
        before_save="goldline.training.objectives.calibration:calibrate",
    ),
}
"""Every objective, by its name in `train.objective`. A dataset's default is the first one that accepts it."""


@dataclass(frozen=True)
class SftFirstSettings:
    """A supervised fine-tuning run that comes before `grpo`, `sdpo` or `dpo`. Its other settings are `train`'s."""

    __pydantic_config__: ClassVar = {"extra": "forbid", "use_attribute_docstrings": True}

    steps: int = 200
    """The number of optimizer steps in the `sft` run."""
    batch_size: int = 8
    """The number of rows in each step of the `sft` run."""
    learning_rate: float | None = None
    """The peak learning rate of the `sft` run. The default is 1e-4, or 1e-3 from scratch or with LoRA."""

    def __post_init__(self) -> None:
        bounds.check_at_least(1, self, "steps", "batch_size")
        bounds.check_positive(self, "learning_rate")


@dataclass(frozen=True)
class DpoSettings:
    """Settings for direct preference optimization, which trains a model to prefer chosen replies to rejected ones."""

    __pydantic_config__: ClassVar = {"extra": "forbid", "use_attribute_docstrings": True}

    beta: float = 0.1
    """The scale of the implicit reward. A higher value keeps the model closer to the one that it started from."""

    def __post_init__(self) -> None:
        bounds.check_positive(self, "beta")


@dataclass(frozen=True)
class GrpoSettings:
    """Settings for GRPO, which samples a group of answers to each question and reinforces the better ones."""

    __pydantic_config__: ClassVar = {"extra": "forbid", "use_attribute_docstrings": True}

    group_size: int = 8
    """The number of answers sampled for each question."""
    max_new_tokens: int = 192
    """The maximum length of a reply, in tokens. A reply that is cut off at this length earns no reward."""
    temperature: float = 1.0
    """The sampling temperature."""
    loss: str = "dr_grpo"
    """`dr_grpo` or `grpo`. `grpo` also divides by the standard deviation of the group's rewards and by each
    answer's length."""
    updates: int = 1
    """The number of optimizer updates made on each step's samples."""
    clip: float = 0.2
    """The PPO clipping range: a token gives no more gradient once the updates have changed its probability by this
    fraction."""
    kl: float = 0.0
    """The weight of the KL penalty, which keeps the model close to the one that it started from."""

    def __post_init__(self) -> None:
        bounds.check_choice("loss", self.loss, ("dr_grpo", "grpo"))
        bounds.check_at_least(2, self, "group_size")
        bounds.check_at_least(1, self, "max_new_tokens", "updates")
        bounds.check_at_least(0, self, "kl")
        bounds.check_positive(self, "temperature", "clip")


@dataclass(frozen=True)
class SdpoSettings:
    """Settings for self-distillation. After an error, the model learns to reply as it would if it had a hint.

    The teacher is the model with the hint in its context, and the student is the model without it.
    """

    __pydantic_config__: ClassVar = {"extra": "forbid", "use_attribute_docstrings": True}

    alpha: float = 1.0
    """The weight of the distillation loss."""
    beta: float = 0.5
    """The teacher's weight in the generalized Jensen-Shannon divergence, which compares both the teacher and the
    student with a mixture of the two."""
    temperature: float = 1.0
    """The softmax temperature of the teacher and the student."""
    clip: float | None = None
    """An upper limit on the divergence of a single token. By default there is no limit."""
    teacher: str = "start"
    """`start` uses a frozen copy of the starting model. `current` uses the model being trained, which can then
    lower the loss by ignoring its whole context."""
    hints: dict[str, str] = field(default_factory=dict)
    """A Jinja template for each kind of error, or for `default`. A template can use the error's metadata."""
    hint_function: str | None = None
    """A function, named as FILE.py:NAME or MODULE:NAME, that takes an error's kind and metadata and returns a hint.
    Use it instead of `hints`."""
    placeholder: str = " ."
    """Filler text. In the student's input its tokens are repeated in the positions where the teacher has the hint."""

    def __post_init__(self) -> None:
        bounds.check_choice("teacher", self.teacher, ("start", "current"))
        bounds.check_positive(self, "alpha", "temperature", "clip")
        bounds.check_fraction(self, "beta")
        if self.hint_function is not None:
            module, _, function = self.hint_function.rpartition(":")
            if not module or not function:
                raise InputError(f'hint_function is "{self.hint_function}". Give FILE.py:NAME or MODULE:NAME.')
        if self.hint_function and self.hints:
            raise InputError("hints and hint_function are both given. Keep one of them.")
        if not self.placeholder:
            raise InputError('placeholder is empty. Give some text, such as " .".')
