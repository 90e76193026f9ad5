"""Set up an encoder, such as BERT, for the `decide` objective.

The model gets a token classification head with one logit for each token. The input has a marker token for each
possible label, and the logit at that marker is the label's score.
"""

from typing import Any

import torch
from transformers import (
    MODEL_FOR_MASKED_LM_MAPPING,
    MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING,
    AutoModelForTokenClassification,
    PreTrainedConfig,
    PreTrainedModel,
)

from goldline.errors import ModelError
from goldline.schemas.decisions import MARKERS
from goldline.store.dataset import Dataset


def configure_classifier(model_name: str, config: PreTrainedConfig) -> Any:
    """Change an encoder's configuration in place to have one logit for each token. Returns the class that loads it."""
    is_encoder = type(config) in MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False)
    if not is_encoder or type(config) not in MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING:
        raise ModelError(
            f'The model "{model_name}" is a {config.model_type}. `decide` needs an encoder with bidirectional '
            "attention, such as ModernBERT or one of the BERT family."
        )
    config.update({"problem_type": None, "num_labels": 1})
    return AutoModelForTokenClassification


def is_head_tensor(tensor_name: str, model: PreTrainedModel) -> bool:
    """Return whether the tensor belongs to a head, rather than to the encoder itself.

    The pretraining head is replaced by ours, so these are the only tensors that may be missing or mismatched.
    """
    top_module = tensor_name.removeprefix(f"{model.base_model_prefix}.").partition(".")[0]
    return top_module not in {name for name, _ in model.base_model.named_children()}


@torch.no_grad()
def add_marker_embeddings(model: PreTrainedModel, dataset: Dataset, trained_ids: set[int]) -> None:
    """Give the model an embedding for each marker token that it wasn't trained with.

    The question marker starts as the mean of all embeddings, and the label marker as the separator's embedding.
    `trained_ids` are the ids in the model's own tokenizer. It is empty if the model came without one.
    """
    marker_ids = dataset.tokenizer().encode("".join(MARKERS), add_special_tokens=False).ids
    original_size = len(model.get_input_embeddings().state_dict()["weight"])
    if original_size <= max(marker_ids):
        model.resize_token_embeddings(max(marker_ids) + 1, mean_resizing=False)
    embeddings = model.get_input_embeddings().state_dict()["weight"]
    separator_id = dataset.manifest.tokenizer.stop_ids[0]
    initial_values = (embeddings[:original_size].mean(0), embeddings[separator_id])
    for marker_id, initial_value in zip(marker_ids, initial_values, strict=True):
        if marker_id >= original_size or (trained_ids and marker_id not in trained_ids):
            embeddings[marker_id] = initial_value
