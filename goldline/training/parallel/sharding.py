"""Shard a model's weights over the ranks with FSDP2, so that their gradients and optimizer state are sharded too.

Each rank keeps some rows of every weight. A transformer block's weights are gathered while it runs, and the weights
outside the blocks, such as the embeddings and the output head, for a whole forward and backward pass.

Gathering is a collective, so every rank must run a sharded model equally often. Work that differs between the ranks,
such as sampling, runs on the copy that `gathered` makes.
"""

import copy
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from transformers.modeling_layers import GradientCheckpointingLayer

from goldline.training import devices
from goldline.training.distributed import Distributed

Model = TypeVar("Model", bound=nn.Module)

_ROOT_ATTRIBUTE = "_sharding_root"


class ShardingRoot(nn.Module):
    """FSDP's root module, which owns the weights outside the blocks.

    The model itself can't be the root, because a loss may call its decoder and its output head separately.
    """

    def __init__(self, model: nn.Module, distributed: Distributed) -> None:
        super().__init__()
        self.model = model
        self.distributed = distributed
        self.compute_dtype = devices.get_compute_dtype(distributed.device)
        # A sharded module can't be copied, so copies are made from this one, which has no weights. The tuple stops
        # PyTorch from registering it as a submodule.
        placeholders = {name: torch.empty_like(weight, device="meta") for name, weight in model.named_parameters()}
        self._template = (_copy_with_weights(model, placeholders),)

    def forward(self, function: Callable[..., Any], /, **inputs: Tensor) -> Any:
        """Call a function that uses the model's weights."""
        return function(**inputs)

    def copy_model(self, weights: Mapping[str, Tensor]) -> nn.Module:
        """Return a plain copy of the model that has these weights."""
        return _copy_with_weights(self._template[0], weights)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def gather_own_weights(self, module: nn.Module, arguments: object) -> None:
        """Gather the weights outside the blocks, unless they are gathered already. This is a forward pre-hook."""
        cast(FSDPModule, self).unshard()


class ShardedLoss(nn.Module):
    """Runs the loss module of a sharded model inside FSDP's root, which overlaps communication with computation."""

    def __init__(self, loss_module: nn.Module, root: ShardingRoot) -> None:
        super().__init__()
        self.loss_module = loss_module
        self.root = root

    def forward(self, **inputs: Tensor) -> dict[str, Tensor]:
        sums: dict[str, Tensor] = self.root(self.loss_module, **inputs)
        return sums


def shard(model: nn.Module, distributed: Distributed) -> None:
    """Shard a model in place, ready to run. Every rank must call this, with the same weights."""
    keep_own_shards(model, distributed)
    initialize(model)


def keep_own_shards(model: nn.Module, distributed: Distributed) -> None:
    """Replace each weight with this rank's shard of it. This needs no other rank, and `initialize` must follow.

    The model moves to the device one block at a time, so the whole of it is never there. Each shard keeps its dtype,
    and is cast to bfloat16 when it is gathered if the device supports that. Gradients are always summed in float32.
    """
    root = ShardingRoot(model, distributed)
    mesh = DeviceMesh.from_group(cast(dist.ProcessGroup, dist.group.WORLD), distributed.device.type)
    # The inputs include advantages and log-probabilities, which must stay float32.
    policy = MixedPrecisionPolicy(root.compute_dtype, reduce_dtype=torch.float32, cast_forward_inputs=False)
    for weight in model.parameters():
        weight.data = weight.data.contiguous()
    for module in (*_find_blocks(model), root):
        fully_shard(module, mesh=mesh, mp_policy=policy)

    vars(model)[_ROOT_ATTRIBUTE] = root
    for module in {model, getattr(model, "base_model", model)}:
        module.register_forward_pre_hook(root.gather_own_weights, prepend=True)


@torch.no_grad()
def initialize(model: nn.Module) -> None:
    """Let FSDP set up a model after `keep_own_shards`. Every rank must call this. Any other model is left as it is."""
    if root := find_root(model):
        root(lambda: None)  # FSDP takes the first of its modules that is called for the root.
        reshard(model)


