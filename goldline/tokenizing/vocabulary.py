"""A tokenizer in the form in which a dataset stores it: the text of three files that transformers can load."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from goldline.errors import InputError
from goldline.schemas.manifest import fingerprint
from goldline.store.tokenizer_files import CONFIG_FILE, GENERIC_TOKENIZER_CLASS, STOP_TOKENS_KEY
from goldline.store.tokenizer_files import TOKENIZER_FILE as TOKENIZER_FILE
from goldline.tokenizing.chat import DEFAULT_TEMPLATE, ChatTemplate
from goldline.tokenizing.traits import TemplateTraits

TEMPLATE_FILE = "chat_template.jinja"

TRAINED_SPECIAL_TOKENS = {"pad_token": "<pad>", "bos_token": "<bos>", "eos_token": "<eos>", "unk_token": "<unk>"}
"""The special tokens of a tokenizer that Goldline trains. They have the ids 0 to 3."""


@dataclass(frozen=True)
class Vocabulary:
    """The definition of a tokenizer and its chat template. It is plain data, so it can be sent to worker processes."""

    files: Mapping[str, str]
    """The text of `tokenizer.json`, `tokenizer_config.json` and `chat_template.jinja`, by file name."""
    name: str | None = None
    """The Hub id, if it is from the Hub."""
    revision: str | None = None
    """The Hub commit, if it is from the Hub."""
    trained: bool = False
    """Whether Goldline trained it on the dataset."""
    max_length: int | None = None
    """The maximum sequence length of its model, if its files state one."""

    def __hash__(self) -> int:
        return hash(self.digest)

    @cached_property
    def digest(self) -> str:
        """A hash of the files and of where they are from, for cache keys."""
        return fingerprint([self.files, self.name, self.revision])

    @property
    def special_tokens(self) -> dict[str, str]:
        """The text of each special token by its role, such as `{"eos_token": "</s>"}`."""
        config = json.loads(self.files[CONFIG_FILE])
        return {key: value for key, value in config.items() if key.endswith("_token") and isinstance(value, str)}

    @property
    def stop_tokens(self) -> list[str]:
        """The tokens besides the EOS token at which its model's `generation_config.json` says to stop."""
        return list(json.loads(self.files[CONFIG_FILE]).get(STOP_TOKENS_KEY, ()))

    def tokenizer(self) -> Tokenizer:
        """Load a new `Tokenizer`, which the caller is free to modify."""
        tokenizer: Tokenizer = Tokenizer.from_str(self.files[TOKENIZER_FILE])
        return tokenizer

    def with_markers(self, markers: Sequence[str]) -> Self:
        """Return a vocabulary that also has these texts as special tokens."""
        if not markers:
            return self
        tokenizer = self.tokenizer()
        tokenizer.add_special_tokens(list(markers))
        return replace(self, files={**self.files, TOKENIZER_FILE: tokenizer.to_str()})

    @classmethod
    def from_transformers(cls, tokenizer: Any) -> Self:
        """Convert a transformers tokenizer, without modifying it."""
        if not getattr(tokenizer, "is_fast", False) or not (tokenizer.eos_token or tokenizer.sep_token):
            raise InputError("The tokenizer must be a fast transformers tokenizer with an `eos_token` or `sep_token`.")
        template = tokenizer.get_chat_template() if tokenizer.chat_template else None
        backend_copy = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
        return cls(serialize_tokenizer(backend_copy, tokenizer.special_tokens_map, template))

    @classmethod
    def train(cls, texts: Iterable[str], size: int, chat_template: str | None) -> Self:
        """Train a byte-level BPE tokenizer. It has fewer than `size` tokens if the texts run out of pairs to merge."""
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        # A model can only stop at a token, so the template's own turn endings become tokens too.
        endings = probe_template(chat_template).list_ending_markers() if chat_template else []
        trainer = trainers.BpeTrainer(
            vocab_size=size,
            special_tokens=list(dict.fromkeys([*TRAINED_SPECIAL_TOKENS.values(), *endings])),
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
            show_progress=False,
        )
        tokenizer.train_from_iterator(texts, trainer)
        config = {"tokenizer_class": GENERIC_TOKENIZER_CLASS, **TRAINED_SPECIAL_TOKENS}
        return cls(serialize_tokenizer(tokenizer, config, chat_template), trained=True)


def probe_template(source: str) -> TemplateTraits:
    """Find out how a template behaves with a trained tokenizer. Raises `InputError` if it can't render an answer."""
    special_tokens = re.compile(f"({'|'.join(TRAINED_SPECIAL_TOKENS.values())})")
    chat = ChatTemplate(source, TRAINED_SPECIAL_TOKENS)
    return TemplateTraits(chat, special_tokens, TRAINED_SPECIAL_TOKENS["eos_token"])


def serialize_tokenizer(tokenizer: Tokenizer, config: Mapping[str, object], template: str | None) -> dict[str, str]:
    """Serialize a tokenizer, its configuration and its chat template as `Vocabulary.files`.

    This turns off the tokenizer's truncation, padding and BPE dropout. A saved tokenizer can have them on, and would
    then silently cut or pad every text, or give it other ids each time.
    """
    if isinstance(tokenizer.model, models.BPE):
        tokenizer.model.dropout = None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return {
        TOKENIZER_FILE: tokenizer.to_str(),
        CONFIG_FILE: json.dumps(config, indent=1, sort_keys=True) + "\n",
        TEMPLATE_FILE: template or DEFAULT_TEMPLATE,
    }
