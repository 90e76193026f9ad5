"""An encoder with a head that gives each token one logit, of which those at the labels' markers are used."""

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


def with_head(where: str, config: PreTrainedConfig) -> Any:
    """The class to load it with. The configuration is changed to suit."""
    known = type(config) in MODEL_FOR_MASKED_LM_MAPPING and type(config) in MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING
    if not known or getattr(config, "is_decoder", False):
        raise ModelError(
            f'The model "{where}" is a {config.model_type}. `decide` needs an encoder that reads both ways, such as '
            "ModernBERT or one of the BERT family."
        )
    config.update({"problem_type": None, "num_labels": 1})
    return AutoModelForTokenClassification


def is_of_head(tensor: str, model: PreTrainedModel) -> bool:
    """Pretraining's own head gives way to ours. Every other tensor must be there, and fit."""
    name = tensor.removeprefix(f"{model.base_model_prefix}.")
    return name.partition(".")[0] not in {child for child, _ in model.base_model.named_children()}


@torch.no_grad()
def add_markers(model: PreTrainedModel, dataset: Dataset, known: set[int]) -> None:
    """One that the model doesn't know starts as the mean token for a question, and as the separator for a label."""
    markers = dataset.tokenizer().encode("".join(MARKERS), add_special_tokens=False).ids
    if (size := len(model.get_input_embeddings().state_dict()["weight"])) <= max(markers):
        model.resize_token_embeddings(max(markers) + 1, mean_resizing=False)
    embeddings = model.get_input_embeddings().state_dict()["weight"]
    starts = embeddings[:size].mean(0), embeddings[dataset.manifest.tokenizer.stop_ids[0]]
    for marker, start in zip(markers, starts, strict=True):
        if marker >= size or (known and marker not in known):
            embeddings[marker] = start
