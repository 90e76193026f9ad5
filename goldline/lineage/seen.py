"""Find the held-out rows that a model has seen in training, and check a stored score against them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from goldline.arrays import Flags, Indices
from goldline.errors import InputError
from goldline.lineage import fingerprints
from goldline.lineage.history import Lineage, read_lineage
from goldline.schemas.evaluations import AnyEvaluation
from goldline.schemas.manifest import DROPPED
from goldline.schemas.train import EvaluateSettings
from goldline.store.dataset import Dataset
from goldline.store.runs import Run

_UNSEEN = -1


@dataclass(frozen=True)
class SeenRows:
    """Which rows of a held-out split were in the train split of one of a model's versions."""

    versions: list[str]
    """The model's versions, as `NAME@VERSION`."""
    seen_in: dict[str, Indices]
    """For each row of each fate that was searched, the index of the first version that has it, or else `_UNSEEN`."""
    gaps: list[str]
    """A sentence for each part of the model's training that could not be searched."""

    @property
    def flags(self) -> dict[str, Flags]:
        """For each row of each fate that was searched, whether the model has seen it."""
        return {fate: indices != _UNSEEN for fate, indices in self.seen_in.items()}

    @property
    def count(self) -> int:
        return sum(int(flags.sum()) for flags in self.flags.values())

    def write(self, dataset: Dataset, path: Path) -> None:
        """Write a line of JSON for each seen row, with its `source`, its `row_id` and the version it was `seen_in`."""
        with path.open("w") as file:
            for fate, flags in self.flags.items():
                rows = dataset.rows(fate, ["source", "row_id"]).filter(pa.array(flags)).to_pylist()
                for row, index in zip(rows, self.seen_in[fate][flags], strict=True):
                    file.write(json.dumps(row | {"seen_in": self.versions[index]}) + "\n")


def find_seen_rows(lineage: Lineage, dataset: Dataset, split: str, fates: Sequence[str]) -> SeenRows:
    """Search a lineage for the rows that were assigned to a split and have one of these fates.

    Only the split's fingerprints are held in memory. Those of the train rows pass by in batches.
    """
    if not lineage.versions:
        return SeenRows([], {}, list(lineage.gaps))
    indexes = {fate: fingerprints.index_held_out_rows(dataset, fate, split) for fate in fates}
    seen_in = {fate: np.full(index.row_count, _UNSEEN) for fate, index in indexes.items()}
    gaps = list(lineage.gaps)
    for number, trained in enumerate(lineage.versions):
        try:
            for values in trained.read_fingerprints():
                for fate, index in indexes.items():
                    rows = index.find_rows(values)
                    seen_in[fate][rows[seen_in[fate][rows] == _UNSEEN]] = number
        except InputError as error:
            gaps.append(f"The model was trained on {trained}, whose rows can't be read. {error}")
    return SeenRows(lineage.names, seen_in, gaps)


def list_scored_fates(dataset: Dataset, split: str) -> list[str]:
    """Return the fates whose rows a score includes. SQL is also scored on the questions that the build dropped."""
    return [split, DROPPED] if dataset.manifest.kind == "sql" else [split]


def find_stored_evaluation(run: Run, settings: EvaluateSettings) -> AnyEvaluation | None:
    """Return the run's stored evaluation with these settings, unless it includes rows that the model has seen.

    It may do so if an earlier release stored it, or if one of the model's versions could not be read at the time.
    """
    stored = run.evaluation(settings)
    if stored is None or (stored.seen is not None and not stored.lineage_gaps):
        return stored
    dataset = run.dataset()
    seen = find_seen_rows(read_lineage(run), dataset, stored.split, list_scored_fates(dataset, stored.split))
    left_out = stored.seen or 0
    if seen.count > left_out:
        return None
    return replace(stored, seen=left_out, lineage=seen.versions, lineage_gaps=seen.gaps)
