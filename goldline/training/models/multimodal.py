"""Train the language model of a multimodal checkpoint, such as Gemma 3's, and leave its other parts as they are."""

import torch
from transformers import PreTrainedModel


def find_other_modalities(model: PreTrainedModel) -> dict[str, torch.nn.Module]:
    """Return the modules that only images or audio use, and all their submodules, by name."""
    if model.config.get_text_config() is model.config:
        return {}
    text_parts = (model.get_decoder(), model.get_input_embeddings(), model.get_output_embeddings())
    text_modules = {module for part in text_parts if part is not None for module in part.modules()}
    return {name: module for name, module in model.named_modules() if text_modules.isdisjoint(module.modules())}


def freeze_other_modalities(model: PreTrainedModel) -> None:
    """Freeze the weights that text never reaches. They would get no gradient, and DDP waits for one from each."""
    for module in find_other_modalities(model).values():
        module.requires_grad_(False)