def find_root(model: nn.Module) -> ShardingRoot | None:
    """Return the root that `shard` gave this model, or None if the model is not sharded."""
    return vars(model).get(_ROOT_ATTRIBUTE)


def reshard(model: nn.Module) -> None:
    """Free any gathered weights, so that `model.parameters()` gives the shards that the optimizer updates."""
    root = find_root(model)
    for module in root.modules() if root else ():
        if isinstance(module, FSDPModule):
            module.reshard()


def to_local(tensor: Tensor) -> Tensor:
    """Return this rank's rows of a sharded tensor, and any other tensor as it is."""
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def to_whole(tensor: Tensor) -> Tensor:
    """Gather a sharded tensor on every rank, and return any other tensor as it is."""
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


@contextmanager
def gathered(model: Model) -> Iterator[Model]:
    """Yield a whole copy of a sharded model, which this rank can run by itself. Any other model is yielded as it is.

    Every rank must enter the block. The copy has the dtype that the model computes in, and is freed at the end.
    """
    root = find_root(model)
    if root is None:
        yield model
        return
    whole = root.copy_model({name: to_whole(weight.to(root.compute_dtype)) for name, weight in _iterate_shards(model)})
    try:
        yield cast(Model, whole.train(model.training))
    finally:
        for weight in whole.parameters():
            weight.data, weight.grad = weight.new_empty(0), None


def gather_on_main(model: Model) -> Model:
    """Return a sharded model as a plain one in the main process's CPU memory, and any other model as it is.

    Every rank must call this. The other ranks get a model without weights.
    """
    root = find_root(model)
    if root is None:
        return model
    device = "cpu" if root.distributed.is_main else "meta"
    return cast(Model, root.copy_model({name: to_whole(weight).to(device) for name, weight in _iterate_shards(model)}))


@torch.no_grad()
def copy_sharded(root: ShardingRoot) -> nn.Module:
    """Return a sharded copy of the root's model that isn't trained, in the dtype that the model computes in."""
    shards = dict(_iterate_shards(root.model))
    # The operating system gives these no memory, since they are never written before they are sharded.
    blanks = {name: torch.empty(weight.shape, dtype=root.compute_dtype) for name, weight in shards.items()}
    frozen = root.copy_model(blanks).requires_grad_(False).eval()
    shard(frozen, root.distributed)
    for name, weight in frozen.named_parameters():
        to_local(weight).copy_(to_local(shards[name]))
    return frozen


def _iterate_shards(model: nn.Module) -> Iterator[tuple[str, Tensor]]:
    reshard(model)
    return ((name, weight.detach()) for name, weight in model.named_parameters())


def _copy_with_weights(model: nn.Module, weights: Mapping[str, Tensor]) -> nn.Module:
    """Copy a model with other weights. Tied weights stay tied, and the buffers and configuration are shared."""
    shared = [*model.buffers(), *(getattr(module, "config", None) for module in model.modules())]
    replacements: dict[int, Any] = {id(value): value for value in shared}
    for name, weight in model.named_parameters():
        replacements[id(weight)] = nn.Parameter(weights[name], weight.requires_grad)
    return copy.deepcopy(model, memo=replacements)


def _find_blocks(model: nn.Module) -> list[nn.Module]:
    """Return the model's outermost transformer blocks. One that shares a weight with another module is left out."""
    class_names = getattr(model, "_no_split_modules", None) or ()
    use_counts = _count_weight_uses(model)
    blocks: dict[str, nn.Module] = {}
    for name, module in model.named_modules():
        in_list = name.rpartition(".")[2].isdecimal()
        is_block = in_list and (isinstance(module, GradientCheckpointingLayer) or type(module).__name__ in class_names)
        is_outermost = is_block and not any(name.startswith(f"{outer}.") for outer in blocks)
        if is_outermost and all(use_counts[key] == count for key, count in _count_weight_uses(module).items()):
            blocks[name] = module
    return list(blocks.values())


def _count_weight_uses(module: nn.Module) -> Counter[int]:
    return Counter(id(weight) for _, weight in module.named_parameters(remove_duplicate=False))
