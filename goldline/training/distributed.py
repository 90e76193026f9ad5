"""Data-parallel training under torchrun. The same code runs in a single process, where collectives do nothing."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from goldline.errors import InputError
from goldline.training.devices import choose_device, describe_device

Value = TypeVar("Value")


@dataclass(frozen=True)
class Distributed:
    """This process's device and rank, and the collectives that it shares with the other ranks."""

    device: torch.device
    rank: int = 0
    size: int = 1
    """The world size: the number of processes on all machines."""

    @property
    def is_main(self) -> bool:
        """Whether this is rank 0. Only it reads and writes the run's folder, so machines need no shared disk."""
        return self.rank == 0

    def describe(self) -> str:
        """Describe the devices of all ranks, such as `cpu` or `8 × cuda (NVIDIA H100)`."""
        description = describe_device(self.device)
        return f"{self.size} × {description}" if self.size > 1 else description

    def broadcast(self, compute: Callable[[], Value]) -> Value:
        """Call `compute` on the main process only, and return its result on every rank."""
        objects: list[Any] = [compute() if self.is_main else None]
        if self.size > 1:
            dist.broadcast_object_list(objects)
        value: Value = objects[0]
        return value

    def all_reduce(self, values: torch.Tensor) -> torch.Tensor:
        """Sum the tensor over all ranks in place, and return it."""
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def all_gather(self, items: list[Value]) -> list[Value]:
        """Gather this list from every rank, and return the lists concatenated in rank order."""
        items_by_rank: list[Any] = [items] * self.size
        if self.size > 1:
            dist.all_gather_object(items_by_rank, items)
        return [item for rank_items in items_by_rank for item in rank_items]

    def wrap_ddp(self, module: torch.nn.Module) -> torch.nn.Module:
        """Wrap the module in DDP, which copies rank 0's weights to every rank and averages their gradients."""
        if self.size == 1:
            return module
        return DistributedDataParallel(module, broadcast_buffers=False, gradient_as_bucket_view=True)


def get_world_size() -> int:
    """Return the number of processes that torchrun started, or 1 without torchrun."""
    return int(os.environ.get("WORLD_SIZE", 1))


def get_rank() -> int:
    """Return the rank that torchrun gave this process, or 0 without torchrun."""
    return int(os.environ.get("RANK", 0)) if get_world_size() > 1 else 0


@contextmanager
def init_distributed(device_name: str) -> Iterator[Distributed]:
    """Choose this process's device and, under torchrun, join the process group until the block ends."""
    device = choose_device(device_name)
    if get_world_size() == 1:
        yield Distributed(device)
        return
    if device.type == "cuda":
        local_rank = int(os.environ.get("LOCAL_RANK", 0))
        gpu_count = torch.cuda.device_count()
        if local_rank >= gpu_count:
            raise InputError(
                f"This machine has {gpu_count} GPUs, but torchrun started more processes. Lower its --nproc-per-node."
            )
        device = torch.device("cuda", local_rank)
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Distributed(device, get_rank(), get_world_size())
    finally:
        dist.destroy_process_group()
