"""Build a recipe's model on the meta device, where it has shapes but no weights."""

from dataclasses import replace
from typing import Any

import torch
from transformers import AutoModelForCausalLM, PreTrainedModel

from goldline.progress import SILENT
from goldline.schemas.train import TrainSettings
from goldline.store.model_files import local_model_path
from goldline.training.models import encoders, experts, lora
from goldline.training.models.configs import make_config, read_config_json
from goldline.training.models.errors import explain_load_errors
from goldline.training.models.loading import build_from_scratch, silence_transformers
from goldline.training.models.multimodal import freeze_other_modalities
from goldline.training.models.pretrained import ModelSource, download_config, load_pretrained


def build_empty_model(settings: TrainSettings, context: int, vocab_size: int) -> PreTrainedModel:
    """Return the model that these settings train, with its adapters. `vocab_size` is for a model from scratch.

    Only `config.json` is read or downloaded. A single file of weights that has none beside it is read whole.
    """
    silence_transformers()
    if isinstance(settings.model, str):
        model = _build_pretrained(settings, settings.base or settings.model)
    else:
        sized = replace(settings, model={"vocab_size": vocab_size, **settings.model})
        with torch.device("meta"):
            model = build_from_scratch(sized, None, context)
    freeze_other_modalities(model)
    if settings.lora:
        with torch.device("meta"):
            lora.add_adapters(model, replace(settings.lora, nf4=False), settings.seed)
    return model


def _build_pretrained(settings: TrainSettings, name: str) -> PreTrainedModel:
    path = local_model_path(name)
    if path is None:
        folder = download_config(name, settings.revision)
    else:
        folder = path if path.is_dir() else path.parent
        if path.suffix == ".gguf" or not (folder / "config.json").is_file():
            source = ModelSource(name, None, None, settings.overrides, torch.bfloat16, settings.uses_encoder)
            loaded = load_pretrained(source).model
            torch.nn.Module.to(loaded, "meta")
            loaded.tie_weights()  # Moving to the meta device gives each module a weight of its own.
            return loaded

    config = make_config(name, read_config_json(folder), settings.overrides or {}, SILENT)
    model_class: Any = encoders.configure_classifier(name, config) if settings.uses_encoder else AutoModelForCausalLM
    with explain_load_errors(name, "Check that it is a causal language model."), torch.device("meta"):
        model: PreTrainedModel = model_class.from_config(config, dtype=torch.float32)
    experts.prepare_experts(model)
    return model
