"""Choose the size of a micro-batch on a GPU, from the estimate that `goldline train --dry-run` also reports."""

from dataclasses import replace

from transformers import PreTrainedModel

from goldline.progress import Progress
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.training import devices
from goldline.training.distributed import Distributed
from goldline.training.memory.estimate import largest_micro_batch_tokens
from goldline.training.parallel import sharding


def size_micro_batches(
    model: PreTrainedModel, dataset: Dataset, settings: TrainSettings, distributed: Distributed, progress: Progress
) -> TrainSettings:
    """Return the settings with the largest `micro_batch_tokens` that fits, if this is a GPU and they give none."""
    memory_bytes = devices.get_gpu_memory(distributed.device)
    if settings.micro_batch_tokens or memory_bytes is None:
        return settings
    tokens = largest_micro_batch_tokens(
        model,
        replace(settings, context=settings.context_for(dataset.manifest)),
        distributed.size,
        sharded=sharding.find_root(model) is not None,
        memory_bytes=memory_bytes,
        bfloat16=devices.supports_bfloat16(distributed.device),
    )
    progress.log(f"Micro-batches have up to {tokens:,} tokens, to fit {memory_bytes / 2**30:.0f} GiB of GPU memory.")
    return replace(settings, micro_batch_tokens=tokens)
