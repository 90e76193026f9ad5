"""The `train` and `evaluate` sections of a recipe.

These are plain dataclasses, so that a training machine can use them without pydantic. The docstring under each
setting is shown to users, in the recipe's JSON Schema and in `python -m goldline.training --help`.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Self

from goldline.errors import InputError
from goldline.schemas import bounds, objectives
from goldline.schemas.manifest import STREAM, Manifest
from goldline.schemas.objectives import DpoSettings, GrpoSettings, ObjectiveSpec, SdpoSettings, SftFirstSettings

DECAYS = ("cosine", "linear", "none")
DEVICES = ("auto", "cpu", "cuda", "mps")
OPTIMIZERS = ("adamw", "muon")
TRACKERS = ("tensorboard", "mlflow", "wandb")
STRATEGIES = ("auto", "ddp", "fsdp")
HELD_OUT = ("test", "validation")
"""The splits that a model can be scored on, in order of preference."""

PRETRAINED_LEARNING_RATE = 1e-4
SCRATCH_LEARNING_RATE = 1e-3
DEFAULT_LABEL_SIMILARITY = 10.0

_OBJECTIVES_BY_SECTION = {
    "grpo": ["grpo"],
    "sdpo": ["sdpo", "grpo"],
    "dpo": ["dpo"],
    "sft_first": ["grpo", "sdpo", "dpo"],
}
"""The subsections of `train` that are valid only with certain objectives."""

_OPERATIONAL_SETTINGS = {
    "checkpoint_every",
    "keep_checkpoints",
    "micro_batch_tokens",
    "device",
    "pack",
    "activation_checkpointing",
    "compile",
    "processes",
    "distributed",
    "report_to",
}
"""Settings that affect the result only through rounding.

They are not part of a run's identity, so that a run that ran out of memory can resume with them changed.
"""


@dataclass(frozen=True)
class LoraSettings:
    """Settings for LoRA, which freezes the model and trains small low-rank adapters instead."""

    __pydantic_config__: ClassVar = {"extra": "forbid", "use_attribute_docstrings": True}

    rank: int = 16
    """The rank of each adapter."""
    alpha: int | None = None
    """An adapter's output is scaled by `alpha / rank`. The default is twice the rank."""
    dropout: float = 0.0
    """The dropout probability on each adapter's input."""
    targets: list[str] | None = None
    """The layers that get adapters, by the last part of their names, such as `q_proj`. The default is every linear
    layer except the output head."""
    nf4: bool = False
    """Quantize the frozen linear layers to four bits (QLoRA). This needs the `qlora` extra."""

    def __post_init__(self) -> None:
        bounds.check_at_least(1, self, "rank", "alpha")
        if not 0 <= self.dropout < 1:
            raise InputError(f"dropout is {self.dropout}. Give a number from 0 to below 1.")


SUBSECTIONS = {
    "lora": LoraSettings,
    "sft_first": SftFirstSettings,
    "grpo": GrpoSettings,
    "sdpo": SdpoSettings,
    "dpo": DpoSettings,
}
"""The keys of `train` that hold settings of their own, and the class of each."""


