"""Fingerprints: 64-bit hashes of a row's content, by which a held-out row is recognized in any version's train split.

A row has one fingerprint for each of its kind's leak rules. A train row gives a held-out row away if they share one.
The fingerprints are made from the stored rows, so they don't depend on ids, sources or the tokenizer.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from goldline.arrays import Flags, Hashes, Indices
from goldline.errors import InputError
from goldline.lineage.rules import Row, Rules, get_rules
from goldline.schemas.manifest import StoredFile
from goldline.store.dataset import Dataset

RULES_VERSION = 2
"""Raise this when a row's fingerprints change, so that stored ones are made again instead of matching nothing."""
_NAME_COLUMNS = ("source", "row_id", "split")


@dataclass(frozen=True)
class Fingerprints:
    """The fingerprints of a batch of rows."""

    values: Hashes
    rows: Indices
    """The index of the row that each value belongs to."""
    row_count: int


class FingerprintIndex:
    """The fingerprints of some rows, sorted so that many others can be looked up among them."""

    def __init__(self, batches: Iterable[Fingerprints]) -> None:
        values, rows = [np.empty(0, np.uint64)], [np.empty(0, np.int64)]
        self.row_count = 0
        for batch in batches:
            values.append(batch.values)
            rows.append(batch.rows + self.row_count)
            self.row_count += batch.row_count
        order = np.argsort(np.concatenate(values))
        self._values, self._rows = np.concatenate(values)[order], np.concatenate(rows)[order]

    def contains(self, values: Hashes) -> Flags:
        """Return, for each value, whether some row has it."""
        return np.searchsorted(self._values, values, "left") < np.searchsorted(self._values, values, "right")

    def find_rows(self, values: Hashes) -> Indices:
        """Return the rows that have any of these values."""
        found = np.unique(values[self.contains(values)])
        starts, stops = np.searchsorted(self._values, found, "left"), np.searchsorted(self._values, found, "right")
        matches = [self._rows[start:stop] for start, stop in zip(starts, stops, strict=True)]
        return np.concatenate([self._rows[:0], *matches])

    def flag_rows(self, batches: Iterable[Hashes]) -> Flags:
        """Return, for each row, whether it has any of the values in these batches."""
        flags = np.zeros(self.row_count, bool)
        for values in batches:
            flags[self.find_rows(values)] = True
        return flags


def has_exact_rule(dataset: Dataset) -> bool:
    """Return whether the recipe said `split: {leaks: exact}`, so that only a copy gives a held-out row away."""
    return dataset.settings("split").get("leaks") == "exact"


def read_content(dataset: Dataset, files: Sequence[StoredFile]) -> Iterator[pa.Table]:
    """Yield the rows of these files, a few megabytes at a time, with their names and what the rules compare."""
    return (group.read_content() for group in list_row_groups(dataset, files))


@dataclass(frozen=True)
class RowGroup:
    """A few megabytes of a dataset's stored rows."""

    file: pq.ParquetFile
    index: int
    rules: Rules

    def read(self, columns: Sequence[str]) -> pa.Table:
        return self.file.read_row_group(self.index, columns)

    def read_content(self) -> pa.Table:
        """Read the rows' names, and what the rules compare."""
        return self.read([*_NAME_COLUMNS, *self.rules.columns, *self.rules.optional_columns])


def list_row_groups(dataset: Dataset, files: Sequence[StoredFile]) -> Iterator[RowGroup]:
    """Yield the row groups of these files without reading them. Raise if a file lacks what the rules compare."""
    rules = get_rules(dataset.manifest.kind)
    for stored in files:
        file = pq.ParquetFile(dataset.path(stored))
        if missing := [name for name in (*_NAME_COLUMNS, *rules.columns) if name not in file.schema_arrow.names]:
            raise InputError(f"{dataset.address}: its rows have no column {missing[0]}, so they can't be compared.")
        yield from (RowGroup(file, index, rules) for index in range(file.num_row_groups))


def of_train_rows(rows: pa.Table, kind: str) -> Fingerprints:
    """Return the fingerprints of everything that these rows give away, under the exact rule and the broad ones."""
    rules = get_rules(kind)
    return _hash_keys(_list_keys(row, rules, broad=True, only_guards=False) for row in rows.to_pylist())


def of_held_out_rows(rows: pa.Table, kind: str, exact: bool) -> Fingerprints:
    """Return the fingerprints to look for among train rows. With `exact`, only a copy has one of them."""
    rules = get_rules(kind)
    return _hash_keys(_list_keys(row, rules, broad=not exact, only_guards=True) for row in rows.to_pylist())


def index_held_out_rows(dataset: Dataset, fate: str, split: str, exact: bool | None = None) -> FingerprintIndex:
    """Index the rows of a fate. Those that were not assigned to `split` keep their numbers, but match nothing.

    By default, `exact` is as the dataset's recipe said.
    """
    is_exact = has_exact_rule(dataset) if exact is None else exact
    batches = []
    for rows in read_content(dataset, dataset.manifest.find_files("rows", fate)):
        selected = np.flatnonzero(pc.equal(rows["split"], split).fill_null(False).to_numpy())
        batch = of_held_out_rows(rows.take(selected), dataset.manifest.kind, is_exact)
        batches.append(Fingerprints(batch.values, selected[batch.rows], len(rows)))
    return FingerprintIndex(batches)


def _hash_keys(keys_by_row: Iterable[Iterable[str]]) -> Fingerprints:
    # Unlike xxhash, which a build uses, hashlib is on every training machine.
    hashes = [[hashlib.sha256(key.encode(errors="surrogatepass")).digest()[:8] for key in keys] for keys in keys_by_row]
    rows = np.repeat(np.arange(len(hashes)), np.array([len(row_hashes) for row_hashes in hashes], np.int64))
    return Fingerprints(np.frombuffer(b"".join(chain.from_iterable(hashes)), "<u8"), rows, len(hashes))


def _list_keys(row: Row, rules: Rules, broad: bool, only_guards: bool) -> Iterator[str]:
    """Yield a row's keys, each after the name of its rule, so that the keys of two rules never match."""
    if exact_key := rules.exact_key(row):
        yield f"EXACT {exact_key}"
    if broad:
        yield from (f"{key.rule.name} {key.text}" for key in rules.broad_keys(row) if key.guards or not only_guards)
