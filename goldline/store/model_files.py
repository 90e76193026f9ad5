"""Which files of a folder are a model's weights. This needs no torch."""

import re
from pathlib import Path

from goldline.errors import ModelError
from goldline.files import sha256_of
from goldline.schemas.manifest import fingerprint

WEIGHT_SUFFIXES = (".apr", ".safetensors", ".gguf")
_USUAL = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_STEP = re.compile(r"model-step-(\d+)")
_SHARD = re.compile(r".*-\d{5}-of-\d{5}\.safetensors|.*\.safetensors\.index\.json")


def local_model_path(name: str) -> Path | None:
    """The folder or file that a model's name is, unless it is a Hub id."""
    path = Path(name).expanduser()
    if path.is_absolute() and not path.exists():
        raise ModelError(f"{path}: the starting model is not there. Put it there, or link it.")
    return path.absolute() if path.exists() else None


def find_model(path: Path) -> Path:
    """A run's folder stands for its final model."""
    return path / "model" if (path / "run.json").is_file() else path


def find_weight_files(path: Path) -> Path:
    """One file, or a folder as transformers writes them. The highest step wins, then `model-best`, then `model`."""
    if path.is_file():
        return path.parent if _SHARD.fullmatch(path.name) else path
    files = [file for suffix in WEIGHT_SUFFIXES for file in sorted(path.glob(f"*{suffix}"))]
    if steps := [(int(step[1]), -n, file) for n, file in enumerate(files) if (step := _STEP.fullmatch(file.stem))]:
        return max(steps)[2]
    for stem in ("model-best", "model"):
        if named := [file for file in files if file.stem == stem]:
            return path if named[0].name in _USUAL else named[0]
    if any((path / name).is_file() for name in _USUAL):
        return path
    if len(files) != 1:
        found = f"several files of weights: {', '.join(file.name for file in files)}" if files else "no weights"
        raise ModelError(f"{path}: the folder has {found}. Name one .safetensors, .gguf or .apr file.")
    return files[0]


def model_hash(path: Path) -> str:
    """Stands for a model's configuration and weights, wherever they lie and whatever they are called."""
    weights = find_weight_files(path)
    if weights.is_dir():
        patterns = ("config.json", "*.safetensors", "pytorch_model*.bin")
        return fingerprint({file.name: sha256_of(file) for pattern in patterns for file in weights.glob(pattern)})
    return fingerprint([sha256_of(file) for file in (weights, weights.with_name("config.json")) if file.is_file()])
