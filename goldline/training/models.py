"""The model that a run starts from: pretrained, or made from an architecture's fields."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedModel
from transformers.utils.hub import cached_file

from goldline.errors import InputError, ModelError, nearest
from goldline.schemas.manifest import TokenizerSummary
from goldline.schemas.train import TrainSettings
from goldline.store.dataset import Dataset
from goldline.store.runs import model_folder, model_hash
from goldline.training.devices import choose_device

ARCHITECTURE_FIELDS = ("hidden_size", "num_attention_heads", "num_hidden_layers", "intermediate_size")


@dataclass(frozen=True)
class Start:
    model: PreTrainedModel
    commit: str | None
    """As `RunRecord.model_commit`."""


def load_model_and_tokenizer(name: str, revision: str | None, dtype: object) -> tuple[Any, Any]:
    pinned = {} if revision is None else {"revision": revision}
    with _loading(name):
        tokenizer = AutoTokenizer.from_pretrained(name, **pinned)
        typed = {} if dtype is None else {"dtype": dtype}
        return AutoModelForCausalLM.from_pretrained(name, **pinned, **typed), tokenizer


def check_model(settings: TrainSettings, context: int) -> None:
    """Load the model once, so that a bad one fails before a build's work. The weights are only mapped."""
    choose_device(settings.device)
    if isinstance(settings.model, str):
        _check_context(load_pretrained(settings.model, settings.revision, dtype="auto"), context)
    else:
        with torch.device("meta"):
            _check_context(_from_scratch(settings.model, None, context), context)


def starting_model(settings: TrainSettings, dataset: Dataset, commit: str | None = None) -> Start:
    """The same weights each time. `commit` holds a pretrained model to what a run began with."""
    tokenizer = dataset.manifest.tokenizer
    if settings.context not in (None, tokenizer.context):
        raise InputError(
            f"{dataset.address} was built for a context of {tokenizer.context:,}, and `train.context` is "
            f"{settings.context:,}. Build it again, or change the setting."
        )
    if not isinstance(settings.model, str):
        torch.manual_seed(settings.seed)
        return Start(_from_scratch(settings.model, tokenizer, tokenizer.context), None)
    if folder := model_folder(settings):
        found = model_hash(folder)
        if commit not in (None, found):
            raise ModelError(f"{folder}: the model has changed since the run began from it. Put the old one back.")
    elif Path(settings.model).is_absolute():
        raise ModelError(f"{settings.model}: the starting model's folder is not there. Put it there, or link it.")
    else:
        with _loading(settings.model):
            config = cached_file(settings.model, "config.json", revision=commit or settings.revision)
        folder = Path(str(config)).parent
        found = folder.name
    model = load_pretrained(settings.model, None if model_folder(settings) else found)
    _check_context(model, tokenizer.context)
    _check_vocabulary(settings.model, found, model, dataset)
    return Start(model, found)


def load_pretrained(name: str | Path, revision: str | None = None, dtype: object = torch.float32) -> PreTrainedModel:
    _quiet()
    with _loading(str(name)):
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            name, revision=revision, dtype=dtype, output_loading_info=True
        )
    # transformers would go on with random values in their place.
    if missing := sorted(loaded[1]["missing_keys"]):
        raise ModelError(
            f'The model "{name}" lacks {len(missing)} of the tensors of a causal language model, such as '
            f"{missing[0]}. Choose a model that writes text, or save this one again."
        )
    model: PreTrainedModel = loaded[0]
    return model


def save_model(model: PreTrainedModel, dataset: Dataset, folder: Path) -> None:
    """A folder that transformers loads, with the dataset's tokenizer, and that stops where the rows stop."""
    tokenizer = dataset.manifest.tokenizer
    model.generation_config.eos_token_id = tokenizer.stop_ids
    model.generation_config.pad_token_id = tokenizer.pad_id
    model.save_pretrained(folder)
    dataset.save_tokenizer(folder)


def longest_input(model: PreTrainedModel) -> int | None:
    longest: int | None = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    return longest


def _from_scratch(fields: Mapping[str, Any], tokenizer: TokenizerSummary | None, context: int) -> PreTrainedModel:
    _quiet()
    given = dict(fields)
    model_type = given.pop("model_type", "llama")
    with _loading(f"{model_type}, from scratch", "Check the fields of `train.model`."):
        usual = AutoConfig.for_model(model_type)
    known = {*usual.to_dict(), *usual.attribute_map, *ARCHITECTURE_FIELDS, "rope_theta"}
    for name in sorted(given.keys() - known):
        raise ModelError(f'A {model_type} model has no field "{name}". {nearest(name, known)}')
    for name in ARCHITECTURE_FIELDS:
        if not isinstance(given.get(name), int) or given[name] < 1:
            raise ModelError(f"A model from scratch needs `{name}`, a whole number above 0. Add it to `train.model`.")
    defaults: dict[str, Any] = {"max_position_embeddings": context, "tie_word_embeddings": True}
    if tokenizer:
        if given.get("vocab_size", tokenizer.vocab_size) < tokenizer.vocab_size:
            raise ModelError(f"`vocab_size` is below the tokenizer's {tokenizer.vocab_size:,}. Remove it.")
        # With a pad id, its embedding would be frozen, and that id can be the end token's too.
        ids = {"bos_token_id": None, "pad_token_id": None, "eos_token_id": tokenizer.stop_ids[0]}
        defaults |= ids | {"vocab_size": tokenizer.vocab_size}
    with _loading(f"{model_type}, from scratch", "Check the fields of `train.model`."):
        model: PreTrainedModel = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **defaults | given))
        if tokenizer is None:
            model(torch.zeros((1, 1), dtype=torch.long))  # Shapes that don't fit each other show only in use.
    return model


def _check_context(model: PreTrainedModel, context: int) -> None:
    if (longest := longest_input(model)) and longest < context:
        raise ModelError(f"The model takes {longest:,} tokens, and the context is {context:,}. Lower `train.context`.")


def _check_vocabulary(name: str, commit: str, model: PreTrainedModel, dataset: Dataset) -> None:
    """The dataset's tokenizer may add tokens to the model's own, but no id may mean something else."""
    embeddings = len(model.get_input_embeddings().state_dict()["weight"])
    differs = embeddings < dataset.manifest.tokenizer.vocab_size
    try:
        path = cached_file(name, "tokenizer.json", revision=commit)
    except OSError:
        path = None
    if path:
        own, ours = (_entries(text) for text in (Path(path).read_bytes(), dataset.tokenizer().to_str()))
        differs = differs or not own <= ours
    if differs:
        raise ModelError(
            f'{dataset.address} was tokenized for another model than "{name}". '
            "Remove `tokenizer` from the recipe, so that it is the model's own, and build again."
        )


def _entries(tokenizer_json: str | bytes) -> set[tuple[str, int]]:
    vocabulary = json.loads(tokenizer_json)["model"]["vocab"]
    if isinstance(vocabulary, dict):
        return set(vocabulary.items())
    return {(piece, number) for number, (piece, _) in enumerate(vocabulary)}


def _quiet() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


@contextmanager
def _loading(
    name: str, advice: str = "Check the name or the folder, and set HF_TOKEN if it is private."
) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # transformers passes on whatever the Hub, safetensors or a model's code raises.
        cause = " ".join(str(error).split())[:300]
        raise ModelError(f'The model "{name}" can\'t be loaded: {cause}\n{advice}') from error
