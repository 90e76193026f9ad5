"""A run's state at one step, in safetensors and JSON. A checkpoint is whole or absent."""

import json
import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import torch
from safetensors.torch import load_file, save_file

from goldline.errors import InputError
from goldline.progress import Progress
from goldline.schemas.run import RunRecord
from goldline.store.files import draft_of, sha256_of, sync
from goldline.store.runs import RECORD, Run

State: TypeAlias = tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]
"""The weights, and the optimizer's moments."""

WEIGHTS, OPTIMIZER, SUMS = "weights.safetensors", "optimizer.safetensors", "checksums.json"


@dataclass(frozen=True)
class Checkpoint:
    path: Path

    @property
    def record(self) -> RunRecord:
        """The run as it stood, with its dataset's version."""
        return RunRecord.from_json((self.path / RECORD).read_text(), str(self.path / RECORD))

    @property
    def digest(self) -> str:
        return sha256_of(self.path / SUMS)

    def is_whole(self) -> bool:
        try:
            sums = json.loads((self.path / SUMS).read_bytes())
            return all(sha256_of(self.path / name) == sums[name] for name in (WEIGHTS, OPTIMIZER, RECORD))
        except (OSError, ValueError, KeyError, TypeError):
            return False

    def read(self) -> State:
        return load_file(self.path / WEIGHTS), load_file(self.path / OPTIMIZER)


def restore(state: State, where: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
    weights, saved = state
    if {name: one.shape for name, one in weights.items()} != {name: one.shape for name, one in _trained(model).items()}:
        raise InputError(f"{where}: the checkpoint is of another model. Use the recipe that made it.")
    with torch.no_grad():
        for name, tensor in _trained(model).items():
            tensor.copy_(weights[name])
    moments: dict[int, dict[str, torch.Tensor]] = {}
    for key, tensor in saved.items():
        number, _, name = key.partition(".")
        moments.setdefault(int(number), {})[name] = tensor.clone()
    optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})


def save(run: Run, record: RunRecord, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
    """The loader's place, the learning rate and the random state all follow from the step and the settings."""
    state = optimizer.state_dict()["state"]
    with whole_folder(run.checkpoints / f"step-{record.steps_done:08}") as folder:
        save_file({name: one.detach().contiguous() for name, one in _trained(model).items()}, folder / WEIGHTS)
        save_file({f"{n}.{name}": tensor for n in state for name, tensor in state[n].items()}, folder / OPTIMIZER)
        (folder / RECORD).write_text(record.to_json())
        (folder / SUMS).write_text(json.dumps({path.name: sha256_of(path) for path in sorted(folder.iterdir())}))
    # Any after this step are damaged ones that the run passed over.
    earlier = [path for path in _steps(run) if path.name <= f"step-{record.steps_done:08}"]
    kept = {*earlier[-record.settings.keep_checkpoints :], min(earlier, key=_validation_loss)}
    for old in set(_steps(run)) - kept:
        shutil.rmtree(old.rename(draft_of(old)))


def _validation_loss(path: Path) -> tuple[float, int]:
    """The best checkpoint's is lowest; with none measured, the latest's."""
    try:
        record = Checkpoint(path).record
    except (OSError, ValueError):
        return math.inf, 0
    return math.inf if record.validation_loss is None else record.validation_loss, -record.steps_done


def latest(run: Run, progress: Progress) -> Checkpoint | None:
    for checkpoint in map(Checkpoint, reversed(_steps(run))):
        if checkpoint.is_whole():
            return checkpoint
        progress.say(f"{checkpoint.path} is damaged, and is passed over.")
    return None


@contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """Yield a folder to fill, which takes the place of `path` once the block ends without an error."""
    draft = draft_of(path)
    draft.mkdir(parents=True)
    try:
        yield draft
        for file in draft.rglob("*"):
            sync(file)
        shutil.rmtree(path, ignore_errors=True)
        draft.rename(path)
        sync(path.parent)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _steps(run: Run) -> list[Path]:
    return sorted(run.checkpoints.glob("step-*"))


def _trained(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Tied weights once, under their first name. What is frozen comes from the starting model again."""
    return {name: weights for name, weights in model.named_parameters() if weights.requires_grad}
