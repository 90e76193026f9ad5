"""Loading an existing tokenizer from the Hugging Face Hub or from disk."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from goldline.errors import HubOutage, ModelError, describe_outage
from goldline.locations.cache_entries import is_intact_hub_file
from goldline.store.tokenizer_files import CONFIG_FILE, GENERIC_TOKENIZER_CLASS, STOP_TOKENS_KEY, TOKENIZER_FILE
from goldline.tokenizing.vocabulary import TEMPLATE_FILE, Vocabulary, serialize_tokenizer

_SPECIAL_TOKENS_FILE = "special_tokens_map.json"
_MODEL_CONFIG_FILE = "config.json"
_GENERATION_FILE = "generation_config.json"
_FILE_NAMES = (TOKENIZER_FILE, CONFIG_FILE, TEMPLATE_FILE, _SPECIAL_TOKENS_FILE, _MODEL_CONFIG_FILE, _GENERATION_FILE)

_COMMON_SPECIAL_TOKENS = {
    "eos_token": ("<eos>", "</s>", "<|endoftext|>", "<|end_of_text|>", "[EOS]", "[SEP]"),
    "bos_token": ("<bos>", "<s>", "<|begin_of_text|>", "[BOS]", "[CLS]"),
    "pad_token": ("<pad>", "[PAD]"),
}
"""The spellings to try when no configuration names a special token, as when a `tokenizer.json` comes alone."""


def load_pretrained(name: str, revision: str | None, chat_template: str | None) -> Vocabulary:
    """Load a tokenizer from an absolute path or, for any other name, from the Hub.

    `chat_template`, if given, replaces the tokenizer's own template.
    """
    path = Path(name)
    if not path.is_absolute():
        snapshot = _download_snapshot(name, revision)
        vocabulary = _read_vocabulary(name, _find_files(snapshot), chat_template)
        return replace(vocabulary, name=name, revision=snapshot.name)
    if path.is_file() and path.name != TOKENIZER_FILE:
        # The files beside a tokenizer file that has another name need not belong to it.
        return _read_vocabulary(name, {TOKENIZER_FILE: path}, chat_template)
    folder = path.parent if path.is_file() else path
    return _read_vocabulary(name, _find_files(folder), chat_template)


def _download_snapshot(hub_id: str, revision: str | None) -> Path:
    """Download a model's tokenizer files, and return their folder, whose name is the commit.

    Without a network, this returns the commit that this machine last downloaded.
    """
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError

    try:
        snapshot = Path(snapshot_download(hub_id, revision=revision, allow_patterns=list(_FILE_NAMES)))
        # The Hugging Face cache checks nothing, and a flipped bit in a vocabulary would silently change token ids.
        if damaged := [name for name, path in _find_files(snapshot).items() if not is_intact_hub_file(path)]:
            snapshot_download(hub_id, revision=snapshot.name, allow_patterns=damaged, force_download=True)
        return snapshot
    except Exception as error:  # The library also lets its HTTP client's errors through.
        if outage := describe_outage(error):
            raise HubOutage(f"{hub_id}: the Hub can't be reached: {outage}. Try again later.") from error
        if not isinstance(error, HfHubHTTPError | HFValidationError | LocalEntryNotFoundError):
            raise
        at_revision = f' at revision "{revision}"' if revision else ""
        raise ModelError(
            f'"{hub_id}" is not a local folder or file, and the Hugging Face Hub does not serve it{at_revision}. '
            "Check the name and the network, and set HF_TOKEN if the model is private."
        ) from error


def _find_files(folder: Path) -> dict[str, Path]:
    return {name: folder / name for name in _FILE_NAMES if (folder / name).is_file()}


def _read_vocabulary(origin: str, paths: Mapping[str, Path], chat_template: str | None) -> Vocabulary:
    """Combine a tokenizer's files into a `Vocabulary`. `origin` names the tokenizer in error messages."""
    if TOKENIZER_FILE not in paths:
        raise ModelError(
            f"{origin} has no {TOKENIZER_FILE}. Name a model that has one as `tokenizer.name`, or write one with "
            "transformers' `AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)`."
        )
    try:
        tokenizer = Tokenizer.from_file(str(paths[TOKENIZER_FILE]))
        config = _read_json(paths.get(CONFIG_FILE))
        special_tokens_map = _read_json(paths.get(_SPECIAL_TOKENS_FILE))
        model_config = _read_json(paths.get(_MODEL_CONFIG_FILE))
        generation_config = _read_json(paths.get(_GENERATION_FILE))
    except Exception as error:  # tokenizers raises no more specific class.
        raise ModelError(f"{origin}: the tokenizer can't be read ({error}). Save or download it again.") from error

    saved_template = config.pop("chat_template", None)
    if isinstance(saved_template, list):
        named_templates = {entry["name"]: entry["template"] for entry in saved_template}
        saved_template = named_templates.get("default")
        if named_templates and not (saved_template or chat_template or TEMPLATE_FILE in paths):
            raise ModelError(
                f"{origin}: the tokenizer has the chat templates {', '.join(named_templates)}, and none is named "
                '"default". Give the one to use as `tokenizer.chat_template`.'
            )
    if TEMPLATE_FILE in paths:
        saved_template = paths[TEMPLATE_FILE].read_text(encoding="utf-8")

    special_tokens = _find_special_tokens(tokenizer, special_tokens_map | config, model_config)
    config = {"tokenizer_class": GENERIC_TOKENIZER_CLASS, **config, **special_tokens}
    config.pop("name_or_path", None)  # It may be a local path, which must not affect the dataset's version.
    if not config.get("eos_token"):
        raise ModelError(
            f"{origin}: the tokenizer has no end token, so a model could not learn to stop. "
            f"Name one of its tokens as `eos_token` in {CONFIG_FILE}, or choose another tokenizer."
        )
    if stop_tokens := _find_other_stop_tokens(tokenizer, generation_config, config["eos_token"]):
        config[STOP_TOKENS_KEY] = stop_tokens
    files = serialize_tokenizer(tokenizer, config, chat_template or saved_template)
    return Vocabulary(files, max_length=_find_max_length(config, model_config))


