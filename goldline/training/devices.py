"""Where a model runs, and in what precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from goldline.errors import InputError


def choose_device(name: str) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        return torch.device(next(kind for kind, there in present.items() if there))
    if not present.get(name):
        there = ", ".join(kind for kind, found in present.items() if found)
        raise InputError(f'The device "{name}" is not on this machine. Choose auto, or one of: {there}.')
    return torch.device(name)


def describe(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else device.type


def usual_pass_tokens(device: torch.device) -> int:
    """A small model spends a GPU's time launching kernels, so there a pass is as large as memory allows."""
    if device.type != "cuda":
        return 2048
    return int(256 * torch.cuda.get_device_properties(device).total_memory / 2**30)


@contextmanager
def mixed_precision(device: torch.device) -> Iterator[None]:
    """bfloat16 arithmetic on a GPU that has it. The weights stay float32 everywhere."""
    enabled = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    # cuDNN's attention builds a plan for each new shape, and here nearly every pass has a new one.
    kernels = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    with torch.autocast("cuda" if enabled else "cpu", torch.bfloat16, enabled=enabled), sdpa_kernel(kernels):
        yield


@contextmanager
def within_memory(setting: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise InputError(f"The device ran out of memory. Lower `{setting}`, and run again.") from error
