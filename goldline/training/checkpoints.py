"""A run's state at one step, in safetensors and JSON. A checkpoint is whole or absent."""

import math
import shutil
from dataclasses import dataclass
from typing import TypeAlias

import torch
from safetensors.torch import load_file, save_file

from goldline.errors import InputError
from goldline.files import sha256_of, temporary_path
from goldline.locations.checked import CHECKSUMS_FILE, DamagedFileError, atomic_folder, verified_folder
from goldline.locations.protocol import Location
from goldline.progress import Progress
from goldline.schemas.run import RunRecord
from goldline.store.runs import CHECKPOINTS, RECORD, Run

State: TypeAlias = tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]
"""The weights, and the optimizer's moments."""

WEIGHTS, OPTIMIZER = "weights.safetensors", "optimizer.safetensors"


@dataclass(frozen=True)
class Checkpoint:
    location: Location

    @property
    def record(self) -> RunRecord:
        """The run as it stood, with its dataset's version."""
        return Run(self.location).record

    @property
    def digest(self) -> str:
        return sha256_of(self.location.local / CHECKSUMS_FILE)

    def read(self) -> State:
        return load_file(self.location.local / WEIGHTS), load_file(self.location.local / OPTIMIZER)


def restore(state: State, where: Location, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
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
    name, above = f"step-{record.steps_done:08}", run.location / CHECKPOINTS
    with atomic_folder(above / name) as folder:
        save_file({name: one.detach().contiguous() for name, one in _trained(model).items()}, folder / WEIGHTS)
        save_file({f"{n}.{name}": tensor for n in state for name, tensor in state[n].items()}, folder / OPTIMIZER)
        (folder / RECORD).write_text(record.to_json())
    keys = [entry.key for entry in above.entries()]
    # Any after this step are damaged ones that the run passed over.
    earlier = [step for step in _steps(run) if step <= name and f"{step}/{CHECKSUMS_FILE}" in keys]
    best = min(earlier, key=lambda step: _validation_loss(Checkpoint(above / step)))
    kept = {*earlier[-record.settings.keep_checkpoints :], best}
    for old in run.checkpoints.glob("step-*"):
        if old.name not in kept:
            shutil.rmtree(old.rename(temporary_path(old)))
    above.remove(key for key in keys if key.partition("/")[0] not in kept)


def _validation_loss(checkpoint: Checkpoint) -> tuple[float, int]:
    """The best checkpoint's is lowest; with none measured, the latest's."""
    try:
        record = checkpoint.record
    except InputError:
        return math.inf, 0
    return math.inf if record.validation_loss is None else record.validation_loss, -record.steps_done


def latest(run: Run, progress: Progress) -> Checkpoint | None:
    """The last whole one, on this machine."""
    for checkpoint in (Checkpoint(run.location / CHECKPOINTS / step) for step in reversed(_steps(run))):
        try:
            verified_folder(checkpoint.location)
            return checkpoint
        except DamagedFileError as damage:
            progress.log(f"{checkpoint.location} is damaged, and is passed over. {damage}")
    return None


def _steps(run: Run) -> list[str]:
    return sorted(
        {entry.key.partition("/")[0] for entry in (run.location / CHECKPOINTS).entries() if entry.key[:5] == "step-"}
    )


def _trained(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Tied weights once, under their first name. What is frozen comes from the starting model again."""
    return {name: weights for name, weights in model.named_parameters() if weights.requires_grad}
