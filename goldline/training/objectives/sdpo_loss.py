"""The self-distillation loss: the divergence between the student's and the teacher's predictions of a recovery.

A batch has these tensors, which `SdpoCollator` makes:

- `input_ids` and `attention_mask` are the student's input.
- `ctx_teacher_input_ids` and `ctx_teacher_attention_mask` are the teacher's input, which includes the hints.
- `student_response_idx` and `teacher_response_idx` list the positions of each row's recovery tokens, with padding.
- `student_response_valid` and `teacher_response_valid` mark which of those positions are not padding.
"""

import math
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from goldline.errors import InputError
from goldline.training.models.logits import evaluation_mode, logits_at, map_in_chunks

Role: TypeAlias = Literal["student", "teacher"]

_ROLES: tuple[Role, ...] = ("student", "teacher")
_INPUT_PREFIXES = {"student": "", "teacher": "ctx_teacher_"}
_INDEX_KEYS = ("student_response_idx", "teacher_response_idx", "student_response_valid", "teacher_response_valid")


def generalized_jsd(
    student_logits: Tensor,
    teacher_logits: Tensor,
    *,
    beta: float = 0.5,
    temperature: float = 1.0,
    clip: float | None = None,
) -> Tensor:
    """Return the generalized Jensen-Shannon divergence at each position. The last dimension is the vocabulary.

    `beta` is the teacher's weight in the mixture that both distributions are compared with. A `beta` of 0 gives
    KL(teacher || student), and 1 gives KL(student || teacher). `clip` caps each position's divergence.
    """
    if not (0 <= beta <= 1 and temperature > 0):
        raise InputError(
            f"beta is {beta} and temperature is {temperature}. beta must be from 0 to 1, and temperature above 0."
        )
    student = (student_logits.float() / temperature).log_softmax(-1)
    teacher = (teacher_logits.detach().float() / temperature).log_softmax(-1)
    if beta == 0:
        divergence = _compute_kl(teacher, student)
    elif beta == 1:
        divergence = _compute_kl(student, teacher)
    else:
        mixture = torch.logaddexp(student + math.log1p(-beta), teacher + math.log(beta))
        divergence = beta * _compute_kl(teacher, mixture) + (1 - beta) * _compute_kl(student, mixture)
    return divergence.clamp(0, clip)


def _compute_kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    return (log_p.exp() * (log_p - log_q)).sum(-1)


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
    """Return `alpha` times the mean `generalized_jsd` over the recovery tokens of a batch from `SdpoCollator`.

    The teacher gets no gradient, and by default is `model` itself. If the batch's response indices are missing or
    don't agree, this raises `InputError`. With `strict=False` it warns instead, and uses the positions that are valid
    for both the student and the teacher.
    """
    if problem := _find_index_problem(batch):
        if strict:
            raise InputError(f"The batch {problem}. Make it with SdpoCollator, or pass strict=False.")
        warnings.warn(
            f"The batch {problem}, so only positions that are valid for both student and teacher are distilled.",
            stacklevel=2,
        )
        batch = _keep_valid_positions(batch)
    divergences = compute_divergences(model, model if teacher is None else teacher, batch, beta, temperature, clip)
    return alpha * divergences.sum() / max(len(divergences), 1)


def compute_divergences(
    model: torch.nn.Module,
    teacher: torch.nn.Module,
    batch: Mapping[str, Tensor],
    beta: float,
    temperature: float,
    clip: float | None,
) -> Tensor:
    """Return the divergence at each valid position, as a flat tensor.

    If there is none, the empty result is still connected to the model's weights, so that `backward` works.
    """
    if not batch["student_response_valid"].any():
        return compute_response_logits(model, batch, "student").float().sum(-1)
    with evaluation_mode(teacher):
        teacher_logits = compute_response_logits(teacher, batch, "teacher")
    student_logits = compute_response_logits(model, batch, "student")
    divergence = partial(generalized_jsd, beta=beta, temperature=temperature, clip=clip)
    return map_in_chunks(divergence, student_logits, teacher_logits)


def compute_response_logits(model: torch.nn.Module, batch: Mapping[str, Tensor], role: Role) -> Tensor:
    """Run `model` on the student's or the teacher's input, and return the logits that predict each recovery token."""
    prefix = _INPUT_PREFIXES[role]
    input_ids, attention_mask = batch[f"{prefix}input_ids"], batch[f"{prefix}attention_mask"]
    row_count, width = input_ids.shape
    row_starts = width * torch.arange(row_count, device=input_ids.device)[:, None]
    flat_indices = row_starts + batch[f"{role}_response_idx"] - 1  # A token is predicted from the position before it.
    valid = batch[f"{role}_response_valid"]
    return logits_at(model, flat_indices[valid], input_ids=input_ids, attention_mask=attention_mask)


def _find_index_problem(batch: Mapping[str, Tensor]) -> str | None:
    """Describe what is wrong with the response indices, as a phrase to follow "The batch", or return None."""
    if missing := [key for key in _INDEX_KEYS if key not in batch]:
        return f"lacks {', '.join(missing)}"
    student_indices, teacher_indices = batch["student_response_idx"], batch["teacher_response_idx"]
    valid = batch["student_response_valid"]
    same_shapes = student_indices.shape == teacher_indices.shape == valid.shape
    if not (same_shapes and torch.equal(valid, batch["teacher_response_valid"])):
        return "has different numbers of student and teacher positions"
    if not torch.equal(student_indices[valid], teacher_indices[valid]):
        return "has a recovery at different positions for the student and the teacher"
    if not all(_mark_predictable(batch, role)[valid].all() for role in _ROLES):
        return "marks a position as valid that can't be predicted, because it is 0 or outside its row"
    return None


def _mark_predictable(batch: Mapping[str, Tensor], role: Role) -> Tensor:
    """Mark the response indices that are inside their row and have a token before them."""
    indices = batch[f"{role}_response_idx"]
    width = batch[f"{_INPUT_PREFIXES[role]}input_ids"].shape[1]
    return (indices > 0) & (indices < width)


def _keep_valid_positions(batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return a copy of the batch in which a position is valid only if both roles can use it."""
    no_columns = batch["input_ids"][:, :0]
    index_tensors = {key: batch.get(key, no_columns) for key in _INDEX_KEYS}
    width = min(tensor.shape[1] for tensor in index_tensors.values())
    trimmed = {**batch, **{key: tensor[:, :width] for key, tensor in index_tensors.items()}}
    valid = torch.ones_like(trimmed["student_response_idx"], dtype=torch.bool)
    if width:
        for role in _ROLES:
            valid &= trimmed[f"{role}_response_valid"].bool() & _mark_predictable(trimmed, role)
    return trimmed | {"student_response_valid": valid, "teacher_response_valid": valid}
