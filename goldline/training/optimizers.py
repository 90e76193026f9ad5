"""The optimizers: AdamW alone, or Muon for the hidden matrices with AdamW for the other weights."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, distribute_tensor
from transformers.pytorch_utils import Conv1D

from goldline.schemas.train import TrainSettings

_ADAMW_OPTIONS: dict[str, Any] = {"betas": (0.9, 0.95), "fused": True}


def make_optimizer(model: nn.Module, settings: TrainSettings) -> torch.optim.Optimizer:
    """Return `train.optimizer` over the trainable weights, with weight decay on matrices only."""
    hidden = find_hidden_matrices(model) if settings.optimizer == "muon" else []
    hidden_ids = set(map(id, hidden))
    others = [weight for weight in model.parameters() if weight.requires_grad and id(weight) not in hidden_ids]
    groups = [
        {"params": [weight for weight in others if weight.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [weight for weight in others if weight.ndim <= 1], "weight_decay": 0.0},
    ]
    if settings.optimizer == "muon":
        return MuonWithAdamW([{"params": hidden, "weight_decay": settings.weight_decay}, *groups])
    return torch.optim.AdamW(groups, **_ADAMW_OPTIONS)


def find_hidden_matrices(model: nn.Module) -> list[nn.Parameter]:
    """Return the trainable weights that Muon is for: those of linear layers, LoRA adapters and experts.

    Embeddings and the output head are left out, and so is a matrix with one row or column, such as a classifier's.
    """
    head = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None  # type: ignore[operator]
    head_ids = {id(weight) for weight in head.parameters()} if head is not None else set()
    hidden = []
    for name, weight in model.named_parameters():
        is_linear = isinstance(model.get_submodule(name.rpartition(".")[0]), nn.Linear | Conv1D) and weight.ndim == 2
        is_experts = "experts" in name and weight.ndim == 3
        if weight.requires_grad and (is_linear or is_experts) and min(weight.shape) > 1 and id(weight) not in head_ids:
            hidden.append(weight)
    return hidden


class MuonWithAdamW(torch.optim.Optimizer):
    """Steps the first parameter group with torch's Muon, and the other groups with its AdamW.

    It holds the state of both, so that the schedule and the checkpoints deal with one optimizer. Muon's update is
    scaled to the usual size of AdamW's, so one learning rate serves both.
    """

    def __init__(self, groups: list[dict[str, Any]]) -> None:
        super().__init__(groups, {"lr": 0.0, **_ADAMW_OPTIONS})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update every weight that has a gradient."""
        muon_group, *adamw_groups = self.param_groups
        weights = [weight for weight in muon_group["params"] if weight.grad is not None]
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        if weights and isinstance(weights[0], DTensor):
            self._step_shards(weights)
        else:
            for weight in weights:
                self._step_whole(weight.detach(), weight.grad, self.state[weight]["momentum_buffer"])

        adamw = torch.optim.AdamW(adamw_groups, **_ADAMW_OPTIONS)
        adamw.state = self.state
        adamw.step()

    def _step_whole(self, weight: Tensor, gradient: Tensor, momentum: Tensor) -> None:
        """Update one matrix, or each matrix of a stack of experts, and its momentum in place."""
        group, matrices = self.param_groups[0], _list_matrices(weight)
        muon = torch.optim.Muon(matrices, group["lr"], group["weight_decay"], adjust_lr_fn="match_rms_adamw")
        for matrix, grad, buffer in zip(matrices, _list_matrices(gradient), _list_matrices(momentum), strict=True):
            matrix.grad = grad
            muon.state[matrix]["momentum_buffer"] = buffer
        muon.step()

    def _step_shards(self, weights: list[DTensor]) -> None:
        """Update sharded weights. Muon needs a matrix whole, so in each round every rank gets one and updates it."""
        mesh = weights[0].device_mesh
        weights = sorted(weights, key=Tensor.numel)  # The ranks then take equally long in a round.
        for start in range(0, len(weights), mesh.size()):
            round_shards = [
                cast(tuple[DTensor, ...], (weight.detach(), weight.grad, self.state[weight]["momentum_buffer"]))
                for weight in weights[start : start + mesh.size()]
            ]
            own: list[Tensor] = []
            for owner, shards in enumerate(round_shards):
                for shard in shards:
                    whole = shard.full_tensor()
                    if owner == mesh.get_local_rank():
                        own.append(whole)
            if own:
                self._step_whole(*own)
            for owner, shards in enumerate(round_shards):
                for index in (0, 2):  # The gradient has not changed.
                    shard = shards[index]
                    is_owner = owner == mesh.get_local_rank()
                    whole = own[index] if is_owner else shard.to_local().new_empty(shard.shape)
                    shard.copy_(distribute_tensor(whole, mesh, shard.placements, src_data_rank=owner))


def _list_matrices(tensor: Tensor) -> list[Tensor]:
    """Return views of the matrices in a stack of experts, or a list of the tensor itself if it is one matrix."""
    return list(tensor) if tensor.ndim == 3 else [tensor]
