"""Train the language model of a multimodal checkpoint, such as Gemma 3's, and leave its other parts as they are."""

import re
from collections.abc import Iterable
from pathlib import Path

import torch
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.utils.hub import cached_file

from goldline.training.models.errors import raise_if_hub_outage

_PROCESSOR_FILES = ("processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json")
_OTHER_MODALITY = re.compile("vision|visual|audio|multi_modal")


def is_multimodal(config: PreTrainedConfig) -> bool:
    """Return whether the configuration has the language model as one part among others."""
    return config.get_text_config() is not config


def find_other_modalities(model: PreTrainedModel) -> dict[str, torch.nn.Module]:
    """Return the modules that only images or audio use, and all their submodules, by name."""
    if not is_multimodal(model.config):
        return {}
    text_parts = (model.get_decoder(), model.get_input_embeddings(), model.get_output_embeddings())
    text_modules = {module for part in text_parts if part is not None for module in part.modules()}
    return {name: module for name, module in model.named_modules() if text_modules.isdisjoint(module.modules())}


def freeze_other_modalities(model: PreTrainedModel) -> None:
    """Freeze the weights that text never reaches. They would get no gradient, and DDP waits for one from each."""
    for module in find_other_modalities(model).values():
        module.requires_grad_(False)


def without_other_modalities(tensor_names: Iterable[str]) -> list[str]:
    """Return the names of a checkpoint's tensors that don't belong to its parts for images or audio."""
    return [name for name in tensor_names if not _OTHER_MODALITY.search(name)]


def keep_processor_files(model: PreTrainedModel, model_name: str, revision: str | None) -> None:
    """Keep with the model the files that say how to prepare its images and audio, for `save_processor_files`."""
    files = vars(model)["processor_files"] = {}
    for name in _PROCESSOR_FILES:
        try:
            path = cached_file(model_name, name, revision=revision)
        except OSError as error:
            raise_if_hub_outage(model_name, error)
            continue
        if path:
            files[name] = Path(path).read_bytes()


def save_processor_files(model: PreTrainedModel, folder: Path) -> None:
    """Write the files that `keep_processor_files` kept. `AutoProcessor` can't load the model without them."""
    for name, content in vars(model).get("processor_files", {}).items():
        (folder / name).write_bytes(content)
