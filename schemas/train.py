"""The recipe's `train` and `evaluate` sections.

Plain dataclasses, so that a training machine reads them without pydantic. The recipe uses them as they
are, and `python -m goldline.training` has a flag for each field.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar, Self

from goldline.errors import InputError
from goldline.schemas import bounds
from goldline.schemas.manifest import EXAMPLES, LABELS, STREAM, Manifest
from goldline.schemas.objectives import FirstStage, GrpoSettings, SdpoSettings

OBJECTIVES = {"sft": EXAMPLES, "pretrain": STREAM, "grpo": EXAMPLES, "sdpo": EXAMPLES, "decide": LABELS}
"""The layout that each one trains on. A layout's first is its default."""
ONLY_FOR = {"grpo": "sql", "sdpo": "traces"}
"""The kind of data, of those that need more than tokens."""
DECAYS = ("cosine", "linear", "none")
DEVICES = ("auto", "cpu", "cuda", "mps")
HELD_OUT = ("test", "validation")

PRETRAINED_LEARNING_RATE = 1e-4
SCRATCH_LEARNING_RATE = 1e-3
LABEL_SIMILARITY = 10.0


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
        bounds.at_least(1, self, "rank", "alpha")
        if not 0 <= self.dropout < 1:
            raise InputError(f"dropout is {self.dropout}. Give a number from 0 to below 1.")


SECTIONS = {"lora": LoraSettings, "sft_first": FirstStage, "grpo": GrpoSettings, "sdpo": SdpoSettings}


