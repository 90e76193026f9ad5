"""Where a model runs, and in what precision."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from goldline.errors import InputError
from goldline.progress import SILENT, Progress
from goldline.schemas.train import TrainSettings

_TORCH_LOCK = threading.RLock()


@contextmanager
def exclusive_use_of_torch(progress: Progress = SILENT) -> Iterator[None]:
    """Wait until no other thread of this process is training, evaluating or loading a model. It is re-entrant.

    torch keeps its random generator, default dtype and compiler stance for the whole process, so two threads
    that use it at once change each other's results. transformers can also fail when two threads import it at
    once, so a lazy import of any other training module belongs inside this block.
    """
    if not _TORCH_LOCK.acquire(blocking=False):
        progress.log("Waiting for another training or evaluation in this process to finish.")
        _TORCH_LOCK.acquire()
    try:
        yield
    finally:
        _TORCH_LOCK.release()


def choose_device(name: str) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        return torch.device(next(kind for kind, there in present.items() if there))
    if not present.get(name):
        there = ", ".join(kind for kind, found in present.items() if found)
        raise InputError(f'The device "{name}" is not on this machine. Choose auto, or one of: {there}.')
    return torch.device(name)


def describe_device(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def default_micro_batch_tokens(device: torch.device) -> int:
    """A small model spends a GPU's time launching kernels, so there a pass is as large as memory allows."""
    if device.type != "cuda":
        return 2048
    return int(256 * torch.cuda.get_device_properties(device).total_memory / 2**30)


def micro_batch_token_limit(settings: TrainSettings, device: torch.device) -> int:
    return settings.micro_batch_tokens or default_micro_batch_tokens(device)


def has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def settle_cpu() -> None:
    """Make MKL's results the same in every process with as many threads."""
    torch.set_num_threads(torch.get_num_threads())  # This also stops MKL from choosing fewer by itself.
    # It picks its routines at their first call, and threads that make that call together can get different ones.
    for function in (torch.cos, torch.sin, torch.exp, torch.log, torch.sqrt, torch.tanh, torch.erf):
        function(torch.ones(64))


@contextmanager
def mixed_precision(device: torch.device, steady: bool = False) -> Iterator[None]:
    """bfloat16 arithmetic on a GPU that has it. Trained weights stay float32 everywhere.

    cuDNN's attention builds a plan for each new shape, so it is used only where the shapes are `steady`.
    """
    enabled = has_bfloat16(device)
    # It stays so after the block, since activation checkpointing must find the same kernel in the backward pass.
    torch.backends.cuda.enable_cudnn_sdp(steady)
    with torch.autocast("cuda" if enabled else "cpu", torch.bfloat16, enabled=enabled):
        yield


@contextmanager
def explain_out_of_memory(setting: str) -> Iterator[None]:
    """Say what to change when memory runs out, or the model can't be compiled."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError) or re.search("out of memory|can't allocate memory", str(error)):
            raise InputError(f"The device ran out of memory. Lower `{setting}`, and run again.") from error
        if type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
            cause = " ".join(str(error).split())[:300]
            raise InputError(f"The model could not be compiled: {cause}\nSet `train.compile` to false.") from error
        raise
