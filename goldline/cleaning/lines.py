"""Split documents into lines, and put them together again without some of the lines."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Flags, Indices, contiguous, offsets_from_lengths


class Lines:
    """All the lines of some documents, in one array."""

    def __init__(self, texts: pa.Array) -> None:
        lists = contiguous(pc.split_pattern(texts.cast(pa.string()), "\n"))
        self.document_count = len(texts)
        self.texts: pa.Array = lists.flatten()
        self.trimmed: pa.Array = pc.utf8_trim_whitespace(self.texts)
        self.documents: Indices = pc.list_parent_indices(lists).to_numpy().astype(np.int64)
        """The number of the document that each line is in."""
        self.is_blank: Flags = np.asarray(pc.binary_length(self.trimmed)) == 0

    def count_by_document(self, flags: Flags) -> Indices:
        """Return how many of each document's lines have the flag."""
        return np.bincount(self.documents[flags], minlength=self.document_count)

    def find_first(self, flags: Flags) -> pa.Array:
        """Return each document's first line that has the flag, or null if it has none."""
        indices = np.full(self.document_count, -1)
        flagged = np.flatnonzero(flags)[::-1]
        indices[self.documents[flagged]] = flagged
        return self.trimmed.take(pa.array(indices, mask=indices < 0))

    def join_without(self, is_removed: Flags, texts: pa.Array | None = None) -> pa.Array:
        """Return the documents without the flagged lines. `texts`, if given, replaces the text of every line.

        Paragraphs stay apart, but removing one doesn't leave a wider gap.
        """
        remaining = np.flatnonzero(~is_removed)
        is_blank = self.is_blank[remaining]
        follows_gap = np.diff(remaining, prepend=-1) > 1
        is_surplus = is_blank & follows_gap & np.append(False, is_blank[:-1])
        remaining = remaining[~is_surplus]
        offsets = offsets_from_lengths(np.bincount(self.documents[remaining], minlength=self.document_count))
        lists = pa.ListArray.from_arrays(offsets, (self.texts if texts is None else texts).take(remaining))
        return pc.utf8_trim(pc.binary_join(lists, "\n"), "\r\n")


def match(texts: pa.Array, pattern: str) -> Flags:
    """Return which of the texts contain a match of a regular expression in RE2 syntax."""
    return np.asarray(pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False), bool)
