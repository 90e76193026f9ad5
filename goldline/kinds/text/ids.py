"""Work with documents as token ids: read pretokenized ones, and put the start and end tokens around each."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldline.arrays import Flags, contiguous, offsets_from_lengths
from goldline.engine import marks
from goldline.kinds.validation import drop_failures
from goldline.loaders.tokens import token_dtype
from goldline.tokenizing.documents import DocumentTokenizer

_IS_PRETOKENIZED = "ready"
"""The column in which `decode_pretokenized` marks the rows whose own ids are used."""


def parse_token_ids(cells: pa.Array | pa.ChunkedArray) -> pa.ListArray:
    """Parse JSON lists of token ids that have passed validation. A null gives an empty list."""
    contents = pc.ascii_trim(contiguous(cells), "[] \t\r\n\f")
    lists = pc.split_pattern(pc.if_else(pc.equal(contents, ""), None, contents), ",")
    offsets = offsets_from_lengths(pc.list_value_length(lists).fill_null(0).to_numpy())
    return pa.ListArray.from_arrays(offsets, pc.ascii_trim_whitespace(lists.flatten()).cast(pa.uint32()))


def decode_pretokenized(rows: pa.Table, tokenizer: DocumentTokenizer) -> pa.Table:
    """Give text to each row that has only token ids, so that it is filtered and compared like any other.

    A row with an id that the tokenizer doesn't have is dropped.
    """
    from goldline.schemas.rows.text import token_ids_schema

    has_both = pc.and_(pc.is_valid(rows["text"]), pc.is_valid(rows["input_ids"]))
    has_both = pc.and_kleene(has_both, pc.not_equal(rows["text"], ""))
    ids_json = contiguous(pc.if_else(pc.and_not(marks.is_kept(rows), has_both), rows["input_ids"], None))
    facts = pa.table({"input_ids": ids_json, "input_ids:largest_id": _find_largest_ids(parse_token_ids(ids_json))})
    rows = drop_failures(rows, facts, token_ids_schema(tokenizer.vocab_size))

    ids_json = contiguous(pc.if_else(marks.is_kept(rows), ids_json, None))
    is_pretokenized = ids_json.is_valid()
    decoded = pa.array(tokenizer.decode(parse_token_ids(ids_json)), pa.string())
    texts = pc.if_else(is_pretokenized, decoded, rows["text"])
    return marks.with_columns(rows, text=texts, **{_IS_PRETOKENIZED: is_pretokenized})


def get_pretokenized(rows: pa.Table) -> pa.Array:
    """Return the JSON ids of each kept row whose own ids are used, and null for every other row."""
    if _IS_PRETOKENIZED not in rows.column_names:
        return pa.nulls(len(rows), pa.string())
    return contiguous(pc.if_else(pc.and_(rows[_IS_PRETOKENIZED], marks.is_kept(rows)), rows["input_ids"], None))


def merge_pretokenized(lists: pa.ListArray, pretokenized: pa.Array) -> pa.ListArray:
    """Replace the list of each row that has JSON ids in `pretokenized` with those ids."""
    if pretokenized.null_count == len(pretokenized):
        return lists
    return pc.if_else(pretokenized.is_valid(), parse_token_ids(pretokenized), lists)


def add_start_and_end(
    lists: pa.ListArray, is_kept: Flags, is_pretokenized: Flags, tokenizer: DocumentTokenizer
) -> pa.ListArray:
    """Put the start and end tokens around each kept list, unless it is pretokenized and has them already."""
    ids = lists.flatten().to_numpy()
    offsets = offsets_from_lengths(pc.list_value_length(lists).to_numpy())
    needs_start = is_kept & (tokenizer.bos_id is not None)
    needs_end = is_kept.copy()
    may_have_them = np.flatnonzero(is_pretokenized & (offsets[1:] > offsets[:-1]))
    needs_start[may_have_them] &= ids[offsets[may_have_them]] != tokenizer.bos_id
    needs_end[may_have_them] &= ids[offsets[may_have_them + 1] - 1] != tokenizer.eos_id

    new_offsets = offsets + offsets_from_lengths(needs_start.astype(np.int64) + needs_end)
    start_positions = new_offsets[:-1][needs_start]
    end_positions = new_offsets[1:][needs_end] - 1
    stream = np.empty(new_offsets[-1], token_dtype(tokenizer.vocab_size))
    is_original = np.ones(len(stream), bool)
    for positions, token in ((start_positions, tokenizer.bos_id), (end_positions, tokenizer.eos_id)):
        stream[positions] = token or 0  # If the tokenizer has no start token, there are no positions for it.
        is_original[positions] = False
    stream[is_original] = ids.astype(stream.dtype)
    return pa.ListArray.from_arrays(new_offsets, stream)


def _find_largest_ids(lists: pa.ListArray) -> pa.Array:
    """Return the largest id in each list, or null for an empty list."""
    offsets = lists.offsets.to_numpy()
    has_ids = offsets[1:] > offsets[:-1]
    largest = np.zeros(len(lists), np.int64)
    largest[has_ids] = np.maximum.reduceat(lists.values.to_numpy(), offsets[:-1][has_ids])
    return pa.array(largest, mask=~has_ids)
