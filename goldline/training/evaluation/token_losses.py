"""The cross-entropy of each token, for scores that are also kept row by row."""

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import PreTrainedModel

from goldline.arrays import Indices
from goldline.training.devices import mixed_precision
from goldline.training.models.logits import CHUNK_ROWS, gather_log_probs, logits_at, select_tokens
from goldline.training.objectives.next_token import has_linear_head


class TokenLosses:
    """Computes a model's loss on each target token. Where its head allows, only a chunk of logits exists at a time."""

    def __init__(self, model: PreTrainedModel) -> None:
        self._model = model.eval()
        self._has_linear_head = has_linear_head(model)

    @torch.no_grad()
    def __call__(self, inputs: Indices, targets: Indices, target_indices: Indices | None = None) -> NDArray[np.float64]:
        """Return the loss of each target.

        `inputs` are padded on the right. `target_indices` index the flattened inputs, and default to every position.
        """
        model, device = self._model, self._model.device
        input_ids, target_ids = torch.from_numpy(inputs).to(device), torch.from_numpy(targets).to(device)
        indices = None if target_indices is None else torch.from_numpy(target_indices).to(device)
        with mixed_precision(device):
            if self._has_linear_head:
                hidden = select_tokens(model.base_model(input_ids=input_ids, use_cache=False)[0], indices)
                head, size = model.get_output_embeddings(), CHUNK_ROWS[device.type]
                chunks = zip(hidden.split(size), target_ids.split(size), strict=True)
                log_probs = torch.cat([gather_log_probs(head(rows), ids) for rows, ids in chunks])
            else:
                log_probs = gather_log_probs(logits_at(model, indices, input_ids=input_ids), target_ids)
        return -log_probs.cpu().double().numpy()
