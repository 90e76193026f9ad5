"""Find the longest sequences that a training and its evaluation will meet."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.schemas.manifest import STREAM
from goldline.schemas.tables import REJECTED
from goldline.schemas.train import EvaluateSettings, TrainSettings
from goldline.store.dataset import Dataset


@dataclass(frozen=True)
class Lengths:
    """Upper limits on one sequence, in tokens."""

    train: int
    targets: int
    """The tokens of a train sequence that are in the loss mask."""
    held_out: int
    """A sequence that is scored. A held-out row may be longer than the context."""

    @classmethod
    def of_full_context(cls, context: int) -> "Lengths":
        return cls(context, context, context)


def measure_lengths(dataset: Dataset, settings: TrainSettings, evaluation: EvaluateSettings | None) -> Lengths:
    """Read the lengths from a dataset's rows. Text blocks and multi-turn rollouts can always fill the context."""
    context = settings.context_for(dataset.manifest)
    if dataset.manifest.layout == STREAM or settings.turns > 1:
        return Lengths.of_full_context(context)
    split = evaluation.choose_split(dataset.manifest.rows) if evaluation else None
    train, targets = _measure_split(dataset, "train", settings)
    held_out = _measure_split(dataset, split, settings)[0] if split else train
    if settings.sdpo:  # Hints make a trace longer, up to the context.
        return Lengths(context, min(targets, context), context)
    return Lengths(train, min(targets, train), held_out)


def _measure_split(dataset: Dataset, split: str, settings: TrainSettings) -> tuple[int, int]:
    """Return the most tokens in a sequence of the split, and the most targets in a row."""
    longest = int(dataset.examples(split).lengths.max(initial=1))
    targets = _count_most_targets(dataset.rows(split, ["targets"])["targets"].combine_chunks())
    if settings.dpo and dataset.count_pairs(split):
        for chunk in dataset.rows(split, [REJECTED])[REJECTED].chunks:
            rejected = chunk.flatten()
            longest = max(longest, pc.max(pc.list_value_length(rejected.field("ids"))).as_py() or 0)
            targets = max(targets, _count_most_targets(rejected.field("targets")))
    return longest, targets


def _count_most_targets(span_lists: pa.ListArray) -> int:
    spans = span_lists.flatten()
    sizes = pc.subtract(spans.field("stop"), spans.field("start")).to_numpy()
    return int(np.bincount(pc.list_parent_indices(span_lists).to_numpy(), sizes).max(initial=1))
