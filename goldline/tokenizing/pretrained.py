"""Reading a tokenizer from the Hub or from disk."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from goldline.errors import HubOutage, ModelError, describe_outage
from goldline.tokenizing.vocabulary import CONFIG, GENERIC_CLASS, TEMPLATE, TOKENIZER, Vocabulary, files_of

SPECIALS, MODEL_CONFIG = "special_tokens_map.json", "config.json"
FILES = (TOKENIZER, CONFIG, TEMPLATE, SPECIALS, MODEL_CONFIG)

USUAL_NAMES = {
    "eos_token": ("<eos>", "</s>", "<|endoftext|>", "<|end_of_text|>", "[EOS]", "[SEP]"),
    "bos_token": ("<bos>", "<s>", "<|begin_of_text|>", "[BOS]", "[CLS]"),
    "pad_token": ("<pad>", "[PAD]"),
}
"""For a `tokenizer.json` that comes alone."""


def load_pretrained(name: str, revision: str | None, chat_template: str | None) -> Vocabulary:
    """`name` is an absolute path, or else a Hub id."""
    path = Path(name)
    if not path.is_absolute():
        commit, files = _from_hub(name, revision)
        return _assemble(name, files, chat_template, name, commit)
    if path.is_file() and path.name != TOKENIZER:
        return _assemble(name, {TOKENIZER: path}, chat_template)
    folder = path.parent if path.is_file() else path
    return _assemble(name, {file: folder / file for file in FILES if (folder / file).is_file()}, chat_template)


def _from_hub(name: str, revision: str | None) -> tuple[str, dict[str, Path]]:
    """The commit, and its files. With no network, the commit that this machine last fetched."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError

    try:
        folder = Path(snapshot_download(name, revision=revision, allow_patterns=list(FILES)))
    except Exception as error:  # The library passes on its HTTP client's errors too.
        if cause := describe_outage(error):
            raise HubOutage(f"{name}: the Hub can't be reached: {cause}. Try again later.") from error
        if not isinstance(error, HfHubHTTPError | HFValidationError | LocalEntryNotFoundError):
            raise
        at = f' at revision "{revision}"' if revision else ""
        raise ModelError(
            f'"{name}" is no folder or file, and the Hugging Face Hub does not serve it{at}. '
            "Check the name and the network, and set HF_TOKEN if the model is private."
        ) from error
    return folder.name, {file: folder / file for file in FILES if (folder / file).is_file()}


def _assemble(
    where: str, paths: Mapping[str, Path], chat_template: str | None, name: str | None = None, commit: str | None = None
) -> Vocabulary:
    if TOKENIZER not in paths:
        raise ModelError(
            f"{where} has no {TOKENIZER}. Name a model that has one as `tokenizer.name`, or write one with "
            "transformers' `AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)`."
        )
    try:
        tokenizer = Tokenizer.from_file(str(paths[TOKENIZER]))
        config, specials, model = (
            dict(json.loads(paths[file].read_bytes())) if file in paths else {}
            for file in (CONFIG, SPECIALS, MODEL_CONFIG)
        )
    except Exception as error:  # tokenizers raises no narrower class
        raise ModelError(f"{where}: the tokenizer can't be read ({error}). Save or fetch it again.") from error

    own_template = config.pop("chat_template", None)
    if isinstance(own_template, list):
        own_template = {entry["name"]: entry["template"] for entry in own_template}.get("default")
    if TEMPLATE in paths:
        own_template = paths[TEMPLATE].read_text(encoding="utf-8")
    config = {"tokenizer_class": GENERIC_CLASS, **config, **_special_tokens(tokenizer, specials | config, model)}
    config.pop("name_or_path", None)
    if not config.get("eos_token"):
        raise ModelError(
            f"{where}: the tokenizer has no end token, so a model could not learn to stop. "
            f"Name one of its tokens as `eos_token` in {CONFIG}, or choose another tokenizer."
        )
    limits = [config.get("model_max_length"), model.get("max_position_embeddings"), model.get("n_positions")]
    longest = min((limit for limit in limits if isinstance(limit, int)), default=None)
    return Vocabulary(files_of(tokenizer, config, chat_template or own_template), name, commit, longest=longest)


def _special_tokens(tokenizer: Tokenizer, config: Mapping[str, Any], model: Mapping[str, Any]) -> dict[str, str | None]:
    """From the tokenizer's own settings, or else the model's, or else the usual spellings."""
    found = {}
    for role, usual in USUAL_NAMES.items():
        named, number = config.get(role), model.get(f"{role}_id")
        if isinstance(named, dict):
            named = named.get("content")
        if role in config:
            candidates = [named]
        else:
            candidates = [tokenizer.id_to_token(number)] if isinstance(number, int) and number >= 0 else [*usual]
        found[role] = next((one for one in candidates if one and tokenizer.token_to_id(one) is not None), None)
    return found
