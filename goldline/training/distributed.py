"""The collectives of data-parallel training. The same code runs in a single process, where they do nothing.

Tensors on a GPU go through NCCL, which gives up if a rank is ten minutes late. Python values go through a second
group on the CPU, which waits for days. So after work that takes one rank much longer than the others, the ranks must
exchange a value or call `barrier` before they next exchange tensors.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, Self, TypeVar, cast

import torch
import torch.distributed as dist

from goldline.errors import InputError
from goldline.training.devices import choose_device, describe_device

Value = TypeVar("Value")

_VALUE_TIMEOUT = timedelta(days=7)
"""This doesn't delay the report of a rank that has died, because its connections close."""


@dataclass(frozen=True)
class Distributed:
    """This process's device and rank, and the collectives that it shares with the other ranks."""

    device: torch.device
    rank: int = 0
    size: int = 1
    """The world size: the number of processes on all machines."""
    value_group: dist.ProcessGroup | None = None
    """The process group through which Python values are exchanged."""

    @property
    def is_main(self) -> bool:
        """Whether this is rank 0. It writes all of the run's folder, except the other ranks' shards of a checkpoint."""
        return self.rank == 0

    def describe(self) -> str:
        """Describe the devices of all ranks, such as `cpu` or `8 × cuda (NVIDIA H100)`."""
        description = describe_device(self.device)
        return f"{self.size} × {description}" if self.size > 1 else description

    def with_new_value_group(self) -> Self:
        """Return a copy that another thread can exchange values through. Every rank must call this."""
        if self.size == 1:
            return self
        return replace(self, value_group=dist.new_group(backend="gloo", timeout=_VALUE_TIMEOUT))

    def broadcast(self, compute: Callable[[], Value]) -> Value:
        """Call `compute` on the main process only, and return its result on every rank."""
        return cast(Value, self.run_on_all(lambda: compute() if self.is_main else None)[0])

    def run_on_all(self, compute: Callable[[], Value]) -> list[Value]:
        """Call `compute` on every rank, and return all the results in rank order.

        If it raises `InputError` or `OSError` on any rank, every rank raises that error.
        """
        try:
            result = compute()
        except (InputError, OSError) as error:
            self.all_gather([_Failure(error)])
            raise
        results = self.all_gather([result])
        for other_result in results:
            if isinstance(other_result, _Failure):
                raise other_result.error
        return results

    def run_in_turns(self, compute: Callable[[], Value]) -> Value:
        """Call `compute` on one rank of each machine at a time, and return this rank's result.

        It must not use a collective. Its errors reach every rank, as in `run_on_all`.
        """
        own_turn = _get_local_rank() if self.size > 1 else 0
        results: list[Value] = []
        for turn in sorted(set(self.all_gather([own_turn]))):
            self.run_on_all((lambda: results.append(compute())) if turn == own_turn else lambda: None)
        return results[0]

    def barrier(self) -> None:
        """Wait for every rank, however long that takes."""
        if self.size > 1:
            dist.barrier(self.value_group)

    def all_reduce(self, values: torch.Tensor) -> torch.Tensor:
        """Sum the tensor over all ranks in place, and return it."""
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def all_gather(self, items: list[Value]) -> list[Value]:
        """Gather this list from every rank, and return the lists concatenated in rank order."""
        items_by_rank: list[Any] = [items] * self.size
        if self.size > 1:
            dist.all_gather_object(items_by_rank, items, self.value_group)
        return [item for rank_items in items_by_rank for item in rank_items]

    def copy_from_main(self, tensor: torch.Tensor) -> None:
        """Overwrite a tensor on this rank's device with the main process's."""
        if self.size > 1:
            dist.broadcast(tensor, 0)


@dataclass(frozen=True)
class _Failure:
    """What a rank sends in place of a result."""

    error: Exception


def get_world_size() -> int:
    """Return the number of processes that were started for this training."""
    return int(os.environ.get("WORLD_SIZE", 1))


def get_rank() -> int:
    """Return this process's rank, which is 0 if it is the only one."""
    return int(os.environ.get("RANK", 0)) if get_world_size() > 1 else 0


def _get_local_rank() -> int:
    """Return this process's number among those of its machine."""
    return int(os.environ.get("LOCAL_RANK", 0))


@contextmanager
def init_distributed(device_name: str, init_method: str = "env://") -> Iterator[Distributed]:
    """Choose this process's device and, if there are other ranks, join their process group until the block ends.

    `init_method` is torch's address at which the ranks meet. A process that has joined already stays in its group.
    """
    device = choose_device(device_name)
    if get_world_size() == 1:
        yield Distributed(device)
        return
    if device.type == "cuda":
        local_rank = _get_local_rank()
        gpu_count = torch.cuda.device_count()
        if local_rank >= gpu_count:
            raise InputError(
                f"This machine has {gpu_count} GPUs, but torchrun started more processes. Lower its --nproc-per-node."
            )
        device = torch.device("cuda", local_rank)
        torch.cuda.set_device(device)

    distributed = Distributed(device, get_rank(), get_world_size())
    if dist.is_initialized():
        yield distributed.with_new_value_group()
        return
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, init_method, rank=distributed.rank, world_size=distributed.size)
    try:
        yield distributed.with_new_value_group()
    finally:
        dist.destroy_process_group()
