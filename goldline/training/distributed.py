"""The processes that train one model together, as torchrun starts them. One process is a team of one."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as distributed
from torch.nn.parallel import DistributedDataParallel

from goldline.errors import InputError
from goldline.training.devices import choose_device

Value = TypeVar("Value")


@dataclass(frozen=True)
class Distributed:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        """Only the leader reads and writes the run's folder, so machines need share no disk."""
        return self.rank == 0

    def broadcast(self, make: Callable[[], Value]) -> Value:
        box: list[Any] = [make() if self.is_main else None]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        value: Value = box[0]
        return value

    def all_reduce(self, values: torch.Tensor) -> torch.Tensor:
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def all_gather(self, mine: list[Value]) -> list[Value]:
        """Everyone's, for everyone."""
        lists: list[Any] = [mine] * self.size
        if self.size > 1:
            distributed.all_gather_object(lists, mine)
        return [one for own in lists for one in own]

    def wrap_ddp(self, module: torch.nn.Module) -> torch.nn.Module:
        """The module with the leader's weights, and with gradients averaged over the team."""
        if self.size == 1:
            return module
        return DistributedDataParallel(module, broadcast_buffers=False, gradient_as_bucket_view=True)


def own_rank() -> int:
    return int(os.environ.get("RANK", 0)) if _size() > 1 else 0


def _size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


@contextmanager
def init_distributed(device_name: str) -> Iterator[Distributed]:
    device = choose_device(device_name)
    if _size() == 1:
        yield Distributed(device)
        return
    if device.type == "cuda":
        if (local := int(os.environ.get("LOCAL_RANK", 0))) >= (count := torch.cuda.device_count()):
            raise InputError(f"This machine has {count} GPUs, and more processes. Lower torchrun's --nproc-per-node.")
        torch.cuda.set_device(device := torch.device("cuda", local))
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Distributed(device, own_rank(), _size())
    finally:
        distributed.destroy_process_group()
