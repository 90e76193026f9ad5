"""Find the rows whose content crossed between train and the held-out splits from one version to the next."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Flags, Hashes
from goldline.lineage import fingerprints
from goldline.lineage.fingerprints import FingerprintIndex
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

    Content that `before` had on both sides has not crossed. Unless a held-out row has gone to train, the train files
    that the versions share are not read.
    """
    comparison = _Comparison(before, after)
    return pa.concat_tables([CROSSED_ROWS.empty_table(), *comparison.now_held_out(), *comparison.now_in_train()])


@dataclass(frozen=True)
class _Comparison:
    before: Dataset
    after: Dataset

    def now_held_out(self) -> Iterator[pa.Table]:
        held_out_before = [file for split in HELD_OUT for file in _list_files(self.before, split)]
        for split in HELD_OUT:
            copies = fingerprints.index_held_out_rows(self.after, split, split, exact=True)
            is_new = ~copies.flag_rows(_read_as_trained(self.before, held_out_before))
            if not is_new.any():
                continue
            index = fingerprints.index_held_out_rows(self.after, split, split)
            removed_train = _read_as_trained(self.before, _list_own_train_files(self.before, self.after))
            has_crossed = is_new & index.flag_rows(removed_train)
            if has_crossed.any():
                dropped_train = _read_as_trained(self.after, _list_files(self.after, DROPPED), only_split="train")
                rows = self.after.rows(split, ["source", "row_id"]).filter(pa.array(has_crossed))
                yield _describe(rows, "train", split, index.flag_rows(dropped_train)[has_crossed])

    def now_in_train(self) -> Iterator[pa.Table]:
        kind, exact = self.after.manifest.kind, fingerprints.has_exact_rule(self.after)
        indexes = {split: fingerprints.index_held_out_rows(self.before, split, split, exact) for split in HELD_OUT}
        if not any(index.row_count for index in indexes.values()):
            return
        matches, copies = [], []
        for rows in fingerprints.read_content(self.after, _list_own_train_files(self.after, self.before)):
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


def _list_files(dataset: Dataset, fate: str) -> list[StoredFile]:
    return dataset.manifest.find_files("rows", fate)


def _list_own_train_files(dataset: Dataset, other: Dataset) -> list[StoredFile]:
    """List the files of train rows that the other version doesn't have. A row in a shared file has stayed in train."""
    shared_files = set(_list_files(other, "train"))
    return [file for file in _list_files(dataset, "train") if file not in shared_files]


def _read_as_trained(dataset: Dataset, files: Sequence[StoredFile], only_split: str | None = None) -> Iterator[Hashes]:
    """Yield the fingerprints that a model would see if it were trained on the rows of these files."""
    for rows in fingerprints.read_content(dataset, files):
        selected = rows.filter(pc.equal(rows["split"], only_split)) if only_split else rows
        yield fingerprints.of_train_rows(selected, dataset.manifest.kind).values


def _describe(rows: pa.Table, before: str, after: str, displaced: Flags) -> pa.Table:
    columns = [rows["source"], rows["row_id"], pa.repeat(before, len(rows)), pa.repeat(after, len(rows)), displaced]
    return pa.table(columns, schema=CROSSED_ROWS)