def _read_json(path: Path | None) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path else {}


def _find_max_length(config: Mapping[str, Any], model_config: Mapping[str, Any]) -> int | None:
    """Return the lowest limit on sequence length that the tokenizer's or the model's configuration states."""
    limits = [
        config.get("model_max_length"),
        model_config.get("max_position_embeddings"),
        model_config.get("n_positions"),
    ]
    return min((limit for limit in limits if isinstance(limit, int)), default=None)


def _find_other_stop_tokens(tokenizer: Tokenizer, generation_config: Mapping[str, Any], eos_token: str) -> list[str]:
    """Return the tokens besides `eos_token` at which a model's generation settings stop.

    Only added tokens count. Any other id is a default of the model's type, and would stop at an ordinary word.
    """
    stop_ids = generation_config.get("eos_token_id")
    stop_ids = stop_ids if isinstance(stop_ids, list) else [stop_ids]
    added_tokens = sorted(tokenizer.get_added_tokens_decoder().items())
    return [token.content for token_id, token in added_tokens if token_id in stop_ids and token.content != eos_token]


def _find_special_tokens(
    tokenizer: Tokenizer, config: Mapping[str, Any], model_config: Mapping[str, Any]
) -> dict[str, str | None]:
    """Find the EOS, BOS and padding tokens. One that is not in the vocabulary is None.

    Each is taken from the tokenizer's configuration, or else from the model's, or else from the common spellings.
    """
    special_tokens = {}
    for role, common_spellings in _COMMON_SPECIAL_TOKENS.items():
        model_token_id = model_config.get(f"{role}_id")
        if isinstance(model_token_id, list):  # A model with several stop tokens lists its EOS token first.
            model_token_id = next(iter(model_token_id), None)
        if role in config:
            entry = config[role]
            candidates = [entry.get("content") if isinstance(entry, dict) else entry]
        elif isinstance(model_token_id, int) and model_token_id >= 0:
            candidates = [tokenizer.id_to_token(model_token_id)]
        else:
            candidates = list(common_spellings)
        in_vocabulary = (token for token in candidates if token and tokenizer.token_to_id(token) is not None)
        special_tokens[role] = next(in_vocabulary, None)
    return special_tokens
