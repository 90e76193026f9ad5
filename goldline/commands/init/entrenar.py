"""Convert a manifest of the entrenar trainer into a recipe.

Both its declarative format and its older one are understood. Every key that can't be converted is named in a warning.
Keys are written with dots here, so `data.split.val` means the `val` in the `split` section of `data`.
"""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from goldline.commands.init.draft import Draft, paths_to_strings, to_dataset_name
from goldline.commands.init.recipe import draft_recipe
from goldline.commands.init.survey import survey_files
from goldline.config.load import load_recipe
from goldline.errors import InputError
from goldline.progress import Progress
from goldline.schemas.train import TrainSettings
from goldline.sources.fetch.locate import is_remote

_HELD_OUT_KEYS = {"data.val": "validation", "data.test": "test"}
_RECIPE_KEYS = {
    "data.split.val": "split.validation",
    "data.split.test": "split.test",
    "data.split.seed": "split.seed",
    "data.seq_len": "train.context",
    "data.max_length": "train.context",
    "data.preprocessing.tokenize.max_length": "train.context",
    "data.loader.batch_size": "train.batch_size",
    "data.batch_size": "train.batch_size",
    "seed": "train.seed",
    "training.seed": "train.seed",
    "model.device": "train.device",
    "optimizer.lr": "train.learning_rate",
    "optimizer.weight_decay": "train.weight_decay",
    "scheduler.name": "train.decay",
    "training.lr_scheduler": "train.decay",
    "scheduler.warmup.ratio": "train.warmup",
    "training.max_steps": "train.steps",
    "training.gradient.clip_norm": "train.gradient_clip",
    "training.grad_clip": "train.gradient_clip",
    "training.checkpoint.save_every": "train.checkpoint_every",
    "training.checkpoint.keep_last": "train.keep_checkpoints",
}
"""The recipe key for each manifest key that has a direct equivalent. Where two map to the same one, the first wins."""
_LORA_RECIPE_KEYS = {
    "lora.rank": "train.lora.rank",
    "lora.alpha": "train.lora.alpha",
    "lora.dropout": "train.lora.dropout",
    "lora.target_modules": "train.lora.targets",
    "lora.quantize_base": "train.lora.nf4",
}
_MODEL_CONFIG_FIELDS = {
    "model.architecture.hidden_size": "hidden_size",
    "model.architecture.intermediate_size": "intermediate_size",
    "model.architecture.vocab_size": "vocab_size",
    "model.architecture.rms_norm_eps": "rms_norm_eps",
    "model.architecture.rope_theta": "rope_theta",
    "model.architecture.num_layers": "num_hidden_layers",
    "model.architecture.num_hidden_layers": "num_hidden_layers",
    "model.architecture.num_heads": "num_attention_heads",
    "model.architecture.num_attention_heads": "num_attention_heads",
    "model.architecture.max_seq_length": "max_position_embeddings",
    "model.architecture.max_position_embeddings": "max_position_embeddings",
    "model.architecture.num_kv_heads": "num_key_value_heads",
    "model.architecture.use_bias": "attention_bias",
}
"""The field of a `transformers` model config for each manifest key that describes the architecture."""
_DECAY_NAMES = {"cosine_annealing": "cosine", "constant": "none"}
_BUILT_IN_VALUES = {
    "optimizer.name": "adamw",
    "data.loader.shuffle": True,
    "model.architecture.type": "transformer",
    "model.mode": "transformer",
    "training.mode": "causal_lm",
    "lora.quant_type": "nf4",
    "lora.bias": "none",
}
"""Settings that describe what Goldline always does, and so need neither a recipe key nor a warning."""
_UNSUPPORTED_REASONS = {
    "training.epochs": "Goldline counts steps, so set `train.steps`",
    "optimizer.name": "the optimizer is always AdamW",
    "data.output_column": "the kind `text` trains on every token; for prompts with answers, use the kind `traces`",
    "output.dir": "runs are kept in the store",
    "training.output_dir": "runs are kept in the store",
}
_MODEL_FILE_SUFFIXES = (".json", ".gguf", ".apr", ".safetensors")


def is_manifest(content: Mapping[str, object]) -> bool:
    """Return whether a YAML file's content looks like an entrenar manifest, in either format."""
    return "entrenar" in content or all(isinstance(content.get(key), Mapping) for key in ("model", "data"))


