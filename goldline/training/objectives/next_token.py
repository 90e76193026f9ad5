"""Cross-entropy on the next token, without ever holding all the logits.

The head is applied to a few rows at a time, and each chunk's gradient is taken at once. For GPT-2's vocabulary and
16,000 tokens, float32 logits and their gradient would take 6 GB.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel

from goldline.training.devices import mixed_precision
from goldline.training.models.attention import needs_no_mask, packed_causal_mask, sees_all_of, without_mask
from goldline.training.models.logits import CHUNK_ROWS, chosen, logits_at, map_in_chunks

_ALIGNED = 128
"""A GPU multiplies much faster when the vocabulary's size is a multiple of this."""

_Rule: TypeAlias = Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]


def _loss_and_slope(logits: Tensor, targets: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The summed loss, and its gradient by the logits, of which the first `size` are real."""
    wide, columns = logits.float(), torch.arange(logits.shape[1], device=logits.device)
    logs = (wide if size == logits.shape[1] else wide.masked_fill(columns >= size, -torch.inf)).log_softmax(1)
    loss = -logs.gather(1, targets[:, None]).sum()
    if torch.compiler.is_compiling():  # This form becomes one kernel.
        return loss, (logs.exp() - (columns == targets[:, None]).float()).to(logits.dtype)
    return loss, logs.exp_().scatter_add_(1, targets[:, None], logs.new_full((len(logs), 1), -1)).to(logits.dtype)


class _HeadLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, head: Tensor, targets: Tensor, rule: _Rule, learns: bool) -> Tensor:
        kind, size = hidden.device.type, len(head)
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else head.dtype
        weight = functional.pad(head.to(dtype), (0, 0, 0, -size % _ALIGNED)) if kind == "cuda" else head.to(dtype)
        total, by_hidden = hidden.new_zeros((), dtype=torch.float32), torch.empty_like(hidden)
        by_head = torch.zeros_like(weight, dtype=torch.float32) if learns and head.requires_grad else None
        for start in range(0, len(hidden), CHUNK_ROWS[kind]):
            here = slice(start, start + CHUNK_ROWS[kind])
            rows = hidden[here].to(dtype)
            loss, slope = rule(rows @ weight.T, targets[here], size)
            total += loss
            if learns:
                by_hidden[here] = slope @ weight
            if by_head is not None and dtype == torch.float32:
                by_head.addmm_(slope.T, rows)
            elif by_head is not None:
                by_head += slope.T @ rows
        ctx.save_for_backward(by_hidden, None if by_head is None else by_head[:size].to(head.dtype))
        return total

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        by_hidden, by_head = ctx.saved_tensors
        return by_hidden * scale, None if by_head is None else by_head * scale, None, None, None


class NextToken(torch.nn.Module):
    def __init__(self, model: PreTrainedModel, compiled: bool = False, steady: bool = False) -> None:
        """`steady` says that passes come in few shapes."""
        super().__init__()
        self.model, self._steady = model, compiled and steady
        self._plain, self._maskless = _has_plain_head(model), needs_no_mask(model)

        def decode(**given: Tensor) -> Tensor:
            hidden: Tensor = model.base_model(**given, use_cache=False)[0]
            return hidden

        dynamic = False if steady else None
        self._decode = torch.compile(decode, dynamic=dynamic) if compiled else decode
        self._rule: _Rule = torch.compile(_loss_and_slope, dynamic=dynamic) if compiled else _loss_and_slope

    def forward(
        self, inputs: Tensor, targets: Tensor, at: Tensor | None = None, positions: Tensor | None = None
    ) -> dict[str, Tensor]:
        """`at` are the places that have a target, in `inputs` flattened; by default all.

        `positions` start anew with each packed example. Padding is on the right, where no real token attends to it.
        """
        given = {"input_ids": inputs} | ({} if positions is None else packed_causal_mask(positions, self.model.dtype))
        maskless = positions is None and self._maskless and sees_all_of(self.model, inputs.shape[1])
        with mixed_precision(inputs.device, self._steady), without_mask(self.model) if maskless else nullcontext():
            if not self._plain:
                return {"loss": self._by_own_logits(given, targets.flatten(), at)}
            hidden, head = chosen(self._decode(**given), at), self.model.get_output_embeddings().weight
            head_loss: Callable[..., Tensor] = _HeadLoss.apply
            return {"loss": head_loss(hidden, head, targets.flatten(), self._rule, torch.is_grad_enabled())}

    def _by_own_logits(self, given: dict[str, Tensor], targets: Tensor, at: Tensor | None) -> Tensor:
        """For a model that caps or scales its logits. They are held whole, but only in the model's precision."""

        def losses(logits: Tensor, wanted: Tensor) -> Tensor:
            return functional.cross_entropy(logits.float(), wanted, reduction="none")

        return map_in_chunks(losses, logits_at(self.model, at, **given), targets).sum()


@torch.no_grad()
def _has_plain_head(model: PreTrainedModel) -> bool:
    """Whether the logits are the last hidden state times one matrix, and nothing more."""
    head, ids = model.eval().get_output_embeddings(), torch.arange(8, device=model.device)[None]
    if type(head) is not torch.nn.Linear or head.bias is not None or model.base_model is model:
        return False
    hidden = model.base_model(input_ids=ids, use_cache=False)[0]
    fits = hidden.shape[-1] == head.in_features
    return bool(fits and torch.equal(head(hidden), model(input_ids=ids, use_cache=False).logits))
