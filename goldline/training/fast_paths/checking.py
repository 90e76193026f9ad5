"""Compare a fast path with the plain code that it replaces, and tell the user if it can't be used."""

from collections.abc import Callable

import torch
from torch import Tensor
from transformers import PreTrainedModel

from goldline.progress import Progress
from goldline.training import devices

KERNEL_TOLERANCE = 0.02
"""The relative error allowed in the result of one bfloat16 operation. Rounding alone gives about 0.004."""


class UnusableError(Exception):
    """A fast path doesn't suit the model, or gives another result than the plain code. The message says which."""


def passes_check(check: Callable[[], None], name: str, consequence: str, progress: Progress) -> bool:
    """Run a fast path's check, and return whether it passed. If not, warn with the reason and the `consequence`."""
    try:
        check()
    except Exception as error:  # A model or a compiler that lacks a feature can fail in any way.
        if devices.is_out_of_memory(error):
            raise
        reason = str(error) if isinstance(error, UnusableError) else f"{type(error).__name__}: {error}"
        progress.warn(f"{name} can't be used ({' '.join(reason.split())[:200]}). {consequence}")
        return False
    return True


def require_close(actual: Tensor, expected: Tensor, tolerance: float, subject: str) -> None:
    """Raise `UnusableError` unless the difference's norm is within `tolerance` of the expected value's."""
    error = float((actual.float() - expected.float()).norm())
    size = float(expected.float().norm())
    if not error <= tolerance * size:
        raise UnusableError(f"in a trial, {subject} were off by {error / max(size, 1e-30):.1%}")


def get_logits_tolerance(model: PreTrainedModel) -> float:
    """Return the relative error that rounding can cause in a whole model's logits, under mixed precision."""
    return 1e-3 if model.dtype == torch.float32 and not devices.supports_bfloat16(model.device) else 0.1
