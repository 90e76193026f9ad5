"""Tokenizing a prompt and its answer through the chat template.

A user's text never produces a special token: the characters `<eos>` in a question do not become the end token. Once
the template is rendered, its own special tokens can't be told from the user's text. So the user's text is *shielded*
first, by putting an escape character inside anything that looks like a special token, and the escape characters are
removed again when the text is tokenized.
"""

import hashlib
import re
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

from tokenizers import Tokenizer

from goldline.errors import InputError
from goldline.schemas.manifest import STREAM, TokenizerSummary
from goldline.schemas.traces import ASSISTANT, SYSTEM, USER
from goldline.tokenizing.chat import ChatTemplate, TemplateRefusal
from goldline.tokenizing.documents import DocumentTokenizer
from goldline.tokenizing.spans import SpanTokenizer
from goldline.tokenizing.spelling import SpellingChecker
from goldline.tokenizing.traits import ANSWER, TemplateTraits
from goldline.tokenizing.vocabulary import TEMPLATE_FILE, TOKENIZER_FILE, Vocabulary

_ESCAPE = "\U0010fffd"
"""The private-use character that shields text. Where a user's text already has one, it is doubled."""

_PRECEDING_CHARACTERS = 64
"""How much of the preceding text is tokenized together with a continuation. It is longer than any special token."""


@dataclass(frozen=True)
class Prompt:
    """Everything that comes before the answer, as text and as token ids."""

    text: str
    ids: list[int]
    trailing_spaces: str
    """Spaces that the template puts before the answer. They belong to the answer's first token, not to `text`."""
    thinking: bool = False
    """Whether the prompt asks the model to reason first, if the template has such a switch."""


