"""Choose between DDP, in which every rank has the whole model, and FSDP, in which each has a shard of it."""

import warnings
from dataclasses import dataclass

import torch
from torch.nn.parallel import DistributedDataParallel
from transformers import PreTrainedModel

from goldline.errors import InputError, format_count
from goldline.progress import Progress
from goldline.schemas.train import TrainSettings
from goldline.store.runs import LOCK_FILE, Run
from goldline.training import devices
from goldline.training.distributed import Distributed, get_world_size
from goldline.training.memory.estimate import is_too_large_to_replicate
from goldline.training.memory.sizes import read_sizes
from goldline.training.parallel import sharding


@dataclass(frozen=True)
class ClusterInfo:
    """The facts about all the ranks that the choice between DDP and FSDP depends on."""

    memory_bytes: int | None
    """The memory of the smallest GPU, or None on any other device."""
    bfloat16: bool
    share_store: bool
    """Whether every rank can write to the run's folder."""


def gather_cluster_info(run: Run, distributed: Distributed) -> ClusterInfo:
    """Ask every rank about its device and its access to the run, which must be locked. Every rank must call this."""
    distributed.barrier()  # The main process has then made the lock's file.
    return ClusterInfo(
        min(filter(None, distributed.all_gather([devices.get_gpu_memory(distributed.device)])), default=None),
        all(distributed.all_gather([devices.supports_bfloat16(distributed.device)])),
        all(distributed.all_gather([run.location.remote or (run.path / LOCK_FILE).exists()])),
    )


def check_settings(settings: TrainSettings) -> None:
    """Raise if the settings ask for FSDP, and for something that can't be sharded."""
    if settings.distributed == "fsdp" and (obstacle := find_sharding_obstacle(settings)):
        raise _cannot_shard_error(obstacle)


def check_processes(settings: TrainSettings) -> None:
    """Raise if this machine can't train in as many processes as `train.processes` asks for."""
    count, world_size = settings.processes, get_world_size()
    if world_size > 1:
        if count not in (None, world_size):
            raise InputError(f"`train.processes` is {count}, but torchrun started {world_size}. Remove the setting.")
        return
    gpu_count = devices.count_gpus(devices.choose_device(settings.device))
    if count and gpu_count and count > gpu_count:
        raise InputError(
            f"`train.processes` is {count}, but this machine has {format_count(gpu_count, 'GPU')}, and each process "
            "needs its own. Lower it."
        )
    check_rows_per_process(settings)


def check_rows_per_process(settings: TrainSettings) -> None:
    """Raise if a step has fewer rows than `train.processes`, so that some process would never get one."""
    if settings.processes and settings.processes > settings.batch_size:
        raise InputError(
            f"`train.processes` is {settings.processes}, but a step has only "
            f"{format_count(settings.batch_size, 'row')} to share between them. Lower it, or raise `train.batch_size`."
        )


def find_sharding_obstacle(settings: TrainSettings) -> str | None:
    """Say why a run with these settings can't be sharded, or return None if it can."""
    if not settings.objective_spec.can_shard:
        return f"the objective {settings.objective} can't be sharded"
    if settings.sdpo:
        return "`train.sdpo` can't be sharded"
    if settings.lora and settings.lora.nf4:
        return "the four-bit weights of `train.lora.nf4` can't be sharded"
    return None


def place_model(
    model: PreTrainedModel, settings: TrainSettings, cluster: ClusterInfo, distributed: Distributed, progress: Progress
) -> None:
    """Move the model to this rank's device, whole or sharded as `train.distributed` says.

    This needs no other rank. `sharding.initialize` must follow.
    """
    if distributed.size > 1 and _should_shard(model, settings, cluster, progress):
        sharding.keep_own_shards(model, distributed)
    else:
        torch.nn.Module.to(model, distributed.device)
    if distributed.size > 1:
        strategy = "FSDP" if sharding.find_root(model) else "DDP"
        progress.log(f"Training on {distributed.describe()} with {strategy}.")
    elif settings.distributed == "fsdp":
        progress.log("There is one process, so the model is not sharded. `train.processes` starts more.")


def wrap_loss(loss_module: torch.nn.Module, model: torch.nn.Module, distributed: Distributed) -> torch.nn.Module:
    """Wrap the model's loss module so that its backward pass averages the gradients over the ranks."""
    if root := sharding.find_root(model):
        return sharding.ShardedLoss(loss_module, root)
    if distributed.size > 1:
        with warnings.catch_warnings():  # The argument's successor is not in the oldest torch that is supported.
            warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
            return DistributedDataParallel(loss_module, broadcast_buffers=False, gradient_as_bucket_view=True)
    return loss_module


def _should_shard(model: PreTrainedModel, settings: TrainSettings, cluster: ClusterInfo, progress: Progress) -> bool:
    if settings.distributed == "ddp":
        return False
    if settings.distributed == "auto" and not _is_large(model, settings, cluster):
        return False

    obstacle = find_sharding_obstacle(settings)
    if any(weight.ndim == 0 for weight in model.parameters()):
        obstacle = "this model has a scalar weight, which can't be sharded"
    if not cluster.share_store:
        obstacle = "sharded checkpoints need a store in a bucket, or on a disk that all the machines share"
    if obstacle and settings.distributed == "fsdp":
        raise _cannot_shard_error(obstacle)
    if obstacle:
        progress.warn(
            f"The model is large for one GPU, but {obstacle}. Each GPU gets all of it, and may run out of memory."
        )
    return obstacle is None


def _is_large(model: PreTrainedModel, settings: TrainSettings, cluster: ClusterInfo) -> bool:
    """Return whether DDP would leave too little of a GPU's memory for activations. Any adapters must be added first."""
    if cluster.memory_bytes is None:
        return False
    return is_too_large_to_replicate(read_sizes(model), settings, cluster.memory_bytes, cluster.bfloat16)


def _cannot_shard_error(obstacle: str) -> InputError:
    return InputError(f"`train.distributed` is fsdp, but {obstacle}. Set it to ddp or auto.")
