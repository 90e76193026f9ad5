"""Choose the device and precision that a model runs in, and guard torch's process-wide state."""

import gc
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from goldline.errors import InputError
from goldline.progress import SILENT, Progress
from goldline.schemas.train import TrainSettings
from goldline.training.models.errors import summarize_error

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
    """Return the named device, or for `auto` the first that is available of CUDA, MPS and the CPU."""
    availability = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    available = [device_type for device_type, is_available in availability.items() if is_available]
    if name == "auto":
        return torch.device(available[0])
    if name not in available:
        raise InputError(f'The device "{name}" is not on this machine. Choose auto, or one of: {", ".join(available)}.')
    return torch.device(name)


def count_gpus(device: torch.device) -> int:
    """Return how many GPUs of this device's type the machine has."""
    return torch.cuda.device_count() if device.type == "cuda" else int(device.type == "mps")


def describe_device(device: torch.device) -> str:
    """Describe the device for a reader, such as `cpu` or `cuda (NVIDIA H100)`."""
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def default_micro_batch_tokens(device: torch.device) -> int:
    """Return the limit on the tokens in one forward pass of an evaluation, or of training on a CPU.

    Training on CUDA must also hold activations for the backward pass, so `fast_paths.sizing` chooses its limit.
    """
    memory_bytes = get_gpu_memory(device)
    return 2048 if memory_bytes is None else count_evaluation_tokens(memory_bytes)


def count_evaluation_tokens(memory_bytes: int) -> int:
    """Return the tokens in one forward pass of an evaluation on a GPU, which are 256 for each GiB of its memory."""
    return 256 * memory_bytes // 2**30


def micro_batch_token_limit(settings: TrainSettings, device: torch.device) -> int:
    """Return `train.micro_batch_tokens`, or the device's default if it isn't set."""
    return settings.micro_batch_tokens or default_micro_batch_tokens(device)


def get_gpu_memory(device: torch.device) -> int | None:
    """Return a CUDA device's memory in bytes, or None for any other device."""
    return int(torch.cuda.get_device_properties(device).total_memory) if device.type == "cuda" else None


def supports_bfloat16(device: torch.device) -> bool:
    """Return whether the device is a GPU with native bfloat16 arithmetic."""
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def make_cpu_deterministic() -> None:
    """Make Intel MKL give the same results in every process that uses the same number of threads."""
    # Setting the thread count, even to its current value, stops MKL from choosing fewer threads by itself.
    torch.set_num_threads(torch.get_num_threads())
    # MKL picks each function's implementation at its first call, and threads that make that call together can get
    # different ones. These tensors are small enough that one thread makes it.
    for function in (torch.cos, torch.sin, torch.exp, torch.log, torch.sqrt, torch.tanh, torch.erf):
        function(torch.ones(64))


@contextmanager
def mixed_precision(device: torch.device, static_shapes: bool = False) -> Iterator[None]:
    """Autocast to bfloat16 on a GPU that supports it. Trainable weights stay float32 on every device.

    cuDNN's attention builds a plan for each new input shape, so it is enabled only with `static_shapes`, which says
    that the inputs come in few shapes.
    """
    enabled = supports_bfloat16(device)
    # This is not undone after the block: activation checkpointing must find the same kernel in the backward pass.
    torch.backends.cuda.enable_cudnn_sdp(static_shapes)
    with torch.autocast(device.type if enabled else "cpu", torch.bfloat16, enabled=enabled):
        yield


def is_out_of_memory(error: Exception) -> bool:
    """Return whether the error says that torch could not allocate memory, on any device."""
    pattern = "out of memory|can't allocate memory|CUBLAS_STATUS_ALLOC_FAILED"
    return isinstance(error, torch.OutOfMemoryError) or bool(re.search(pattern, str(error)))


def release_memory() -> None:
    """Free what a failed pass has left. Call it after the `except` block, whose traceback holds the pass's tensors."""
    gc.collect()
    torch.cuda.empty_cache()


def get_compute_dtype(device: torch.device) -> torch.dtype:
    """Return the dtype that `mixed_precision` multiplies in. Weights that aren't trained need no more than that."""
    return torch.bfloat16 if supports_bfloat16(device) else torch.float32


@contextmanager
def explain_out_of_memory(setting: str, other_remedies: str = "") -> Iterator[None]:
    """Turn an out-of-memory or `torch.compile` error into an `InputError` that says what to change.

    `setting` is the setting to lower when memory runs out, and `other_remedies` is text to add after its name.
    """
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise InputError(
                f"The device ran out of memory. Lower `{setting}`{other_remedies}, and run again."
            ) from error
        if type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
            raise InputError(
                f"The model could not be compiled: {summarize_error(error)}\nSet `train.compile` to false."
            ) from error
        raise
