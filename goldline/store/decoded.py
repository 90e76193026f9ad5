"""A row's stored tokens as text, cut into the parts that are targets and the parts that aren't.

The text is decoded from the tokens themselves, so it shows what a model is really trained on.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from tokenizers import Tokenizer

from goldline.arrays import offsets_from_lengths
from goldline.loaders.tokens import Example
from goldline.store.dataset import Dataset

CHOSEN, REJECTED = "chosen", "rejected"


@dataclass(frozen=True)
class Segment:
    """Consecutive tokens that are all targets, or none of which is."""

    text: str
    is_target: bool

    def shorten(self, limit: int) -> str:
        """Return the text, with a count in place of its middle if it has more than `limit` characters."""
        if len(self.text) <= limit:
            return self.text
        kept = limit // 2
        return f"{self.text[:kept]}[… {len(self.text) - 2 * kept:,} characters not shown …]{self.text[-kept:]}"


@dataclass(frozen=True)
class DecodedSequence:
    """One training sequence as text."""

    side: str | None
    """`CHOSEN` or `REJECTED` for a preference pair, and None for any other row."""
    tokens: int
    target_tokens: int
    segments: list[Segment]

    @classmethod
    def of(cls, example: Example, tokenizer: Tokenizer, side: str | None) -> Self:
        ids = example.ids.tolist()
        text = tokenizer.decode(ids, skip_special_tokens=False)
        # A part can't be decoded alone, since some tokenizers drop the space at the start of a text.
        cuts = [len(tokenizer.decode(ids[:cut], skip_special_tokens=False)) for span in example.targets for cut in span]
        parts = (text[start:stop] for start, stop in pairwise([0, *cuts, len(text)]))
        segments = [Segment(part, is_target=bool(index % 2)) for index, part in enumerate(parts) if part]
        return cls(side, len(ids), sum(stop - start for start, stop in example.targets), segments)

    def describe(self) -> str:
        """Return a caption, such as "chosen, 31 tokens, 12 of them targets"."""
        counts = f"{self.tokens:,} tokens, {self.target_tokens:,} of them targets"
        return f"{self.side}, {counts}" if self.side else counts


@dataclass(frozen=True)
class DecodedRow:
    """A row's name, as `goldline why` takes it, and its sequences."""

    name: str
    sequences: list[DecodedSequence]


def decode_row(dataset: Dataset, fate: str, source: str, position: int) -> list[DecodedSequence]:
    """Return the sequences of one row of a split, or of a dropped row. It has none if no tokens were stored for it."""
    rows = dataset.rows(fate, ["source", "position"])
    is_match = pc.and_(pc.equal(rows["source"], source), pc.equal(rows["position"], position))
    return _decode_rows(dataset, fate, [pc.index(is_match, True).as_py()])[0]


def sample_rows(dataset: Dataset, split: str, count: int) -> list[DecodedRow]:
    """Return up to `count` rows that have tokens, spread evenly over a split."""
    rows = dataset.rows(split, ["source", "row_id", "token_count"])
    candidates = np.flatnonzero(rows["token_count"].to_numpy())
    if not len(candidates):
        return []
    indices = np.unique(candidates[np.linspace(0, len(candidates) - 1, count).astype(int)]).tolist()
    names = [f"{row['source']}:{row['row_id']}" for row in rows.take(indices).to_pylist()]
    return list(map(DecodedRow, names, _decode_rows(dataset, split, indices)))


def _decode_rows(dataset: Dataset, fate: str, indices: Sequence[int]) -> list[list[DecodedSequence]]:
    """Decode the rows with these indices. Only their own token files are downloaded and verified."""
    tokenizer = dataset.tokenizer()
    row_counts = [pq.read_metadata(path).num_rows for path in dataset.paths("rows", fate)]
    first_rows = offsets_from_lengths(np.array(row_counts))
    file_pairs = list(zip(*(dataset.manifest.find_files(role, fate) for role in ("rows", "tokens")), strict=True))
    decoded = []
    for index in indices:
        number = int(np.searchsorted(first_rows, index, "right")) - 1
        one_file = Dataset(dataset.home, replace(dataset.manifest, files=list(file_pairs[number])))
        decoded.append(_decode_sequences(one_file, fate, index - int(first_rows[number]), tokenizer))
    return decoded


def _decode_sequences(dataset: Dataset, fate: str, index: int, tokenizer: Tokenizer) -> list[DecodedSequence]:
    pairs = dataset.pairs(fate) if dataset.count_pairs(fate) else None
    sides: dict[str | None, Sequence[Example]]
    if pairs is not None and index in pairs.rows:
        pair = pairs[int(np.searchsorted(pairs.rows, index))]
        sides = {CHOSEN: pair.chosen, REJECTED: pair.rejected}
    else:
        examples = dataset.examples(fate)
        sides = {None: [examples[number] for number in np.flatnonzero(examples.rows == index).tolist()]}
    return [
        DecodedSequence.of(example, tokenizer, side) for side in sides for example in sides[side] if len(example.ids)
    ]
