"""Save and restore checkpoints: the trainable weights, the optimizer's state and the run's record at one step.

A checkpoint is written atomically, with checksums. It needs nothing else, because the data loader's position, the
learning rate and the random state can all be computed from the step number and the settings.
"""

import math
import shutil
from dataclasses import dataclass

import torch
from safetensors.torch import load_file, save_file

from goldline.errors import InputError
from goldline.files import sha256_of, temporary_path
from goldline.locations.checked import CHECKSUMS_FILE, DamagedFileError, atomic_folder, verified_folder
from goldline.locations.protocol import Location
from goldline.progress import Progress
from goldline.schemas.run import RunRecord
from goldline.store.runs import CHECKPOINTS_FOLDER, RECORD_FILE, Run

WEIGHTS_FILE = "weights.safetensors"
OPTIMIZER_FILE = "optimizer.safetensors"


@dataclass(frozen=True)
class CheckpointTensors:
    """A checkpoint's tensors, loaded into memory."""

    weights: dict[str, torch.Tensor]
    optimizer: dict[str, torch.Tensor]
    """The optimizer's state, under keys such as `3.exp_avg`, where 3 is the parameter's index."""


@dataclass(frozen=True)
class Checkpoint:
    """One checkpoint's folder, `RUN/checkpoints/step-N`."""

    location: Location

    @property
    def record(self) -> RunRecord:
        """The run's record at the time of this checkpoint."""
        return Run(self.location).record

    @property
    def run(self) -> Run:
        """The run that saved it."""
        return Run(self.location.parent.parent)

    @property
    def digest(self) -> str:
        """A hash of the checkpoint's whole content."""
        return sha256_of(self.location.local / CHECKSUMS_FILE)

    def read(self) -> CheckpointTensors:
        folder = self.location.local
        return CheckpointTensors(load_file(folder / WEIGHTS_FILE), load_file(folder / OPTIMIZER_FILE))


def save(run: Run, record: RunRecord, model: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
    """Write a checkpoint for step `record.steps_done`, and delete the ones that are no longer needed."""
    weights = {name: parameter.detach().contiguous() for name, parameter in _trainable_parameters(model).items()}
    optimizer_tensors = {
        f"{index}.{name}": tensor
        for index, parameter_state in optimizer.state_dict()["state"].items()
        for name, tensor in parameter_state.items()
    }
    folder_name = f"step-{record.steps_done:08}"
    with atomic_folder(run.location / CHECKPOINTS_FOLDER / folder_name) as folder:
        save_file(weights, folder / WEIGHTS_FILE)
        save_file(optimizer_tensors, folder / OPTIMIZER_FILE)
        (folder / RECORD_FILE).write_text(record.to_json())
    _prune(run, folder_name, record.settings.keep_checkpoints)


def _prune(run: Run, newest: str, keep_count: int) -> None:
    """Delete every checkpoint except the last `keep_count` and the one with the lowest validation loss."""
    root = run.location / CHECKPOINTS_FOLDER
    keys = [entry.key for entry in root.list_files()]
    # A checkpoint with a later step than the newest is a damaged one that was skipped when the run resumed.
    complete = [name for name in _list_folders(run) if name <= newest and f"{name}/{CHECKSUMS_FILE}" in keys]
    best = min(complete, key=lambda name: _best_first_key(Checkpoint(root / name)))
    kept = {*complete[-keep_count:], best}
    for folder in run.checkpoints.glob("step-*"):
        if folder.name not in kept:
            # It is renamed first, so that a kill can't leave half a checkpoint under its real name.
            shutil.rmtree(folder.rename(temporary_path(folder)))
    root.remove(key for key in keys if key.partition("/")[0] not in kept)


def _best_first_key(checkpoint: Checkpoint) -> tuple[float, int]:
    """Return a sort key that puts the lowest validation loss first and, among equals, the latest step."""
    try:
        record = checkpoint.record
    except InputError:
        return math.inf, 0
    loss = math.inf if record.validation_loss is None else record.validation_loss
    return loss, -record.steps_done


def find_latest(run: Run, progress: Progress) -> Checkpoint | None:
    """Return the run's last checkpoint that matches its checksums, downloading it if the run is in a bucket."""
    for name in reversed(_list_folders(run)):
        checkpoint = Checkpoint(run.location / CHECKPOINTS_FOLDER / name)
        try:
            verified_folder(checkpoint.location)
        except DamagedFileError as error:
            progress.warn(f"{checkpoint.location} is damaged, so it is skipped. {error}")
        else:
            return checkpoint
    return None


def restore(
    tensors: CheckpointTensors, location: Location, model: torch.nn.Module, optimizer: torch.optim.Optimizer
) -> None:
    """Load a checkpoint's tensors into the model and the optimizer. `location` names it in an error message."""
    parameters = _trainable_parameters(model)
    saved_shapes = {name: tensor.shape for name, tensor in tensors.weights.items()}
    if saved_shapes != {name: parameter.shape for name, parameter in parameters.items()}:
        raise InputError(f"{location}: the checkpoint is of another model. Use the recipe that made it.")
    with torch.no_grad():
        for name, parameter in parameters.items():
            parameter.copy_(tensors.weights[name])

    optimizer_state: dict[int, dict[str, torch.Tensor]] = {}
    for key, tensor in tensors.optimizer.items():
        index, _, name = key.partition(".")
        optimizer_state.setdefault(int(index), {})[name] = tensor.clone()
    optimizer.load_state_dict(optimizer.state_dict() | {"state": optimizer_state})


def _list_folders(run: Run) -> list[str]:
    """Return the names of the run's checkpoint folders, earliest step first."""
    keys = [entry.key for entry in (run.location / CHECKPOINTS_FOLDER).list_files()]
    return sorted({key.partition("/")[0] for key in keys if key.startswith("step-")})


def _trainable_parameters(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """Return the parameters that a checkpoint stores. Tied weights appear once, under their first name.

    Frozen weights are not stored, because they are loaded from the starting model again.
    """
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}
