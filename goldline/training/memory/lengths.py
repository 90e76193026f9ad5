"""Find the longest sequences that a training and its evaluation will meet."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.schemas.manifest import STREAM
from goldline.schemas.tables import REJECTED
from goldline.schemas.train import EvaluateSettings, TrainSettings
from goldline.store.dataset import Dataset


@dataclass(frozen=True)
class Lengths:
    """Limits on one sequence, in tokens. All but `shortest` are upper limits."""

    train: int
    targets: int
    """The tokens of a train sequence that are in the loss mask."""
    held_out: int
    """A sequence that is scored. A held-out row may be longer than the context."""
    shortest: int = 1
    """No train sequence is shorter than this, which limits how many share a micro-batch."""

    @classmethod
    def of_full_context(cls, context: int) -> "Lengths":
        return cls(context, context, context)


def measure_lengths(dataset: Dataset, settings: TrainSettings, evaluation: EvaluateSettings | None) -> Lengths:
    """Read the lengths from a dataset's rows. Text blocks and multi-turn rollouts can always fill the context."""
    context = settings.context_for(dataset.manifest)
    if dataset.manifest.layout == STREAM or settings.turns > 1:
        return Lengths.of_full_context(context)
    split = evaluation.choose_split(dataset.manifest.rows) if evaluation else None
    train = _measure_split(dataset, "train", settings)
    held_out = _measure_split(dataset, split, settings).train if split else train.train
    if settings.sdpo:  # Hints make a trace longer, up to the context.
        return Lengths(context, min(train.targets, context), context)
    return replace(train, held_out=held_out)


def _measure_split(dataset: Dataset, split: str, settings: TrainSettings) -> Lengths:
    """Return the limits that would hold if this split were both trained on and scored."""
    lengths = dataset.examples(split).lengths
    longest = int(lengths.max(initial=1))
    targets = _count_most_targets(dataset.rows(split, ["targets"])["targets"].combine_chunks())
    if settings.dpo and dataset.count_pairs(split):
        for chunk in dataset.rows(split, [REJECTED])[REJECTED].chunks:
            rejected = chunk.flatten()
            longest = max(longest, pc.max(pc.list_value_length(rejected.field("ids"))).as_py() or 0)
            targets = max(targets, _count_most_targets(rejected.field("targets")))
    return Lengths(longest, min(targets, longest), longest, shortest=int(lengths.min(initial=longest)))


def _count_most_targets(span_lists: pa.ListArray) -> int:
    spans = span_lists.flatten()
    sizes = pc.subtract(spans.field("stop"), spans.field("start")).to_numpy()
    return int(np.bincount(pc.list_parent_indices(span_lists).to_numpy(), sizes).max(initial=1))
