"""Prompts and answers to token ids.

A user's text stays text: the characters `<eos>` in a question never become the end token.
"""

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Self

from tokenizers import Tokenizer

from goldline.schemas.manifest import STREAM, TokenizerSummary
from goldline.tokenizing.chat import ChatTemplate
from goldline.tokenizing.documents import DocumentTokenizer
from goldline.tokenizing.vocabulary import TEMPLATE, TOKENIZER, Vocabulary

SHIELD = "\U0010fffd"
"""A private character, put inside a special token's text while the template is rendered."""

JOINT_CHARACTERS = 64
"""More than a special token has."""


@dataclass(frozen=True)
class Prompt:
    text: str
    ids: list[int]
    gap: str
    """Spaces that the template puts before the answer. They belong to the answer's first token."""


class Encoder:
    def __init__(self, vocabulary: Vocabulary, context: int) -> None:
        self.context = context
        self.vocabulary = vocabulary
        self._specials = vocabulary.special_tokens

    @classmethod
    def stored(cls, files: dict[str, str], summary: TokenizerSummary) -> Self:
        return cls(Vocabulary(files, summary.name, summary.revision, summary.trained), summary.context)

    def prompt(self, system: str | None, user: str) -> Prompt:
        """Everything before the answer, with one BOS at most."""
        before, _ = self.chat.around_answer(system and self.shield(system), self.shield(user))
        text = before.rstrip(" ")
        ids = self.ids(text)
        if ids[: len(self.opening)] != self.opening:
            ids = self.opening + ids
        return Prompt(_unshield(text), ids, before[len(text) :])

    def answer(self, prompt: Prompt, text: str) -> list[int]:
        """The answer and its end token."""
        return [*self.ids(self.shield(prompt.gap + text), prompt.text), self.stop_ids[0]]

    def ids(self, text: str, before: str = "") -> list[int]:
        """Of a template's text, in which the users' own is shielded.

        Some tokenizers put a space before a text's first word, so it is encoded behind the last characters
        `before` it, unless a token then spans the two.
        """
        if tail := before[-JOINT_CHARACTERS:]:
            known, joint = self.ids(tail), self.ids(tail + text)
            return joint[len(known) :] if joint[: len(known)] == known else self.ids(text)
        if SHIELD not in text:
            return list(self._tokenizer.encode(text, add_special_tokens=False).ids)
        ids = []
        for number, piece in enumerate(self._special.split(text)):
            ids += [self._id(piece)] if number % 2 else self._text(_unshield(piece))
        return ids

    def shield(self, text: str) -> str:
        """Keep what looks like a special token in a user's text from being read as one."""
        doubled = text.replace(SHIELD, SHIELD * 2)
        return self._special.sub(lambda found: found[0][0] + SHIELD + found[0][1:], doubled)

    @cached_property
    def stop_text(self) -> str:
        """The token that closes an answer in the chat template, or else the tokenizer's end token."""
        _, after = self.chat.around_answer(None, "?")
        closing = self._special.match(after.lstrip())
        return closing[0] if closing else self._specials["eos_token"]

    @cached_property
    def stop_ids(self) -> list[int]:
        return [self._id(name) for name in dict.fromkeys([self.stop_text, self._specials["eos_token"]])]

    @cached_property
    def documents(self) -> DocumentTokenizer:
        return DocumentTokenizer(self.vocabulary)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return self.vocabulary.tokenizer()

    @cached_property
    def _plain(self) -> Tokenizer:
        tokenizer = self.vocabulary.tokenizer()
        tokenizer.encode_special_tokens = True
        return tokenizer

    @cached_property
    def chat(self) -> ChatTemplate:
        return ChatTemplate(self.vocabulary.files[TEMPLATE], self._specials)

    @cached_property
    def _special(self) -> re.Pattern[str]:
        added = self._tokenizer.get_added_tokens_decoder().values()
        names = {token.content for token in added if token.special} | {self._specials["eos_token"]}
        return re.compile(f"({'|'.join(map(re.escape, sorted(names, key=len, reverse=True)))})")

    def summary(self, layout: str) -> TokenizerSummary:
        vocabulary, end = self.vocabulary, self._specials["eos_token"]
        return TokenizerSummary(
            vocabulary.name,
            vocabulary.revision,
            vocabulary.trained,
            vocab_size=max(self._tokenizer.get_vocab().values()) + 1,
            context=self.context,
            stop_ids=[self._id(end)] if layout == STREAM else self.stop_ids,
            pad_id=self._id(self._specials.get("pad_token", end)),
            sha256=hashlib.sha256(vocabulary.files[TOKENIZER].encode()).hexdigest(),
        )

    @cached_property
    def opening(self) -> list[int]:
        """The BOS that the tokenizer puts before any text, if it does."""
        encoding = self._tokenizer.encode("a")
        return [encoding.ids[0]] if encoding.special_tokens_mask[:1] == [1] else []

    def _text(self, text: str) -> list[int]:
        return list(self._plain.encode(text, add_special_tokens=False).ids)

    def _id(self, token: str) -> int:
        number = self._tokenizer.token_to_id(token)
        assert number is not None, "special tokens are checked when a tokenizer is loaded"
        return number


@lru_cache(maxsize=1)
def encoder_for(vocabulary: Vocabulary, context: int) -> Encoder:
    """A process keeps its encoder from shard to shard, since making one takes most of a second."""
    return Encoder(vocabulary, context)


def _unshield(text: str) -> str:
    return re.sub(f"{SHIELD}({SHIELD}?)", r"\1", text)
