"""Next-token cross-entropy that never holds all the logits in memory.

The LM head is applied to one chunk of tokens at a time, and each chunk's gradient is computed straight away. With
GPT-2's vocabulary and 16,000 tokens, the full float32 logits and their gradient would take 6 GB.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel

from goldline.training.devices import mixed_precision
from goldline.training.models.attention import has_full_attention, needs_no_mask, packed_causal_mask, without_mask
from goldline.training.models.experts import RouterLoss, has_router_loss
from goldline.training.models.logits import CHUNK_ROWS, logits_at, map_in_chunks, select_tokens

_VOCAB_ALIGNMENT = 128
"""Matrix multiplication on a GPU is much faster when the vocabulary is padded to a multiple of this."""

_LossAndGradient: TypeAlias = Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]
"""`_compute_loss_and_gradient`, compiled or not."""


class NextTokenLoss(torch.nn.Module):
    """The loss module for SFT and pretraining: cross-entropy, summed over the target tokens."""

    def __init__(self, model: PreTrainedModel, compiled: bool = False, static_shapes: bool = False) -> None:
        """Set `static_shapes` if micro-batches come in only a few shapes, so that each can be compiled separately."""
        super().__init__()
        self.model = model
        self._static_shapes = compiled and static_shapes
        self._has_linear_head = _has_linear_head(model)
        self._needs_no_mask = needs_no_mask(model)
        self._router_loss = RouterLoss(model) if has_router_loss(model) else None

        def run_decoder(**model_inputs: Tensor) -> Tensor:
            hidden: Tensor = model.base_model(**model_inputs, use_cache=False)[0]
            return hidden

        self._run_decoder: Callable[..., Tensor] = run_decoder
        self._loss_and_gradient: _LossAndGradient = _compute_loss_and_gradient
        if compiled:
            dynamic = False if static_shapes else None
            if not self._router_loss:  # Its hooks differ in each pass, which compiled code would not follow.
                self._run_decoder = torch.compile(run_decoder, dynamic=dynamic)
            self._loss_and_gradient = torch.compile(_compute_loss_and_gradient, dynamic=dynamic)

    def forward(
        self, inputs: Tensor, targets: Tensor, target_indices: Tensor | None = None, positions: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Return the summed `loss` of a micro-batch.

        `inputs` are token ids, padded on the right so that no real token attends to padding. `target_indices` is the
        loss mask, as indices into the flattened inputs; by default every token has a target. `positions` is given
        for packed sequences, and restarts from 0 with each example.
        """
        model_inputs = {"input_ids": inputs}
        if positions is not None:
            model_inputs |= packed_causal_mask(positions, self.model.dtype)
        skip_mask = positions is None and self._needs_no_mask and has_full_attention(self.model, inputs.shape[1])
        compute_loss = self._compute_chunked_loss if self._has_linear_head else self._compute_loss_from_logits
        router_loss = self._router_loss if torch.is_grad_enabled() else None  # Scores are cross-entropy alone.
        recording: AbstractContextManager[list[Tensor]] = router_loss.record() if router_loss else nullcontext([])
        with (
            mixed_precision(inputs.device, self._static_shapes),
            without_mask(self.model) if skip_mask else nullcontext(),
            recording as router_logits,
        ):
            loss = compute_loss(model_inputs, targets.flatten(), target_indices)
        if not router_loss:
            return {"loss": loss}
        balancing_loss = router_loss.compute(router_logits, inputs, target_indices) * targets.numel()
        return {"loss": loss + balancing_loss, "router_loss": balancing_loss}

    def _compute_chunked_loss(
        self, model_inputs: dict[str, Tensor], targets: Tensor, target_indices: Tensor | None
    ) -> Tensor:
        """Compute the loss from the hidden states and the head's weights, one chunk of logits at a time."""
        hidden = select_tokens(self._run_decoder(**model_inputs), target_indices)
        head = self.model.get_output_embeddings().weight
        chunked_loss: Callable[..., Tensor] = _ChunkedLinearCrossEntropy.apply
        return chunked_loss(hidden, head, targets, self._loss_and_gradient, torch.is_grad_enabled())

    def _compute_loss_from_logits(
        self, model_inputs: dict[str, Tensor], targets: Tensor, target_indices: Tensor | None
    ) -> Tensor:
        """Compute the loss for a model that caps or scales its logits.

        All the logits are held at once, but in the model's precision. Only one chunk at a time becomes float32.
        """
        logits = logits_at(self.model, target_indices, **model_inputs)
        return map_in_chunks(_compute_token_losses, logits, targets).sum()


