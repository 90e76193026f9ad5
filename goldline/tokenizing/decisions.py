"""Tokenizing a row of the `decisions` kind: a state, followed by questions about it and their candidate labels.

    [CLS] state <<q>> instructions <<l>> dummy <<l>> first label <<l>> second label <<q>> ... [SEP]

The model scores each label from the hidden state at its `<<l>>` marker. The `slots` setting says where dummy labels,
which are never scored, go: before a question's first label (`lead`), around every label (`pair`), or nowhere (`none`).
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, Self, cast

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

MIN_STATE_TOKENS = 32
"""A state is never truncated to fewer tokens than this. If the questions leave less room, the row is too long."""
DUMMY_LABEL = "-: options"
"""The text of a dummy label."""

_MAX_CACHED_TEXTS = 100_000


class DecisionEncoder:
    """Turns a row's state and questions into sequences of at most `max_length` token ids."""

    def __init__(self, tokenizer: Any, max_length: int = 512, *, slots: str = "lead", max_questions: int = 8) -> None:
        """Make an encoder from a transformers tokenizer, or from a `Vocabulary` that already has the markers.

        The marker tokens are added to a transformers tokenizer that lacks them, so resize the model's embeddings
        afterwards.
        """
        if isinstance(tokenizer, Vocabulary):
            vocabulary = tokenizer
        else:
            tokenizer.add_tokens(list(MARKERS), special_tokens=True)
            vocabulary = Vocabulary.from_transformers(tokenizer)
        self.max_length = max_length
        self.slots = slots
        self.max_questions = max_questions
        bounds.check_choice("slots", slots, SLOTS)
        bounds.check_at_least(1, self, "max_length", "max_questions")

        self._tokenizer = vocabulary.tokenizer()
        # A marker's text inside a user's text must be tokenized as ordinary characters.
        self._tokenizer.encode_special_tokens = True
        special_tokens = vocabulary.special_tokens
        end_token = special_tokens.get("sep_token") or special_tokens["eos_token"]
        start_token = special_tokens.get("cls_token") or special_tokens.get("bos_token") or end_token
        self.start_id = self._token_id(start_token)
        self._end_id = self._token_id(end_token)
        self.pad_id = self._token_id(special_tokens.get("pad_token", end_token))
        self._marker_ids = [self._token_id(marker) for marker in MARKERS]
        # Instructions and labels repeat from row to row.
        self._encode_cached = lru_cache(_MAX_CACHED_TEXTS)(self._encode_text)

    @classmethod
    def from_stored(cls, files: dict[str, str], summary: TokenizerSummary, settings: Mapping[str, Any]) -> Self:
        """Recreate a dataset's encoder from its tokenizer files, tokenizer summary and `decisions` settings."""
        return cls(Vocabulary(files), summary.context, slots=settings["slots"], max_questions=settings["max_questions"])

    def __call__(self, row: Mapping[str, Any]) -> list[DecisionSequence]:
        """Encode a row that has `state`, `questions` and optionally `gold`.

        A row with more than `max_questions` questions gives several sequences, each of which starts with the state.
        """
        if row.get("state") is None:
            raise InputError("The row has no `state`.")
        questions = read_questions(row.get("questions"), row.get("gold"))
        state_ids = self._encode_text(state_text(row["state"]))
        return [
            self._build_sequence(state_ids, questions[start : start + self.max_questions])
            for start in range(0, len(questions), self.max_questions)
        ]

    def _build_sequence(self, state_ids: list[int], questions: Sequence[Question]) -> DecisionSequence:
        """Join a state and some questions. If they don't fit, the end of the state is truncated."""
        question_ids = [token for question in questions for token in self._encode_question(question)]
        state_budget = self.max_length - len(question_ids) - 2  # The start and end tokens take two places.
        if state_budget < min(len(state_ids), MIN_STATE_TOKENS):
            raise RowError(
                "too-long",
                f"Its questions take {len(question_ids):,} tokens, which leaves the state under {MIN_STATE_TOKENS} of "
                f"{self.max_length:,}. Raise the context, or lower `max_questions`.",
            )
        ids = [self.start_id, *state_ids[:state_budget], *question_ids, self._end_id]
        sequence = DecisionSequence.of(ids, questions, self._marker_ids, self.slots)
        return replace(sequence, cut=max(len(state_ids) - state_budget, 0))

    def _encode_question(self, question: Question) -> list[int]:
        """Return the ids of a question's instructions and labels, each preceded by its marker."""
        # A label without a description has to describe itself, and does so better with spaces than with underscores.
        label_texts = [
            f"{label}: {description}" if description else label.replace("_", " ")
            for label, description in zip(question.labels, question.descriptions, strict=True)
        ]
        if question.type != SCORE:
            self._check_labels_differ(question, label_texts)

        question_marker, label_marker = self._marker_ids
        ids = [question_marker, *self._encode_cached(f" {question.instructions}")]
        for text in self._insert_dummies(label_texts):
            ids += [label_marker, *self._encode_cached(f" {text}")]
        return ids

    def _insert_dummies(self, label_texts: list[str]) -> list[str]:
        if self.slots == "none":
            return label_texts
        if self.slots == "lead":
            return [DUMMY_LABEL, *label_texts]
        texts = [DUMMY_LABEL]
        for text in label_texts:
            texts += [text, DUMMY_LABEL]
        return texts

    def _check_labels_differ(self, question: Question, label_texts: Sequence[str]) -> None:
        """Raise if two labels have the same token ids, because the model could not tell them apart."""
        encodings = [tuple(self._encode_cached(f" {text}")) for text in label_texts]
        if len(set(encodings)) < len(encodings):
            alike = [label for label, ids in zip(question.labels, encodings, strict=True) if encodings.count(ids) > 1]
            raise RowError(
                "bad-question",
                f'Question "{question.name}" has labels that the tokenizer reads alike: {", ".join(alike)}. '
                "Describe them.",
            )

    def _encode_text(self, text: str) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise RowError("invalid", "it holds half of a surrogate pair, which is no text") from None
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def _token_id(self, token: str) -> int:
        return cast(int, self._tokenizer.token_to_id(token))
