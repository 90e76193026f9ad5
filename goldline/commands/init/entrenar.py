"""Convert a manifest of the entrenar trainer into a recipe.

Both its declarative format and its older one are understood. Every key that can't be converted is named in a warning.
`entrenar_keys` has the tables of keys.
"""

import os
import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from goldline.commands.init import entrenar_keys
from goldline.commands.init.draft import Draft, paths_to_strings, to_dataset_name
from goldline.commands.init.recipe import draft_recipe
from goldline.commands.init.survey import survey_files
from goldline.config.load import load_recipe
from goldline.errors import InputError, ModelError
from goldline.progress import Progress
from goldline.schemas.train import TrainSettings
from goldline.sources.fetch.locate import is_remote
from goldline.store.model_files import WEIGHT_SUFFIXES, find_weight_files

_MODEL_FILE_SUFFIXES = (".json", ".gguf", ".apr", ".safetensors")
_REQUIRED_FIELDS = {"hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads"}
_TOKEN_ID_COLUMNS = ("input_ids", "token_ids", "tokens")
_SIZE_FACTORS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "B": 10**9, "T": 10**12}
"""What entrenar's suffixes of a size stand for, as in "4K"."""
_SIZE = re.compile(r"(\d[\d_]{0,19}(?:\.\d{1,9})?(?:E\d{1,2})?) ?([KMGBT]?)", re.IGNORECASE)
_SIZE_KEY = re.compile(r".*(size|len|length|steps|layers|heads|embeddings|dim|interval|every|accumulation|rank)")


def is_manifest(content: Mapping[str, object]) -> bool:
    """Return whether a YAML file's content looks like an entrenar manifest, in either format."""
    sections = {key for key, value in content.items() if isinstance(value, Mapping)}
    return "entrenar" in content or any(
        sections >= pair for pair in ({"model", "data"}, {"base_model", "data"}, {"teacher", "student"})
    )


def convert_manifest(
    manifest: Mapping[str, Any], path: Path, recipe_folder: Path, cache: Path, progress: Progress
) -> Draft:
    """Convert the manifest that was read from `path` into a recipe that will be saved in `recipe_folder`."""
    if "teacher" in manifest:
        raise InputError(
            "this manifest distils a teacher model, which Goldline doesn't do. To train on text that the teacher "
            "wrote, pass that text to `goldline init`."
        )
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
        self.remaining = {key: _parse_size(key, value) for key, value in _flatten(manifest)}
        self.remaining.pop("entrenar", None)
        self.base_folders = _list_base_folders(
            path, [value for value in self.remaining.values() if isinstance(value, str)]
        )
        self.reasons = dict(entrenar_keys.UNSUPPORTED_REASONS)
        name = to_dataset_name(str(self.remaining.pop("name", path.stem)))
        self.draft = Draft(recipe_folder, {"name": name, "kind": "text"})
        if self.remaining.get("training.mode") == "instruction_tuning":
            del self.remaining["training.mode"]
            self.draft.content["kind"] = "chat"

    def convert_sources(self, cache: Path, progress: Progress) -> None:
        """Convert the paths of the training, validation and test data, and the column that holds the text."""
        train_key = next(filter(self._is_string, entrenar_keys.TRAIN_DATA_KEYS), None)
        if train_key is None:
            raise InputError("the manifest names no training data. Add `data.source` or `data.train`.")
        sources = self._describe_training_data(self._resolve(self.remaining.pop(train_key)), cache, progress)
        if self._is_string("data.input_column"):
            column = self.remaining.pop("data.input_column")
            columns = {"input_ids" if column in _TOKEN_ID_COLUMNS else "text": column}
        else:
            columns = sources[0].get("columns", {})
        for key, split in entrenar_keys.HELD_OUT_KEYS.items():
            if self._is_string(key):
                sources.append({"path": self._resolve(self.remaining.pop(key)), "split": split})
        self.draft.content["sources"] = [source | {"columns": columns} if columns else source for source in sources]

    def _describe_training_data(self, path: str | Path, cache: Path, progress: Progress) -> list[dict[str, Any]]:
        """Return the sources for the training data. Local data is surveyed, which also sets the recipe's kind."""
        if not isinstance(path, Path):
            return [{"path": path}]
        assumed_kind = self.draft.content["kind"]
        if not path.exists():
            self.draft.warnings.append(f"{path} does not exist, so its kind is assumed to be {assumed_kind}.")
            return [{"path": path}]
        known_kind = "text" if self.remaining.get("data.input_column") else None
        try:
            survey = survey_files(str(path), known_kind, cache, progress)
            data_draft, _ = draft_recipe(str(path), survey, self.draft.folder)
        except InputError as error:
            self.draft.warnings.append(
                f"The data was not recognized, so its kind is assumed to be {assumed_kind}: {error}"
            )
            return [{"path": path}]
        self.draft.content["kind"] = data_draft.content["kind"]
        if (section := survey.files[0].kind) in data_draft.content:
            self.draft.content[section] = data_draft.content[section]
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
        """Convert a pretrained model and its overrides, or the architecture of a model to train from scratch.

        entrenar starts from random weights if it finds none at the model's path, so manifests give "." for that.
        """
        fields = {key: field for key, field in entrenar_keys.MODEL_CONFIG_FIELDS.items() if key in self.remaining}
        model_key = next(filter(self._is_string, entrenar_keys.MODEL_KEYS), "model.path")
        address = self.remaining[model_key] if self._is_string(model_key) else "."
        is_builtin = address.startswith("builtin://")
        if "://" in address and not is_builtin and not address.startswith("hf://"):
            return
        model = self._resolve_model(address)
        has_weights = not is_builtin and (isinstance(model, str) or _has_weights(model))
        names_weights = not is_builtin and Path(address) != Path()

        if not has_weights and _REQUIRED_FIELDS.issubset(fields.values()):
            if names_weights:
                self.draft.warnings.append(
                    f"{model} has no weights, so the model is trained from scratch, as entrenar would do. To start "
                    "from weights, set `train.model` to their path."
                )
            self._convert_architecture(model_key, fields)
        elif has_weights or names_weights:
            if not has_weights:
                self.draft.warnings.append(f"{model} has no weights yet. Put them there before you train.")
            self._convert_pretrained_model(model_key, model, fields)
        else:
            self.draft.warnings.append(
                "The manifest has neither weights nor a whole architecture, so the recipe trains no model. To train "
                "one, add `train.model`."
            )

    def _convert_architecture(self, model_key: str, fields: Mapping[str, str]) -> None:
        config = {field: self.remaining[key] for key, field in fields.items() if field != "vocab_size"}
        self._set(model_key, "train.model", config)
        for key, field in fields.items():
            if field == "vocab_size":
                self.reasons[key] = "a new model takes its vocabulary size from the tokenizer"
            elif "train" in self.draft.content:
                del self.remaining[key]

    def _convert_pretrained_model(self, model_key: str, model: str | Path, fields: Mapping[str, str]) -> None:
        self._set(model_key, "train.model", model)
        for key, field in fields.items():
            if field == "attention_bias":
                self.reasons[key] = "the weights show whether there are biases"
            elif "train" in self.draft.content:
                self._set(key, f"train.overrides.{field}", self.remaining[key])

    def convert_tokenizer(self) -> None:
        for key in entrenar_keys.TOKENIZER_KEYS:
            if self._is_string(key):
                self._set(key, "tokenizer.name", self._resolve_model(self.remaining[key]))

    def convert_direct_equivalents(self) -> None:
        """Convert the keys that only change their name. Training keys need a model to have been converted."""
        lora_enabled = self.remaining.pop("lora.enabled", True)
        recipe_keys = (
            entrenar_keys.RECIPE_KEYS | entrenar_keys.LORA_RECIPE_KEYS if lora_enabled else entrenar_keys.RECIPE_KEYS
        )
        for key, recipe_key in recipe_keys.items():
            if key not in self.remaining or (recipe_key.startswith("train.") and "train" not in self.draft.content):
                continue
            value = self.remaining[key]
            if recipe_key == "train.decay" and isinstance(value, str):
                value = entrenar_keys.DECAY_NAMES.get(value, value)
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
            if key in entrenar_keys.BUILT_IN_VALUES and entrenar_keys.BUILT_IN_VALUES[key] == value:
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
        """Return a remote address in Goldline's form, or an absolute local path."""
        if address.startswith("hf://") and not address.startswith("hf://datasets/"):
            return address.replace("hf://", "hf://datasets/")
        return address if is_remote(address) else self._find_local(address)

    def _find_local(self, address: str) -> Path:
        """Return the path in the first base folder that has it, or else in the likeliest one."""
        paths = [folder / Path(address).expanduser() for folder in self.base_folders]
        return next(filter(Path.exists, paths), paths[0])

    def _resolve_model(self, address: str) -> str | Path:
        """Like `_resolve`, but keep OWNER/NAME as a Hugging Face Hub id unless it names a local file or folder."""
        address = address.removeprefix("hf://")
        is_hub_id = (
            address.count("/") == 1
            and not address.startswith((".", "/", "~"))
            and not self._find_local(address).exists()
            and not address.endswith(_MODEL_FILE_SUFFIXES)
        )
        return address if is_hub_id else self._resolve(address)