def convert_manifest(
    manifest: Mapping[str, Any], path: Path, recipe_folder: Path, cache: Path, progress: Progress
) -> Draft:
    """Convert the manifest that was read from `path` into a recipe that will be saved in `recipe_folder`."""
    converter = _Converter(manifest, path, recipe_folder)
    converter.convert_sources(cache, progress)
    converter.convert_train_share()
    converter.convert_model()
    converter.convert_tokenizer()
    converter.convert_direct_equivalents()
    converter.convert_step_counts()
    converter.warn_about_remaining_keys()
    return converter.draft


class _Converter:
    """Moves keys from `remaining` into `draft`, so that what is left at the end is what could not be converted."""

    def __init__(self, manifest: Mapping[str, Any], path: Path, recipe_folder: Path) -> None:
        self.remaining = dict(_flatten(manifest))
        self.remaining.pop("entrenar", None)
        self.manifest_folder = path.absolute().parent
        self.reasons = dict(_UNSUPPORTED_REASONS)
        name = to_dataset_name(str(self.remaining.pop("name", path.stem)))
        self.draft = Draft(recipe_folder, {"name": name, "kind": "text"})

    def convert_sources(self, cache: Path, progress: Progress) -> None:
        """Convert the paths of the training, validation and test data, and the column that holds the text."""
        train_key = next((key for key in ("data.train", "data.source") if self._is_string(key)), None)
        if train_key is None:
            raise InputError("the manifest names no training data. Add `data.source` or `data.train`.")
        sources = self._describe_training_data(self._resolve(self.remaining.pop(train_key)), cache, progress)
        if self._is_string("data.input_column"):
            columns = {"text": self.remaining.pop("data.input_column")}
        else:
            columns = sources[0].get("columns", {})
        for key, split in _HELD_OUT_KEYS.items():
            if self._is_string(key):
                sources.append({"path": self._resolve(self.remaining.pop(key)), "split": split})
        self.draft.content["sources"] = [source | {"columns": columns} if columns else source for source in sources]

    def _describe_training_data(self, path: str | Path, cache: Path, progress: Progress) -> list[dict[str, Any]]:
        """Return the sources for the training data. Local data is surveyed, which also sets the recipe's kind."""
        if not isinstance(path, Path):
            return [{"path": path}]
        if not path.exists():
            self.draft.warnings.append(f"{path} does not exist, so its kind is assumed to be text.")
            return [{"path": path}]
        known_kind = "text" if self.remaining.get("data.input_column") else None
        try:
            survey = survey_files(str(path), known_kind, cache, progress)
            data_draft, _ = draft_recipe(str(path), survey, self.draft.folder)
        except InputError as error:
            self.draft.warnings.append(f"The data was not recognized, so its kind is assumed to be text: {error}")
            return [{"path": path}]
        kind = self.draft.content["kind"] = data_draft.content["kind"]
        if kind in data_draft.content:
            self.draft.content[kind] = data_draft.content[kind]
        if not known_kind:
            self.draft.warnings += data_draft.warnings
        return list(data_draft.content["sources"])

    def convert_train_share(self) -> None:
        """Express `data.split.train` through the held-out shares, because a recipe trains on whatever they leave."""
        shares = [self.remaining.get(f"data.split.{name}", 0) for name in ("train", "val", "test")]
        if shares[0] and all(type(share) in (int, float) for share in shares):
            del self.remaining["data.split.train"]
            missing_key = "data.split.test" if "data.split.val" in self.remaining else "data.split.val"
            self.remaining.setdefault(missing_key, max(round(1 - sum(shares), 9), 0))
            self.remaining.setdefault("data.split.test", 0)

    def convert_model(self) -> None:
        """Convert a pretrained model and its overrides, or the architecture of a model to train from scratch."""
        model_key = "model.source" if "model.source" in self.remaining else "model.path"
        if not self._is_string(model_key):
            return
        model = self.remaining[model_key]
        fields = {key: field for key, field in _MODEL_CONFIG_FIELDS.items() if key in self.remaining}
        if model.startswith("builtin://") and fields:
            # A new model takes its vocabulary size from the tokenizer.
            config = {field: self.remaining.pop(key) for key, field in fields.items() if field != "vocab_size"}
            self._set(model_key, "train.model", config)
        elif "://" not in model or model.startswith("hf://"):
            self._set(model_key, "train.model", self._resolve_model(model))
            if "train" in self.draft.content:
                for key, field in fields.items():
                    self._set(key, f"train.overrides.{field}", self.remaining[key])

    def convert_tokenizer(self) -> None:
        for key in ("data.tokenizer", "data.preprocessing.tokenize.tokenizer"):
            if self._is_string(key):
                self._set(key, "tokenizer.name", self._resolve_model(self.remaining[key]))

    def convert_direct_equivalents(self) -> None:
        """Convert the keys that only change their name. Training keys need a model to have been converted."""
        lora_enabled = self.remaining.pop("lora.enabled", True)
        recipe_keys = _RECIPE_KEYS | _LORA_RECIPE_KEYS if lora_enabled else _RECIPE_KEYS
        for key, recipe_key in recipe_keys.items():
            if key not in self.remaining or (recipe_key.startswith("train.") and "train" not in self.draft.content):
                continue
            value = self.remaining[key]
            if recipe_key == "train.decay" and isinstance(value, str):
                value = _DECAY_NAMES.get(value, value)
            self._set(key, recipe_key, value)

    def convert_step_counts(self) -> None:
        """Fold gradient accumulation into the batch size, and turn warm-up steps into a fraction of all steps."""
        train = self.draft.content.get("train")
        if train is None:
            return
        for key in ("training.gradient.accumulation_steps", "training.gradient_accumulation"):
            accumulation_steps = self.remaining.get(key)
            if type(accumulation_steps) is int and accumulation_steps > 0:
                train["batch_size"] = int(train.get("batch_size", TrainSettings.batch_size)) * self.remaining.pop(key)
        for key in ("scheduler.warmup.steps", "training.warmup_steps"):
            warmup_steps = self.remaining.get(key)
            if type(warmup_steps) is int and 0 <= warmup_steps < int(train.get("steps", 0)):
                train["warmup"] = self.remaining.pop(key) / int(train["steps"])

    def warn_about_remaining_keys(self) -> None:
        for key, value in self.remaining.items():
            if key in _BUILT_IN_VALUES and _BUILT_IN_VALUES[key] == value:
                continue
            reason = f" ({self.reasons[key]})" if key in self.reasons else ""
            self.draft.warnings.append(f"Not carried over: {key}{reason}")

    def _set(self, manifest_key: str, recipe_key: str, value: object) -> None:
        """Set a recipe key, unless that would change an earlier value or make the recipe invalid."""
        content = deepcopy(self.draft.content)
        *section_names, name = recipe_key.split(".")
        section = content
        for section_name in section_names:
            section = section.setdefault(section_name, {})
        if section.setdefault(name, value) != value:
            self.reasons[manifest_key] = f"`{recipe_key}` is already set by another key"
            return
        try:
            load_recipe(paths_to_strings(content))
        except InputError as error:
            self.reasons[manifest_key] = str(error).removeprefix("recipe: ").rstrip(".")
            return
        self.draft.content = content
        self.remaining.pop(manifest_key, None)

    def _is_string(self, key: str) -> bool:
        return isinstance(self.remaining.get(key), str)

    def _resolve(self, address: str) -> str | Path:
        """Return a remote address in Goldline's form, or a local path resolved against the manifest's folder."""
        if address.startswith("hf://") and not address.startswith("hf://datasets/"):
            return address.replace("hf://", "hf://datasets/")
        return address if is_remote(address) else self.manifest_folder / address

    def _resolve_model(self, address: str) -> str | Path:
        """Like `_resolve`, but keep OWNER/NAME as a Hugging Face Hub id unless it names a local file or folder."""
        address = address.removeprefix("hf://")
        is_hub_id = (
            address.count("/") == 1
            and not address.startswith((".", "/", "~"))
            and not (self.manifest_folder / address).exists()
            and not address.endswith(_MODEL_FILE_SUFFIXES)
        )
        return address if is_hub_id else self._resolve(address)


def _flatten(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each non-null value with its dotted key. The steps of a `preprocessing` list count as one section."""
    for key, value in section.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        elif key == "preprocessing" and isinstance(value, list) and all(isinstance(step, Mapping) for step in value):
            for step in value:
                yield from _flatten(step, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value