@dataclass(frozen=True)
class TrainSettings:
    """Which model to train on the dataset, and how."""

    __pydantic_config__: ClassVar = {"extra": "forbid", "use_attribute_docstrings": True}

    model: str | dict[str, Any]
    """The model to start from: a Hugging Face Hub id, a folder or a weights file. To train from scratch, give a
    mapping of architecture fields instead, such as `hidden_size`."""
    objective: str | None = None
    """The training objective: `sft`, `pretrain`, `grpo`, `sdpo`, `dpo` or `decide`. The default is `pretrain` for
    text, `decide` for decisions, and `sft` for other kinds."""
    revision: str | None = None
    """The branch, tag or commit of a Hub model."""
    steps: int = 200
    """The number of optimizer steps."""
    batch_size: int = 8
    """The global batch size: the rows, pairs, blocks or questions in a step, over all micro-batches and processes."""
    context: int | None = None
    """The context length: the maximum number of tokens in a row or, for text, the length of each block."""
    learning_rate: float | None = None
    """The peak learning rate, reached after warm-up. The default is 1e-4 for a pretrained model, and 1e-3 from
    scratch or with LoRA. For `grpo` it is a tenth of that, and for `dpo` a twentieth."""
    weight_decay: float = 0.01
    """The weight decay. It applies to matrices only, not to biases or normalization weights."""
    seed: int = 1337
    """The random seed for the order of the rows, for dropout, and for the initial weights of a model from scratch."""
    checkpoint_every: int = 100
    """The number of steps between checkpoints. Validation loss is measured at each checkpoint."""
    micro_batch_tokens: int | None = None
    """The maximum number of tokens in one forward pass. A larger batch uses gradient accumulation. The default is
    2,048, or on CUDA the most that the model leaves room for. It is halved if memory runs out."""
    device: str = "auto"
    """`auto`, `cpu`, `cuda` or `mps`. `auto` uses CUDA if it is available, then MPS, then the CPU."""
    base: str | None = None
    """The full model to apply `model` to, when `model` is a delta file that holds only the changed tensors."""
    overrides: dict[str, Any] | None = None
    """Fields to replace in, or add to, the model's configuration, such as `rope_theta`."""
    lora: LoraSettings | None = None
    """Train LoRA adapters instead of all the weights. Give `{}` for the default LoRA settings."""
    warmup: float = 0.05
    """The fraction of the steps over which the learning rate rises to its peak."""
    decay: str = "cosine"
    """How the learning rate falls after warm-up. `cosine` and `linear` end at a tenth of the peak, and `none` keeps
    it constant."""
    gradient_clip: float = 1.0
    """The maximum gradient norm. A larger gradient is scaled down to it."""
    pack: bool = True
    """Pack several rows into one sequence, with a mask that stops them from attending to each other. For `grpo`,
    the answers to a question are packed after one copy of their prompt."""
    activation_checkpointing: bool = False
    """Save memory by recomputing each layer's activations in the backward pass."""
    compile: bool | None = None
    """Use `torch.compile`. By default, CUDA compiles the loss of `pretrain` and `sft`, and the model only for
    `pretrain` without LoRA."""
    keep_checkpoints: int = 2
    """The number of recent checkpoints to keep. The one with the lowest validation loss is kept as well."""
    turns: int = 1
    """For `sql`, the number of replies that the model may make to a question. With more than one, it is shown only
    the table names, and can inspect the database before it answers."""
    sft_first: SftFirstSettings | None = None
    """For `grpo`, `sdpo` and `dpo`, run supervised fine-tuning first and start from its result."""
    grpo: GrpoSettings | None = None
    """Settings for `objective: grpo`."""
    sdpo: SdpoSettings | None = None
    """Settings for `objective: sdpo`. With `objective: grpo`, this adds a self-distillation loss on the errors in
    the model's own rollouts."""
    label_similarity: float | None = None
    """For `decide`, how much a label's similarity to the state adds to that label's logit. The default is 10."""
    dpo: DpoSettings | None = None
    """Settings for `objective: dpo`."""
    processes: int | None = None
    """The number of processes to train in on this machine, each with its own GPU. The default is 1, or under torchrun
    the number that it started."""
    distributed: str = "auto"
    """How several processes share the model. With `ddp` each has all of it, and with `fsdp` a shard. `auto` shards a
    model whose weights, gradients and optimizer state would fill more than half of a GPU."""
    optimizer: str = "adamw"
    """`adamw`, or `muon`, which updates the hidden layers' matrices with Muon and the other weights with AdamW."""
    continue_from: str | None = None
    """With `previous`, a new run starts from the final model of the dataset's last finished run, or from `model` if
    there is none."""
    report_to: list[str] | str | None = None
    """Where to send the metrics: any of `tensorboard`, `mlflow` and `wandb`. The default is TensorBoard, if it is
    installed."""

    def __post_init__(self) -> None:
        bounds.check_choice("objective", self.objective, objectives.OBJECTIVES)
        if self.report_to is not None:
            names = [self.report_to] if isinstance(self.report_to, str) else self.report_to
            object.__setattr__(self, "report_to", list(dict.fromkeys(names)))
        for name in self.report_to or ():
            bounds.check_choice("report_to", name, TRACKERS)
        if self.continue_from not in (None, "previous"):
            raise InputError(
                f'continue_from can\'t be "{self.continue_from}". Write `previous`, or to start from one particular '
                "run, give its folder as `model`."
            )
        bounds.check_choice("decay", self.decay, DECAYS)
        bounds.check_choice("device", self.device, DEVICES)
        bounds.check_choice("optimizer", self.optimizer, OPTIMIZERS)
        bounds.check_choice("distributed", self.distributed, STRATEGIES)
        bounds.check_at_least(1, self, "steps", "batch_size", "context", "turns", "processes")
        bounds.check_at_least(1, self, "checkpoint_every", "micro_batch_tokens", "keep_checkpoints")
        bounds.check_at_least(0, self, "label_similarity")
        bounds.check_fraction(self, "warmup", "weight_decay")
        bounds.check_positive(self, "learning_rate")
        self._check_objective_sections()
        self._check_model_settings()
        if not self.gradient_clip > 0:
            raise InputError(f"gradient_clip is {self.gradient_clip}. Give a number above 0.")
        if not 0 <= self.seed < 2**63:
            raise InputError(f"seed is {self.seed}. Give a whole number from 0 to 2^63 - 1.")

    def _check_objective_sections(self) -> None:
        for key, allowed in _OBJECTIVES_BY_SECTION.items():
            if getattr(self, key) and self.objective not in allowed:
                raise InputError(f"{key} goes with `objective: {' or '.join(allowed)}`. Set that, or remove `{key}`.")
        if self.sdpo and self.objective == "grpo" and self.turns == 1:
            raise InputError("sdpo learns from the turn after an error. Set `turns` to 2 or more, or remove `sdpo`.")

    def _check_model_settings(self) -> None:
        if not self.model:
            raise InputError("model is empty. Give a Hub id, a folder, or a mapping of architecture fields.")
        if not self.from_scratch:
            return
        # After an `sft_first` stage there are trained weights for LoRA to adapt.
        pretrained_only = ("revision", "base") if self.sft_first else ("revision", "base", "lora")
        for key in pretrained_only:
            if getattr(self, key) is not None:
                raise InputError(f"{key} is for a pretrained model, but `model` is from scratch. Remove `{key}`.")

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> Self:
        """Build the settings from plain JSON values, in which each subsection is a dict."""
        subsections = {
            key: subsection_class(**fields[key])
            for key, subsection_class in SUBSECTIONS.items()
            if fields.get(key) is not None
        }
        return cls(**{**fields, **subsections})

    def resolve_for_dataset(self, kind: str, layout: str) -> Self:
        """Check the settings against a dataset, and return a copy with the objective and its defaults filled in."""
        suitable = [name for name, spec in objectives.OBJECTIVES.items() if spec.accepts(kind, layout)]
        objective = self.objective or suitable[0]
        if objective not in suitable:
            raise InputError(f"The objective {objective} is not for this kind of data. Use {' or '.join(suitable)}.")
        if self.turns > 1 and kind != "sql":
            raise InputError(f"`train.turns` is for sql, and this is {kind}. Remove it.")
        if objectives.OBJECTIVES[objective].uses_encoder and (self.lora or self.base):
            raise InputError(f"{objective} trains a whole encoder. Remove `train.lora` and `train.base`.")
        if objective != "decide" and self.label_similarity is not None:
            raise InputError("`train.label_similarity` is for decisions. Remove it.")

        if objective == "grpo" and self.grpo is None:
            return replace(self, objective=objective, grpo=GrpoSettings())
        if objective == "sdpo" and self.sdpo is None:
            return replace(self, objective=objective, sdpo=SdpoSettings())
        if objective == "dpo" and self.dpo is None:
            return replace(self, objective=objective, dpo=DpoSettings())
        if objective == "decide" and self.label_similarity is None:
            return replace(self, objective=objective, label_similarity=DEFAULT_LABEL_SIMILARITY)
        return replace(self, objective=objective)

    def first_stage(self) -> Self:
        """Return the settings of the `sft` run that `sft_first` asks for."""
        stage_settings = asdict(self.sft_first or SftFirstSettings())
        lora = None if self.from_scratch else self.lora
        return replace(
            self, objective="sft", sft_first=None, grpo=None, sdpo=None, dpo=None, lora=lora, **stage_settings
        )

    def context_for(self, manifest: Manifest) -> int:
        """Return the context length to use with this dataset.

        A token stream can be cut into blocks of any length. Other rows were fitted to one length at build time.
        """
        built_for = manifest.tokenizer.context
        if manifest.layout != STREAM and self.context not in (None, built_for):
            raise InputError(
                f"{manifest.name} was built for a context of {built_for:,}, and `train.context` is {self.context:,}. "
                "Build it again, or change the setting."
            )
        return self.context or built_for

    @property
    def objective_spec(self) -> ObjectiveSpec:
        """The objective's registry entry. Call `resolve_for_dataset` first, which chooses one if none is set."""
        if self.objective is None:
            raise ValueError("The objective has not been chosen yet. Call `resolve_for_dataset` first.")
        return objectives.OBJECTIVES[self.objective]

    @property
    def uses_encoder(self) -> bool:
        """Whether the settings name an objective that trains an encoder."""
        return self.objective is not None and self.objective_spec.uses_encoder

    @property
    def architecture(self) -> dict[str, Any]:
        """The configuration fields of a model from scratch, with `overrides` applied."""
        fields = {} if isinstance(self.model, str) else self.model
        return fields | (self.overrides or {})

    @property
    def from_scratch(self) -> bool:
        """Whether the model starts from random weights."""
        return not isinstance(self.model, str)

    @property
    def peak_learning_rate(self) -> float:
        """The value of `learning_rate`, or its default for this model and objective."""
        if self.learning_rate is not None:
            return self.learning_rate
        trains_new_weights = (self.from_scratch and not self.sft_first) or self.lora
        rate = SCRATCH_LEARNING_RATE if trains_new_weights else PRETRAINED_LEARNING_RATE
        if self.dpo:
            return rate / 20
        return rate / 10 if self.grpo else rate

    def identity_fields(self) -> dict[str, object]:
        """Return the settings that determine what a run learns from a dataset version. They identify the run.

        `context` is left for the caller to add, because its default comes from the dataset.
        """
        fields = asdict(replace(self, learning_rate=self.peak_learning_rate), dict_factory=_normalize_fields)
        if self.optimizer == "adamw":  # Runs from before this setting existed keep their names.
            del fields["optimizer"]
        return {key: value for key, value in fields.items() if key != "context" and key not in _OPERATIONAL_SETTINGS}


