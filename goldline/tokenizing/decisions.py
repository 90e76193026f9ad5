"""A state and its questions as one sequence, in which each label has a marker whose hidden state scores it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, Self

from goldline.errors import InputError
from goldline.schemas import bounds
from goldline.schemas.decisions import (
    MARKERS,
    SCORE,
    SLOTS,
    DecisionSequence,
    Question,
    RowError,
    read_questions,
    state_text,
)
from goldline.schemas.manifest import TokenizerSummary
from goldline.tokenizing.vocabulary import Vocabulary

LEAST_STATE_TOKENS = 32
DUMMY = "-: options"


class DecisionEncoder:
    def __init__(self, tokenizer: Any, max_length: int = 512, *, slots: str = "lead", max_questions: int = 8) -> None:
        """`tokenizer` is one of transformers'. It gets the markers if it lacks them; then resize the embeddings."""
        if not isinstance(tokenizer, Vocabulary):
            tokenizer.add_tokens(list(MARKERS), special_tokens=True)
            tokenizer = Vocabulary.of_transformers(tokenizer)
        self.max_length, self.slots, self.max_questions = max_length, slots, max_questions
        bounds.one_of("slots", slots, SLOTS)
        bounds.at_least(1, self, "max_length", "max_questions")
        self._tokenizer, specials = tokenizer.tokenizer(), tokenizer.special_tokens
        self._tokenizer.encode_special_tokens = True
        end = specials.get("sep_token") or specials["eos_token"]
        names = specials.get("cls_token") or specials.get("bos_token") or end, end, specials.get("pad_token", end)
        self._first, self._last, self.pad_id, *self._markers = map(self._tokenizer.token_to_id, (*names, *MARKERS))
        self._cached = lru_cache(100_000)(self._text)

    @classmethod
    def stored(cls, files: dict[str, str], summary: TokenizerSummary, settings: Mapping[str, Any]) -> Self:
        return cls(Vocabulary(files), summary.context, slots=settings["slots"], max_questions=settings["max_questions"])

    def __call__(self, row: Mapping[str, Any]) -> list[DecisionSequence]:
        """Of a row with `state`, `questions` and perhaps `gold`. More than `max_questions` give several sequences."""
        if row.get("state") is None:
            raise InputError("The row has no `state`.")
        questions, state = read_questions(row.get("questions"), row.get("gold")), self._text(state_text(row["state"]))
        starts = range(0, len(questions), self.max_questions)
        return [self._sequence(state, questions[start : start + self.max_questions]) for start in starts]

    def _sequence(self, state: list[int], questions: Sequence[Question]) -> DecisionSequence:
        asked = [token for question in questions for token in self._question(question)]
        if (room := self.max_length - 2 - len(asked)) < min(len(state), LEAST_STATE_TOKENS):
            raise RowError(
                "too-long",
                f"Its questions take {len(asked):,} tokens, which leaves the state under {LEAST_STATE_TOKENS} of "
                f"{self.max_length:,}. Raise the context, or lower `max_questions`.",
            )
        ids = [self._first, *state[:room], *asked, self._last]
        return replace(DecisionSequence.of(ids, questions, self._markers, self.slots), cut=max(len(state) - room, 0))

    def _question(self, question: Question) -> list[int]:
        pairs = zip(question.labels, question.descriptions, strict=True)
        # A bare label is its own description, and reads better as words.
        texts = [f"{label}: {about}" if about else label.replace("_", " ") for label, about in pairs]
        if question.type != SCORE and len(seen := [tuple(self._cached(f" {text}")) for text in texts]) > len(set(seen)):
            alike = ", ".join(label for label, ids in zip(question.labels, seen, strict=True) if seen.count(ids) > 1)
            raise RowError(
                "bad-question",
                f'Question "{question.name}" has labels that the tokenizer reads alike: {alike}. Describe them.',
            )
        if self.slots == "pair":
            texts = [*(text for label in texts for text in (DUMMY, label)), DUMMY]
        elif self.slots == "lead":
            texts = [DUMMY, *texts]
        blocks = (token for text in texts for token in (self._markers[1], *self._cached(f" {text}")))
        return [self._markers[0], *self._cached(f" {question.instructions}"), *blocks]

    def _text(self, text: str) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise RowError("invalid", "it holds half of a surrogate pair, which is no text") from None
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)
