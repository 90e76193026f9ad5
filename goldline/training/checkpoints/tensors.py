"""Write and read a checkpoint's tensors, so that a run can resume on any number of ranks.

A model that is not sharded is saved by the main process, in one file of weights and one of optimizer state. With FSDP
each rank saves such a pair, holding its own rows of every tensor, as `torch.chunk` divides them. Scalars are in every
rank's file. The optimizer's tensors have keys such as `3.exp_avg`, where 3 is the parameter's index.
"""

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TypeAlias

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from goldline.errors import InputError
from goldline.training.checkpoints.folders import OPTIMIZER, WEIGHTS, Checkpoint, name_tensor_file
from goldline.training.distributed import Distributed
from goldline.training.parallel import sharding

SHAPES_FILE = "shapes.json"
"""The file in a sharded checkpoint that gives each tensor's whole shape."""

Shapes: TypeAlias = dict[str, dict[str, list[int]]]
"""The shape of each tensor by its key, for the `WEIGHTS` and for the `OPTIMIZER`."""


def get_trainable_parameters(model: torch.nn.Module) -> dict[str, Tensor]:
    """Return the parameters that a checkpoint stores. Tied weights appear once, under their first name.

    Frozen weights are not stored, because they are loaded from the starting model again.
    """
    sharding.reshard(model)
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


@torch.no_grad()
def write_tensors(
    folder: Path, model: torch.nn.Module, optimizer: torch.optim.Optimizer, distributed: Distributed
) -> list[Path]:
    """Write this rank's files of a checkpoint to a local folder, and return their paths."""
    shard_count = distributed.size if sharding.find_root(model) else 1
    if distributed.rank >= shard_count:
        return []
    optimizer_state = {
        f"{index}.{name}": tensor
        for index, parameter_state in optimizer.state_dict()["state"].items()
        for name, tensor in parameter_state.items()
    }
    contents: dict[str, dict[str, Tensor]] = {WEIGHTS: get_trainable_parameters(model), OPTIMIZER: optimizer_state}

    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for content, tensors in contents.items():
        paths.append(folder / name_tensor_file(content, distributed.rank, shard_count))
        save_file({key: sharding.to_local(tensor).detach().contiguous() for key, tensor in tensors.items()}, paths[-1])
    if shard_count > 1 and distributed.is_main:
        paths.append(folder / SHAPES_FILE)
        paths[-1].write_text(json.dumps({content: _list_shapes(tensors) for content, tensors in contents.items()}))
    return paths


def unfreeze_trained_weights(model: torch.nn.Module, shapes: Shapes) -> None:
    """Unfreeze the weights that the checkpoint's run has been training. Call this before making the optimizer.

    An earlier release also saved weights that are now frozen, such as a vision tower. One that has no optimizer state
    never got a gradient, so it still has its starting value and stays frozen.
    """
    saved_weights = [weight for name, weight in model.named_parameters() if name in shapes[WEIGHTS]]
    if len(saved_weights) < len(shapes[WEIGHTS]):
        return  # `restore` refuses a checkpoint of another model.
    indices_with_state = {int(key.partition(".")[0]) for key in shapes[OPTIMIZER]}
    for index, weight in enumerate(_order_as_adamw(saved_weights)):
        if index in indices_with_state:
            weight.requires_grad_()


def _order_as_adamw(weights: Iterable[Tensor]) -> list[Tensor]:
    """Put a model's weights in the order of their indices in AdamW's state: the matrices, and then the vectors."""
    return sorted(weights, key=lambda weight: weight.ndim <= 1)