class Encoder:
    """A tokenizer together with its chat template and context length. Each part is loaded when it is first used."""

    def __init__(self, vocabulary: Vocabulary, context: int) -> None:
        self.context = context
        self.vocabulary = vocabulary
        self._special_tokens = vocabulary.special_tokens

    @classmethod
    def from_stored(cls, files: dict[str, str], summary: TokenizerSummary) -> Self:
        """Recreate a dataset's encoder from its tokenizer files and its manifest's tokenizer summary."""
        return cls(Vocabulary(files, summary.name, summary.revision, summary.trained), summary.context)

    def prompt(self, system: str | None, user: str, thinking: bool = False) -> Prompt:
        """Render and tokenize a system prompt and a user's message, up to the end of the generation prompt.

        `thinking` says whether the model is to reason before it answers. The tokenizer's BOS token is added only if the
        template has not written it, so there is never a second one.
        """
        contents = {SYSTEM: system, USER: user}
        turns = {role: self.shield(content) for role, content in contents.items() if content is not None}
        messages = [self.traits.make_message(role, content) for role, content in turns.items() if content]
        rendered = self.traits.render_prompt(messages, thinking=thinking)
        for role, content in turns.items():
            if content.strip() not in rendered:
                raise TemplateRefusal.because(f"it leaves out or alters the {role} turn")
        prompt = self._tokenize_prompt(rendered, thinking)
        has_bos = prompt.ids[: len(self.bos_ids)] == self.bos_ids
        return prompt if has_bos else replace(prompt, ids=self.bos_ids + prompt.ids)

    def follow_up(self, user: str, thinking: bool = False) -> Prompt:
        """Return what comes between the stop token of one answer and the next answer, when the user says `user`."""
        contents = [(USER, "?"), (ASSISTANT, ANSWER), (USER, self.shield(user))]
        messages = [self.traits.make_message(role, content) for role, content in contents]
        rendered = self.traits.render_prompt(messages, thinking=thinking).partition(ANSWER)[2]
        # A template may close an earlier answer with another token than the one that the model stopped with.
        if closing_token := self._special_token_pattern.match(rendered.lstrip()):
            ending_has_special_token = self._special_token_pattern.search(self.traits.ending)
            if ending_has_special_token or closing_token[0] == self.stop_text:
                rendered = rendered.lstrip().removeprefix(closing_token[0])
        return self._tokenize_prompt(rendered, thinking, preceding=self.stop_text)

    def answer(self, prompt: Prompt, text: str, reasoning: str | None = None) -> list[int]:
        """Return the ids of an answer to a prompt, followed by the stop token.

        Any `reasoning` is written as the template writes it, or in `<think>` tags if the template has no place for it.
        """
        opening = self.traits.frame(prompt.thinking).open_answer(self.shield(reasoning or ""))
        ids = self.ids(prompt.trailing_spaces + opening + self.shield(text), preceding=prompt.text)
        return [*ids, self.stop_ids[0]]

    def ids(self, text: str, preceding: str = "") -> list[int]:
        """Tokenize text from the template, in which any text from a user has been shielded.

        Some tokenizers add a space before the first word of a text. To avoid that in a continuation, pass the
        `preceding` text. Its end is tokenized together with `text`, unless a token would then span the two.
        """
        if preceding:
            tail = preceding[-_PRECEDING_CHARACTERS:]
            tail_ids, joined_ids = self.ids(tail), self.ids(tail + text)
            if joined_ids[: len(tail_ids)] == tail_ids:
                return joined_ids[len(tail_ids) :]
        if _ESCAPE not in text:
            return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

        ids = []
        # The pieces alternate between ordinary text and the template's own special tokens.
        for index, piece in enumerate(self._special_token_pattern.split(text)):
            if index % 2:
                ids.append(self._token_id(piece))
            else:
                ids += self._literal_tokenizer.encode(_unshield(piece), add_special_tokens=False).ids
        return ids

    def shield(self, text: str) -> str:
        """Escape anything in a user's text that looks like a special token, so that `ids` treats it as plain text."""
        escaped = text.replace(_ESCAPE, _ESCAPE + _ESCAPE)
        return self._special_token_pattern.sub(lambda match: match[0][0] + _ESCAPE + match[0][1:], escaped)

    def find_special_token(self, text: str) -> str | None:
        """Return the first special token that a user's text spells, if any."""
        match = self._special_token_pattern.search(text)
        return match[0] if match else None

    def summary(self, layout: str) -> TokenizerSummary:
        """Describe the tokenizer for the manifest of a dataset that has this layout."""
        eos_token = self._special_tokens["eos_token"]
        return TokenizerSummary(
            name=self.vocabulary.name,
            revision=self.vocabulary.revision,
            trained=self.vocabulary.trained,
            vocab_size=max(self._tokenizer.get_vocab().values()) + 1,
            context=self.context,
            stop_ids=[self._token_id(eos_token)] if layout == STREAM else self.stop_ids,
            pad_id=self._token_id(self._special_tokens.get("pad_token", eos_token)),
            sha256=hashlib.sha256(self.vocabulary.files[TOKENIZER_FILE].encode()).hexdigest(),
        )

    @cached_property
    def bos_ids(self) -> list[int]:
        """The id of the BOS token in a list, if the tokenizer starts every text with it, and otherwise no ids."""
        encoding = self._tokenizer.encode("a")
        return [encoding.ids[0]] if encoding.special_tokens_mask[:1] == [1] else []

    @cached_property
    def stop_text(self) -> str:
        """The special token with which the chat template closes an answer, or else the EOS token."""
        match = self._special_token_pattern.search(self.traits.ending or self.traits.next_markers.get(USER, ""))
        return match[0] if match else self._special_tokens["eos_token"]

    @cached_property
    def stop_ids(self) -> list[int]:
        """The ids that end a reply: that of `stop_text`, and then any others that end a call, a text or generation."""
        call_endings = self._special_token_pattern.findall(self.traits.call_ending)
        tokens = [self.stop_text, *call_endings, self._special_tokens["eos_token"], *self.vocabulary.stop_tokens]
        return [self._token_id(token) for token in dict.fromkeys(tokens)]

    @cached_property
    def chat(self) -> ChatTemplate:
        return ChatTemplate(self.vocabulary.files[TEMPLATE_FILE], self._special_tokens)

    @cached_property
    def traits(self) -> TemplateTraits:
        """How the chat template behaves. Raises `InputError` if it can't render even one question and its answer."""
        try:
            return TemplateTraits(self.chat, self._special_token_pattern, self._special_tokens["eos_token"])
        except TemplateRefusal as refusal:
            owner = f" of {self.vocabulary.name}" if self.vocabulary.name else ""
            raise InputError(f"The chat template{owner} is not supported. {refusal}") from None

    @cached_property
    def spans(self) -> SpanTokenizer:
        """The bulk tokenizer for rendered conversations, which also finds the tokens of spans of their text."""
        return SpanTokenizer(self.vocabulary, self.ids, _ESCAPE)

    @cached_property
    def documents(self) -> DocumentTokenizer:
        """The bulk tokenizer for plain documents, which have no chat template."""
        return DocumentTokenizer(self.vocabulary)

    @cached_property
    def spelling(self) -> SpellingChecker:
        """The checker that finds the characters which this tokenizer can't spell."""
        return SpellingChecker(self.vocabulary)

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return self.vocabulary.tokenizer()

    @cached_property
    def _literal_tokenizer(self) -> Tokenizer:
        """A tokenizer that treats the text of a special token as ordinary characters."""
        tokenizer = self.vocabulary.tokenizer()
        tokenizer.encode_special_tokens = True
        return tokenizer

    @cached_property
    def _special_token_pattern(self) -> re.Pattern[str]:
        """A pattern that captures any special token, preferring the longest."""
        added_tokens = self._tokenizer.get_added_tokens_decoder().values()
        texts = {token.content for token in added_tokens if token.special} | {self._special_tokens["eos_token"]}
        alternatives = "|".join(re.escape(text) for text in sorted(texts, key=len, reverse=True))
        return re.compile(f"({alternatives})")

    def _tokenize_prompt(self, rendered: str, thinking: bool, preceding: str = "") -> Prompt:
        text = rendered.rstrip(" ")
        return Prompt(_unshield(text), self.ids(text, preceding), rendered[len(text) :], thinking)

    def _token_id(self, token: str) -> int:
        token_id = self._tokenizer.token_to_id(token)
        assert token_id is not None, "special tokens are checked when a tokenizer is loaded"
        return token_id


@lru_cache(maxsize=1)
def encoder_for(vocabulary: Vocabulary, context: int) -> Encoder:
    """Return an encoder that the process reuses from shard to shard, because loading one takes most of a second."""
    return Encoder(vocabulary, context)


def _unshield(text: str) -> str:
    """Undo `Encoder.shield`: remove each single escape character, and turn each doubled one back into one."""
    return re.sub(f"{_ESCAPE}({_ESCAPE}?)", r"\1", text)
