"""Find the rows whose content crossed between train and the held-out splits from one version to the next."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Flags, Hashes, Indices
from goldline.lineage import fingerprints
from goldline.lineage.fingerprints import FingerprintIndex, RowGroup
from goldline.schemas.manifest import DROPPED, StoredFile
from goldline.schemas.train import HELD_OUT
from goldline.store.dataset import Dataset

CROSSED_ROWS = pa.schema(
    [
        ("source", pa.string()),
        ("row_id", pa.string()),
        ("before", pa.string()),
        ("after", pa.string()),
        ("displaced", pa.bool_()),
    ]
)
"""A row of the newer version, the split that its content was in, and the split that it is in.

`displaced` is true for a held-out row whose train copy is still in the sources, and is now dropped.
"""


def find_crossed_rows(before: Dataset, after: Dataset) -> pa.Table:
    """Return the rows of `after` that have crossed, whatever their ids, with the columns of `CROSSED_ROWS`.

    Content that `before` had on both sides has not crossed. Unless a held-out row has gone to train, the rows that are
    in train in both versions get no fingerprints, which are slow to make.
    """
    comparison = _Comparison(before, after)
    return pa.concat_tables([CROSSED_ROWS.empty_table(), *comparison.now_held_out(), *comparison.now_in_train()])


@dataclass(frozen=True)
class _Comparison:
    before: Dataset
    after: Dataset

    def now_held_out(self) -> Iterator[pa.Table]:
        kind, exact = self.after.manifest.kind, fingerprints.has_exact_rule(self.after)
        for split in HELD_OUT:
            names, keys, copies = [], [], []
            for rows in _read_own_rows(self.after, self.before, split):
                names.append(rows.select(["source", "row_id"]))
                keys.append(fingerprints.of_held_out_rows(rows, kind, exact))
                copies.append(fingerprints.of_held_out_rows(rows, kind, exact=True))
            if not names:
                continue
            index = FingerprintIndex(keys)
            has_crossed = index.flag_rows(self._removed_train)
            if has_crossed.any():
                has_crossed &= ~FingerprintIndex(copies).flag_rows(self._held_out_before)
            if has_crossed.any():
                crossed = pa.concat_tables(names).filter(pa.array(has_crossed))
                yield _describe(crossed, "train", split, index.flag_rows(self._dropped_train)[has_crossed])

    def now_in_train(self) -> Iterator[pa.Table]:
        kind, exact = self.after.manifest.kind, fingerprints.has_exact_rule(self.after)
        indexes = {split: fingerprints.index_held_out_rows(self.before, split, split, exact) for split in HELD_OUT}
        if not any(index.row_count for index in indexes.values()):
            return
        matches, copies = [], []
        for rows in _read_own_rows(self.after, self.before, "train"):
            trained = fingerprints.of_train_rows(rows, kind)
            unmatched = np.ones(len(rows), bool)
            for split, index in indexes.items():
                matched = np.unique(trained.rows[index.contains(trained.values) & unmatched[trained.rows]])
                unmatched[matched] = False
                if len(matched):
                    matches.append(_describe(rows.take(matched), split, "train", np.zeros(len(matched), bool)))
                    copies.append(fingerprints.of_held_out_rows(rows.take(matched), kind, exact=True))
        if matches:
            old_train = _read_as_trained(self.before, _list_files(self.before, "train"))
            was_in_train = FingerprintIndex(copies).flag_rows(old_train)
            yield pa.concat_tables(matches).filter(pa.array(~was_in_train))

    @cached_property
    def _removed_train(self) -> list[Hashes]:
        """The fingerprints of the rows that were in train, and no longer are."""
        batches = _read_own_rows(self.before, self.after, "train")
        return [fingerprints.of_train_rows(rows, self.before.manifest.kind).values for rows in batches]

    @cached_property
    def _held_out_before(self) -> list[Hashes]:
        files = [file for split in HELD_OUT for file in _list_files(self.before, split)]
        return list(_read_as_trained(self.before, files))

    @cached_property
    def _dropped_train(self) -> list[Hashes]:
        return list(_read_as_trained(self.after, _list_files(self.after, DROPPED), only_split="train"))


def _list_files(dataset: Dataset, fate: str) -> list[StoredFile]:
    return dataset.manifest.find_files("rows", fate)


def _read_own_rows(dataset: Dataset, other: Dataset, split: str) -> Iterator[pa.Table]:
    """Yield, in batches, the rows of a split whose content the other version doesn't have in that split."""
    # Cleaning and corrections change a row after its record is hashed. Only its content then tells it apart.
    by_content = any(side.kind == "sql" or side.find_files("cleaning") for side in (dataset.manifest, other.manifest))
    other_hashes = [_hash_rows(group, by_content) for group in _list_own_groups(other, dataset, split)]
    known = np.sort(np.concatenate([np.empty(0, np.int64), *other_hashes]))
    for group in _list_own_groups(dataset, other, split):
        hashes = _hash_rows(group, by_content)
        is_own = np.searchsorted(known, hashes, "left") == np.searchsorted(known, hashes, "right")
        if is_own.any():
            yield group.read_content().filter(pa.array(is_own))


def _list_own_groups(dataset: Dataset, other: Dataset, split: str) -> Iterator[RowGroup]:
    """Yield the row groups of the split's files, apart from the files that the other version has too."""
    shared_files = set(_list_files(other, split))
    own_files = [file for file in _list_files(dataset, split) if file not in shared_files]
    return fingerprints.list_row_groups(dataset, own_files)


def _hash_rows(group: RowGroup, by_content: bool) -> Indices:
    """Return a hash of each row, which is valid only in this process."""
    rows = group.read([*group.rules.columns, *group.rules.optional_columns] if by_content else ["record_hash"])
    return np.array([hash(cells) for cells in zip(*rows.to_pydict().values(), strict=True)], np.int64)


def _read_as_trained(dataset: Dataset, files: Sequence[StoredFile], only_split: str | None = None) -> Iterator[Hashes]:
    """Yield the fingerprints that a model would see if it were trained on the rows of these files."""
    for rows in fingerprints.read_content(dataset, files):
        selected = rows.filter(pc.equal(rows["split"], only_split)) if only_split else rows
        yield fingerprints.of_train_rows(selected, dataset.manifest.kind).values


def _describe(rows: pa.Table, before: str, after: str, displaced: Flags) -> pa.Table:
    columns = [rows["source"], rows["row_id"], pa.repeat(before, len(rows)), pa.repeat(after, len(rows)), displaced]
    return pa.table(columns, schema=CROSSED_ROWS)