def _normalize_fields(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """Write 1.0 as 1 and leave out unset fields, so that equal settings hash alike.

    Leaving out unset fields also means that adding a new optional setting doesn't rename existing runs.
    """
    return {
        key: int(value) if isinstance(value, float) and value.is_integer() else value
        for key, value in fields
        if value is not None
    }


@dataclass(frozen=True)
class EvaluateSettings:
    """How to score the model on held-out rows, before and after training."""

    __pydantic_config__: ClassVar = {"extra": "forbid", "use_attribute_docstrings": True}

    split: str | None = None
    """The split to score: `test` or `validation`. The default is `test`, or `validation` if there are no test rows."""
    limit: int | None = None
    """Score only a sample of this many held-out records. The sample is the same each time. By default all are
    scored."""
    max_new_tokens: int = 192
    """The maximum length of an answer, in tokens. A longer answer is cut off."""
    batch_size: int = 16
    """The number of answers generated at once."""
    prompts: int = 300
    """For BLEU on text, the number of passages that the model continues."""
    prompt_tokens: int = 64
    """For BLEU on text, the number of tokens of each passage that the model is shown."""
    continuation_tokens: int = 48
    """For BLEU on text, the number of tokens that the model generates for each passage."""
    samples: int = 1
    """For `sql`, the number of answers to sample for each question. One of those that return the commonest result is
    chosen. With 1, the answer is greedy."""
    temperature: float = 0.8
    """The temperature at which `samples` are drawn."""
    seed: int = 0
    """The random seed for `samples`."""

    def __post_init__(self) -> None:
        bounds.check_choice("split", self.split, HELD_OUT)
        bounds.check_at_least(1, self, "limit", "max_new_tokens", "batch_size")
        bounds.check_at_least(1, self, "prompts", "prompt_tokens", "continuation_tokens", "samples")
        bounds.check_at_least(0, self, "seed")
        bounds.check_positive(self, "temperature")
        for key in ("temperature", "seed"):
            if self.samples == 1 and getattr(self, key) != getattr(EvaluateSettings, key):
                raise InputError(f"{key} has no effect on one greedy answer. Set `samples` to 2 or more, or remove it.")

    def check_kind(self, kind: str) -> None:
        """Raise an error if these settings ask for a vote, and the kind's answers have no results to vote by."""
        if self.samples > 1 and kind != "sql":
            raise InputError(f"`samples` votes by the results of SQL queries, and this is {kind}. Leave it out.")

    def should_score(self, rows: Mapping[str, int]) -> bool:
        """Return whether there is a split to score. One that is named counts, so that its absence is an error."""
        return self.split is not None or self.choose_split(rows) is not None

    def choose_split(self, rows: Mapping[str, int]) -> str | None:
        """Return the split to score, given each split's row count, or None if no suitable split has rows."""
        candidates = (self.split,) if self.split else HELD_OUT
        return next((split for split in candidates if rows[split]), None)
