"""The files of a stored tokenizer, and how they are written out for transformers."""

import json
from pathlib import Path
from typing import Any

TOKENIZER_FILE = "tokenizer.json"
CONFIG_FILE = "tokenizer_config.json"

GENERIC_TOKENIZER_CLASS = "PreTrainedTokenizerFast"
"""The class with which transformers uses `tokenizer.json` as it is."""

STOP_TOKENS_KEY = "stop_tokens"
"""The key of a stored tokenizer's configuration that lists the other tokens at which its model stops generating."""

_DROPPED_KEYS = (
    "added_tokens_decoder",
    "auto_map",
    "fast_tokenizer_files",
    "fix_mistral_regex",
    "split_special_tokens",
    STOP_TOKENS_KEY,
)


def make_config_generic(folder: Path) -> None:
    """Rewrite the folder's tokenizer configuration, so that transformers gives the ids that `tokenizer.json` gives.

    A model's own class would rebuild the normalizer and the pre-tokenizer from its code. transformers would also add
    any token that only the configuration names.
    """
    config = json.loads((folder / CONFIG_FILE).read_bytes())
    added_tokens = {token["content"] for token in json.loads((folder / TOKENIZER_FILE).read_bytes())["added_tokens"]}

    def is_added(token: Any) -> bool:
        return (token.get("content") if isinstance(token, dict) else token) in added_tokens

    for key, value in list(config.items()):
        if key in _DROPPED_KEYS:
            del config[key]
        elif key.endswith("_special_tokens") and isinstance(value, list):
            config[key] = list(filter(is_added, value))
        elif key.endswith("_special_tokens") and isinstance(value, dict):
            config[key] = {role: token for role, token in value.items() if is_added(token)}
    config["tokenizer_class"] = GENERIC_TOKENIZER_CLASS
    (folder / CONFIG_FILE).write_text(json.dumps(config, indent=1, sort_keys=True) + "\n")