class _ChunkedLinearCrossEntropy(torch.autograd.Function):
    """The LM head fused with cross-entropy. `forward` computes the gradients too, and `backward` only scales them."""

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, head: Tensor, targets: Tensor, loss_and_gradient: _LossAndGradient, needs_grad: bool
    ) -> Tensor:
        device_type, vocab_size = hidden.device.type, len(head)
        dtype = torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else head.dtype
        weight = head.to(dtype)
        if device_type == "cuda":
            weight = functional.pad(weight, (0, 0, 0, -vocab_size % _VOCAB_ALIGNMENT))

        total_loss = hidden.new_zeros((), dtype=torch.float32)
        hidden_grad = torch.empty_like(hidden)
        head_grad = torch.zeros_like(weight, dtype=torch.float32) if needs_grad and head.requires_grad else None
        for start in range(0, len(hidden), CHUNK_ROWS[device_type]):
            chunk = slice(start, start + CHUNK_ROWS[device_type])
            hidden_chunk = hidden[chunk].to(dtype)
            loss, logits_grad = loss_and_gradient(hidden_chunk @ weight.T, targets[chunk], vocab_size)
            total_loss += loss
            if needs_grad:
                hidden_grad[chunk] = logits_grad @ weight
            if head_grad is not None and dtype == torch.float32:
                head_grad.addmm_(logits_grad.T, hidden_chunk)
            elif head_grad is not None:
                head_grad += logits_grad.T @ hidden_chunk
        ctx.save_for_backward(hidden_grad, None if head_grad is None else head_grad[:vocab_size].to(head.dtype))
        return total_loss

    @staticmethod
    def backward(ctx: Any, loss_grad: Tensor) -> tuple[Tensor | None, ...]:
        hidden_grad, head_grad = ctx.saved_tensors
        return hidden_grad * loss_grad, None if head_grad is None else head_grad * loss_grad, None, None, None


def _compute_loss_and_gradient(logits: Tensor, targets: Tensor, vocab_size: int) -> tuple[Tensor, Tensor]:
    """Return the summed cross-entropy and its gradient with respect to the logits.

    The gradient is the softmax minus the one-hot targets. Columns from `vocab_size` on are padding.
    """
    columns = torch.arange(logits.shape[1], device=logits.device)
    float_logits = logits.float()
    if vocab_size != logits.shape[1]:
        float_logits = float_logits.masked_fill(columns >= vocab_size, -torch.inf)
    log_probs = float_logits.log_softmax(1)
    loss = -log_probs.gather(1, targets[:, None]).sum()
    if torch.compiler.is_compiling():  # The compiler fuses this form into one kernel.
        gradient = log_probs.exp() - (columns == targets[:, None]).float()
    else:
        gradient = log_probs.exp_().scatter_add_(1, targets[:, None], log_probs.new_full((len(log_probs), 1), -1))
    return loss, gradient.to(logits.dtype)


def _compute_token_losses(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float(), targets, reduction="none")


@torch.no_grad()
def _has_linear_head(model: PreTrainedModel) -> bool:
    """Test whether the logits are exactly the last hidden state times one matrix, with no bias, cap or scale."""
    head = model.eval().get_output_embeddings()
    if type(head) is not torch.nn.Linear or head.bias is not None or model.base_model is model:
        return False
    ids = torch.arange(8, device=model.device)[None]
    hidden = model.base_model(input_ids=ids, use_cache=False)[0]
    if hidden.shape[-1] != head.in_features:
        return False
    return torch.equal(head(hidden), model(input_ids=ids, use_cache=False).logits)
