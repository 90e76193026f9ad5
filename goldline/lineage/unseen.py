"""A dataset without the rows that a model has seen, so that objectives and evaluators need not know about them."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from goldline.arrays import Flags
from goldline.store.dataset import Dataset


@contextmanager
def without_rows(dataset: Dataset, flags_by_fate: Mapping[str, Flags]) -> Iterator[Dataset]:
    """Yield a view of the dataset that lacks the flagged rows and their tokens. It can be read until the block ends."""
    if not any(flags.any() for flags in flags_by_fate.values()):
        yield dataset
        return
    with tempfile.TemporaryDirectory() as folder:
        yield _FilteredDataset(dataset, flags_by_fate, Path(folder))


class _FilteredDataset(Dataset):
    """A dataset in which each file that has a flagged row is replaced with a temporary copy that doesn't."""

    def __init__(self, dataset: Dataset, flags_by_fate: Mapping[str, Flags], folder: Path) -> None:
        manifest = replace(dataset.manifest, rows=dict(dataset.manifest.rows), tokens=dict(dataset.manifest.tokens))
        vars(manifest)["version"] = dataset.version  # Runs and messages still name the published version.
        super().__init__(dataset.home, manifest)
        self._folder = folder
        self._paths: dict[tuple[str, str | None], list[Path]] = {}
        for fate, flags in flags_by_fate.items():
            self._filter_fate(dataset, fate, flags)

    def paths(self, role: str, label: str | None = None) -> list[Path]:
        return self._paths.get((role, label)) or super().paths(role, label)

    def _filter_fate(self, dataset: Dataset, fate: str, flags: Flags) -> None:
        rows_paths, tokens_paths = dataset.paths("rows", fate), dataset.paths("tokens", fate)
        for number in range(len(rows_paths)):
            file = pq.ParquetFile(rows_paths[number])
            is_removed, flags = np.split(flags, [file.metadata.num_rows])
            if not is_removed.any():
                continue
            rows, tokens = file.read(), np.load(tokens_paths[number])
            kept_tokens = tokens[np.repeat(~is_removed, rows["token_count"].to_numpy())]
            rows_paths[number] = self._folder / f"rows-{fate}-{number}.parquet"
            tokens_paths[number] = self._folder / f"tokens-{fate}-{number}.npy"
            pq.write_table(rows.filter(pa.array(~is_removed)), rows_paths[number])
            np.save(tokens_paths[number], kept_tokens)
            self.manifest.rows[fate] -= int(is_removed.sum())
            if fate in self.manifest.tokens:
                self.manifest.tokens[fate] -= len(tokens) - len(kept_tokens)
        self._paths |= {("rows", fate): rows_paths, ("tokens", fate): tokens_paths}
