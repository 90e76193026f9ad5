"""The scores of the `text` kind: loss, perplexity and BLEU."""

import math
from dataclasses import dataclass

from goldline.schemas.evaluations.base import Evaluation, TableRow, format_cell
from goldline.schemas.run import FORMAT


@dataclass(frozen=True)
class TextScores:
    """One model's scores on documents."""

    loss: float
    """The mean cross-entropy, in nats per token."""
    perplexity: float
    bits_per_byte: float
    """The loss per byte of UTF-8 text, which is comparable between models that have different tokenizers."""
    bleu: float | None
    """A score from 0 to 100, or None if sacrebleu is not installed or no passage is long enough."""

    def format_cells(self) -> TableRow:
        return (
            f"{self.loss:.3f}",
            f"{self.perplexity:,.1f}",
            f"{self.bits_per_byte:.3f}",
            format_cell(self.bleu, ".2f"),
        )


@dataclass(frozen=True)
class TextEvaluation(Evaluation):
    """The evaluation of a run on a `text` dataset."""

    tokens: int
    prompts: int
    """The number of continuations that BLEU was computed on."""
    unigram_loss: float
    """The loss of a baseline that predicts the train split's token frequencies, with add-one smoothing."""
    before: TextScores
    after: TextScores
    format: int = FORMAT

    def caption(self) -> str:
        scored = self.sample or self.records - (self.seen or 0)
        documents = f"{scored:,} of {self.records:,} {self.split} documents"
        return f"Scores on {documents} ({self.tokens:,} tokens; BLEU on {self.prompts:,} continuations)"

    def format_table(self) -> list[TableRow]:
        return [
            ("model", "loss", "perplexity", "bits per byte", "BLEU"),
            ("unigram baseline", f"{self.unigram_loss:.3f}", f"{math.exp(self.unigram_loss):,.1f}", "", ""),
            ("before training", *self.before.format_cells()),
            ("after training", *self.after.format_cells()),
        ]
