"""Next-token cross-entropy that never holds all the logits in memory.

The LM head is applied to one chunk of tokens at a time, and each chunk's gradient is computed straight away. With
GPT-2's vocabulary and 16,000 tokens, the full float32 logits and their gradient would take 6 GB.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel

from goldline.progress import SILENT, Progress
from goldline.training import devices
from goldline.training.fast_paths import checking, varlen
from goldline.training.models.attention import has_full_attention, needs_no_mask, without_mask
from goldline.training.models.experts import RouterLoss, has_router_loss
from goldline.training.models.logits import CHUNK_ROWS, logits_at, map_in_chunks, select_tokens

_VOCAB_ALIGNMENT = 128
"""Matrix multiplication on a GPU is much faster when the vocabulary is padded to a multiple of this."""

_LossAndGradient: TypeAlias = Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]
"""`_compute_loss_and_gradient`, compiled or not."""


class NextTokenLoss(torch.nn.Module):
    """The loss module for SFT and pretraining: cross-entropy, summed over the target tokens."""

    def __init__(
        self,
        model: PreTrainedModel,
        compiled: bool | None = False,
        static_shapes: bool = False,
        progress: Progress = SILENT,
    ) -> None:
        """Set `static_shapes` if micro-batches come in only a few shapes, so that each can be compiled separately.

        With `compiled=None`, a GPU compiles the loss if that passes its check, and with `static_shapes` the model too.
        """
        super().__init__()
        self.model = model
        self._has_linear_head = has_linear_head(model)
        self._needs_no_mask = needs_no_mask(model)
        self._router_loss = RouterLoss(model) if has_router_loss(model) else None

        def run_decoder(**model_inputs: Tensor) -> Tensor:
            hidden: Tensor = model.base_model(**model_inputs, use_cache=False)[0]
            return hidden

        self._run_decoder: Callable[..., Tensor] = run_decoder
        self._loss_and_gradient: _LossAndGradient = _compute_loss_and_gradient
        if compiled or (compiled is None and devices.supports_bfloat16(model.device)):
            is_usable = self._compile_loss(progress)
            compiled = compiled or (is_usable and static_shapes)
        # The router loss's hooks differ in each pass, which compiled code would not follow.
        if compiled and not self._router_loss:
            self._run_decoder = torch.compile(run_decoder, dynamic=False if static_shapes else None)
        self._static_shapes = bool(compiled) and static_shapes

    def _compile_loss(self, progress: Progress) -> bool:
        """Use the compiled loss if it passes its check, and return whether it does."""
        if not self._has_linear_head:
            progress.log("Nothing is compiled, because this model's logits aren't just the output of a linear layer.")
            return False
        compiled_loss = torch.compile(_compute_loss_and_gradient)
        check = partial(_check_loss, compiled_loss, len(self.model.get_output_embeddings().weight), self.model.device)
        if not checking.passes_check(check, "The compiled loss", "Training is slower without it.", progress):
            return False
        self._loss_and_gradient = compiled_loss
        return True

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
            model_inputs |= varlen.make_packed_inputs(self.model, positions)
        skip_mask = positions is None and self._needs_no_mask and has_full_attention(self.model, inputs.shape[1])
        compute_loss = self._compute_chunked_loss if self._has_linear_head else self._compute_loss_from_logits
        router_loss = self._router_loss if torch.is_grad_enabled() else None  # Scores are cross-entropy alone.
        recording: AbstractContextManager[list[Tensor]] = router_loss.record() if router_loss else nullcontext([])
        with (
            devices.mixed_precision(inputs.device, self._static_shapes),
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
            # Compiled code is specialized on what a view is a view of, so it gets a copy of the targets.
            loss, logits_grad = loss_and_gradient(hidden_chunk @ weight.T, targets[chunk].clone(), vocab_size)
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


@torch.no_grad()
def _check_loss(loss_and_gradient: _LossAndGradient, vocab_size: int, device: torch.device) -> None:
    """Compare a compiled `_compute_loss_and_gradient` with torch's cross-entropy, on random logits."""
    generator = torch.Generator().manual_seed(0)
    # The compiler tunes its kernel for the first size that it sees, so the trial has more than a few rows.
    width = vocab_size + (-vocab_size % _VOCAB_ALIGNMENT if device.type == "cuda" else 0)
    logits = (3 * torch.randn(256, width, generator=generator)).to(device, devices.get_compute_dtype(device))
    targets = torch.randint(vocab_size, (len(logits),), generator=generator).to(device)
    with torch.enable_grad():
        plain_logits = logits[:, :vocab_size].detach().float().requires_grad_()
        expected_loss = _compute_token_losses(plain_logits, targets).sum()
        (expected_gradient,) = torch.autograd.grad(expected_loss, plain_logits)

    # This compiles one kernel for any number of rows, which is the one that training then uses.
    for tensor in (logits, targets):
        torch._dynamo.maybe_mark_dynamic(tensor, 0)
    with devices.mixed_precision(device):
        loss, gradient = loss_and_gradient(logits, targets, vocab_size)
    checking.require_close(loss, expected_loss, 1e-3, "the losses")
    checking.require_close(gradient[:, :vocab_size], expected_gradient, checking.KERNEL_TOLERANCE, "the gradients")


def _compute_token_losses(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.float(), targets, reduction="none")


@torch.no_grad()
def has_linear_head(model: PreTrainedModel) -> bool:
    """Test whether the logits are exactly the last hidden state times one matrix, with no bias, cap or scale."""
    head = model.eval().get_output_embeddings()
    if type(head) is not torch.nn.Linear or head.bias is not None or model.base_model is model:
        return False
    ids = torch.arange(8, device=model.device)[None]
    hidden = model.base_model(input_ids=ids, use_cache=False)[0]
    if hidden.shape[-1] != head.in_features:
        return False
    return torch.equal(head(hidden), model(input_ids=ids, use_cache=False).logits)