def _list_base_folders(manifest_path: Path, values: list[str]) -> list[Path]:
    """Return the folders that the manifest's relative paths may start from, the likeliest first.

    entrenar resolves them against its working directory. That is usually the project's root, above a folder such as
    `configs/train`. The likeliest folder has the most of what the manifest's `values` name.
    """
    folder, current = manifest_path.absolute().parent, Path.cwd()
    nearest = [current, folder] if folder.is_relative_to(current) else [folder, current]
    named = {path for value in values if "/" in value for path in (Path(value), *Path(value).parents)}
    candidates = dict.fromkeys([*nearest, *folder.parents[:2]])
    # A value may be a sentence, and `Path.exists` raises for a name that is too long.
    return sorted(candidates, key=lambda base: -sum(os.path.exists(base / path) for path in named))  # noqa: PTH110


def _has_weights(path: Path) -> bool:
    try:
        find_weight_files(path)
    except ModelError:
        return any(next(path.glob(f"*{suffix}"), None) for suffix in WEIGHT_SUFFIXES)
    return True


def _parse_size(key: str, value: Any) -> Any:
    """Return a size such as "4K" as a number, and any other value as it is."""
    match = _SIZE.fullmatch(value.strip()) if isinstance(value, str) and _SIZE_KEY.fullmatch(key) else None
    return int(float(match[1].replace("_", "")) * _SIZE_FACTORS[match[2].upper()]) if match else value


def _flatten(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each non-null value with its dotted key. The steps of a `preprocessing` list count as one section."""
    for key, value in section.items():
        if isinstance(value, Mapping) and key != "monitoring":  # That section gets one warning, not one for each key.
            yield from _flatten(value, f"{prefix}{key}.")
        elif key == "preprocessing" and isinstance(value, list) and all(isinstance(step, Mapping) for step in value):
            for step in value:
                yield from _flatten(step, f"{prefix}{key}.")
        elif value is not None:
            yield f"{prefix}{key}", value
