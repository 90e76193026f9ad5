"""Generate more text than a machine holds, by writing a gathered corpus several times in other words.

Each copy swaps every common word for another of about the same frequency. A copy therefore has the lengths, the
near duplicates and the boilerplate of the original, and about as many tokens, but it shares few passages with the
other copies.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import batch_ranges, offsets_from_lengths

VOCABULARY_SIZE = 200_000
SIMILAR_WORDS = 16
"""The words are ranked by frequency, and swapped within each run of this many."""
_BATCH_BYTES = 16 << 20
_ID_PREFIX = b'{"id": "'


class Rewording:
    """The JSON lines of `corpus.gather_lines`, ready to be written in other words."""

    def __init__(self, lines: Sequence[bytes]) -> None:
        self._lines = lines
        self._vocabulary = _list_common_words(lines[::10])

    def copies(self, count: int, start: int, stop: int) -> Iterator[bytes]:
        """Yield `count` reworded copies of the lines from `start` up to `stop`, a batch of lines at a time."""
        replacements = [self._shuffle_vocabulary(number) for number in range(count)]
        lines = self._lines[start:stop]
        for first, last in batch_ranges(offsets_from_lengths(np.array(list(map(len, lines)))), _BATCH_BYTES):
            words_by_line = _split_into_words(lines[first:last])
            words = words_by_line.flatten().dictionary_encode()
            ranks = pc.index_in(words.dictionary, self._vocabulary)
            for number, replacement in enumerate(replacements):
                swapped = pc.coalesce(replacement.take(ranks), words.dictionary).take(words.indices)
                reworded = pc.binary_join(pa.ListArray.from_arrays(words_by_line.offsets, swapped), b" ")
                new_prefix = b"%b%d-" % (_ID_PREFIX, number)
                yield b"".join(new_prefix + line.removeprefix(_ID_PREFIX) for line in reworded.to_pylist())

    def _shuffle_vocabulary(self, seed: int) -> pa.Array:
        count = len(self._vocabulary)
        return self._vocabulary.take(
            np.lexsort([np.random.default_rng(seed).random(count), np.arange(count) // SIMILAR_WORDS])
        )


def _split_into_words(lines: Sequence[bytes]) -> pa.ListArray:
    return pc.split_pattern(pa.array(lines, pa.binary()), " ")


def _list_common_words(lines: Sequence[bytes]) -> pa.Array:
    """Return the most frequent words first. A word with a quote is left out, so that the lines stay valid JSON."""
    counts = pa.table(_split_into_words(lines).flatten().value_counts())
    is_swappable = pc.match_substring_regex(counts["values"], '^[^"]+$')
    ranked = counts.filter(is_swappable).sort_by([("counts", "descending"), ("values", "ascending")])
    return ranked["values"][:VOCABULARY_SIZE].combine_chunks()
