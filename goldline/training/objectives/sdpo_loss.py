"""How far the student's predictions of a recovery are from those of the teacher, who has seen a hint."""

import math
import warnings
from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor

from goldline.errors import InputError
from goldline.training.models.logits import evaluation_mode, logits_at, map_in_chunks

_SIDES = ("student", "teacher")
_INDICES = [f"{side}_response_{name}" for name in ("idx", "valid") for side in _SIDES]


def generalized_jsd(
    student_logits: Tensor,
    teacher_logits: Tensor,
    *,
    beta: float = 0.5,
    temperature: float = 1.0,
    clip: float | None = None,
) -> Tensor:
    """For each position, over the last dimension. A `beta` of 0 gives KL(teacher, student), and 1 the reverse."""
    if not (0 <= beta <= 1 and temperature > 0):
        raise InputError(f"beta is {beta} and temperature {temperature}. Give one from 0 to 1, and one above 0.")
    student, teacher = (
        (one.float() / temperature).log_softmax(-1) for one in (student_logits, teacher_logits.detach())
    )

    def kl(of: Tensor, against: Tensor) -> Tensor:
        return (of.exp() * (of - against)).sum(-1)

    if beta in (0, 1):
        return (kl(student, teacher) if beta else kl(teacher, student)).clamp(0, clip)
    mixture = torch.logaddexp(student + math.log1p(-beta), teacher + math.log(beta))
    return (beta * kl(teacher, mixture) + (1 - beta) * kl(student, mixture)).clamp(0, clip)


def sdpo_loss(
    model: torch.nn.Module,
    batch: Mapping[str, Tensor],
    *,
    teacher: torch.nn.Module | None = None,
    alpha: float = 1.0,
    beta: float = 0.5,
    temperature: float = 1.0,
    clip: float | None = None,
    strict: bool = True,
) -> Tensor:
    """`alpha` times the mean divergence over the recoveries' tokens. The teacher is by default the model itself.

    Missing or unequal indices raise. Without `strict` they give a warning, and what is valid on both sides is used.
    """
    if fault := _fault_in(batch):
        if strict:
            raise InputError(f"The batch {fault}. Make it with SdpoCollator, or pass strict=False.")
        warnings.warn(f"The batch {fault}, so only what is valid on both sides is distilled.", stacklevel=2)
        batch = _mended(batch)
    each = divergences(model, model if teacher is None else teacher, batch, beta, temperature, clip)
    return alpha * each.sum() / max(len(each), 1)


def divergences(
    model: torch.nn.Module,
    teacher: torch.nn.Module,
    batch: Mapping[str, Tensor],
    beta: float,
    temperature: float,
    clip: float | None,
) -> Tensor:
    """One for each valid position. Even with none, the result has a path to the model's weights."""
    if not batch["student_response_valid"].any():
        return predictions(model, batch, "student").float().sum(-1)
    with evaluation_mode(teacher):
        wanted = predictions(teacher, batch, "teacher")
    measure = partial(generalized_jsd, beta=beta, temperature=temperature, clip=clip)
    return map_in_chunks(measure, predictions(model, batch, "student"), wanted)


def predictions(model: torch.nn.Module, batch: Mapping[str, Tensor], side: str) -> Tensor:
    """The logits that predict a recovery's tokens, each of which comes from the position before."""
    prefix = "ctx_teacher_" * (side == "teacher")
    given = {name: batch[prefix + name] for name in ("input_ids", "attention_mask")}
    rows, width = given["input_ids"].shape
    places = batch[f"{side}_response_idx"] - 1 + width * torch.arange(rows, device=given["input_ids"].device)[:, None]
    return logits_at(model, places[batch[f"{side}_response_valid"]], **given)


def _fault_in(batch: Mapping[str, Tensor]) -> str | None:
    if missing := [name for name in _INDICES if name not in batch]:
        return f"lacks {', '.join(missing)}"
    ours, theirs, valid, also_valid = (batch[name] for name in _INDICES)
    if not (ours.shape == theirs.shape == valid.shape and torch.equal(valid, also_valid)):
        return "has unequal counts of student and teacher positions"
    if not torch.equal(ours[valid], theirs[valid]):
        return "has a recovery at other positions for the student than for the teacher"
    if not all(_inside(batch, side)[valid].all() for side in _SIDES):
        return "has a valid position that nothing predicts: the first, or one outside its row"
    return None


def _inside(batch: Mapping[str, Tensor], side: str) -> Tensor:
    places = batch[f"{side}_response_idx"]
    return (places > 0) & (places < batch["ctx_teacher_" * (side == "teacher") + "input_ids"].shape[1])


def _mended(batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
    none = batch["input_ids"][:, :0]
    width = min(batch.get(name, none).shape[1] for name in _INDICES)
    mended = {**batch, **{name: batch.get(name, none)[:, :width] for name in _INDICES}}
    valid = torch.ones_like(mended[_INDICES[0]], dtype=torch.bool)
    for side in _SIDES if width else ():
        valid &= mended[f"{side}_response_valid"].bool() & _inside(mended, side)
    return mended | {f"{side}_response_valid": valid for side in _SIDES}
