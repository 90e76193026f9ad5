"""Get the starting model ready to train: load it, add its adapters, and put it on this rank's device."""

import warnings
from dataclasses import dataclass
from typing import Any

import torch
from transformers import PreTrainedModel

from goldline.errors import InputError
from goldline.progress import Progress
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.store.runs import Run
from goldline.training import devices
from goldline.training.checkpoints.folders import WEIGHTS, Checkpoint
from goldline.training.checkpoints.tensors import Shapes, read_shapes, unfreeze_trained_weights
from goldline.training.distributed import Distributed
from goldline.training.models import lora
from goldline.training.models.loading import load_starting_model
from goldline.training.models.saving import check_can_save
from goldline.training.parallel import sharding, strategy


@dataclass(frozen=True)
class PreparedModel:
    """The starting model on this rank's device, whole or sharded."""

    model: PreTrainedModel
    commit: str | None
    """The model's Hub commit, or the hash of its files. It is None for a model from scratch."""
    peft_model: Any
    """peft's wrapper around the model, which can save the adapters, or None without LoRA."""


def prepare_model(
    run: Run,
    dataset: Dataset,
    settings: TrainSettings,
    checkpoint: Checkpoint | None,
    parent: Run | None,
    distributed: Distributed,
    progress: Progress,
) -> PreparedModel:
    """Return the locked run's starting model, into which `checkpoint` can be restored. Every rank must call this.

    `parent` is the finished run whose model this one starts from, if any.
    A machine's ranks take turns, so its CPU memory holds one whole model at a time, however many GPUs it has.
    """
    commit = distributed.broadcast(lambda: checkpoint.record.model_commit if checkpoint else None)
    saved_shapes = distributed.broadcast(lambda: read_shapes(checkpoint) if checkpoint else None)
    cluster = strategy.gather_cluster_info(run, distributed)
    # Trained weights are always float32. With LoRA the loaded weights stay frozen, so they can be bfloat16.
    dtype = devices.get_compute_dtype(distributed.device) if settings.lora else torch.float32

    def load_and_place() -> PreparedModel:
        loaded = load_starting_model(settings, dataset, commit, progress, dtype, parent)
        if distributed.is_main:
            check_can_save(loaded.model, dataset, run.path)
        peft_model = configure_model(loaded.model, settings, saved_shapes, distributed.device)
        strategy.place_model(loaded.model, settings, cluster, distributed, progress)
        return PreparedModel(loaded.model, loaded.commit, peft_model)

    prepared = distributed.run_in_turns(load_and_place)
    if len(set(distributed.all_gather([prepared.commit]))) > 1:
        raise InputError(f"The machines have different copies of {settings.model}. Give them all the same one.")
    sharding.initialize(prepared.model)
    return prepared


def configure_model(
    model: PreTrainedModel, settings: TrainSettings, saved_shapes: Shapes | None, device: torch.device
) -> Any:
    """Add LoRA and activation checkpointing in place, if they are asked for. Returns peft's wrapper, if any."""
    peft_model = None
    if settings.lora:
        lora.check_installed(settings.lora)
        if saved_shapes:
            lora.keep_adapted_layers(model, saved_shapes[WEIGHTS])
        if settings.lora.nf4:
            lora.quantize_to_nf4(model, device, model.dtype)
        peft_model = lora.add_adapters(model, settings.lora, settings.seed)
    if saved_shapes:
        unfreeze_trained_weights(model, saved_shapes)
    if settings.activation_checkpointing:
        if not model.supports_gradient_checkpointing:
            raise InputError(
                "This model doesn't support activation checkpointing. Remove `train.activation_checkpointing`."
            )
        with warnings.catch_warnings():  # Only later versions of transformers 5 deprecate this method.
            warnings.filterwarnings("ignore", "`gradient_checkpointing_enable` is deprecated")
            model.gradient_checkpointing_enable({"use_reentrant": False})
    return peft_model
