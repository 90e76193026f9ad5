"""A recipe from an entrenar manifest, in its declarative form or its older one. No key is lost in silence."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

from goldline.commands.init.draft import Draft, dataset_name
from goldline.commands.init.recipe import drafted
from goldline.commands.init.survey import survey
from goldline.config.load import load_recipe
from goldline.errors import InputError
from goldline.progress import Progress
from goldline.schemas.train import TrainSettings
from goldline.sources.fetch.locate import is_remote

_SOURCES = {"data.train": None, "data.source": None, "data.val": "validation", "data.test": "test"}
_PLAIN = {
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
_LORA = {"rank": "rank", "alpha": "alpha", "dropout": "dropout", "target_modules": "targets", "quantize_base": "nf4"}
_ARCHITECTURE = {
    **{name: name for name in ("hidden_size", "intermediate_size", "vocab_size", "rms_norm_eps", "rope_theta")},
    **dict.fromkeys(("num_layers", "num_hidden_layers"), "num_hidden_layers"),
    **dict.fromkeys(("num_heads", "num_attention_heads"), "num_attention_heads"),
    **dict.fromkeys(("max_seq_length", "max_position_embeddings"), "max_position_embeddings"),
    "num_kv_heads": "num_key_value_heads",
    "use_bias": "attention_bias",
}
_ALREADY_SO = {"optimizer.name": "adamw", "data.loader.shuffle": True, "model.architecture.type": "transformer"}
_ALREADY_SO |= {
    "model.mode": "transformer",
    "training.mode": "causal_lm",
    "lora.quant_type": "nf4",
    "lora.bias": "none",
}
_WHY = {
    "training.epochs": "Goldline counts steps: set `train.steps`",
    "optimizer.name": "the optimizer is AdamW",
    "data.output_column": "a text is learnt whole; for a prompt and its answer, use the kind `traces`",
    "output.dir": "runs are kept in the store",
    "training.output_dir": "runs are kept in the store",
}


def is_manifest(data: Mapping[str, object]) -> bool:
    return "entrenar" in data or all(isinstance(data.get(key), Mapping) for key in ("model", "data"))


def converted(manifest: Mapping[str, Any], path: Path, folder: Path, cache: Path, progress: Progress) -> Draft:
    left, home = dict(_flattened(manifest)), path.absolute().parent
    left.pop("entrenar", None)
    draft, refused = Draft(folder, {"name": dataset_name(str(left.pop("name", path.stem))), "kind": "text"}), dict(_WHY)

    def carry(key: str, target: str, value: object) -> None:
        """Only what the recipe takes, and what no earlier key has set otherwise."""
        changed = deepcopy(draft.keys)
        *above, last = target.split(".")
        section = changed
        for name in above:
            section = section.setdefault(name, {})
        try:
            if section.setdefault(last, value) != value:
                raise InputError(f"`{target}` is set by another key")
            load_recipe(as_written(changed))
        except InputError as error:
            refused[key] = str(error).removeprefix("recipe: ").rstrip(".")
            return
        draft.keys = changed
        left.pop(key, None)

    _carry_data(left, draft, home, cache, progress)
    if isinstance(model := left.get(key := "model.source" if "model.source" in left else "model.path"), str):
        fields = {name: f"model.architecture.{name}" for name in _ARCHITECTURE if f"model.architecture.{name}" in left}
        anew = model.startswith("builtin://")
        if "://" not in model or model.startswith("hf://"):
            carry(key, "train.model", _place(model.removeprefix("hf://"), home, model=True))
        elif anew and fields:
            carry(
                key, "train.model", {_ARCHITECTURE[n]: left.pop(old) for n, old in fields.items() if n != "vocab_size"}
            )
        for name, old in fields.items() if "train" in draft.keys and not anew else ():
            carry(old, f"train.overrides.{_ARCHITECTURE[name]}", left[old])
    for key in ("data.tokenizer", "data.preprocessing.tokenize.tokenizer"):
        if isinstance(left.get(key), str):
            carry(key, "tokenizer.name", _place(left[key].removeprefix("hf://"), home, model=True))
    lora = {f"lora.{old}": f"train.lora.{new}" for old, new in _LORA.items()} if left.pop("lora.enabled", True) else {}
    for key, target in (_PLAIN | lora).items():
        if key in left and ("train" in draft.keys or not target.startswith("train.")):
            carry(key, target, _decay(left[key]) if target == "train.decay" else left[key])
    _carry_sums(left, draft)
    for key, value in left.items():
        if _ALREADY_SO.get(key, ...) != value:
            draft.remarks.append(f"Not carried over: {key}" + f" ({refused.get(key)})" * (key in refused))
    return draft


def _carry_data(left: dict[str, Any], draft: Draft, home: Path, cache: Path, progress: Progress) -> None:
    keys = [key for key in _SOURCES if isinstance(left.get(key), str)]
    keys = [key for key in keys if not (key == "data.source" and "data.train" in keys)]
    if not keys or _SOURCES[keys[0]]:
        raise InputError("it names no training data, as `data.source` or `data.train`. Add that.")
    paths, named = [_place(left.pop(key), home) for key in keys], left.get("data.input_column")
    sources: list[dict[str, Any]] = [{"path": paths[0]}]
    if isinstance(paths[0], Path) and paths[0].exists():
        try:
            surveyed = survey(str(paths[0]), "text" if named else None, cache, progress)
            own, _ = drafted(str(paths[0]), surveyed, draft.folder)
        except InputError as error:
            draft.remarks.append(f"Its data is taken to be text, though it was not recognized: {error}")
        else:
            sources, kind = own.keys["sources"], own.keys["kind"]
            draft.keys |= {key: own.keys[key] for key in ("kind", kind) if key in own.keys}
            draft.remarks += [] if named else own.remarks
    elif isinstance(paths[0], Path):
        draft.remarks.append(f"{paths[0]} is not there, so its kind is taken to be text.")
    columns = {"text": left.pop("data.input_column")} if isinstance(named, str) else sources[0].get("columns")
    sources += [{"path": path, "split": _SOURCES[key]} for key, path in zip(keys[1:], paths[1:], strict=True)]
    draft.keys["sources"] = [source | ({"columns": columns} if columns else {}) for source in sources]
    shares = [left.get(f"data.split.{name}", 0) for name in ("train", "val", "test")]
    if shares[0] and all(type(share) in (int, float) for share in shares):  # Train is what the others leave.
        del left["data.split.train"]
        rest = "data.split.test" if "data.split.val" in left else "data.split.val"
        left.setdefault(rest, max(round(1 - sum(shares), 9), 0))
        left.setdefault("data.split.test", 0)


def _carry_sums(left: dict[str, Any], draft: Draft) -> None:
    """Goldline's batch is a whole step's, and its warm-up a share of the steps."""
    if (train := draft.keys.get("train")) is None:
        return
    for key in ("training.gradient.accumulation_steps", "training.gradient_accumulation"):
        if type(passes := left.get(key)) is int and passes > 0:
            train["batch_size"] = int(train.get("batch_size", TrainSettings.batch_size)) * left.pop(key)
    for key in ("scheduler.warmup.steps", "training.warmup_steps"):
        if type(steps := left.get(key)) is int and 0 <= steps < int(train.get("steps", 0)):
            train["warmup"] = left.pop(key) / int(train["steps"])


def _decay(name: object) -> object:
    return {"cosine_annealing": "cosine", "constant": "none"}.get(name, name) if isinstance(name, str) else name


def _place(address: str, home: Path, model: bool = False) -> str | Path:
    if address.startswith("hf://") and not address.startswith("hf://datasets/"):
        return address.replace("hf://", "hf://datasets/")
    on_hub = model and address.count("/") == 1 and not address.startswith((".", "/", "~"))
    on_hub = (
        on_hub and not (home / address).exists() and not address.endswith((".json", ".gguf", ".apr", ".safetensors"))
    )
    return address if is_remote(address) or on_hub else home / address


def _flattened(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif key == "preprocessing" and isinstance(value, list) and all(isinstance(one, Mapping) for one in value):
            yield from (pair for step in value for pair in _flattened(step, f"{prefix}{key}."))
        elif value is not None:
            yield f"{prefix}{key}", value


def as_written(value: Any) -> Any:
    """With its paths as text."""
    if isinstance(value, Mapping):
        return {key: as_written(one) for key, one in value.items()}
    return list(map(as_written, value)) if isinstance(value, list) else str(value) if isinstance(value, Path) else value