@dataclass(frozen=True)
class TrainSettings:
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    model: str | dict[str, Any]
    """A Hub id, a folder or a file of weights; or a mapping of architecture fields, for a model from scratch."""
    objective: str | None = None
    """What the model learns. By default `sft` on examples, `pretrain` on a stream, and `decide` on labels."""
    revision: str | None = None
    """A Hub model's branch, tag or commit."""
    steps: int = 200
    """How many times the weights are updated."""
    batch_size: int = 8
    """Rows, blocks or questions in one step, over all passes and processes."""
    context: int | None = None
    """The most tokens that a row may hold, or the tokens in a block."""
    learning_rate: float | None = None
    """The rate after warm-up. By default 1e-4 for a pretrained model, and 1e-3 from scratch or with LoRA. For
    `grpo`, a tenth of that."""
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
    """Several rows, or for grpo a group's answers, share a line, and don't attend to each other."""
    activation_checkpointing: bool = False
    """Compute each layer again for its gradient, in place of keeping what it made."""
    compile: bool | None = None
    """Use torch.compile. By default for pretrain without LoRA, on CUDA."""
    keep_checkpoints: int = 2
    """The last ones to keep, besides that with the lowest validation loss."""
    turns: int = 1
    """For sql: with more than one, the model starts from the tables' names, and may look into the database."""
    sft_first: FirstStage | None = None
    grpo: GrpoSettings | None = None
    sdpo: SdpoSettings | None = None
    """Beside `objective: grpo`, it adds a term on the episodes' own errors."""
    label_similarity: float | None = None
    """For decide: the weight, in a label's logit, of its similarity to the state. By default 10."""

    def __post_init__(self) -> None:
        bounds.one_of("objective", self.objective, OBJECTIVES)
        bounds.one_of("decay", self.decay, DECAYS)
        bounds.one_of("device", self.device, DEVICES)
        bounds.at_least(1, self, "steps", "batch_size", "context", "turns")
        bounds.at_least(1, self, "checkpoint_every", "micro_batch_tokens", "keep_checkpoints")
        bounds.at_least(0, self, "label_similarity")
        bounds.share(self, "warmup", "weight_decay")
        bounds.above_zero(self, "learning_rate")
        for key, objectives in (("grpo", ["grpo"]), ("sdpo", ["sdpo", "grpo"]), ("sft_first", ["grpo", "sdpo"])):
            if getattr(self, key) and self.objective not in objectives:
                raise InputError(f"{key} goes with `objective: {' or '.join(objectives)}`. Set that, or remove it.")
        if self.sdpo and self.objective == "grpo" and self.turns == 1:
            raise InputError("sdpo learns from the turn after an error. Set `turns` to 2 or more, or remove it.")
        if not self.model:
            raise InputError("model is empty. Give a Hub id, a folder, or a mapping of architecture fields.")
        for key in ("revision", "base", "lora"):
            if getattr(self, key) is not None and self.from_scratch and not (key == "lora" and self.sft_first):
                raise InputError(f"{key} is for a model with weights, and this one is from scratch. Remove it.")
        if not self.gradient_clip > 0:
            raise InputError(f"gradient_clip is {self.gradient_clip}. Give a number above 0.")
        if not 0 <= self.seed < 1 << 63:
            raise InputError(f"seed is {self.seed}. Give a whole number from 0 to 2^63 - 1.")

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> Self:
        sections = {key: shape(**fields[key]) for key, shape in SECTIONS.items() if fields.get(key) is not None}
        return cls(**{**fields, **sections})

    def for_data(self, kind: str, layout: str) -> Self:
        """With its objective named, and that objective's defaults filled in."""
        fitting = [name for name, wanted in OBJECTIVES.items() if wanted == layout and ONLY_FOR.get(name, kind) == kind]
        if (objective := self.objective or fitting[0]) not in fitting:
            raise InputError(f"The objective {objective} is not for this kind of data. Use {' or '.join(fitting)}.")
        if self.turns > 1 and kind != "sql":
            raise InputError(f"`train.turns` is for sql, and this is {kind}. Remove it.")
        if objective == "decide" and (self.lora or self.base):
            raise InputError("decide trains a whole encoder. Remove `train.lora` and `train.base`.")
        if objective != "decide" and self.label_similarity is not None:
            raise InputError("`train.label_similarity` is for decisions. Remove it.")
        usual = LABEL_SIMILARITY if objective == "decide" else None
        similarity = usual if self.label_similarity is None else self.label_similarity
        grpo = self.grpo or (GrpoSettings() if objective == "grpo" else None)
        sdpo = self.sdpo or (SdpoSettings() if objective == "sdpo" else None)
        return replace(self, objective=objective, grpo=grpo, sdpo=sdpo, label_similarity=similarity)

    def first_stage(self) -> Self:
        """The settings of the run that `sft_first` asks for."""
        own, lora = asdict(self.sft_first or FirstStage()), None if self.from_scratch else self.lora
        return replace(self, objective="sft", sft_first=None, grpo=None, sdpo=None, lora=lora, **own)

    def context_on(self, manifest: Manifest) -> int:
        """A stream can be cut into blocks of any length. Examples were fitted to one."""
        built = manifest.tokenizer.context
        if manifest.layout != STREAM and self.context not in (None, built):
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
        untrained = (self.from_scratch and not self.sft_first) or self.lora
        return (SCRATCH_LEARNING_RATE if untrained else PRETRAINED_LEARNING_RATE) / (10 if self.grpo else 1)

    def result_settings(self) -> dict[str, object]:
        """The settings that decide what a run learns from a given dataset version.

        `context` is left to the caller, who knows the dataset's. The others left out change rounding only,
        and a run that ran out of memory must be able to go on with them changed.
        """
        incidental = {"context", "checkpoint_every", "keep_checkpoints", "micro_batch_tokens", "device"}
        incidental |= {"pack", "activation_checkpointing", "compile"}
        fields = asdict(replace(self, learning_rate=self.peak_learning_rate), dict_factory=_one_spelling)
        return {key: value for key, value in fields.items() if key not in incidental}


def _one_spelling(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """1 and 1.0 are the same setting, and one that isn't given has no say, so a new one renames no run."""
    return {
        key: int(one) if isinstance(one, float) and one.is_integer() else one for key, one in fields if one is not None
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
        bounds.one_of("split", self.split, HELD_OUT)
        bounds.at_least(1, self, "limit", "max_new_tokens", "batch_size")
        bounds.at_least(1, self, "prompts", "prompt_tokens", "continuation_tokens")

    def split_among(self, rows: Mapping[str, int]) -> str | None:
        """The split to score, given a manifest's row counts; none if it has no rows."""
        return next((split for split in HELD_OUT if self.split in (None, split) and rows[split]), None)
