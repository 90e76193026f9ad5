"""Finding and hashing the weights of a model on disk, without importing torch."""

import re
from pathlib import Path

from goldline.errors import ModelError
from goldline.files import sha256_of
from goldline.schemas.manifest import fingerprint

WEIGHT_SUFFIXES = (".apr", ".safetensors", ".gguf")
"""The supported formats of weight files, in order of preference."""

_TRANSFORMERS_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_STEP_STEM = re.compile(r"model-step-(\d+)")
_SHARD_OR_INDEX = re.compile(r".*-\d{5}-of-\d{5}\.safetensors|.*\.safetensors\.index\.json")


def local_model_path(name: str) -> Path | None:
    """Return the absolute path of the local file or folder that a model's name refers to, or None for a Hub id."""
    path = Path(name).expanduser()
    if path.exists():
        return path.absolute()
    if path.is_absolute():
        raise ModelError(f"{path}: the starting model is not there. Copy the model to this path, or link to it.")
    return None


def find_model(path: Path) -> Path:
    """Return the final model's folder if `path` is a training run's folder, and otherwise `path` itself."""
    return path / "model" if (path / "run.json").is_file() else path


def find_weight_files(path: Path) -> Path:
    """Return what to load a model's weights from: one file, or a folder in the format of transformers.

    Among several files in a folder, `model-step-N` with the highest N wins, then `model-best`, then `model`.
    """
    if path.is_file():
        return path.parent if _SHARD_OR_INDEX.fullmatch(path.name) else path
    files = [file for suffix in WEIGHT_SUFFIXES for file in sorted(path.glob(f"*{suffix}"))]

    steps = {file: int(match[1]) for file in files if (match := _STEP_STEM.fullmatch(file.stem))}
    if steps:
        return max(steps, key=lambda file: steps[file])
    for stem in ("model-best", "model"):
        for file in files:
            if file.stem == stem:
                return path if file.name in _TRANSFORMERS_FILES else file
    if any((path / name).is_file() for name in _TRANSFORMERS_FILES):
        return path
    if len(files) == 1:
        return files[0]
    contents = f"several files of weights: {', '.join(file.name for file in files)}" if files else "no weights"
    raise ModelError(f"{path}: the folder has {contents}. Name one .safetensors, .gguf or .apr file.")


def model_hash(path: Path) -> str:
    """Hash a model's configuration and weights. Moving or renaming the model does not change the hash."""
    weights = find_weight_files(path)
    if weights.is_dir():
        patterns = ("config.json", "*.safetensors", "pytorch_model*.bin")
        return fingerprint({file.name: sha256_of(file) for pattern in patterns for file in weights.glob(pattern)})
    return fingerprint([sha256_of(file) for file in (weights, weights.with_name("config.json")) if file.is_file()])
