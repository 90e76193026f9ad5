"""The model that a run starts from: pretrained, or made from an architecture's fields."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

from goldline.errors import ModelError
from goldline.progress import SILENT, Progress
from goldline.schemas.manifest import TokenizerSummary
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.store.model_files import local_model_path
from goldline.store.runs import Run
from goldline.training.devices import choose_device
from goldline.training.models import encoders
from goldline.training.models import lora as adapters
from goldline.training.models.configs import loading, make_config
from goldline.training.models.pretrained import Loaded, Origin, load
from goldline.training.objectives.hints import hint_generator


def load_model_and_tokenizer(name: str, revision: str | None, dtype: object) -> tuple[Any, Any]:
    pinned = {} if revision is None else {"revision": revision}
    with loading(name):
        tokenizer = AutoTokenizer.from_pretrained(name, **pinned)
        typed = {} if dtype is None else {"dtype": dtype}
        return AutoModelForCausalLM.from_pretrained(name, **pinned, **typed), tokenizer


def check_model(settings: TrainSettings, context: int) -> None:
    """Load the model once, so that a bad one fails before a build's work."""
    _quiet()
    choose_device(settings.device)
    adapters.check_installed(settings.lora)
    if settings.sdpo:
        hint_generator(settings.sdpo)
    if isinstance(settings.model, str):
        _check_context(load(_origin(settings, torch.bfloat16)).model, context)
    else:
        with torch.device("meta"):
            _check_context(_from_scratch(settings, None, context), context)


def starting_model(
    settings: TrainSettings,
    dataset: Dataset,
    commit: str | None = None,
    progress: Progress = SILENT,
    dtype: torch.dtype = torch.float32,
) -> Loaded:
    """The same weights each time. `commit` holds a pretrained model to what a run began with."""
    _quiet()
    settings = settings.for_data(dataset.manifest.kind, dataset.manifest.layout)
    tokenizer, context = dataset.manifest.tokenizer, settings.context_on(dataset.manifest)
    if settings.sft_first:
        if not (first := Run.of(dataset, settings.first_stage())).finished:
            raise ModelError(f"{first}: the sft run to start from is not on this machine. Copy it here.")
        settings = replace(settings, model=str(first.model), revision=None, base=None, overrides=None)
    if not isinstance(settings.model, str):
        torch.manual_seed(settings.seed)
        model = _from_scratch(settings, tokenizer, context)
        _check_context(model, context)
        return Loaded(model, None, {})
    origin = _origin(settings, dtype)
    torch.manual_seed(settings.seed)  # An encoder's head is new.
    loaded = load(
        origin if local_model_path(origin.name) else replace(origin, revision=commit or origin.revision), progress
    )
    if commit not in (None, loaded.commit):
        raise ModelError(f"{origin.name}: the model has changed since the run began from it. Put the old one back.")
    _check_context(loaded.model, context)
    if origin.encoder:
        encoders.add_markers(loaded.model, dataset, set(loaded.tokens))
        loaded.model.config.label_similarity = settings.label_similarity
    _check_vocabulary(origin.name, loaded, dataset)
    if not loaded.tokens:
        progress.log(f"{origin.name} comes with no tokenizer, so nothing shows that the dataset's is its own.")
    return loaded


def load_saved(run: Run) -> PreTrainedModel:
    _quiet()
    return load(Origin(str(run.model), encoder=_is_encoder(run.record.settings))).model


def save_model(model: PreTrainedModel, dataset: Dataset, folder: Path) -> None:
    """A folder that transformers loads, with the dataset's tokenizer, and that stops where the rows stop."""
    tokenizer = dataset.manifest.tokenizer
    if model.can_generate():
        model.generation_config.eos_token_id = tokenizer.stop_ids
        model.generation_config.pad_token_id = tokenizer.pad_id
    model.save_pretrained(folder)
    dataset.save_tokenizer(folder)


def longest_input(model: PreTrainedModel) -> int | None:
    longest: int | None = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    # RoBERTa's positions start after its padding's.
    skipped = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    return longest and longest - (0 if getattr(skipped, "padding_idx", None) is None else skipped.padding_idx + 1)  # type: ignore[union-attr]


def _origin(settings: TrainSettings, dtype: torch.dtype) -> Origin:
    return Origin(
        str(settings.model), settings.revision, settings.base, settings.overrides, dtype, _is_encoder(settings)
    )


def _is_encoder(settings: TrainSettings) -> bool:
    return settings.objective == "decide"


def _from_scratch(settings: TrainSettings, tokenizer: TokenizerSummary | None, context: int) -> PreTrainedModel:
    """With no tokenizer, only to see that it can be made."""
    usual: dict[str, Any] = {"model_type": "llama", "max_position_embeddings": context, "tie_word_embeddings": True}
    # With a pad id, its embedding would be frozen, and that id can be the end token's too.
    usual |= {"vocab_size": 256, "bos_token_id": None, "pad_token_id": None, "eos_token_id": None}
    if tokenizer:
        usual |= {"vocab_size": tokenizer.vocab_size, "eos_token_id": tokenizer.stop_ids[0]}
    if _is_encoder(settings):
        usual |= {"model_type": "bert", "pad_token_id": tokenizer.pad_id if tokenizer else 0}
        usual |= {"cls_token_id": None, "sep_token_id": None}
    config = make_config("`train.model`", usual, settings.architecture, SILENT)
    if tokenizer and config.vocab_size < tokenizer.vocab_size:
        raise ModelError(f"`vocab_size` is below the tokenizer's {tokenizer.vocab_size:,}. Remove it.")
    with loading(f"{config.model_type}, from scratch", "Check the fields of `train.model`."):
        shape = encoders.with_head("train.model", config) if _is_encoder(settings) else AutoModelForCausalLM
        config.update({"label_similarity": settings.label_similarity} if _is_encoder(settings) else {})
        model: PreTrainedModel = shape.from_config(config)
        if tokenizer is None:
            model(torch.zeros((1, 1), dtype=torch.long))  # Shapes that don't fit each other show only in use.
    return model


def _check_context(model: PreTrainedModel, context: int) -> None:
    if (longest := longest_input(model)) and longest < context:
        raise ModelError(f"The model takes {longest:,} tokens, and the context is {context:,}. Lower `train.context`.")


def _check_vocabulary(name: str, loaded: Loaded, dataset: Dataset) -> None:
    """No id may mean something else to the model than to the dataset's tokenizer."""
    needed, tokenizer = dataset.manifest.tokenizer.vocab_size, dataset.tokenizer()
    advice = "Remove `tokenizer` from the recipe, so that it is the model's own, and build again."
    for number, token in loaded.tokens.items():
        if (ours := tokenizer.id_to_token(number)) not in (None, token):
            raise ModelError(
                f'{dataset.address} was tokenized for another model than "{name}": '
                f"id {number:,} is {ours!r} in it, and {token!r} to the model. {advice}"
            )
    if (size := len(loaded.model.get_input_embeddings().state_dict()["weight"])) < needed:
        raise ModelError(f'"{name}" has a `vocab_size` of {size:,}, and {dataset.address} needs {needed:,}. {advice}')


def _quiet() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