@torch.no_grad()
def restore(
    checkpoint: Checkpoint, model: torch.nn.Module, optimizer: torch.optim.Optimizer, distributed: Distributed
) -> None:
    """Load a verified checkpoint into the model and the optimizer, one tensor at a time. Every rank must call this.

    With FSDP each rank reads its own rows. With DDP the main process reads each tensor and sends it to the others,
    so their machines need no access to the checkpoint.
    """
    shapes = distributed.broadcast(lambda: read_shapes(checkpoint))
    weights = get_trainable_parameters(model)
    saved_weights = {name: weight for name, weight in model.named_parameters() if name in shapes[WEIGHTS]}
    if shapes[WEIGHTS] != _list_shapes(saved_weights) or not weights.keys() <= saved_weights.keys():
        raise InputError(f"{checkpoint.location}: the checkpoint is of another model. Use the recipe that made it.")

    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    index_by_id = {id(parameter): index for index, parameter in enumerate(parameters)}
    saved_parameters = parameters if len(saved_weights) == len(weights) else _order_as_adamw(saved_weights.values())
    state_by_index: dict[int, dict[str, Tensor]] = {}
    optimizer_tensors = {}
    for key, shape in shapes[OPTIMIZER].items():
        saved_index, _, name = key.partition(".")
        parameter = saved_parameters[int(saved_index)]
        tensor = torch.empty_like(parameter) if shape else torch.empty((), device=distributed.device)
        optimizer_tensors[key] = state_by_index.setdefault(index_by_id[id(parameter)], {})[name] = tensor

    def read_all() -> None:
        _ShardReader(checkpoint, WEIGHTS, distributed).fill(weights)
        _ShardReader(checkpoint, OPTIMIZER, distributed).fill(optimizer_tensors)

    if sharding.find_root(model):
        distributed.run_on_all(read_all)
    else:
        distributed.broadcast(read_all)
        for tensor in (*weights.values(), *optimizer_tensors.values()):
            distributed.copy_from_main(tensor)
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state_by_index})


class _ShardReader:
    """Reads one rank's rows of the weights or of the optimizer's state. It fetches only the files that hold them."""

    def __init__(self, checkpoint: Checkpoint, content: str, distributed: Distributed) -> None:
        self._checkpoint = checkpoint
        self._content = content
        self._distributed = distributed
        self._shard_count = checkpoint.shard_count
        self._paths: dict[int, Path] = {}

    def fill(self, tensors: Mapping[str, Tensor]) -> None:
        """Overwrite each tensor, or this rank's shard of it, with what is saved under its key."""
        rank, size = self._distributed.rank, self._distributed.size
        for key, tensor in tensors.items():
            if tensor.ndim == 0:
                with safe_open(self._fetch(rank * self._shard_count // size), "pt") as file:
                    tensor.copy_(file.get_tensor(key))
                continue
            local = sharding.to_local(tensor)
            wanted = range(len(tensor)) if local is tensor else _get_shard_rows(len(tensor), rank, size)
            for shard in range(self._shard_count):
                saved = _get_shard_rows(len(tensor), shard, self._shard_count)
                start, stop = max(wanted.start, saved.start), min(wanted.stop, saved.stop)
                if start < stop:
                    with safe_open(self._fetch(shard), "pt") as file:
                        rows = file.get_slice(key)[start - saved.start : stop - saved.start]
                        local[start - wanted.start : stop - wanted.start] = rows

    def _fetch(self, shard: int) -> Path:
        if shard not in self._paths:
            self._paths[shard] = self._checkpoint.fetch(name_tensor_file(self._content, shard, self._shard_count))
        return self._paths[shard]


def _get_shard_rows(row_count: int, shard: int, shard_count: int) -> range:
    """Return the rows of a tensor that FSDP gives to one rank. The last ranks may get fewer, or none."""
    rows_per_shard = math.ceil(row_count / shard_count)
    return range(row_count)[shard * rows_per_shard : (shard + 1) * rows_per_shard]


def _list_shapes(tensors: Mapping[str, Tensor]) -> dict[str, list[int]]:
    return {key: list(tensor.shape) for key, tensor in tensors.items()}


def read_shapes(checkpoint: Checkpoint) -> Shapes:
    """Return the whole shapes of a verified checkpoint's tensors, without loading them."""
    if checkpoint.shard_count > 1:
        return dict(json.loads(checkpoint.fetch(SHAPES_FILE).read_bytes()))
    shapes: Shapes = {}
    for content in (WEIGHTS, OPTIMIZER):
        with safe_open(checkpoint.fetch(name_tensor_file(content, 0, 1)), "pt") as file:
            shapes[content] = {key: file.get_slice(key).get_shape() for key in file.offset_keys()}
    return shapes
